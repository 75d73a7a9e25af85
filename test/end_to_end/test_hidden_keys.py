"""Attention ends at the keys that a comparison with positions hides, however it is spelled, and no result changes."""

import re

import numpy as np
import pytest
from arrays import types_of, wide
from dumps import compile_with_dumps, tile_kernels
from graphs import graph, typed
from harness import random_tensors
from references import attention, softmax

SLOTS, LOWEST = 300, float(np.finfo(np.float32).min)
SLOT_NUMBERS = ["slots = arange 300", "column = unsqueeze at, 1"]
# Each gives `sees`, of [n, SLOTS].
COMPARISONS = {
    "at_most": (["sees = le slots, column"], lambda slot, at: slot <= at),
    "mirrored": (["sees = gt column, slots"], lambda slot, at: slot < at),
    "negated": (["hides = gt slots, column", "sees = logical_not hides"], lambda slot, at: slot <= at),
    "difference": (["ahead = sub slots, column", "sees = lt ahead, 3"], lambda slot, at: slot - at < 3),
    "window": (
        ["near = le slots, column", "start = sub column, 40", "far = gt slots, start", "sees = bitwise_and near, far"],
        lambda slot, at: (slot <= at) & (slot > at - 40),
    ),
}
# One token, a prompt, positions in no order, rows that see nothing, and positions at which a sum wraps.
POSITIONS = [[16], [0], [299], range(5, 75), [250, 3, 31, 32, 33], [-5], [40, -5, 2], [400], [2**63 - 1], [-(2**63), 9]]


def shapes(n, heads=6, shared=2):
    return {"q": (1, heads, n, 16), "k": (1, shared, SLOTS, 16), "v": (1, shared, SLOTS, 16)}


def step_graph(*steps, **sizes):
    inputs = typed("f32", shapes("n", **sizes)) | {"at": "i64[n]"}
    return graph(inputs, *SLOT_NUMBERS, *steps, symbols={"n": {"typical": 2}})


def calls(positions=POSITIONS, **sizes):
    return [random_tensors("f32", shapes(len(at), **sizes)) | {"at": np.int64(at)} for at in positions]


def bounded_model(folder, text, **options):
    model, dumps = compile_with_dumps(folder, text, **options)
    for dump in dumps.values():
        [kernel] = tile_kernels(dump)
        assert " until " in kernel
    return model


FUSED = "scaled_dot_product_attention q, k, v, sees; enable_gqa: true"


@pytest.mark.parametrize("spelling", COMPARISONS)
def test_a_boolean_mask_of_positions(tmp_path, spelling):
    steps, sees = COMPARISONS[spelling]
    model = bounded_model(tmp_path, step_graph(*steps, FUSED))
    model.check(calls(), lambda q, k, v, at: attention(q, k, v, sees(np.arange(SLOTS), at[:, None])))


# Each hides with a finite score, so a row that sees nothing weighs every key.
FILLS = {
    "added": (
        [f"bias = where sees, 0.0, {LOWEST}", "masked = add scores, bias"],
        lambda scores, sees: np.where(sees, scores, LOWEST),
    ),
    "replaced": (
        ["hides = logical_not sees", "masked = masked_fill scores, hides, -1e4"],
        lambda scores, sees: np.where(sees, scores, -1e4),
    ),
    "multiplied": (
        ["hides = logical_not sees", f"bias = mul hides, {LOWEST}", "masked = add scores, bias"],
        lambda scores, sees: np.where(sees, scores, LOWEST),
    ),
}


@pytest.mark.parametrize("fill", FILLS)
def test_a_finite_mask_of_positions(tmp_path, fill):
    steps, masked = FILLS[fill]
    scores = ["sees = le slots, column", "keys = transpose k, 2, 3", "scores = matmul q, keys"]
    text = step_graph(*scores, *steps, "weights = softmax masked, -1", "matmul weights, v", heads=2)

    def reference(q, k, v, at):
        q, k, v = wide(q, k, v)
        return softmax(masked(q @ k.swapaxes(2, 3), np.arange(SLOTS) <= at[:, None])) @ v

    sets = calls(heads=2)
    if fill == "replaced":  # the keys that are seen score lower than the hidden ones
        sets.append(sets[0] | {"q": np.full_like(sets[0]["q"], -2000), "k": np.ones_like(sets[0]["k"])})
    bounded_model(tmp_path, text).check(sets, reference, atol=1e-4)


def check_scores(folder, steps, scores_of, sets):
    """`steps` make `masked` from `scores` and `sees`, as `scores_of` does."""
    scores = ["sees = le slots, column", "keys = transpose k, 2, 3", "scores = matmul q, keys"]
    text = step_graph(*scores, *steps, "weights = softmax masked, -1", "matmul weights, v", heads=2)

    def reference(q, k, v, at):
        q, k, v = wide(q, k, v)
        return softmax(scores_of(q @ k.swapaxes(2, 3), np.arange(SLOTS) <= at[:, None])) @ v

    compile_with_dumps(folder, text)[0].check(sets, reference, atol=1e-4)


ADDED = ["bias = where sees, 0.0, -1e9", "filled = add scores, bias"]
PEAK = "peak = amax filled, [-1], true"
UNDONE = {
    "replaced_less_its_peak": (
        ["filled = where sees, scores, -1e9", PEAK, "masked = sub filled, peak"],
        lambda scores, sees: np.where(sees, scores, -1e9),
    ),
    "added_to_scores_less_the_peak": (
        [*ADDED, PEAK, "shifted = sub scores, peak", "masked = add shifted, bias"],
        lambda scores, sees: np.where(sees, scores, -1e9),
    ),
    "added_to_its_magnitude": (
        [*ADDED, "magnitude = abs filled", "masked = add filled, magnitude"],
        lambda scores, sees: np.where(sees, 2 * np.maximum(scores, 0), 0),
    ),
}


@pytest.mark.parametrize("name", UNDONE)
def test_a_finite_mask_that_later_ops_undo(tmp_path, name):
    check_scores(tmp_path, *UNDONE[name], calls([[16], [40, -5, 2]], heads=2))


def test_a_score_can_outweigh_a_moderate_added_mask(tmp_path):
    [inputs] = calls([[16]], heads=2)
    inputs["q"][:] = 1
    inputs["k"][:, :, 200] = 1e4
    steps = ["bias = where sees, 0.0, -1e5", "masked = add scores, bias"]
    check_scores(tmp_path, steps, lambda scores, sees: scores + np.where(sees, 0, -1e5), [inputs])


def test_the_lowest_f16_hides_f16_scores(tmp_path):
    steps = ["sees = le slots, column", "wide = where sees, 0.0, -65504.0", "bias = _to_copy wide; dtype: float16"]
    steps += ["keys = transpose k, 2, 3", "scores = matmul q, keys", "masked = add scores, bias"]
    inputs = typed("f16", shapes(1, heads=2)) | {"at": "i64[1]"}
    text = graph(inputs, *SLOT_NUMBERS, *steps, "weights = softmax masked, -1", "matmul weights, v")
    sets = [random_tensors("f16", shapes(1, heads=2)) | {"at": np.int64([70])}]
    bounded_model(tmp_path, text).check(
        sets, lambda q, k, v, at: attention(q, k, v, np.arange(SLOTS) <= at, scale=1), atol=2e-2
    )


@pytest.mark.parametrize(
    ("steps", "sees"),
    [
        (["sees = ge slots, column"], lambda slot, at: slot >= at),
        (
            ["near = le slots, column", "last = eq slots, 290", "sees = bitwise_or near, last"],
            lambda slot, at: (slot <= at) | (slot == 290),
        ),
    ],
)
def test_a_mask_that_shows_later_keys_has_no_end(tmp_path, steps, sees):
    model, dumps = compile_with_dumps(tmp_path, step_graph(*steps, FUSED))
    assert not any(" until " in dump for dump in dumps.values())
    model.check(calls(), lambda q, k, v, at: attention(q, k, v, sees(np.arange(SLOTS), at[:, None])))


def test_the_cpu_does_not_read_the_empty_part_of_a_cache(tmp_path):
    model = bounded_model(tmp_path, step_graph("sees = le slots, column", FUSED), devices=["cpu"])
    sets = calls([[16], range(40)])
    expected = [attention(s["q"], s["k"], s["v"], np.arange(SLOTS) <= s["at"][:, None]) for s in sets]
    for inputs in sets:
        inputs["k"][:, :, 64:] = inputs["v"][:, :, 64:] = np.nan
    model.check(sets, expected)


@pytest.mark.parametrize("kind", ["bool", "f32"])
def test_what_an_input_mask_hides_at_either_end_still_spreads_a_nan(tmp_path, kind):
    text = graph(typed("f32", shapes("n")) | {"sees": f"{kind}[n, {SLOTS}]"}, FUSED, symbols={"n": {"typical": 40}})
    model, dumps = compile_with_dumps(tmp_path, text)
    assert " masked by " in dumps["cpu"]
    sets, expected = [], []
    for n, first, end, name, place, value in [
        (1, 128, 160, "v", 299, np.nan),
        (70, 130, 250, "v", 3, np.inf),
        (70, 130, 250, "k", 290, np.nan),
        (9, 299, 300, "k", 0, np.nan),
        (9, 0, 1, "v", 40, 1e38),
        (3, 0, 0, "q", 1, np.nan),
    ]:
        inputs, sees = random_tensors("f32", shapes(n)), np.zeros((n, SLOTS), bool)
        sees[n // 2, first:end] = sees[-1, first : (first + end) // 2] = True
        inputs[name][0, 1, place, 5] = value  # the other heads skip
        added = np.float32(np.where(sees, 0, -np.inf))
        with np.errstate(invalid="ignore"):
            expected.append(attention(**inputs, mask=added))
        sets.append(inputs | {"sees": sees if kind == "bool" else added})
    model.check(sets, expected)


def test_the_cpu_keeps_every_weight_that_f32_can_hold(tmp_path):
    """In each head the last key has the weight 1 and the value 0, and the first is that much lower."""
    gaps, values = np.float32([1, 67, 80, 100, 100, 100, 110]), np.float32([3e38, 1e29, 1, 1e20, 3e38, np.inf, np.inf])
    inputs = {name: np.zeros((7, length, 2), np.float32) for name, length in zip("qkv", (1, SLOTS, SLOTS), strict=True)}
    inputs["mask"] = np.full((7, 1, SLOTS), -1e4, np.float32)
    inputs["mask"][:, 0, 0], inputs["mask"][:, 0, -1], inputs["v"][:, 0] = -gaps, 0, values[:, None]
    text = graph(types_of(inputs), "scaled_dot_product_attention q, k, v, mask")
    model, _ = compile_with_dumps(tmp_path, text, devices=["cpu"])
    with np.errstate(invalid="ignore"):
        expected = np.float32(1 / (1 + np.exp(np.float64(gaps)))) * values
    model.check([inputs], [expected.repeat(2).reshape(7, 1, 2)], rtol=1e-5, atol=0)


def test_the_heads_of_a_group_are_rows_over_keys_that_are_not_copied(tmp_path):
    _, dumps = compile_with_dumps(tmp_path, step_graph("sees = le slots, column", FUSED))
    for dump in dumps.values():
        assert "< 3*n" in tile_kernels(dump)[0].splitlines()[0]
        assert not re.search(r"\[\d+\] temporary", dump)


def test_the_rows_past_the_end_of_a_causal_tile_add_no_keys(compile_cuda):
    """They would see a further step, whose first keys no check covers."""
    sizes = {"q": (1, 2, 130, 136), "k": (1, 2, 140, 136), "v": (1, 2, 140, 24)}
    model = compile_cuda(graph(typed("f16", sizes), "y = scaled_dot_product_attention q, k, v; is_causal: true"))
    model.check([random_tensors("f16", sizes)], lambda q, k, v: attention(q, k, v, is_causal=True), atol=2e-3)
