"""Sizes that come from floats, from powers, from a branch or from a squeeze; and state that shares its memory."""

import math

import numpy as np
from graphs import graph
from harness import random_tensor


def test_the_host_computes_sizes_from_floats_and_powers(compile_graph):
    text = graph(
        {"x": "f32[n]"},
        "root = operator.pow n, 0.5",
        "side = math.trunc root",
        "square = view x, [side, side]",
        "count = operator.pow 2, side",
        "powers = arange count",
        "step = operator.truediv 1, n",
        "steps = arange 0, 0.999, step",
        outputs=["square", "powers", "steps"],
        guards=["(n + 0.1) / 4 > 1.5", "n - 1 <= 9223372036854775808 - n"],
    )

    def reference(x):
        side = math.isqrt(len(x))
        return x.reshape(side, side), np.arange(2**side), np.arange(0, 0.999, 1 / len(x))

    model = compile_graph(text)
    model.check([{"x": random_tensor(n)} for n in (9, 49)], reference)
    assert "read" not in model.emit("ir", "--target", "cpu")
    assert "(n + 0.1) / 4 > 1.5" in model.refusal({"x": random_tensor(4)})
    assert "too large" in model.refusal({"x": random_tensor(64 * 64)})


def test_a_size_that_a_guard_keeps_from_zero_has_the_indices_of_one_that_starts_at_one(compile_graph):
    steps = "heads = view x, [n, -1, 4]", "first = slice heads, 0, 0, 1", "y = cat [first, heads]"
    model = compile_graph(graph({"x": "f32[n, 8]"}, *steps, symbols={"n": {"min": 0}}), devices=["cpu"])
    model.check([{"x": random_tensor(3, 8)}], lambda x: np.concatenate([x[:1], x]).reshape(-1, 2, 4))
    assert "f32[n + 1, 2, 4]" in model.emit("ir")
    assert "-1 is ambiguous" in model.refusal({"x": random_tensor(0, 8)})


def test_a_size_that_a_guard_keeps_from_zero_is_described_once(compile_graph):
    symbols = {"n": {"min": 0}, "m": {"min": 0}}
    text = graph({"x": "f32[n, m, 8]"}, "view x, [n, m, -1, 4]", symbols=symbols, guards=["n != 0"])
    description = compile_graph(text, devices=["cpu"]).describe()
    assert [symbol["name"] for symbol in description["symbols"]] == ["n", "m"]
    assert len(description["guards"]) == len(set(description["guards"])) == 2


def test_a_branch_reads_its_size_from_data_and_has_its_effects_once(compile_graph):
    text = """
        inputs:
          x: f32[n]
        weights:
          calls: f32[1]
        nodes:
          - {name: total, target: aten.sum, args: [x]}
          - {name: positive, target: aten.gt, args: [total, 0]}
          - name: y
            target: cond
            args: [positive]
            then:
              nodes:
                - {target: aten._print, args: ["'kept'"]}
                - {target: aten.add_, args: [calls, 1]}
                - {name: large, target: aten.gt, args: [x, calls]}
                - {name: kept, target: aten.masked_select, args: [x, large]}
              outputs: [kept]
            else: {outputs: [x]}
        outputs: [y, calls]
    """
    calls = np.zeros(1, np.float32)
    model = compile_graph(text, {"calls": calls})

    def reference(x):
        calls[0] += x.sum() > 0
        return x[x > calls] if x.sum() > 0 else x, calls.copy()

    sets = [{"x": np.float32(x)} for x in ([3, -1, 2, 0.5], [-3, 1], [1.5], [4, 2.5, 5])]
    model.check(sets, reference)
    assert model.printed(sets[:1]).count("kept") == 1


SQUEEZED = """
    inputs:
      x: f32[n, 1, 3]
    nodes:
      - {name: y, target: aten.squeeze, args: [x], type: "f32[n, 3] contiguous"}
      - {name: z, target: aten.cumsum, args: [y, 0], type: "f32[n, 3] contiguous"}
      - {name: rows, target: aten.view, args: [z, [-1, 3]], type: "f32[n, 3] contiguous"}
    outputs: [OUTPUT]
"""


def test_a_free_size_of_one_is_squeezed_away(compile_graph):
    model = compile_graph(SQUEEZED.replace("OUTPUT", "rows"))
    model.check([{"x": random_tensor(n, 1, 3)} for n in (4, 1)], lambda x: x.squeeze().cumsum(0).reshape(-1, 3))


def test_a_decomposed_linear_takes_a_row_that_was_squeezed(compile_graph):
    text = """
        inputs:
          x: f32[n, 3, 1]
          w: f32[3, 2]
          bias: f32[2]
        nodes:
          - {name: y, target: aten.squeeze.dims, args: [x, [0, 1, 2]], type: "f32[n, 3] contiguous"}
          - {name: z, target: aten.addmm, args: [bias, y, w], type: "f32[n, 2] contiguous"}
          - {name: rows, target: aten.view, args: [z, [-1, 2]], type: "f32[n, 2] contiguous"}
        outputs: [rows]
    """
    sets = [{"x": random_tensor(n, 3, 1), "w": random_tensor(3, 2), "bias": random_tensor(2)} for n in (4, 1)]
    compile_graph(text, devices=["cpu"]).check(sets, lambda x, w, bias: x[..., 0] @ w + bias)


def test_a_squeeze_that_would_change_a_results_rank_is_a_guard(compile_graph):
    model = compile_graph(SQUEEZED.replace("OUTPUT", "z"), devices=["cpu"])
    model.check([{"x": random_tensor(2, 1, 3)}], lambda x: x.squeeze().cumsum(0))
    assert "would change the rank" in model.refusal({"x": random_tensor(1, 1, 3)})


def test_views_of_one_storage_see_each_others_writes(compile_graph):
    text = """
        inputs:
          x: f32[3]
        weights:
          whole: {type: "f32[2, 3]", data: a}
          row: {type: "f32[3]", data: a, offset: 3}
          left: {type: "f32[3]", data: b, strides: [2]}
          right: {type: "f32[3]", data: b, strides: [1], offset: 2}
          even: {type: "f32[3]", data: c, strides: [2]}
          odd: {type: "f32[3]", data: c, strides: [2], offset: 1}
        nodes:
          - {target: aten.add_, args: [row, x]}
          - {target: aten.add_, args: [left, x]}
          - {target: aten.mul_, args: [right, 2]}
          - {target: aten.add_, args: [even, odd]}
        outputs: [whole, left, right, even]
    """
    a, b, c = random_tensor(2, 3), random_tensor(6), random_tensor(6, seed=1)
    model = compile_graph(text, {"a": a, "b": b, "c": c})

    def reference(x):
        a[1] += x
        b[::2] += x
        b[2:5] *= 2
        c[::2] += c[1::2]
        return a.copy(), b[::2].copy(), b[2:5].copy(), c[::2].copy()

    model.check([{"x": random_tensor(3, seed=seed)} for seed in range(2)], reference)
    assert model.describe()["state_bytes"] == 4 * (6 + 5 + 3)  # `whole`, the span of `left` and `right`, and `even`


def test_a_view_that_gets_its_old_value_back_still_shows_its_writes(compile_graph):
    text = """
        inputs:
          x: f32[3]
        weights:
          left: {type: "f32[3]", data: a, strides: [1]}
          right: {type: "f32[3]", data: a, strides: [1], offset: 1}
        nodes:
          - {name: old, target: aten.clone, args: [left]}
          - {target: aten.add_, args: [left, x]}
          - {name: seen, target: aten.clone, args: [right]}
          - {target: aten.copy_, args: [left, old]}
        outputs: [seen]
    """
    model = compile_graph(text, {"a": np.float32([1, 2, 3, 4])}, devices=["cpu"])
    model.check([{"x": np.float32([10, 20, 30])}] * 2, lambda x: np.float32([22, 33, 4]))
