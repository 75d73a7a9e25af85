"""Operations in NumPy, for tests and tools to compare with. Convolution and attention compute in f64, and the others
in their operand's type."""

import math
from typing import Any

import numpy as np
from arrays import Array, wide

erf, erfc, lgamma = (np.vectorize(function, otypes=[float]) for function in (math.erf, math.erfc, math.lgamma))


def sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def gelu(x: Array) -> Any:
    return x * (1 + erf(x / 2**0.5)) / 2


def softmax(x: Array, axis: int = -1) -> Any:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def moments(x: Array, axes: Any = -1) -> tuple[Any, Any]:
    """The mean and the inverse deviation, as a norm saves them for its gradient."""
    return x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 1e-5) ** -0.5


def standardized(x: Array, axes: Any = -1) -> Any:
    mean, inverse = moments(x, axes)
    return (x - mean) * inverse


def written(x: Array, index: Any, values: Any, ufunc: Any = None) -> Array:
    """A copy with `values` at `index`, or combined into it by `ufunc`, in order."""
    x = x.copy()
    if ufunc:
        ufunc.at(x, index, values)
    else:
        x[index] = values
    return x


def windows(x: Array, kernel: Any, stride: Any, padding: Any, dilation: Any = 1, fill: float = 0) -> Any:
    """[batch, channels, places..., kernel...] of an image. Each size is a pair, or one number for both axes."""
    kernel, stride, padding, dilation = (np.broadcast_to(size, 2) for size in (kernel, stride, padding, dilation))
    padded = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    every = np.lib.stride_tricks.sliding_window_view(padded, (kernel - 1) * dilation + 1, (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def convolve(x: Array, w: Array, stride: Any = 1, padding: Any = 0, dilation: Any = 1, groups: int = 1) -> Any:
    x, w = wide(x, w)
    pairs = zip(
        np.split(windows(x, w.shape[2:], stride, padding, dilation), groups, 1), np.split(w, groups), strict=True
    )
    return np.concatenate([np.tensordot(*pair, ([1, 4, 5], [1, 2, 3])) for pair in pairs], 3).transpose(0, 3, 1, 2)


def attention_scores(q: Array, k: Array, mask: Any = None, is_causal: bool = False, scale: float | None = None) -> Any:
    """Heads may share keys. A mask of bools says what is visible, and any other is added."""
    q, k = wide(q, k)
    scores = q @ k.repeat(q.shape[-3] // k.shape[-3], -3).swapaxes(-1, -2) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + wide(mask)[0]
    return np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf) if is_causal else scores


def attention(q: Array, k: Array, v: Array, mask: Any = None, **options: Any) -> Any:
    """A row that sees no key is zero."""
    scores, (v,) = attention_scores(q, k, mask, **options), wide(v)
    peak = scores.max(-1, keepdims=True, initial=-np.inf)
    scores -= np.where(np.isinf(peak), 0, peak)
    weights = np.exp(scores, out=scores)
    return weights @ v.repeat(q.shape[-3] // v.shape[-3], -3) / np.maximum(weights.sum(-1, keepdims=True), 1e-300)
