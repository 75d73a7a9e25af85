"""The neural-network ops against NumPy. Gradients are compared with differences of the forward reference, in f64."""

import itertools
from functools import partial

import numpy as np
import pytest
from arrays import BFLOAT16, from_bfloat16, to_bfloat16, types_of
from graphs import graph, node
from harness import fxc, random_tensor, write_graph
from references import attention, attention_scores, convolve, moments, sigmoid, softmax, standardized, windows

ALL = [True, True, True]


class Ops:
    """Many ops in one graph. Arrays among the arguments become inputs, f64 ones as f32."""

    def __init__(self):
        self.inputs, self.nodes, self.outputs, self.expected = {}, [], [], []

    def _argument(self, value):
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        name = f"x{len(self.inputs)}"
        self.inputs[name] = value.astype(np.float32) if value.dtype == np.float64 else value
        return name

    def add(self, target, *arguments, gives, saves=None):
        """`saves` names a second result, which is no output."""
        self.outputs.append(name := f"y{len(self.nodes)}")
        self.nodes.append(node([name, saves] if saves else name, target, *self._argument(list(arguments))))
        self.expected += gives if isinstance(gives, list | tuple) else [gives]

    def text(self):
        return graph(types_of(self.inputs), *self.nodes, outputs=self.outputs)

    def check(self, compile_graph):
        compile_graph(self.text()).check([self.inputs], [self.expected], rtol=2e-4, atol=2e-5)


def sample(*shape, seed=0):
    return random_tensor(*shape, seed=seed).astype(np.float64)


def gradients(function, seed, *operands):
    """Of sum(function(*operands) * seed), by each operand."""
    results = [np.zeros_like(x) for x in operands]
    for k, x in enumerate(operands):
        for place in np.ndindex(x.shape):
            step = np.zeros_like(x)
            step[place] = 1e-6
            up, down = (function(*operands[:k], x + s, *operands[k + 1 :]) for s in (step, -step))
            results[k][place] = np.sum((up - down) * seed) / 2e-6
    return results


def test_gradients_of_norms_and_softmax(compile_graph):
    ops, x, seed = Ops(), sample(2, 4, 3), sample(2, 4, 3, seed=1)
    gain, shift, row_gain = sample(4), sample(4, seed=1), sample(3)
    expected = gradients(lambda x, w, b: standardized(x, 2) * w + b, seed, x, row_gain, row_gain)
    ops.add("native_layer_norm_backward", seed, x, [3], *moments(x, 2), row_gain, row_gain, ALL, gives=expected)

    def inverse_root(x):
        return (np.mean(x * x, 2, keepdims=True) + 1e-5) ** -0.5

    expected = gradients(lambda x, w: x * inverse_root(x) * w, seed, x, row_gain)
    ops.add("_fused_rms_norm_backward", seed, x, [3], inverse_root(x), row_gain, ALL[:2], gives=expected)

    def group_norm(x, w, b):
        return standardized(x.reshape(2, 2, 6), 2).reshape(x.shape) * w[:, None] + b[:, None]

    saved = [s[..., 0] for s in moments(x.reshape(2, 2, 6), 2)]
    expected = gradients(group_norm, seed, x, gain, shift)
    ops.add("native_group_norm_backward", seed, x, *saved, gain, 2, 4, 3, 2, ALL, gives=expected)
    saved = [s.ravel() for s in moments(x, (0, 2))]
    expected = gradients(lambda x, w, b: standardized(x, (0, 2)) * w[:, None] + b[:, None], seed, x, gain, shift)
    ops.add("native_batch_norm_backward", seed, x, gain, None, None, *saved, True, 1e-5, ALL, gives=expected)
    ops.add("_softmax_backward_data", seed, softmax(x), -1, "f32", gives=gradients(softmax, seed, x))
    expected = gradients(lambda x: np.log(softmax(x)), seed, x)
    ops.add("_log_softmax_backward_data", seed, np.log(softmax(x)), -1, "f32", gives=expected)
    ops.check(compile_graph)


def test_training_batch_norm_keeps_running_statistics(compile_graph):
    text = """
        inputs:
          x: f32[n, 3, 2]
        weights:
          mean: f32[3]
          variance: f32[3]
        nodes:
          - {name: y, target: aten.batch_norm, args: [x, null, null, mean, variance, true, 0.25, 1e-5, true]}
        outputs: [y, mean, variance]
    """
    mean, variance, expected = np.zeros(3, np.float32), np.ones(3, np.float32), []
    model = compile_graph(text, weights={"mean": mean, "variance": variance})
    batches = [random_tensor(n, 3, 2) for n in (4, 1)]
    for x in batches:
        mean, variance = 0.75 * mean + 0.25 * x.mean((0, 2)), 0.75 * variance + 0.25 * x.var((0, 2), ddof=1)
        expected.append((standardized(x, (0, 2)), mean, variance))
    model.check([{"x": x} for x in batches], expected)


@pytest.mark.parametrize(
    ("kernel", "stride", "padding", "dilation", "groups"),
    [((3, 4), [2, 2], [1, 1], [1, 1], 1), ((1, 2), [3, 2], [0, 1], [1, 2], 2)],
)
def test_convolution_gradients_and_transpose(compile_graph, kernel, stride, padding, dilation, groups):
    ops, x, w, bias = Ops(), sample(2, 4, 6, 5), sample(6, 4 // groups, *kernel), sample(4)
    geometry = stride, padding, dilation
    seed = sample(*convolve(x, w, *geometry, groups).shape)
    of_x, of_w = gradients(lambda x, w: convolve(x, w, *geometry, groups), seed, x, w)
    expected = of_x, of_w, seed.sum((0, 2, 3))
    ops.add("convolution_backward", seed, x, w, [6], *geometry, False, [0, 0], groups, ALL, gives=expected)
    extra = [(n + 2 * p - (k - 1) * d - 1) % s for n, k, s, p, d in zip((6, 5), kernel, *geometry, strict=True)]
    ops.add("convolution", seed, w, bias, *geometry, True, extra, groups, gives=of_x + bias[:, None, None])
    expected = convolve(x, w, *geometry, groups), of_w, None
    ops.add(
        "convolution_backward", x, seed, w, [4], *geometry, True, extra, groups, [True, True, False], gives=expected
    )
    ops.check(compile_graph)


def test_pooling(compile_graph):
    ops, x, seed = Ops(), sample(1, 2, 5, 9), sample(1, 2, 3, 5)
    window = [3, 3], [2, 2], [1, 1]

    def flat_windows(x, fill):
        return windows(x, *window, fill=fill).reshape(1, 2, 3, 5, 9)

    def places(x):
        positions = flat_windows(np.broadcast_to(np.arange(45).reshape(5, 9), x.shape), 0)
        return np.take_along_axis(positions, flat_windows(x, -np.inf).argmax(4)[..., None], 4)[..., 0]

    tied = np.round(x)
    tied[0, 0, 1, 1] = np.nan
    ops.add("max_pool2d_with_indices", tied, *window, gives=[flat_windows(tied, -np.inf).max(4), places(tied)])
    expected = gradients(lambda x: flat_windows(x, -np.inf).max(4), seed, x)
    ops.add("max_pool2d_with_indices_backward", seed, x, *window, [1, 1], False, places(x), gives=expected)
    expected = gradients(lambda x: np.nanmean(flat_windows(x, np.nan), 4), seed, x)
    ops.add("avg_pool2d_backward", seed, x, *window, False, False, None, gives=expected)
    # Rows of nine are one vector and a lane, whose mask must hold.
    ops.add("avg_pool2d", x, [3, 3], [1, 1], [1, 1], gives=windows(x, [3, 3], [1, 1], [1, 1]).mean((4, 5)))

    def adaptive_mean(x):
        rows = np.stack([x[:, :, a:b].mean(2) for a, b in ((0, 2), (1, 4), (3, 5))], 2)
        return np.stack([rows[..., a:b].mean(3) for a, b in ((0, 2), (1, 4), (3, 6), (5, 8), (7, 9))], 3)

    ops.add("_adaptive_avg_pool2d", x, [3, 5], gives=adaptive_mean(x))
    ops.add("_adaptive_avg_pool2d_backward", seed, x, gives=gradients(adaptive_mean, seed, x))
    expected = np.array([[[0.0, 0, 6], [0, 5, 0]]])
    ops.add("max_unpool2d", np.array([[[5.0, 6]]]), np.array([[[4, 2]]]), [2, 3], gives=expected)

    def columns(x):
        return flat_windows(x, 0).transpose(0, 1, 4, 2, 3).reshape(1, 18, 15)

    ops.add("im2col", x, [3, 3], [1, 1], [1, 1], [2, 2], gives=columns(x))
    ops.add("col2im", columns(x), [5, 9], [3, 3], [1, 1], [1, 1], [2, 2], gives=gradients(columns, columns(x), x))
    blocks = sample(8, 2, 3)
    shuffled = blocks.reshape(2, 2, 2, 2, 3).transpose(0, 3, 1, 4, 2).reshape(2, 4, 6)
    ops.add("pixel_shuffle", blocks, 2, gives=shuffled)
    ops.add("pixel_unshuffle", shuffled, 2, gives=blocks)
    ops.check(compile_graph)


def triangle(distance):
    return np.maximum(1 - abs(distance), 0)


def cubic(distance):
    d = abs(distance)
    return np.where(d <= 1, (1.25 * d - 2.25) * d * d + 1, np.where(d < 2, ((-0.75 * d + 3.75) * d - 6) * d + 3, 0))


def resizing(size, wanted, kernel, smooth):
    """[wanted, size]"""
    centres = (np.arange(wanted)[:, None] + 0.5) * size / wanted - 0.5
    if smooth:
        weights = kernel((np.arange(size) - centres) / max(size / wanted, 1))
        return weights / weights.sum(1, keepdims=True)
    taps = np.arange(-2, size + 2)
    return kernel(taps - centres) @ np.eye(size)[taps.clip(0, size - 1)]


def test_interpolation(compile_graph):
    ops, x, seed = Ops(), sample(1, 2, 7, 3), sample(1, 2, 3, 8)
    for name, kernel in (
        ("upsample_bilinear2d", triangle),
        ("upsample_bicubic2d", cubic),
        ("_upsample_bilinear2d_aa", triangle),
    ):
        rows, columns = (resizing(*sizes, kernel, name.endswith("aa")) for sizes in ((7, 3), (3, 8)))
        ops.add(name, x, [3, 8], False, gives=rows @ x @ columns.T)
        ops.add(f"{name}_backward", seed, [3, 8], list(x.shape), False, gives=rows.T @ seed @ columns)
    ops.add("upsample_nearest2d.vec", x, None, [2.0, 1.5], gives=x.repeat(2, 2)[..., [0, 0, 1, 2]])

    def sampled(x, grid):
        across, down = (triangle((grid[..., k, None] + 1) * n / 2 - 0.5 - np.arange(n)) for k, n in enumerate((3, 7)))
        return np.einsum("ncij,npqi,npqj->ncpq", x, down, across)

    grid = sample(1, 3, 8, 2)
    ops.add("grid_sampler_2d", x, grid, 0, 0, False, gives=sampled(x, grid))
    ops.add("grid_sampler_2d_backward", seed, x, grid, 0, 0, False, ALL[:2], gives=gradients(sampled, seed, x, grid))
    theta, base = sample(1, 2, 3), np.stack([*np.meshgrid([-1, 0, 1], [-1, 1]), np.ones((2, 3))], 2)
    ops.add("affine_grid_generator", theta, [1, 1, 2, 3], True, gives=np.einsum("pqk,nck->npqc", base, theta))
    ops.check(compile_graph)


def resized_bytes(x, matrix):
    """Along the last axis, with the weights in as many bits as an i16 holds."""
    bits = min(22, int(np.log2((2**15 - 0.5) / matrix.max())))
    weights = np.trunc(matrix * 2**bits + np.copysign(0.5, matrix)).astype(np.int64)
    return (x @ weights.T + 2 ** (bits - 1) >> bits).clip(0, 255).astype(np.uint8)


def test_pictures_are_resized_an_axis_at_a_time(compile_graph):
    ops, x = Ops(), np.random.default_rng(0).integers(0, 256, (1, 2, 19, 30), np.uint8)
    for name, kernel, size in (
        ("upsample_bilinear2d", triangle, [8, 41]),
        ("upsample_bicubic2d", cubic, [27, 13]),
        ("_upsample_bilinear2d_aa", triangle, [8, 7]),
    ):
        rows, columns = (resizing(*sizes, kernel, name.endswith("aa")) for sizes in zip(x.shape[2:], size, strict=True))
        gives = resized_bytes(resized_bytes(x, columns).swapaxes(2, 3), rows).swapaxes(2, 3)
        ops.add(name, x, size, False, gives=gives)
    floats = x / np.float32(255)
    ops.add(name, floats, size, False, gives=rows @ floats @ columns.T)
    ops.check(compile_graph)


def test_losses(compile_graph):
    ops, x, y, one = Ops(), sample(4, 3), sample(4, 3, seed=1), np.array(1.0)
    p, q = sigmoid(x), sigmoid(y)
    formulas = [
        ("mse_loss", x, y, [1], lambda x: np.mean((x - y) ** 2)),
        ("huber_loss", x, y, [2, 0.5], lambda x: np.where(abs(x - y) < 0.5, (x - y) ** 2, abs(x - y) - 0.25).sum() / 2),
        ("soft_margin_loss", x, y, [1], lambda x: np.log1p(np.exp(-x * y)).mean()),
        ("binary_cross_entropy", p, q, [None, 1], lambda p: -np.mean(q * np.log(p) + (1 - q) * np.log1p(-p))),
    ]
    for name, prediction, target, options, formula in formulas:
        ops.add(name, prediction, target, *options, gives=formula(prediction))
        ops.add(f"{name}_backward", one, prediction, target, *options, gives=gradients(formula, one, prediction))

    classes, weights, kept = np.array([2, -100, 0, 2]), np.array([0.5, 1, 2]), [0, 2, 3]

    def likelihood(x):
        return -np.average(x[kept, classes[kept]], weights=weights[classes[kept]])

    logs = np.log(softmax(x))
    expected = 0.75 * likelihood(logs) - 0.25 / 3 * np.sum(logs[kept] * weights) / 4.5
    ops.add("cross_entropy_loss", x, classes, weights, 1, -100, 0.25, gives=expected)
    ops.add("nll_loss_backward", one, x, classes, weights, 1, -100, np.array(4.5), gives=gradients(likelihood, one, x))
    ops.check(compile_graph)


def test_ctc_sums_over_every_path(compile_graph):
    ops, x, targets, times, counts = Ops(), sample(4, 2, 3), np.array([[1, 1], [2, 0]]), [4, 3], [2, 1]

    def losses(x):
        totals = np.zeros(2)
        for n in range(2):
            for path in itertools.product(range(3), repeat=times[n]):
                if [c for c, _ in itertools.groupby(path) if c] == list(targets[n, : counts[n]]):
                    totals[n] += softmax(x)[range(times[n]), n, path].prod()
        return -np.log(totals)

    logs, seed = np.log(softmax(x)), sample(2)
    ops.add("ctc_loss", logs, np.array([1, 1, 2]), np.array(times), np.array(counts), gives=np.mean(losses(x) / counts))
    ops.add("_ctc_loss", logs, targets, times, counts, gives=losses(x), saves="paths")
    ops.add(
        "_ctc_loss_backward", seed, logs, targets, times, counts, "y1", "paths", 0, gives=gradients(losses, seed, x)
    )
    compile_graph(ops.text()).check([ops.inputs], [ops.expected])


def test_attention_gradient_with_shared_heads(compile_graph):
    ops, query, seed = Ops(), sample(1, 4, 3, 2), sample(1, 4, 3, 2, seed=1)
    key, value, attend = sample(1, 2, 3, 2), sample(1, 2, 3, 2, seed=1), partial(attention, is_causal=True)
    saved = attend(query, key, value), np.log(np.exp(attention_scores(query, key, is_causal=True)).sum(3))
    name = "_scaled_dot_product_flash_attention_for_cpu"
    ops.add(name, query, key, value, 0.0, True, gives=saved)
    expected = gradients(attend, seed, query, key, value)
    ops.add(f"{name}_backward", seed, query, key, value, *saved, 0.0, True, gives=expected)
    ops.check(compile_graph)


def test_embedding_bags(compile_graph):
    ops, table, seed = Ops(), sample(5, 3), sample(3, 3)
    rows, offsets = np.array([4, 1, 1, 0, 2]), np.array([0, 3, 3])
    owners, sizes = np.array([0, 0, 0, 2, 2]), np.array([3, 0, 2])
    winners = np.stack([rows[table[rows[:3]].argmax(0)], np.zeros(3, int), rows[3 + table[rows[3:]].argmax(0)]])
    for mode, combine in enumerate((np.sum, np.mean, np.max)):

        def bags(table, combine=combine):
            return np.stack([combine(table[rows[:3]], 0), np.zeros(3), combine(table[rows[3:]], 0)])

        saved = owners, sizes, winners if mode == 2 else sizes
        ops.add("_embedding_bag", table, rows, offsets, False, mode, gives=[bags(table), *saved])
        expected = gradients(bags, seed, table)
        ops.add("_embedding_bag_backward", seed, rows, offsets, *saved, 5, False, mode, False, None, gives=expected)
    model = compile_graph(ops.text())
    model.check([ops.inputs], [ops.expected])
    assert "offsets must start at 0 and never fall" in model.refusal(ops.inputs | {"x2": np.array([0, 3, 2])})


def test_recurrent_layers_of_free_length(compile_graph):
    def layer(name, gates):
        shapes = (gates * 2, 3), (gates * 2, 2), (gates * 2,), (gates * 2,)
        return {f"{name}{k}": random_tensor(*shape, seed=k + ord(name)) for k, shape in enumerate(shapes)}

    def gru(x, hidden, w, u, b, c):
        for step in x:
            given, held = np.split(step @ w.T + b, 3, 1), np.split(hidden @ u.T + c, 3, 1)
            keep = sigmoid(given[1] + held[1])
            hidden = keep * hidden + (1 - keep) * np.tanh(given[2] + sigmoid(given[0] + held[0]) * held[2])
            yield hidden

    def expected(x):
        ahead = np.stack(list(gru(x, state[0], *forward.values())))
        behind = np.stack(list(gru(x[::-1], state[1], *backward.values())))
        both = np.concatenate([ahead, behind[::-1]], 2)
        y, hidden, cell = lstm(x, state[0], state[0], *memory.values())
        return y, hidden[None], cell[None], both, np.stack([ahead[-1], behind[-1]])

    state, memory, forward, backward = random_tensor(2, 2, 2), layer("l", 4), layer("f", 3), layer("r", 3)
    weights = {"two": state, "one": state[:1]} | memory | forward | backward
    text = graph(
        {"x": "f32[length, 2, 3]"},
        "lstm x, [one, one], [l0, l1, l2, l3], true, 1, 0.0, false, false, false",
        "gru x, two, [f0, f1, f2, f3, r0, r1, r2, r3], true, 1, 0.0, false, true, false",
        weights=types_of(weights),
    )
    compile_graph(text, weights).check([{"x": random_tensor(n, 2, 3)} for n in (1, 6)], expected)


def lstm(x, hidden, cell, w, u, b, c):
    outputs = []
    for step in x:
        admit, keep, candidate, emit = np.split(step @ w.T + b + hidden @ u.T + c, 4, 1)
        cell = sigmoid(keep) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = sigmoid(emit) * np.tanh(cell)
        outputs.append(hidden)
    return np.stack(outputs), hidden, cell


def test_lstm_gradients(compile_graph):
    ops, x, hidden, cell, seed = Ops(), sample(3, 4, 2), sample(4, 5), sample(4, 5, seed=1), sample(4, 5, seed=2)
    weights = sample(20, 2), sample(20, 5), sample(20), sample(20, seed=1)
    y, *last = lstm(x, hidden, cell, *weights)
    expected = gradients(lambda x, *rest: lstm(x, *rest[4:], *rest[:4])[1], seed, x, *weights, hidden, cell)
    saved, options = (x, *weights, hidden, cell, y, *last), (False, 2, 5, 1, True, True, False, [], False)
    ops.add("mkldnn_rnn_layer_backward", *saved, None, seed, None, *options, np.zeros(0, np.uint8), gives=expected)
    ops.check(compile_graph)


def test_packed_sequences(compile_graph):
    text = """
        inputs: {x: "f32[3, 2, 2]", lengths: "i64[2]", h: "f32[1, 2, 2]", w: "f32[8, 2]"}
        nodes:
          - {name: [data, sizes], target: aten._pack_padded_sequence, args: [x, lengths, false]}
          - name: [y, hidden, cell]
            target: aten.lstm.data
            args: [data, sizes, [h, h], [w, w], false, 1, 0.0, false, false]
          - {name: padded, target: aten._pad_packed_sequence, args: [y, sizes, false, 7.0, -1]}
        outputs: [data, hidden, padded]
    """
    x, h, w, lengths = random_tensor(3, 2, 2), random_tensor(1, 2, 2), random_tensor(8, 2), np.array([3, 1])
    y = lstm(x, h[0], h[0], w, w, 0, 0)[0]
    running = np.arange(3)[:, None] < lengths
    expected = x[running], y[lengths - 1, [0, 1]][None], np.where(running[..., None], y, np.float32(7)), lengths
    compile_graph(text).check([{"x": x, "lengths": lengths, "h": h, "w": w}], [expected])


AUTOCAST = """
    inputs:
      x: f32[2, 3]
    nodes:
      - name: results
        target: wrap_with_autocast
        args: [DEVICE, bf16, true, false]
        body:
          nodes:
            - {name: product, target: aten.linear, args: [x, x]}
            - {name: power, target: aten.exp, args: [product]}
            - name: exact
              target: wrap_with_autocast
              args: [DEVICE, bf16, false, false]
              body: {nodes: [{name: y, target: aten.linear, args: [x, x]}], outputs: [y]}
          outputs: [product, power, exact]
      - {name: after, target: aten.linear, args: [x, x]}
    outputs: [results, after]
"""


@pytest.mark.parametrize(("device", "power_type"), [("cpu", BFLOAT16), ("cuda", np.float32)])
def test_autocast_follows_the_lists_of_its_device(compile_graph, device, power_type):
    x = random_tensor(2, 3)
    rounded = from_bfloat16(to_bfloat16(x))
    product = to_bfloat16(rounded @ rounded.T)
    power = np.exp(from_bfloat16(product))
    expected = product, to_bfloat16(power) if power_type == BFLOAT16 else power, x @ x.T, x @ x.T
    compile_graph(AUTOCAST.replace("DEVICE", device)).check([{"x": x}], [expected])


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("conv_transpose1d", [sample(1, 2, 3), sample(2, 2, 3), None, 2, 0, 2], "output_padding must be smaller"),
        ("upsample_linear1d", [np.ones((1, 1, 2), np.uint8), [3], False], "only nearest-neighbour"),
        ("mse_loss", [sample(2), sample(2), 3], "the reduction must be 0"),
        ("pixel_shuffle", [sample(6, 2, 2), 2], "the number of channels, 6, is not a multiple of 4"),
    ],
)
def test_bad_arguments_are_refused(tmp_path, target, arguments, message):
    ops = Ops()
    ops.add(target, *arguments, gives=[])
    assert message in fxc("compile", write_graph(tmp_path, ops.text()), "-o", tmp_path / "model.so", status=1).stderr
