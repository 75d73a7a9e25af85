"""Products whose weights are inputs, and their gradients, at sizes that reach the CPU's forms for them."""

import numpy as np
import pytest
from graphs import graph, typed
from harness import fxc, random_tensors
from references import convolve, windows


def program_of(model, folder, after="order-loops"):
    done = fxc(
        "compile", model.source, "--target", "cpu", "--emit", "stub", "-o", folder / "x.c", "--dump-after", after
    )
    return done.stdout + done.stderr


def convolution_gradients(g, x, w, stride):
    padding, size = w.shape[-1] // 2, w.shape[-1]
    g, of_x = g.astype(float), np.zeros(np.add(x.shape, [0, 0, 2 * padding, 2 * padding]))
    for row, column in np.ndindex(size, size):
        share = np.einsum("nohw,oc->nchw", g, w[:, :, row, column], optimize=True)
        of_x[:, :, row::stride, column::stride][:, :, : g.shape[2], : g.shape[3]] += share
    patches = windows(x, (size, size), stride, padding)
    of_w = np.einsum("nohw,nchwij->ocij", g, patches, optimize=True)
    return of_x[:, :, padding : padding + x.shape[2], padding : padding + x.shape[3]], of_w


def backward_step(stride, padding, groups=1):
    geometry = f"[{stride}, {stride}], [{padding}, {padding}], [1, 1], false, [0, 0], {groups}"
    return f"dx, dw, db = convolution_backward g, x, w, null, {geometry}, [true, true, false]"


@pytest.mark.parametrize("outputs", [136, 320, 330])
def test_a_linear_layer_and_its_gradients(compile_graph, tmp_path, outputs):
    shapes = {"x": [37, 150], "w": [outputs, 150], "g": [37, outputs]}
    steps = ["y = linear x, w", "dx = mm g, w", "across = t g", "dw = mm across, x"]
    model = compile_graph(graph(typed("f32", shapes), *steps, outputs="y, dx, dw"), devices=["cpu"])
    model.check([random_tensors("f32", shapes)], lambda x, w, g: (x @ w.T, g @ w, g.T @ x), atol=1e-3)
    assert program_of(model, tmp_path).count("pointwise") == (outputs > 256)  # only the far rows of g are copied


@pytest.mark.parametrize("size, stride, side", [(3, 1, 7), (3, 2, 13), (3, 2, 7), (5, 1, 4), (1, 2, 6)])
def test_a_convolution_and_its_gradients(compile_graph, size, stride, side):
    places = -(-side // stride)
    shapes = {"g": [2, 132, places, places], "x": [2, 19, side, side], "w": [132, 19, size, size]}
    forward = f"y = conv2d x, w, null, [{stride}, {stride}], [{size // 2}, {size // 2}]"
    text = graph(typed("f32", shapes), forward, backward_step(stride, size // 2), outputs="y, dx, dw")

    def expected(g, x, w):
        return convolve(x, w, stride, size // 2), *convolution_gradients(g, x, w, stride)

    compile_graph(text, devices=["cpu"]).check([random_tensors("f32", shapes)], expected, atol=1e-3)


@pytest.mark.parametrize("transposed", [False, True])
def test_gradients_with_far_fewer_places_than_filters(compile_graph, transposed):
    image, result = [1, 3, 6, 7], [1, 26, 3, 4]
    shapes = {"g": image if transposed else result, "x": result if transposed else image, "w": [26, 3, 3, 2]}
    geometry = f"[2, 2], [2, 1], [2, 1], {str(transposed).lower()}, [1, 1], 1"
    step = f"dx, dw, db = convolution_backward g, x, w, null, {geometry}, [true, true, false]"

    def expected(g, x, w):
        wide, narrow = (g, x) if transposed else (x, g)
        basis = np.eye(wide.size).reshape(-1, *image[1:])
        jacobian = convolve(basis, w, 2, (2, 1), (2, 1)).reshape(wide.size, -1)
        of_x = g.ravel() @ (jacobian if transposed else jacobian.T)
        return of_x.reshape(x.shape), np.einsum("nohw,nchwij->ocij", narrow, windows(wide, (3, 2), 2, (2, 1), (2, 1)))

    model = compile_graph(graph(typed("f32", shapes), step, outputs="dx, dw"))
    model.check([random_tensors("f32", shapes)], expected, atol=1e-4)


def test_winograd_guards_filters_that_change(compile_graph, tmp_path):
    shapes = {"g": [2, 64, 26, 28], "x": [2, 64, 26, 28], "w": [64, 64, 3, 3]}
    text = graph(typed("f32", shapes), "y = conv2d x, w, null, [1, 1], [1, 1]", backward_step(1, 1), outputs="y, dx")
    model = compile_graph(text, devices=["cpu"])
    assert program_of(model, tmp_path).count("  scan (") == 2  # one for each guard
    changes = [("w", (3, 5, 0, 0), 0), ("w", (3, 5, 0, 2), 1e6), ("w", (3, 5, 1, 1), np.inf), ("w", ..., 0)]
    changes += [("g", (0, 9, 6, 6), np.inf), ("g", (1, slice(None), 4, 4), 1e6), ("x", (1, 2, 0, 7), np.nan)]
    sets = [random_tensors("f32", shapes) for _ in changes]
    for inputs, (name, place, value) in zip(sets, changes, strict=True):
        inputs[name][place] = value
    for inputs, results in zip(sets, model.run(sets, checking=True), strict=True):
        g, x, w = inputs.values()
        for got, image, filters in zip(results.values(), (x, g), (w, w[:, :, ::-1, ::-1].swapaxes(0, 1)), strict=True):
            with np.errstate(invalid="ignore"):
                expected, terms = convolve(image, filters, 1, 1), convolve(np.abs(image), np.abs(filters), 1, 1)
            finite = np.isfinite(expected)
            np.testing.assert_array_equal(got[~finite], expected[~finite])
            assert np.all(np.abs(got[finite] - expected[finite]) <= 3e-5 * terms[finite])


@pytest.mark.parametrize("size, stride", [(7, 1), (5, 2)])
def test_a_wide_depthwise_filter_s_gradient(compile_graph, size, stride):
    shapes = {"g": [2, 21, -(-9 // stride), -(-19 // stride)], "x": [2, 21, 9, 19], "w": [21, 1, size, size]}
    text = graph(typed("f32", shapes), backward_step(stride, size // 2, groups=21), outputs="dw")

    def expected(g, x, w):
        return [np.einsum("nchw,nchwij->cij", g.astype(float), windows(x, size, stride, size // 2)).reshape(w.shape)]

    compile_graph(text, devices=["cpu"]).check([random_tensors("f32", shapes)], expected, atol=1e-4)


@pytest.mark.needs_torch
@pytest.mark.loads_library
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_saves_images_with_their_channels_last(dynamic):
    import torch
    from fxc._torch.backend import backend
    from torch import nn

    torch.compiler.reset()
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 4, 1))

    def function(x):
        y = layers(x)
        return y.tanh(), y.square().as_strided((5,), (3,))  # which eager runs, and which sees the order

    x, saved = torch.randn(2, 3, 10, 12, requires_grad=True), []
    run = torch.compile(function, backend=backend, dynamic=dynamic)
    run(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        ours = run(x)
    theirs = function(x)
    torch.testing.assert_close(ours, theirs, check_stride=True)
    images = [tensor for tensor in saved if tensor.shape[:2] == (2, 6)]
    assert len(images) >= 3
    assert all(image.is_contiguous(memory_format=torch.channels_last) for image in images)
    leaves, seeds = [x, *layers.parameters()], [torch.randn_like(y) for y in theirs]
    gradients = (torch.autograd.grad(results, leaves, seeds) for results in (ours, theirs))
    torch.testing.assert_close(*gradients, check_stride=True, atol=1e-4, rtol=1e-4)
