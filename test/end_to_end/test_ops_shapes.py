"""Views, padding, creation, indexing, products and linear algebra against NumPy. Each test is one graph."""

import re

import numpy as np
import pytest
from graphs import graph
from harness import fxc, random_tensor, write_graph
from references import written


def test_movement_with_symbolic_sizes(compile_graph):
    text = graph(
        {"x": "f32[n, m]"},
        "roll x, [2, -1], [0, 1]",
        "rot90 x",
        "tile x, [2, 1, 2]",
        "repeat_interleave.self_int x, 2, 1",
        "diagonal x, 1",
        "unfold x, 1, 2, 2",
        "triu x, -1",
        "pad x, [2, 1], reflect",
        "pad x, [-1, 3], replicate",
        "pad x, [1, 2], circular",
        "triu_indices n, m, 1",
        "tril_indices n, m, -1",
        "kron x, x",
        "tensor_split.sections x, 2, 1",
        "view.dtype x, i16",
    )

    def expected(x):
        n, m = x.shape
        return (
            np.roll(x, (2, -1), (0, 1)),
            np.rot90(x),
            np.tile(x, (2, 1, 2)),
            x.repeat(2, 1),
            x.diagonal(1),
            x[:, : m // 2 * 2].reshape(n, -1, 2),
            np.triu(x, -1),
            np.pad(x, ((0, 0), (2, 1)), "reflect"),
            np.pad(x[:, 1:], ((0, 0), (0, 3)), "edge"),
            np.pad(x, ((0, 0), (1, 2)), "wrap"),
            np.array(np.triu_indices(n, 1, m)),
            np.array(np.tril_indices(n, -1, m)),
            np.kron(x, x),
            *np.array_split(x, 2, 1),
            x.view(np.int16),
        )

    compile_graph(text).check([{"x": random_tensor(*shape)} for shape in [(1, 3), (7, 4), (3, 9)]], expected)


def test_masked_loads_with_a_whole_register_off(compile_graph):
    text = graph({"x": "i64[2, 5]", "y": "i64[5]", "z": "f32[2, 9]"}, "block_diag [x, y]", "block_diag [z, z]")
    x, y, z = np.arange(1, 11).reshape(2, 5), np.arange(11, 16), random_tensor(2, 9)
    first = np.block([[x, 0 * x], [0 * y, y]])
    compile_graph(text).check([{"x": x, "y": y, "z": z}], [(first, np.block([[z, 0 * z], [0 * z, z]]))])


def test_writes_through_views(compile_graph):
    text = graph(
        {"x": "f32[3, 4]"},
        "t = t x",
        "c = clone t",  # keeps the strides, so its memory is x's
        "s = as_strided c, [2, 2], [5, 1], 1",
        "d = diagonal c",
        "e = einsum 'ij->ji', [c]",
        "w1 = fill_ s, 7",
        "w2 = mul_ d, 2",
        "alias e",
        "r = clone x",
        "w3 = resize_ r, [5]",
        "alias r",
        "diagonal_scatter x, d",
    )

    def expected(x):
        y = written(x.ravel(), [1, 2, 6, 7], 7).reshape(3, 4) * (1 + np.eye(3, 4))
        return y, x.ravel()[:5], written(x, np.diag_indices(3), y.diagonal())

    compile_graph(text).check([{"x": random_tensor(3, 4)}], expected)


def test_backwards_are_adjoints(compile_graph):
    text = graph(
        {"x": "f32[2, 5]", "g": "f32[2, 8]", "i": "i64[2]"},
        "reflection_pad1d_backward g, x, [2, 1]",
        "replication_pad1d_backward g, x, [4, -1]",
        "w = view g, [2, 2, 4]",
        "unfold_backward w, [2, 7], 1, 4, 2",
        "slice_backward x, [2, 11], 1, 1, 11, 2",
        "embedding_dense_backward x, i, 3, 0, true",
    )

    def expected(x, g, i):
        def spread(values, places, size):
            return values @ np.eye(size)[places]

        return (
            spread(g, [2, 1, 0, 1, 2, 3, 4, 3], 5),
            spread(g, [0, 0, 0, 0, 0, 1, 2, 3], 5),
            spread(g, [0, 1, 2, 3, 2, 3, 4, 5], 7),
            spread(x, [1, 3, 5, 7, 9], 11),
            spread(x.T * (i != 0), i, 3).T / (1 + (i[0] == i[1])),
        )

    sets = [{"x": random_tensor(2, 5), "g": random_tensor(2, 8), "i": np.array(i)} for i in ([2, 2], [0, 1])]
    compile_graph(text).check(sets, expected)


def test_sizes_that_depend_on_data(compile_graph):
    text = graph(
        {"x": "i64[n, 2]"},
        "mask = gt x, 1",
        "nonzero mask",
        "picked = masked_select x, mask",
        "again = index x, [mask]",
        "add picked, again",
        "index_put x, [mask], picked, true",
        "masked_scatter x, mask, x",
        "nonzero_static mask; size: 3",
        "_unique2 x, true, true, true",
        "rows, inverse, counts = unique_dim x, 0",
        "alias rows",
        "flat = flatten x",
        "bincount flat",
        "repeat_interleave.self_Tensor flat, flat",
        symbols={"n": "{min: 0, max: 60}"},
    )

    def expected(x):
        mask, flat = x > 1, x.ravel()
        values, inverse, counts = np.unique(flat, return_inverse=True, return_counts=True)
        return (
            np.argwhere(mask),
            2 * x[mask],
            x + x * mask,
            written(x, mask, flat[: mask.sum()]),
            np.vstack([np.argwhere(mask), np.full((3, 2), -1)])[:3],
            values,
            inverse.reshape(x.shape),
            counts,
            np.array(sorted(set(map(tuple, x))), np.int64).reshape(-1, 2),
            np.bincount(flat),
            flat.repeat(flat),
        )

    generator = np.random.default_rng(0)
    sets = [{"x": generator.integers(0, high, (n, 2))} for n, high in [(40, 4), (3, 2), (0, 2), (1, 9)]]
    compile_graph(text).check(sets, expected)


def test_indexing_and_searching(compile_graph, device):
    text = graph(
        {"x": "f32[n]", "i": "i64[k]", "v": "f32[k]"},
        "scatter.src x, 0, i, v",
        "index_add x, 0, i, v; alpha: 2",
        "scatter_reduce x, 0, i, v, amax",
        "taken = take x, i",
        "s, order = sort x",
        "searchsorted s, taken; right: true",
        "isin x, taken",
        "one_hot i, n",
        "histc v, 4, -1, 1",
        symbols={"n": "{max: 100}", "k": "{min: 0, max: 100}"},
    )

    def expected(x, i, v):
        return (
            written(x, i, v),
            written(x, i, 2 * v, np.add),
            written(x, i, v, np.maximum),
            np.searchsorted(np.sort(x), x[i], "right"),
            np.isin(x, x[i]),
            np.eye(len(x), dtype=np.int64)[i],
            np.histogram(v, 4, (-1, 1))[0].astype(np.float32),
        )

    generator = np.random.default_rng(0)
    sizes = [(9, 70), (1, 2), (5, 0)]
    sets = [{"x": random_tensor(n), "i": generator.integers(0, n, k), "v": random_tensor(k)} for n, k in sizes]
    model = compile_graph(text, devices=[device])
    model.check(sets, expected)
    assert "index out of range" in model.refusal(sets[1] | {"i": np.array([0, 1])}, device)


def test_products_and_creation(compile_graph):
    text = graph(
        {"x": "f32[n, 3]", "w": "f32[2, 3, n]"},
        "einsum 'ij,bjk,kl->lbi', [x, w, x]",
        "einsum '...ji,ij', [w, x]",
        "tensordot w, x, [2, 1], [0, 1]",
        "f = flip x, [0]",
        "linalg_cross x, f",
        "cdist x, f, 1.0",
        "corrcoef x",
        "gradient.scalarint x; dim: 0, edge_order: 2",
        "linspace -1, 2, n",
        "hann_window n, false",
        "blackman_window n",
    )

    def expected(x, w):
        n = len(x)
        return (
            np.einsum("ij,bjk,kl->lbi", x, w, x),
            np.einsum("...ji,ij", w, x),
            np.tensordot(w, x, ([2, 1], [0, 1])),
            np.cross(x, x[::-1]),
            abs(x[:, None] - x[::-1]).sum(-1),
            np.corrcoef(x),
            np.gradient(x, axis=0, edge_order=2),
            np.linspace(-1, 2, n),
            np.hanning(n),
            np.blackman(n + 1)[:-1],
        )

    compile_graph(text).check([{"x": random_tensor(n, 3), "w": random_tensor(2, 3, n)} for n in (3, 8)], expected)


def test_prims(compile_graph):
    text = graph(
        {"x": "f32[n, 4]"},
        "i = prims.iota 4; start: -5, step: 3, dtype: i64",
        "prims.div i, 2",
        "s = prims.sum x, [1]",
        "b = prims.broadcast_in_dim s, [n, 4], [0]",
        "d = prims.sub x, b",
        "prims.cbrt d",
        "h = prims.split_dim x, 1, 2",
        "r = prims.rev h, [1]",
        "prims.collapse_view r, 0, 1",
        "prims.var x, [1], 1",
    )

    def expected(x):
        swapped = x.reshape(-1, 2, 2)[:, ::-1].reshape(-1, 2)
        return np.array([-2, -1, 0, 2]), np.cbrt(x - x.sum(1, keepdims=True)), swapped, x.var(1, ddof=1)

    compile_graph(text).check([{"x": random_tensor(3, 4)}], expected)


def test_linear_algebra(compile_graph, device):
    text = graph(
        {"a": "f64[2, n, n]", "b": "f64[n, 2]"},
        "linalg_solve a, b",
        "linalg_det a",
        "linalg_qr a",
        "t = mT a",
        "p = matmul a, t",
        "linalg_cholesky p",
        symbols={"n": "{min: 1, typical: 4}"},
    )

    def expected(a, b):
        return np.linalg.solve(a, b[None]), np.linalg.det(a), *np.linalg.qr(a), np.linalg.cholesky(a @ a.swapaxes(1, 2))

    sets = [{"a": random_tensor(2, n, n, dtype=float), "b": random_tensor(n, 2, dtype=float)} for n in (5, 1)]
    model = compile_graph(text, devices=[device])
    model.check(sets, expected, rtol=1e-9, atol=1e-9)
    assert re.search("singular|not positive definite", model.refusal(sets[0] | {"a": np.zeros((2, 5, 5))}, device))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["as_strided x, [4, 4], [4, 1]"], "ends at element 16 of a storage of 12"),
        (["u = unfold x, 1, 2, 1", "zero_ u"], "share memory"),
        (["v = view.dtype x, u8", "zero_ x"], "a view as a type of another size"),
        (["pad x, [4, 0], reflect"], "must be less than the size"),
        (["einsum 'ij->k', [x]"], "subscript k"),
        (["einsum 'ii', [x]"], "repeated subscript"),
    ],
)
def test_refusals(tmp_path, steps, message):
    source = write_graph(tmp_path, graph({"x": "f32[3, 4]"}, *steps))
    assert message in fxc("compile", source, "--emit", "ir", "-o", "-", status=1).stderr
