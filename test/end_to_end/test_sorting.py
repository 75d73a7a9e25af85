"""Sorting and selection at the lengths where their kernels change, and the scatters that CUDA sorts."""

import numpy as np
from arrays import TYPES, cast
from cuda_launches import launches
from graphs import graph
from harness import random_tensor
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
        "middle, middle_places = median.dim x, 1",
        "third, third_places = kthvalue x, 3",
        outputs=["bits", "order", "down", "top_places", "middle_places", "third_places"],
        symbols=FREE,
    )

    def expected(x):
        order = ascending(x)
        bits = np.take_along_axis(x, order, -1).view(np.int32)
        return bits, order, descending(x), descending(x)[:, :3], median_places(x), order[:, 2]

    shapes = [(0, 5), (19, 3), (9, 9), (3, 256), (2, 257), (2, 1025), (1, 2100)]
    compile_graph(text).check([{"x": troubled(*shape)} for shape in shapes], expected)


def test_merges_of_several_segments(compile_graph):
    """The largest word is also what fills a run's end."""
    text = graph(
        {"x": "i64[n]"}, "values, inverse, counts = _unique2 x, true, false, true", outputs=["values", "counts"]
    )
    generator, ends = np.random.default_rng(0), np.iinfo(np.int64)
    rows = [
        generator.integers(ends.min, ends.max, 40_001),
        generator.choice([ends.min, -1, ends.max], 17_000),
        np.arange(16_385),
        np.arange(16_384)[::-1].copy(),
    ]
    compile_graph(text, devices=["cpu"]).check([{"x": x} for x in rows], lambda x: np.unique(x, return_counts=True))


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
