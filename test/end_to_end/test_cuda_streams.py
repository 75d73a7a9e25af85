"""Pointwise kernels, transposes, reductions, scans and scatters on the simulated GPU, in each of their variants."""

import numpy as np
import pytest
from arrays import wide
from cuda_launches import kinds
from graphs import graph, typed
from harness import random_tensors
from references import softmax, standardized, written

FREE = {"m": "{min: 0, typical: 4}", "n": "{min: 0, typical: 256}"}


def matrices(dtype, *shapes):
    return [random_tensors(dtype, {"x": shape}) for shape in shapes]


@pytest.mark.parametrize("dtype", ["f16", "f64"])
def test_pointwise_with_a_broadcast_and_an_odd_start(compile_cuda, dtype):
    nodes = ["s = slice x, 1, 1", "y = add s, b"]
    model = compile_cuda(graph(typed(dtype, {"x": ("m", "n + 1"), "b": ("n",)}), *nodes, symbols=FREE))
    sets = [random_tensors(dtype, {"x": (m, n + 1), "b": (n,)}) for m, n in ((1, 1), (3, 8), (37, 77), (0, 8), (3, 0))]
    model.check(sets, lambda x, b: x[:, 1:] + b)


def test_a_long_odd_tensor_takes_several_elements_to_a_thread(compile_cuda):
    shapes = {"x": (450001,)}
    compile_cuda(graph(typed("f32", shapes), "y = neg x")).check([random_tensors("f32", shapes)], lambda x: -x)


@pytest.mark.parametrize("dtype", ["f16", "f64"])
def test_transposes_of_loads_and_of_stores(compile_cuda, dtype):
    nodes = ["t = transpose x, 1, 2", "y = add t, z", "u = transpose y, 1, 2"]
    symbols = {"m": "{min: 0, typical: 64}", "n": "{typical: 64}"}
    text = graph(typed(dtype, {"x": (2, "m", "n"), "z": (2, "n", "m")}), *nodes, outputs="y, u", symbols=symbols)
    model = compile_cuda(text)
    sets = [random_tensors(dtype, {"x": (2, m, n), "z": (2, n, m)}) for m, n in ((33, 70), (1, 1), (64, 32), (0, 5))]
    model.check(sets, lambda x, z: (x.swapaxes(1, 2) + z, x + z.swapaxes(1, 2)))
    assert set(kinds(model, sets[0])) == {"transpose"}


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_of_free_sizes(compile_cuda, dtype, axis):
    model = compile_cuda(graph(typed(dtype, {"x": ("m", "n")}), f"y = softmax x, {axis}", symbols=FREE))
    sets = matrices(dtype, (1, 1), (5, 8), (3, 512), (3, 520), (67, 33), (2, 4099), (600, 8))
    model.check(sets, lambda x: softmax(wide(x)[0], axis), atol=1e-7)


@pytest.mark.parametrize("shape", [(70, 3), (9, 24), (5, 2048), (2, 16384), (2, 70004), (3500, 8), (3500, 1032)])
def test_layer_norm_at_each_size_of_team(compile_cuda, shape):
    shapes = {"x": shape, "gain": shape[1:], "bias": shape[1:]}
    model = compile_cuda(graph(typed("f32", shapes), f"y = layer_norm x, [{shape[1]}], gain, bias"))
    inputs = random_tensors("f32", shapes)
    x, gain, bias = wide(*inputs.values())
    expected = standardized(x) * gain + bias
    np.testing.assert_allclose(model.run([inputs], "cuda", checking=True)[0]["output_0"], expected, 1e-4, 1e-5)


def test_totals_of_any_size_repeat_whatever_the_order_of_blocks(compile_cuda, monkeypatch):
    nodes = ["y = sum x", "columns = sum x, [0]", "positive = gt x, 0", "counts = sum positive, [1]"]
    symbols = FREE | {"m": "{min: 0, typical: 2000}", "n": "{min: 0, typical: 16}"}
    model = compile_cuda(graph(typed("f32", {"x": ("m", "n")}), *nodes, outputs="y, columns, counts", symbols=symbols))
    sets = matrices("f32", (3001, 12), (3001, 7), (1, 1), (0, 4), (4, 0))
    model.check(sets, lambda x: (wide(x)[0].sum(), wide(x)[0].sum(0), (x > 0).sum(1)), atol=1e-3)
    first = model.run(sets[:1], "cuda")[0]
    monkeypatch.setenv("PTXSIM_SEED", "7")
    assert all(np.array_equal(first[name], again) for name, again in model.run(sets[:1], "cuda")[0].items())


def test_a_row_reads_the_statistic_that_it_replaces(compile_cuda):
    shapes = {"x": (3, 2048), "mean": (3, 1)}
    nodes = ["d = sub x, mean", "shift = mean d, [1], true", "y = sub d, shift", "new = add_ mean, shift"]

    def centre(x, mean):
        shift = (wide(x)[0] - mean).mean(1, keepdims=True)
        return {"output_0": x - mean - shift, "mean": mean + shift}

    compile_cuda(graph(typed("f32", shapes), *nodes, outputs="y")).check([random_tensors("f32", shapes)], centre)


@pytest.mark.parametrize("axis", [0, 1])
def test_scans_of_free_sizes(compile_cuda, axis):
    model = compile_cuda(graph(typed("f32", {"x": ("m", "n")}), f"y = cumsum x, {axis}", symbols=FREE))
    sets = matrices("f32", (1, 1), (5, 37), (3, 1031), (2, 1500), (700, 3), (0, 4), (4, 0))
    model.check(sets, lambda x: wide(x)[0].cumsum(axis), atol=1e-4)


@pytest.mark.parametrize(("shape", "axis"), [((2, 40000), 1), ((3001, 33), 0), ((300, 12), 1)])
def test_integer_scans_are_exact(compile_cuda, shape, axis):
    model = compile_cuda(graph(typed("i64", {"x": shape}), f"y = cumsum x, {axis}"))
    inputs = {"x": np.random.default_rng(0).integers(-(2**40), 2**40, shape)}
    model.check([inputs], lambda x: x.cumsum(axis))
    assert len(kinds(model, inputs)) == (2 if shape[axis] > 1000 else 1)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("adds", [False, True])
def test_scatters_take_effect_in_order(compile_cuda, dtype, adds):
    name = "f32" if dtype == np.float32 else "i32"
    inputs = typed(name, {"base": (11, 37), "rows": ("n", 37)}) | {"at": "i64[n]"}
    model = compile_cuda(
        graph(inputs, f"y = index_put base, [at], rows, {str(adds).lower()}", symbols={"n": FREE["n"]})
    )
    generator = np.random.default_rng(0)

    def draw(count):
        base, rows = (generator.normal(0, 1e4, (n, 37)).astype(dtype) for n in (11, count))
        return {"base": base, "rows": rows, "at": generator.integers(0, 11, count)}

    model.check(
        [draw(90), draw(0)], lambda base, rows, at: written(base, at, rows, np.add if adds else None), rtol=0, atol=0
    )
