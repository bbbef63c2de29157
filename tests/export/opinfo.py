"""Draw samples from PyTorch's OpInfo database."""

import itertools
import random
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

DTYPES = [torch.float32] * 3 + [torch.float16, torch.bfloat16, torch.float64, torch.complex64]
DTYPES += [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
MOST_ELEMENTS = 3000
# Answers that are random or unspecified, matrix factorisations, and what cannot be exported at all.
LEFT_OUT = re.compile(
    r"empty|rand|dropout|rrelu|fractional|resize|sparse|jiterator|signal\.|_backward_data|^torch\.ops|lowrank|unique"
    r"|^(bernoulli|cauchy|exponential|geometric|log_normal|multinomial|normal|uniform|chalf|item|equal|allclose)"
    r"|^linalg\.(?!cross|diagonal|multi_dot|vander|vecdot|vector_norm)|cholesky|^lu|qr|svd|inverse|solve|logdet"
    r"|matrix_exp|multi_head|histogram|hash_tensor|one_hot|^cov|corrcoef|nuc|^special\.(airy|.*bessel|.*polynomial)"
)


class Sample(NamedTuple):
    name: str
    function: Callable[..., Any]
    inputs: tuple[torch.Tensor, ...]


def _bind(op: Any, name: str, given: Any) -> Sample:
    """Tensors become inputs, and all other arguments constants."""
    leaves, spec = pytree.tree_flatten(((given.input, *given.args), given.kwargs))

    def function(*tensors: torch.Tensor) -> Any:
        rest = iter(tensors)
        args, kwargs = pytree.tree_unflatten([next(rest) if torch.is_tensor(x) else x for x in leaves], spec)
        return op(*args, **kwargs)

    tensors = [x.detach().resolve_conj() for x in leaves if torch.is_tensor(x)]
    return Sample(name, function, tuple(x.clone(memory_format=torch.contiguous_format) for x in tensors))


def _usable(sample: Sample) -> bool:
    try:
        outputs = pytree.tree_leaves(sample.function(*(x.clone() for x in sample.inputs)))
    except Exception:
        return False
    return bool(outputs) and all(
        torch.is_tensor(x) and x.numel() <= MOST_ELEMENTS and x.dtype != torch.complex32
        for x in (*sample.inputs, *outputs)
    )


def operators(pattern: str = "") -> dict[str, Any]:
    named = {".".join(filter(None, (op.name, op.variant_test_name))): op for op in op_db}
    return {name: op for name, op in named.items() if re.search(pattern, name) and not LEFT_OUT.search(name)}


def draw(name: str, op: Any, count: int, rng: random.Random) -> Iterator[Sample]:
    """The reference inputs add NaN, infinity, empty tensors and mixed dtypes to the plain samples."""
    dtypes = [dtype for dtype in DTYPES if dtype in op.supported_dtypes("cpu")]
    for dtype in dict.fromkeys(rng.sample(dtypes, min(len(dtypes), (count + 1) // 2))):
        source = rng.choice([op.sample_inputs, op.reference_inputs])
        given = list(itertools.islice(source("cpu", dtype, set_seed=False), 80))
        numbers = rng.sample(range(len(given)), min(len(given), 8))
        samples = (_bind(op, f"{name}-{str(dtype).removeprefix('torch.')}-{n}", given[n]) for n in numbers)
        yield from itertools.islice(filter(_usable, samples), 2)
