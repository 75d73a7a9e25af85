"""Elementwise ops, activations, reductions, scans and sorting, against NumPy."""

import numpy as np
import pytest
from arrays import from_bfloat16, to_bfloat16, types_of
from graphs import graph
from harness import DEVICES, random_tensor
from references import erfc, gelu, lgamma, sigmoid

INF, NAN = np.inf, np.nan

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def f32(*values):
    return np.array(values, np.float32)


@pytest.fixture
def check(compile_graph):
    """Compiles the calls as one graph. Each has its expected result, a tuple of them, or None for a mere step.
    Every result is an output, unless its name starts with an underscore."""

    def run(inputs, table, devices=DEVICES, **tolerances):
        steps = [call if " = " in call else f"result_{k} = {call}" for k, call in enumerate(table)]
        outputs = [name for step in steps for name in step.split(" = ")[0].split(", ") if name[0] != "_"]
        model = compile_graph(graph(types_of(inputs), *steps, outputs=outputs), devices=devices)
        results = [r for entry in table.values() for r in (entry if isinstance(entry, tuple) else [entry])]
        model.check([inputs], [[r for r in results if r is not None]], **tolerances)

    return run


ACTIVATIONS = {
    "elu x, 1.5": lambda x: np.where(x > 0, x, 1.5 * np.expm1(x)),
    "softplus x, 2, 5": lambda x: np.where(2 * x > 5, x, np.log1p(np.exp(2 * x)) / 2),
    "mish x": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "silu x": lambda x: x * sigmoid(x),
    "gelu x": gelu,
    "gelu x; approximate: tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
    "log_sigmoid x": lambda x: np.log(sigmoid(x)),
    "hardswish x": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "hardsigmoid x": lambda x: np.clip(x + 3, 0, 6) / 6,
    "hardtanh x, -1, 2": lambda x: np.clip(x, -1, 2),
    "leaky_relu x, 0.25": lambda x: np.where(x > 0, x, x / 4),
    "threshold x, 0.5, 7": lambda x: np.where(x <= 0.5, 7, x),
    "softshrink x, 0.5": lambda x: x - np.clip(x, -0.5, 0.5),
    "hardshrink x, 0.5": lambda x: np.where(abs(x) <= 0.5, 0, x),
    "_tanh = tanh x": np.tanh,
    "_sigmoid = sigmoid x": sigmoid,
}
GRADIENTS = [
    "elu_backward g, 1.5, 1, 1, false, x",
    "softplus_backward g, x, 2, 5",
    "mish_backward g, x",
    "silu_backward g, x",
    "gelu_backward g, x",
    "gelu_backward g, x; approximate: tanh",
    "log_sigmoid_backward g, x, x",
    "hardswish_backward g, x",
    "hardsigmoid_backward g, x",
    "hardtanh_backward g, x, -1, 2",
    "leaky_relu_backward g, x, 0.25, false",
    "threshold_backward g, x, 0.5",
    "softshrink_backward g, x, 0.5",
    "hardshrink_backward g, x, 0.5",
    "tanh_backward g, _tanh",
    "sigmoid_backward g, _sigmoid",
]


def test_activations_and_their_gradients(check):
    x, g = 3 * random_tensor(40), random_tensor(40, seed=1)
    wide, step = x.astype(float), 1e-6
    table = {call: None if call[0] == "_" else function(wide) for call, function in ACTIVATIONS.items()}
    for call, function in zip(GRADIENTS, ACTIVATIONS.values(), strict=True):
        table[call] = g * (function(wide + step) - function(wide - step)) / (2 * step)
    check({"x": x, "g": g}, table)


def test_hard_gates_are_exact_where_they_saturate(check):
    x = np.concatenate([np.linspace(3, 100, 60, dtype=np.float32), f32(-3, -4, 3e38)])
    inputs, table = {"x": x, "wide": x.astype(float) * 1.1}, {}
    for name, values in inputs.items():
        gate = (values > 0).astype(values.dtype)
        table |= {f"hardsigmoid {name}": gate, f"hardswish {name}": values * gate}
    check(inputs, table, rtol=0, atol=0)


def test_special_values_in_every_pair(check):
    values = f32(0, -0.0, 1, -1.5, 5, 12, 1e-42, 2e38, -INF, INF, NAN)
    x, y = values[:, None], values
    shifts = np.array([0, 1, -1, 30, 127, 128, 200, -126, -149, -150, -280], np.int32)
    table = {
        "fmax x, y": np.fmax(x, y),
        "maximum x, y": np.maximum(x, y),
        "hypot x, y": np.hypot(x, y),
        "nextafter x, y": np.nextafter(x, y),
        "logaddexp x, y": np.logaddexp(x, y),
        "xlogy x, y": np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
        "isclose x, y, 0.6, 0": np.isclose(x, y, 0.6, 0),
        "ldexp x, shifts": np.ldexp(x, shifts),
        "mantissa, exponent = frexp y": tuple(np.frexp(y)),
        "nan_to_num y": np.nan_to_num(y),
        "signbit y": np.signbit(y),
        "sign y": np.sign(np.nan_to_num(y)),
    }
    check({"x": x, "y": y, "shifts": shifts}, table, rtol=1e-6, atol=0)


def test_folds_keep_nan_and_the_sign_of_zero(check):
    x = f32(-0.0, 0, 3, -INF, NAN)
    table = {
        "mul x, 0": x * 0,
        "sub x, x": x - x,
        "div x, x": x / x,
        "_sum = add x, 0.0": None,
        "reciprocal _sum": f32(INF, INF, 1 / 3, 0, NAN),
        "_negated = neg x": None,
        "reciprocal _negated": f32(INF, -INF, -1 / 3, 0, NAN),
    }
    check({"x": x}, table)


def test_rounding_and_the_ends_of_the_range(check):
    halves, large = f32(0.5, 2.5, 3.5, -4.5, 8388607.5), f32(89.3, -88.8, 3e-7)
    divisors = np.arange(37, 137, dtype=np.float32)
    table = {
        "round halves": f32(0, 2, 4, -4, 8388608),
        "round hundreds; decimals: -2": f32(200, 400, -400),
        "sinh large": np.sinh(large.astype(float)),
        "cosh large": np.cosh(large.astype(float)),
        "_multiples = mul divisors, 7": None,
        "div _multiples, divisors; rounding_mode: trunc": np.full(100, 7.0),
        "floor_divide _multiples, divisors": np.full(100, 7.0),
    }
    check({"halves": halves, "hundreds": f32(250, 350, -450), "large": large, "divisors": divisors}, table, atol=0)


def test_integers_floor_wrap_and_shift(check):
    # The last pair are neighbours in Fibonacci's sequence, on which Euclid's algorithm is slowest.
    x = np.array([17, -17, 17, -17, 0, 2**45 + 3, 84, 7540113804746346429])
    y = np.array([5, 5, -5, -5, 3, -11, -36, 4660046610375530309])
    small, counts = np.array([0, 9, 130, 250], np.uint8), np.array([3, 32, 33, 64], np.int32)
    words = np.array([-(2**31), 5, -5, 1], np.int32)
    table = {
        "floor_divide x, y": x // y,
        "remainder x, y": x % y,
        "fmod x, y": np.fmod(x, y),
        "gcd x, y": np.gcd(x, y),
        "lcm small, small": small,
        "lcm counts, counts": counts,
        "floor_divide words, -1": np.array([-(2**31), -5, 5, -1], np.int32),
        "__lshift__ words, counts": np.zeros(4, np.int32),
        "__rshift__ words, counts": np.array([-(2**28), 0, -1, 0], np.int32),
        "_wrapped = add small, 200": None,
        "gt _wrapped, 199": np.array([True, True, False, False]),
        "sum _wrapped": np.int64(200 + 209 + 74 + 194),
        "any small": np.uint8(1),
        "_places = arange 8": None,
        "mul _places, 1000000007": np.arange(8) * 1000000007,
    }
    check({"x": x, "y": y, "small": small, "words": words, "counts": counts}, table)


def test_integer_division_by_zero_is_an_error(compile_graph):
    model = compile_graph(graph({"x": "i64[3]", "y": "i64[3]"}, "remainder x, y"))
    for device in model.devices:
        assert "integer division by zero" in model.refusal({"x": np.arange(3), "y": np.array([2, 0, 1])}, device)


def test_half_types_round_after_each_op(check):
    x, tenths = to_bfloat16([1024, 2, 0.1]), np.array([0.1, 0.2, 0.3], np.float16)
    table = {
        "_sum = add x, 1": None,
        "eq _sum, x": np.array([True, False, False]),
        "eq x, 0.1": np.array([False, False, True]),
        "le tenths, 0.3": np.ones(3, bool),
        "_flags = gt tenths, 0.15": None,
        "cumsum _flags, 0": np.array([0, 1, 2]),
        "cumsum _flags, 0; dtype: f16": np.array([0, 1, 2], np.float16),
        "linalg_vector_norm x": to_bfloat16(np.linalg.norm(from_bfloat16(x))),
    }
    check({"x": x, "tenths": tenths}, table)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.needs_ptxas)]
)  # libdevice is beside it
def test_special_functions(check, device):
    x, unit = f32(-7.25, -0.4, 0.01, 1, 4.9, 5.1, 8.9, 9.1, 30), f32(1e-30, 1e-5, 0.2, 0.5, 0.51, 0.99, 0.9999999)
    wide, step, terms = x.astype(float), 1e-6, np.arange(10**5)
    angles = np.linspace(0, np.pi, 400, endpoint=False) + np.pi / 800
    hermite = np.polynomial.Hermite.basis
    times = (np.arange(4000) + 0.5) / 200
    table = {
        "digamma x": (lgamma(wide + step) - lgamma(wide - step)) / (2 * step),
        "polygamma 2, x": -2 * ((wide[:, None] + terms) ** -3.0).sum(1),
        "special_erfcx unit": np.exp(unit.astype(float) ** 2) * erfc(unit),
        "special_log_ndtr x": np.log1p(-erfc(wide / 2**0.5) / 2),
        "_root = erfinv unit": None,
        "erf _root": unit,
        "erfc _root": 1 - unit,
        "_quantile = special_ndtri unit": None,
        "special_log_ndtr _quantile": np.log(unit),
        "i0 x": np.i0(wide),
        "special_i1e x": (np.exp(wide[:, None] * np.cos(angles)) * np.cos(angles)).mean(1) / np.exp(abs(wide)),
        "special_modified_bessel_k0 x": np.where(x < 0, NAN, np.exp(-wide[:, None] * np.cosh(times)).sum(1) / 200),
        "special_bessel_j1 x": np.cos(angles - wide[:, None] * np.sin(angles)).mean(1),
        "_half = full [], 0.5": None,
        "igammac _half, x": np.where(x < 0, NAN, erfc(abs(wide) ** 0.5)),
        "special_legendre_polynomial_p x, 5": np.polynomial.Legendre.basis(5)(wide),
        "special_hermite_polynomial_h 0.5, x": np.array([0, 1, 1, 1, 1, 41, -895, 6481, hermite(30)(0.5)]),
    }
    check({"x": x, "unit": unit}, table, [device], atol=1e-30)


def test_reductions(check):
    x = random_tensor(3, 90)
    gaps, ties = np.where(x > 1, f32(NAN), x), np.round(x).clip(-1, 1)
    offset, nothing = f32([30001, 29999, 30003, 29997]), np.zeros((2, 0), np.float32)
    table = {
        "argmax gaps, 1": gaps.argmax(1),
        "argmin gaps, 1": gaps.argmin(1),
        "argmax ties, 1": ties.argmax(1),
        "least, most = aminmax x; dim: 0": (x.min(0), x.max(0)),
        "nansum gaps, 1": np.nansum(gaps, 1),
        "nanmean gaps": np.nanmean(gaps),
        "count_nonzero ties, 1": np.count_nonzero(ties, 1),
        "var offset, [1]": f32(20 / 3),
        "logsumexp offset, [1]": np.logaddexp.reduce(offset, 1),
        "linalg_vector_norm x, 3, [1]": np.linalg.norm(x, 3, 1),
        "linalg_matrix_norm x, 1": np.linalg.norm(x, 1),
        "renorm x, 2, 0, 9.5": x * np.minimum(1, 9.5 / np.linalg.norm(x, axis=1, keepdims=True)),
        "sum nothing, [1]": f32(0, 0),
        "prod nothing, 1": f32(1, 1),
        "logsumexp nothing, [1]": f32(-INF, -INF),
        "argsort nothing": np.zeros((2, 0), np.int64),
    }
    check({"x": x, "gaps": gaps, "ties": ties, "offset": offset, "nothing": nothing}, table)


def test_scans_of_any_length(compile_graph):
    model = compile_graph(graph({"x": "f32[n, 2]"}, "cummax x, 0", "logcumsumexp x, 0"))

    def expected(x):
        peak = np.maximum.accumulate(x)
        place = np.maximum.accumulate(np.where((x == peak) | np.isnan(x), np.arange(len(x))[:, None], 0))
        return peak, place, np.logaddexp.accumulate(x.astype(float))

    wide_range = f32([-INF, 1], [-INF, 1], [-900, NAN], [-901, 4], [900, NAN])
    model.check([{"x": x} for x in (wide_range, random_tensor(1, 2), random_tensor(130, 2))], expected)


def crowded(*shape):
    """Floats with many ties, both zeros, infinities and NaN."""
    x = np.round(4 * random_tensor(*shape))
    return np.select([x == 5, x == 6, x == -6], [f32(NAN), f32(INF), f32(-INF)], x)


def descending_order(x):
    """Stable, with NaN first."""
    return x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]


def test_sort_of_any_length_is_stable(compile_graph):
    model = compile_graph(graph({"x": "f32[m, n]"}, "sort x", "topk x, 1"))

    def expected(x):
        first = descending_order(x)[:, :1]
        return np.sort(x), np.argsort(x, kind="stable"), np.take_along_axis(x, first, 1), first

    model.check([{"x": crowded(m, n)} for m, n in ((1, 1), (3, 16), (2, 17), (3, 100), (1, 2100))], expected)


def test_top_k_of_a_long_row(check):
    x = crowded(2, 1000).astype(float)
    x[1] = -INF
    order = descending_order(x)[:, :5]
    check({"x": x}, {"values, places = topk x, 5": (np.take_along_axis(x, order, 1), order)})


def test_order_statistics(check):
    x, whole = crowded(4, 21), np.array([[2**62, -3, 7, -3, 7, -(2**63)]] * 2).T
    x[0] = np.arange(21) * 8 % 21
    x = np.where(np.isinf(x), 0, x)
    lower = np.nanquantile(x, 0.5, 1, method="lower")
    table = {
        "argsort whole, 0, true": descending_order(whole.T).T,
        "common, last = mode whole, 0": (np.array([-3, -3]), np.array([3, 3])),
        "second, _place = kthvalue x, 2": np.sort(x)[:, 1],
        "middle, _first = median x, 1": np.where(np.isnan(x).any(1), NAN, lower),
        "number, _index = nanmedian x, 1": lower,
        "quantile x, 0.33, 1": np.quantile(x, 0.33, 1),
        "nanquantile x, q, 1, true": np.nanquantile(x, [0, 0.25, 1], 1, keepdims=True),
    }
    check({"x": x, "whole": whole, "q": f32(0, 0.25, 1)}, table)


def test_several_results_go_to_their_own_tensors(check):
    table = {
        "values = zeros [3]": f32(1, 2, 3),
        "indices = zeros [3]; dtype: i64": np.array([1, 2, 0]),
        "_values, _indices = sort.values x; indices: indices, values: values": None,
    }
    check({"x": f32(3, 1, 2)}, table)
