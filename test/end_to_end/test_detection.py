"""torchvision's ops: suppression, pooling of regions, and deformable convolution."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
from arrays import types_of
from cuda_launches import totals
from graphs import graph, node
from harness import random_tensor

ANY_COUNT = {"n": {"min": 0}}


def random_boxes(count, spread, longest):
    rng = np.random.default_rng(count)
    corner = rng.uniform(-4, spread, (count, 2))
    return np.hstack([corner, corner + rng.uniform(0, longest, (count, 2))]).astype(np.float32)


def suppress(boxes, scores, threshold):
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    for k in np.argsort(-scores, kind="stable"):
        sides = np.minimum(boxes[kept, 2:], boxes[k, 2:]) - np.maximum(boxes[kept, :2], boxes[k, :2])
        shared = np.maximum(sides, 0).prod(1)
        with np.errstate(invalid="ignore"):
            ratios = shared / (areas[kept] + areas[k] - shared)
        if not (ratios.astype(np.float64) > threshold).any():
            kept.append(k)
    return np.array(kept, np.int64)


def suppression(count, *more, outputs="kept", message="Runtime assertion failed for expression u0 >= 2 on node ge"):
    """Export asserts that two boxes are kept."""
    steps = ["kept = torchvision.nms boxes, scores, 0.3", "count = sym_size.int kept, 0", "two = operator.ge count, 2"]
    inputs, symbols = {"boxes": f"f32[{count}, 4]", "scores": f"f32[{count}]"}, ANY_COUNT if count == "n" else None
    return graph(inputs, *steps, f"_assert_scalar two, {message}", *more, outputs=outputs, symbols=symbols)


def chain(count):
    """Each box suppresses only the next."""
    boxes = np.arange(count, dtype=np.float32)[:, None] * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 3, 1])
    return {"boxes": boxes, "scores": np.zeros(count, np.float32)}


def test_suppression_of_no_boxes_at_all(compile_graph):
    compile_graph(suppression(0), devices=["cpu"]).check([chain(0)], [np.int64([])])


def test_a_minimum_that_the_graph_relies_on_stays(compile_graph):
    model = compile_graph(suppression(1, message="mine"), devices=["cpu"])
    assert "mine" in model.refusal(chain(1))
    best = node("best", "slice", "kept", 0, 0, 2) | {"type": "'i64[2]'"}
    model = compile_graph(suppression(3, best, "y = new_ones scores, [2]", outputs="y"), devices=["cpu"])
    model.check([chain(3)], [np.float32([1, 1])])
    assert "too few boxes for the size 2" in model.refusal(chain(3) | {"boxes": np.float32([[0, 0, 1, 1]] * 3)})


def test_suppression_keeps_eagers_boxes_in_its_order(compile_graph):
    """3/10 in f32 is above the threshold of 0.3. A round has 1,024 boxes, and the host waits once for each."""
    model = compile_graph(suppression("n"))
    sets = [{"boxes": random_boxes(n, 30, 12).round(), "scores": random_tensor(n).round()} for n in (0, 1, 64, 129)]
    sets[-1]["boxes"][3, 1] = np.nan
    sets += [{"boxes": np.float32([[0, 0, 10, 1], [0, 0, 3, 1]]), "scores": np.float32([2, 1])}, chain(65)]
    expected = partial(suppress, threshold=0.3)
    model.check(sets, expected)
    rounds = {"boxes": random_boxes(2100, 90, 30), "scores": random_tensor(2100)}
    replace(model, devices=["cpu"]).check([rounds], expected)
    assert totals(model, chain(129))["synchronizations"] == totals(model, chain(2))["synchronizations"]


def bilinear(image, y, x):
    """With zeros outside."""
    total = np.zeros(len(image))
    for row, column in itertools.product((math.floor(y), math.floor(y) + 1), (math.floor(x), math.floor(x) + 1)):
        if 0 <= row < image.shape[1] and 0 <= column < image.shape[2]:
            total += (1 - abs(y - row)) * (1 - abs(x - column)) * image[:, row, column]
    return total


BINS = (2, 3)


def over_bins(x, rois, pool, sensitive=False, dtype=np.float32):
    """`pool` gets the image, the box as two rows of (y, x), and the bin."""
    result = np.zeros((len(rois), x.shape[1] // (math.prod(BINS) if sensitive else 1), *BINS), dtype)
    for k, place in itertools.product(range(len(rois)), np.ndindex(BINS)):
        image = x[int(rois[k, 0])]
        image = image.reshape(-1, *BINS, *x.shape[2:])[:, place[0], place[1]] if sensitive else image
        result[k, :, place[0], place[1]] = pool(image, rois[k, 1:].reshape(2, 2)[:, ::-1] / 2, np.array(place))
    return result


def aligner(ratio, aligned):
    def pool(image, box, place):
        size = np.maximum(box[1] - box[0], -np.inf if aligned else 1) / BINS
        grid = np.full(2, ratio) if ratio > 0 else np.ceil(size).astype(int)
        edge, total = np.array(image.shape[1:]), 0
        for step in np.ndindex(*grid):
            at = box[0] - 0.5 * aligned + (place + (np.array(step) + 0.5) / grid) * size
            total += bilinear(image, *np.clip(at, 0, edge - 1)) * ((at >= -1) & (at <= edge)).all()
        return total / max(grid.prod(), 1)

    return pool


def pooler(combine, inclusive=1, empty=0):
    def pool(image, box, place):
        start, end = np.trunc(box + np.copysign(0.5, box))
        size = np.maximum(end - start + inclusive, 1) / np.float32(BINS)
        edges = start + [np.floor(np.float32(place) * size), np.ceil(np.float32(place + 1) * size)]
        (top, left), (bottom, right) = np.clip(edges, 0, np.array(image.shape[1:]) - 1 + inclusive).astype(int)
        places = np.arange(image[0].size).reshape(image.shape[1:])[top:bottom, left:right].ravel()
        return combine(image.reshape(len(image), -1)[:, places], places) if places.size else empty

    return pool


def test_regions_of_any_number_size_and_place(compile_graph):
    steps = [
        "fixed = torchvision.roi_align x, rois, 0.5, 2, 3, 2, false",
        "adaptive = torchvision.roi_align x, rois, 0.5, 2, 3, -1, true",
        "peaks, places = torchvision.roi_pool x, rois, 0.5, 2, 3",
        "sampled, channels = torchvision.ps_roi_align x, rois, 0.5, 2, 3, 1",
        "means, unused = torchvision.ps_roi_pool x, rois, 0.5, 2, 3",
    ]
    outputs = ["fixed", "adaptive", "peaks", "places", "sampled", "channels", "means"]
    inputs = {"x": "f32[2, 12, 7, 9]", "rois": "f32[n, 5]"}
    model = compile_graph(graph(inputs, *steps, outputs=outputs, symbols=ANY_COUNT))

    def expected(x, rois):
        return (
            over_bins(x, rois, aligner(2, False)),
            over_bins(x, rois, aligner(-1, True)),
            over_bins(x, rois, pooler(lambda values, places: values.max(1))),
            over_bins(x, rois, pooler(lambda values, places: places[values.argmax(1)], empty=-1), dtype=np.int32),
            over_bins(x, rois, aligner(1, True), sensitive=True),
            np.tile(np.arange(12, dtype=np.int32).reshape(2, *BINS), (len(rois), 1, 1, 1)),
            over_bins(x, rois, pooler(lambda values, places: values.mean(1), inclusive=0), sensitive=True),
        )

    x, rois = random_tensor(2, 12, 7, 9).round(), np.float32(np.c_[np.arange(9) % 2, random_boxes(9, 18, 16)])
    rois[:2, 1:] = [[3, 5, 3, 5], [-3, 1, 9, 11]]
    model.check([{"x": x, "rois": rois}, {"x": x, "rois": rois[:0]}], expected, atol=1e-4)
    rois[4, 0] = 2
    assert "index out of range" in model.refusal({"x": x, "rois": rois})


def test_deformable_convolution_with_groups_strides_and_a_mask(compile_graph):
    weights = {"w": random_tensor(4, 3, 3, 2), "bias": random_tensor(4)}
    inputs = {"x": "f32[n, 6, 5, 4]", "offset": "f32[n, 36, 3, 6]", "mask": "f32[n, 18, 3, 6]"}
    step = "y = torchvision.deform_conv2d x, w, offset, mask, bias, 2, 1, 1, 2, 1, 2, 2, 3, true"
    model = compile_graph(graph(inputs, step, weights=types_of(weights)), weights)

    def expected(x, offset, mask):
        windows = np.zeros((2, 3, 2, 3, 2, 3, 6))
        offset, mask = offset.reshape(2, 3, 3, 2, 2, 3, 6), mask.reshape(2, 3, 3, 2, 3, 6)
        for n, group, i, j, row, column in np.ndindex(mask.shape):
            down, across = offset[n, group, i, j, :, row, column]
            sample = bilinear(x[n, 2 * group : 2 * group + 2], 2 * row - 1 + i + down, column - 2 + 2 * j + across)
            windows[n, group, :, i, j, row, column] = sample * mask[n, group, i, j, row, column]
        y = np.einsum("ngkp,gok->ngop", windows.reshape(2, 2, 18, 18), weights["w"].reshape(2, 2, 18))
        return np.float32(y.reshape(2, 4, 3, 6) + weights["bias"][:, None, None])

    shapes = {"x": (2, 6, 5, 4), "offset": (2, 36, 3, 6), "mask": (2, 18, 3, 6)}
    model.check([{name: random_tensor(*shape) for name, shape in shapes.items()}], expected, atol=1e-4)
