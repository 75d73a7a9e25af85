"""Matrix products and convolutions on the simulated GPU, at sizes that end inside a tile, a vector or a step."""

import numpy as np
import pytest
from arrays import to_tf32, types_of, wide
from cuda_launches import kinds, launches
from graphs import graph, typed
from harness import random_tensors
from references import convolve

EXACT = {"rtol": 1e-5, "atol": 3e-4}  # of sums of up to a few thousand products of unit size


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_every_variant_of_a_product_with_free_sizes(compile_cuda, dtype):
    symbols = {"m": "{min: 0, typical: 8}", "n": "{min: 0, typical: 64}", "k": "{min: 0, typical: 1024}"}
    shapes = {"x": ("m", "k"), "w": ("n", "k"), "b": ("n",)}
    model = compile_cuda(graph(typed(dtype, shapes), "y = linear x, w, b", symbols=symbols))
    sizes = [(1, 8, 8), (3, 72, 1032), (17, 5, 1027), (130, 67, 75), (897, 904, 24), (5, 8, 0), (0, 8, 8), (4, 0, 8)]
    sets = [random_tensors(dtype, {"x": (m, k), "w": (n, k), "b": (n,)}) for m, n, k in sizes]
    model.check(sets, lambda x, w, b: wide(x)[0] @ wide(w)[0].T + wide(b)[0], **EXACT)
    short, deep, unaligned = (launch for k in (0, 1, 2) for launch in launches(model, sets[k]))
    assert short["grid"][0] == 1 and min(deep["grid"][0], unaligned["grid"][0]) >= 4


@pytest.mark.parametrize("dtype", ["f32", "f16", "f64"])
def test_operands_and_results_that_run_either_way(compile_cuda, dtype):
    shapes = {"a": (2, 72, 40), "b": (2, 40, 88), "at": (2, 40, 72), "bt": (2, 88, 40)}
    nodes = [
        "c = transpose at, 1, 2",
        "d = transpose bt, 1, 2",
        "y = bmm a, b",
        "p = bmm c, d",
        "z = transpose p, 1, 2",
    ]
    model = compile_cuda(graph(typed(dtype, shapes), *nodes, outputs="y, z"))

    def products(**inputs):
        a, b, at, bt = wide(*inputs.values())
        return a @ b, bt @ at

    model.check([random_tensors(dtype, shapes)], products, **EXACT)


@pytest.mark.parametrize("dtype", ["i8", "i32", "i64"])
def test_integer_products_wrap(compile_cuda, dtype):
    model = compile_cuda(graph(typed(dtype, {"a": (19, 1030), "b": (1030, 12)}), "y = mm a, b"))
    limits, generator = np.iinfo(f"int{dtype[1:]}"), np.random.default_rng(0)
    a, b = (generator.integers(limits.min, limits.max, shape, limits.dtype) for shape in ((19, 1030), (1030, 12)))
    model.check([{"a": a, "b": b}], lambda a, b: a @ b)


def test_blocks_in_groups_cover_every_tile(compile_cuda):
    shapes = {"a": (1300, 8), "b": (8, 1208)}
    model = compile_cuda(graph(typed("f16", shapes), "y = mm a, b"))
    model.check([random_tensors("f16", shapes)], lambda a, b: np.matmul(*wide(a, b)), **EXACT)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(1, 50, 520), (40, 1, 77), (33, 20, 1), (9, 35, 75)])
def test_narrow_products_and_prepared_weights(compile_cuda, rows, columns, depth):
    weights = random_tensors("bf16", {"w": (depth, columns)})
    text = graph(typed("bf16", {"x": (rows, depth)}), "y = mm x, w", weights=types_of(weights))
    model, inputs = compile_cuda(text, weights), random_tensors("bf16", {"x": (rows, depth)})
    model.check([inputs], lambda x: np.matmul(*wide(x, weights["w"])), **EXACT)
    assert ("matmul" in kinds(model, inputs)) == (min(rows, columns, depth) > 1)


@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "stride", "groups"),
    [(3, 16, 7, 2, 1), (20, 24, 3, 1, 1), (10, 6, 3, 2, 2), (16, 16, 5, 1, 16)],
)
def test_convolutions_of_free_images(compile_cuda, dtype, channels, filters, side, stride, groups):
    shapes = {"w": (filters, channels // groups, side, side)}
    node = f"y = conv2d x, w, null, [{stride}], [{side // 2}], [1], {groups}"
    text = graph(typed(dtype, {"x": ("n", channels, "h", 11)}), node, weights=typed(dtype, shapes))
    weights = random_tensors(dtype, shapes)
    sets = [random_tensors(dtype, {"x": (n, channels, h, 11)}) for n, h in ((1, 1), (2, 8), (3, 13))]
    compile_cuda(text, weights).check(sets, lambda x: convolve(x, weights["w"], stride, side // 2, 1, groups), **EXACT)


def test_a_product_added_in_place(compile_cuda):
    shapes = {"total": (5, 24), "a": (5, 1040), "b": (1040, 24)}
    model = compile_cuda(graph(typed("f32", shapes), "p = mm a, b", "y = add_ total, p", outputs=""))
    model.check([random_tensors("f32", shapes)], lambda total, a, b: {"total": total + np.matmul(*wide(a, b))}, **EXACT)


def test_a_product_of_weights_is_split_at_load(compile_cuda):
    weights = random_tensors("f32", {"a": (5, 1040), "b": (1040, 24)})
    model = compile_cuda(graph({"x": "f32[5, 24]"}, "p = mm a, b", "y = add x, p", weights=types_of(weights)), weights)
    model.check([random_tensors("f32", {"x": (5, 24)})], lambda x: x + np.matmul(*wide(*weights.values())), **EXACT)


@pytest.mark.parametrize(("rows", "columns", "depth"), [(136, 72, 40), (13, 9, 21)])
def test_tf32_rounds_operands_only_on_request(compile_cuda, rows, columns, depth):
    shapes = {"a": (rows, depth), "b": (depth, columns), "at": (depth, rows), "bt": (columns, depth)}
    text = graph(typed("f32", shapes), "y = mm a, b", "c = t at", "z = linear c, bt", outputs="y, z")
    inputs = random_tensors("f32", shapes)
    a, b, at, bt = wide(*map(to_tf32, inputs.values()))
    model = compile_cuda(text, flags=["--tf32"])
    model.check([inputs], [(a @ b, at.T @ bt.T)], rtol=1e-5, atol=2e-5)
    assert all(launch["mma_instructions"] for launch in launches(model, inputs))
    assert not any(launch["mma_instructions"] for launch in launches(compile_cuda(text), inputs))


def test_transforms_and_factorizations_keep_f32_under_tf32(compile_cuda):
    shapes = {"x": (64, 32), "a": (48, 48)}
    steps = "z = fft_rfft x", "y = view_as_real z", "lower = linalg_cholesky a", "square = mm a, a"
    model = compile_cuda(graph(typed("f32", shapes), *steps, outputs="y, lower, square"), flags=["--tf32"])
    inputs = random_tensors("f32", shapes)
    inputs["a"] = inputs["a"] @ inputs["a"].T / 48 + np.eye(48, dtype=np.float32)
    x, a, rounded = wide(*inputs.values(), to_tf32(inputs["a"]))
    spectrum = np.stack([np.fft.rfft(x).real, np.fft.rfft(x).imag], -1)
    model.check([inputs], [(spectrum, np.linalg.cholesky(a), rounded @ rounded)], rtol=1e-5, atol=1e-5)
