"""Kernels that run a band at a time give what they would as wholes, at every edge and with any number of threads."""

import re

import numpy as np
import pytest
from graphs import graph, typed
from harness import assert_close, fxc, random_tensor, write_graph
from references import attention, convolve, windows


def filters(**shapes):
    return {name: random_tensor(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}


def compile_banded(compile_graph, inputs, weights, *steps, has_bands=True, **keys):
    text = graph(inputs, *steps, weights=typed("f32", {name: w.shape for name, w in weights.items()}), **keys)
    model = compile_graph(text, weights, [], ["cpu"])
    assert any(kernel["launches"] > 3 for kernel in model.describe("cpu")["kernels"]) == has_bands
    return model


BLOCK = (
    "a = conv2d x, expand",
    "b = relu a",
    "c = conv2d b, depthwise, null, [2, 2], [1, 1], [1, 1], 48",
    "conv2d c, project",
)
BLOCK_WEIGHTS = filters(expand=(48, 8, 1, 1), depthwise=(48, 1, 3, 3), project=(24, 48, 1, 1))


def block(x):
    expand, depthwise, project = BLOCK_WEIGHTS.values()
    patches = windows(np.maximum(convolve(x, expand), 0), 3, 2, 1)
    return convolve(np.einsum("ncyxij,cij->ncyx", patches, depthwise[:, 0]), project)


def test_an_inverted_residual_block_needs_memory_for_one_band(compile_graph):
    x = random_tensor(2, 8, 101, 90)
    model = compile_banded(compile_graph, {"x": "f32[2, 8, 101, 90]"}, BLOCK_WEIGHTS, *BLOCK)
    expected = block(x)
    model.check([{"x": x}], [expected])
    assert model.describe("cpu")["arena_bytes"] < 2 * 48 * 101 * 90 * 4 / 2
    assert "only a run knows" not in fxc("explain", model.source, "--target", "cpu").stdout
    alone, *shared = (model.run([{"x": x}], flags=["--threads", n])[0]["output_0"] for n in (1, 3, 16, 64))
    assert_close(alone, expected)
    assert all(np.array_equal(alone, each) for each in shared)


def test_attention_follows_its_projection(compile_graph):
    weights = filters(w=(192, 16))
    steps = [
        "p = linear x, w",
        "h = unflatten p, 2, [3, 2, 32]",
        "t = permute h, [2, 0, 3, 1, 4]",
        "q, k, v = unbind t",
    ]
    steps.append("scaled_dot_product_attention q, k, v, mask; is_causal: false")
    inputs, symbols = {"x": "f32[n, 70, 16]", "mask": "bool[n, 1, 1, 70]"}, {"n": {"min": 0, "typical": 200}}
    model = compile_banded(compile_graph, inputs, weights, *steps, symbols=symbols)

    def expected(x, mask):
        return attention(*(x @ weights["w"].T).reshape(len(x), 70, 3, 2, 32).transpose(2, 0, 3, 1, 4), mask)

    masks = [np.arange(70) < np.arange(n).reshape(n, 1, 1, 1) * 3 for n in (0, 1, 23)]
    model.check([{"x": random_tensor(len(mask), 70, 16), "mask": mask} for mask in masks], expected)


def test_free_sizes_from_nothing_to_many_bands(compile_graph):
    symbols = {"n": {"min": 0, "typical": 2}, "h": {"typical": 128}, "w": {"typical": 128}}
    model = compile_banded(compile_graph, {"x": "f32[n, 8, h, w]"}, BLOCK_WEIGHTS, *BLOCK, symbols=symbols)
    sizes = (1, 1, 1), (0, 5, 5), (3, 2, 7), (1, 131, 70), (2, 30, 133)
    model.check([{"x": random_tensor(n, 8, h, w)} for n, h, w in sizes], block)


@pytest.mark.parametrize("rows", [128, 129])
def test_a_value_that_is_read_later_is_made_in_full(compile_graph, rows):
    """The pooling leaves out an odd last row and column."""
    weights, x = filters(w=(64, 8, 1, 1)), random_tensor(1, 8, rows, rows)
    steps = "a = conv2d x, w", "max_pool2d a, [2, 2]", "amax a, [2]"
    model = compile_banded(compile_graph, typed("f32", {"x": x.shape}), weights, *steps, has_bands=rows % 2 == 0)
    a = convolve(x, weights["w"])
    model.check([{"x": x}], [(windows(a, 2, 2, 0).max((4, 5)), a.max(2))])


def test_an_mlp_with_a_norm_and_a_prime_number_of_rows(compile_graph):
    weights = filters(up=(128, 32), down=(32, 128))
    steps = "s = layer_norm x, [32]", "h = linear s, up", "r = relu h", "y = linear r, down", "add y, s"
    model = compile_banded(compile_graph, {"x": "f32[5003, 32]"}, weights, *steps)

    def expected(x):
        s = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True, dtype=float) + 1e-5)
        return np.maximum(s @ weights["up"].T, 0) @ weights["down"].T + s

    model.check([{"x": random_tensor(5003, 32)}], expected)


def test_a_skip_connection_and_few_filters(compile_graph):
    """Both pieces are written where the last convolution reads them, and that runs along the image's rows."""
    weights = filters(enter=(16, 3, 3, 3), up=(16, 16, 2, 2), join=(16, 32, 3, 3), leave=(2, 16, 3, 3))
    steps = (
        "a = conv2d x, enter, null, [1, 1], [1, 1]",
        "p = max_pool2d a, [2, 2]",
        "u = conv_transpose2d.input p, up, null, [2, 2]",
        "c = cat [a, u], 1",
        "j = conv2d c, join, null, [1, 1], [2, 2], [2, 2]",
        "conv2d j, leave, null, [1, 1], [1, 1]",
    )
    model = compile_banded(compile_graph, {"x": "f32[1, 3, 26, 44]"}, weights, *steps, has_bands=False)
    kernels = [kernel for kernel in model.describe("cpu")["kernels"] if kernel["phase"] == "run"]
    assert sum(kernel["form"] == "matmul" for kernel in kernels) == 4
    assert all(kernel["form"] == "matmul" for kernel in kernels if any(n["name"] == "u" for n in kernel["nodes"]))

    def expected(x):
        a = convolve(x, weights["enter"], 1, 1)
        u = np.einsum("ncyx,cfij->nfyixj", windows(a, 2, 2, 0).max((4, 5)), weights["up"]).reshape(a.shape)
        return convolve(convolve(np.concatenate([a, u], 1), weights["join"], 1, 2, 2), weights["leave"], 1, 1)

    model.check([{"x": random_tensor(1, 3, 26, 44)}], expected)


def dump_of_bands(folder, level, inputs, weights, *steps):
    text = graph(inputs, *steps, weights=typed("f32", {name: w.shape for name, w in weights.items()}))
    flags = "--target", "cpu", "--cpu", level, "--emit", "stub", "-o", folder / "model.c", "--dump-after", "bands"
    done = fxc("compile", write_graph(folder, text, weights), *flags)
    return done.stdout + done.stderr


def test_all_of_winograd_runs_in_one_loop(tmp_path):
    """The input's transform is a long formula, of which little is left once it is unrolled."""
    dump = dump_of_bands(tmp_path, "x86-64-v3", {"x": "f32[1, 32, 160, 160]"}, filters(w=(16, 32, 3, 3)), "conv2d x, w")
    forms = re.findall(r"^    (pointwise|matmul) ", dump.split("parallel loop")[-1], re.M)
    assert forms[:3] == ["pointwise", "matmul", "pointwise"]


def test_a_grouped_product_keeps_the_rows_that_it_skips_along(tmp_path):
    inputs, weights = {"x": "f32[16384, 64]", "ends": "i32[4]"}, filters(w=(4, 64, 64))
    dump = dump_of_bands(tmp_path, "x86-64-v4", inputs, weights, "_grouped_mm x, w, ends")
    assert re.search(r"matmul \(.*< 6144, ", dump)
