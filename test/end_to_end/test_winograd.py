"""Winograd's convolutions are as right as the direct sum for every input, and ordinary inputs do not need that sum."""

import platform

import numpy as np
import pytest
from arrays import save_tensors
from harness import Model, fxc, random_tensor, write_graph
from references import convolve

CHECKED = [0, 3, 17, 38, -1]  # of the filters, since the reference is slow
NARROW_VECTORS = ["--cpu", "x86-64-v2"] * (platform.machine() == "x86_64")

CONVOLUTION = """
    symbols:
      n: {{min: 0, max: 2, typical: 1}}
      h: {{min: 1}}
      w: {{min: 1}}
    inputs:
      x: f32[n, {channels}, h, w]
    weights:
      filters: f32[{channels}, {channels}, 3, 3]
    nodes:
      - {{name: y, target: aten.conv2d, args: [x, filters, null, [1, 1], [1, 1]]}}
    outputs: [y]
"""


class Convolution:
    """One library, and a file of weights for each case."""

    def __init__(self, folder, side, channels, patch, flags):
        self.folder, self.channels = folder, channels
        self.filters = random_tensor(channels, channels, 3, 3) / np.float32(3 * channels**0.5)
        source = write_graph(folder, CONVOLUTION.format(channels=channels), {"filters": self.filters})
        flags = [*flags, "--size", f"h=1:{side}:99", "--size", f"w=1:{side}:99"]
        self.model = Model.compile(source, ["--weights", "external", *flags], ["cpu"])
        assert self.model.describe("cpu")["prepared_bytes"] / (4 * channels**2) == pytest.approx(patch**2, rel=0.1)

    def image(self, images=1, rows=13, columns=14):
        return random_tensor(images, self.channels, rows, columns)

    def weights(self, filters):
        filters = self.filters if filters is None else filters
        return ["--weights", save_tensors(self.folder / "other.safetensors", {"filters": filters})]

    def check(self, images, filters=None):
        """Each output's error is small beside its own terms, so a window of zeros gives exactly zero."""
        runs = self.model.run([{"x": x} for x in images], checking=True, flags=self.weights(filters))
        filters = (self.filters if filters is None else filters)[CHECKED]
        for k, (x, results) in enumerate(zip(images, runs, strict=True)):
            with np.errstate(invalid="ignore"):
                expected, terms = convolve(x, filters, 1, 1), convolve(np.abs(x), np.abs(filters), 1, 1)
            got, finite = results["output_0"][:, CHECKED], np.isfinite(expected)
            np.testing.assert_array_equal(got[~finite], expected[~finite], err_msg=f"image {k}")
            assert np.all(np.abs(got[finite] - expected[finite]) <= 3e-5 * terms[finite]), f"image {k}"

    def matmuls_run(self, x, filters=None):
        inputs = save_tensors(self.folder / "x.safetensors", {"x": x})
        words = ["--input", inputs, "--runs", 1, "--trace", self.folder / "trace.json", *self.weights(filters)]
        return fxc("bench", self.model.library, "--all", *words).stdout.count("_matmul_")


@pytest.fixture(scope="module", params=[(32, 64, 6, []), (6, 132, 4, NARROW_VECTORS)], ids=["4x4", "2x2"])
def convolution(request, tmp_path_factory):
    return Convolution(tmp_path_factory.mktemp("winograd"), *request.param)


def changed(x, place, value):
    x = x.copy()
    x[place] = value
    return x


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 30, 1e3, -1e6, 1e30])
def test_an_extreme_input_stays_in_its_windows(convolution, value):
    every = slice(None)
    places = [(1, every, 6, 6), (0, 5, 4, 7), (1, -1, 0, 0), (0, 0, -1, -1), (0, every, 3), (1, 9)]
    convolution.check([changed(convolution.image(2), place, value) for place in places])


def test_inputs_that_would_overflow_only_in_a_transform(convolution):
    x = convolution.image()
    convolution.check([x * np.float32(1e37), np.full_like(x, 3e38)], convolution.filters * np.float32(1e-10))
    convolution.check([x * np.float32(1e-37)], convolution.filters * np.float32(1e38))
    convolution.check([changed(x, (0, 3), 3e38)], changed(convolution.filters, (slice(None), 3), 0))


def test_small_inputs_beside_ordinary_ones(convolution):
    x = convolution.image()
    faint = x * np.where(np.arange(14) < 7, np.float32(1e-6), np.float32(1))
    convolution.check([faint, x * np.float32(1e-30), changed(np.zeros_like(x), (0, slice(None), 5, 5), 1e6)])


def test_a_large_channel_with_small_weights_hides_no_outlier(convolution):
    x, filters = convolution.image(), convolution.filters.copy()
    x[0, 0], x[0, 1, 6, 6] = 1e6, 1e6
    filters[:, 0] *= 1e-6
    convolution.check([x], filters)


def test_an_outlier_under_a_masked_tap(convolution):
    mask = np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]])
    images = [changed(convolution.image(), (0, slice(None), k, k), 1e6) for k in range(4, 8)]
    convolution.check(images, convolution.filters * mask)


@pytest.mark.parametrize("value", [np.inf, np.nan, 1e6])
def test_an_extreme_weight_stays_in_its_terms(convolution, value):
    for place in [(3, 5, 0, 0), (3, slice(None), 0, 2), (3, slice(None), 2), (slice(None), 7)]:
        convolution.check([np.maximum(convolution.image(), 0)], changed(convolution.filters, place, value))


def test_any_size_with_an_outlier(convolution):
    sizes = [(1, 1, 1), (2, 2, 9), (1, 8, 4), (2, 5, 1)]
    images = [changed(convolution.image(*size), (-1, 0, -1, -1), np.inf) for size in sizes]
    convolution.check([*images, convolution.image()])
    assert convolution.model.run([{"x": convolution.image(0)}])[0]["output_0"].size == 0


def test_ordinary_inputs_need_no_direct_sum(convolution):
    x = convolution.image()
    pixels = x * (random_tensor(13, 14) > 1)
    for ordinary in (x, x * np.float32(1e6), np.maximum(x, 0), np.maximum(x - 1.5, 0), pixels, np.zeros_like(x)):
        assert convolution.matmuls_run(ordinary) == 1
    pruned = convolution.filters * (random_tensor(*convolution.filters.shape, seed=1) > 1.5)
    assert convolution.matmuls_run(x, pruned) == convolution.matmuls_run(x, np.zeros_like(pruned)) == 1
    assert convolution.matmuls_run(changed(x, (0, 0, 0, 0), 1e6)) == 2


def test_each_trip_of_a_loop_has_unsafe_tiles_of_its_own(compile_graph):
    text = """
        symbols: {n: {min: 0}}
        inputs: {images: "f32[n, 1, 64, 16, 16]"}
        weights: {filters: "f32[64, 64, 3, 3]"}
        nodes:
          - name: results
            target: map
            args: [[images]]
            body:
              inputs: [x]
              nodes: [{name: y, target: aten.conv2d, args: [x, filters, null, [1, 1], [1, 1]]}]
              outputs: [y]
        outputs: [results]
    """
    filters, images = random_tensor(64, 64, 3, 3) / np.float32(24), random_tensor(4, 1, 64, 16, 16)
    images[1, 0, 0, 5, 5] = images[2, 0, 0, ::5, 9] = np.inf
    model = compile_graph(text, {"filters": filters}, devices=["cpu"])
    assert model.describe("cpu")["prepared_bytes"] > filters.nbytes * 1.5
    model.check([{"images": images}], [convolve(images[:, 0], filters, 1, 1)[:, None]], atol=1e-4)
