"""Fixtures for the XnnpackBackend reader and the xnnpack plugin, in floating point."""

from collections.abc import Callable
from typing import Any

import torch
from cases import export_case
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from torch import Tensor, nn, randn
from torch.export import Dim
from torch.nn import functional as F


class Layers(nn.Module):
    """`function` gets the layers, then the inputs."""

    def __init__(self, function: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.layers, *inputs)


class Each(nn.ModuleList):
    """Gives every layer's answer to one input."""

    def forward(self, x: Tensor) -> list[Tensor]:
        return [layer(x) for layer in self]


def on_xnnpack(*operators: str) -> list[dict[str, Any]]:
    """A further run on the xnnpack plugin, which must take these operators."""
    plan = [f"xnnpack/etd::{name}" for name in operators]
    return [{"options": ["--backend", "xnnpack"], "needs": ["xnnpack"], "plan_has": plan}]


def pointwise(layers: nn.ModuleList, x: Tensor, y: Tensor) -> list[Tensor]:
    size = x.abs() + 0.5
    unary = [x.floor(), x.ceil(), -x, x**2, size.sqrt(), size.rsqrt(), size.log(), x.exp(), x.sin(), x.cos()]
    binary = [x + y, x - y, x * y, y / size, torch.minimum(x, y), torch.maximum(x, y), F.relu(y + x)]
    return [*unary, *binary, *(layer(x) for layer in layers)]


def movement(_: nn.ModuleList, x: Tensor, y: Tensor) -> list[Tensor]:
    parts = [x, y, x * 2, y + 1, x - y]
    joined = [torch.cat(parts[:count], axis) for count, axis in ((2, 1), (3, -1), (4, 0), (5, 2))]
    padded = F.pad(x, (1, 2, 0, 3), value=0.5)
    return [*joined, padded, x.permute(3, 0, 2, 1) + 1, x[:, 1:3, :, -2:] * 2, y.reshape(4, -1).softmax(-1)]


def pools(_: nn.ModuleList, x: Tensor) -> list[Any]:
    return [
        F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(x, (2, 3), 1, dilation=2),
        F.avg_pool2d(x, 3, 2, 1, count_include_pad=False),
        x.mean((2, 3), keepdim=True),
        x.amax(2, keepdim=True),
        *x.max(3, keepdim=True),
        F.interpolate(x, (11, 5), mode="bilinear"),
        F.interpolate(x, (4, 13), mode="bilinear", align_corners=True),
    ]


def products(layers: nn.ModuleList, x: Tensor, y: Tensor) -> list[Tensor]:
    return [F.relu(layers[0](x)), layers[1](x), torch.bmm(x, y), x[0] @ layers[1].weight.T.contiguous()]


def network() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.Hardswish(), nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.ReLU6()
    )


def main() -> None:
    torch.manual_seed(0)

    def case(name: str, model: nn.Module, *inputs: tuple[Tensor, ...], takes: tuple[str, ...], **keys: Any) -> None:
        export_case(f"xnnpack/{name}", model, *inputs, **{"flavour": "xnnpack", "also": on_xnnpack(*takes), **keys})

    activations = [nn.Sigmoid(), nn.Tanh(), nn.GELU(), nn.GELU("tanh"), nn.Hardswish(), nn.LeakyReLU(0.3)]
    activations += [nn.ELU(0.7), nn.PReLU(3, -0.4), nn.Hardtanh(-0.5, 0.8)]
    case("pointwise", Layers(pointwise, *activations), (randn(2, 3, 2, 5) * 2, randn(3, 1, 5)), takes=())
    case("movement", Layers(movement), (randn(2, 3, 2, 4), randn(2, 3, 2, 4)), takes=())
    case("pools", Layers(pools), (randn(2, 3, 8, 7),), takes=("avg_pool2d", "resize_bilinear"))
    linears = Layers(products, nn.Linear(7, 5), nn.Linear(7, 9, bias=False))
    case("products", linears, (randn(2, 3, 7), randn(2, 7, 4)), takes=("linear", "matmul"))
    convolutions = [
        nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
        nn.Conv2d(4, 8, 3, groups=4, bias=False),
        nn.ConvTranspose2d(4, 3, 3, 2, 1),
        nn.ConvTranspose2d(4, 6, (2, 3), (1, 2), groups=2, dilation=(2, 1)),
    ]
    case("convolutions", Each(convolutions), (randn(2, 4, 6, 5),), takes=("conv2d", "conv_transpose2d"))
    case("half", network().half(), (randn(1, 3, 9, 8).half(),), takes=("conv2d",), precision=1e-2)
    bfloat = (XnnpackPartitioner(enable_bf16=True), None)
    case("bfloat", nn.Linear(8, 5).bfloat16(), (randn(3, 8).bfloat16(),), takes=(), flavour=bfloat)
    sizes = ({0: Dim("batch", max=3), 2: Dim("height", min=4, max=12)},)
    images = [(randn(batch, 3, height, 6),) for batch, height in ((2, 8), (3, 12), (1, 5))]
    case("dynamic", network(), *images, takes=("conv2d",), dynamic_shapes=sizes)
    channels_last = randn(1, 3, 6, 5).to(memory_format=torch.channels_last)
    case("channels-last", network(), (channels_last,), takes=("conv2d",))


if __name__ == "__main__":
    main()
