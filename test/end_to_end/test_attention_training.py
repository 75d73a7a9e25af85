"""Attention's log-sum-exp and its backward, on both targets."""

import re
from functools import partial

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


# ---- Backward ----


def gradients(seed, q, k, v, mask=None, is_causal=False):
    """By the softmax's Jacobian, from stored weights."""
    scores = attention_scores(q, k, mask, is_causal)
    weights = np.exp(scores - log_sum_exp(scores)[..., None])
    seed, q, k, v = wide(seed, q, k, v)
    run = q.shape[1] // k.shape[1]
    of_weights = seed @ v.repeat(run, 1).swapaxes(2, 3)
    of_scores = weights * (of_weights - (weights * of_weights).sum(3, keepdims=True)) * q.shape[3] ** -0.5
    shared = of_scores.swapaxes(2, 3) @ q, weights.swapaxes(2, 3) @ seed
    return of_scores @ k.repeat(run, 1), *(x.reshape(*k.shape[:2], run, *x.shape[2:]).sum(2) for x in shared)


def step_shapes(rows, keys, depth, shared=1, columns=None):
    return {"seed": (1, 2, rows, columns or depth)} | shapes_of(rows, keys, depth, shared, columns)


def training_step(inputs, options, *first, **keys):
    forward = f"y, lse = {FLASH} q, k, v; {options}"
    backward = f"dq, dk, dv = {FLASH}_backward seed, q, k, v, y, lse; dropout_p: 0.0, {options}"
    return graph(inputs, *first, forward, backward, **keys)


def matmul_counts(program):
    return [kernel.count(" = matmul ") for kernel in tile_kernels(program)]


def test_a_causal_step_with_shared_heads_and_free_lengths(tmp_path):
    symbols = {"rows": {"min": 0, "typical": 300}, "keys": {"min": 0, "typical": 300}}
    text = training_step(typed("f32", step_shapes("rows", "keys", 12, 2)), "is_causal: true", symbols=symbols)
    model, dumps = compile_with_dumps(tmp_path, text)
    for dump in dumps.values():
        assert matmul_counts(dump) == [2, 3, 4]
        assert not re.search(r"^b\d+: \w+\[.*(rows\*keys|keys\*rows)", dump, re.MULTILINE)
        of_queries, of_keys = tile_kernels(dump)[1:]
        assert " until " in of_queries and " from " in of_keys
    sizes = [(1, 1), (290, 270), (7, 100), (3, 0), (0, 3)]
    sets = [random_tensors("f32", step_shapes(*size, 12, 2)) for size in sizes]
    model.check(sets, partial(gradients, is_causal=True), atol=TOLERANCE["f32"])


@pytest.mark.parametrize(("dtype", "columns", "matmuls"), [("f16", 16, [2, 3, 4]), ("bf16", 24, [2, 3, 3, 2])])
def test_a_step_with_a_mask_that_hides_a_row(tmp_path, dtype, columns, matmuls):
    shapes = step_shapes(70, 83, 16, columns=columns) | {"mask": (70, 83)}
    model, dumps = compile_with_dumps(
        tmp_path, training_step(typed(dtype, shapes), "is_causal: false, attn_mask: mask")
    )
    assert [matmul_counts(dump) for dump in dumps.values()] == [matmuls] * 2
    inputs = random_tensors(dtype, shapes)
    mask = wide(inputs["mask"])[0]
    mask[5] = mask[:, 40] = mask[:30, 64:] = mask[:, :3] = mask[64:] = -np.inf
    mask[20:30, :50] = -100
    model.check([inputs | {"mask": cast(mask, TYPES[dtype])}], gradients, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


def test_the_backward_loses_no_term_that_matters(tmp_path):
    """The mask hides keys at both ends, and leaves one key a weight of about 2^-105."""
    shapes = step_shapes(100, 130, 8) | {"mask": (100, 130)}
    model, dumps = compile_with_dumps(
        tmp_path, training_step(typed("f32", shapes), "is_causal: false, attn_mask: mask")
    )
    assert dumps["cpu"].count(" masked by ") == 3
    sets = []
    for name, place, value in [("v", 129, np.nan), ("k", 2, np.nan), ("q", 7, np.nan), ("seed", 99, np.nan)] + [
        ("v", 70, 1e32)
    ]:
        inputs = random_tensors("f32", shapes)
        inputs["mask"][:, :64] = inputs["mask"][:, 96:] = inputs["mask"][99] = -np.inf
        inputs["mask"][:99, 70] = -70
        inputs[name][0, 1, place, 5] = value
        sets.append(inputs)
    with np.errstate(invalid="ignore"):
        model.check(sets, gradients, rtol=1e-3, atol=1e-3)


def test_a_sliding_window_bounds_both_ends_of_every_kernel(tmp_path):
    shapes, places = step_shapes(200, 200, 8), np.arange(200)
    band = ["all = ones [200, 200]; dtype: bool", "near = triu all, -20", "mask = where near, 0.0, -.inf"]
    text = training_step(typed("f32", shapes), "is_causal: true, attn_mask: mask", *band)
    model, dumps = compile_with_dumps(tmp_path, text)
    assert [len(re.findall(" from .* until ", dump)) for dump in dumps.values()] == [3, 3]
    expected = partial(gradients, mask=places[:, None] - places <= 20, is_causal=True)
    model.check([random_tensors("f32", shapes)], expected, atol=TOLERANCE["f32"])


def test_dropout_is_drawn_inside_the_kernels(tmp_path):
    shapes, efficient = step_shapes(40, 300, 8), "_scaled_dot_product_efficient_attention"
    saved = "null, y, lse, start, offset"
    steps = [
        f"y, lse, start, offset = {efficient} q, k, v, null, true, 0.25",
        f"dq, dk, dv, null = {efficient}_backward seed, q, k, v, {saved}, 0.25, [true, true, true, false]",
        "z = scaled_dot_product_attention seed, k, v; dropout_p: 0.25",
    ]
    text = graph(typed("f32", shapes), *steps, outputs="y, z, dq, dk, dv")
    for name in ("fused", "plain"):
        (tmp_path / name).mkdir()
    model, dumps = compile_with_dumps(tmp_path / "fused", text)
    plain, stored = compile_with_dumps(tmp_path / "plain", text, flags=["--skip", "attention"], devices=["cpu"])
    assert ["[24000]" in dump for dump in (*dumps.values(), *stored.values())] == [False, False, True]
    inputs = random_tensors("f32", shapes)
    (expected,) = plain.run([inputs], "cpu")
    assert abs(expected["output_1"] - attention(inputs["seed"], inputs["k"], inputs["v"])).max() > 0.01
    model.check([inputs], [expected])
