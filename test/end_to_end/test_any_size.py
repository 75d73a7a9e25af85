"""A library from a tiny example has a launch for each kind of shape, and each is right on both sides of its limits."""

import re

import numpy as np
import pytest
from arrays import wide
from dumps import compile_with_dumps, kernels, tile_kernels
from graphs import graph, typed
from harness import random_tensor, random_tensors
from references import attention, softmax

TINY = {"min": 0, "typical": 2}
SUMS = {"rtol": 1e-4, "atol": 2e-4}


def conditions(kernel):
    return set(re.findall(r"^    launch .* if (.*)", kernel, re.MULTILINE))


def test_rows_of_any_count_and_length(tmp_path):
    text = graph({"x": "f32[n, w]"}, "softmax x, 1", symbols={"n": TINY, "w": TINY})
    model, dumps = compile_with_dumps(tmp_path, text)
    assert len(conditions(*kernels(dumps["cpu"]))) >= 3
    sizes = [(1, 1), (0, 3), (3, 0), (63, 3), (1001, 1), (1001, 3), (130, 8), (130, 9)]
    sizes += [(1, 70_001), (16, 9000), (15, 9000)]
    model.check([{"x": random_tensor(*size)} for size in sizes], lambda x: softmax(wide(x)[0]) if x.size else x)


def test_columns_of_any_count_and_length(tmp_path):
    text = graph({"x": "f32[n, w]"}, "sum x, [0]", symbols={"n": TINY, "w": TINY})
    model, _ = compile_with_dumps(tmp_path, text)
    sizes = [(0, 3), (1, 1), (5000, 1), (5000, 2), (5000, 3), (3, 5000), (4001, 70), (2100, 961)]
    model.check([{"x": random_tensor(*size)} for size in sizes], lambda x: wide(x)[0].sum(0), **SUMS)


def test_a_linear_layer_has_one_packing_for_any_count_of_rows(tmp_path):
    w = random_tensor(150, 70)
    text = graph({"x": "f32[n, 70]"}, "linear x, w", symbols={"n": TINY}, weights={"w": "f32[150, 70]"})
    model, dumps = compile_with_dumps(tmp_path, text, {"w": w})
    assert len(conditions(*kernels(dumps["cpu"]))) == 3 and dumps["cpu"].count(" prepared ") == 1
    sets = [{"x": random_tensor(n, 70)} for n in (0, 1, 2, 4, 5, 8, 9, 150)]
    model.check(sets, lambda x: wide(x)[0] @ w.T, **SUMS)


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_cpu_packs_an_input_inside_the_kernel(tmp_path, dtype, is_transposed):
    def shapes(m, n, k):
        return {"a": (m, k), "b": (n, k) if is_transposed else (k, n)}

    steps = ["linear a, b" if is_transposed else "mm a, b"]
    text = graph(typed(dtype, shapes(*"mnk")), *steps, symbols=dict.fromkeys("mnk", TINY))
    model, dumps = compile_with_dumps(tmp_path, text, devices=["cpu"])
    assert "in panels" not in dumps["cpu"]
    sizes = [(1, 1, 1), (1, 200, 1000), (7, 16, 33), (70, 3, 17), (150, 130, 900), (4, 5, 0), (0, 5, 3), (33, 17, 16)]

    def reference(a, b):
        a, b = wide(a, b)
        return a @ (b.T if is_transposed else b)

    model.check([random_tensors(dtype, shapes(*size)) for size in sizes], reference, **SUMS)


def test_attention_never_stores_its_scores(tmp_path):
    def shapes(n):
        return dict.fromkeys("qkv", (1, 2, n, 16))

    step = "scaled_dot_product_attention q, k, v; is_causal: true"
    model, dumps = compile_with_dumps(tmp_path, graph(typed("f32", shapes("n")), step, symbols={"n": TINY}))
    for dump in dumps.values():
        assert len(kernels(dump)) == 1 and not re.search(r"\[.*n\*n.*\] temporary", dump)
    sets = [random_tensors("f32", shapes(n)) for n in (1, 2, 25, 200)]
    model.check(sets, lambda q, k, v: attention(q, k, v, is_causal=True))


LAYER = ["y = linear x, w, bias", "z = relu y"]
SLICES = {
    "last_row": (["select z, 1, -1"], lambda z: z[:, -1], "(i0 < 2, i1 < 90)"),
    "rows": (["slice z, 1, 1, 3"], lambda z: z[:, 1:3], "(i0 < 2, i1 < 2, i2 < 90)"),
    "columns": (["slice z, 2, 10, 50"], lambda z: z[..., 10:50], "< 40)"),
    "batch": (["select z, 0, 1"], lambda z: z[1], "(i0 < n, i1 < 90)"),
}


def layer(folder, *steps):
    weights = {"w": random_tensor(90, 20), "bias": random_tensor(90)}
    types = typed("f32", {name: array.shape for name, array in weights.items()})
    text = graph({"x": "f32[2, n, 20]"}, *LAYER, *steps, symbols={"n": {"min": 3}}, weights=types)
    model, dumps = compile_with_dumps(folder, text, weights)
    return model, dumps, lambda x: np.maximum(wide(x)[0] @ weights["w"].T + weights["bias"], 0)


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_of_a_matmul_computes_only_that_slice(tmp_path, name):
    steps, part, axes = SLICES[name]
    model, dumps, whole = layer(tmp_path, *steps)
    [kernel] = kernels(dumps["cpu"])
    assert re.sub(r"0 < 1, ", "", kernel.partition(" over ")[0]).endswith(axes)
    model.check([{"x": random_tensor(2, n, 20)} for n in (3, 41)], lambda x: part(whole(x)), **SUMS)


def test_a_matmul_that_is_also_read_whole_is_computed_once(tmp_path):
    model, dumps, whole = layer(tmp_path, "select z, 1, -1", "neg z")
    assert len(tile_kernels(dumps["cpu"])) == 1
    model.check([{"x": random_tensor(2, 7, 20)}], lambda x: (whole(x)[:, -1], -whole(x)), **SUMS)


@pytest.mark.parametrize(("dtype", "words"), [("f32", 128), ("f32", 101), ("bf16", 101)])
def test_a_tied_embedding_is_held_once(tmp_path, dtype, words):
    weights = random_tensors(dtype, {"table": (words, 24)})
    steps = ["x = embedding table, ids", "y = linear x, table"]
    types = typed(dtype, {"table": (words, 24)})
    text = graph({"ids": "i64[n]"}, *steps, outputs="x, y", symbols={"n": TINY}, weights=types)
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    for dump in dumps.values():
        read = set(re.findall(r"= (b\d+)\[", dump.partition("\nrun:\n")[2]))
        assert len(read & set(re.findall(r"^(b\d+): \S+ (?:weight|prepared) ", dump, re.MULTILINE))) == 1
    [table] = wide(weights["table"])
    sets = [{"ids": np.int64(ids)} for ids in ([words - 1], range(0, words, 3))]
    model.check(sets, lambda ids: (table[ids], table[ids] @ table.T), **SUMS)


def test_an_embedding_may_also_be_returned(compile_graph):
    table = random_tensor(40, 24)
    text = graph({"ids": "i64[2]"}, "x = embedding table, ids", outputs="x, table", weights={"table": "f32[40, 24]"})
    compile_graph(text, {"table": table}).check([{"ids": np.int64([39, 1])}], lambda ids: (table[ids], table))


def test_a_tied_embedding_is_held_once_beside_another_head(tmp_path):
    shapes = {"table": (128, 24), "head": (8, 24)}
    weights = random_tensors("f32", shapes)
    steps = ["x = embedding table, ids", "linear x, table", "linear x, head"]
    model, dumps = compile_with_dumps(tmp_path, graph({"ids": "i64[3]"}, *steps, weights=typed("f32", shapes)), weights)
    for dump in dumps.values():
        read = set(re.findall(r"= (b\d+)\[", dump.partition("\nrun:\n")[2]))
        held = re.findall(r"^(b\d+): f32\[(\d+)\] (?:weight|prepared) ", dump, re.MULTILINE)
        assert sum(int(elements) for name, elements in held if name in read) < 1.5 * weights["table"].size
    table, head = wide(*weights.values())
    model.check([{"ids": np.int64([127, 0, 5])}], lambda ids: (table[ids] @ table.T, table[ids] @ head.T), **SUMS)


@pytest.mark.parametrize("count", [3, 6])
def test_sibling_projections_are_one_matmul_over_one_copy_of_the_weights(tmp_path, count):
    shapes = {f"w{k}": (40 + 24 * k, 300) for k in range(count)}
    weights = random_tensors("f32", shapes)
    steps = [f"linear x, {name}" for name in shapes]
    text = graph({"x": "f32[n, 300]"}, *steps, symbols={"n": TINY}, weights=typed("f32", shapes))
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    assert len(tile_kernels(dumps["cpu"])) == 1
    assert model.describe("cpu")["prepared_bytes"] < 1.3 * sum(w.nbytes for w in weights.values())
    sets = [{"x": random_tensor(n, 300)} for n in (1, 5, 40)]
    model.check(sets, lambda x: tuple(wide(x)[0] @ w.T for w in weights.values()), **SUMS)
