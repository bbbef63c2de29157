"""Draw small random graphs, whose neighbouring operators give the passes something to fuse and reorder."""

import random
from collections.abc import Callable
from typing import Any

import torch
from opinfo import MOST_ELEMENTS, Sample
from torch.nn import functional as F

Step = Callable[[torch.Tensor], torch.Tensor]

# Only continuous functions: a last-place difference must not flip a result.
ACTIVATIONS = [F.relu, F.relu6, F.gelu, F.silu, F.elu, F.hardswish, F.hardsigmoid, F.leaky_relu, F.softplus]
ACTIVATIONS += [torch.sigmoid, torch.tanh, torch.abs, torch.neg, torch.sin, torch.erf, torch.square]
BINARY = [torch.add, torch.add, torch.sub, torch.mul, torch.mul, torch.maximum, torch.minimum]


def _pointwise(x: torch.Tensor, rng: random.Random) -> Step:
    combine, number = rng.choice(BINARY), rng.uniform(-2, 2)
    constant = torch.randn([rng.choice([1, n]) for n in x.shape[rng.randrange(x.ndim + 1) :]])
    choices: list[Step] = [
        *rng.sample(ACTIVATIONS, 4),
        lambda t: combine(t, constant),
        lambda t: combine(constant, t),
        lambda t: t * number + 1,
        lambda t: t / (constant.abs() + 0.5),
        lambda t: t.clamp(min=number),
        lambda t: torch.where(constant > 0, t, number),
        lambda t: t.double().mul(number).float(),
    ]
    return rng.choice(choices)


def _movement(x: torch.Tensor, rng: random.Random) -> Step:
    axis, order = rng.randrange(x.ndim), rng.sample(range(x.ndim), x.ndim)
    start, step = rng.randrange(x.shape[axis]), rng.randint(1, 2)
    picks = torch.randint(x.shape[axis], (rng.randint(1, 5),))
    padding, before = [rng.randint(0, 2) for _ in range(2 * min(x.ndim, 2))], (slice(None),) * axis
    choices: list[Step] = [
        lambda t: t.permute(order),
        lambda t: t.transpose(axis, -1),
        lambda t: t.flatten(axis),
        lambda t: t.unsqueeze(axis),
        lambda t: t[(*before, slice(start, None, step))],
        lambda t: t[(*before, picks)],
        lambda t: t.select(axis, start),
        lambda t: t.chunk(2, axis)[-1],
        lambda t: t.flip(axis),
        lambda t: t.index_copy(axis, picks[:1], t.narrow(axis, start, 1) * 2),
        lambda t: torch.cat([t, t.relu()], axis),
        lambda t: torch.stack([t, -t], axis),
        lambda t: F.pad(t, padding),
    ]
    return rng.choice(choices)


def _along_axes(x: torch.Tensor, rng: random.Random) -> Step:
    axis, keep = rng.randrange(x.ndim), rng.random() < 0.6
    axes, width = rng.sample(range(x.ndim), rng.randint(1, min(x.ndim, 2))), x.shape[-1]
    scale, bias, weight = torch.randn(width), torch.randn(width), torch.randn(rng.randint(1, 20), width) / width**0.5
    choices: list[Step] = [
        lambda t: t.sum(axes, keep),
        lambda t: t.mean(axes, keep),
        lambda t: t.amax(axes, keep),
        lambda t: t.cumsum(axis),
        lambda t: t.softmax(axis),
        lambda t: t.log_softmax(axis),
        lambda t: F.layer_norm(t, [width], scale, bias, 0.01),
        lambda t: F.rms_norm(t, [width], scale, 0.01),
        lambda t: F.linear(t, weight, weight[:, 0].clone() if keep else None),
        lambda t: t @ t.mT / width,
        lambda t: F.scaled_dot_product_attention(t, t.tanh(), -t, is_causal=keep),
    ]
    return rng.choice(choices)


def _spatial(x: torch.Tensor, rng: random.Random) -> Step:
    channels, kernel, stride, flag = x.shape[1], rng.randint(1, 3), rng.randint(1, 2), rng.random() < 0.5
    groups, padding, dilation = rng.choice([1, 1, channels]), rng.randint(0, kernel // 2), rng.choice([1, 1, 2])
    outputs, window = groups * rng.randint(1, 9 if groups == 1 else 2), [kernel] * (x.ndim - 2)
    weight = torch.randn(outputs, channels // groups, *window) / (kernel * (channels // groups) ** 0.5)
    spread = torch.randn(channels, outputs // groups, *window) / kernel
    bias, (mean, scale, shift) = torch.randn(outputs) if flag else None, torch.randn(3, channels).clone().unbind()
    mean, scale, shift, variance = mean.clone(), scale.clone(), shift.clone(), torch.rand(channels) + 0.5
    convolve, transposed = getattr(F, f"conv{x.ndim - 2}d"), getattr(F, f"conv_transpose{x.ndim - 2}d")
    convolution: Step = lambda t: convolve(t, weight, bias, stride, padding, dilation, groups)  # noqa: E731
    choices: list[Step] = [
        *[convolution] * 5,
        lambda t: transposed(t, spread, bias, stride, padding, stride - 1, groups),
        lambda t: F.batch_norm(t, mean, variance, scale, shift),
        lambda t: F.group_norm(t, groups, scale, shift, 0.01),
        lambda t: F.prelu(t, scale),
        lambda t: F.max_pool2d(t, kernel, stride, padding, ceil_mode=flag),
        lambda t: F.avg_pool2d(t, kernel, stride, padding, flag, dilation == 1),
        lambda t: F.adaptive_avg_pool2d(t, kernel),
        lambda t: F.interpolate(t, scale_factor=0.75 * kernel, mode="bilinear", align_corners=flag),
        lambda t: F.interpolate(t, scale_factor=2.0),
    ]
    return rng.choice(choices)


def draw(name: str, rng: random.Random, length: int = 7) -> Sample:
    values = [torch.randn([rng.randint(1, 3), *(rng.randint(1, 9) for _ in range(rng.choice([1, 2, 3, 3, 3])))])]
    steps: list[tuple[Callable[..., torch.Tensor], list[int]]] = []
    while len(steps) < length:
        sources = [max(len(values) - rng.choice([1, 1, 1, 1, 2, 3]), 0)]
        x = values[sources[0]]
        twins = [i for i, value in enumerate(values) if value.shape == x.shape and i not in sources]
        step: Callable[..., torch.Tensor]
        if twins and rng.random() < 0.25:
            step, sources = rng.choice(BINARY), [*sources, rng.choice(twins)]
        else:
            step = rng.choice([_pointwise, _movement, _along_axes, *[_spatial] * (2 * (x.ndim in (3, 4)))])(x, rng)
        try:
            result = step(*(values[i] for i in sources))
        except (RuntimeError, ValueError, IndexError, NotImplementedError):
            continue
        if result.ndim and 0 < result.numel() <= MOST_ELEMENTS and result.abs().max() < 30:
            steps.append((step, sources))
            values.append(result)
    read = {i for _, sources in steps for i in sources}

    def function(x: torch.Tensor) -> Any:
        results = [x]
        for step, sources in steps:
            results.append(step(*(results[i] for i in sources)))
        return [result for i, result in enumerate(results) if i not in read]

    return Sample(name, function, (values[0],))
