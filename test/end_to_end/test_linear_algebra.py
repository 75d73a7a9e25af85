"""Blocked factorizations, spectra and the matrix exponential. Free sizes let one library meet every kind of matrix."""

import numpy as np
import pytest
from graphs import graph
from harness import assert_close, random_tensor

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FREE = {"b": {"min": 0}, "m": {"min": 0}, "n": {"min": 0}}


def mT(x):
    return x.swapaxes(-1, -2)


def results(model, name, matrices, device):
    runs = model.run([{name: x} for x in matrices], device, checking=True)
    return [[run[f"output_{k}"] for k in range(len(run))] for run in runs]


def hard_matrices(m, n, dtype):
    """Random, zero, of rank one, with equal values, graded either way, near overflow and subnormal."""
    x, limits = random_tensor(m, n, dtype=np.float64), np.finfo(dtype)
    grades = np.logspace(0, -12, n)
    kinds = [x, 0 * x, np.ones((m, n)), np.eye(m, n), x * grades, x * grades[::-1], np.eye(m, n, 1)]
    return np.stack([*kinds, x * (limits.max / 64), x * (limits.tiny / 4)]).astype(dtype)


def assert_spectrum(x, left, values, right, expected):
    """Each matrix to a few roundings of its own size."""
    rounding = 40 * np.finfo(x.dtype).eps * max(1, values.shape[-1] / 8)
    size = np.abs(x).max((1, 2), initial=np.finfo(x.dtype).tiny).astype(np.float64)[:, None]
    assert_close(values / size, expected / size, rounding, rounding)
    for vectors in (left, right):
        identity = np.broadcast_to(np.eye(vectors.shape[-1]), (len(x), *2 * vectors.shape[-1:]))
        assert_close(mT(vectors) @ vectors, identity, 0, rounding)
    count = values.shape[-1]
    product = left[..., :count] * (values / size)[:, None] @ mT(right[..., :count])
    assert_close(product, x / size[:, None], rounding, rounding)


def test_singular_values_of_any_shape(compile_graph):
    model = compile_graph(graph({"x": "f32[b, m, n]"}, "u, s, vh = linalg_svd x", symbols=FREE))
    small = [hard_matrices(m, n, np.float32) for m, n in [(5, 4), (2, 3)]]
    others = [hard_matrices(m, n, np.float32) for m, n in [(1, 1), (2, 2), (35, 41), (40, 3)]]
    empty = [np.zeros(shape, np.float32) for shape in [(0, 3, 3), (2, 0, 3), (2, 3, 0)]]
    for device, matrices in [("cpu", small + others + empty), ("cuda", small)]:
        for x, (u, s, vh) in zip(matrices, results(model, "x", matrices, device), strict=True):
            assert_spectrum(x, u, s, mT(vh), np.linalg.svd(x.astype(np.float64), compute_uv=False))

    x = np.array([[[1, 2, 3], [4, 5, 6], [7, 8, 10]], [[1, 0, 0], [np.inf, 1, 0], [0, 0, 1]]], np.float32)
    u, s, _ = results(model, "x", [x], "cpu")[0]
    assert_close(u[0], np.linalg.svd(x[0])[0])  # with LAPACK's signs
    assert np.isnan(s[1]).all()
    x[1, 1, 0] = np.nan
    assert "holds a NaN" in model.refusal({"x": x})


def test_symmetric_eigenvalues(compile_graph):
    model = compile_graph(graph({"x": "f64[b, n, n]"}, "w, v = linalg_eigh x, 'U'", symbols={k: FREE[k] for k in "bn"}))
    close_pairs = np.diag(np.abs(np.arange(-10.0, 11))) + np.eye(21, k=1)  # Wilkinson's
    matrices = [hard_matrices(n, n, np.float64) for n in (4, 1, 2, 34)] + [close_pairs[None], np.zeros((2, 0, 0))]
    for device, given in [("cpu", matrices), ("cuda", matrices[:1])]:
        spoilt = [np.where(np.tri(x.shape[-1], k=-1, dtype=bool), np.nan, x) for x in given]
        for x, (w, v) in zip(given, results(model, "x", spoilt, device), strict=True):
            x = np.triu(x) + mT(np.triu(x, 1))
            assert_spectrum(x, v, w, v, np.linalg.eigvalsh(x))


def test_what_rests_on_a_spectrum(compile_graph):
    """The pseudoinverse is of wide matrices, and the others of tall ones, which start with a QR factorization."""
    x = np.stack([random_tensor(3, 5), np.outer([1, 2, -1], [1, 0, 2, 0, 4])]).astype(np.float32)
    norms = [f"linalg_matrix_norm t, {order}" for order in ("'nuc'", -2)]
    text = graph(
        {"x": "f32[2, 3, 5]"}, "t = mT x", "linalg_pinv x", "linalg_matrix_rank t", *norms, "linalg_cond t, -2"
    )
    s = np.linalg.svd(x, compute_uv=False)
    expected = [np.linalg.pinv(x, 1e-6), np.array([3, 1]), s.sum(1), s[:, 2], s[:, 2] / s[:, 0]]
    compile_graph(text, devices=["cpu"]).check([{"x": x}], [expected])


def test_factorizations_across_panels(compile_graph):
    steps = ["inverse = linalg_inv x", "lower = linalg_cholesky p", "q, r = linalg_qr x"]
    text = graph(
        {"x": "f64[n, n]", "p": "f64[n, n]"}, *steps, outputs=["inverse", "lower", "q", "r"], symbols={"n": FREE["n"]}
    )
    model = compile_graph(text)
    for device, sizes in [("cpu", (0, 3, 32, 70)), ("cuda", (34,))]:
        matrices = [random_tensor(n, n, dtype=np.float64) for n in sizes]
        sets = [{"x": x, "p": x @ x.T + np.eye(len(x))} for x in matrices]
        for inputs, run in zip(sets, model.run(sets, device, checking=device == "cpu"), strict=True):
            expected = [np.linalg.inv(inputs["x"]), np.linalg.cholesky(inputs["p"]), *np.linalg.qr(inputs["x"])]
            for k, result in enumerate(expected):
                assert_close(run[f"output_{k}"], result, 1e-9, 1e-11)


def test_indefinite_systems_and_the_exponential(compile_graph):
    steps = ["ld, pivots = linalg_ldl_factor x", "y = linalg_ldl_solve ld, pivots, x", "e = matrix_exp t"]
    model = compile_graph(graph({"x": "f32[2, 5, 5]", "t": "f32[4, 2, 2]"}, *steps, outputs=["pivots", "y", "e"]))
    x = random_tensor(5, 5) + random_tensor(5, 5).T
    x = np.stack([x * (1 - np.eye(5)), x + 20 * np.eye(5)]).astype(np.float32)
    angles = np.array([0, 0.5, 20, np.nan])
    t = (angles[:, None, None] * [[0, -1], [1, 0]]).astype(np.float32)
    rotations = np.moveaxis([[np.cos(angles), -np.sin(angles)], [np.sin(angles), np.cos(angles)]], 2, 0)
    for device in model.devices:
        run = model.run([{"x": x, "t": t}], device)[0]
        pivots, y, e = (run[f"output_{k}"] for k in range(3))
        assert pivots[0, 0] == pivots[0, 1] < 0 and list(pivots[1]) == [1, 2, 3, 4, 5]
        assert_close(y, np.stack([np.eye(5)] * 2))
        assert_close(e, rotations)
