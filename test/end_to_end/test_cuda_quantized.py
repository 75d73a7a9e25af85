"""Products of bytes, and narrow weights, on the simulated GPU."""

import re

import numpy as np
import pytest
from arrays import TYPES, cast, load_tensors, types_of, wide
from cuda_launches import kinds, launches
from graphs import graph, typed
from harness import assert_close, execute, fxc, random_tensor, random_tensors, write_graph
from references import convolve, sigmoid

CLOSE = {"rtol": 1e-5, "atol": 1e-4}
TORCH_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}
FREE = {"m": "{typical: 128}"}


def codes(dtype, *shape):
    """The first two rows hold the ends of the range."""
    limits = np.iinfo(TYPES[dtype])
    values = np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(limits.dtype)
    values[0], values[1:2] = limits.min, limits.max
    return values


def rounded(values, dtype):
    return wide(cast(values, TYPES[dtype]))[0]


def quantized(name, form, dtype, columns, depth, block=None):
    """The weights, the steps that make `name` from them, and its value with each step's rounding."""
    blocks = depth // (block or depth)
    stored = codes("i8" if form == "i8" else "u8", columns, depth // 2 if form == "packed" else depth)
    scale = cast((1.5 + np.tanh(random_tensor(columns, blocks, 1, seed=len(name)))) / 256, TYPES[dtype])
    weights = {f"{name}_codes": stored, f"{name}_scale": scale}
    steps, source, zero = [], f"{name}_codes", 0 if form == "i8" else 7
    if form == "packed":
        steps = [
            f"{name}_shifts = arange.start_step 0, 8, 4; dtype: uint8",
            f"{name}_bytes = unsqueeze {source}, 2",
            f"{name}_moved = bitwise_right_shift {name}_bytes, {name}_shifts",
        ]
        source, stored = f"{name}_moved", np.stack([stored, stored >> 4], -1)
    if form in ("nibbles", "packed"):
        steps.append(f"{name}_low = bitwise_and {source}, 15")
        source, stored = f"{name}_low", stored & 15
    steps += [
        f"{name}_blocks = reshape {source}, [{columns}, {blocks}, -1]",
        f"{name}_wide = to.dtype {name}_blocks, {TORCH_NAMES[dtype]}",
        f"{name}_centred = sub {name}_wide, {zero}",
        f"{name}_scaled = mul {name}_centred, {name}_scale",
        f"{name} = reshape {name}_scaled, [{columns}, {depth}]",
    ]
    value = rounded((np.float32(stored.reshape(columns, blocks, -1)) - zero) * cast(scale, np.float32), dtype)
    return weights, steps, value.reshape(columns, depth)


def linear(compile_cuda, form, dtype, rows, columns, depth, block):
    weights, steps, value = quantized("w", form, dtype, columns, depth, block)
    inputs, symbols = typed(dtype, {"x": (rows, depth)}), FREE if rows == "m" else None
    text = graph(inputs, *steps, "y = linear x, w", weights=types_of(weights), symbols=symbols)
    return compile_cuda(text, weights), value


def prepares(model, size):
    """Buffers are aligned to 256 bytes."""
    return size <= model.describe("cuda")["prepared_bytes"] < size + 256


@pytest.mark.parametrize(("first", "second"), [("i8", "i8"), ("u8", "i8"), ("i8", "u8"), ("u8", "u8")])
def test_bytes_multiply_on_tensor_cores(compile_cuda, first, second):
    inputs, weights = {"a": codes(first, 19, 1072)}, {"b": codes(second, 44, 1072)}
    nodes = ["p = mul a, 0.5", "q = mul b, 0.25", "y = linear p, q"]
    model = compile_cuda(graph(types_of(inputs), *nodes, weights=types_of(weights)), weights)
    model.check([inputs], lambda a: np.float32(np.int32(a) @ np.int32(weights["b"].T)) / 8, rtol=0, atol=0)
    (launch,) = launches(model, inputs)
    assert launch["mma_instructions"] and launch["bank_conflicts"] == 0 and launch["grid"][0] >= 4


def test_bytes_that_do_not_run_along_k(compile_cuda):
    model = compile_cuda(graph(typed("i8", {"at": ("k", "m"), "b": ("k", "n")}), "a = t at", "y = _int_mm a, b"))
    sets = [{"at": codes("i8", k, m), "b": codes("i8", k, n)} for m, n, k in [(33, 48, 96), (2, 7, 1029)]]
    model.check(sets, lambda at, b: np.int32(at.T) @ np.int32(b))
    assert all(launches(model, inputs)[-1]["mma_instructions"] for inputs in sets)


@pytest.mark.parametrize("channels", [3, 24])
def test_a_convolution_of_bytes_is_padded_with_its_zero_point(compile_cuda, channels):
    inputs, weights = {"x": codes("u8", 3, channels, 9, 6)}, {"w": codes("i8", 20, channels, 3, 3)}
    nodes = ["f = to.dtype x, float32", "c = sub f, 131", "p = mul c, 0.5", "q = mul w, 0.25"]
    nodes += ["s = conv2d p, q, null, [1], [1]", "y = relu s"]
    model = compile_cuda(graph(types_of(inputs), *nodes, weights=types_of(weights)), weights)
    model.check([inputs], lambda x: np.maximum(convolve(x - 131.0, weights["w"], 1, 1), 0) / 8, rtol=0, atol=0)
    assert launches(model, inputs)[-1]["mma_instructions"]


@pytest.mark.parametrize("depth", [37, 80])
def test_a_gated_pair_of_bytes_with_ragged_sizes(compile_cuda, depth):
    weights = {"u": codes("i8", depth, 35), "v": codes("i8", depth, 35)[::-1].copy()}
    nodes = ["p = _int_mm x, u", "q = _int_mm x, v", "y = maximum p, q"]
    model = compile_cuda(graph({"x": f"i8[m, {depth}]"}, *nodes, weights=types_of(weights)), weights)
    sets = [{"x": codes("i8", rows, depth)} for rows in (1, 131)]
    model.check(sets, lambda x: np.maximum(*(np.int32(x) @ np.int32(w) for w in weights.values())))
    (launch,) = launches(model, sets[1])
    assert launch["mma_instructions"]


@pytest.mark.parametrize(
    ("form", "dtype", "depth", "block"),
    [
        ("packed", "f16", 160, 32),
        ("nibbles", "bf16", 256, 128),
        ("nibbles", "f32", 48, 16),
        ("i8", "f32", 96, 32),
        ("u8", "bf16", 112, None),
        ("nibbles", "f16", 75, None),
        ("packed", "f32", 18, 6),
    ],
)
def test_weights_stay_narrow_at_any_number_of_rows(compile_cuda, form, dtype, depth, block):
    model, w = linear(compile_cuda, form, dtype, "m", 70, depth, block)
    sets = [random_tensors(dtype, {"x": (rows, depth)}) for rows in (1, 5, 150)]
    model.check(sets, lambda x: wide(x)[0] @ w.T, **CLOSE)
    assert prepares(model, w.size // (2 - depth % 2) if form == "nibbles" else 0)


def float8_values(name):
    """By code."""
    code = np.arange(256)
    if name == "float8_e5m2":
        return np.uint16(code << 8).view(np.float16).astype(np.float32)
    exponent, fraction = code >> 3 & 15, code & 7
    magnitude = np.where(exponent, (8 + fraction) * 2.0 ** (exponent - 10), fraction * 2.0**-9)
    return np.float32(np.where(code & 127 == 127, np.nan, magnitude) * np.where(code & 128, -1, 1))


@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_every_code_is_dequantized_with_the_graphs_own_roundings(compile_cuda, dtype):
    """Each column holds one code, and the rows pick single elements, so a result is a weight to the last bit."""
    name, kind = TORCH_NAMES[dtype], TYPES[dtype]
    u = np.uint8(np.arange(256)).repeat(32).reshape(256, 32)
    z, s = codes("i8", 256, 1), cast(random_tensor(256, 1) / 3, kind)
    weights, scale = {"u": u, "i": u.view(np.int8), "z": z, "s": s}, cast(s, np.float32)
    forms = {
        f"a = to.dtype i, {name}|b = to.dtype z, {name}|c = sub a, b": rounded(np.float32(weights["i"]) - z, dtype),
        f"a = to.dtype u, int32|b = sub a, z|c = to.dtype b, {name}": rounded(np.float32(u) - z, dtype),
        f"a = to.dtype u, {name}|c = add a, 100": rounded(u + 100.0, dtype),
        f"a = bitwise_and u, 15|b = to.dtype a, {name}|c = sub b, 0.3": rounded((u & 15) - np.float32(0.3), dtype),
        f"a = bitwise_and u, 15|b = to.dtype a, {name}|c = sub b, s": rounded((u & 15) - scale, dtype),
        **{
            f"a = view.dtype u, {float8}|c = to.dtype a, {name}": float8_values(float8)[u]
            for float8 in ("float8_e4m3fn", "float8_e5m2")
        },
    }
    steps = [
        re.sub(r"\b([abcw])\b", rf"\g<1>{k}", step)
        for k, form in enumerate(forms)
        for step in [*form.split("|"), "w = mul c, s", "linear x, w"]
    ]
    text = graph(typed(dtype, {"x": (5, 32)}), *steps, weights=types_of(weights))
    model = compile_cuda(text, weights, ["--skip", "merge-matmuls"])
    (results,) = model.run([{"x": cast(np.eye(32)[[0, 1, 2, 3, 31]], kind)}], "cuda")
    for k, (form, centred) in enumerate(forms.items()):
        with np.errstate(all="ignore"):
            w = rounded(np.float32(centred[:, 0]) * scale[:, 0], dtype)
        expected = np.where(np.isinf(w), np.nan, w)  # the row's zeros times infinity
        np.testing.assert_array_equal(wide(results[f"output_{k}"])[0], np.tile(expected, (5, 1)), form)


def test_a_tied_embedding_reads_the_packed_codes(compile_cuda):
    weights, steps, w = quantized("w", "nibbles", "f32", 300, 64, 32)
    text = graph({"ids": "i64[3]"}, *steps, "x = embedding w, ids", "y = linear x, w", weights=types_of(weights))
    model = compile_cuda(text, weights)
    model.check([{"ids": np.array([0, 1, 299])}], lambda ids: w[ids] @ w.T, **CLOSE)
    assert prepares(model, w.size // 2)
    dump = fxc("compile", model.source, "--emit", "ptx", "-o", "-", "--dump-after", "bufferize")
    program = dump.stdout + dump.stderr
    unpacked = re.search(r"(b\d+): .* weight w_codes", program)[1]
    assert f" {unpacked}[" not in program[program.index("\nrun:") :]


@pytest.mark.parametrize(("dtype", "rows"), [("f16", 1), ("bf16", 16), ("f16", "m"), ("f32", "m")])
@pytest.mark.sweep
def test_a_few_rows_load_each_byte_of_4_bit_weights_once(compile_cuda, dtype, rows):
    side, columns_per_block = 2048, 256
    model, w = linear(compile_cuda, "packed", dtype, rows, side, side, 32)
    packed = w.size // 2 + w.size // 32 * TYPES[dtype].itemsize
    for count in (1, 16) if rows == "m" else (rows,):
        inputs = random_tensors(dtype, {"x": (count, side)})
        (launch,), size = launches(model, inputs), inputs["x"].nbytes
        assert launch["grid"][0] >= 64 and launch["bank_conflicts"] == 0
        if count == 1:
            assert launch["global_load_bytes"] <= 1.1 * packed
        else:  # each tile reads the rows, and the parts of K exchange their sums
            others = side // columns_per_block * size + launch["global_store_bytes"] - size
            assert launch["global_load_bytes"] - others == packed
        result = load_tensors(model.library.parent / "unused.safetensors")["output_0"]
        assert_close(result, wide(inputs["x"])[0] @ w.T, **CLOSE)


@pytest.mark.needs_ptxas
@pytest.mark.parametrize(("dtype", "architecture"), [("f16", "sm_90"), ("bf16", "sm_80"), ("f32", "sm_80")])
def test_ptxas_needs_no_spills(tmp_path, dtype, architecture):
    weights, steps, _ = quantized("w", "packed", dtype, 2048, 2048, 32)
    text = graph(typed(dtype, {"x": ("m", 2048)}), *steps, "y = linear x, w", weights=types_of(weights), symbols=FREE)
    ptx = tmp_path / "kernels.ptx"
    fxc("compile", write_graph(tmp_path, text, weights), "--arch", architecture, "--emit", "ptx", "-o", ptx)
    log = execute("ptxas", "-v", "-arch", architecture, ptx, "-o", tmp_path / "kernels.cubin")
    assert set(re.findall(r"(\d+) bytes spill", log.stderr)) == {"0"}


def test_half_weights_under_an_f32_product(compile_cuda):
    weights = random_tensors("bf16", {"w": (72, 40)})
    text = graph({"x": "f32[m, 72]"}, "v = to.dtype w, float32", "y = mm x, v", weights=types_of(weights))
    model = compile_cuda(text, weights)
    sets = [random_tensors("f32", {"x": (rows, 72)}) for rows in (1, 40)]
    model.check(sets, lambda x: x @ wide(weights["w"])[0], **CLOSE)
    assert prepares(model, weights["w"].nbytes)


def test_a_convolution_keeps_its_filters_in_bytes(compile_cuda):
    weights, steps, w = quantized("w", "i8", "f16", 24, 16 * 9)
    steps += ["filters = reshape w, [24, 16, 3, 3]", "y = conv2d x, filters, null, [1], [1]"]
    model = compile_cuda(graph({"x": "f16[2, 16, 7, 5]"}, *steps, weights=types_of(weights)), weights)
    inputs = random_tensors("f16", {"x": (2, 16, 7, 5)})
    model.check([inputs], lambda x: convolve(x, w.reshape(24, 16, 3, 3), 1, 1), **CLOSE)
    assert prepares(model, w.size)


def test_a_norm_and_a_gated_pair_share_a_split_launch(compile_cuda):
    (first, first_steps, gate), (second, second_steps, up) = (
        quantized(name, "packed", "f32", 1790, 1056, 32) for name in ("gate", "up")
    )
    nodes = ["n = rms_norm x, [1056]", "g = linear n, gate", "u = linear n, up", "s = silu g", "y = mul s, u"]
    text = graph({"x": "f32[m, 1056]"}, *first_steps, *second_steps, *nodes, weights=types_of(first | second))
    model, sets = compile_cuda(text, first | second), [random_tensors("f32", {"x": (m, 1056)}) for m in (1, 3)]

    def layer(x):
        n = x / np.sqrt(np.mean(np.square(wide(x)[0]), -1, keepdims=True))
        return (n @ gate.T) * sigmoid(n @ gate.T) * (n @ up.T)

    model.check(sets, layer, **CLOSE)
    assert kinds(model, sets[0]) == ["matvec"] and kinds(model, sets[1]) == ["rows", "matmul"]
