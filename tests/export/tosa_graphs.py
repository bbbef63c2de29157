"""Seeded random TOSA graphs, written with Arm's serializer, and with its reference model's answers.

They reach what the exporter seldom or never writes: every rounding mode, zero points on weights, int4 and int48.
With no arguments this writes the fixtures; `tosa_graphs.py DIR COUNT` writes COUNT more cases of each kind.
"""

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
import tosa_serializer as ts
from cases import Call, write_case
from executorch.backends.arm.tosa.backend import TOSABackend
from executorch.exir import EdgeCompileConfig, to_edge
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import PreprocessResult
from tosa_reference import run_graph

NUMPY = {"BOOL": "?", "INT4": "i1", "INT8": "i1", "INT16": "i2", "INT32": "i4", "INT48": "i8", "FP32": "f4"}
SUMS = {"INT8": "INT32", "INT16": "INT48", "FP32": "FP32"}
PROPAGATE = ts.NanPropagationMode.PROPAGATE


class Value(NamedTuple):
    name: str
    shape: list[int]
    type: str


class Graph:
    def __init__(self, seed: int, minor: int = 0) -> None:
        self.random = np.random.default_rng(seed)
        self.writer = ts.TosaSerializer("", targetMajor=1, targetMinor=minor, targetPatch=0, targetDraft=minor > 0)
        self.inputs: list[np.ndarray] = []
        self.outputs: list[Value] = []

    def ints(self, low: int, high: int, count: int = 1) -> list[int]:
        return [int(x) for x in self.random.integers(low, high + 1, count)]

    def draw(self, shape: Sequence[int], type: str, span: tuple[int, int] | None = None) -> np.ndarray:
        if type == "FP32":
            return self.random.standard_normal(shape, np.float32)
        top = 1 if type == "BOOL" else 2 ** (int(type[3:]) - 1) - 1
        low, high = span or (0 if type == "BOOL" else -top - (type != "INT4"), top)
        return self.random.integers(low, high + 1, shape).astype(NUMPY[type])

    def input(self, shape: Sequence[int], type: str, span: tuple[int, int] | None = None) -> Value:
        value = Value(f"input{len(self.inputs)}", list(shape), type)
        self.inputs.append(self.draw(shape, type, span))
        self.writer.addInputTensor(ts.TosaSerializerTensor(value.name, value.shape, getattr(ts.DType, type)))
        return value

    def constant(self, data: Any, type: str) -> Value:
        data = np.atleast_1d(np.asarray(data, NUMPY.get(type, "i8")))
        shape = list(data.shape)
        return Value(self.writer.addConst(shape, getattr(ts.DType, type), data).name, shape, type)

    def zero(self, type: str) -> Value:
        return self.constant(self.ints(-128, 127) if type == "INT8" else 0, type)

    def op(self, name: str, inputs: Sequence[Value], shape: Sequence[int], type: str, *attributes: Any) -> Value:
        result = self.declare(shape, type)
        self.add(name, inputs, [result], *attributes)
        return result

    def declare(self, shape: Sequence[int], type: str) -> Value:
        if type == "SHAPE":
            return Value(self.writer.addIntermediateShape(shape[0]).name, list(shape), type)
        return Value(self.writer.addIntermediate(list(shape), getattr(ts.DType, type)).name, list(shape), type)

    def add(self, name: str, inputs: Sequence[Value], outputs: Sequence[Value], *attributes: Any) -> None:
        attribute = ts.TosaSerializerAttribute()
        attribute.setAttribute(getattr(ts.Op, name), *attributes)
        self.writer.addOperator(getattr(ts.Op, name), [x.name for x in inputs], [y.name for y in outputs], attribute)

    def show(self, value: Value, shift: int = 0) -> None:
        if value.type == "INT48":  # which the reference model cannot return
            value = self.rescale(value, "INT32", shift)
        self.outputs.append(value)
        self.writer.currRegion.currBasicBlock.addOutput(value.name)

    def rescale(self, x: Value, type: str, shift: int, per_channel: bool = False, double: bool = False) -> Value:
        """Multiplies by about 2 ** -shift."""
        count, wide = x.shape[-1] if per_channel else 1, x.type == "INT48"
        bits = 14 if wide else 30
        multipliers = self.constant(self.ints(2**bits, 2 ** (bits + 1) - 1, count), "INT16" if wide else "INT32")
        shifts = self.constant(self.ints(bits + shift, bits + shift + 2, count), "INT8")
        mode = ts.RoundingMode.DOUBLE_ROUND if double and not wide else ts.RoundingMode.SINGLE_ROUND
        operands = [x, multipliers, shifts, self.zero(x.type), self.zero(type)]
        return self.op("RESCALE", operands, x.shape, type, not wide, mode, per_channel, False, False)

    def clamp(self, x: Value) -> Value:
        bounds = [list(np.array([n], NUMPY[x.type]).tobytes()) for n in self.ints(-100, 0) + self.ints(1, 100)]
        return self.op("CLAMP", [x], x.shape, x.type, *bounds, PROPAGATE)

    def finish(self, sums: Value) -> None:
        """Shows a product's sums as they are, or rescaled in one of the ways that etd fuses."""
        way = 0 if sums.type == "FP32" else self.ints(0, 4)[0]
        if way:
            type, shift = ("INT16", 11) if sums.type == "INT48" else ("INT8", 10) if way < 4 else ("INT16", 3)
            sums = self.rescale(sums, type, shift, per_channel=way != 1, double=way == 2)
        self.show(self.clamp(sums) if way == 3 else sums)


def convolution(g: Graph, name: str, type: str, weight_type: str, depth: int = 19) -> None:
    axes, depthwise = 3 if name == "CONV3D" else 2, name == "DEPTHWISE_CONV2D"
    kernel, stride, dilation = g.ints(1, 3, axes), g.ints(1, 3, axes), g.ints(1, 2, axes)
    batch, channels, outputs = g.ints(1, 2) + g.ints(depth // 2 - 8, depth) + g.ints(1, 3 if depthwise else 36)
    if name == "TRANSPOSE_CONV2D":
        sizes, pad = g.ints(2, 3, 2), [n for k in kernel for n in g.ints(-(k // 2), 1, 2)]
        result = [(sizes[i] - 1) * stride[i] + pad[2 * i] + pad[2 * i + 1] + kernel[i] for i in range(2)]
        geometry = [pad, stride]
    else:
        result = g.ints(1, 6 - axes, axes)
        padded = [(result[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 for i in range(axes)]
        pad = [n for size in padded for n in g.ints(0, min(2, (size - 1) // 2), 2)]
        sizes, geometry = [padded[i] - pad[2 * i] - pad[2 * i + 1] for i in range(axes)], [pad, stride, dilation]
    shape = [*kernel, channels, outputs] if depthwise else [outputs, *kernel, channels]
    outputs *= channels if depthwise else 1
    weight = g.constant(g.draw(shape, weight_type), weight_type)
    bias = g.constant(g.draw([outputs if g.ints(0, 3)[0] else 1], SUMS[type], (-9999, 9999)), SUMS[type])
    operands = [g.input([batch, *sizes, channels], type), weight, bias, g.zero(type), g.zero(weight_type)]
    g.finish(
        g.op(name, operands, [batch, *result, outputs], SUMS[type], *geometry, False, getattr(ts.DType, SUMS[type]))
    )


def matmul(g: Graph, type: str, batch: int, rows: int, depth: int, columns: int) -> None:
    shape = [batch, depth, columns]
    right = g.input(shape, type) if g.ints(0, 1)[0] else g.constant(g.draw(shape, type), type)
    operands = [g.input([batch, rows, depth], type), right, g.zero(type), g.zero(type)]
    sums = g.op("MATMUL", operands, [batch, rows, columns], SUMS[type])
    g.show(sums, 6) if type == "INT16" else g.finish(sums)


def winograd(g: Graph) -> None:
    """The convolutions that etd transforms, with odd sizes and channels, and with more than one block of tiles."""
    for batch, height, width, channels in [(2, 7, 9, 17), (1, *g.ints(4, 6, 2), 32)]:
        weight, bias = (
            g.constant(g.draw(s, t, (-128, 127)), t) for s, t in [([19, 3, 3, channels], "INT8"), ([19], "INT32")]
        )
        operands = [g.input([batch, height, width + 1, channels], "INT8"), weight, bias, g.zero("INT8"), g.zero("INT8")]
        geometry = [1, 1, 0, 1], [1, 1], [1, 1]
        g.show(g.op("CONV2D", operands, [batch, height, width, 19], "INT32", *geometry, False, ts.DType.INT32))


def products(g: Graph, type: str, weight_types: Sequence[str]) -> None:
    for weight_type in weight_types:
        for name in ("CONV2D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "CONV3D"):
            convolution(g, name, type, weight_type)
    matmul(g, type, 2, 101, 3, 5)
    matmul(g, type, 1, 3, 301, 19)


def windows(g: Graph, type: str) -> None:
    kernel, stride, result = g.ints(2, 4, 2), g.ints(1, 2, 2), g.ints(2, 4, 2)
    pad = [n for k in kernel for n in g.ints(0, k // 2, 2)]
    sizes = [(result[i] - 1) * stride[i] + kernel[i] - pad[2 * i] - pad[2 * i + 1] for i in range(2)]
    x = g.input([2, *sizes, 9], type)
    sums = ts.DType.FP32 if type == "FP32" else ts.DType.INT32
    g.show(g.op("AVG_POOL2D", [x, g.zero(type), g.zero(type)], [2, *result, 9], type, kernel, stride, pad, sums))
    g.show(g.op("MAX_POOL2D", [x], [2, *result, 9], type, kernel, stride, pad, PROPAGATE))
    # Half-pixel and aligned corners, as PyTorch has them, and then a sampling that it has not.
    image = g.input([1, 3, 4, 2], type)
    for scale, offset, border in [([4, 2, 4, 2], -1, 1), ([2, 1, 3, 1], 0, 0), ([5, 3, 7, 3], -2, 0)]:
        reach = [(image.shape[1 + i] - 1) * scale[2 * i] - offset + border for i in range(2)]
        borders = [border - reach[i] % scale[2 * i + 1] for i in range(2)]
        shape = [1, reach[0] // scale[1] + 1, reach[1] // scale[3] + 1, 2]
        operands = [image, *(g.constant(numbers, "SHAPE") for numbers in (scale, [offset] * 2, borders))]
        g.show(g.op("RESIZE", operands, shape, SUMS[type], ts.ResizeMode.BILINEAR))
    g.show(g.op("RESIZE", operands, shape, type, ts.ResizeMode.NEAREST))


def narrow_elements(g: Graph, type: str) -> None:
    shape, bits = [3, 2, 37], int(type[3:])
    x, y, shifts = g.input(shape, type), g.input([3, 1, 37], type), g.input([1, 2, 1], type, (0, bits - 1))
    table = g.draw([256], type) if type == "INT8" else g.draw([513], type, (-16000, 16000))
    g.show(g.op("TABLE", [x, g.constant(table, type)], shape, type if type == "INT8" else "INT32"))
    g.show(g.op("NEGATE", [x, g.zero(type), g.zero(type)], shape, type))
    g.show(g.op("MUL", [x, y, g.constant(0, "INT8")], shape, "INT32"))
    g.show(g.op("ARITHMETIC_RIGHT_SHIFT", [x, shifts], shape, type, True))
    for name in ("LOGICAL_LEFT_SHIFT", "LOGICAL_RIGHT_SHIFT"):
        g.show(g.op(name, [x, shifts], shape, type))
    for name in ("ADD", "SUB"):
        total = g.op(name, [g.rescale(x, "INT32", -8), g.rescale(y, "INT32", -8)], shape, "INT32")
        g.show(g.clamp(g.rescale(total, type, 9, double=name == "SUB")))
    g.show(g.rescale(x, "INT8", bits - 7, per_channel=True, double=True))
    g.show(g.op("ARGMAX", [x], [3, 2], "INT32", 2, PROPAGATE))
    g.show(g.clamp(g.op("BITWISE_XOR", [x, g.op("BITWISE_NOT", [y], y.shape, type)], shape, type)))


def wide_elements(g: Graph) -> None:
    shape = [2, 45]
    x, small = g.input(shape, "INT32", (-(2**28), 2**28)), g.input([2, 1], "INT32", (1, 31))
    g.show(g.op("MUL", [x, x, g.constant(27, "INT8")], shape, "INT32"))
    g.show(g.op("INTDIV", [x, small], shape, "INT32"))
    shifted = g.op("ARITHMETIC_RIGHT_SHIFT", [x, small], shape, "INT32", False)
    g.show(g.op("CLZ", [shifted], shape, "INT32"))
    g.show(g.op("REDUCE_SUM", [g.op("ABS", [x], shape, "INT32")], [1, 45], "INT32", 0))
    g.show(g.op("MAXIMUM", [x, small], shape, "INT32", PROPAGATE))
    g.show(g.op("CAST", [x], shape, "INT8"))
    greater = g.op("GREATER", [x, small], shape, "BOOL")
    for name in ("REDUCE_ALL", "REDUCE_ANY"):
        g.show(g.op(name, [greater], [1, 45], "BOOL", 0))
    # Uint8 in and out, as an image has it.
    scale = [g.constant(3 << 29, "INT32"), g.constant(31, "INT8")]
    y, zeros, once = g.input(shape, "INT8"), [g.zero("INT8"), g.zero("INT8")], ts.RoundingMode.SINGLE_ROUND
    for unsigned in [(True, False), (False, True)]:
        g.show(g.op("RESCALE", [y, *scale, *zeros], shape, "INT8", True, once, False, *unsigned))


def movement(g: Graph, type: str) -> None:
    x, rows = g.input([2, 4, 3], type), g.constant([[3, 0], [1, 2]], "INT32")
    gathered = g.op("GATHER", [x, rows], [2, 2, 3], type)
    g.show(g.op("SCATTER", [x, rows, g.op("REVERSE", [gathered], [2, 2, 3], type, 2)], x.shape, type))
    padded = g.op("PAD", [x, g.constant([0, 1, 2, 0, 1, 1], "SHAPE"), g.constant(-7, type)], [3, 6, 5], type)
    part = g.op("SLICE", [padded, g.constant([1, 0, 0], "SHAPE"), g.constant([2, 5, 5], "SHAPE")], [2, 5, 5], type)
    g.show(g.op("TILE", [part, g.constant([1, 1, 2], "SHAPE")], [2, 5, 10], type))


def floats(g: Graph) -> None:
    products(g, "FP32", ["FP32"])
    windows(g, "FP32")
    movement(g, "FP32")
    halves = g.constant([-1e10, -200.5, -2.5, -1.5, -0.4, 0.5, 1.5, 127.5, 4e4, 3e9], "FP32")
    for type in ("INT8", "INT16", "INT32"):
        g.show(g.op("CAST", [halves], [10], type))
    x = g.input([2, 4, 8], "FP32")
    g.show(g.op("REDUCE_PRODUCT", [x], [2, 1, 8], "FP32", 1))
    half, whole = [g.declare([2, 4, 5], "FP32") for _ in "ri"], [g.declare(x.shape, "FP32") for _ in "riri"]
    g.add("RFFT2D", [x], half, False)
    g.add("FFT2D", [x, g.input(x.shape, "FP32")], whole[:2], False, False)
    g.add("FFT2D", [whole[0], x], whole[2:], True, False)
    for part in half + whole:
        g.show(part)


def integers(g: Graph, type: str) -> None:
    products(g, type, ["INT8", "INT4" if type == "INT8" else "INT8"])
    windows(g, type)
    narrow_elements(g, type)
    movement(g, type)


KINDS: dict[str, Callable[[Graph], None]] = {
    "int8": lambda g: integers(g, "INT8"),
    "int16": lambda g: integers(g, "INT16"),
    "int32": wide_elements,
    "winograd": winograd,
    "float": floats,
}


def program_of(g: Graph) -> bytes:
    """A .pte that is one call of the graph."""

    class Signature(torch.nn.Module):
        def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
            dtypes = [torch.from_numpy(np.empty(0, NUMPY[y.type])).dtype for y in g.outputs]
            return [torch.full(y.shape, 0, dtype=dtype) for y, dtype in zip(g.outputs, dtypes, strict=True)]

    exported = torch.export.export(Signature(), tuple(map(torch.from_numpy, g.inputs)))
    edge = to_edge(exported, compile_config=EdgeCompileConfig(_check_ir_validity=False)).exported_program()
    with mock.patch.object(TOSABackend, "preprocess", return_value=PreprocessResult(g.writer.serialize())):
        return bytes(to_backend("TOSABackend", edge, []).buffer())


def graph_case(name: str | Path, build: Callable[[Graph], None], seed: int) -> None:
    g = Graph(seed)
    build(g)
    answers = run_graph(g.writer.serialize(), g.inputs)
    outputs = [np.array(x, NUMPY[y.type]).reshape(y.shape) for x, y in zip(answers, g.outputs, strict=True)]
    write_case(name, program_of(g), [Call(g.inputs, outputs)])


def version_1_1(name: str) -> None:
    """The reference model takes no shape operators, so each result is shown as the length of a tile."""
    g = Graph(0, minor=1)
    x, one = g.input([1, 5, 6, 2], "FP32"), g.constant(1, "INT8")
    five, three = g.op("DIM", [x], [1], "SHAPE", 1), g.constant(3, "SHAPE")
    both = g.op("CONCAT_SHAPE", [five, three], [2], "SHAPE")
    sizes = [(g.op("SLICE_SHAPE", [both, g.constant(1, "INT32"), g.constant(1, "INT32")], [1], "SHAPE"), 3)]
    for op, size in {"SUB": 2, "MAX": 5, "MIN": 3, "MOD": 2, "DIV_CEIL": 2, "DIV_FLOOR": 1}.items():
        sizes.append((g.op(f"{op}_SHAPE", [five, three], [1], "SHAPE"), size))
    for op, size in {"EXP2": 32, "LOG2_CEIL": 3, "LOG2_FLOOR": 2}.items():
        sizes.append((g.op(f"{op}_SHAPE", [five], [1], "SHAPE"), size))
    for shape, size in sizes:
        g.show(g.op("TILE", [one, shape], [size], "INT8"))
    window = [g.constant(numbers, "SHAPE") for numbers in ([3, 2], [1, 2], [1, 1, 0, 0])]
    g.show(g.op("MAX_POOL2D_ADAPTIVE", [x, *window], [1, 5, 3, 2], "FP32", PROPAGATE))
    zero = g.zero("FP32")
    g.show(g.op("AVG_POOL2D_ADAPTIVE", [x, zero, zero, *window], [1, 5, 3, 2], "FP32", ts.DType.FP32))
    planes = torch.from_numpy(g.inputs[0]).permute(0, 3, 1, 2), [3, 2], [1, 2], [1, 0]
    pooled = [torch.max_pool2d(*planes), torch.nn.functional.avg_pool2d(*planes, count_include_pad=False)]
    outputs = [np.ones(size, np.int8) for _, size in sizes], [y.permute(0, 2, 3, 1) for y in pooled]
    write_case(name, program_of(g), [Call(g.inputs, outputs)])


def refused(name: str, op: str, divisor: int, error: str) -> None:
    g = Graph(0)
    g.show(g.op(op, [g.input([3], "INT32"), g.input([3], "INT32", (divisor, divisor))], [3], "INT32"))
    write_case(name, program_of(g), [Call(g.inputs, [])], error=error)


def main() -> None:
    for kind, build in KINDS.items():
        graph_case(f"tosa/graph-{kind}", build, 0)
    version_1_1("tosa/graph-1.1")
    refused("tosa/division-by-zero", "INTDIV", 0, "division by zero")
    refused("tosa/shift-too-far", "LOGICAL_LEFT_SHIFT", 32, "shift 32 is outside 0 to 31")


def more(folder: Path, count: int) -> None:
    for seed in range(1, count + 1):
        for kind, build in KINDS.items():
            graph_case(folder.resolve() / f"{kind}-{seed}", build, seed)


if __name__ == "__main__":
    more(Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else main()
