"""Graphs in which fusing, merging or sharing memory is one step away from a wrong answer."""

import numpy as np
import pytest
from harness import random_tensor
from references import attention


def attention_inputs(rows, keys):
    return {"q": random_tensor(1, rows, 8), "k": random_tensor(1, keys, 8), "v": random_tensor(1, keys, 8, seed=1)}


def test_rows_of_a_causal_mask_picked_by_data(compile_graph):
    text = """
        inputs: {q: "f32[1, 16, 8]", k: "f32[1, 160, 8]", v: "f32[1, 160, 8]", places: "i64[16]"}
        nodes:
          - {name: keys, target: aten.arange, args: [160]}
          - {name: rows, target: aten.unsqueeze, args: [keys, 1]}
          - {name: causal, target: aten.le, args: [keys, rows]}
          - {name: mask, target: aten.index, args: [causal, [places]]}
          - {name: y, target: aten.scaled_dot_product_attention, args: [q, k, v, mask], kwargs: {scale: 1.0}}
        outputs: [y]
    """
    inputs = attention_inputs(16, 160) | {"places": np.arange(159, 0, -10)}
    compile_graph(text).check(
        [inputs], lambda q, k, v, places: attention(q, k, v, np.tri(160, dtype=bool)[places], scale=1)
    )


def test_attention_with_no_keys_and_hidden_rows(compile_graph):
    text = """
        symbols: {rows: {min: 0}, keys: {min: 0}}
        inputs: {q: "f32[1, rows, 8]", k: "f32[1, keys, 8]", v: "f32[1, keys, 8]"}
        nodes:
          - {name: all, target: aten.ones, args: [[rows, keys]], kwargs: {dtype: bool}}
          - {name: mask, target: aten.tril, args: [all, -2]}
          - {name: y, target: aten.scaled_dot_product_attention, args: [q, k, v, mask], kwargs: {scale: 1.0}}
        outputs: [y]
    """
    sets = [attention_inputs(rows, keys) for rows, keys in ((3, 0), (0, 3), (1, 1), (9, 2))]
    compile_graph(text).check(
        sets, lambda q, k, v: attention(q, k, v, np.tri(q.shape[1], k.shape[1], -2, dtype=bool), scale=1)
    )


def test_a_bias_that_is_chosen_between_sibling_products(compile_cuda):
    text = """
        inputs: {x: "f32[4, 8]", choice: "i64[]"}
        weights: {u: "f32[8, 8]", w: "f32[8, 8]", bias: "f32[8]", biases: "f32[3, 8]"}
        nodes:
          - {name: first, target: aten.linear, args: [x, u, bias]}
          - {name: row, target: aten.item, args: [choice]}
          - {name: chosen, target: aten.select, args: [biases, 0, row]}
          - {name: second, target: aten.linear, args: [x, w, chosen]}
          - {name: y, target: aten.linear, args: [first, second]}
        outputs: [y]
    """
    u, w, bias, biases = random_tensor(8, 8), random_tensor(8, 8, seed=1), random_tensor(8), random_tensor(3, 8)
    compile_cuda(text, {"u": u, "w": w, "bias": bias, "biases": biases}).check(
        [{"x": random_tensor(4, 8), "choice": np.int64(2)}],
        lambda x, choice: (x @ u.T + bias) @ (x @ w.T + biases[choice]).T,
    )


@pytest.mark.parametrize("table", ["aten.full, args: [[3], 2.0]", "aten.expand, args: [x, [3]]"])
def test_an_index_that_changes_nothing_is_still_checked(compile_graph, table):
    text = f"""
        inputs: {{x: "f32[1]", places: "i64[2]"}}
        nodes:
          - {{name: table, target: {table}}}
          - {{name: y, target: aten.index, args: [table, [places]]}}
        outputs: [y]
    """
    model, x = compile_graph(text), np.float32([2])
    model.check([{"x": x, "places": np.array([2, -3])}], [np.float32([2, 2])])
    for device in model.devices:
        assert "out of range" in model.refusal({"x": x, "places": np.array([0, 3])}, device)


def test_sizes_from_data_inside_a_loop_that_writes_state(compile_graph):
    text = """
        symbols: {n: {min: 0}}
        inputs: {x: "f32[n, 4]"}
        weights: {state: "f32[4]"}
        nodes:
          - target: map
            args: [[x]]
            body:
              inputs: [row]
              nodes:
                - {name: positive, target: aten.gt, args: [row, 0]}
                - {name: picked, target: aten.masked_select, args: [row, positive]}
                - {name: count, target: aten.sym_size, args: [picked, 0]}
                - name: turned
                  target: repeat
                  args: [count, picked]
                  body:
                    inputs: [step, w]
                    nodes:
                      - {name: flipped, target: aten.flip, args: [w, [0]]}
                      - {name: moved, target: aten.add, args: [flipped, step]}
                    outputs: [moved]
                - {target: aten.index_put_, args: [state, [positive], turned, true]}
              outputs: []
          - {name: large, target: aten.gt, args: [state, 2]}
          - {name: y, target: aten.masked_select, args: [state, large]}
        outputs: [y, y, state]
    """
    state = np.zeros(4, np.float32)
    model = compile_graph(text, {"state": state})

    def reference(x):
        for row in x:
            w = row[row > 0]
            for step in range(len(w)):
                w = w[::-1] + step
            state[row > 0] += w
        return state[state > 2], state[state > 2], state.copy()

    model.check([{"x": x} for x in (random_tensor(0, 4), -abs(random_tensor(2, 4)), random_tensor(5, 4))], reference)


def test_two_checks_that_fail_in_one_kernel(compile_graph, device):
    text = """
        inputs: {table: "f32[5]", first: "i64[64]", second: "i64[64]"}
        nodes:
          - {name: a, target: aten.index_select, args: [table, 0, first]}
          - {name: b, target: aten.gather, args: [table, 0, second]}
          - {name: total, target: aten.add, args: [a, b]}
        outputs: [total]
    """
    bad = np.arange(64) % 7
    inputs = {"table": np.zeros(5, np.float32), "first": bad, "second": bad[::-1].copy()}
    assert "index" in compile_graph(text, devices=[device]).refusal(inputs, device)
