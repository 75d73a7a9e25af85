"""The distributions that are drawn by inversion or rejection, against their exact distribution functions."""

from math import erf, exp, lgamma, log, sqrt

import numpy as np
import pytest
from graphs import graph
from harness import assert_close


def assert_follows(draws, cdf, points):
    """Kolmogorov's test at a level of 1e-4, which can only err towards passing on fewer points."""
    gap = max(abs((draws <= x).mean() - cdf(x)) for x in points)
    assert gap < 2.23 / sqrt(draws.size), gap


def assert_continuous(draws, cdf):
    assert_follows(draws, cdf, np.quantile(draws, np.linspace(0.01, 0.99, 50)))


def assert_counts(draws, log_mass):
    assert (draws == np.floor(draws)).all() and draws.min() >= 0
    cdf = np.cumsum([exp(log_mass(k)) for k in range(int(draws.max()) + 1)])
    assert_follows(draws, lambda k: cdf[int(k)], np.unique(draws))


def gamma_cdf(a):
    return lambda x: sum(exp((a + k) * log(x) - x - lgamma(a + k + 1)) for k in range(200))


def poisson_mass(rate):
    return lambda k: k * log(rate) - rate - lgamma(k + 1)


def binomial_mass(n, p):
    return lambda k: lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1) + k * log(p) + (n - k) * log(1 - p)


COLUMNS = {
    "a": [0.3, 1, 7.5, 40, 1e-6],
    "rate": [0.2, 9.9, 10, 800, 0],
    "count": [5, 30, 100, 4000, 7],
    "p": [0.5, 0.9, 0.1, 0.7, 1],
}


def parameters(rows):
    return {name: np.tile(np.array(column, np.float32), (rows, 1)) for name, column in COLUMNS.items()}


@pytest.mark.needs_ptxas  # libdevice is beside it
def test_samplers(compile_graph):
    steps = ["_standard_gamma a", "_sample_dirichlet a", "poisson rate", "binomial count, p", "geometric a, 0.05"]
    steps += ["cauchy a, 1.0, 3.0", "log_normal a, 0.5, 2.0", "minus = neg a", "rrelu minus, 0.1, 0.5, true"]
    model = compile_graph(graph(dict.fromkeys(COLUMNS, "f32[n, 5]"), *steps))
    run, few = model.run([parameters(20_000)])[0], [parameters(16)]
    gamma, shares, poisson, binomial, trials, cauchy, log_normal, leaked = (run[f"output_{k}"] for k in range(8))
    for k in range(4):
        assert_continuous(gamma[:, k], gamma_cdf(COLUMNS["a"][k]))
        assert_counts(poisson[:, k], poisson_mass(COLUMNS["rate"][k]))
        assert_counts(binomial[:, k], binomial_mass(COLUMNS["count"][k], COLUMNS["p"][k]))
    assert gamma.min() > 0 and shares.min() > 0 and not poisson[:, 4].any() and (binomial[:, 4] == 7).all()
    assert_close(shares.sum(1), np.ones(len(shares)))
    assert_continuous(shares[:, 1], lambda x: 1 - (1 - x) ** (sum(COLUMNS["a"]) - 1))  # Beta(1, the rest)
    assert_counts(trials - 1, lambda k: log(0.05) + k * log(0.95))
    assert_continuous(cauchy, lambda x: 0.5 + np.arctan((x - 1) / 3) / np.pi)
    assert_continuous(log_normal, lambda x: (1 + erf((log(x) - 0.5) / 2 / sqrt(2))) / 2)
    assert_continuous(-leaked[:, 1], lambda x: (x - 0.1) / 0.4)

    on_cpu, on_cuda = model.run(few)[0], model.run(few, "cuda")[0]
    for name, draws in on_cpu.items():
        assert_close(on_cuda[name], draws, 1e-3)
    for name, word in [("a", "concentration"), ("rate", "rate")]:
        for device in model.devices:
            assert f"a {word} is negative or NaN" in model.refusal(few[0] | {name: -few[0][name]}, device)
