"""Fixtures from older exporters. Run it in an activated environment with executorch==1.0.0 or 0.7.0.

The latter needs setuptools<80.
"""

import copy
import warnings
from importlib.metadata import version
from typing import Any

import torch
from cases import Call, write_case
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as q
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torch import Tensor, nn
from torch.nn import functional as F
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class Vision(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.Hardswish(), nn.Conv2d(8, 8, 1))
        self.head = nn.Linear(8, 5)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        return self.head(F.interpolate(x + self.block(x), scale_factor=2.0, mode="bilinear").mean([2, 3]))


class Decoder(nn.Module):
    """A cache, a changing length, and a branch."""

    def __init__(self) -> None:
        super().__init__()
        self.embed, self.norm, self.project = nn.Embedding(11, 8), nn.LayerNorm(8), nn.Linear(8, 16)
        self.cache = nn.Buffer(torch.zeros(1, 12, 8))

    def forward(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        query, key = self.project(self.norm(self.embed(tokens))).chunk(2, -1)
        self.cache[:, positions] = key
        x = F.scaled_dot_product_attention(query, self.cache, self.cache, torch.arange(12) <= positions[:, None])
        return F.gelu(x), torch.cond(positions.sum() > 5, lambda t: t.sin(), lambda t: -t, (x.sum(1),))


def export(name: str, model: nn.Module, *inputs: tuple[Any, ...], shapes: Any = None, **keys: Any) -> None:
    exported = torch.export.export(copy.deepcopy(model.eval()), inputs[0], dynamic_shapes=shapes)
    if "int8" in name:
        quantizer = q.XNNPACKQuantizer().set_global(q.get_symmetric_quantization_config(is_per_channel=True))
        observed = prepare_pt2e(exported.module(), quantizer)
        observed(*inputs[0])
        model = convert_pt2e(observed)
        exported = torch.export.export(model, inputs[0])
        # Two steps of the output's scale.
        scales = [node.args[1] for node in exported.graph.nodes if "dequantize_per_tensor" in str(node.target)]
        keys["atol"] = 2 * scales[-1]
    edge = to_edge_transform_and_lower(
        exported,
        partitioner=[XnnpackPartitioner()] if "xnnpack" in name else None,
        compile_config=EdgeCompileConfig(_check_ir_validity=False),
    )
    program = edge.to_executorch()
    release = ".".join(version("executorch").split(".")[:2])
    write_case(f"older/{release}-{name}", program, [Call(x, model(*x)) for x in inputs], **keys)


def main() -> None:
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for flavour in ("portable", "xnnpack", "xnnpack-int8"):
        export(f"vision-{flavour}", Vision(), (torch.randn(2, 3, 8, 8),))
    steps = [(torch.randint(11, [1, end - start]), torch.arange(start, end)) for start, end in [(0, 3), (3, 7), (7, 9)]]
    length = torch.export.Dim("length", max=6)
    for flavour in ("portable", "xnnpack"):
        export(f"decoder-{flavour}", Decoder(), *steps, shapes=({1: length}, {0: length}))


if __name__ == "__main__":
    main()
