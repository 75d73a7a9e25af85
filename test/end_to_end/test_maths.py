"""The f32 maths that CUDA computes in its own way, with the simulator's errors in `ex2.approx` and `rcp.approx`.
test/unit/math_test.c covers every function on the CPU."""

import numpy as np
import pytest
from graphs import graph
from references import erf

# The reference, and the largest error allowed in units of the last place.
FUNCTIONS = {
    "exp": (np.exp, 3),
    "exp2": (np.exp2, 3),
    "tanh": (np.tanh, 2.5),
    "erf": (erf, 2),
    "log": (np.log, 1.5),
    "sin": (np.sin, 2),
    "cos": (np.cos, 2),
}
SPECIAL = [0, 1, 0.625, 4, 88.72283, 88.7229, 103.9, 104.5, 128, 149, 151, 65537, 1e-45, 3.4e38, np.inf, np.nan]


def samples():
    random = np.random.default_rng(5)
    any_finite = random.integers(0, 0x7F800000, 2000, dtype=np.uint32).view(np.float32)
    values = np.concatenate([SPECIAL, any_finite, *(random.uniform(0, limit, 2000) for limit in (1, 4, 110))])
    return np.concatenate([values, -values]).astype(np.float32)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_on_the_gpu(compile_graph, name):
    reference, allowed = FUNCTIONS[name]
    x = samples()
    text = graph({"x": f"f32[{x.size}]"}, f"{name} x")
    found = compile_graph(text, devices=("cuda",)).run([{"x": x}], "cuda")[0]["output_0"]
    with np.errstate(all="ignore"):
        exact = reference(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite, number = np.isfinite(rounded), ~np.isnan(exact)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(found[number]), np.signbit(exact[number]))
    errors = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= allowed, f"{errors.max():.2f} ULP at {x[finite][errors.argmax()]}"
