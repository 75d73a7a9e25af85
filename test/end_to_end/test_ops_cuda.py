"""The ops that only a trace on a GPU holds, with the saved values of CUDA's kernels."""

import numpy as np
from graphs import graph, typed
from harness import fxc, random_tensor, random_tensors, write_graph


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gradient_of(function, x):
    """Of a scalar function, by central differences in f64."""
    steps = 1e-6 * np.eye(x.size).reshape(x.size, *x.shape)
    return np.array([function(x + step) - function(x - step) for step in steps]).reshape(x.shape) / 2e-6


def lstm(gates, memory):
    admit, forget, proposal, emit = np.split(gates, 4, 1)
    saved = [sigmoid(admit), sigmoid(forget), np.tanh(proposal), sigmoid(emit)]
    memory = saved[1] * memory + saved[0] * saved[2]
    return saved[3] * np.tanh(memory), memory, np.hstack(saved)


def gru(from_input, from_hidden, hidden):
    x, h = np.split(from_input, 3, 1), np.split(from_hidden, 3, 1)
    reset, update = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
    candidate = np.tanh(x[2] + reset * h[2])
    return candidate + update * (hidden - candidate), np.hstack([reset, update, candidate, hidden, h[2]])


def test_fused_cells(compile_graph):
    shapes = {"a": [3, 8], "b": [3, 8], "bias": [8], "c": [3, 6], "d": [3, 6], "e": [6], "h": [3, 2], "g": [3, 2]}
    text = graph(
        typed("f32", shapes),
        "hy, cy, kept = _thnn_fused_lstm_cell a, b, h, bias, bias",
        "of_gates, of_memory, of_bias = _thnn_fused_lstm_cell_backward_impl g, h, h, cy, kept, true",
        "ny, held = _thnn_fused_gru_cell c, d, h, null, e",
        "of_c, of_d, of_h, of_first, of_e = _thnn_fused_gru_cell_backward g, held, true",
        outputs="hy, cy, kept, of_gates, of_memory, of_bias, ny, held, of_c, of_d, of_h, of_first, of_e",
    )

    def expected(**given):
        a, b, bias, c, d, e, h, g = (given[name].astype(float) for name in shapes)
        gates, d = a + b + 2 * bias, d + e

        def loss(gates, memory):
            return sum((y * w).sum() for y, w in zip(lstm(gates, memory), (g, h), strict=False))

        of_gates = gradient_of(lambda x: loss(x, h), gates)
        of_c = gradient_of(lambda x: (gru(x, d, h)[0] * g).sum(), c)
        of_d = gradient_of(lambda x: (gru(c, x, h)[0] * g).sum(), d)
        of_h = gradient_of(lambda x: (gru(c, d, x)[0] * g).sum(), h)
        of_lstm = [of_gates, gradient_of(lambda x: loss(gates, x), h), of_gates.sum(0)]
        return [*lstm(gates, h), *of_lstm, *gru(c, d, h), of_c, of_d, of_h, of_c.sum(0), of_d.sum(0)]

    compile_graph(text).check([random_tensors("f32", shapes)], expected)


def test_cudnn_s_names(compile_graph):
    shapes = {"x": [2, 3, 2, 2], "g": [2, 3, 2, 2], "w": [3], "mean": [3], "filter": [3, 3, 1, 1], "theta": [2, 2, 3]}
    shapes |= {"steps": [2, 1, 2], "h": [1, 1, 2], "wi": [2, 2], "wh": [2, 2]}
    tuning = "[1, 1], [1, 1], 1, false, false, true"
    text = graph(
        typed("f32", shapes) | {"half": "f16[4, 4]"},
        "y, centre, inverse, reserve = cudnn_batch_norm x, w, w, null, null, true, 0.1, 0.5",
        "of_x, of_w, of_bias = cudnn_batch_norm_backward x, g, w, null, null, centre, inverse, 0.5, reserve",
        "variance = mul w, w",
        {
            "name": ["frozen", "used_mean", "used_inverse"],
            "target": "aten._native_batch_norm_legit_no_training",
            "args": "[x, null, null, mean, variance, 0.1, 0.5]",
            "type": ['"f32[2, 3, 2, 2]"', '"f32[3]"', '"f32[3]"'],
        },
        f"mixed = cudnn_convolution x, filter, [0, 0], {tuning}",
        f"back = cudnn_convolution_transpose x, filter, [0, 0], [0, 0], {tuning}",
        "fused = cudnn_convolution_add_relu x, filter, g, 2, w, [1, 1], [0, 0], [1, 1], 1",
        "grid = cudnn_affine_grid_generator theta, 2, 3, 2, 2",
        "corners = mul grid, 0",
        "sampled = cudnn_grid_sampler x, corners",
        "ran, last, cy, room, flat = _cudnn_rnn steps, [wi, wh], 2, wi, h, null, 1, 2, 0, 1, false, 0.0, false, false, "
        "[], null",
        "wide = mm.dtype half, half, f32",
        "biased = addmm.dtype wide, half, half, f32; beta: 2",
        outputs="y, of_x, of_w, of_bias, used_mean, used_inverse, mixed, back, fused, grid, sampled, ran, biased",
    )

    def expected(x, g, w, mean, filter, theta, steps, h, wi, wh, half):
        x, axes, gain = x.astype(float), (0, 2, 3), w[:, None, None]

        def normal(x):
            return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 0.5)

        norm = [normal(x) * gain + gain, gradient_of(lambda x: (normal(x) * gain * g).sum(), x)]
        norm += [(normal(x) * g).sum(axes), g.sum(axes), mean, 1 / np.sqrt(w * w + 0.5)]
        mixed, back = (np.einsum(f"{order},nihw->nohw", filter[..., 0, 0], x) for order in ("oi", "io"))
        grid = np.einsum("hwk,nik->nhwi", [[[u, v, 1.0] for u in (-1, 1)] for v in (-1, 1)], theta)
        first = np.tanh(steps[0] @ wi.T + h[0] @ wh.T)
        ran = np.stack([first, np.tanh(steps[1] @ wi.T + first @ wh.T)])
        sampled, square = np.broadcast_to(x.mean((2, 3), keepdims=True), x.shape), half.astype(float) @ half
        return [*norm, mixed, back, np.maximum(mixed + 2 * g + gain, 0), grid, sampled, ran, 3 * square]

    compile_graph(text).check(
        [random_tensors("f32", shapes) | {"half": random_tensor(4, 4, dtype=np.float16)}], expected
    )


def test_a_product_is_only_ever_widened_to_f32(tmp_path):
    source = write_graph(tmp_path, graph({"x": "f32[2, 2]"}, "mm.dtype x, x, f16"))
    refusal = fxc("compile", source, "--emit", "ir", "-o", "-", status=1).stderr
    assert "out_dtype must be the factors' type, or f32 for f16 and bf16; got f16 for f32" in refusal


def test_draws_from_a_given_position_need_no_state(compile_graph):
    draw = {"target": "fxc.draw_from", "args": ["position"]}
    text = graph(
        {"position": "i64[]", "x": "f32[64]"},
        draw,
        "first = rand [8]",
        "second = rand [8]",
        "y, mask = _fused_dropout x, 0.25",
        "again = _masked_scale x, mask, 4.0",
        outputs="first, second, y, again",
    )
    model, x = compile_graph(text), np.ones(64, np.float32)
    for device in model.devices:
        one, same, later = model.run([{"position": np.array(k), "x": x} for k in (5, 5, 13)], device)
        assert len(one) == 4 and len({*one["output_0"], *one["output_1"]}) == 16
        assert one["output_0"].tolist() == same["output_0"].tolist()
        assert one["output_1"].tolist() == later["output_0"].tolist()
        assert one["output_2"].tolist() == one["output_3"].tolist()
        assert set(one["output_2"]) == {0, 4} and np.count_nonzero(one["output_2"]) < 32


def attend(q, k, v, bias):
    """The output and the log-sum-exp."""
    scores = np.exp(q @ k.swapaxes(2, 3) / 2 + bias)
    return scores / scores.sum(3, keepdims=True) @ v, np.log(scores.sum(3))


def test_attention_kernels(compile_graph):
    shapes = {"q": [1, 2, 3, 4], "k": [1, 2, 5, 4], "v": [1, 2, 5, 4], "bias": [1, 1, 3, 5], "g": [1, 2, 3, 4]}
    op = "_scaled_dot_product_{}_attention"
    flash, efficient, cudnn = (op.format(kernel) for kernel in ("flash", "efficient", "cudnn"))
    text = graph(
        typed("f32", shapes),
        f"fy, fl, f2, f3, f4, f5, f6, f7, f8 = {flash} q, k, v, 0.0, true",
        f"fq, fk, fv = {flash}_backward g, q, k, v, fy, fl, f2, f3, f4, f5, 0.0, true, f6, f7",
        f"ey, el, e2, e3 = {efficient} q, k, v, bias, true, 0.0, true",
        f"eq, ek, ev, eb = {efficient}_backward g, q, k, v, bias, ey, el, e2, e3, 0.0, [true, true, true, true], true",
        f"cy, cl, c2, c3, c4, c5, c6, c7, c8 = {cudnn} q, k, v, bias, true",
        f"cq, ck, cv = {cudnn}_backward g, q, k, v, cy, cl, c6, c7, bias, c2, c3, c4, c5, 0.0, false",
        outputs="fy, fl, fq, fk, fv, ey, el, eq, ek, ev, eb, cy, cl, cq, ck, cv",
    )

    def expected(g, **operands):
        def kernel(mask, names):
            given = {name: x.astype(float) for name, x in operands.items()} | {"bias": mask}

            def of(name):
                return gradient_of(lambda x: (attend(**given | {name: x})[0] * g).sum(), given[name])

            return [*attend(**given), *map(of, names)]

        bias, hidden = operands["bias"].astype(float), np.full((3, 5), -np.inf)
        second, third = kernel(bias + np.triu(hidden, 1), [*"qkv", "bias"]), kernel(bias, "qkv")
        second[1] = np.pad(second[1], [(0, 0), (0, 0), (0, 29)], constant_values=np.inf)
        third[1] = third[1][..., None]
        return [*kernel(np.triu(hidden, 3), "qkv"), *second, *third]

    compile_graph(text).check([random_tensors("f32", shapes)], expected)


def test_inner_attention_ops(compile_graph):
    shapes = {"q": [1, 3, 2, 4], "k": [1, 5, 2, 4], "v": [1, 5, 2, 4], "bias": [1, 2, 3, 5], "g": [1, 3, 2, 4]}
    window, lengths = "window_size_left: 1, window_size_right: 1", "null, null, 3, 5"
    text = graph(
        typed("f32", shapes),
        f"fy, fl, f2, f3, f4 = _flash_attention_forward q, k, v, {lengths}, 0.0, false, false; {window}",
        f"fq, fk, fv = _flash_attention_backward g, q, k, v, fy, fl, {lengths}, 0.0, false, f2, f3; {window}",
        "ey, el, e2, e3, e4, e5 = _efficient_attention_forward q, k, v, bias, null, null, null, null, 0.0, 2, true",
        f"eq, ek, ev, eb = _efficient_attention_backward g, q, k, v, bias, ey, {lengths}, el, 0.0, e2, e3, 2, true",
        f"py, pl, p2, p3, p4 = _flash_attention_forward q, k, v, {lengths}, 0.0, false, false; window_size_left: 0",
        outputs="fy, fq, fk, fv, ey, eq, ek, ev, eb, py",
    )

    def expected(g, bias, **operands):
        def output(q, k, v, bias):
            return attend(*(x.swapaxes(1, 2) for x in (q, k, v)), bias)[0].swapaxes(1, 2)

        def kernel(mask, names):
            given = {name: x.astype(float) for name, x in operands.items()} | {"bias": mask}

            def of(name):
                return gradient_of(lambda x: (output(**given | {name: x}) * g).sum(), given[name])

            return [output(**given), *map(of, names)]

        hidden = np.full((3, 5), -np.inf)
        banded = kernel(np.tril(hidden, 0) + np.triu(hidden, 4), "qkv")
        return [*banded, *kernel(bias + np.triu(hidden, 3), [*"qkv", "bias"]), *kernel(np.tril(hidden, 1), "")]

    compile_graph(text).check([random_tensors("f32", shapes)], expected)


def test_attention_s_dropout_is_drawn_again_from_its_own_seed_alone(compile_graph):
    """With the identity for values and gradient, the output is the weights, and the values' gradient is their
    transpose."""
    op = "_scaled_dot_product_efficient_attention"
    text = graph(
        typed("f32", {"q": [1, 1, 16, 16], "eye": [1, 1, 16, 16]}) | {"stray": "i64[]"},
        f"y, normalizer, seed, offset = {op} q, q, eye, null, true, 0.25",
        "given = add offset, stray",
        f"dq, dk, dv, db = {op}_backward eye, q, q, eye, null, y, normalizer, seed, given, 0.25, [1, 1, 1, 0]",
        outputs="y, dv",
    )
    inputs = {"q": np.zeros((1, 1, 16, 16), np.float32), "eye": np.eye(16, dtype=np.float32)[None, None]}
    model = compile_graph(text)
    for device in model.devices:
        first, second = model.run([inputs | {"stray": np.array(0)}] * 2, device)
        weights = first["output_0"]
        assert 150 < np.count_nonzero(weights) < 230 and not np.array_equal(weights, second["output_0"])
        np.testing.assert_allclose(weights[weights > 0], 1 / 12, 1e-5)
        np.testing.assert_allclose(first["output_1"], weights.swapaxes(2, 3), 1e-5)
        assert "not drawn by fxc" in model.refusal(inputs | {"stray": np.array(1)}, device)
