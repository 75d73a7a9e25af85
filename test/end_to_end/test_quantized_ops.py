"""Quantized models as people have them: torchao's archives, PT2E's ops, and the 8-bit floats."""

import io

import numpy as np
import pytest
from arrays import FLOAT8, load_tensors, save_tensors, types_of
from graphs import graph
from harness import (
    DEVICES,
    PYTHON_PATH,
    ROOT,
    Model,
    assert_close,
    fxc,
    python_that_loads_libraries,
    random_tensor,
    write_graph,
)
from test_pt2 import entries_of, zipped

ARCHIVE = ROOT / "test" / "fixtures" / "pt2" / "quantized.pt2"
EAGER = load_tensors(ARCHIVE.with_suffix(".safetensors"))
F32 = np.float32


def quantized_graph(inputs, *steps, **keys):
    """A step's op may be in a namespace that `graph` does not know."""
    text = graph(types_of(inputs), *steps, **keys)
    return (
        text.replace("aten.pt2e.", "quantized_decomposed.").replace("aten.ao.", "torchao.").replace("aten.out_", "out_")
    )


def codes_of(*shape, low=-128, high=127, dtype=np.int8):
    return np.random.default_rng(shape).integers(low, high + 1, shape).astype(dtype)


def check_exactly(compile_graph, inputs, steps, weights=None):
    text = quantized_graph(inputs, *steps, weights=types_of(weights or {}))
    model = compile_graph(text, weights)
    model.check([inputs], [[result for result in steps.values() if result is not None]], rtol=0, atol=0)
    return model


# ---- 8-bit floats ----


def float8_values(name):
    """Of the bytes 0 to 255."""
    bits, fraction_bits, is_fnuz = np.arange(256), int(name[6]), name.endswith("fnuz")
    field, fraction = (bits & 127) >> fraction_bits, (bits & (1 << fraction_bits) - 1) / 2**fraction_bits
    values = ((field > 0) + fraction) * 2.0 ** (np.maximum(field, 1) - (64 >> fraction_bits) + 1 - is_fnuz)
    if name == "f8_e5m2":
        values[field == 31] = np.where(fraction[field == 31] == 0, np.inf, np.nan)
    values[[128] if is_fnuz else [127, 255]] = np.nan
    return F32(np.where(bits < 128, values, -values))


def test_every_8_bit_float_widens_and_every_tie_rounds_to_even(compile_graph):
    inputs, steps, expected = {}, [], []
    too_large = {"f8_e4m3": [0x7E, 0xFE, 0x7F], "f8_e5m2": [0x7C, 0xFC, 0x7F]}  # for 1e9, -inf and NaN
    for name, dtype in FLOAT8.items():
        values = float8_values(name)
        finite = values[:128][np.isfinite(values[:128])]
        ties, below = (finite[:-1] + finite[1:]) / 2, np.arange(len(finite) - 1)
        wide = [finite, np.nextafter(ties, F32(0)), ties, np.nextafter(ties, F32(np.inf)), -finite[1:]]
        codes = [np.arange(len(finite)), below, below + below % 2, below + 1, below + 129]
        wide += [F32([-1e-20, 1e9, -np.inf, np.nan])]
        codes += [[0x80, *too_large[name]] if name in too_large else [0, 0x80, 0x80, 0x80]]
        inputs |= {f"x_{name}": np.arange(256).astype(np.uint8).view(dtype), f"y_{name}": np.concatenate(wide)}
        steps += [f"to.dtype x_{name}, f32", f"to.dtype y_{name}, {name}"]
        expected += [values, np.concatenate(codes).astype(np.uint8).view(dtype)]
    compile_graph(graph(types_of(inputs), *steps)).check([inputs], [expected], rtol=0, atol=0)


def test_the_special_values_of_8_bit_floats(compile_graph):
    inputs, steps, expected = {}, [], []
    for name, dtype in FLOAT8.items():
        x, values = f"x_{name}", float8_values(name)
        inputs[x], largest = np.arange(256).astype(np.uint8).view(dtype), values[np.isfinite(values)].max()
        steps += [f"{op} {x}" for op in ("isinf", "isneginf", "isfinite", "signbit")]
        steps += [f"{x}_finite = nan_to_num {x}", f"to.dtype {x}_finite, f32"]
        expected += [np.isinf(values), np.isneginf(values), np.isfinite(values), np.arange(256) >= 128]
        expected += [np.nan_to_num(values, posinf=largest, neginf=-largest)]
    compile_graph(graph(types_of(inputs), *steps)).check([inputs], [expected], rtol=0, atol=0)


def test_a_wrong_8_bit_float_is_refused_by_name(compile_graph):
    model = compile_graph(graph({"x": "f8_e4m3[2]"}, "to.dtype x, f32"), devices=["cpu"])
    assert "expected f8_e4m3, got f8_e5m2" in model.refusal({"x": np.zeros(2, FLOAT8["f8_e5m2"])})


# ---- Ops ----


def quantize(x, inverse, zero, low, high, dtype=np.int8):
    return np.clip(np.rint(x * inverse) + F32(zero), low, high).astype(dtype)


def test_pt2e_rounds_as_eager_does(compile_graph):
    """Half steps tell a product with the inverse from a quotient, and the zero point's two places apart."""
    x, q = F32(np.arange(-192, 192) * 0.05).reshape(4, 96), codes_of(4, 96)
    assert (np.rint(x * F32(10)) != np.rint(x / F32(0.1))).any()
    scales, zeros = F32([[0.1], [0.3], [0.05], [0.7]]), np.array([[3], [-5], [0], [1]])
    groups, small = np.abs(random_tensor(4, 3)), codes_of(4, 3)
    packed, rows = codes_of(4, 48, low=0, high=255, dtype=np.uint8), np.array([3, 0])
    unpacked = np.stack([packed >> 4, packed & 15], -1).reshape(4, 96) - F32(8)
    step = (x.max() - x.min()) / F32(255)
    middle = -np.rint(x.min() / step)
    inputs = {"x": x, "q": q, "s": scales, "z": zeros, "g": groups, "small": small, "packed": packed, "rows": rows}
    steps = {
        "pt2e.quantize_per_tensor x, 0.1, 3, 0, 90, u8": quantize(x, F32(10), 3, 0, 90, np.uint8),
        "pt2e.dequantize_per_tensor q, 0.1, 3, -128, 127, i8": (q - F32(3)) * F32(0.1),
        "pt2e.quantize_per_channel x, s, z, 0, -128, 127, i8": quantize(x, 1 / scales, zeros, -128, 127),
        "pt2e.dequantize_per_channel q, s, z, 0, -128, 127, i8; out_dtype: f16": np.float16(F32(q - zeros) * scales),
        "pt2e.quantize_per_token x, s, z, -99, 99, i8": quantize(x * (1 / scales) + F32(zeros), 1, 0, -99, 99),
        # Both are i8, so their difference wraps.
        "pt2e.dequantize_per_channel_group q, g, small, -128, 127, i8, 32, f32": (q - small.repeat(32, 1))
        * groups.repeat(32, 1),
        "pt2e.embedding_4bit packed, g, null, -8, 7, rows": (unpacked * groups.repeat(32, 1))[rows],
        "pt2e.embedding_byte q, s, null, -128, 127, rows": (q * scales)[rows],
        "step, middle = pt2e.choose_qparams.tensor x, 0, 255, 1e-6, u8": None,
        "pt2e.quantize_per_tensor.tensor x, step, middle, 0, 255, u8": quantize(x, 1 / step, middle, 0, 255, np.uint8),
    }
    check_exactly(compile_graph, inputs, steps)


def test_torchao_blocks_and_fake_quantization(compile_graph):
    x = random_tensor(4, 24)
    blocks = x.reshape(2, 2, 3, 8)
    low, high = (np.minimum(blocks.min((1, 3)), 0), np.maximum(blocks.max((1, 3)), 0))
    scale = (high - low) / F32(15)
    zero = np.clip(-8 - np.rint(low / scale), -8, 7)
    scales, zeros = (each.repeat(2, 0).repeat(8, 1) for each in (scale, zero))
    codes, odd = quantize(x, 1 / scales, zeros, -8, 7), F32([np.nan, np.inf, -np.inf, 0.375, 0.125])
    steps = {
        "s, z = ao.choose_qparams_affine x, ASYMMETRIC, [2, 8], i8, -8, 7": None,
        "q = ao.quantize_affine x, [2, 8], s, z, i8, -8, 7": None,
        "ao.dequantize_affine q, [2, 8], s, z, i8, -8, 7": (codes - zeros) * scales,
        "ao.choose_scale_float8 x, [1, 24]": np.abs(x).max(1, keepdims=True) / F32(448),
        "fake_quantize_per_tensor_affine odd, 0.25, 1, -3, 9": F32([-1, 2, -1, 0.5, 0]),
    }
    check_exactly(compile_graph, {"x": x, "odd": odd}, steps)


def test_products_of_bytes(compile_graph):
    """Small whole numbers and powers of two make every sum exact."""
    a, w, x = codes_of(5, 40, low=0, high=255, dtype=np.uint8), codes_of(40, 24), F32(codes_of(5, 24, low=-4, high=4))
    eights = codes_of(24, 24, low=0x30, high=0x47, dtype=np.uint8)
    scales, values = F32(2.0 ** (np.arange(40) % 5)), float8_values("f8_e4m3")[eights]
    rows, sums = scales[:24, None], a.astype(np.int32) @ w.astype(np.int32)
    inputs = {"a": a, "w": w, "x": x, "s": scales, "e": eights.view(FLOAT8["f8_e4m3"]), "r": rows, "c": rows.T}
    steps = {
        "_int_mm a, w": sums,
        "out_dtype 'aten.mm.default', i32, a, w": sums,
        "_weight_int8pack_mm x, w, s": x @ w.T * scales,
        "_scaled_mm e, e, r, c; out_dtype: f32": values @ values * rows * rows.T,
        "_scaled_mm_v2 e, e, [r], [1], [0], [c], [1], [0], null, f32": values @ values * rows * rows.T,
    }
    check_exactly(compile_graph, inputs, steps)


@pytest.mark.parametrize(
    "step, reason",
    [
        ("ao.dequantize_affine q, [1, 5], s, null, i8", "blocks of 5 do not divide the size 8"),
        ("ao.dequantize_affine q, [1, 4], s, null, i8", "and the number of blocks differ, 2 and 4"),
        ("pt2e.quantize_per_tensor s, 0.1, 0, 0, 255, i8", "0 to 255 is not a range of i8"),
        ("_weight_int4pack_mm q, q, 32, s", "does not know this quantization scheme; use PT2E, or torchao's"),
    ],
)
def test_refusals(tmp_path, step, reason):
    source = write_graph(tmp_path, quantized_graph({"q": codes_of(2, 8), "s": F32([1, 2])}, step))
    assert reason in fxc("compile", source, "-o", tmp_path / "m.so", status=1).stderr


# ---- What the compiler sees in the weights ----

TABLE = {"q": codes_of(6, 32, low=-8, high=7), "s": np.abs(random_tensor(6, 2)), "z": np.zeros((6, 2), np.int8)}
DEQUANTIZE = "w = ao.dequantize_affine q, [1, 16], s, z, i8, -8, 7"


def table_of(q, s, z):
    return (F32(q) - z.repeat(16, 1)) * s.repeat(16, 1)


def load_failure(model, weights, inputs, device):
    given, result = save_tensors(weights.with_name("x"), inputs), weights.with_name("y")
    words = ["--device", device, "--weights", weights, "--input", given, "--output", result]
    message = fxc("run", model.library, *words, status=1).stderr
    assert not result.exists()
    return message


def test_other_weights_load_unless_they_break_an_assumption(compile_graph, tmp_path):
    x = {"x": random_tensor(3, 32)}
    model = compile_graph(quantized_graph(x, DEQUANTIZE, "linear x, w", weights=types_of(TABLE)), TABLE)
    other, flags = TABLE | {"q": ~TABLE["q"]}, ["--weights", tmp_path / "other"]
    save_tensors(flags[1], other)
    model.check([x], lambda x: x @ table_of(**other).T, flags=flags)
    for name, value, reason in (("q", 8, "between -8 and 7"), ("q", -9, "between -8 and 7"), ("z", 1, "all 0")):
        broken = TABLE[name].copy()
        broken[-1, -1] = value
        save_tensors(flags[1], TABLE | {name: broken})
        for device in DEVICES:
            assert f"needs the values of '{name}' to be {reason}" in load_failure(model, flags[1], x, device)


def test_an_assumption_inside_a_branch_is_checked_at_load(compile_graph, tmp_path):
    table = "{name: w, target: torchao.dequantize_affine, args: [q, [1, 16], s, z, i8, -8, 7]}"
    sides = {"then": {"nodes": [table], "outputs": ["w"]}, "else": {"nodes": [], "outputs": ["x"]}}
    step = {"target": "cond", "args": ["on"]} | sides
    on, off = ({"x": random_tensor(6, 32), "on": np.array(each)} for each in (True, False))
    model = compile_graph(graph(types_of(on), step, weights=types_of(TABLE)), TABLE, devices=["cpu"])
    model.check([on, off], [table_of(**TABLE), off["x"]])
    other = save_tensors(tmp_path / "other", TABLE | {"z": TABLE["z"] + 1})
    assert "needs the values of 'z' to be all 0" in load_failure(model, other, off, "cpu")
    script = f"import fxc; fxc.load({str(model.library)!r}, weights={str(other)!r})"
    assert "LoadError: " in python_that_loads_libraries("-c", script, env={"PYTHONPATH": PYTHON_PATH}, status=1).stderr


def test_codes_outside_their_stated_range_keep_their_values(compile_graph):
    weights = TABLE | {"q": codes_of(6, 32)}
    check_exactly(compile_graph, {}, {DEQUANTIZE: None, "clone w": table_of(**weights)}, weights)


def test_nothing_is_assumed_of_a_weight_that_is_written_later(compile_graph):
    text = quantized_graph({}, DEQUANTIZE, "moved = add_ z, 9", outputs="w", weights=types_of(TABLE))
    compile_graph(text, TABLE).check([{}, {}], [table_of(**TABLE), table_of(**TABLE | {"z": TABLE["z"] + 9})])


def test_nothing_is_assumed_of_state_that_another_entry_point_writes(tmp_path):
    library, x = tmp_path / "m.so", save_tensors(tmp_path / "x", {"x": EAGER["x"]})
    fxc("compile", ARCHIVE, "-o", library, "--model=look_up", "--model=shift", "--share-state", "--target=cpu")
    calls = [("--entry", entry, "--input", x, "--output", tmp_path / entry) for entry in ("shift", "look_up")]
    fxc("run", library, *calls[0], *calls[1])
    assert_close(load_tensors(tmp_path / "look_up")["output_0"], EAGER["x"])


# ---- torchao's tensor subclasses ----


@pytest.mark.parametrize("scheme", ["int8_dynamic", "int4", "float8"])
def test_a_subclass_becomes_plain_weights(tmp_path, scheme):
    fxc("convert", ARCHIVE, "--model", scheme, "-o", tmp_path / "m.graph")
    assert {"layer.weight.qdata", "table.weight.scale"} <= load_tensors(tmp_path / "m.graph.safetensors").keys()
    Model.compile(tmp_path / "m.graph").check([{"x": EAGER["x"]}], [EAGER[scheme]])


def test_a_subclass_that_cannot_be_read_is_refused_by_name(tmp_path):
    def refusal(model, old=b"", new=b""):
        entries = entries_of("quantized")
        for name, contents in entries.items():
            if contents.startswith(b"PK"):
                inner = entries_of(io.BytesIO(contents))
                entries[name] = zipped({key: data.replace(old, new) for key, data in inner.items()})
        (tmp_path / "m.pt2").write_bytes(zipped(entries))
        return fxc("convert", tmp_path / "m.pt2", "--model", model, "-o", tmp_path / "m.graph", status=1).stderr

    message = refusal("float8", b"torchao.quantization\n", b"mine\n")
    assert "weight 'layer.weight': it is a mine.Float8Tensor" in message and "run_decompositions()" in message
    assert "reads its 'qdata', which this torchao.quantization.Float8Tensor lacks" in refusal(
        "float8", b"qdata", b"other"
    )
    message = refusal("row")
    assert "Int8Tensor, and the archive does not say what that means to aten.select" in message
    assert "use IntxWeightOnlyConfig" in message
