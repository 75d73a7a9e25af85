"""fxc compile --quantize. The references dequantize the codes and scales in the library's weights file."""

import numpy as np
import pytest
from arrays import BFLOAT16, cast, load_tensors, save_tensors, types_of, wide
from graphs import graph
from harness import Model, fxc, random_tensor, write_graph
from test_entry_points import X, build, deep, described, run

MOST_ERROR = {8: 0.006, 4: 0.09}  # of normally distributed weights
ROUNDED_ACTIVATIONS = 0.012
W = random_tensor(128, 64)


def quantized(folder, bits, inputs, steps, weights, flags=(), devices=("cpu",)):
    source = write_graph(folder, graph(inputs, *steps, weights=types_of(weights)), weights)
    return Model.compile(source, [f"--quantize=int{bits}", "--weights=external", *flags], devices)


def linear(folder, bits, w, flags=()):
    return quantized(folder, bits, types_of({"x": w[:3]}), ["linear x, w"], {"w": w}, flags)


def stored(model):
    return load_tensors(model.library.with_suffix(".weights"))


def dequantized(model, name):
    """With K last, in whole blocks."""
    tensors = stored(model)
    codes, scales = tensors[f"{name}.codes"], tensors[f"{name}.scales"]
    if codes.dtype == np.uint8:
        codes = np.stack([codes & 15, codes >> 4], -1).reshape(*codes.shape[:-1], -1) - 8.0
    assert codes.min() >= -127
    return codes * np.repeat(*wide(scales), 32, -1)


def error(got, expected, axis=None):
    got, expected = wide(got, expected)
    assert got.shape == expected.shape
    return np.max(np.linalg.norm(got - expected, axis=axis) / np.linalg.norm(expected, axis=axis))


def check(model, inputs, expected, most=ROUNDED_ACTIVATIONS):
    for device in model.devices:
        results = model.run([inputs], device, checking=True)[0]
        for k, wanted in enumerate(expected):
            assert error(results[f"output_{k}"], wanted) < most, f"output {k} on {device}"


def bits_of(description):
    return {each["name"]: each["bits"] for each in description["quantized"]}


def planned(folder, inputs, steps, weights, *flags, status=0):
    """The graph after the pass, without the time to compile it; or the refusal."""
    source = write_graph(folder, graph(inputs, *steps, weights=types_of(weights)), weights)
    done = fxc("compile", source, "--emit=ir", "-o-", *flags, status=status, cwd=folder)
    lines = [line.split() for line in done.stdout.splitlines()]
    types = {words[1][1:]: words[3].split("[")[0] for words in lines if words[0] == "weight"}
    return done.stderr if status else {name: dtype for name, dtype in types.items() if not name.endswith(".scales")}


@pytest.mark.parametrize("bits", [8, 4])
def test_the_error_is_below_plain_roundings_and_is_reported(tmp_path, bits):
    w = random_tensor(1100, 256)
    w[5] = 0
    model = linear(tmp_path / "one", bits, w, ["-j1"])
    assert stored(model).keys() == {"w.codes", "w.scales"}
    assert sum(each.nbytes for each in stored(model).values()) == w.size * (bits + 0.5) / 8

    blocks = np.delete(w, 5, 0).reshape(-1, 32)
    extremes = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1)
    least, most = (-8, 7) if bits == 4 else (-127, 127)
    plain = np.clip(np.rint(blocks / extremes * least), least, most) * extremes / least
    found = error(dequantized(model, "w"), w)
    assert found < 0.96 * error(plain, blocks)
    assert not dequantized(model, "w")[5].any()

    how = {"name": "w", "type": "f32[1100, 256]", "bits": bits, "block": 32, "scales": "f16"}
    assert model.describe()["quantized"] == [how | {"error": pytest.approx(found, 1e-3)}]
    line = f"  w: f32[1100, 256] as int{bits} in blocks of 32 with f16 scales, error {found:.2%}\n"
    assert line in fxc("inspect", model.library).stdout
    assert linear(tmp_path / "three", bits, w, ["-j3"]).library.read_bytes() == model.library.read_bytes()


@pytest.mark.parametrize("bits", [8, 4])
def test_matrices_under_views_and_casts(tmp_path, bits):
    weights = {"plain": random_tensor(130, 128), "flipped": random_tensor(128, 136), "odd": random_tensor(128, 75)}
    weights |= {"half": random_tensor(128, 128, dtype=BFLOAT16), "experts": random_tensor(3, 128, 128)}
    weights["sliced"] = random_tensor(160, 136)
    steps = ["linear x, plain", "mm x, flipped", "short = slice x, 1, 0, 75", "linear short, odd"]
    steps += ["single = to half, f32", "linear x, single", "across = mm x, single", "clone across"]
    steps += ["rows = slice sliced, 0, 16, 150", "part = slice rows, 1, 8, 136", "linear x, part"]
    steps += ["matmul x, experts", "chosen = index_select experts, 0, picks", "matmul x, chosen", "sum plain, [1]"]
    model = quantized(tmp_path, bits, {"x": "f32[5, 128]", "picks": "i64[2]"}, steps, weights, devices=("cpu", "cuda"))

    assert bits_of(model.describe()) == dict.fromkeys(weights, bits)
    assert [name for name in weights if name in stored(model)] == ["plain"]  # for the sum
    q = {name: dequantized(model, name) for name in weights}
    q |= {"flipped": q["flipped"].T, "experts": q["experts"].swapaxes(1, 2)}
    q |= {"odd": q["odd"][:, :75], "sliced": q["sliced"][:, :136]}
    assert max(error(q[name], w) for name, w in weights.items()) < MOST_ERROR[bits]
    x, picks = random_tensor(5, 128), np.array([2, 0])
    expected = [x @ q["plain"].T, x @ q["flipped"], x[:, :75] @ q["odd"].T, x @ q["half"].T, x @ q["half"]]
    expected += [x @ q["sliced"][16:150, 8:].T, x @ q["experts"], x @ q["experts"][picks], weights["plain"].sum(1)]
    check(model, {"x": x, "picks": picks}, expected)


def test_a_tied_embedding_has_one_copy_in_8_bits(tmp_path):
    weights = {"table": random_tensor(200, 128, dtype=np.float16), "w": random_tensor(128, 128, dtype=np.float16) / 8}
    steps = ["x = embedding table, tokens", "clone x", "h = linear x, w", "linear h, table"]
    model = quantized(tmp_path, 4, {"tokens": "i64[3]"}, steps, weights, devices=("cpu", "cuda"))
    assert bits_of(model.describe()) == {"table": 8, "w": 4} and len(stored(model)) == 4
    table, tokens = dequantized(model, "table"), np.array([199, 0, 7])
    assert error(table, weights["table"]) < MOST_ERROR[8]
    check(model, {"tokens": tokens}, [table[tokens], table[tokens] @ dequantized(model, "w").T @ table.T], 0.02)
    assert "index out of range" in model.refusal({"tokens": tokens + 1})


def test_a_matrix_inside_a_branch_and_after_it(tmp_path):
    text = """
        inputs: {x: "f32[3, 64]", flag: "bool[]"}
        weights: {w: "f32[128, 64]"}
        nodes:
          - name: y
            target: cond
            args: [flag]
            then: {nodes: [{name: a, target: aten.linear, args: [x, w]}], outputs: [a]}
            else:
              nodes: [{name: n, target: aten.neg, args: [x]}, {name: b, target: aten.linear, args: [n, w]}]
              outputs: [b]
          - {name: z, target: aten.linear, args: [x, w]}
        outputs: [y, z]
    """
    model = Model.compile(write_graph(tmp_path, text, {"w": W}), ["--quantize=int4", "--weights=external"], ["cpu"])
    x = random_tensor(3, 64)
    y = x @ dequantized(model, "w").T
    check(model, {"x": x, "flag": np.array(False)}, [-y, y])


@pytest.mark.parametrize("bits, factor", [(8, 1e-7), (4, 1e-25), (8, 1e9), (4, 1e30)])
def test_scales_beyond_f16_become_bf16(tmp_path, bits, factor):
    w = W.copy()
    w[77] *= factor
    model = linear(tmp_path, bits, w)
    assert model.describe()["quantized"][0]["scales"] == "bf16"
    assert error(dequantized(model, "w"), w, axis=1) < 1.4 * MOST_ERROR[bits]
    x = random_tensor(3, 64)
    got, expected = model.run([{"x": x}])[0]["output_0"], x @ dequantized(model, "w").T
    assert error(got[:, 77], expected[:, 77]) < 0.05 and error(got[:, :77], expected[:, :77]) < ROUNDED_ACTIVATIONS


@pytest.mark.parametrize("bits, dtype", [(8, np.float16), (4, np.float16), (8, np.float32), (4, np.float32)])
def test_the_largest_values_stay_finite(tmp_path, bits, dtype):
    largest = float(np.finfo(dtype).max)
    w = cast(np.clip(W, -1.5, 1.5).astype(np.float64) / 1.5 * largest, dtype)
    rounded = dequantized(linear(tmp_path, bits, w), "w")
    assert np.abs(rounded).max() <= largest and error(rounded, w) < 1.5 * MOST_ERROR[bits]


def test_what_stays_float(tmp_path):
    shapes = {"w": (128, 64), "router": (64, 64), "filters": (128, 128, 1), "state": (128, 64), "angles": (128, 64)}
    shapes |= {"left": (128, 64), "low": (128, 64), "rank": (128, 64)}
    weights = {name: random_tensor(*shape) for name, shape in shapes.items()} | {"double": np.float64(W)}
    steps = ["linear x, w", "linear x, router", "conv1d signal, filters", "linear x, state", "new = add_ state, 1"]
    steps += ["index angles, [places]", "linear left, x", "linear low, rank", "x64 = to x, f64", "linear x64, double"]
    inputs = {"x": "f32[3, 64]", "signal": "f32[1, 128, 9]", "places": "i64[2]"}
    floats = dict.fromkeys(shapes, "f32") | {"double": "f64"}
    assert planned(tmp_path, inputs, steps, weights) == floats
    del floats["w"]
    assert planned(tmp_path, inputs, steps, weights, "--quantize=int8") == floats | {"w.codes": "i8"}


@pytest.mark.parametrize("hidden, values", [(2048, "i8"), (256, "u8")])
def test_an_output_matrix_and_few_values_get_8_bits(tmp_path, hidden, values):
    shapes = dict.fromkeys("qkv", (128, 128)) | {"up": (hidden, 128), "down": (128, hidden), "head": (2049, 128)}
    steps = [f"{name}s = linear x, {name}" for name in "qkv"]
    steps += ["a = scaled_dot_product_attention qs, ks, vs", "u = linear a, up", "g = silu u", "d = linear g, down"]
    weights = {name: random_tensor(*shape) for name, shape in shapes.items()}
    types = planned(tmp_path, {"x": "f32[1, 2, 9, 128]"}, [*steps, "linear d, head"], weights, "--quantize=int4")
    assert types == {f"{name}.codes": "u8" for name in shapes} | {"v.codes": values, "head.codes": "i8"}


def test_a_model_without_large_matrices_gets_a_note(tmp_path):
    source = write_graph(tmp_path, graph({"x": "f32[3, 64]", "w": "f32[128, 64]"}, "linear x, w"))
    assert "note: --quantize finds no" in fxc("compile", source, "--emit=ir", "-o-", "--quantize=int8").stderr


def test_patterns_and_settings(tmp_path):
    weights = {"first_w": W, "second_w": -W, "third": W + 1}
    model = tmp_path, {"x": "f32[3, 64]"}, [f"linear x, {name}" for name in weights], weights
    kept = {"first_w": "f32", "second_w": "f32", "third.codes": "i8"}
    assert planned(*model, "--quantize=int8", "--keep-float=*_w") == kept
    refusal = planned(*model, "--quantize=int8", "--keep-float=third,second", status=1)
    assert "'second' matches no weight" in refusal and "such as 'second_w'" in refusal
    (tmp_path / "fxc.yaml").write_text("quantize: int8\nkeep-float: [first_w, 'sec*']\n")
    assert planned(*model) == kept
    assert planned(*model, "--quantize=none") == dict.fromkeys(weights, "f32")
    notes = fxc("compile", "model.graph", "--emit=ir", "-o-", cwd=tmp_path).stderr
    assert "fxc.yaml:1: note: weights are quantized to int8" in notes


@pytest.mark.parametrize("dtype, value", [(np.float32, np.nan), (np.float16, np.inf), (BFLOAT16, -np.inf)])
def test_a_weight_that_is_not_finite_is_refused(tmp_path, dtype, value):
    w = random_tensor(129, 70)
    w[-1, -1] = value
    model = tmp_path, types_of({"x": cast(w, dtype)}), ["linear x, w"], {"w": cast(w, dtype)}, "--quantize=int4"
    assert "cannot quantize 'w': it holds an infinity or a NaN" in planned(*model, status=1)
    assert list(planned(*model, "--keep-float=w")) == ["w"]


def test_only_the_weights_of_a_like_build_can_be_swapped_in(tmp_path):
    model, tuned = linear(tmp_path / "model", 4, W), linear(tmp_path / "tuned", 4, W[::-1] * 3)
    x = random_tensor(3, 64)
    result = model.run([{"x": x}], flags=["--weights", tuned.library.with_suffix(".weights")])[0]["output_0"]
    assert error(result, x @ dequantized(tuned, "w").T) < ROUNDED_ACTIVATIONS

    others = [linear(tmp_path / "bytes", 8, W), linear(tmp_path / "floats", 4, W, ["--quantize=none"])]
    files = ["-i", save_tensors(tmp_path / "in", {"x": x}), "-o", tmp_path / "out"]
    for path in [
        tmp_path / "model" / "weights.safetensors",
        *(each.library.with_suffix(".weights") for each in others),
    ]:
        message = fxc("run", model.library, "--weights", path, *files, status=1).stderr
        assert "the library was quantized" in message and "with the same --quantize" in message


def test_entry_points_share_one_copy(tmp_path):
    library = build(tmp_path / "two.so", "deep renamed", "--quantize=int8", "--target=cpu")
    for description in described(library).values():
        assert set(bits_of(description).values()) == {8} and description["weight_bytes"] == 256 * 256 * 34 // 32
    assert error(run(library, [("deep", X)])[0], deep(X)) < 0.05


def test_state_stays_shared_when_the_weights_change_places(tmp_path):
    flags = ["--share-state", "--target=cpu"]
    floats = build(tmp_path / "floats.so", "remember answer", *flags)
    library = build(tmp_path / "bytes.so", "remember answer", *flags, "--quantize=int8")
    calls = [("remember", X), ("answer", X)]
    assert error(run(library, calls)[1], run(floats, calls)[1]) < 0.05
