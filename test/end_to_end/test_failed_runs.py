"""A run that fails leaves state and written inputs as they were, or says that it did not."""

import json

import numpy as np
import pytest
from arrays import save_tensors
from harness import PYTHON_PATH, python_that_loads_libraries
from test_c_api import CLIENTS

CACHE = """
    inputs:
      token: i64[n]
      position: i64[n]
    weights:
      table: f32[4, 2]
      keys: f32[3, 2]
      values: f32[3, 2]
      calls: f32[]
    nodes:
      - {name: row, target: aten.embedding, args: [table, token]}
      - {name: mixed, target: aten.cumsum, args: [row, 1]}
      - {target: aten.index_put_, args: [keys, [position], mixed]}
      - {name: total, target: aten.sum, args: [keys, [0]]}
      - {target: aten.index_put_, args: [values, [position], total]}
      - {target: aten.add_, args: [calls, 1]}
    outputs: [total]
"""
CACHE_WEIGHTS = {
    "table": np.arange(8, dtype=np.float32).reshape(4, 2),
    **{name: np.zeros((3, 2), np.float32) for name in ("keys", "values")},
    "calls": np.float32(0),
}
AFTER_ONE = {"keys": [[2, 5], [0, 0], [0, 0]], "values": [[2, 5], [0, 0], [0, 0]], "calls": 1}
AFTER_TWO = {"keys": [[2, 5], [4, 9], [0, 0]], "values": [[2, 5], [6, 14], [0, 0]], "calls": 2}
UNDEFINED = dict.fromkeys(AFTER_ONE)


def step(tokens, positions):
    return {"token": np.array(tokens), "position": np.array(positions)}


def make_calls(model, device, *calls):
    """Gives each call's message, and the state and written inputs after it. Undefined state is None."""
    folder = model.library.parent
    words = [call if call == "reset" else save_tensors(folder / f"call_{k}", call) for k, call in enumerate(calls)]
    paths = {"PYTHONPATH": PYTHON_PATH}
    done = python_that_loads_libraries(CLIENTS / "failed_calls.py", model.library, device, *words, env=paths)
    return zip(*map(json.loads, done.stdout.splitlines()), strict=True)


def test_a_cache_survives_a_bad_token_or_position(compile_graph, device):
    model = compile_graph(CACHE, CACHE_WEIGHTS, devices=[device])
    calls = step([1], [0]), step([4], [1]), step([2, 4], [1, 2]), step([2], [3]), step([2], [1, 2]), step([2], [1])
    messages, states = make_calls(model, device, *calls)
    assert states == (AFTER_ONE,) * 5 + (AFTER_TWO,)
    assert [bool(message) for message in messages] == [False, True, True, True, True, False]
    assert not any("undefined" in message for message in messages[1:5])


def test_half_written_state_is_refused_until_it_is_reset(compile_graph, device):
    model = compile_graph(CACHE, CACHE_WEIGHTS, devices=[device])
    messages, states = make_calls(model, device, step([1, 2], [0, 3]), step([1], [0]), "reset", step([1], [0]))
    assert states == (UNDEFINED, UNDEFINED, AFTER_ONE)
    assert "out of range" in messages[0]
    assert messages[0].endswith("the state is undefined until it is reset or set")
    assert "is undefined, since a call stopped after it had begun to write" in messages[1]


@pytest.mark.parametrize("dtype", ["f32", "i64"])  # a GPU adds integers with atomics
def test_a_written_input_is_kept_or_reported(compile_graph, device, dtype):
    text = f"""
        inputs:
          counts: {dtype}[3]
          places: i64[n]
          amounts: {dtype}[n]
        nodes:
          - {{target: aten.index_add_, args: [counts, 0, places, amounts]}}
        outputs: []
    """
    kind = {"f32": np.float32, "i64": np.int64}[dtype]
    calls = [
        {"counts": np.array([1, 2, 3], kind), "places": np.array(places), "amounts": np.full(len(places), 10, kind)}
        for places in ([2, 0], [3], [0, 3])
    ]
    messages, left = make_calls(compile_graph(text, devices=[device]), device, *calls)
    assert left[:2] == ({"counts": [11, 2, 13]}, {"counts": [1, 2, 3]})
    assert "may have changed" not in messages[1]
    assert messages[2].endswith("the inputs that the model writes may have changed")


def test_a_later_trip_of_a_loop_comes_after_writes(compile_graph, device):
    text = """
        inputs:
          trips: int
          start: i64[1]
        weights:
          table: f32[2]
          total: f32[1]
        nodes:
          - name: [place, sum]
            target: repeat
            args: [trips, start, total]
            body:
              inputs: [trip, at, before]
              nodes:
                - {name: item, target: aten.index_select, args: [table, 0, at]}
                - {name: after, target: aten.add, args: [before, item]}
                - {name: next, target: aten.add, args: [at, 1]}
              outputs: [next, after]
          - {target: aten.copy_, args: [total, sum]}
        outputs: [place]
    """
    model = compile_graph(text, {"table": np.float32([3, 4]), "total": np.float32([0])}, devices=[device])
    calls = [{"trips": np.int64(trips), "start": np.array([0])} for trips in (2, 3)]
    messages, states = make_calls(model, device, *calls)
    assert states[0] == {"total": [7]}
    assert states[1] == ({"total": None} if "undefined" in messages[1] else states[0])
