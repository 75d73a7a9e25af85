"""Fused attention on the simulated GPU."""

import numpy as np
import pytest
from arrays import TYPES, cast, types_of, wide
from cuda_launches import bytes_moved, kinds, launches
from graphs import graph, typed
from harness import random_tensors
from references import attention

# Half types round the weights before the second product.
TOLERANCE = {"f32": 1e-5, "f16": 2e-3, "bf16": 1.5e-2}


def heads(rows, keys, depth, columns=None, shared=1):
    return {"q": (1, 2, rows, depth), "k": (1, 2 // shared, keys, depth), "v": (1, 2 // shared, keys, columns or depth)}


@pytest.mark.parametrize(("dtype", "depth"), [("f32", 20), ("f16", 72), ("bf16", 7)])
def test_causal_with_shared_heads_and_free_lengths(compile_cuda, dtype, depth):
    node = "y = scaled_dot_product_attention q, k, v; is_causal: true, enable_gqa: true"
    symbols = {"rows": "{typical: 100}", "keys": "{min: 0, typical: 100}"}
    model = compile_cuda(graph(typed(dtype, heads("rows", "keys", depth, shared=2)), node, symbols=symbols))
    sizes = [(1, 1), (64, 64), (65, 65), (130, 70), (7, 200), (3, 0), (530, 560)]
    sets = [random_tensors(dtype, heads(rows, keys, depth, shared=2)) for rows, keys in sizes]
    model.check(sets, lambda q, k, v: attention(q, k, v, is_causal=True), atol=TOLERANCE[dtype])
    assert kinds(model, sets[3]) == ["attention"]


@pytest.mark.parametrize(("dtype", "depth", "columns"), [("f32", 128, 24), ("bf16", 32, 256)])
def test_one_token_is_split_over_masked_keys(compile_cuda, dtype, depth, columns):
    inputs = typed(dtype, heads(1, "keys", depth, columns)) | {"keep": "bool[2, 1, keys]"}
    model = compile_cuda(graph(inputs, "y = scaled_dot_product_attention q, k, v, keep"))
    # One head sees no key, and the other none in its first parts.
    sets = [
        random_tensors(dtype, heads(1, keys, depth, columns))
        | {"keep": np.arange(keys) >= [[[keys]], [[keys * 2 // 3]]]}
        for keys in (5, 1100)
    ]
    model.check(sets, lambda q, k, v, keep: attention(q, k, v, keep), atol=TOLERANCE[dtype])
    assert [launch["grid"][0] for inputs in sets for launch in launches(model, inputs)] == [2, 8]


def cached_attention(dtype, slots, fill=None):
    """Three heads share each of two caches, and see the slots up to `at`, if `keep` allows."""
    shapes = {"q": (1, 6, "n", 64), "k": (1, 2, slots, 64), "v": (1, 2, slots, 64)}
    nodes = [f"slots = arange {slots}", "column = unsqueeze at, 1", "past = le slots, column"]
    nodes.append("mask = logical_and past, keep")
    if fill:
        nodes += ["added = where mask, 0.0, " + fill]
    nodes.append(f"y = scaled_dot_product_attention q, k, v, {'added' if fill else 'mask'}; enable_gqa: true")
    inputs = typed(dtype, shapes) | {"at": "i64[n]", "keep": f"bool[{slots}]"}
    return graph(inputs, *nodes, symbols={"n": "{typical: 4}"})


def cache_inputs(dtype, slots, at, first=0):
    shapes = {"q": (1, 6, len(at), 64), "k": (1, 2, slots, 64), "v": (1, 2, slots, 64)}
    return random_tensors(dtype, shapes) | {"at": np.array(at, np.int64), "keep": np.arange(slots) >= first}


@pytest.mark.parametrize("fill", [None, "-.inf", "-1.0e+30"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_positions_in_data_with_rows_that_see_nothing(compile_cuda, dtype, fill):
    slots = 1100
    cases = [([0], 0), ([700], 0), ([1099], 0), ([2**40], 0), ([-1], 0), ([-(2**62)], 0), ([800], 801), ([900], 600)]
    cases += [([900, 3, -1, 520], 0), (range(500, 550), 0), (range(50), 7)]
    sets = [cache_inputs(dtype, slots, at, first) for at, first in cases]

    def expected(q, k, v, at, keep):
        mask = (np.arange(slots) <= at[:, None]) & keep
        return attention(q, k, v, np.where(mask, 0, -1e30) if fill == "-1.0e+30" else mask)

    compile_cuda(cached_attention(dtype, slots, fill)).check(sets, expected, atol=TOLERANCE[dtype])


@pytest.mark.parametrize("fill", [None, "-1.0e+30"])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_only_the_filled_part_of_a_cache_is_read(compile_cuda, dtype, fill):
    small, large = (compile_cuda(cached_attention(dtype, slots, fill)) for slots in (256, 8192))
    (early,) = launches(small, cache_inputs(dtype, 256, [16]))
    (same,) = launches(large, cache_inputs(dtype, 8192, [16]))
    assert bytes_moved(same) <= 1.1 * bytes_moved(early)
    inputs = cache_inputs(dtype, 8192, [4095])
    (late,) = launches(large, inputs)
    # The mask's own bytes come on top of half of each cache, which a group of heads reads once.
    assert 1 <= bytes_moved(late) / inputs["k"].nbytes <= 1.3
    assert late["grid"][0] >= 32


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_row_whose_keys_lie_in_an_early_part_brings_in_no_hidden_keys(compile_cuda, dtype):
    inputs = cache_inputs(dtype, 2048, [3, 900])
    expected = attention(inputs["q"], inputs["k"], inputs["v"], np.arange(2048) <= inputs["at"][:, None])
    inputs["v"][:, :, 1024:] = cast(np.float32([np.nan]), TYPES[dtype])
    compile_cuda(cached_attention(dtype, 2048, "-1.0e+30")).check([inputs], [expected], atol=TOLERANCE[dtype])


def test_written_by_hand_and_skipping_hidden_tiles(compile_cuda):
    shapes = heads(256, 256, 16)
    nodes = [
        "kt = transpose k, 2, 3",
        "s = matmul q, kt",
        "places = arange 256",
        "rows = unsqueeze places, 1",
        "later = gt places, rows",
        "hidden = logical_or later, padding",
        "masked = masked_fill s, hidden, -.inf",
        "p = softmax masked, 3",
        "y = matmul p, v",
    ]
    model = compile_cuda(graph(typed("f32", shapes) | {"padding": "bool[256]"}, *nodes))
    inputs = random_tensors("f32", shapes) | {"padding": np.arange(256) % 7 == 3}
    model.check([inputs], lambda q, k, v, padding: attention(q, k, v, ~padding, is_causal=True, scale=1))
    (launch,) = launches(model, inputs)
    row_tiles = launch["grid"][0] // 2
    assert launch["global_load_bytes"] < 0.8 * row_tiles * (inputs["k"].nbytes + inputs["v"].nbytes)


def test_huge_scores_stay_finite(compile_cuda):
    shapes = heads(9, 70, 8)
    inputs = random_tensors("f32", shapes)
    inputs["q"] *= np.float32(1e30)
    compile_cuda(graph(typed("f32", shapes), "y = scaled_dot_product_attention q, k, v")).check([inputs], attention)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_queries_are_computed_inside(compile_cuda, dtype):
    shapes = heads(70, 33, 32)
    inputs = random_tensors(dtype, shapes) | {"at": np.random.default_rng(0).integers(0, 70, shapes["q"])}
    nodes = [
        "picked = gather q, 2, at",
        "y = scaled_dot_product_attention picked, k, v",
        "turned = roll q, [16], [3]",
        "larger = maximum turned, q",
        "z = scaled_dot_product_attention larger, k, v",
    ]
    model = compile_cuda(graph(typed(dtype, shapes) | typed("i64", {"at": shapes["q"]}), *nodes, outputs="y, z"))

    def both(q, k, v, at):
        (q,) = wide(q)
        return attention(np.take_along_axis(q, at, 2), k, v), attention(np.maximum(np.roll(q, 16, 3), q), k, v)

    model.check([inputs], both, atol=TOLERANCE[dtype])
    assert kinds(model, inputs) == ["attention"] * 2


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_projections_of_one_input_are_one_product(compile_cuda, dtype):
    shapes = {f"{kind}{name}": shape for name in "qkv" for kind, shape in (("w", (16, 8)), ("b", (16,)))}
    nodes = [f"{name} = linear x, w{name}, b{name}" for name in "qkv"]
    nodes.append("y = scaled_dot_product_attention q, k, v; scale: 0.03125")
    weights = random_tensors(dtype, shapes)
    model = compile_cuda(graph(typed(dtype, {"x": (1, 2, "n", 8)}), *nodes, weights=types_of(weights)), weights)

    def project(x, name):
        x, w, bias = wide(x, weights[f"w{name}"], weights[f"b{name}"])
        return (x @ w.T + bias).astype(TYPES[dtype])

    inputs = random_tensors(dtype, {"x": (1, 2, 21, 8)})
    model.check(
        [inputs], lambda x: attention(*(project(x, name) for name in "qkv"), scale=2**-5), atol=TOLERANCE[dtype]
    )
    assert kinds(model, inputs) == ["matmul", "attention"]
