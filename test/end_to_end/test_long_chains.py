"""Chains of views and sizes whose index expressions grow: in length, or in the values that they divide and compare."""

import numpy as np
import pytest
from graphs import graph, node
from harness import random_tensor

STEPS = 40


def graph_of(inputs, calls):
    """In a call, LAST names the result before it."""
    nodes = [
        node(f"v{k + 1}", target, *(f"v{k}" if a == "LAST" else a for a in arguments))
        for k, (target, *arguments) in enumerate(calls)
    ]
    return graph(inputs, *nodes)


def reflected(x, steps=STEPS):
    for _ in range(steps):
        x = np.pad(x, [(0, 0), (2, 1)], "reflect")
    return x


REFLECT = ("aten.reflection_pad1d", "LAST", [2, 1])


@pytest.mark.parametrize("between", [[], [("aten.neg", "LAST")]], ids=["views_alone", "with_arithmetic"])
def test_reflections(compile_graph, between):
    model = compile_graph(graph_of({"v0": "f32[1, 9]"}, [REFLECT, *between] * STEPS))
    model.check([{"v0": random_tensor(1, 9)}], lambda v0: reflected(v0))


@pytest.mark.parametrize("steps", [4, 5, 6, 7])
def test_a_padded_reflection_of_an_arange_reads_nothing_outside(compile_graph, steps):
    counted = [("aten.arange", 9), ("aten.unsqueeze", "LAST", 0)]
    calls = [*counted, *[REFLECT] * steps, ("aten.constant_pad_nd", "LAST", [70, 70], -1), ("aten.add", "LAST", "v0")]
    expected = np.pad(reflected(np.arange(9)[None], steps), [(0, 0), (70, 70)], constant_values=-1)
    compile_graph(graph_of({"v0": "i64[1]"}, calls)).check([{"v0": np.array([0])}], [expected])


@pytest.mark.parametrize("size", ["210", "30*n"])
def test_shuffles_stay_within_64_bits(compile_graph, size):
    rows = [2, 3, 5, 6] * 13
    shuffles = [[("aten.reshape", "LAST", [n, -1]), ("aten.t", "LAST"), ("aten.reshape", "LAST", [-1])] for n in rows]
    model = compile_graph(graph_of({"v0": f"f32[{size}]"}, [call for shuffle in shuffles for call in shuffle]))
    x = expected = random_tensor(210)
    for n in rows:
        expected = expected.reshape(n, -1).T.ravel()
    model.check([{"v0": x}], [expected])
    assert model.emit("ir").count(" = copy ") < 20


# A GPU kernel picks 32-bit indices by the tensors' sizes. Its axes then become quotients of a thread's number, and
# simplifying those must not multiply what is divided or compared by the length of a row.


def test_a_quotient_of_an_outer_axis_stays_within_32_bits(compile_graph):
    calls = [("aten.slice", "LAST", 1, 0, 5), ("aten.reshape", "LAST", [-1, 7]), ("aten.t", "LAST")]
    model = compile_graph(graph_of({"v0": "f32[42007, 6]"}, calls))
    model.check([{"v0": random_tensor(42007, 6)}], lambda v0: v0[:, :5].reshape(-1, 7).T)


def test_a_comparison_of_an_outer_axis_stays_within_32_bits(compile_graph):
    rows = [("aten.sym_size", "v0", 0), ("aten.arange", "LAST"), ("aten.view", "LAST", [-1, 1, 1])]
    calls = [*rows, ("aten.lt", "LAST", 1_000_000), ("aten.mul", "LAST", "v0"), ("aten.amax", "LAST", [2])]
    model = compile_graph(graph_of({"v0": "f32[h, w, c]"}, calls))
    model.check([{"v0": random_tensor(2, 3000, 4)}], lambda v0: v0.max(2))


def test_differences_of_a_free_length(compile_graph):
    calls = []
    for _ in range(STEPS):
        x = f"v{len(calls)}"
        calls += [("aten.slice", x, 0, 1), ("aten.slice", x, 0, 0, -1), ("aten.sub", f"v{len(calls) + 1}", "LAST")]
    inputs = [{"v0": np.arange(n) ** 5 % 11} for n in (3, STEPS, STEPS + 9)]
    compile_graph(graph_of({"v0": "i64[n]"}, calls)).check(inputs, lambda v0: np.diff(v0, STEPS))


def test_slices_of_a_free_length(compile_graph):
    bounds = [(2, None), (1, -2), (-90, None), (None, 80), (-70, 75), (3, -1)] * 3
    model = compile_graph(graph_of({"v0": "f32[n]"}, [("aten.slice", "LAST", 0, *pair) for pair in bounds]))

    def reference(v0):
        for start, end in bounds:
            v0 = v0[start:end]
        return v0

    model.check([{"v0": random_tensor(n)} for n in (1, 20, 28, 60, 85, 200)], reference)


SLICES = {"head": (1, None, 1), "tail": (None, -1, 1), "both": (1, -1, 1), "stride": (None, None, 2)}


@pytest.mark.parametrize("form", SLICES)
def test_a_longer_chain_of_slices_has_no_longer_expressions(compile_graph, form):
    def sliced(count):
        return compile_graph(graph_of({"v0": "f32[n, 2]"}, [("aten.slice", "LAST", 0, *SLICES[form])] * count))

    def reference(v0):
        for _ in range(2000):
            v0 = v0[slice(*SLICES[form])].copy()
        return v0

    model = sliced(2000)
    model.check([{"v0": random_tensor(n, 2)} for n in (1, 1000, 2001, 4003)], reference)
    assert len(model.emit("ir")) < len(sliced(200).emit("ir")) + 100


def test_a_chain_of_slices_writes_its_own_elements(compile_graph):
    calls = [("aten.clone", "v0"), *[("aten.slice", "LAST", 0, 2, -1)] * STEPS, ("aten.neg_", "LAST")]

    def reference(v0):
        part = whole = v0.copy()
        for _ in range(STEPS):
            part = part[2:-1]
        part *= -1
        return whole

    model = compile_graph(graph_of({"v0": "f32[n]"}, [*calls, ("aten.clone", "v1")]))
    model.check([{"v0": random_tensor(n)} for n in (1, 50, 3 * STEPS, 3 * STEPS + 7)], reference)


def test_an_empty_slice_in_a_chain_starts_at_the_end_of_the_one_before(compile_graph):
    calls = [("aten.slice", "v0", 0, 0, -3), *[("aten.slice", "LAST", 0, 1)] * STEPS]
    model = compile_graph(graph_of({"v0": "f32[n + 3]"}, [*calls, ("aten.as_strided", "LAST", [2], [1])]))
    model.check([{"v0": random_tensor(n + 3)} for n in (1, 30, 50)], lambda v0: v0[min(STEPS, len(v0) - 3) :][:2])


def test_arithmetic_on_a_size(compile_graph):
    calls = [("aten.sym_size", "v0", 0)]
    for k in range(STEPS):
        size = f"v{len(calls)}"
        calls += [("operator.floordiv", size, 2), ("operator.mod", size, 3 + k % 5)]
        calls += [("operator.add", f"v{len(calls) - 1}", "LAST")]

    def reference(v0):
        size = len(v0)
        for k in range(STEPS):
            size = size // 2 + size % (3 + k % 5)
        return np.arange(size)

    model = compile_graph(graph_of({"v0": "f32[n]"}, [*calls, ("aten.arange", "LAST")]))
    model.check([{"v0": random_tensor(n)} for n in (1, 1000)], reference)
