"""Branches, loops, the unroll cap, rolled-up repetitions and prints."""

import numpy as np
import pytest
from graphs import graph, node
from harness import assert_close, fxc, random_tensor, write_graph

CAPS = pytest.mark.parametrize("cap", [0, 5000])


def capped(cap):
    return ["--max-loop-unroll-nodes", str(cap)]


def test_branches_write_state_and_differ_in_size(compile_graph):
    text = """
        inputs:
          x: f32[n]
        weights:
          seen: f32[2]
        nodes:
          - {name: total, target: aten.sum, args: [x]}
          - {name: negative, target: operator.lt, args: [total, 0]}
          - name: [y, count]
            target: cond
            args: [negative]
            then:
              nodes:
                - {name: slot, target: aten.select, args: [seen, 0, 0]}
                - {target: aten.add_, args: [slot, 1]}
                - {name: twice, target: aten.cat, args: [[x, x]]}
              outputs: [twice, 2 * n]
            else:
              nodes:
                - {name: odd, target: operator.mod, args: [n, 2]}
                - name: inner
                  target: cond
                  args: [odd]
                  then: {nodes: [{target: aten.mul_, args: [seen, 3]}], outputs: [x]}
                  else: {nodes: [{name: flipped, target: aten.neg, args: [x]}], outputs: [flipped]}
              outputs: [inner, n]
          - {name: scaled, target: aten.mul, args: [y, count]}
        outputs: [scaled, seen]
    """
    seen = np.array([1, 2], np.float32)
    model = compile_graph(text, {"seen": seen})

    def reference(x):
        if x.sum() < 0:
            seen[0] += 1
            return np.concatenate([x, x]) * 2 * len(x), seen.copy()
        seen[:] *= 3 if len(x) % 2 else 1
        return (x if len(x) % 2 else -x) * len(x), seen.copy()

    model.check([{"x": random_tensor(n) + shift} for n, shift in ((5, -9), (7, 9), (4, 9), (1, -9))], reference)


@CAPS
def test_nested_loops_swap_their_values_and_write_outside(compile_graph, cap):
    text = """
        inputs: {a: "f32[6]", b: "f32[6]", table: "f32[3, 6]"}
        nodes:
          - name: [p, q, count]
            target: repeat
            args: [3, a, b, 0]
            body:
              inputs: [i, u, v, done]
              nodes:
                - name: w
                  target: repeat
                  args: [i, u]
                  body:
                    inputs: [j, inner]
                    nodes:
                      - {name: rolled, target: aten.flip, args: [inner, [0]]}
                      - {name: moved, target: aten.add, args: [rolled, j]}
                    outputs: [moved]
                - {name: row, target: aten.select, args: [table, 0, i]}
                - {target: aten.add_, args: [row, w]}
                - {name: more, target: operator.add, args: [done, i]}
              outputs: [v, w, more]
        outputs: [p, q, count, a]
    """

    def reference(a, b, table):
        u, v = a, b
        for i in range(3):
            for j in range(i):
                u = u[::-1] + np.float32(j)
            table[i] += u
            u, v = v, u
        return {"output_0": u, "output_1": v, "output_2": np.int64(3), "output_3": a, "table": table}

    inputs = {"a": random_tensor(6), "b": random_tensor(6, seed=1), "table": random_tensor(3, 6)}
    compile_graph(text, flags=capped(cap)).check([inputs], reference)


def test_scan_map_and_while_at_free_lengths(compile_graph):
    text = """
        symbols: {n: {min: 0}}
        inputs: {xs: "f32[n, 4]", start: "f32[4]"}
        nodes:
          - name: [last, sums]
            target: scan
            args: [[start], [xs], []]
            body:
              inputs: [total, x]
              nodes: [{name: next, target: aten.add, args: [total, x]}]
              outputs: [next, next]
          - name: peaks
            target: map
            args: [[sums], [start]]
            body:
              inputs: [row, extra]
              nodes: [{name: both, target: aten.mul, args: [row, extra]}, {name: peak, target: aten.amax, args: [both]}]
              outputs: [peak]
          - name: small
            target: while_loop
            args: [[last], []]
            test:
              inputs: [v]
              nodes:
                - {name: size, target: aten.abs, args: [v]}
                - {name: most, target: aten.amax, args: [size]}
                - {name: large, target: operator.gt, args: [most, 2]}
              outputs: [large]
            body:
              inputs: [v]
              nodes: [{name: halved, target: aten.mul, args: [v, 0.5]}]
              outputs: [halved]
        outputs: [sums, peaks, small]
    """

    def reference(xs, start):
        sums = start + xs.cumsum(0)
        small = start + xs.sum(0)
        while abs(small).max() > 2:
            small = small / 2
        return sums, (sums * start).max(1), small

    sets = [{"xs": random_tensor(n, 4) * 9, "start": random_tensor(4) / 9} for n in (5, 0, 1, 11)]
    compile_graph(text).check(sets, reference)


def unrolled(step, count, outputs, start=(), end=()):
    """A graph over `frames`, `h0` and `w`, with the nodes of `step` written out for each t."""
    nodes = [*start, *(line.format(t=t, n=t + 1) for t in range(count) for line in step), *end]
    return graph({"frames": f"f32[{count}, 2, 4]", "h0": "f32[2, 4]", "w": "f32[4, 4]"}, *nodes, outputs=outputs)


def recurrent_inputs(count):
    return {"frames": random_tensor(count, 2, 4), "h0": random_tensor(2, 4), "w": random_tensor(4, 4) / 3}


def hidden_states(frames, h0, w):
    states = [h0]
    for t, frame in enumerate(frames):
        states.append(np.tanh(frame + states[-1] @ w) * np.float32(t % 100))
    return np.stack(states[1:])


SELECT = "x{t} = select frames, 0, {t}"
CELL = [
    "m{t} = addmm x{t}, h{t}, w",
    "s{t} = tanh m{t}",
    "h{n} = mul s{t}, {t}",
]
STEPS = 6
STACK = node("all", "stack", [f"h{t + 1}" for t in range(STEPS)])
UNBIND = node([f"x{t}" for t in range(STEPS)], "unbind", "frames")


def is_rolled(model, cap):
    return "loop" in model.emit("ir", *capped(cap))


@pytest.mark.parametrize("step, start", [([SELECT, *CELL], []), (CELL, [UNBIND])], ids=["select", "unbind"])
def test_repeated_steps_are_rolled_up(compile_graph, step, start):
    model = compile_graph(unrolled(step, STEPS, f"all, s{STEPS - 1}", start, [STACK]), flags=capped(10))
    assert is_rolled(model, 10) and not is_rolled(model, 5000)
    assert model.describe("cpu")["distinct_kernels"] < STEPS

    def reference(**inputs):
        states = hidden_states(**inputs)
        return states, states[-1] / (STEPS - 1)

    model.check([recurrent_inputs(STEPS)], reference, atol=1e-3)


def test_a_first_step_of_another_shape_is_left_outside(compile_graph):
    step = [
        "x{t} = select frames, 0, {t}",
        "g{n} = add g{t}, x{t}",
    ]
    text = unrolled(step, 9, "g9", ["g0 = sum h0"])
    model = compile_graph(text, flags=capped(8))
    assert is_rolled(model, 8)
    model.check([recurrent_inputs(9)], lambda frames, h0, w: frames.sum(0) + h0.sum())


def test_a_view_of_the_value_that_enters_the_steps_sees_later_writes(compile_graph):
    step = ["v{t} = view h{t}, [8]", "h{n} = cos h{t}"]
    text = unrolled(step, 9, "v0, h9", end=["add_ h0, 1"])
    results = compile_graph(text, flags=capped(8), devices=["cpu"]).run([inputs := recurrent_inputs(9)])
    assert_close(results[0]["output_0"], inputs["h0"].ravel() + 1)


def test_steps_that_transpose_their_predecessors_in_place(compile_graph):
    step = ["t_ g{t}", "g{n} = mm g{t}, w"]
    text = unrolled(step, 9, "g0, g1", ["g0 = neg w"])
    model = compile_graph(text, flags=capped(8), devices=["cpu"])
    model.check([recurrent_inputs(9)], lambda frames, h0, w: (-w.T, -w.T @ w))


def test_a_step_in_which_a_growing_size_is_one_is_left_outside(compile_graph):
    step = [
        "x{t} = slice frames, 0, 0, {n}",
        "y{t} = squeeze x{t}, 0",
        "m{t} = amax y{t}, [0]",
        "h{n} = add h{t}, m{t}",
    ]
    model = compile_graph(unrolled(step, 6, "h6"), flags=capped(8), devices=["cpu"])
    assert is_rolled(model, 8)
    model.check(
        [recurrent_inputs(6)], lambda frames, h0, w: h0 + frames[0].max(0) + np.maximum.accumulate(frames)[1:].sum(0)
    )


def test_a_step_keeps_memory_of_its_own(compile_graph):
    step = ["h{n} = mm h{t}, w"]
    text = unrolled(step, 12, "y", end=["y = as_strided h3, [4], [1], 4"])
    model = compile_graph(text, flags=capped(8), devices=["cpu"])
    model.check([recurrent_inputs(12)], lambda frames, h0, w: (h0 @ w @ w @ w)[1])


def test_a_branch_may_not_resize_an_outer_destination(tmp_path):
    text = """
        inputs: {x: "f32[n]"}
        nodes:
          - {name: y, target: aten.empty, args: [[0]]}
          - target: cond
            args: [n > 2]
            then: {nodes: [{target: aten.add.out, args: [x, x], kwargs: {out: y}}], outputs: []}
            else: {outputs: []}
        outputs: [y]
    """
    done = fxc("compile", write_graph(tmp_path, text), "--emit", "ir", "-o", "-", status=1)
    assert "the shape of a tensor from outside it" in done.stderr


def test_steps_whose_results_alias_stay_as_written(compile_graph):
    step = ["v{n} = alias v{t}", "h{n} = add h{t}, v{n}"]
    start, end = ["v0 = select frames, 0, 0"], ["zero_ v9"]
    model = compile_graph(unrolled(step, 9, "h9", start, end), flags=capped(8))

    def reference(frames, h0, w):
        result = h0 + 9 * frames[0]
        frames[0] = 0
        return {"output_0": result, "frames": frames}

    model.check([recurrent_inputs(9)], reference)


PRINTS = """
    inputs:
      x: i64[n]
    nodes:
      - {name: y, target: aten.add, args: [x, 1]}
      - {target: print, args: ["{{{}}} rows={n} 100%s", y], kwargs: {n: n}}
      - {target: aten.mul_, args: [y, 10]}
      - {target: print, args: ["{1} {0}", y, true]}
      - {name: z, target: aten.sub, args: [y, x]}
    outputs: [z]
"""


def test_prints_show_old_values_and_split_nothing(compile_graph, device):
    model = compile_graph(PRINTS, devices=[device])
    inputs = {"x": np.array([1, 2])}
    assert model.printed([inputs], device) == "{[2, 3]} rows=2 100%s\nTrue [20, 30]\n"
    assert model.describe(device)["launches"] == 1
    assert compile_graph(PRINTS, flags=["--prints", "drop"], devices=[device]).printed([inputs], device) == ""


@pytest.mark.parametrize(
    "nodes, words",
    [
        (
            "[{name: k, target: aten.item, args: [i]}, {name: y, target: aten.softmax, args: [x, k]}]",
            ["'k'", "known at compile time", "read from a tensor", "cond"],
        ),
        (
            "[{name: y, target: cond, args: [i], then: {outputs: [x]}, else: {outputs: [i]}}]",
            ["branches differ", "f32[3]", "i64[]"],
        ),
        ("[{name: y, target: cond, args: [x], then: {outputs: [x]}, else: {outputs: [x]}}]", ["one element"]),
        ("[{name: y, target: repeat, args: [2, x], body: {inputs: [t, v], outputs: [i]}}]", ["enter and leave"]),
        ('[{name: y, target: print, args: ["{missing}"]}]', ["{missing}"]),
    ],
)
def test_errors_say_what_is_wrong(tmp_path, nodes, words):
    source = write_graph(tmp_path, f'inputs: {{x: "f32[3]", i: "i64[]"}}\nnodes: {nodes}\noutputs: [y]')
    message = fxc("compile", source, "-o", tmp_path / "model.so", status=1).stderr
    assert all(word in message for word in words), message


def test_a_stack_shares_no_memory_with_the_temporaries_of_its_loop(compile_graph):
    text = """
        inputs: {xs: "f32[n, 4, 4]", w: "f32[4, 4]"}
        nodes:
          - name: stack
            target: map
            args: [[xs], [w]]
            body:
              inputs: [x, factor]
              nodes:
                - {name: once, target: aten.mm, args: [x, factor]}
                - {name: twice, target: aten.mm, args: [once, factor]}
                - {name: thrice, target: aten.mm, args: [twice, factor]}
              outputs: [thrice]
          - {name: total, target: aten.sum, args: [stack, [0]]}
        outputs: [total]
    """
    inputs = {"xs": random_tensor(3, 4, 4), "w": random_tensor(4, 4)}
    compile_graph(text).check([inputs], lambda xs, w: (xs @ w @ w @ w).sum(0))
