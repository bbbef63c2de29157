"""Export ResNet-18 and MobileNetV2 for arm.py: arm_export.py DIR [--models ...] [--flavours ...].

Weights are seeded random ones. Writes DIR/NAME/: in0.npy, FLAVOUR.pte, and for each Ethos-U flavour its twin
FLAVOUR-twin.pte, which holds the TOSA graph that Vela was given. Beside each TOSA file go out0.npy from Arm's
reference model and a .json with the output's quantization step. tosa-int.tosa is that file's bare graph.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from executorch.exir.lowered_backend_module import get_lowered_backend_modules

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "export"))
from lowering import lower
from tosa_reference import run_reference, twin_of, vela_sources

MODELS = ["resnet18", "mobilenet_v2"]
ETHOS_U = ["u55", "u65", "u85"]


def seeded_model(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    """Batch norms are calibrated, so that activations keep a usual size."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name)
    norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1.0
    model(torch.randn(4, 3, 224, 224))
    for norm in norms:
        norm.running_var.clamp_(min=0.05)
    return model.eval(), torch.randn(1, 3, 224, 224)


def export(name: str, flavour: str, folder: Path) -> None:
    model, image = seeded_model(name)
    np.save(folder / "in0.npy", image.numpy())
    with vela_sources() as sources:
        lowered = lower(model, (image,), flavour)
    (folder / f"{flavour}.pte").write_bytes(lowered.program.buffer)
    if flavour in ETHOS_U:
        flavour = f"{flavour}-twin"
        (folder / f"{flavour}.pte").write_bytes(twin_of(lowered.program.buffer, sources))
    elif flavour == "tosa-int":
        (delegate,) = get_lowered_backend_modules(lowered.program.exported_program().graph_module)
        (folder / "tosa-int.tosa").write_bytes(delegate.processed_bytes)
    else:
        return
    result = run_reference(lowered.program, (image,), sources)
    np.save(folder / f"{flavour}.out0.npy", result.outputs[0].numpy())
    (folder / f"{flavour}.json").write_text(json.dumps({"step": result.step}) + "\n")


def main() -> None:
    flavours = ["tosa-int", "xnnpack-int8", *ETHOS_U]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--flavours", nargs="+", default=flavours, choices=flavours)
    options = parser.parse_args()
    for flavour in options.flavours:
        for name in options.models:
            (options.folder / name).mkdir(parents=True, exist_ok=True)
            with torch.no_grad():
                export(name, flavour, options.folder / name)
            print("exported", name, flavour, flush=True)


if __name__ == "__main__":
    main()
