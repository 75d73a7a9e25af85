"""Ragged sequences, diagonals, rebound memory, hashes, grids of bins and a few functions."""

import numpy as np
import pytest
from arrays import types_of
from graphs import graph
from harness import fxc, random_tensor, write_graph

NAN = np.nan
AIRY = [
    -0.08796818845684216,
    -0.28680545563082976,
    0.5355608832923521,
    0.3550280538878172,
    0.03492413042327438,
    1.1047532552898686e-10,
    1.3931846888753607e-13,
]


@pytest.mark.needs_ptxas  # libdevice is beside it
def test_small_ops(compile_graph):
    x, lengths = random_tensor(5, 2), np.array([2, 0, 3])
    at = np.array([-30, -10.4, -1, 0, 2, 10, 12], np.float64)
    inputs = {"x": x, "lengths": lengths, "offsets": np.array([1, 1, 4]), "at": at}
    padded, wrapped, once = np.stack([x, np.full((5, 2), -1, np.float32)]), x.copy(), x.copy()
    padded[1, 3:] = x[:2]
    np.fill_diagonal(wrapped, 9, wrap=True)
    np.fill_diagonal(once, 9)
    counts = np.histogramdd(x, [2, 3], [(-1, 1), (-2, 2)], density=True)[0]
    table = {
        "pad_sequence [x, top], true, -1.0, 'left'": padded,
        "segment_reduce x, 'mean'; lengths: lengths": np.stack([x[:2].mean(0), x[0] * NAN, x[2:].mean(0)]),
        "segment_reduce x, 'max'; offsets: offsets, initial: 0": np.stack([x[0] * 0, x[1:4].max(0, initial=0)]),
        "fill_diagonal_ first, 9, true": wrapped,
        "fill_diagonal_ second, 9": once,
        "rrelu x, 0.1, 0.3": np.where(x > 0, x, x * 0.2),
        "hash_tensor x, [0]": np.bitwise_xor.reduce(x.astype(np.float64).view(np.uint64)),
        "_histogramdd_from_bin_cts x, [2, 3]; range: [-1.0, 1.0, -2.0, 2.0], density: true": counts,
        "kaiser_window 7, false, 5.0": np.kaiser(7, 5),
        "kaiser_window 6": np.kaiser(7, 12)[:-1],
        "special_airy_ai at": np.array(AIRY),
    }
    steps = ["top = slice x, 0, 0, 2", "first = clone x", "second = clone x", *table]
    model = compile_graph(graph(types_of(inputs), *steps))
    model.check([inputs], [list(table.values())], atol=1e-18)
    assert "do not add up" in model.refusal(inputs | {"lengths": lengths + 1})
    assert "negative length" in model.refusal(inputs | {"lengths": np.array([6, -1, 0])})


def test_set_rebinds_one_name(compile_graph, tmp_path):
    steps = ["old = detach w", "new = add w, x", "_ = set_ w, new", "t = clone x", "u = neg x"]
    steps += ["_t = set_ t, u, 1, [2], [2]", "_u = mul_ u, 2"]
    text = graph({"x": "f32[4]"}, *steps, outputs=["old", "w", "t"], weights={"w": "f32[4]"})
    x, w = random_tensor(4), np.ones(4, np.float32)
    expected = [[w + k * x, w + (k + 1) * x, -2 * x[1::2]] for k in range(2)]
    compile_graph(text, {"w": w}, devices=["cpu"]).check([{"x": x}] * 2, expected)

    source = write_graph(tmp_path, graph({"x": "f32[4]"}, "y = neg x", "set_ x, y"))
    assert "an input cannot be given other memory" in fxc("compile", source, "-o", tmp_path / "x.so", status=1).stderr
