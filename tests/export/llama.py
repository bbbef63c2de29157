"""Fixtures for the llama:: operators. The expected values come from plain PyTorch, where that can say them."""

import torch
from cases import Call, write_case
from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401  (registers the operators)
from lowering import lower
from torch.nn.functional import scaled_dot_product_attention

llama = torch.ops.llama
CONTEXT, HEADS, KEY_HEADS, SIZE = 12, 4, 2, 10


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return scaled_dot_product_attention(q, k, v, mask, enable_gqa=True).transpose(1, 2)


def causal(tokens: int, position: int) -> torch.Tensor:
    return torch.arange(CONTEXT) <= position + torch.arange(tokens)[:, None]


class Cached(torch.nn.Module):
    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, ring: bool) -> None:
        super().__init__()
        self.ring = ring
        for name in ("keys", "values"):
            self.register_buffer(name, torch.zeros(1, CONTEXT, KEY_HEADS, SIZE))

    def forward(self, q: torch.Tensor, kv: torch.Tensor, places: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        if self.ring:
            llama.update_cache_with_indices(kv, self.keys, 0, places)
            llama.update_cache_with_indices(-kv, self.values, 0, places)
            return llama.custom_sdpa(q, self.keys, self.values, 0, mask)
        position = places[0, 0].item()
        torch._check(position >= 0)
        torch._check(position < CONTEXT)
        return llama.sdpa_with_kv_cache(q, kv, -kv, self.keys, self.values, position, 4, None, 0.0, True)


def caches(name: str, ring: bool, starts: list[int], error: str) -> None:
    cache, calls = torch.zeros(1, CONTEXT, KEY_HEADS, SIZE), []
    for start in starts:
        q, kv = torch.randn(1, 4, HEADS, SIZE), torch.randn(1, 4, KEY_HEADS, SIZE)
        places, mask = (start + torch.arange(4)[None]) % CONTEXT, torch.randn(4, CONTEXT)
        cache[:, places[0]] = kv
        calls.append(Call((q, kv, places, mask), attend(q, cache, -cache, mask if ring else causal(4, start))))
    program = lower(Cached(ring), tuple(calls[0].inputs), "portable").program
    write_case(f"llama/{name}", program, calls, plan_has=["etd::attention"])
    write_case(f"llama/{name}_overflow", program, [Call((q, kv, 9 + torch.arange(4)[None], mask), [])], error=error)


class Quantized(torch.nn.Module):
    def forward(self, operands: list[torch.Tensor], tables: list[torch.Tensor]) -> list[torch.Tensor]:
        turned = [x.transpose(1, 2).contiguous() for x in operands + tables]
        return [
            llama.custom_quantized_sdpa(*operands, 3, None, 0.0, True, None, *tables, False),
            llama.custom_quantized_sdpa(*turned[:3], 3, None, 0.0, True, None, *turned[3:], True),
        ]


def quantized_operands(shapes: list[tuple[int, int, int]]) -> tuple[list[torch.Tensor], ...]:
    """The integers, their zero points and scales, and what they stand for."""
    operands, tables, wide = [], [], []
    for shape in shapes:
        x = torch.randint(-128, 128, (*shape, SIZE), dtype=torch.int8)
        zero, scale = torch.randint(-9, 9, (*shape, 1), dtype=torch.int8), torch.rand(*shape, 1) / 64
        operands.append(x)
        tables += [zero, scale]
        wide.append((x.float() - zero) * scale)
    return operands, tables, wide


def quantized() -> None:
    operands, tables, wide = quantized_operands([(1, 5, HEADS), (1, CONTEXT, KEY_HEADS), (1, CONTEXT, KEY_HEADS)])
    want = attend(wide[0], wide[1], wide[2], causal(5, 3))
    for got, same in zip(Quantized()(operands, tables), (want, want.transpose(1, 2)), strict=True):
        torch.testing.assert_close(got, same, atol=1e-4, rtol=1e-4)
    program = lower(Quantized(), (operands, tables), "portable").program
    write_case("llama/quantized_attention", program, [Call(operands + tables, [want, want.transpose(1, 2)])])


class Narrow(torch.nn.Module):
    def forward(self, operands: list[torch.Tensor], tables: list[torch.Tensor], start: torch.Tensor) -> torch.Tensor:
        position = start.item()
        torch._check(position >= 0)
        torch._check(position < CONTEXT)
        if tables:
            return llama.custom_quantized_sdpa(*operands, position, None, 0.0, True, None, *tables, False)
        return llama.custom_sdpa(*operands, position, None, 0.0, True)


def narrow_caches() -> None:
    """Only the filled part of these is widened, so its length changes from call to call."""
    for name, batch in (("int8", 1), ("int8_batch", 2), ("half", 1)):
        shapes = [(batch, 3, HEADS), (batch, CONTEXT, KEY_HEADS), (batch, CONTEXT, KEY_HEADS)]
        operands, tables, wide = quantized_operands(shapes)
        if name == "half":
            operands, tables = [x.half() for x in wide], []
            wide = [x.float() for x in operands]
        calls = []
        for start in (5, 0, 9):
            want = attend(wide[0], wide[1], wide[2], causal(3, start))
            calls.append(Call([*operands, *tables, torch.tensor(start)], want if tables else want.half()))
        program = lower(Narrow(), (operands, tables, torch.tensor(0)), "portable").program
        write_case(f"llama/cache_{name}", program, calls)
    late = Call([*operands, torch.tensor(10)], [])
    write_case("llama/cache_half_overflow", program, [late], error="3 tokens at position 10 do not fit a cache of 12")


class Others(torch.nn.Module):
    def forward(self, rule: list[torch.Tensor], rows: list[torch.Tensor]) -> list[torch.Tensor]:
        q, k, v, decay, beta, state = rule
        return [
            *llama.gated_delta_rule(q, k, v, decay[..., 0].contiguous(), beta, state),
            *llama.channelwise_gated_delta_rule(q, k, v, decay, beta, state),
            *(llama.fast_hadamard_transform(x) for x in rows),
        ]


def others() -> None:
    shapes = ((2, 4, 5, 6), (2, 2, 5, 6), (2, 2, 5, 19), (2, 2, 5, 6), (2, 2, 5), (2, 2, 6, 19))
    rule, rows = [torch.rand(shape) for shape in shapes], [torch.randn(1, size) for size in (2, 64, 28, 448)]
    program = lower(Others(), (rule, rows), "portable").program
    write_case("llama/delta_rule_and_hadamard", program, [Call(rule + rows, Others()(rule, rows))])


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        caches("cache", False, [0, 4, 8, 2], "4 tokens at position 9 do not fit the cache's limit of 12")
        caches("ring", True, [0, 6, 10], "position 12 does not fit the cache's limit of 12")
        quantized()
        others()
        narrow_caches()
