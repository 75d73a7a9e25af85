"""Attention's log-sum-exp and its backward, on both targets."""

import numpy as np
import pytest
from arrays import TYPES, cast, wide
from dumps import compile_with_dumps, kernels, tile_kernels
from graphs import graph, typed
from harness import random_tensors
from references import attention, attention_scores

FLASH = "_scaled_dot_product_flash_attention_for_cpu"
TOLERANCE = {"f32": 2e-5, "f16": 4e-3, "bf16": 3e-2}


def shapes_of(rows, keys, depth, shared=1, columns=None):
    columns = columns or depth
    return {"q": (1, 2, rows, depth), "k": (1, 2 // shared, keys, depth), "v": (1, 2 // shared, keys, columns)}


def log_sum_exp(scores):
    """0 for a row that sees no key."""
    found = np.logaddexp.reduce(scores, -1, initial=-np.inf)
    return np.where(np.isinf(found), 0, found)


@pytest.mark.parametrize(("dtype", "rows", "keys", "shared"), [("f32", 70, 300, 2), ("f16", 3, 700, 1)])
def test_the_log_sum_exp_comes_from_the_one_kernel(tmp_path, dtype, rows, keys, shared):
    shapes = shapes_of(rows, keys, 16, shared) | {"mask": (rows, keys)}
    node = f"y, lse = {FLASH} q, k, v; attn_mask: mask"
    model, dumps = compile_with_dumps(tmp_path, graph(typed(dtype, shapes), node))
    assert [len(tile_kernels(dump)) for dump in dumps.values()] == [1, 1]
    assert not any(kernel.startswith("  row") for dump in dumps.values() for kernel in kernels(dump))
    inputs = random_tensors(dtype, shapes)
    inputs["mask"][1] = inputs["mask"][2, : keys - 5] = -np.inf

    def expected(q, k, v, mask):
        return attention(q, k, v, mask), log_sum_exp(attention_scores(q, k, mask))

    model.check([inputs], expected, atol=TOLERANCE[dtype])
