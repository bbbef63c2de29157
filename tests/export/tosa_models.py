"""Fixtures from the exporter's TOSA backend. Float ones expect eager's answers, integer ones the reference model's."""

from typing import Any

import torch
from cases import Call, Function, export_case, write_case
from executorch.backends.arm import quantizer as q
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from lowering import lower
from torch import Tensor, nn
from torch.export import Dim
from torch.nn import functional as F
from tosa_reference import run_reference


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 18, 3, 2, 1), nn.BatchNorm2d(18), nn.ReLU6())
        self.block = nn.Sequential(nn.Conv2d(18, 18, 3, 1, 1, groups=18), nn.ELU(), nn.Conv2d(18, 18, 1))
        self.up, self.head = nn.ConvTranspose2d(18, 2, 3, 2, 1, 1), nn.Linear(18, 5)

    def forward(self, x: Tensor) -> Any:
        x = self.stem(x)
        x = F.max_pool2d(F.relu(x + self.block(x)), 3, 2, 1)
        rows = x.flatten(2).transpose(1, 2)
        return self.head(x.mean((2, 3))), self.up(x), (rows @ rows.transpose(1, 2)).softmax(-1)


def smooth(x: Tensor, y: Tensor) -> Any:
    return (
        F.gelu(x) * y.sigmoid() - x.cos(),
        F.layer_norm(x, [6]).clamp(-0.5, 1).amax(1),
        F.interpolate(x, scale_factor=2, mode="bilinear"),
        F.interpolate(x, size=(7, 9), mode="bilinear", align_corners=True),
        F.avg_pool2d(F.pad(x, (1, 0, 0, 2), value=0.5), 2, 1, 1, count_include_pad=False),
        torch.where(x > y, x, y.abs().log1p()).flip(3).cumsum(2),
        torch.cat([x[:, 1:], y.expand(1, 2, 4, 6)], 1).permute(0, 3, 1, 2),
    )


def branch(x: Tensor, y: Tensor) -> Any:
    return torch.cond(x.sum() > 0, lambda a, b: a.sin() + b, lambda a, b: a * b, (x, y))


def loop(x: Tensor, limit: Tensor) -> Any:
    return torch.while_loop(lambda a, top: a.sum() < top.sum(), lambda a, top: (a * 2 + 1, top.clone()), (x, limit))[0]


def resizable(x: Tensor) -> Any:
    return F.max_pool2d(x.tanh(), 2, 1).flatten(2) * 2, torch.cat([x, x], 2).sum(1)


class Running(nn.Module):
    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.randn(2, 3))

    def forward(self, x: Tensor) -> Any:
        self.total.add_(x)
        return self.total * x


def arm_case(name: str, model: nn.Module, spec: str, *inputs: tuple[Any, ...], **keys: Any) -> None:
    settings = TosaCompileSpec(f"TOSA-{spec}")
    partitioner = TOSAPartitioner(settings)
    partitioner.delegate_mutable_buffers = "+var" in spec
    if "+INT" not in spec:
        folder = export_case(f"tosa/{name}", model, *inputs, flavour=(partitioner, None), **keys)
        assert b"TOSABackend" in (folder / "model.pte").read_bytes()
        return
    config = q.get_symmetric_a16w8_quantization_config() if "int16" in spec else q.get_symmetric_quantization_config()
    lowered = lower(model.eval(), inputs[0], (partitioner, q.TOSAQuantizer(settings).set_global(config)))
    calls = [Call(x, run_reference(lowered.program, x).outputs) for x in inputs]
    write_case(f"tosa/{name}", lowered.program, calls, precision=0, **keys)


def main() -> None:
    torch.manual_seed(0)
    randn = torch.randn
    network, image = Network(), randn(2, 3, 12, 12)
    pair = (randn(1, 2, 4, 6), randn(1, 1, 4, 6))
    fused = {"plan_has": ["tosa/tosa::conv2d", "tosa/tosa::add"], "plan_lacks": ["tosa::clamp"]}
    arm_case("network-float", network, "1.0+FP", (image,), plan_lacks=["tosa/"])
    arm_case("network-int8", network, "1.0+INT", (image,), (image * 3,), **fused)
    arm_case("network-int16", network, "1.0+INT+int16", (image,))
    arm_case("smooth", Function(smooth), "1.1+FP", pair)
    arm_case("half", nn.Sequential(nn.Conv2d(3, 4, 3), nn.Hardtanh()).half(), "1.0+FP", (image.half(),))
    arm_case("cond", Function(branch), "1.0+FP+cf", *[(randn(2, 3) + shift, randn(2, 3)) for shift in (2, -2)])
    arm_case("while", Function(loop), "1.0+FP+cf", *[(torch.rand(2, 3), torch.tensor([top])) for top in (99.0, -1.0)])
    arm_case("variable", Running(), "1.0+FP+var", *[(randn(2, 3),) for _ in range(3)])
    arm_case("bfloat", nn.Sequential(nn.Linear(6, 4), nn.ReLU6()).bfloat16(), "1.0+FP+bf16", (pair[0].bfloat16(),))
    samples = [(randn(1, 2, rows, 4),) for rows in (5, 9, 3)]
    arm_case(
        "dynamic", Function(resizable), "1.1+FP+shape", *samples, dynamic_shapes=(({2: Dim("rows", min=3, max=9)},),)
    )


if __name__ == "__main__":
    main()
