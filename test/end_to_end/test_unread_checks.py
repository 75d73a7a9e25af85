"""An index or an operand that eager PyTorch refuses fails the run, also where nothing reads what it gives."""

import numpy as np
import pytest
from harness import random_tensor

GRAPH = """
    inputs: {{places: "i64[n]", flag: "bool[]"}}
    weights: {{table: "f32[5, 3]"}}
    nodes:
      - {{name: rows, target: aten.embedding, args: [table, places]}}
      - {{name: y, {reader}}}
    outputs: [y]
"""
TABLE = random_tensor(5, 3)
BRANCHES = "then: {nodes: [{name: a, target: aten.neg, args: [rows]}], outputs: [a]}, else: {outputs: [table]}"
READERS = {
    "nothing": ("target: aten.neg, args: [table]", lambda rows: -TABLE),
    "its_shape": ("target: aten.ones_like, args: [rows]", np.ones_like),
    "one_row": ("target: aten.select, args: [rows, 0, -1]", lambda rows: rows[-1]),
    "every_other_row": ("target: aten.slice, args: [rows, 0, 0, null, 2]", lambda rows: rows[::2]),
    "no_column": ("target: aten.slice, args: [rows, 1, 0, 0]", lambda rows: rows[:, :0]),
    "a_crop": (
        "target: aten.constant_pad_nd, args: [rows, [0, 0, 2, -2]]",
        lambda rows: np.pad(rows[:1], [(2, 0), (0, 0)]),
    ),
    "a_branch_not_taken": (f"target: cond, args: [flag], {BRANCHES}", lambda rows: TABLE),
}


@pytest.mark.parametrize("reader", READERS)
def test_an_index_is_checked_whatever_is_read(compile_graph, reader):
    text, expected = READERS[reader]
    model = compile_graph(GRAPH.format(reader=text), {"table": TABLE})
    model.check([{"places": np.array([4, 0, 2]), "flag": np.False_}], [expected(TABLE[[4, 0, 2]])])
    for device in model.devices:
        assert "out of range" in model.refusal({"places": np.array([4, 5, 2]), "flag": np.False_}, device)


def test_a_divisor_is_checked_whatever_is_read(compile_graph, device):
    text = """
        inputs: {x: "i32[3]"}
        nodes: [{name: q, target: aten.floor_divide, args: [x, x]}, {name: y, target: aten.select, args: [q, 0, 0]}]
        outputs: [y]
    """
    assert "division by zero" in compile_graph(text, devices=[device]).refusal({"x": np.int32([1, 2, 0])}, device)


def test_an_index_that_is_read_whole_costs_no_kernel(compile_graph):
    model = compile_graph(GRAPH.format(reader="target: aten.sum, args: [rows, [1]]"), {"table": TABLE})
    assert [model.describe(device)["launches"] for device in model.devices] == [1, 1]
