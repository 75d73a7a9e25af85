"""The kernels for sm_90a on a simulated H100, at sizes that end inside a tile, a panel or a step."""

import json
import re

import numpy as np
import pytest
from arrays import FLOAT8, save_tensors, to_bfloat16, to_tf32, types_of, wide
from cuda_launches import launches
from graphs import graph, typed
from harness import DRIVER, execute, fxc, random_tensors, write_graph
from references import attention, attention_scores, convolve

EXACT = {"rtol": 1e-5, "atol": 3e-4}
TOLERANCE = {"f16": 2e-3, "bf16": 1.5e-2}
CAUSAL = "y = scaled_dot_product_attention q, k, v; is_causal: true, enable_gqa: true"


@pytest.fixture
def compile_hopper(compile_cuda, monkeypatch):
    if not DRIVER:
        monkeypatch.setenv("PTXSIM_ARCH", "90")
    return lambda text, weights=None, flags=(): compile_cuda(text, weights, ["--arch", "sm_90a", *flags])


def with_wgmma(model, inputs):
    return [launch for launch in launches(model, inputs) if "wgmma" in launch["kernel"]]


def whole_numbers(dtype, shapes):
    return {name: np.round(array) for name, array in random_tensors(dtype, shapes).items()}


def test_free_sizes_take_wgmma_unless_unaligned_tiny_or_empty(compile_hopper):
    shapes = {"x": ("m", "k"), "w": ("n", "k"), "b": ("n",)}
    symbols = {name: "{min: 0}" for name in "mnk"}
    model = compile_hopper(graph(typed("bf16", shapes), "y = linear x, w, b", symbols=symbols))
    large, others = (
        [(33, 32, 32), (130, 72, 616), (17030, 40, 40)],
        [(130, 72, 75), (3, 72, 64), (70, 64, 0), (0, 8, 8)],
    )
    sets = [random_tensors("bf16", {"x": (m, k), "w": (n, k), "b": (n,)}) for m, n, k in large + others]
    model.check(sets, lambda x, w, b: wide(x)[0] @ wide(w)[0].T + wide(b)[0], **EXACT)
    # The third has more tiles than that, so some blocks take two.
    grids = [[launch["grid"][0] for launch in with_wgmma(model, inputs)] for inputs in sets[:5]]
    assert grids == [[1], [6], [132], [], []]


def test_operands_and_results_that_run_either_way(compile_hopper):
    shapes = {"a": (2, 136, 200), "b": (2, 200, 152), "at": (2, 200, 136), "bt": (2, 152, 200)}
    nodes = [
        "c = transpose at, 1, 2",
        "d = transpose bt, 1, 2",
        "y = bmm a, b",
        "p = bmm c, d",
        "z = transpose p, 1, 2",
    ]
    tall = ["rows = slice a, 2, 8, 80", "first = slice b, 1, 0, 72", "shared = select first, 0, 1"]
    text = graph(typed("f16", shapes), *nodes, *tall, "w = matmul rows, shared", outputs="y, z, w")
    model, inputs = compile_hopper(text), random_tensors("f16", shapes)
    a, b, at, bt = wide(*inputs.values())
    model.check([inputs], [(a @ b, bt @ at, a[:, :, 8:80] @ b[1, :72])], **EXACT)
    assert len(with_wgmma(model, inputs)) == 3


def four_multiprocessors(folder, **others):
    """So that small matrices get large tiles."""
    tuning = {"fxc_tuning": 1, "architecture": "sm_90a", "parameters": {"multiprocessors": 4} | others}
    (folder / "tuning.json").write_text(json.dumps(tuning))
    return ["--tuning", folder / "tuning.json"]


@pytest.mark.parametrize("width", [112, 192, 256])
def test_the_width_of_a_tile_fills_the_device(compile_hopper, tmp_path, width):
    shapes, flags = {"a": (72, 248), "w": (2 * width - 8, 72)}, four_multiprocessors(tmp_path)
    model = compile_hopper(graph(typed("f16", shapes), "x = t a", "y = linear x, w"), flags=flags)
    model.check([random_tensors("f16", shapes)], lambda a, w: wide(a)[0].T @ wide(w)[0].T, **EXACT)
    assert f"m64n{width}k16" in model.emit("ptx", "--arch", "sm_90a", *flags)


def test_a_tuning_sets_the_stages(compile_hopper, tmp_path):
    shapes = {"x": (64, 328), "w": (64, 328)}
    text, inputs = graph(typed("f16", shapes), "y = linear x, w"), whole_numbers("f16", shapes)
    model = compile_hopper(text, flags=four_multiprocessors(tmp_path, product_stages=2))
    model.check([inputs], lambda x, w: wide(x)[0] @ wide(w)[0].T, rtol=0, atol=0)
    (launch,) = with_wgmma(model, inputs)
    assert launch["shared_bytes"] < 4 * 2 * 64 * 128


def test_operands_that_are_views(compile_hopper):
    shapes = {"a": (3, 70, 88), "w": (40, 72), "line": (624,)}
    nodes = ["aligned = slice a, 2, 8, 80", "odd = slice a, 2, 3, 75", "flipped = flip aligned, [1]"]
    nodes += ["windows = unfold line, 0, 72, 8", "head = slice line, 0, 0, 72", "repeated = expand head, [70, 72]"]
    products = [f"linear {name}, w" for name in ("odd", "flipped", "windows", "repeated")]
    model, inputs = compile_hopper(graph(typed("f16", shapes), *nodes, *products)), whole_numbers("f16", shapes)
    a, w, line = wide(*inputs.values())
    windows = np.lib.stride_tricks.sliding_window_view(line, 72)[::8]
    views = a[..., 3:75], a[:, ::-1, 8:80], windows, np.tile(line[:72], (70, 1))
    model.check([inputs], [[view @ w.T for view in views]], rtol=0, atol=0)
    assert len(with_wgmma(model, inputs)) == 3


def test_a_gated_layer(compile_hopper):
    weights = whole_numbers("f16", {"first": (136, 72), "second": (136, 72)})
    nodes = ["gate = linear x, first", "open = relu gate", "up = linear x, second", "y = mul open, up"]
    model = compile_hopper(graph({"x": "f16[2, 101, 72]"}, *nodes, weights=types_of(weights)), weights)
    inputs = whole_numbers("f16", {"x": (2, 101, 72)})
    model.check([inputs], lambda x: np.maximum(x @ weights["first"].T, 0) * (x @ weights["second"].T), rtol=0, atol=0)
    assert len(launches(model, inputs)) == len(with_wgmma(model, inputs)) == 1


def test_tf32_rounds_to_nearest(compile_hopper):
    shapes = {"a": (512, 40), "b": (40, 520), "x": (1, 8, 9, 9), "w": (40, 8, 3, 3)}
    text = graph(typed("f32", shapes), "y = mm a, b", "z = conv2d x, w, null, [1], [1]", outputs="y, z")
    # The last bit keeps every element off a tie, which TMA and cvt break differently.
    inputs = {name: (x.view(np.uint32) | 1).view(np.float32) for name, x in random_tensors("f32", shapes).items()}
    a, b, x, w = wide(*map(to_tf32, inputs.values()))
    model = compile_hopper(text, flags=["--tf32"])
    model.check([inputs], [(a @ b, convolve(x, w, 1, 1))], rtol=1e-5, atol=2e-5)
    assert len(with_wgmma(model, inputs)) == 2


def test_bytes_and_8_bit_floats(compile_hopper):
    generator = np.random.default_rng(0)
    inputs = {
        "a": generator.integers(0, 256, (70, 272), np.uint8),
        "b": generator.integers(-128, 128, (272, 48), np.int8),
    }
    # 0, 1, -2 and 3 in each format.
    values, picks = np.float32([0, 1, -2, 3]), [generator.integers(0, 4, (rows, 272)) for rows in (70, 48)]
    inputs["x"] = np.uint8([0, 0x38, 0xC0, 0x44])[picks[0]].view(FLOAT8["f8_e4m3"])
    inputs["w"] = np.uint8([0, 0x3C, 0xC0, 0x42])[picks[1]].view(FLOAT8["f8_e5m2"])
    inputs["s"] = np.array(0.5, np.float32)
    nodes = ["y = _int_mm a, b", "c = t w", "z = _scaled_mm x, c, s, s; out_dtype: float32"]
    model = compile_hopper(graph(types_of(inputs), *nodes, outputs="y, z"))
    expected = (np.int32(inputs["a"]) @ np.int32(inputs["b"]), values[picks[0]] @ values[picks[1]].T / 4)
    model.check([inputs], [expected], rtol=0, atol=0)
    assert {"s32.u8.s8", "f32.e4m3.e5m2"} == set(
        re.findall(r"m64n\d+k32\.(\S+)", model.emit("ptx", "--arch", "sm_90a"))
    )


@pytest.mark.parametrize(("channels", "filters", "side", "stride", "groups"), [(3, 40, 7, 2, 1), (48, 80, 3, 1, 2)])
def test_convolutions_are_fed_by_copies(compile_hopper, channels, filters, side, stride, groups):
    weights = random_tensors("f16", {"w": (filters, channels // groups, side, side)})
    node = f"y = conv2d x, w, null, [{stride}], [{side // 2}], [1], {groups}"
    model = compile_hopper(graph(typed("f16", {"x": (2, channels, 19, 11)}), node, weights=types_of(weights)), weights)
    inputs = random_tensors("f16", {"x": (2, channels, 19, 11)})
    model.check([inputs], lambda x: convolve(x, weights["w"], stride, side // 2, 1, groups), **EXACT)
    assert with_wgmma(model, inputs)


def heads(rows, keys, depth):
    return {"q": (1, 2, rows, depth), "k": (1, 1, keys, depth), "v": (1, 1, keys, depth)}


@pytest.mark.parametrize(("dtype", "depth"), [("f16", 72), ("bf16", 256)])
def test_causal_attention_with_shared_heads_and_free_lengths(compile_hopper, dtype, depth):
    symbols = {"keys": "{min: 0}"}
    model = compile_hopper(graph(typed(dtype, heads("rows", "keys", depth)), CAUSAL, symbols=symbols))
    sets = [random_tensors(dtype, heads(*sizes, depth)) for sizes in [(401, 430), (130, 70), (1, 200), (70, 0)]]
    model.check(sets, lambda q, k, v: attention(q, k, v, is_causal=True), atol=TOLERANCE[dtype])
    assert [len(with_wgmma(model, inputs)) for inputs in sets[1:3]] == [1, 0]


def test_attention_over_transposed_operands_gives_its_log_sum_exp(compile_hopper):
    shapes = {"a": (2, 72, 3, 40), "b": (2, 3, 40, 264), "c": (2, 3, 40, 264)}
    nodes = ["q = transpose a, 1, 2", "k = transpose b, 2, 3", "v = transpose c, 2, 3"]
    nodes.append("y, sums = _scaled_dot_product_flash_attention_for_cpu q, k, v")
    model, inputs = (
        compile_hopper(graph(typed("f16", shapes), *nodes, outputs="y, sums")),
        random_tensors("f16", shapes),
    )
    q, k, v = inputs["a"].swapaxes(1, 2), inputs["b"].swapaxes(2, 3), inputs["c"].swapaxes(2, 3)
    model.check([inputs], [(attention(q, k, v), np.log(np.exp(attention_scores(q, k)).sum(-1)))], atol=2e-3)
    assert len(with_wgmma(model, inputs)) == 1


@pytest.mark.parametrize("fill", ["-.inf", "-1.0e+30"])
def test_positions_in_data_with_rows_that_see_nothing(compile_hopper, fill):
    nodes = ["slots = arange 600", "column = unsqueeze at, 1", "past = le slots, column"]
    nodes += [f"added = where past, 0.0, {fill}", "y = scaled_dot_product_attention q, k, v, added; enable_gqa: true"]
    model = compile_hopper(graph(typed("bf16", heads(70, 600, 64)) | {"at": "i64[70]"}, *nodes))
    positions = [np.arange(70), np.arange(250, 320), np.arange(-3, 67), np.full(70, -5), np.full(70, 2**40)]
    sets = [random_tensors("bf16", heads(70, 600, 64)) | {"at": at} for at in positions]

    def expected(q, k, v, at):
        mask = np.arange(600) <= at[:, None]
        return attention(q, k, v, mask if fill == "-.inf" else np.where(mask, 0, -1e30))

    model.check(sets, expected, atol=TOLERANCE["bf16"])
    (early,), (whole,) = with_wgmma(model, sets[0]), with_wgmma(model, sets[4])
    assert 5 * early["mma_instructions"] == whole["mma_instructions"]


def test_huge_scores_weigh_their_ties_alike(compile_hopper):
    """Whole numbers times a power of two, so that each score is exact."""
    shapes = heads(64, 200, 24)
    numbers = whole_numbers("f32", shapes)
    sets = [
        {name: to_bfloat16(x * (2.0**power if name == "q" else 1)) for name, x in numbers.items()}
        for power in (6, 16, 23, 25, 30, 100)
    ]
    model = compile_hopper(graph(typed("bf16", shapes), "y = scaled_dot_product_attention q, k, v; enable_gqa: true"))
    model.check(sets, attention, atol=TOLERANCE["bf16"])


def test_a_sliding_window_skips_keys_at_both_ends(compile_hopper):
    shapes = dict.fromkeys("qkv", (1, 1, 600, 16))
    nodes = ["slots = arange 600", "rows = unsqueeze slots, 1", "near = le slots, rows", "start = sub rows, 100"]
    nodes += ["far = gt slots, start", "sees = bitwise_and near, far", "y = scaled_dot_product_attention q, k, v, sees"]
    model, inputs = compile_hopper(graph(typed("f16", shapes), *nodes)), random_tensors("f16", shapes)
    sees = np.tri(600, dtype=bool) & ~np.tri(600, k=-100, dtype=bool)
    model.check([inputs], lambda q, k, v: attention(q, k, v, sees), atol=TOLERANCE["f16"])
    (launch,) = with_wgmma(model, inputs)
    assert launch["global_load_bytes"] < 3 * (inputs["k"].nbytes + inputs["v"].nbytes)


LAYERS = graph(typed("f16", {"x": ("m", 64), "w": (64, 64)}), "h = linear x, w", "y = linear h, w")


def test_new_sizes_update_the_maps_of_one_graph(compile_hopper, tmp_path):
    model = compile_hopper(LAYERS)
    sets = [whole_numbers("f16", {"x": (m, 64), "w": (64, 64)}) for m in range(100, 64, -2)]
    model.check(sets, lambda x, w: (x @ w.T) @ w.T, rtol=0, atol=0)
    words = []
    for k, inputs in enumerate(sets):
        words += ["--input", save_tensors(tmp_path / f"{k}.safetensors", inputs), "--output", tmp_path / f"out_{k}"]
    fxc("run", model.library, "--device", "cuda", *words, env={"PTXSIM_REPORT": tmp_path / "report"})
    totals = json.loads((tmp_path / "report").read_text().splitlines()[-1])
    assert totals["graph_instantiations"] < totals["graph_launches"] == len(sets) and totals["graph_updates"]


def test_only_an_h100_takes_the_variant(compile_hopper, monkeypatch):
    model = compile_hopper(LAYERS)
    assert [variant["name"] for variant in model.describe()["variants"]] == ["sm_90a", "sm_80"]
    inputs = whole_numbers("f16", {"x": (100, 64), "w": (64, 64)})
    for capability in (80, 90, 100, 120):
        monkeypatch.setenv("PTXSIM_ARCH", str(capability))
        assert len(with_wgmma(model, inputs)) == 2 * (capability == 90)


@pytest.mark.needs_ptxas
@pytest.mark.parametrize(
    "text",
    [
        graph(typed("bf16", {"a": (4096, 4096), "b": (4096, 4096)}), "y = mm a, b"),
        graph(typed("bf16", dict.fromkeys("qkv", (1, 16, 4096, 128))), CAUSAL),
        graph(typed("f16", {"x": (32, 64, 56, 56), "w": (256, 64, 3, 3)}), "y = conv2d x, w, null, [1], [1]"),
        graph(typed("f16", {"x": (64, 512), "w": (512, 512)}), "h = linear x, w", "y = gelu h"),
    ],
    ids=["matmul", "attention", "convolution", "one_consumer"],
)
def test_ptxas_neither_spills_nor_repairs(tmp_path, text):
    fxc("compile", write_graph(tmp_path, text), "--arch", "sm_90a", "--emit", "ptx", "-o", tmp_path / "kernels.ptx")
    log = execute("ptxas", "-v", "-arch", "sm_90a", tmp_path / "kernels.ptx", "-o", tmp_path / "kernels.cubin").stderr
    assert "wgmma" in log and "(C75" not in log and set(re.findall(r"(\d+) bytes spill", log)) == {"0"}
