"""vmap, jvp, associative scans, _foreach ops and the wrappers that an export leaves around a graph."""

import numpy as np
import pytest
from graphs import graph
from harness import fxc, random_tensor, write_graph


def opened(size, randomness="error"):
    return {"target": "functorch._vmap_increment_nesting", "args": [size, randomness]}


CLOSED = {"target": "functorch._vmap_decrement_nesting"}
JVP = {"target": "functorch._jvp_increment_nesting"}
JVP_CLOSED = {"target": "functorch._jvp_decrement_nesting"}


def test_nested_vmaps_batch_products_views_writes_and_indices(compile_graph):
    text = graph(
        {"x": "f32[4, n]", "w": "f32[4, 3]", "at": "i64[2]"},
        opened("n"),
        "column = functorch._add_batch_dim x, 1, 1",
        "product = matmul column, w",
        "sorted, order = sort product",
        "sums = cumsum sorted, 0",
        "tail = slice column, 0, 2",
        "doubled = mul_ tail, 2",
        opened(2),
        "place = functorch._add_batch_dim at, 0, 2",
        "picked = index sums, [place]",
        "shifted = sub column, picked",
        "inner = functorch._remove_batch_dim shifted, 2, 2, 1",
        CLOSED,
        "y = functorch._remove_batch_dim inner, 1, n, -1",
        "same = functorch._remove_batch_dim at, 1, n, 0",
        CLOSED,
        outputs=["y", "same"],
        symbols={"n": {"min": 0}},
    )

    def reference(x, w, at):
        picked = np.sort(x.T @ w).cumsum(1)[:, at].T
        x[2:] *= 2
        return {"output_0": x[:, None] - picked, "output_1": np.tile(at, (x.shape[1], 1)), "x": x}

    model = compile_graph(text)
    model.check(
        [{"x": random_tensor(4, n), "w": random_tensor(4, 3), "at": np.array([2, -3])} for n in (5, 0)], reference
    )
    assert " loop" not in model.emit("ir")
    assert "out of range" in model.refusal({"x": random_tensor(4, 2), "w": random_tensor(4, 3), "at": np.array([0, 3])})


def test_examples_that_cannot_run_at_once_run_in_turn(compile_graph):
    branch = {
        "name": "y",
        "target": "cond",
        "args": ["positive", "row"],
        "then": "{inputs: [a], nodes: [{name: b, target: aten.exp, args: [a]}], outputs: [b]}",
        "else": "{inputs: [a], nodes: [{name: b, target: aten.flip, args: [a, [0]]}], outputs: [b]}",
    }
    text = graph(
        {"x": "f32[4, 3]"},
        opened(4, "different"),
        "row = functorch._add_batch_dim x, 0, 1",
        "total = sum row",
        "positive = gt total, 0",
        branch,
        "noise = rand [2]",
        "ys = functorch._remove_batch_dim y, 1, 4, 0",
        "noises = functorch._remove_batch_dim noise, 1, 4, 0",
        CLOSED,
        outputs=["ys", "noises"],
    )
    model, x = compile_graph(text), random_tensor(4, 3) + np.float32([[3], [-3], [-3], [3]])
    for device in model.devices:
        (results,) = model.run([{"x": x}], device)
        np.testing.assert_allclose(results["output_0"], np.where(x.sum(1)[:, None] > 0, np.exp(x), x[:, ::-1]), 1e-5)
        assert len(set(results["output_1"].flat)) == 8


def test_tangents_are_the_differences_of_the_primals(compile_graph):
    unary = "tanh sigmoid silu gelu sin erf abs relu expm1 atan softplus".split()
    steps = [f"{op} dual" for op in unary] + [
        "softmax dual, 1",
        "cumprod dual, 1",
        "layer_norm dual, [4]",
        "atan2 dual, w",
        "matmul dual, dual",
        "amax dual, 0, True",
        "msort dual",
    ]
    loop = {
        "name": ["looped"],
        "target": "repeat",
        "args": ["n", "dual"],
        "body": "{inputs: [k, h], nodes: [{name: g, target: aten.mul, args: [h, dual]}], outputs: [g]}",
    }
    text = graph(
        {"x": "f64[4, 4]", "v": "f64[4, 4]", "w": "f64[4, 4]", "counted": "f32[n]"},
        JVP,
        "dual = functorch._make_dual x, v",
        *[f"y{k} = {step}" for k, step in enumerate(steps)],
        loop,
        f"all = cat [looped, {', '.join(f'y{k}' for k in range(len(steps)))}]",
        "primal, tangent = functorch._unpack_dual all",
        "fixed = detach dual",
        "half = mul fixed, dual",
        "square, of_half = functorch._unpack_dual half",
        JVP_CLOSED,
        outputs=["primal", "tangent", "of_half"],
    )
    model, step = compile_graph(text, devices=["cpu"]), 1e-6
    x, v, w = (random_tensor(4, 4, dtype=np.float64, seed=seed) for seed in range(3))
    below, at, above = model.run(
        [{"x": x + k * step * v, "v": v, "w": w, "counted": random_tensor(3)} for k in (-1, 0, 1)]
    )
    np.testing.assert_allclose(at["output_1"], (above["output_0"] - below["output_0"]) / (2 * step), 1e-5, 1e-6)
    np.testing.assert_allclose(at["output_2"], x * v)


def test_tangents_at_kinks_and_in_saturation_are_pytorchs(compile_graph):
    text = graph(
        {"x": "f32[4]", "v": "f32[4]"},
        JVP,
        "dual = functorch._make_dual x, v",
        "a = relu dual",
        "b = clamp dual, 0, 1",
        "c = sigmoid dual",
        "all = stack [a, b, c]",
        "primal, tangent = functorch._unpack_dual all",
        JVP_CLOSED,
        outputs="tangent",
    )
    expected = np.float32([[0, 0, 0, 4], [4, 0, 0, 0], [1, 0, 0, 0]])
    compile_graph(text).check([{"x": np.float32([0, -88, -200, 200]), "v": np.full(4, 4, np.float32)}], [expected])


def test_smooth_functions_keep_their_slopes_at_zero(compile_graph):
    slopes = {
        "erfinv dual": np.sqrt(np.pi) / 2,
        "special_ndtri half": np.sqrt(2 * np.pi),
        "special_i1 dual": 0.5,
        "xlogy dual, 3": np.log(3),
        "xlogy dual, 0": 0,
        "special_xlog1py dual, 3": np.log(4),
        "mish far": 1,
        "linalg_vector_norm rows, 3, [1]": 0,
    }
    text = graph(
        {"x": "f32[2]", "v": "f32[2]"},
        JVP,
        "dual = functorch._make_dual x, v",
        "half = add dual, 0.5",
        "far = add dual, 200",
        "rows = expand dual, [2, 2]",
        *[f"y{k} = {step}" for k, step in enumerate(slopes)],
        f"all = stack [{', '.join(f'y{k}' for k in range(len(slopes)))}]",
        "primal, tangent = functorch._unpack_dual all",
        JVP_CLOSED,
        outputs="tangent",
    )
    inputs = {"x": np.float32([0, -0.0]), "v": np.float32([1, 2])}
    compile_graph(text, devices=["cpu"]).check([inputs], [np.float32(np.outer([*slopes.values()], inputs["v"]))])


def test_tangents_of_complex_functions_on_the_axes(compile_graph):
    names = ["exp", "sqrt", "sinh", "cos"]
    text = graph(
        {"z": "c128[4]", "v": "c128[4]"},
        JVP,
        "dual = functorch._make_dual z, v",
        *[f"of_{name} = {name} dual" for name in names],
        f"all = stack [{', '.join(f'of_{name}' for name in names)}]",
        "primal, tangent = functorch._unpack_dual all",
        JVP_CLOSED,
        outputs="tangent",
    )
    z, v = np.array([2, 2j, -2j, -1 + 1j]), np.full(4, 1 + 2j)
    slopes = np.stack([np.exp(z), 0.5 / np.sqrt(z), np.cosh(z), -np.sin(z)])
    compile_graph(text, devices=["cpu"]).check([{"z": z, "v": v}], [slopes * v])


def test_an_associative_scan_of_a_free_length_feeds_list_ops(compile_graph):
    text = """
        inputs: {a: "f32[n, 3]", b: "f32[n, 3]", factors: "f32[2]"}
        nodes:
          - name: [p, h]
            target: associative_scan
            args: [[a, b], []]
            body:
              inputs: [a0, b0, a1, b1]
              nodes:
                - {name: gain, target: aten.mul, args: [a0, a1]}
                - {name: state, target: aten.addcmul, args: [b1, b0, a1]}
              outputs: [gain, state]
          - {target: aten.promote_types, args: [f32, i64]}
          - {target: aten._foreach_addcmul_.Tensor, args: [[p, h], [a, b], [b, b], factors]}
          - {target: aten._foreach_maximum_.ScalarList, kwargs: {scalars: [-1, 0], self: [p, h]}}
          - name: [norms]
            target: hints_wrapper
            args: [[p, h], []]
            body:
              inputs: [u, v]
              nodes:
                - {name: each, target: aten._foreach_norm.Scalar, args: [[u, v], 1]}
                - {name: both, target: aten.stack, args: [each]}
              outputs: [both]
          - {name: alike, target: aten.is_same_size, args: [a, h]}
        outputs: [p, h, norms, alike]
    """

    def reference(a, b, factors):
        h = b.copy()
        for t in range(1, len(h)):
            h[t] += h[t - 1] * a[t]
        p, h = np.maximum(a.cumprod(0) + factors[0] * a * b, -1), np.maximum(h + factors[1] * b * b, 0)
        return p, h, np.stack([abs(p).sum(), abs(h).sum()]), np.True_

    sets = [
        {"a": random_tensor(n, 3), "b": random_tensor(n, 3, seed=1), "factors": random_tensor(2)} for n in (1, 8, 9)
    ]
    compile_graph(text).check(sets, reference)


BATCHED = [opened(3), "one = functorch._add_batch_dim x, 0, 1"]
DUAL = [JVP, "dual = functorch._make_dual x, x"]
UNPACKED = ["p, t = functorch._unpack_dual y", JVP_CLOSED]


@pytest.mark.parametrize(
    "steps, words",
    [
        ([*BATCHED, "y = add_ x, one", CLOSED], "to a tensor that they share"),
        ([*BATCHED, "y = item one", CLOSED], "differs between the examples"),
        (BATCHED, "ends its graph within a vmap"),
        ([CLOSED], "not the innermost open one"),
        (BATCHED[1:], "no vmap of level 1 is open"),
        (
            [*DUAL, "bits = view.dtype dual, i32", "odd = bitwise_or bits, 1", "y = view.dtype odd, f32", *UNPACKED],
            "forward derivative of 'odd'",
        ),
        ([*DUAL, "a = diag dual", "q, y = linalg_qr a", *UNPACKED], "(aten.linalg_qr), which is not supported"),
        (["y = _foreach_add [x, x], [x]"], "differ in length, 2 and 1"),
    ],
)
def test_what_has_no_meaning_is_refused(tmp_path, steps, words):
    source = write_graph(tmp_path, graph({"x": "f32[3]"}, *steps, outputs="x"))
    assert words in fxc("compile", source, "--emit", "ir", "-o", "-", status=1).stderr
