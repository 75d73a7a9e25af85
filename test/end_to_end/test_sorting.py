"""Sorting and selection at the lengths where their kernels change, and the scatters that CUDA sorts."""

import numpy as np
import pytest
from arrays import TYPES, cast
from cuda_launches import launches
from graphs import graph
from harness import assert_close, random_tensor, write_graph
from levels import LEVELS, compile_for, obstacle
from references import written

FREE = {"rows": {"min": 0}, "n": {"min": 3}}


def troubled(rows, n, dtype=np.float32):
    """Floats with many ties, both zeros and both infinities; and in every second row NaNs of either sign."""
    generator = np.random.default_rng([rows, n])
    x = generator.integers(-n // 4 - 1, n // 4 + 2, (rows, n)) / 3
    for special in (0.0, -0.0, np.inf, -np.inf):
        x[generator.random(x.shape) < 0.05] = special
    for special in (np.nan, -np.nan):
        x[1::2][generator.random(x[1::2].shape) < 0.1] = special
    return x.astype(dtype)


def ascending(x):
    return np.argsort(x, -1, kind="stable")


def descending(x):
    return x.shape[-1] - 1 - ascending(x[..., ::-1])[..., ::-1]


def median_places(x):
    numbers = (x == x).sum(-1, keepdims=True)
    return np.take_along_axis(ascending(x), np.where(numbers < x.shape[-1], numbers, (numbers - 1) // 2), -1)[..., 0]


def test_floats_at_free_sizes(compile_graph):
    text = graph(
        {"x": "f32[rows, n]"},
        "sorted, order = sort x",
        "bits = view.dtype sorted, int32",
        "down = argsort x, -1, true",
        "top, top_places = topk x, 3",
        "best, best_places = topk x, 1",
        "middle, middle_places = median.dim x, 1",
        "third, third_places = kthvalue x, 3",
        outputs=["bits", "order", "down", "top_places", "best_places", "middle_places", "third_places"],
        symbols=FREE,
    )

    def expected(x):
        order, down = ascending(x), descending(x)
        bits = np.take_along_axis(x, order, -1).view(np.int32)
        return bits, order, down, down[:, :3], down[:, :1], median_places(x), order[:, 2]

    shapes = [(0, 5), (19, 3), (9, 9), (3, 256), (2, 257), (2, 1025), (1, 2100)]
    compile_graph(text).check([{"x": troubled(*shape)} for shape in shapes], expected)


@pytest.mark.parametrize("level", LEVELS)
def test_merges_on_each_cpu_level(tmp_path, level):
    """Around the length of a tile. The largest word is also what fills a run's end."""
    if reason := obstacle(level):
        pytest.skip(reason)
    text = graph({"x": "i64[n]"}, "values, none, counts = _unique2 x, true, false, true", outputs=["values", "counts"])
    generator, ends = np.random.default_rng(0), np.iinfo(np.int64)
    rows = [
        generator.integers(ends.min, ends.max, 40_001),
        generator.choice([ends.min, -1, ends.max], 17_000),
        generator.integers(-9, 9, 300),
        np.arange(16_385),
        np.arange(16_384)[::-1].copy(),
    ]
    model = compile_for(level, write_graph(tmp_path, text))
    for x, got in zip(rows, model.run([{"x": x} for x in rows]), strict=True):
        for result, expected in zip(got.values(), np.unique(x, return_counts=True), strict=True):
            assert_close(result, expected)


def test_wide_keys_at_free_sizes(compile_graph):
    """Keys of 34 bits need one sort, and any other a second. The count of the top ones is free too."""
    text = graph(
        {"x": "i64[rows, n]", "wanted": "bool[k]"},
        "order = argsort x",
        "top, places = topk x, k",
        outputs=["order", "places"],
        symbols=FREE | {"k": {"min": 0, "typical": 2}},
    )
    generator = np.random.default_rng(0)
    cases = [((1, 17_000), 2**33, 5), ((2, 1100), 2**33 + 1, 1100), ((3, 300), 2**63, 2), ((5, 7), 2, 0)]
    sets = [
        {"x": generator.choice(np.array([-bound, bound - 1, -1, 0, 1]), shape), "wanted": np.zeros(k, bool)}
        for shape, bound, k in cases
    ]
    compile_graph(text).check(sets, lambda x, wanted: (ascending(x), descending(x)[:, : len(wanted)]))


def test_unique_bytes(compile_graph):
    text = graph(
        {"x": "i8[n, 2]"},
        "values, inverse, counts = _unique2 x, true, true, true",
        "signs = lt x, 0",
        "kinds, none = _unique signs",
        outputs=["values", "inverse", "counts", "kinds"],
        symbols={"n": {"min": 0}},
    )

    def expected(x):
        values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
        return values, inverse.reshape(x.shape), counts, np.unique(x < 0)

    generator = np.random.default_rng(0)
    sets = [{"x": generator.choice(np.array([-128, -3, 0, 127], np.int8), (n, 2))} for n in (30, 1, 0)]
    compile_graph(text).check(sets, expected)


def test_unique_integers_of_a_narrow_or_a_wide_range(compile_graph):
    step = "values, inverse, counts = _unique2 x, true, true, true"
    text = graph({"x": "i64[n]"}, step, symbols={"n": {"min": 0}})
    generator, lowest = np.random.default_rng(0), -(2**63)
    draws = [(40, lowest, 9), (40, -5, 20), (9, 5, 99), (1, 7, 1), (0, 0, 1)]
    rows = [generator.integers(low, low + span, n) for n, low, span in draws] + [np.int64([lowest, ~lowest] * 3)]
    compile_graph(text).check([{"x": x} for x in rows], lambda x: np.unique(x, return_inverse=True, return_counts=True))


def test_every_type(compile_graph):
    generator = np.random.default_rng(0)
    inputs = {name: cast(troubled(2, 70), TYPES[name]) for name in ("f16", "bf16")}
    inputs["f64"] = troubled(2, 70, np.float64) * (1 + generator.integers(0, 3, (2, 70)) * 2.0**-50)
    inputs["bool"] = generator.random((2, 70)) < 0.5
    for name in ("i8", "u8", "i32", "u32", "i64", "u64"):
        ends = np.iinfo(TYPES[name])
        spread = generator.integers(ends.min, ends.max, 20, TYPES[name])
        values = np.concatenate([spread, spread ^ TYPES[name].type(1), np.array([ends.min, ends.max], TYPES[name])])
        inputs[name] = generator.choice(values, (2, 70))
    inputs = {f"x_{name}": x for name, x in inputs.items()}
    text = graph({name: f"{name[2:]}[2, 70]" for name in inputs}, *(f"argsort {name}" for name in inputs))
    orders = [ascending(cast(x, np.float32) if name == "x_bf16" else x) for name, x in inputs.items()]
    compile_graph(text).check([inputs], [orders])


def test_selecting_wide_keys(compile_graph):
    """Many keys agree in their high halves, and their low ones are at both ends of the range."""
    generator = np.random.default_rng(0)
    lows = generator.choice([0, 1, 2**31 - 1, 2**31, 2**32 - 1], (1, 1030))
    x = generator.choice([-(2**31), -1, 0, 2**31 - 1], (1, 1030)) * 2**32 + lows
    text = graph({"x": "i64[1, 1030]"}, "value, place = median.dim x, 1", outputs=["value", "place"])
    compile_graph(text).check([{"x": x}], [(np.sort(x)[:, 514], ascending(x)[:, 514])])


def test_long_scatters_keep_their_order(compile_graph):
    text = graph(
        {"base": "f32[50, 3]", "index": "i64[n]", "each": "i64[n, 3]", "values": "f32[n, 3]"},
        "index_add base, 0, index, values",
        "scatter_add base, 0, each, values",
        "index_copy base, 0, index, values",
        symbols={"n": {"min": 0}},
    )

    def expected(base, index, each, values):
        added = written(base, (each, np.arange(3)), values, np.add)
        return written(base, index, values, np.add), added, written(base, index, values)

    def inputs(n):
        generator = np.random.default_rng(n)
        index, each = generator.integers(0, 45, n), generator.integers(0, 45, (n, 3))
        return {"base": random_tensor(50, 3), "index": index, "each": each, "values": random_tensor(n, 3)}

    model = compile_graph(text)
    model.check([inputs(1500), inputs(512), inputs(0)], expected, rtol=0, atol=0)
    assert "index out of range" in model.refusal(inputs(600) | {"index": np.arange(600)}, "cuda")
    scatters = [launch for launch in launches(model, inputs(1500)) if "scatter" in launch["kernel"]]
    assert [launch["grid"][0] * launch["block"][0] >= 1500 * 3 for launch in scatters] == [True] * 3


def test_scattered_slices_of_any_width(compile_graph):
    """On CUDA the second write shares the first one's launch while they are short."""
    text = graph(
        {"first": "f32[9, width]", "second": "f32[9, width]", "index": "i64[n]", "values": "f32[n, width]"},
        "copied = index_copy_ first, 0, index, values",
        "again = index_copy_ second, 0, index, values",
        "embedding_dense_backward values, index, 9, 4, false",
        "add copied, again",
        symbols={"n": {"min": 0}, "width": {"min": 0, "typical": 600}},
    )

    def expected(first, second, index, values):
        gradient = written(np.zeros_like(first), index[index != 4], values[index != 4], np.add)
        return gradient, written(first, index, values) + written(second, index, values)

    def inputs(n, width):
        tables = {"first": random_tensor(9, width), "second": random_tensor(9, width, seed=1)}
        return tables | {"index": np.random.default_rng(n).integers(0, 8, n), "values": random_tensor(n, width)}

    model = compile_graph(text)
    sets = [inputs(40, 133), inputs(520, 5), inputs(1, 64), inputs(520, 0)]
    for device in model.devices:
        for given, got in zip(sets, model.run(sets, device, checking=True), strict=True):
            for k, result in enumerate(expected(**given)):
                assert_close(got[f"output_{k}"], result, 0, 0)
