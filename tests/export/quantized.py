"""Fixtures for quantized programs, with the XNNPACK delegate and without."""

import copy
from typing import Any

import torch
from cases import Call, export_case, write_case
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.extension.pybindings import portable_lib  # noqa: F401  (before the kernel library)
from lowering import lower
from torch import Tensor, nn, randn
from torch.export import Dim
from torch.nn import functional as F
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
from torchao.quantization.granularity import PerAxis, PerGroup
from xnnpack import Each, Layers, on_xnnpack

# isort: split
import executorch.kernels.quantized  # noqa: F401

ops = torch.ops.quantized_decomposed
INT8 = (-128, 127, torch.int8)
FLOAT_OPERATORS = ["etd::conv2d", "etd::linear", "etd::dequantize", "aten::add.Tensor", "aten::mul.Tensor"]


def quantizer(**options: Any) -> Any:
    return XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**{"is_per_channel": True, **options}))


def static_case(name: str, model: nn.Module, *inputs: tuple[Tensor, ...], flavour: Any, **keys: Any) -> None:
    """Allows two steps of the coarsest output: a sum that lands near a tie may round either way."""
    lowered = lower(model.eval(), inputs[0], flavour, keys.pop("dynamic_shapes", None))
    outputs = lowered.reference.graph.output_node().all_input_nodes  # type: ignore[union-attr]
    step = max(node.args[1] for node in outputs if node.target == ops.dequantize_per_tensor.default)
    calls = [Call(x, lowered.reference(*x)) for x in inputs]
    write_case(f"quantized/{name}", lowered.program, calls, atol=2.01 * step, **keys)


def block(layers: nn.ModuleList, image: Tensor) -> Tensor:
    stem, depthwise, gate, mix, branch, head = layers
    x = F.hardswish(stem(image))
    y = F.relu6(depthwise(x))
    y = y * gate(F.adaptive_avg_pool2d(y, 1)).sigmoid()
    x = F.max_pool2d(F.relu(mix(y) + x), 3, 2, 1)
    return head(F.adaptive_avg_pool2d(torch.cat([x, branch(x)], 1), 1).flatten(1))


def network() -> nn.Module:
    layers = [nn.Conv2d(3, 16, 3, 2, 1), nn.Conv2d(16, 16, 5, padding=2, groups=16), nn.Conv2d(16, 16, 1)]
    return Layers(block, *layers, nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 6, 1, groups=2), nn.Linear(22, 7))


def conversions(_: nn.ModuleList, x: Tensor, ties: Tensor) -> list[Tensor]:
    results = []
    for dtype, scale, zero in ((torch.int8, 0.5, 3), (torch.uint8, 0.02, 120), (torch.int16, 1e-3, -7)):
        limits = (torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max, dtype)
        q = ops.quantize_per_tensor(ties if dtype == torch.int8 else x, scale, zero, *limits)
        results += [q, ops.dequantize_per_tensor(q, scale, zero, *limits)]
    chosen = ops.choose_qparams.tensor(x, -128, 127, 1e-6, torch.int8)
    q = ops.quantize_per_tensor.tensor(x, *chosen, *INT8)
    results += [*chosen, q, ops.dequantize_per_tensor.tensor(q, *chosen, *INT8)]
    channels = (torch.tensor([0.01, 0.02, 0.05], dtype=torch.float64), torch.tensor([0, -4, 9]), 1)
    q = ops.quantize_per_channel(x, *channels, *INT8)
    results += [q, ops.dequantize_per_channel(q, *channels, *INT8)]
    chosen = ops.choose_qparams_per_token_asymmetric(x, torch.int8)
    q = ops.quantize_per_token(x, *chosen, *INT8)
    return [*results, *chosen, q, ops.dequantize_per_token(q, *chosen, *INT8, torch.float32)]


class Tables(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = nn.Buffer(torch.randint(-128, 128, (9, 12), dtype=torch.int8))
        self.packed = nn.Buffer(torch.randint(256, (9, 6), dtype=torch.uint8))
        self.groups, self.rows = nn.Buffer(torch.rand(9, 3)), nn.Buffer(torch.rand(9))
        self.zeros = nn.Buffer(torch.randint(-2, 2, (9, 3)).float())

    def forward(self, tokens: Tensor) -> list[Tensor]:
        return [
            ops.embedding_byte(self.bytes, self.groups, self.zeros, -128, 127, tokens),
            ops.embedding_byte.dtype(self.bytes, self.rows.half(), None, -128, 127, tokens, dtype=torch.float16),
            ops.embedding_4bit(self.packed, self.groups, self.zeros, -8, 7, tokens),
            ops.embedding_2bit.dtype(self.packed, self.groups, None, -2, 1, tokens, dtype=torch.float32),
        ]


class Mixed(nn.Module):
    """PyTorch has no kernels for these three, so expected() spells them out."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Buffer(torch.randint(-128, 128, (10, 10), dtype=torch.int8))
        self.rows, self.groups = nn.Buffer(torch.rand(10) / 100), nn.Buffer(torch.rand(10, 3) / 100)

    def forward(self, x: Tensor, q: Tensor) -> list[Tensor]:
        return [
            ops.mixed_mm(x, self.weight, self.rows, None),
            ops.mixed_linear(x, self.weight, self.groups, None),
            ops.add(q, 0.11, 3, -128, 127, self.weight, 0.07, -5, -128, 127, 0.13, 1, -100, 127),
        ]

    def expected(self, x: Tensor, q: Tensor) -> list[Tensor]:
        total = (q.float() - 3) * 0.11 + (self.weight.float() + 5) * 0.07
        return [
            x @ (self.weight * self.rows[:, None]),
            x @ (self.weight * self.groups.repeat_interleave(4, 1)[:, :10]).T,
            ops.quantize_per_tensor(total, 0.13, 1, -100, 127, torch.int8),
        ]


def mixed_case() -> None:
    model, inputs = Mixed(), (randn(3, 10), torch.randint(-128, 128, (10, 10), dtype=torch.int8))
    for name in ("mixed_mm", "mixed_linear", "add"):
        torch.library.register_fake(f"quantized_decomposed::{name}")(lambda first, *_: torch.empty_like(first))
        torch.library.impl(f"quantized_decomposed::{name}", "CPU")(lambda first, *_: torch.empty_like(first))
    program = lower(model, inputs, "portable").program
    write_case("quantized/mixed", program, [Call(inputs, model.expected(*inputs))], plan_has=["etd::quantized_linear"])


def four_bit_case() -> None:
    model = Each([nn.Linear(64, 20), nn.Linear(64, 9, bias=False), nn.Linear(64, 18)])
    kinds = [(torch.int4, PerGroup(32)), (torch.int4, PerAxis(0)), (torch.int8, PerAxis(0))]
    for layer, (dtype, granularity) in zip(model, kinds, strict=True):
        quantize_(layer, Int8DynamicActivationIntxWeightConfig(weight_dtype=dtype, weight_granularity=granularity))
    inputs = [(randn(1, tokens, 64),) for tokens in (3, 1, 7)]
    # The exporter rounds the scales to bfloat16.
    keys: dict[str, Any] = {"precision": 1e-2, "plan_lacks": FLOAT_OPERATORS, "also": on_xnnpack("quantized_linear")}
    sizes = ({1: Dim("tokens", max=7)},)
    export_case("quantized/four-bit", model, *inputs, flavour="xnnpack", dynamic_shapes=sizes, **keys)
    # For test_narrowed_inputs.py: 63 columns fill as many bytes as 64, and here no other layer would object.
    export_case("quantized/four-bit-alone", Each(model[:1]), *inputs, flavour="xnnpack", dynamic_shapes=sizes, **keys)


def main() -> None:
    torch.manual_seed(0)
    model, image = network(), (randn(2, 3, 24, 20),)
    fused = ["quantized_conv2d", "quantized_linear", "quantized_mul", "max_pool2d"]
    names = (*fused, "quantized_add", "lookup", "quantized_avg_pool2d")
    plan: dict[str, Any] = {"plan_has": [f"etd::{x}" for x in names], "plan_lacks": FLOAT_OPERATORS}
    static_case("network", model, image, flavour=(XnnpackPartitioner(), quantizer()), also=on_xnnpack(*fused), **plan)
    static_case("network-undelegated", copy.deepcopy(model), image, flavour=(None, quantizer()), **plan)

    layers = [nn.Conv1d(4, 6, 3, 2, 2), nn.Conv1d(4, 8, 3, groups=4, dilation=2), nn.ConvTranspose1d(4, 3, 3, 2)]
    signals = [(randn(2, 4, length),) for length in (12, 6)]
    static_case(
        "per-tensor",
        Each(layers),
        *signals,
        flavour=(XnnpackPartitioner(), quantizer(is_per_channel=False)),
        dynamic_shapes=({2: Dim("length", min=6, max=12)},),
        also=on_xnnpack("quantized_conv2d"),
    )

    # One row and one image, since XNNPACK's files choose parameters for each where PyTorch has one pair for all.
    both = Layers(lambda layers, x, y: [layers[0](x), layers[1](y)], nn.Linear(9, 5), nn.Conv2d(3, 4, 3, padding=1))
    for name, partitioner in (("dynamic", XnnpackPartitioner()), ("dynamic-undelegated", None)):
        export_case(
            f"quantized/{name}",
            both,
            (randn(1, 9), randn(1, 3, 5, 6)),
            flavour=(partitioner, quantizer(is_dynamic=True)),  # type: ignore[arg-type]
            plan_lacks=FLOAT_OPERATORS,
            also=on_xnnpack("quantized_linear", "quantized_conv2d"),
        )
    four_bit_case()
    export_case("quantized/conversions", Layers(conversions), (randn(2, 3, 21), torch.arange(-12, 12) / 4))
    export_case("quantized/embeddings", Tables(), (torch.tensor([8, 0, 3]),))
    program = lower(Tables(), (torch.tensor([1, 2]),), "portable").program
    write_case("quantized/token-out-of-range", program, [Call((torch.tensor([1, 9]),), [])], error="index 9 is out of")
    mixed_case()


if __name__ == "__main__":
    with torch.no_grad():
        main()
