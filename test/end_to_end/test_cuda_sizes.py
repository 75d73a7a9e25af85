"""A library that was compiled from a tiny example, beside one for each size, on the simulated GPU."""

import math

import numpy as np
import pytest
from arrays import types_of, wide
from cuda_launches import bytes_moved, kinds, launches
from graphs import graph, typed
from harness import random_tensors
from references import attention, softmax, standardized

pytestmark = pytest.mark.sweep

MULTIPROCESSORS = 108
BYTES_PER_INSTRUCTION = 2.5  # that an A100's memory moves in the time of one warp instruction
QKV = dict.fromkeys("qkv", (1, 2, "n", 32))
CROSS = {"q": (1, 2, "m", 32), "k": (1, 2, "n", 32), "v": (1, 2, "n", 32)}
SDPA = "y = scaled_dot_product_attention q, k, v"
MATRIX = {"x": ("m", "n")}
# The inputs, the node, what it gives, and values of m and n.
CASES = {
    "linear": (
        {"x": ("m", 64), "w": (512, 64)},
        "y = linear x, w",
        lambda x, w: x @ w.T,
        [(1, 0), (3, 0), (50, 0), (300, 0), (1400, 0)],
    ),
    "wide": ({"x": ("m", 32), "w": (16384, 32)}, "y = linear x, w", lambda x, w: x @ w.T, [(2, 0), (70, 0)]),
    "gram": (MATRIX, "y = linear x, x", lambda x: x @ x.T, [(4, 65536), (1024, 16)]),
    "rows": (MATRIX, "y = softmax x, 1", lambda x: softmax(x, 1), [(2, 200000), (40000, 4), (1000, 300), (500, 600)]),
    "columns": (MATRIX, "y = sum x, [0]", lambda x: x.sum(0), [(200000, 2), (2, 200000), (8000, 64)]),
    "transpose": (MATRIX, "y = t x", lambda x: x.T, [(100000, 2), (500, 500)]),
    "self": (QKV, SDPA, attention, [(0, 500)]),
    "cross": (CROSS, SDPA, attention, [(1, 8192), (40, 4096), (4096, 40)]),
}


def cost(model, inputs):
    """The work of the multiprocessor that gets the most blocks, in instructions, summed over the launches."""
    total = 0
    for launch in launches(model, inputs):
        blocks = math.prod(launch["grid"])
        work = max(launch["warp_instructions"], bytes_moved(launch) / BYTES_PER_INSTRUCTION)
        total += work / blocks * math.ceil(blocks / MULTIPROCESSORS)
    return total


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("name", CASES)
def test_no_size_is_far_from_a_library_of_its_own(compile_cuda, name, dtype):
    shapes, node, expected, sizes = CASES[name]
    symbols = {size: "{typical: 4}" for shape in shapes.values() for size in shape if isinstance(size, str)}
    free = compile_cuda(graph(typed(dtype, shapes), node, symbols=symbols))
    for m, n in sizes:
        fixed = {key: [{"m": m, "n": n}.get(size, size) for size in shape] for key, shape in shapes.items()}
        inputs = random_tensors(dtype, fixed)
        exact = expected(*wide(*inputs.values()))
        (got,) = wide(free.run([inputs], "cuda", checking=True)[0]["output_0"])
        assert np.abs(got - exact).max() <= {"f32": 1e-5, "bf16": 1e-2}[dtype] * np.abs(exact).max()
        own = compile_cuda(graph(typed(dtype, fixed), node))
        assert cost(free, inputs) <= (1.3 if node == SDPA else 3) * cost(own, inputs), (m, n)


@pytest.mark.parametrize(("dtype", "depth"), [("bf16", 16), ("f32", 256)])
def test_attention_from_a_tiny_example_stores_no_scores(compile_cuda, dtype, depth):
    length = 16384 // depth
    text = graph(typed(dtype, dict.fromkeys("qkv", (1, 1, "n", depth))), SDPA, symbols={"n": "{typical: 2}"})
    model, inputs = compile_cuda(text), random_tensors(dtype, dict.fromkeys("qkv", (1, 1, length, depth)))
    model.check([inputs], attention, atol={"f32": 1e-5, "bf16": 1.5e-2}[dtype])
    (launch,) = launches(model, inputs)
    assert launch["global_store_bytes"] == inputs["q"].nbytes


@pytest.mark.parametrize("dtype", ["f32", "f16", "f64"])
@pytest.mark.parametrize(("columns", "depth"), [(3, 8), (131, 72), (5, 4104), (28001, 24)])
def test_one_row_after_a_norm_that_others_read_too(compile_cuda, dtype, columns, depth):
    weights = random_tensors(dtype, {"gain": (depth,), "w": (columns, depth), "bias": (columns,)})
    nodes = [f"normed, mean, scale = native_layer_norm x, [{depth}], gain, null, 1.0e-5", "y = linear normed, w, bias"]
    text = graph(typed(dtype, {"x": ("m", depth)}), *nodes, outputs="y, normed, mean", weights=types_of(weights))
    model, sets = compile_cuda(text, weights), [random_tensors(dtype, {"x": (m, depth)}) for m in (1, 2)]
    gain, w, bias = wide(*weights.values())
    for inputs, results in zip(sets, model.run(sets, "cuda", checking=True), strict=True):
        x, y, normed, mean = wide(inputs["x"], *(results[f"output_{k}"] for k in range(3)))
        for got, exact in ((y, normed @ w.T + bias), (normed, standardized(x) * gain), (mean, x.mean(1)[:, None])):
            assert np.abs(got - exact).max() <= (1e-3 if dtype == "f16" else 1e-5) * max(np.abs(exact).max(), 1)
    assert [kinds(model, inputs) for inputs in sets] == [["matvec"], ["rows", "matmul"]]


def test_a_split_gated_layer_repeats_whatever_the_order_of_blocks(compile_cuda, monkeypatch):
    weights = random_tensors("f32", {"first": (40, 4096), "second": (40, 4096)})
    nodes = ["gate = linear x, first", "up = linear x, second", "y = maximum gate, up"]
    model = compile_cuda(graph({"x": "f32[m, 4096]"}, *nodes, weights=types_of(weights)), weights)
    inputs = random_tensors("f32", {"x": (5, 4096)})
    x, first, second = wide(inputs["x"], *weights.values())
    model.check([inputs] * 2, [np.maximum(x @ first.T, x @ second.T)] * 2, atol=3e-4)
    (launch,) = launches(model, inputs)
    assert launch["grid"][0] >= 32
    results = set()
    for seed in range(3):
        monkeypatch.setenv("PTXSIM_SEED", str(seed))
        results.add(model.run([inputs], "cuda")[0]["output_0"].tobytes())
    assert len(results) == 1


def test_a_thin_gated_layer_fits_the_card_with_the_least_shared_memory(compile_cuda, monkeypatch):
    """So many columns take the tile with the most stages."""
    weights = random_tensors("bf16", {"first": (6912, 384), "second": (6912, 384)})
    nodes = ["gate = linear x, first", "up = linear x, second", "y = maximum gate, up"]
    model = compile_cuda(graph({"x": "bf16[m, 384]"}, *nodes, weights=types_of(weights)), weights)
    inputs = random_tensors("bf16", {"x": (2, 384)})
    x, first, second = wide(inputs["x"], *weights.values())
    monkeypatch.setenv("PTXSIM_ARCH", "86")
    model.check([inputs], [np.maximum(x @ first.T, x @ second.T)], rtol=1e-2, atol=1e-3)


def test_an_f32_guest_keeps_its_precision_in_the_launch_of_a_half_matmul(compile_cuda):
    weights = random_tensors("bf16", {"w": (128, 512)})
    nodes = ["p = softmax x, 1", "rounded = to p, bf16", "y = linear rounded, w"]
    model = compile_cuda(graph({"x": "f32[m, 512]"}, *nodes, outputs="y, p", weights=types_of(weights)), weights)
    row = np.linspace(-80, 0, 512, dtype=np.float32)[None]
    assert kinds(model, {"x": row}) == ["matvec"]
    (results,) = model.run([{"x": row}], "cuda")
    assert np.abs(results["output_1"] / softmax(*wide(row), 1) - 1).max() < 1e-6
