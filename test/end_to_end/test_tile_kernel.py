"""The uses of the tile kernel, on both targets, at fixed sizes that end inside a tile and at free ones."""

import re

import numpy as np
import pytest
from arrays import TYPES, cast, types_of, wide
from dumps import compile_with_dumps, kernels, tile_kernels
from graphs import graph, typed
from harness import random_tensor, random_tensors
from references import attention, sigmoid

EXACT = {"rtol": 1e-5, "atol": 2e-4}


def matmul_counts(program):
    return [kernel.count(" = matmul ") for kernel in tile_kernels(program)]


def rounded(values, dtype):
    return wide(cast(values, TYPES[dtype]))[0]


def random_integers(dtype, *shape):
    limits = np.iinfo(TYPES[dtype])
    return np.random.default_rng(shape).integers(limits.min, limits.max, shape, limits.dtype, endpoint=True)


# ---- Chained matmuls ----


def chain_shapes(rows, keys, depth=7, columns=19):
    return {"x": (2, rows, depth), "a": (2, depth, keys), "b": (2, keys, columns), "bias": (keys,)}


# A tile's keys past the last have the score 0. The first of these is not 0 there, and the second is infinite.
BETWEEN = {
    "biased": (["t = add s, bias", "p = sigmoid t"], lambda s, bias: sigmoid(s + bias)),
    "logarithm": (["t = abs s", "p = log t"], lambda s, bias: np.log(abs(s))),
    "nothing": (["p = alias s"], lambda s, bias: s),
}


@pytest.mark.parametrize(("between", "is_free"), [("biased", True), ("logarithm", True), ("nothing", False)])
def test_two_matmuls_chain_without_a_softmax(tmp_path, between, is_free):
    steps, function = BETWEEN[between]
    symbols = {"rows": {"min": 0, "typical": 64}, "keys": {"min": 0, "typical": 256}} if is_free else {}
    sizes = [(1, 1), (67, 131), (5, 600), (3, 0), (0, 9)] if is_free else [(35, 77)]
    inputs = typed("f32", chain_shapes(*(symbols or sizes[0])))
    model, dumps = compile_with_dumps(tmp_path, graph(inputs, "s = bmm x, a", *steps, "bmm p, b", symbols=symbols))
    for dump in dumps.values():
        assert matmul_counts(dump) == [2] and "= softmax" not in dump

    def reference(**inputs):
        x, a, b, bias = wide(*inputs.values())
        return function(x @ a, bias) @ b

    sets = [random_tensors("f32", chain_shapes(*size)) for size in sizes]
    for inputs in sets:  # so that no true score is near 0
        inputs["x"], inputs["a"] = abs(inputs["x"]), abs(inputs["a"])
    model.check(sets, reference, rtol=1e-4, atol=5e-4)


def test_a_chain_of_halves_rounds_between_its_matmuls_and_has_an_epilogue(tmp_path):
    dtype, shapes = "bf16", chain_shapes("rows", 83, 16, 24)
    steps = ["s = bmm x, a", "p = relu s", "product = bmm p, b", "neg product"]
    model, dumps = compile_with_dumps(tmp_path, graph(typed(dtype, shapes), *steps))
    assert [matmul_counts(dump) for dump in dumps.values()] == [[2], [2]]

    def reference(**inputs):
        x, a, b, _ = wide(*inputs.values())
        return -np.maximum(rounded(x @ a, dtype), 0) @ b

    # Integers make the first sum exact, so that it has one right rounding.
    sets = [random_tensors(dtype, chain_shapes(rows, 83, 16, 24)) for rows in (1, 70)]
    for inputs in sets:
        inputs |= {name: cast(np.round(wide(inputs[name])[0] * 20), TYPES[dtype]) for name in "xa"}
        inputs["b"] = cast(np.round(wide(inputs["b"])[0]) / 64, TYPES[dtype])
    model.check(sets, reference)


def test_scores_that_are_also_a_result_are_computed_once(tmp_path):
    shapes = chain_shapes(35, 77)
    text = graph(typed("f32", shapes), "s = bmm x, a", "p = relu s", "y = bmm p, b", outputs="y, s")
    model, dumps = compile_with_dumps(tmp_path, text)
    assert [matmul_counts(dump) for dump in dumps.values()] == [[1, 1], [1, 1]]
    model.check([random_tensors("f32", shapes)], lambda x, a, b, bias: (np.maximum(x @ a, 0) @ b, x @ a), **EXACT)


# ---- Narrow weights ----


def loads(kernel, dtype):
    return re.search(rf": {dtype} = b\d+\[", kernel)


@pytest.mark.parametrize(
    ("stored", "dtype", "rows", "columns", "depth"),
    [
        ("i8", "f32", "rows", 37, 75),
        ("u8", "f32", 3, 70, 1030),
        ("i8", "bf16", "rows", 40, 48),
        ("u8", "f16", 2, 21, 13),
    ],
)
def test_a_weight_of_bytes_is_dequantized_in_the_operand(tmp_path, stored, dtype, rows, columns, depth):
    weights = {
        "bytes": random_integers(stored, columns, depth),
        "zeros": cast(random_integers(stored, columns, 1), TYPES[dtype]),
        "scales": cast(random_tensor(columns, 1) / 64, TYPES[dtype]),
    }
    has_zeros = dtype == "f32"  # with the roundings of a half type, they would make the expression too long
    steps = [
        "centred = sub bytes, zeros" if has_zeros else "centred = alias bytes",
        "w = mul centred, scales",
        "linear x, w",
    ]
    symbols = {"rows": {"min": 0, "max": 4}} if rows == "rows" else {}
    text = graph(typed(dtype, {"x": (rows, depth)}), *steps, weights=types_of(weights), symbols=symbols)
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    for device, dump in dumps.items():
        (kernel,) = tile_kernels(dump)
        assert loads(kernel, stored) and "= multiply" in kernel
        assert model.describe(device)["prepared_bytes"] < 2 * columns * depth + 1024

    whole, zeros, scales = wide(*weights.values())
    w = rounded((whole - zeros * has_zeros) * scales, dtype)
    sets = [random_tensors(dtype, {"x": (count, depth)}) for count in ((1, 4, 0, 3) if symbols else [rows])]
    model.check(sets, lambda x: wide(x)[0] @ w.T, rtol=1e-5, atol=5e-4)


def test_a_weight_of_bytes_with_n_last_and_many_rows_too(tmp_path):
    weights = {"bytes": random_integers("i8", 45, 27), "scales": random_tensor(27) / 64}
    inputs = {"few": (3, 45), "many": ("rows", 45)}
    steps = ["w = mul bytes, scales", "mm few, w", "mm many, w"]
    text = graph(typed("f32", inputs), *steps, weights=types_of(weights))
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    for dump in dumps.values():
        assert [bool(loads(kernel, "i8")) for kernel in tile_kernels(dump)] == [True, True]
    w = weights["bytes"] * weights["scales"]
    sets = [random_tensors("f32", inputs | {"many": (rows, 45)}) for rows in (1, 70)]
    model.check(sets, lambda few, many: (wide(few)[0] @ w, wide(many)[0] @ w), **EXACT)


def test_a_bf16_weight_is_widened_in_the_operand(tmp_path):
    weights = random_tensors("bf16", {"w": (37, 75)})
    text = graph({"x": "bf16[rows, 75]"}, "linear x, w", weights=types_of(weights))
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    for dump in dumps.values():
        (kernel,) = tile_kernels(dump)
        assert loads(kernel, "bf16") and ": f32 = matmul" in kernel and not re.search(r"f32\[.*\] prepared", dump)
    sets = [random_tensors("bf16", {"x": (rows, 75)}) for rows in (1, 3, 70)]
    model.check(sets, lambda x: wide(x)[0] @ wide(weights["w"])[0].T, **EXACT)


# ---- Accumulators ----


@pytest.mark.parametrize("is_weight", [False, True])
def test_bytes_are_summed_in_an_integer_accumulator(tmp_path, is_weight):
    def operands(m, n, k):
        a, b = random_integers("i8", m, k), random_integers("i8", k, n)
        a[:1], b[:, :1] = 127, 127  # at the largest K their sum is odd and above 2^24, so f32 cannot hold it
        return a, b

    sizes = [(1, 21, 1101), (19, 21, 1101)] if is_weight else [(19, 21, 1101), (1, 1, 1), (33, 70, 5), (2, 9, 0)]
    weights = {"b": operands(*sizes[0])[1]} if is_weight else {}
    inputs = typed("i8", {"a": ("m", 1101)} if is_weight else {"a": ("m", "k"), "b": ("k", "n")})
    text = graph(inputs, "_int_mm a, b", weights=types_of(weights), symbols={} if is_weight else {"k": {"min": 0}})
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    for dump in dumps.values():
        (kernel,) = tile_kernels(dump)
        assert ": i32 = matmul" in kernel
    pairs = [operands(*size) for size in sizes]
    sets = [{"a": a} if is_weight else {"a": a, "b": b} for a, b in pairs]
    model.check(sets, [a.astype(np.int32) @ b.astype(np.int32) for a, b in pairs])


# ---- Gated pairs ----

GATED = ["gate = linear x, a, bias", "up = linear x, b", "active = silu gate", "y = mul active, up"]


@pytest.mark.parametrize(("dtype", "columns", "depth"), [("bf16", 72, 40), ("f32", 37, 1100)])
def test_a_gated_pair_is_one_kernel(tmp_path, dtype, columns, depth):
    weights = random_tensors(dtype, {"a": (columns, depth), "b": (columns, depth), "bias": (columns,)})
    symbols = {"rows": {"min": 0, "typical": 8192}}  # a GPU keeps thin pairs apart
    text = graph(
        typed(dtype, {"x": ("rows", depth)}), *GATED, outputs="y, up", weights=types_of(weights), symbols=symbols
    )
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    assert [matmul_counts(dump) for dump in dumps.values()] == [[2], [2]]

    def reference(x):
        x, a, b, bias = wide(x, *weights.values())
        gate, up = rounded(x @ a.T + bias, dtype), rounded(x @ b.T, dtype)
        return rounded(gate * sigmoid(gate), dtype) * up, up

    sets = [random_tensors(dtype, {"x": (rows, depth)}) for rows in (1, 0, 5, 131 if depth < 100 else 17)]
    model.check(sets, reference, rtol=1e-4, atol=depth * 1e-5)


def test_a_gated_pair_of_dequantized_weights(tmp_path):
    weights = {"a": random_integers("i8", 37, 21), "b": random_integers("u8", 37, 21), "s": random_tensor(37, 1) / 64}
    steps = ["wa = mul a, s", "wb = mul b, s", "gate = linear x, wa", "up = linear x, wb", *GATED[2:]]
    model, dumps = compile_with_dumps(tmp_path, graph({"x": "f32[3, 21]"}, *steps, weights=types_of(weights)), weights)
    assert [matmul_counts(dumps[device]) for device in ("cpu", "cuda")] == [[2], [2]]
    assert all(loads("".join(tile_kernels(dump)), stored) for dump in dumps.values() for stored in ("i8", "u8"))

    def reference(x):
        x, a, b, s = wide(x, *weights.values())
        gate = x @ (a * s).T
        return gate * sigmoid(gate) * (x @ (b * s).T)

    model.check([{"x": random_tensor(3, 21)}], reference, rtol=1e-4, atol=1e-4)


# ---- Siblings ----


@pytest.mark.parametrize(("dtype", "rows", "depth"), [("f16", "rows", 21), ("f32", 5, 1100)])
def test_siblings_merge_and_each_slice_keeps_its_epilogue(tmp_path, dtype, rows, depth):
    columns = {"wq": 24, "wk": 8, "wv": 40, "odd": 13}  # the last would misalign a slice after it
    weights = random_tensors(dtype, {name: (n, depth) for name, n in columns.items()} | {"bias": (24,)})
    steps = [
        "linear x, wq, bias",
        "linear x, odd",
        "k = linear x, wk",
        "relu k",
        "v = linear x, wv",
        "heads = view v, [-1, 5, 8]",
        "transpose heads, 0, 1",
    ]
    text = graph(typed(dtype, {"x": (rows, depth)}), *steps, weights=types_of(weights))
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    widths = {
        device: sorted(int(re.search(r"< (\d+)\) over", kernel)[1]) for kernel in tile_kernels(dump))
        for device, dump in dumps.items()
    }
    assert widths == {"cuda": [13, 72], "cpu": [13, 72]}

    def reference(x):
        x, wq, wk, wv, odd, bias = wide(x, *weights.values())
        return x @ wq.T + bias, x @ odd.T, np.maximum(x @ wk.T, 0), (x @ wv.T).reshape(-1, 5, 8).swapaxes(0, 1)

    sets = [random_tensors(dtype, {"x": (count, depth)}) for count in ((1, 67) if rows == "rows" else [rows])]
    model.check(sets, reference, **EXACT)


def test_slices_of_merged_siblings_feed_reductions_and_each_other(tmp_path):
    weights = random_tensors("f32", {"a": (16, 21), "b": (24, 21), "c": (16, 21)})
    steps = ["p = linear x, a", "q = linear x, b", "r = linear x, c", "sum q, [1]", "turned = t r", "mm turned, p"]
    text = graph({"x": "f32[rows, 21]"}, *steps, weights=types_of(weights))
    model, dumps = compile_with_dumps(tmp_path, text, weights)
    assert "< 56) over" in kernels(dumps["cuda"])[0]

    def reference(x):
        p, q, r = (wide(x)[0] @ w.T for w in weights.values())
        return q.sum(1), r.T @ p

    model.check([{"x": random_tensor(rows, 21)} for rows in (1, 35)], reference, rtol=1e-4, atol=1e-3)


# ---- The range of K ----


def head_shapes(rows, keys):
    return {"q": (1, 2, rows, 12), "k": (1, 2, keys, 12), "v": (1, 2, keys, 9)}


@pytest.mark.parametrize(
    ("mask", "diagonal", "end"),
    [
        ("tril", 0, ["i1 + 1"]),
        ("tril", "keys - rows", ["keys + i1 - rows + 1"]),
        ("tril", -70, ["i1 - 69"]),
        ("triu", 0, []),
    ],
)
def test_k_ends_where_a_causal_mask_hides_the_rest(tmp_path, mask, diagonal, end):
    steps = [
        "every = ones [rows, keys]; dtype: bool",
        f"visible = {mask} every, {diagonal}",
        "scaled_dot_product_attention q, k, v, visible",
    ]
    model, dumps = compile_with_dumps(tmp_path, graph(typed("f32", head_shapes("rows", "keys")), *steps))
    for dump in dumps.values():
        (kernel,) = tile_kernels(dump)
        assert re.findall(" until (.*)", kernel) == end

    def reference(q, k, v):
        rows, keys = q.shape[2], k.shape[2]
        offset = diagonal if isinstance(diagonal, int) else keys - rows
        return attention(q, k, v, getattr(np, mask)(np.ones((rows, keys), bool), offset))

    sizes = [(1, 1), (65, 65), (135, 70), (3, 600)]
    model.check([random_tensors("f32", head_shapes(*size)) for size in sizes], reference)


def test_k_ends_at_fixed_ragged_sizes(tmp_path):
    shapes = head_shapes(77, 141)
    text = graph(typed("f32", shapes), "scaled_dot_product_attention q, k, v; is_causal: true")
    model, dumps = compile_with_dumps(tmp_path, text)
    assert all(" until i1 + 1\n" in dump for dump in dumps.values())
    model.check([random_tensors("f32", shapes)], lambda q, k, v: attention(q, k, v, is_causal=True))


@pytest.mark.parametrize(("dtype", "batch"), [("f16", ()), ("bf16", (3,))])
def test_half_attention_of_any_rank_is_one_kernel(tmp_path, dtype, batch):
    inputs = typed(dtype, dict.fromkeys("qkv", (*batch, "n", 24)))
    text = graph(inputs, "y = scaled_dot_product_attention q, k, v; is_causal: true", symbols={"n": "{typical: 2}"})
    model, dumps = compile_with_dumps(tmp_path, text)
    assert [matmul_counts(dump) for dump in dumps.values()] == [[2], [2]]
    sets = [random_tensors(dtype, dict.fromkeys("qkv", (*batch, n, 24))) for n in (1, 5, 131)]
    model.check(sets, lambda q, k, v: attention(q[None], k[None], v[None], is_causal=True)[0])
