"""Products of quantized tensors on each CPU level, against NumPy."""

import numpy as np
import pytest
from arrays import BFLOAT16, cast, types_of, wide
from graphs import graph
from harness import SANITIZED, Model, assert_close, fxc, random_tensor, write_graph
from levels import ARM_PROCESSORS, DOT_LEVELS, LEVELS, ON_X86, compile_emulated, compile_for, obstacle
from references import convolve

ROWS = {"rows": {"typical": 37}}


@pytest.fixture(params=[*LEVELS, *DOT_LEVELS])
def compile_level(request, tmp_path):
    level = request.param
    reason = obstacle(level)
    if reason and (not level.startswith("x86-64-v4") or SANITIZED):
        pytest.skip(reason)
    build = compile_emulated if reason else compile_for
    return lambda text, weights, flags=(): build(level, write_graph(tmp_path, text, weights), flags)


def codes(*shape, dtype=np.int8, seed=0):
    """With the ends of the range in whole rows, whose pairs of products overflow 16 bits."""
    limits = np.iinfo(dtype)
    array = np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)
    array[0], array[-1] = limits.min, limits.max
    return array


def scales(*shape):
    return np.abs(random_tensor(*shape)) / 64 + np.float32(0.001)


def in_blocks(name, columns, k, length, centred):
    """Steps that make `name` from the float codes `centred`, and `name`_scales."""
    return [
        f"{name}_blocks = view {centred}, [{columns}, {k // length}, {length}]",
        f"{name}_scaled = mul {name}_blocks, {name}_scales",
        f"{name} = view {name}_scaled, [{columns}, {k}]",
    ]


def nibbles(name, zero):
    return [
        f"{name}_low = bitwise_and {name}_codes, 15",
        f"{name}_float = to {name}_low, f32",
        f"{name}_centred = sub {name}_float, {zero}",
    ]


def dequantized(centred, block_scales):
    return (centred.reshape(*block_scales.shape[:2], -1) * block_scales.astype(np.float64)).reshape(centred.shape)


def test_integer_products_are_exact(compile_level):
    weights = {"w": codes(75, 162).T.copy(), "long": codes(20, 9001).T.copy()}
    inputs = {"signed": "i8[rows, 162]", "unsigned": "u8[rows, 162]", "far": "u8[30, 9001]"}
    inputs |= {"left": "i8[9, k]", "right": "i8[k, 21]"}
    steps = ["_int_mm signed, w", "_int_mm unsigned, w", "_int_mm far, long", "_int_mm left, right"]
    model = compile_level(graph(inputs, *steps, weights=types_of(weights), symbols=ROWS), weights)
    sets = [
        {
            "signed": codes(rows, 162),
            "unsigned": codes(rows, 162, dtype=np.uint8),
            "far": codes(30, 9001, dtype=np.uint8),
            "left": codes(9, rows),
            "right": codes(rows, 21),
        }
        for rows in (37, 1, 6)
    ]

    def products(signed, unsigned, far, left, right):
        pairs = [(signed, weights["w"]), (unsigned, weights["w"]), (far, weights["long"]), (left, right)]
        return tuple(a.astype(np.int32) @ b.astype(np.int32) for a, b in pairs)

    model.check(sets, products, 0, 0)


DEQUANTIZED_WEIGHTS = {
    "w_codes": codes(40, 96),
    "w_scales": scales(40, 1),
    "first_codes": codes(24, 3, 3, 3),
    "second_codes": codes(24, 20, 3, 3),
    "filter_scales": scales(24, 1, 1, 1),
    "four_codes": codes(43, 96, dtype=np.uint8),
    "four_scales": scales(43, 3, 1),
    "eight_codes": codes(43, 96),
    "eight_scales": scales(43, 2, 1),
}
DEQUANTIZED = graph(
    {"x": "i8[rows, 96]", "zero": "f32[rows, 1]", "scale": "f32[rows, 1]"}
    | {"photo": "u8[2, 3, 9, 7]", "image": "u8[2, 20, 9, 7]"},
    *("x_float = to x, f32", "x_centred = sub x_float, zero", "a = mul x_centred, scale"),
    *("w_float = to w_codes, f32", "w = mul w_float, w_scales", "linear a, w"),
    *(
        step
        for source, name in (("photo", "first"), ("image", "second"))
        for step in (
            f"{source}_float = to {source}, f32",
            f"{source}_centred = sub {source}_float, 117",
            f"{source}_real = mul {source}_centred, 0.25",
            f"{name}_float = to {name}_codes, f32",
            f"{name} = mul {name}_float, filter_scales",
            f"conv2d {source}_real, {name}, null, [1, 1], [1, 1]",
        )
    ),
    *nibbles("four", 8),
    *in_blocks("four", 43, 96, 32, "four_centred"),
    "linear a, four",
    "eight_float = to eight_codes, f32",
    *in_blocks("eight", 43, 96, 48, "eight_float"),
    "linear a, eight",
    weights=types_of(DEQUANTIZED_WEIGHTS),
    symbols=ROWS,
)


def dequantized_inputs(rows):
    zero = np.resize(np.float32([-128, 127, 3, 0.5, 300]), (rows, 1))  # the last two are no codes
    images = {name: codes(2, channels, 9, 7, dtype=np.uint8) for name, channels in (("photo", 3), ("image", 20))}
    images["image"][1] = codes(20, 9, 7, dtype=np.uint8)
    return {"x": codes(rows, 96), "zero": zero, "scale": scales(rows, 1)} | images


def dequantized_results(x, zero, scale, photo, image):
    w = {name: array.astype(np.float64) for name, array in DEQUANTIZED_WEIGHTS.items()}
    a = (x - zero.astype(np.float64)) * scale
    return (
        a @ (w["w_codes"] * w["w_scales"]).T,
        convolve((photo - 117.0) / 4, w["first_codes"] * w["filter_scales"], 1, 1),
        convolve((image - 117.0) / 4, w["second_codes"] * w["filter_scales"], 1, 1),
        a @ dequantized(w["four_codes"] % 16 - 8, w["four_scales"]).T,
        a @ dequantized(w["eight_codes"], w["eight_scales"]).T,
    )


def check_dequantized(model, row_counts=(37, 1, 6)):
    sets = [dequantized_inputs(rows) for rows in row_counts]
    for inputs, got in zip(sets, model.run(sets), strict=True):
        for k, expected in enumerate(dequantized_results(**inputs)):
            assert_close(got[f"output_{k}"], expected, 1e-5, 1e-6 * np.abs(expected).max(), f"output_{k}")


def test_products_of_dequantized_tensors(compile_level):
    check_dequantized(compile_level(DEQUANTIZED, DEQUANTIZED_WEIGHTS))


def test_those_use_dot_instructions_unless_the_pass_is_skipped(tmp_path):
    source = write_graph(tmp_path, DEQUANTIZED, DEQUANTIZED_WEIGHTS)
    flags = ["--target", "cpu", "--cpu", LEVELS[0], "--emit", "llvm", "-o", tmp_path / "out", "--dump-after", "borders"]
    assert fxc("compile", source, *flags).stderr.count(" depth ") == 5
    assert " depth " not in fxc("compile", source, *flags, "--skip", "integer-matmuls").stderr
    check_dequantized(Model.compile(source, ["--skip", "integer-matmuls"], ["cpu"]))


def test_a_weights_zero_points_leave_the_dot_instructions(compile_graph, tmp_path):
    steps, weights, floats = ["x_float = to x, f32", "x_centred = sub x_float, 3", "a = mul x_centred, scale"], {}, []
    for name, dtype, mask, blocks in (("four", np.uint8, 15, 3), ("low", np.uint8, 255, 2), ("row", np.int8, -1, 1)):
        q, z = codes(43, blocks, 96 // blocks, dtype=dtype), codes(43, blocks, 1, dtype=dtype)[::-1] & dtype(mask)
        weights |= {f"{name}_codes": q, f"{name}_zeros": z, f"{name}_scales": scales(43, blocks, 1)}
        steps += nibbles(name, f"{name}_zeros")[:1] if mask == 15 else [f"{name}_low = alias {name}_codes"]
        steps += nibbles(name, f"{name}_zeros")[1:] + in_blocks(name, 43, 96, 96 // blocks, f"{name}_centred")
        steps += [f"linear a, {name}"]
        floats += [((q & dtype(mask)) - np.float64(z)) * weights[f"{name}_scales"]]
    text = graph({"x": "i8[rows, 96]", "scale": "f32[rows, 1]"}, *steps, weights=types_of(weights), symbols=ROWS)
    sets = [{"x": codes(rows, 96), "scale": scales(rows, 1)} for rows in (37, 1)]
    model = compile_graph(text, weights)
    model.check(sets, lambda x, scale: [np.float32((x - 3.0) * scale @ w.reshape(43, 96).T) for w in floats], atol=2e-3)
    flags = ["--target", "cpu", "--cpu", LEVELS[0], "--emit", "llvm", "-o", tmp_path / "out", "--dump-after", "borders"]
    assert fxc("compile", model.source, *flags).stderr.count(" depth ") == 3


def test_the_default_build_adds_the_levels_with_dot_instructions(tmp_path):
    model = Model.compile(write_graph(tmp_path, DEQUANTIZED, DEQUANTIZED_WEIGHTS), ["--cpu", "portable"], ["cpu"])
    wanted = [DOT_LEVELS[0], *LEVELS[:3]] if ON_X86 else [*DOT_LEVELS, *LEVELS]
    assert [variant["name"] for variant in model.describe()["variants"]] == wanted
    check_dequantized(model, [5])


@pytest.mark.parametrize("level", ARM_PROCESSORS)
def test_an_arm_processor_picks_the_best_that_it_has(tmp_path, level):
    if not ON_X86 or obstacle(level):
        pytest.skip("needs QEMU")
    inputs = {"a": codes(5, 16), "b": codes(16, 8)}
    source = write_graph(tmp_path, graph(types_of(inputs), "_int_mm a, b"))
    model = compile_for(level, source, levels=",".join(ARM_PROCESSORS))
    model.check([inputs], lambda a, b: a.astype(np.int32) @ b.astype(np.int32), 0, 0)


NARROW_WEIGHTS = {
    "four_codes": codes(300, 192, dtype=np.uint8),
    "four_scales": scales(300, 3, 1),
    "four_zeros": codes(300, 1, dtype=np.uint8) % 16,
    "eight_codes": codes(301, 192),
    "eight_scales": scales(301, 1),
    "brain": random_tensor(200, 192, dtype=BFLOAT16),
}
NARROW = graph(
    {"x": "f32[rows, 192]", "tokens": "i64[rows]"},
    *nibbles("four", "four_zeros"),
    *in_blocks("four", 300, 192, 64, "four_centred"),
    *("linear x, four", "embedding four, tokens"),
    *("eight_float = to eight_codes, f32", "eight = mul eight_float, eight_scales", "linear x, eight"),
    *("widened = to brain, f32", "linear x, widened"),
    weights=types_of(NARROW_WEIGHTS),
    symbols=ROWS,
)


def test_narrow_weights_are_widened_in_the_kernel(compile_level):
    def results(x, tokens):
        w = NARROW_WEIGHTS
        four = dequantized(w["four_codes"] % 16 - w["four_zeros"].astype(np.float64), w["four_scales"])
        eight = w["eight_codes"] * w["eight_scales"].astype(np.float64)
        return x @ four.T, four[tokens], x @ eight.T, x @ cast(w["brain"], np.float64).T

    sets = [{"x": random_tensor(rows, 192), "tokens": np.arange(rows) ** 2 % 300} for rows in (37, 1, 6)]
    compile_level(NARROW, NARROW_WEIGHTS).check(sets, results, atol=1e-4)


def test_narrow_weights_stay_narrow_in_memory(tmp_path):
    model = Model.compile(write_graph(tmp_path, NARROW, NARROW_WEIGHTS), [], ["cpu"])
    narrow = 300 * 192 / 2 + 301 * 192 + 200 * 192 * 2
    assert narrow <= model.describe()["variants"][0]["prepared_bytes"] <= 1.25 * narrow


@pytest.mark.parametrize("bits", [8, 4])
def test_rounded_activations(compile_level, bits):
    """Weights and activations that their codes hold exactly, with a scale for each block, leave only f32's errors."""
    random, peak = np.random.default_rng(bits), 127 if bits == 8 else -8

    def exact(rows, k, peak):
        array = random.integers(-abs(peak) + 1, abs(peak), (rows, k // 32, 32)).astype(np.float32)
        array[:, :, 5] = peak
        array[-1] = peak
        return (array * 2.0 ** random.integers(-9, -5, (rows, k // 32, 1))).reshape(rows, k).astype(np.float32)

    weights = {"gate": exact(264, 256, peak), "up": exact(264, 256, peak), "long": exact(136, 8192, peak)}
    steps = ["g = linear x, gate", "u = linear x, up", "mul g, u", "linear far, long"]
    text = graph({"x": "f32[rows, 256]", "far": "f32[29, 8192]"}, *steps, weights=types_of(weights), symbols=ROWS)
    sets = [{"x": exact(rows, 256, 127), "far": exact(29, 8192, -127)} for rows in (37, 1, 6)]
    sets[0]["x"][1, :32], sets[0]["x"][2, 40], sets[0]["x"][3, 70] = 0, np.inf, np.nan
    model = compile_level(text, weights, ["--quantize", f"int{bits}"])
    for inputs, got in zip(sets, model.run(sets), strict=True):
        x, far, gate, up, long = wide(*inputs.values(), *weights.values())
        x[~np.isfinite(x).all(1)] = np.nan
        for k, expected in enumerate([(x @ gate.T) * (x @ up.T), far @ long.T]):
            assert_close(got[f"output_{k}"], expected, 1e-4, 1e-4 * np.nanmedian(np.abs(expected)), f"output_{k}")


def test_quantized_siblings_merge_and_stay_narrow(tmp_path):
    columns = {"q": 200, "k": 104, "v": 96}
    weights = {f"{name}_codes": codes(n, 192, dtype=np.uint8) for name, n in columns.items()}
    weights |= {f"{name}_scales": scales(n, 6, 1) for name, n in columns.items()}
    steps = [
        step
        for name, n in columns.items()
        for step in (*nibbles(name, 8), *in_blocks(name, n, 192, 32, f"{name}_centred"), f"linear x, {name}")
    ]
    text = graph({"x": "f32[rows, 192]"}, *steps, weights=types_of(weights), symbols=ROWS)
    model = Model.compile(write_graph(tmp_path, text, weights))
    real = [dequantized(weights[f"{name}_codes"] % 16 - 8.0, weights[f"{name}_scales"]) for name in columns]
    sets = [{"x": random_tensor(rows, 192)} for rows in (1, 37)]
    model.check(sets, lambda x: tuple(x @ w.T for w in real), atol=1e-4)
    assert fxc("compile", model.source, "--emit", "ir", "-o", "-").stdout.count("matmul") == 1
    assert all(variant["prepared_bytes"] <= 400 * 192 * 0.7 for variant in model.describe()["variants"])


def test_repeated_codes_are_not_rounded_again(tmp_path):
    weights = {"w_codes": codes(24, 64, dtype=np.uint8), "w_scales": scales(24, 2, 1)}
    steps = ["real = to x, f32", "a = repeat real, [1, 2]", *nibbles("w", 8), *in_blocks("w", 24, 64, 32, "w_centred")]
    text = graph({"x": "i8[5, 32]"}, *steps, "linear a, w", weights=types_of(weights))
    w = dequantized(weights["w_codes"] % 16 - 8.0, weights["w_scales"])
    model = Model.compile(write_graph(tmp_path, text, weights), [], ["cpu"])
    model.check([{"x": codes(5, 32) // 3}], lambda x: np.tile(x, 2) @ w.T, atol=1e-4)


def test_quantized_filters_stay_narrow(tmp_path):
    weights = {"c": codes(128, 128, 3, 3), "s": scales(128, 1, 1, 1)}
    steps = ["real = to c, f32", "w = mul real, s", "conv2d x, w, null, [1, 1], [1, 1]"]
    text = graph({"x": "f32[1, 128, 28, 28]"}, *steps, weights=types_of(weights))
    model = Model.compile(write_graph(tmp_path, text, weights), [], ["cpu"])
    assert model.describe()["variants"][0]["prepared_bytes"] <= 1.25 * weights["c"].nbytes


def test_a_weight_that_a_batch_shares_stays_narrow(tmp_path):
    weights = {"c": codes(3, 96, 64), "s": scales(3, 1, 64)}
    steps = ["real = to c, f32", "w = mul real, s", "matmul x, w"]
    text = graph({"x": "f32[batch, 3, 5, 96]"}, *steps, weights=types_of(weights), symbols={"batch": {"min": 0}})
    model = Model.compile(write_graph(tmp_path, text, weights))
    sets = [{"x": random_tensor(batch, 3, 5, 96)} for batch in (4, 0)]
    model.check(sets, lambda x: x @ (weights["c"] * weights["s"].astype(np.float64)), atol=1e-4)
    assert all(each["prepared_bytes"] <= 1.25 * weights["c"].nbytes for each in model.describe()["variants"])


def test_offsets_that_wrap_or_cancel_are_no_zero_points(tmp_path):
    weights = {"c": codes(24, 32)}
    steps = ["w = to c, f32", "wide = to x, i32", "real = to x, f32"]
    steps += ["moved = sub wide, zero", "wrapped = to moved, f32", "linear wrapped, w"]
    steps += [f"far = add real, {2**28}", f"rounded = sub far, {2**28}", "linear rounded, w"]
    inputs = {"x": codes(3, 32), "zero": np.int32([[2**31 - 9], [3], [9 - 2**31]])}
    model = Model.compile(write_graph(tmp_path, graph(types_of(inputs), *steps, weights=types_of(weights)), weights))
    x, far, w = inputs["x"], np.float32(2**28), weights["c"].T.astype(np.float64)
    for device in model.devices:
        got = model.run([inputs], device)[0]
        for k, expected in enumerate([(x - inputs["zero"]) @ w, (x.astype(np.float32) + far - far) @ w]):
            assert_close(got[f"output_{k}"], expected, 0, 1e-5 * np.abs(expected).max(), f"output_{k}")
