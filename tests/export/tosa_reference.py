"""Arm's TOSA reference model as the oracle for integer programs, and TOSA twins of Ethos-U programs."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import executorch.kernels.quantized  # noqa: F401  (the operators around the delegate)
import numpy as np
import torch
import tosa_reference_model
from executorch.backends.arm.ethosu.backend import EthosUBackend
from executorch.exir._serialize._program import deserialize_pte_binary, serialize_pte_binary
from executorch.exir.delegate import executorch_call_delegate
from torch.utils._pytree import tree_leaves

Sources = dict[bytes, bytes]


@dataclass
class Reference:
    outputs: list[torch.Tensor]
    step: float  # the scale of the last dequantization, or 0


@contextlib.contextmanager
def vela_sources() -> Iterator[Sources]:
    """Records, for each payload that Vela compiles meanwhile, the TOSA graph that it came from."""
    sources: Sources = {}
    compile_graph: Callable[..., Any] = EthosUBackend._compile_tosa_flatbuffer

    def recording(graph: bytes, spec: Any) -> Any:
        result = compile_graph(graph, spec)
        sources[bytes(result.processed_bytes)] = graph
        return result

    with mock.patch.object(EthosUBackend, "_compile_tosa_flatbuffer", recording):
        yield sources


def twin_of(pte: bytes, sources: Sources) -> bytes:
    """The same program, with each Ethos-U payload replaced by its TOSA graph."""
    file = deserialize_pte_binary(pte)
    for blob in file.program.backend_delegate_data:
        blob.data = sources[bytes(blob.data)]
    for plan in file.program.execution_plan:
        for delegate in plan.delegates:
            delegate.id, delegate.compile_specs = "TOSABackend", []
    return bytes(serialize_pte_binary(file, extract_delegate_segments=True))


def run_graph(graph: bytes, inputs: list[np.ndarray]) -> list[np.ndarray]:
    outputs, status = tosa_reference_model.run(graph, inputs, verbosity="NONE")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ValueError(f"the reference model answers {status}")
    return list(outputs)


class _Interpreter(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, sources: Sources) -> None:
        super().__init__(module)
        self.sources, self.step = sources, 0.0

    def run_node(self, n: torch.fx.Node) -> Any:
        if "dequantize_per_tensor" in str(n.target):
            self.step = float(self.fetch_args_kwargs_from_env(n)[0][1])
        if n.target is not executorch_call_delegate:
            return super().run_node(n)
        delegate, *tensors = self.fetch_args_kwargs_from_env(n)[0]
        payload = bytes(delegate.processed_bytes)
        inputs = [t.detach().permute(t.dim_order()).contiguous().numpy() for t in tensors]
        outputs = run_graph(self.sources.get(payload, payload), inputs)
        results = []
        for output, like in zip(outputs, tree_leaves(n.meta["val"]), strict=True):
            result = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype)
            stored = result.permute(result.dim_order())
            stored.copy_(torch.from_numpy(np.array(output)).reshape(stored.shape))
            results.append(result)
        return results


def run_reference(program: Any, inputs: tuple, sources: Sources | None = None) -> Reference:
    """Runs an ExecutorchProgramManager in PyTorch, and its delegates on the reference model."""
    interpreter = _Interpreter(program.exported_program().module(check_guards=False), sources or {})
    outputs = tree_leaves(interpreter.run(*inputs))
    return Reference(outputs, interpreter.step)
