"""Every CPU level that the default build ships, against NumPy."""

import itertools
import math
import shutil

import numpy as np
import pytest
from arrays import BFLOAT16, cast, types_of, wide
from graphs import graph
from harness import SANITIZED, Model, assert_close, execute, random_tensor, write_graph
from levels import CLIENT, LEVELS, ON_X86, ClientModel, compile_emulated, compile_for, obstacle
from references import attention, convolve, erf, erfc, gelu, softmax, standardized, written

needs_qemu = pytest.mark.skipif(
    not ON_X86 or SANITIZED or not shutil.which("qemu-x86_64"), reason="needs x86-64, qemu-x86_64 and no sanitizers"
)


@pytest.fixture(params=LEVELS)
def compile_level(request, tmp_path):
    if reason := obstacle(request.param):
        pytest.skip(reason)
    with np.errstate(all="ignore"):
        yield lambda text, weights=None: compile_for(request.param, write_graph(tmp_path, text, weights))


def assert_same(got, expected, label):
    """Bit for bit, but for which NaN."""
    assert got.dtype == expected.dtype, label
    if got.dtype.kind not in "iub":
        got, expected = wide(got, expected)
        np.testing.assert_array_equal(np.signbit(got) & (got == got), np.signbit(expected) & (got == got), label)
    np.testing.assert_array_equal(got, expected, label)


# ---- The tuned kernels ----

KERNELS = """
    symbols: {rows: {typical: 37}}
    inputs:
      x: f32[rows, 70]
      image: f32[1, 32, 14, 13]
      q: f32[1, 2, 45, 32]
      half: f16[5, 70]
      brain: bf16[rows, 21]
      long: f32[2, 40001]
      places: i64[rows]
    weights:
      w: f32[101, 70]
      narrow: f16[40, 70]
      short: bf16[19, 21]
      dense: f32[48, 32, 3, 3]
      depthwise: f32[32, 1, 3, 3]
    nodes:
      - {name: projected, target: aten.linear, args: [x, w]}
      - {name: active, target: aten.gelu, args: [projected]}
      - {name: chances, target: aten.softmax, args: [active, 1]}
      - {name: columns, target: aten.argmax, args: [x, 0]}
      - {name: turned, target: aten.t, args: [x]}
      - {name: floors, target: aten.floor, args: [turned]}
      - {name: convolved, target: aten.conv2d, args: [image, dense, null, [1, 1], [1, 1]]}
      - {name: strided, target: aten.conv2d, args: [image, dense, null, [2, 2], [1, 1]]}
      - {name: separate, target: aten.conv2d, args: [image, depthwise, null, [2, 2], [1, 1], [1, 1], 32]}
      - {name: pooled, target: aten.max_pool2d, args: [image, [2, 2]]}
      - {name: attended, target: aten.scaled_dot_product_attention, args: [q, q, q], kwargs: {is_causal: true}}
      - {name: halves, target: aten.linear, args: [half, narrow]}
      - {name: brains, target: aten.linear, args: [brain, short]}
      - {name: sines, target: aten.sin, args: [brain]}
      - {name: gram, target: aten.mm, args: [turned, x]}
      - {name: normed, target: aten.layer_norm, args: [x, [70]]}
      - {name: means, target: aten.mean, args: [long, [1]]}
      - {name: running, target: aten.cumsum, args: [x, 0]}
      - {name: chosen, target: aten.index_select, args: [w, 0, places]}
      - {name: added, target: aten.index_add, args: [w, 0, places, x]}
    outputs: [chances, columns, floors, convolved, strided, separate, pooled, attended, halves, brains, sines, gram,
              normed, means, running, chosen, added]
"""
WEIGHTS = {
    "w": random_tensor(101, 70) / 8,
    "narrow": random_tensor(40, 70, dtype=np.float16),
    "short": random_tensor(19, 21, dtype=BFLOAT16),
    "dense": random_tensor(48, 32, 3, 3) / 16,
    "depthwise": random_tensor(32, 1, 3, 3),
}
INPUT_SETS = [
    {
        "x": random_tensor(rows, 70),
        "image": random_tensor(1, 32, 14, 13, seed=rows),
        "q": random_tensor(1, 2, 45, 32, seed=rows),
        "half": random_tensor(5, 70, dtype=np.float16, seed=rows),
        "brain": random_tensor(rows, 21, dtype=BFLOAT16),
        "long": random_tensor(2, 40001, seed=rows) + 1,
        "places": np.arange(rows) ** 2 % 101,
    }
    for rows in (37, 1, 6)
]


def kernel_results(places, **inputs):
    x, image, q, half, brain, long = wide(*inputs.values())
    w, narrow, short, dense, depthwise = wide(*WEIGHTS.values())
    return (
        softmax(gelu(x @ w.T), 1),
        x.argmax(0),
        np.floor(x.T),
        convolve(image, dense, 1, 1),
        convolve(image, dense, 2, 1),
        convolve(image, depthwise, 2, 1, groups=32),
        image[..., :12].reshape(1, 32, 7, 2, 6, 2).max((3, 5)),
        attention(q, q, q, is_causal=True),
        half @ narrow.T,
        brain @ short.T,
        np.sin(brain),
        x.T @ x,
        standardized(x),
        long.mean(1),
        x.cumsum(0),
        w[places],
        written(w, places, x, np.add),
    )


@pytest.mark.sweep
def test_the_tuned_kernels(compile_level):
    compile_level(KERNELS, WEIGHTS).check(INPUT_SETS, kernel_results, atol=1e-4)


@pytest.fixture(scope="module")
def portable(tmp_path_factory):
    folder = tmp_path_factory.mktemp("levels")
    model = Model.compile(write_graph(folder, KERNELS, WEIGHTS), ["--cpu", "portable"], ["cpu"])
    execute("cc", *CLIENT, model.library, "-o", folder / "client")
    return model


@needs_qemu
@pytest.mark.parametrize("processor, level", [("qemu64", "x86-64"), ("Haswell", "x86-64-v3")])
def test_the_default_build_picks_a_level_that_runs(portable, processor, level):
    assert [variant["name"] for variant in portable.describe()["variants"]] == LEVELS[:3]
    command = ["qemu-x86_64", "-cpu", processor, portable.library.parent / "client"]
    # Not in checking mode: QEMU's masked loads touch the guard page.
    (got,) = ClientModel(portable.source, portable.library, ["cpu"], command, level).run(INPUT_SETS[:1])
    for k, expected in enumerate(kernel_results(**INPUT_SETS[0])):
        assert_close(got[f"output_{k}"], expected, atol=1e-4, label=f"output_{k}")


@needs_qemu
def test_a_processor_that_lacks_the_level_gets_a_message(compile_graph, tmp_path):
    model = compile_graph('inputs: {x: "f32[3]"}\noutputs: [x]', flags=["--cpu", "x86-64-v3"], devices=["cpu"])
    execute("cc", *CLIENT, model.library, "-o", tmp_path / "client")
    assert "lacks" in execute("qemu-x86_64", "-cpu", "Nehalem", tmp_path / "client", status=1).stderr


@pytest.mark.skipif(not ON_X86 or SANITIZED, reason="needs x86-64 and no sanitizers")
def test_the_schedules_of_avx_512_on_any_processor(tmp_path):
    model = compile_emulated("x86-64-v4", write_graph(tmp_path, KERNELS, WEIGHTS))
    model.check(INPUT_SETS[:1], kernel_results, atol=1e-4)


# ---- Conversions ----


def narrowed(values, dtype):
    """As in PyTorch, every type reaches 16 bits through f32."""
    return cast(values.astype(np.float32), dtype)


@pytest.mark.parametrize("name, dtype", [("f16", np.dtype(np.float16)), ("bf16", BFLOAT16)], ids=["f16", "bf16"])
def test_every_16_bit_float_and_every_tie_between_two(compile_level, name, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    (exact,) = wide(every)
    ordered = np.unique(exact[np.isfinite(exact)])
    ordered = np.concatenate([[2 * ordered[0] - ordered[1]], ordered, [2 * ordered[-1] - ordered[-2]]])
    ties = ((ordered[1:] + ordered[:-1]) / 2).astype(np.float32)
    odd_nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF], np.uint32).view(np.float32)
    singles = np.concatenate([ties, *(np.nextafter(ties, np.float32(to)) for to in (-np.inf, np.inf)), odd_nans])
    singles = np.concatenate([singles, exact.astype(np.float32)])
    integers = np.concatenate([np.arange(-4200, 4200), [65519, 65520, 2**31 - 1, -(2**31), 2**40 + 1]])
    other = np.random.default_rng(0).permutation(every)
    inputs = {"x": f"{name}[n]", "y": f"{name}[n]", "singles": "f32[m]", "doubles": "f64[m]", "integers": "i64[k]"}
    cases = {
        "to x, f32": exact.astype(np.float32),
        "to x, f64": exact,
        "to x, bool": exact != 0,
        f"to singles, {name}": narrowed(singles, dtype),
        f"to doubles, {name}": narrowed(singles, dtype),
        f"to integers, {name}": narrowed(integers, dtype),
        "add x, y": narrowed(exact + wide(other)[0], dtype),
        "mul x, y": narrowed(exact * wide(other)[0], dtype),
        "div x, y": narrowed(exact / wide(other)[0], dtype),
        "lt x, y": exact < wide(other)[0],
    }
    given = {"x": every, "y": other, "singles": singles, "doubles": singles.astype(np.float64), "integers": integers}
    (got,) = compile_level(graph(inputs, *cases)).run([given])
    for k, (call, expected) in enumerate(cases.items()):
        assert_same(got[f"output_{k}"], expected, call)


# ---- Maths and special values ----

# The reference, and the largest error allowed in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 1.5),
    "exp2": (np.exp2, 1.5),
    "expm1": (np.expm1, 2),
    "log": (np.log, 1.5),
    "log2": (np.log2, 2),
    "log10": (np.log10, 2),
    "log1p": (np.log1p, 1.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
    "tan": (np.tan, 3.5),
    "asin": (np.arcsin, 2.5),
    "acos": (np.arccos, 2),
    "atan": (np.arctan, 2),
    "sinh": (np.sinh, 2.5),
    "cosh": (np.cosh, 2),
    "tanh": (np.tanh, 2.5),
    "asinh": (np.arcsinh, 2.5),
    "acosh": (np.arccosh, 3),
    "atanh": (np.arctanh, 2.5),
    "erf": (erf, 2),
    "erfc": (erfc, 1),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5),
}
OF_TWO = {"pow": (np.power, 1), "atan2": (np.arctan2, 2.5), "fmod": (np.fmod, 0)}
SPECIAL = [0, 0.5, 1, 1.5, 2, 2.5, 3, 0.49999997, 88.72283, 88.7229, 104.5, 128, 149, 65537, 2**23 - 0.5, 2**23 + 1]
SPECIAL += [2**31, 2**52 + 1, 2**63, 1e-45, 1.1754944e-38, 3.4028235e38, math.pi / 2, math.inf, math.nan]


def special_pairs(dtype):
    return np.array(list(itertools.product([*SPECIAL, *(-float(x) for x in SPECIAL)], repeat=2)), dtype).T


def test_maths_functions(compile_level):
    random = np.random.default_rng(5)
    drawn = [random.integers(0, 1 << 32, (2, 2001), np.uint32).view(np.float32)]
    drawn += [random.uniform(-limit, limit, (2, 2000)).astype(np.float32) for limit in (1, 4, 110)]
    x, y = np.concatenate([special_pairs(np.float32), *drawn], 1)
    calls = [*(f"{name} x" for name in FUNCTIONS), *(f"{name} x, y" for name in OF_TWO)]
    (got,) = compile_level(graph({"x": "f32[n]", "y": "f32[n]"}, *calls)).run([{"x": x, "y": y}])
    for k, (name, (reference, allowed)) in enumerate((FUNCTIONS | OF_TWO).items()):
        found, exact = got[f"output_{k}"], reference(*wide(x, y)[: 1 + (name in OF_TWO)])
        rounded = exact.astype(np.float32)
        usual = np.isfinite(rounded) & (exact != 0)
        assert_same(found[~usual], rounded[~usual], name)
        unit = np.ldexp(1.0, np.maximum(np.frexp(exact[usual])[1] - 24, -149))
        errors = np.abs(found[usual] - exact[usual]) / unit
        assert errors.max() <= allowed, f"{name}: {errors.max():.2f} ULP at {x[usual][errors.argmax()]}"


@pytest.mark.parametrize("name, dtype", [("f32", np.float32), ("f64", np.float64)])
def test_exact_ops_on_special_values(compile_level, name, dtype):
    """These are one instruction on some levels, and a sequence or a call on others."""
    x, y = special_pairs(dtype)
    fitting = np.where(np.abs(x) < 2**31, x, 0).astype(dtype)
    unary = {"floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint, "sqrt": np.sqrt, "abs": np.abs}
    unary |= {"neg": np.negative, "reciprocal": np.reciprocal, "isnan": np.isnan, "signbit": np.signbit}
    binary = {"add": np.add, "mul": np.multiply, "div": np.divide, "copysign": np.copysign, "nextafter": np.nextafter}
    binary |= {"eq": np.equal, "ne": np.not_equal, "le": np.less_equal, "gt": np.greater}
    cases = {f"{target} x": function(x) for target, function in unary.items()}
    cases |= {f"{target} x, y": function(x, y) for target, function in binary.items()}
    cases |= {f"to fitting, i{bits}": fitting.astype(f"int{bits}") for bits in (32, 64)}
    # Which of two zeros these give is left open.
    choices = {f"{target} x, y": getattr(np, target)(x, y) for target in ("maximum", "minimum", "fmax", "fmin")}
    rows = np.stack([x, y, fitting], 1).repeat(7, 1)
    choices |= {f"{target} rows, 1": getattr(np, target)(rows, 1) for target in ("amax", "amin", "argmax", "argmin")}
    inputs = dict.fromkeys(["x", "y", "fitting"], f"{name}[n]") | {"rows": f"{name}[n, 21]"}
    (got,) = compile_level(graph(inputs, *cases, *choices)).run([{"x": x, "y": y, "fitting": fitting, "rows": rows}])
    for k, (call, expected) in enumerate((cases | choices).items()):
        if call in cases:
            assert_same(got[f"output_{k}"], expected, call)
        else:
            assert_close(got[f"output_{k}"], expected, 0, 0, call)


@pytest.mark.parametrize("name, dtype", [("i64", np.int64), ("i32", np.int32), ("i8", np.int8), ("u8", np.uint8)])
def test_integers_at_their_limits(compile_level, name, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.min + 1, -7, -2, 0, 1, 2, 3, 7, limits.max // 2 + 2, limits.max - 1, limits.max]
    x, y = np.array([(a, b) for a in values for b in values if b and min(a, b) >= limits.min], dtype).T
    shifts = (np.arange(len(x)) % limits.bits).astype(dtype)
    binary = {"add": np.add, "mul": np.multiply, "floor_divide": np.floor_divide, "remainder": np.mod, "fmod": np.fmod}
    binary |= {"maximum": np.maximum, "lt": np.less}
    cases = {f"{target} x, y": function(x, y) for target, function in binary.items()}
    cases |= {"bitwise_left_shift x, shifts": x << shifts, "bitwise_right_shift x, shifts": x >> shifts}
    cases |= {"abs x": np.abs(x), "to x, f32": x.astype(np.float32), "to x, f64": x.astype(np.float64)}
    cases |= {"sum x": np.asarray(x.sum(dtype=np.int64))}
    model = compile_level(graph(dict.fromkeys(["x", "y", "shifts"], f"{name}[n]"), *cases))
    (got,) = model.run([{"x": x, "y": y, "shifts": shifts}])
    for k, (call, expected) in enumerate(cases.items()):
        assert_same(got[f"output_{k}"], expected, call)


def test_casts_in_vectors_of_odd_lengths(compile_level):
    """LLVM has special cases for these."""
    names = {"u8": "uint8", "i16": "int16", "i32": "int32", "i64": "int64", "f16": "float16", "f32": "float32"}
    arrays = {
        f"{short}_{length}": (np.arange(length) * 7 + 1).astype(name)
        for short, name in names.items()
        for length in (3, 5, 6, 7)
    }
    targets = ["bool", *names.values()]
    steps = [f"to.dtype {source}, torch.{target}" for source in arrays for target in targets]
    model = compile_level(graph(types_of(arrays), *steps))
    model.check([arrays], [tuple(array.astype(target) for array in arrays.values() for target in targets)], 0, 0)
