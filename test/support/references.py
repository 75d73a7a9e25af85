"""Operations in NumPy, in f64, for tests to compare with."""

import numpy as np
from harness import BFLOAT16, from_bfloat16


def wide(*arrays):
    return [(from_bfloat16(array) if array.dtype == BFLOAT16 else array).astype(np.float64) for array in arrays]


def convolve(x, w, stride=1, padding=0, groups=1):
    x, w = wide(np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)]), w)
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[2:], (2, 3))[:, :, ::stride, ::stride]
    windows = windows.reshape(len(x), groups, -1, *windows.shape[2:])
    result = np.einsum("ngcyxij,gfcij->ngfyx", windows, w.reshape(groups, -1, *w.shape[1:]), optimize=True)
    return result.reshape(len(x), -1, *result.shape[3:])


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)
