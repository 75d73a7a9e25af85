"""Long sums inside one op are carried in f32 or wider, and rounded once."""

import json

import numpy as np
import pytest
from arrays import BFLOAT16, TYPES, cast, to_bfloat16, wide
from graphs import graph
from harness import fxc, random_tensor, write_graph
from references import attention, convolve, written

TERMS = 1200  # into three places; rounding after each would drift by several units in either half type


@pytest.fixture(params=["f16", "bf16"])
def half(request):
    return request.param


def near_one(half, *shape):
    return cast(0.8 + random_tensor(*shape) / 100, TYPES[half])


def places(*shape):
    return np.random.default_rng(shape).integers(0, 3, shape)


def added_at(base, index, values):
    return written(base, index, values, np.add)


# The sizes of the example decide whether all of the base is widened, or only the places that are written.
WHOLE_OR_SPARSE = pytest.mark.parametrize(
    "symbols",
    [{"rows": {"min": 3, "typical": rows}, "n": {"min": 0, "typical": 64}} for rows in (3, 100000)],
    ids=["whole", "sparse"],
)


@WHOLE_OR_SPARSE
def test_sums_of_slices(compile_graph, half, symbols):
    text = graph(
        {"base": f"{half}[rows, 5]", "index": "i64[n]", "values": f"{half}[n, 5]"},
        "index_add base, 0, index, values",
        "index_add base, 0, index, values; alpha: 0.3",
        "index_put base, [index], values, true",
        "index_reduce base, 0, index, values, mean",
        symbols=symbols,
    )

    def reference(base, index, values):
        base, values = wide(base, values)
        sums, counts = added_at(base, index, values), added_at(np.ones_like(base), index, 1)
        return sums, added_at(base, index, 0.3 * values), sums, sums / counts

    sets = [{"base": near_one(half, 7, 5), "index": places(n), "values": near_one(half, n, 5)} for n in (TERMS, 1, 0)]
    compile_graph(text).check(sets, reference)


@WHOLE_OR_SPARSE
def test_sums_of_elements(compile_graph, half, symbols):
    text = graph(
        {"base": f"{half}[rows, 3]", "index": "i64[n, 2]", "values": f"{half}[n, 2]"},
        "scatter_add base, 0, index, values",
        "scatter_reduce base, 0, index, values, sum; include_self: false",
        "put base, index, values, true",
        "index_put base, [index, index], values, true",
        symbols=symbols,
    )

    def reference(base, index, values):
        base, values = wide(base, values)
        at, cleared = (index, np.arange(2)), base.copy()
        cleared[at] = 0
        flat = added_at(base.ravel(), index, values).reshape(base.shape)
        return added_at(base, at, values), added_at(cleared, at, values), flat, added_at(base, (index, index), values)

    sets = [{"base": near_one(half, 4, 3), "index": places(n, 2), "values": near_one(half, n, 2)} for n in (TERMS, 2)]
    compile_graph(text).check(sets, reference)


@WHOLE_OR_SPARSE
def test_a_product_may_pass_through_values_that_its_type_cannot_hold(compile_graph, symbols):
    text = graph(
        {"base": "f16[rows]", "index": "i64[n]", "values": "f16[n]"},
        "y = scatter_reduce base, 0, index, values, prod",
        symbols=symbols,
    )
    inputs = {"base": np.float16([1, 3, 1]), "index": np.ones(4, int), "values": np.float16([512, 512, 2**-9, 2**-8])}
    compile_graph(text).check([inputs], [np.float16([1, 6, 1])])


def test_a_mean_may_have_a_sum_and_a_count_beyond_f16(compile_graph):
    text = graph(
        {"base": "f16[2]", "index": "i64[70000]", "values": "f16[70000]"},
        "scatter_reduce base, 0, index, values, mean; include_self: false",
        "nanmean values",
    )
    inputs = {"base": np.float16([5, 7]), "index": np.zeros(70000, int), "values": np.full(70000, 3, np.float16)}
    compile_graph(text, devices=["cpu"]).check([inputs], [(np.float16([3, 7]), np.float16(3))])


TABLE = """
    inputs: {index: "i64[600]", values: "bf16[600, 8]"}
    weights: {table: "bf16[50000, 8]"}
    nodes:
      - {name: part, target: aten.slice, args: [table, 0, 1]}
      - {target: aten.index_add_, args: [part, 0, index, values]}
      - {name: y, target: aten.slice, args: [table, 0, 0, 5]}
    outputs: [y]
"""


def test_a_sum_into_large_state_touches_only_its_rows(compile_graph, tmp_path):
    weights = {"table": np.zeros((50000, 8), BFLOAT16)}
    inputs = {"index": np.arange(600) % 2 * 2, "values": to_bfloat16(np.ones((600, 8)))}
    once = np.outer([0, 300, 0, 300, 0], np.ones(8))
    model = compile_graph(TABLE, weights)
    model.check([inputs] * 2, [once, 2 * once])

    source = write_graph(tmp_path, TABLE, weights)
    for variant in json.loads(fxc("explain", source, "--json", "--target", "cpu,cuda").stdout)["variants"]:
        assert sum(kernel["bytes_written"] for kernel in variant["kernels"]) < weights["table"].nbytes / 8
    assert "copy" not in fxc("compile", source, "-o", tmp_path / "m.so", "--dump-after", "partition").stderr


def test_products_over_a_long_free_depth(compile_graph):
    """One running f32 sum of these terms would be off by 1e-3."""
    text = graph({"a": "f32[5, n]", "b": "f32[n, 20]"}, "y = mm a, b", symbols={"n": "{min: 0, typical: 16}"})
    sets = [{"a": np.full((5, n), 0.1, np.float32), "b": np.ones((n, 20), np.float32)} for n in (150001, 513, 3, 0)]
    compile_graph(text).check(sets, lambda a, b: np.matmul(*wide(a, b)), rtol=4e-5)


@pytest.mark.parametrize("size", [(1, 400, 400), (3000, 7, 7)])
def test_a_convolution_as_large_as_its_image(compile_graph, size):
    channels, rows, columns = size
    shapes = {"x": f"f32[2, {channels}, {rows + 1}, {columns + 1}]", "w": f"f32[9, {channels}, {rows}, {columns}]"}
    x, w = np.full((2, channels, rows + 1, columns + 1), 0.1, np.float32), np.ones((9, *size), np.float32)
    model = compile_graph(graph(shapes, "y = conv2d x, w"), devices=["cpu"])
    model.check([{"x": x, "w": w}], [convolve(x, w)], rtol=4e-5)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_attention_over_the_largest_finite_values(compile_graph, dtype):
    """The weights of 100 keys sum to far more than 1 before they are divided by that sum."""
    shapes = dict.fromkeys("qkv", f"{dtype}[1, 1, n, 16]")
    text = graph(shapes, "y = scaled_dot_product_attention q, k, v", symbols={"n": "{typical: 32}"})
    values = {"q": random_tensor(1, 1, 100, 16) / 4, "k": random_tensor(1, 1, 100, 16, seed=1)}
    values["v"] = np.float32(3e38) / (1 + np.abs(values["k"]))
    inputs = {name: cast(x, TYPES[dtype]) for name, x in values.items()}
    compile_graph(text).check([inputs], [attention(**inputs)])


def test_attention_gives_zeros_where_every_score_is_minus_infinity(compile_graph):
    text = graph(dict.fromkeys("qkv", "f32[1, 1, 20, 8]"), "y = scaled_dot_product_attention q, k, v")
    q, ones, expected = np.zeros((1, 1, 20, 8), np.float32), np.ones((1, 1, 20, 8), np.float32), np.ones((1, 1, 20, 8))
    q[0, 0, 3, 0], expected[0, 0, 3] = -np.inf, 0
    compile_graph(text).check([{"q": q, "k": ones, "v": ones}], [expected])


def test_few_points_are_subtracted_whatever_the_typical_size(compile_graph):
    """As in PyTorch, only more than 25 points take the product, whose squares cancel."""
    model = compile_graph(graph({"x": "f32[n, 6]"}, "y = cdist x, x", symbols={"n": "{typical: 64}"}))

    def distances(x):
        (x,) = wide(x)
        return np.linalg.norm(x[:, None] - x, axis=2)

    model.check([{"x": random_tensor(25, 6) + 1000}], distances)
    model.check([{"x": random_tensor(26, 6)}], distances, atol=3e-3)
