"""What a library leaves out of its file, and how an instance's memory comes and goes."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from arrays import save_tensors, types_of
from graphs import graph, node
from harness import FXC, execute, random_tensor
from test_c_api import COUNTER, WEIGHTS, driver_totals, not_sanitized

ROWS = 16384
CACHE = graph(
    {"at": "i64[n]", "rows": "f32[n, 256]"},
    node("stored", "index_add_", "cache", 0, "at", "rows"),
    node("out", "index_select", "cache", 0, "at"),
    weights={"cache": f"f32[{ROWS}, 256]"},
)
ZEROS, ONES = np.zeros((ROWS, 256), np.float32), np.ones((1, 256), np.float32)
CALL = {"at": np.int64([ROWS - 1]), "rows": ONES}


def resident_bytes():
    return int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.mark.parametrize("storage", ["embed", "external"])
def test_state_of_zeros_takes_no_room(compile_graph, storage):
    model = compile_graph(CACHE, {"cache": ZEROS}, ["--weights", storage])
    assert model.describe()["weight_bytes"] == 0
    assert sum(path.stat().st_size for path in model.library.parent.glob("model.*")) < ZEROS.nbytes / 4
    model.check([CALL, CALL], [ONES, 2 * ONES])
    model.check(
        [CALL], [4 * ONES], flags=["--weights", save_tensors(model.source.with_name("w"), {"cache": ZEROS + 3})]
    )


def test_zeros_replace_the_state_of_another_build(compile_graph):
    file = compile_graph(CACHE, {"cache": ZEROS}, ["--weights=external"]).library.with_suffix(".weights")
    compile_graph(CACHE, {"cache": ZEROS + 5}).check([CALL], [ONES], flags=["--weights", file])


@pytest.mark.parametrize("last", [1.0, -0.0])
def test_state_that_is_nearly_zeros_is_stored(compile_graph, last):
    state = np.float32([0] * 4095 + [last])
    text = graph({"x": "f32[1]"}, node("out", "mul_", "state", "x"), weights={"state": "f32[4096]"})
    [result] = compile_graph(text, {"state": state}, devices=["cpu"]).run([{"x": np.float32([1])}])
    assert result["output_0"].tobytes() == state.tobytes()


@not_sanitized
def test_state_of_zeros_takes_memory_only_where_it_is_written(compile_graph):
    import fxc

    library = compile_graph(CACHE, {"cache": ZEROS}, devices=["cpu"]).library
    many = np.arange(ROWS), np.ones_like(ZEROS)
    before = resident_bytes()
    with fxc.load(library, threads=1) as model:
        assert model(np.arange(0, ROWS, 1024), many[1][:16]).all()
        assert resident_bytes() - before < ZEROS.nbytes / 8
        assert model(*many).all()
        full = resident_bytes()
        model.reset_state()
        assert full - resident_bytes() > ZEROS.nbytes * 0.9
        assert not model.get_state("cache").any()


@pytest.mark.parametrize("storage, copies", [("embed", 2), ("external", 4)])
def test_equal_weights_swap_one_by_one(compile_graph, storage, copies):
    """One model's external file has every name, as a checkpoint does."""
    w, x = random_tensor(64, 64), random_tensor(3, 64)
    unlike = w.copy()
    unlike[-1, -2] += 1
    weights = {"a": w, "b": unlike, "c": w, "d": unlike}
    steps = [
        node(f"{name}_out", "linear", before, name)
        for before, name in zip(["x", "a_out", "b_out", "c_out"], "abcd", strict=True)
    ]
    model = compile_graph(
        graph({"x": "f32[3, 64]"}, *steps, weights=types_of(weights)), weights, ["--weights", storage]
    )
    assert model.describe()["weight_bytes"] == copies * w.nbytes
    model.check([{"x": x}], [x @ w.T @ unlike.T @ w.T @ unlike.T], atol=0.1)
    swapped = save_tensors(model.source.with_name("swapped"), weights | {"c": 2 * w})
    model.check([{"x": x}], [2 * x @ w.T @ unlike.T @ w.T @ unlike.T], atol=0.1, flags=["--weights", swapped])


def test_a_growing_length_seldom_allocates(compile_cuda, tmp_path):
    library = compile_cuda(COUNTER, WEIGHTS).library

    def allocations(lengths):
        words = []
        for n in lengths:
            words += [
                "-i",
                save_tensors(tmp_path / f"in_{n}", {"x": np.ones((n, 32), np.float32)}),
                "-o",
                tmp_path / "out",
            ]
        return driver_totals(tmp_path, FXC, "run", library, "--device=cuda", *words)[0]["allocations"]

    blocks = 3  # the input, the output and the arena
    assert allocations(range(1, 129)) - allocations([1]) <= 3 * blocks


def test_a_split_reduction_of_a_late_length_gets_its_memory(compile_graph):
    text = graph({"x": "f32[n]"}, "mask = gt x, 0", "picked = masked_select x, mask", "sum picked")
    inputs = [np.float32(np.arange(n) % 5 - 2) for n in (1, 7, 1_000_000, 300_000)]
    model = compile_graph(text, devices=["cpu"])
    for flags in ([], ["--checking"]):
        model.check([{"x": x} for x in inputs], [x[x > 0].sum() for x in inputs], flags=flags)


@not_sanitized
def test_one_long_column_takes_no_more_memory_than_many_short_ones(compile_graph, tmp_path):
    symbols = dict.fromkeys("nw", {"min": 1, "typical": 2})
    model = compile_graph(graph({"x": "f32[n, w]"}, "softmax x, 0", symbols=symbols), devices=["cpu"])
    script = "import os, subprocess, sys; print(os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)[2].ru_maxrss << 10)"
    x, out = np.zeros(1 << 23, np.float32), tmp_path / "out"

    def peak_bytes(columns):
        path = save_tensors(tmp_path / "in", {"x": x.reshape(-1, columns)})
        out.unlink(missing_ok=True)
        peak = execute(sys.executable, "-c", script, FXC, "run", model.library, "--input", path, "--output", out).stdout
        assert out.stat().st_size > x.nbytes
        return int(peak)

    assert peak_bytes(1) < peak_bytes(64) + x.nbytes / 2
