"""Sizes on both sides of each tile, block and split of the CPU's schedules, at two vector widths."""

import math
import platform
import re
import shutil

import numpy as np
import pytest
from arrays import wide
from harness import execute, random_tensor
from references import attention, convolve, softmax

ON_X86 = platform.machine() == "x86_64"


@pytest.fixture(params=["x86-64-v2", "native"] if ON_X86 else ["native"])
def compile_cpu(request, compile_graph):
    return lambda text, weights=None, flags=(): compile_graph(text, weights, ["--cpu", request.param, *flags], ["cpu"])


def kernel_kinds(model):
    kernels = [kernel for kernel in model.describe("cpu")["kernels"] if kernel["phase"] == "run"]
    return [kernel["name"].split("_")[-2] for kernel in kernels]


LINEAR = """
    symbols:
      m: {{min: 0, typical: {typical}}}
    inputs:
      x: f32[m, {depth}]
    weights:
      w: f32[{columns}, {depth}]
      bias: f32[{columns}]
    nodes:
      - {{name: y, target: aten.linear, args: [x, w, bias]}}
      - {{name: out, target: aten.relu, args: [y]}}
    outputs: [out]
"""


def linear_weights(columns, depth):
    return {"w": random_tensor(columns, depth) / np.float32(depth**0.5), "bias": random_tensor(columns)}


@pytest.mark.parametrize(("typical", "columns", "depth"), [(1, 83, 37), (3, 136, 8), (64, 24, 50), (64, 150, 7001)])
def test_linear_with_any_number_of_rows(compile_cpu, typical, columns, depth):
    weights = linear_weights(columns, depth)
    model = compile_cpu(LINEAR.format(typical=typical, columns=columns, depth=depth), weights)
    counts = [*range(15), 19, 25] if depth > 100 else [*range(30), 143, 144, 145, 289, 601]
    w, bias = wide(*weights.values())
    model.check([{"x": random_tensor(m, depth)} for m in counts], lambda x: np.maximum(x @ w.T + bias, 0), atol=5e-5)


@pytest.mark.parametrize("rows", [1, 2, 3, 5, 7, 13, 128, 149, 589])
def test_linear_with_fixed_rows(compile_cpu, rows):
    weights = linear_weights(70, 19)
    model = compile_cpu(LINEAR.format(typical=8, columns=70, depth=19), weights, ["--size", f"m={rows}"])
    w, bias = wide(*weights.values())
    model.check([{"x": random_tensor(rows, 19)}], lambda x: np.maximum(x @ w.T + bias, 0))


@pytest.mark.parametrize("typical_rows", [1, 8, 64])
@pytest.mark.parametrize(("name", "dtype"), [("f32", np.float32), ("f64", np.float64), ("i32", np.int32)])
def test_batched_products_with_every_size_free(compile_cpu, typical_rows, name, dtype):
    model = compile_cpu(f"""
        symbols:
          m: {{min: 0, typical: {typical_rows}}}
          n: {{min: 0, typical: 64}}
          k: {{min: 0, typical: 64}}
        inputs:
          a: {name}[2, m, k]
          b: {name}[2, k, n]
          c: {name}[2, n, k]
        nodes:
          - {{name: ab, target: aten.bmm, args: [a, b]}}
          - {{name: ct, target: aten.transpose.int, args: [c, 1, 2]}}
          - {{name: ac, target: aten.bmm, args: [a, ct]}}
        outputs: [ab, ac]
    """)
    sizes = [(1, 1, 1), (0, 5, 3), (4, 0, 3), (4, 5, 0), (1, 70, 33), (7, 17, 2), (13, 64, 9), (31, 33, 65)]
    sets = [
        {
            key: (4 * random_tensor(*shape, seed=ord(key))).round().astype(dtype)
            for key, shape in {"a": (2, m, k), "b": (2, k, n), "c": (2, n, k)}.items()
        }
        for m, n, k in sizes
    ]
    model.check(sets, lambda a, b, c: (a @ b, a @ c.transpose(0, 2, 1)), rtol=0, atol=0)


ROWS = """
    symbols:
      r: {{min: 1, typical: {rows}}}
      n: {{min: 1, typical: {length}}}
    inputs:
      x: f32[r, n]
    nodes:
      - {{name: along, target: aten.softmax.int, args: [x, 1]}}
      - {{name: across, target: aten.softmax.int, args: [x, 0]}}
      - {{name: row_sums, target: aten.sum, args: [x, [1]]}}
      - {{name: column_peaks, target: aten.amax, args: [x, [0]]}}
    outputs: [along, across, row_sums, column_peaks]
"""


@pytest.mark.parametrize(("rows", "length"), [(64, 64), (2, 200000), (200000, 16)])
def test_rows_whole_and_split(compile_cpu, rows, length):
    model = compile_cpu(ROWS.format(rows=rows, length=length))
    sizes = [(1, 1), (3, 7), (9, 8), (33, 31), (5, 65), (2, 9001), (4099, 35), (300001, 2)]

    def expected(x):
        (x,) = wide(x)
        return softmax(x, 1), softmax(x, 0), x.sum(1), x.max(0)

    model.check([{"x": random_tensor(*size)} for size in sizes], expected, atol=1e-4)


def test_a_long_sum_does_not_drift(compile_cpu):
    model = compile_cpu("""
        inputs:
          x: f32[n]
        nodes:
          - {name: total, target: aten.sum, args: [x]}
        outputs: [total]
    """)
    model.check([{"x": np.full(4_000_003, 0.1, np.float32)}], lambda x: wide(x)[0].sum(), rtol=2e-6)


def test_results_do_not_depend_on_the_threads(compile_cpu):
    linear = compile_cpu(LINEAR.format(typical=64, columns=150, depth=7001), linear_weights(150, 7001))
    rows = compile_cpu(ROWS.format(rows=2, length=200000))
    for model, x in ((linear, random_tensor(61, 7001)), (rows, random_tensor(3, 90001))):
        (alone,), *others = (model.run([{"x": x}], flags=["--threads", count]) for count in (1, 2, 7))
        for (shared,) in others:
            assert {name: a.tobytes() for name, a in shared.items()} == {name: a.tobytes() for name, a in alone.items()}


SEPARABLE = """
    symbols:
      h: {{min: 1, typical: 14}}
      w: {{min: 1, typical: 14}}
    inputs:
      x: f32[2, 3, h, w]
    weights:
      stem: f32[20, 3, 3, 3]
      depthwise: f32[20, 1, {taps}, {taps}]
    nodes:
      - {{name: y, target: aten.conv2d, args: [x, stem, null, [1, 1], [1, 1]]}}
      - {{name: active, target: aten.relu, args: [y]}}
      - {{name: out, target: aten.conv2d, args: [active, depthwise, null, [{stride}, {stride}], [{padding}, {padding}],
          [1, 1], 20]}}
    outputs: [out]
"""


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (5, 2)])
def test_depthwise_convolution_in_runs_of_windows(compile_cpu, taps, stride):
    weights = {"stem": random_tensor(20, 3, 3, 3), "depthwise": random_tensor(20, 1, taps, taps)}
    model = compile_cpu(SEPARABLE.format(taps=taps, stride=stride, padding=taps // 2), weights)
    assert "windows" in kernel_kinds(model)

    def expected(x):
        active = np.maximum(convolve(x, weights["stem"], padding=1), 0)
        return convolve(active, weights["depthwise"], stride, taps // 2, groups=20)

    sets = [{"x": random_tensor(2, 3, h, w)} for h, w in ((1, 1), (3, 6), (5, 7), (2, 14), (9, 31))]
    model.check(sets, expected, atol=1e-4)


RESIDUAL = """
    inputs:
      x: f32[1, 132, h, w]
    weights:
      filters: f32[132, 132, 3, 3]
    nodes:
      - {name: y, target: aten.conv2d, args: [x, filters, null, [1, 1], [1, 1]]}
      - {name: active, target: aten.relu, args: [y]}
      - {name: z, target: aten.conv2d, args: [active, filters, null, [1, 1], [1, 1]]}
      - {name: out, target: aten.add, args: [z, x]}
    outputs: [out]
"""


@pytest.mark.parametrize(("side", "patch", "fixed"), [(24, 6, False), (24, 6, True), (6, 4, False)])
def test_winograd_agrees_with_the_direct_sum(compile_graph, side, patch, fixed):
    filters = random_tensor(132, 132, 3, 3) / np.float32(34)
    bounds = side if fixed else f"1:{side}:99"
    flags = ["--cpu", "x86-64-v2"] * ON_X86 + ["--size", f"h={bounds}", "--size", f"w={bounds}"]
    sizes = [(side, side)] if fixed else [(1, 1), (2, 5), (4, 4), (7, 9)]
    sets = [{"x": random_tensor(1, 132, *size)} for size in sizes]
    prepared = []
    for skip in ([], ["--skip", "winograd"]):
        model = compile_graph(RESIDUAL, {"filters": filters}, flags + skip, ["cpu"])
        model.check(sets, lambda x: convolve(np.maximum(convolve(x, filters, 1, 1), 0), filters, 1, 1) + x, atol=1e-4)
        prepared.append(model.describe("cpu")["prepared_bytes"])
    assert 0 < prepared[0] - prepared[1] * patch**2 / 9 < 1024  # the guard keeps a scale for each channel and tap


def test_free_sizes_prepare_the_filters_for_larger_images_too(compile_graph):
    text = """
        symbols: {side: {min: 1, typical: 2}}
        inputs: {x: "f32[1, 132, side, side]"}
        weights: {filters: "f32[132, 132, 3, 3]"}
        nodes: [{name: y, target: aten.conv2d, args: [x, filters, null, [1, 1], [1, 1]]}]
        outputs: [y]
    """
    filters = random_tensor(132, 132, 3, 3) / np.float32(34)
    flags = ["--cpu", "x86-64-v2"] * ON_X86
    free, small = (
        compile_graph(text, {"filters": filters}, flags + size, ["cpu"]) for size in ([], ["--size", "side=2"])
    )
    free.check([{"x": random_tensor(1, 132, n, n)} for n in (1, 9)], lambda x: convolve(x, filters, 1, 1), atol=1e-4)
    assert free.describe("cpu")["prepared_bytes"] > 1.5 * small.describe("cpu")["prepared_bytes"]


def test_transposes_cover_ragged_tiles(compile_cpu):
    model = compile_cpu("""
        inputs:
          x: f16[r, n]
          y: f16[n, r]
        nodes:
          - {name: xt, target: aten.t, args: [x]}
          - {name: out, target: aten.add, args: [xt, y]}
        outputs: [out]
    """)
    sizes = [(1, 1), (3, 17), (16, 16), (33, 9), (301, 47)]
    sets = [{"x": random_tensor(r, n, dtype=np.float16), "y": random_tensor(n, r, dtype=np.float16)} for r, n in sizes]
    model.check(sets, lambda x, y: x.T + y)


@pytest.mark.skipif(not ON_X86 or not shutil.which("objdump"), reason="reads x86-64 code with objdump")
@pytest.mark.parametrize(("level", "register", "sums"), [("x86-64-v3", "ymm", 12), ("x86-64-v4", "zmm", 24)])
def test_the_register_tile_fills_the_registers_and_spills_none(compile_graph, level, register, sums):
    text = LINEAR.format(typical=64, columns=128, depth=256)
    model = compile_graph(text, linear_weights(128, 256), ["--cpu", level], ["cpu"])
    code = execute("objdump", "-d", "--no-show-raw-insn", model.library).stdout
    matmul = max(re.findall(r"<cpu_\w+_matmul_\d+>:\n(.*?)\n\n", code, re.DOTALL), key=len)  # for many rows
    assert len(set(re.findall(rf"vfmadd231ps .*,%({register}\d+)$", matmul, re.MULTILINE))) >= sums
    assert not re.search(rf"%{register}\d+,\S*\(%rsp\)", matmul)


def test_gelu_is_accurate_and_its_tail_is_zero(compile_cpu):
    model = compile_cpu("""
        inputs:
          x: f32[n]
        nodes:
          - {name: out, target: aten.gelu, args: [x]}
        outputs: [out]
    """)
    x = np.concatenate([np.linspace(-7, 7, 20001), [-1e30, -1e4, 1e4, 1e30, np.inf, np.nan]]).astype(np.float32)
    expected = np.array([value * math.erfc(-value / 2**0.5) / 2 for value in x.tolist()])
    model.check([{"x": x}], [expected], rtol=2e-7, atol=3e-7)


@pytest.mark.parametrize("stride", [1, 2])
def test_convolution_between_channels_first_tensors(compile_cpu, stride):
    weights = {"w": random_tensor(130, 20, 1, 1)}
    text = f"""
        inputs:
          x: f32[2, 20, 19, 13]
        weights:
          w: f32[130, 20, 1, 1]
        nodes:
          - {{name: out, target: aten.conv2d, args: [x, w, null, [{stride}, {stride}]]}}
        outputs: [out]
    """
    model = compile_cpu(text, weights)
    assert kernel_kinds(model) == ["pointwise", "matmul", "pointwise"]
    model.check([{"x": random_tensor(2, 20, 19, 13)}], lambda x: convolve(x, weights["w"], stride))


ATTENTION = """
    symbols:
      r: {{min: 0, typical: 64}}
      n: {{min: 0, typical: 64}}
    inputs:
      q: f32[2, 2, r, 10]
      k: f32[2, 2, n, 10]
      v: f32[2, 2, n, {columns}]
    nodes:
      - {{name: out, target: aten.scaled_dot_product_attention, args: [q, k, v], kwargs: {{is_causal: {causal}}}}}
    outputs: [out]
"""


@pytest.mark.parametrize(("causal", "columns", "fixed"), [("true", 21, None), ("false", 8, None), ("true", 48, 75)])
def test_attention_in_blocks_of_queries(compile_cpu, causal, columns, fixed):
    flags = ["--size", f"r={fixed}", "--size", f"n={fixed}"] if fixed else []
    model = compile_cpu(ATTENTION.format(causal=causal, columns=columns), flags=flags)
    assert "attention" in kernel_kinds(model)

    sizes = [(fixed, fixed)] if fixed else [(0, 3), (3, 0), (1, 1), (7, 33), (24, 32), (25, 16), (97, 131), (70, 9)]
    sets = [
        {"q": random_tensor(2, 2, r, 10), "k": random_tensor(2, 2, n, 10, seed=1), "v": random_tensor(2, 2, n, columns)}
        for r, n in sizes
    ]
    model.check(sets, lambda q, k, v: attention(q, k, v, is_causal=causal == "true"))


def test_groups_of_a_few_channels(compile_cpu):
    x, w = random_tensor(2, 24, 13, 21), random_tensor(24, 4, 3, 3)
    text = """
        inputs:
          x: f32[2, 24, 13, 21]
        weights:
          w: f32[24, 4, 3, 3]
        nodes:
          - {name: y, target: aten.conv2d, args: [x, w, null, [1, 1], [1, 1], [1, 1], 6]}
        outputs: [y]
    """
    model = compile_cpu(text, {"w": w})
    assert "matmul" in kernel_kinds(model)
    model.check([{"x": x}], [convolve(x, w, 1, 1, 1, 6)])
