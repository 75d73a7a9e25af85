"""How work reaches the GPU: CUDA graphs, streams, a caller's capture, and the choice of code."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from harness import FXC, PYTHON_PATH, ROOT, RUNTIME, SIMULATOR, execute, fxc, python_that_loads_libraries
from test_c_api import CLIENTS, COUNTER, SANITIZERS, WEIGHTS, X, build_client, compile_to, driver_totals, first_result

CUDA = ("--target", "cuda")
BRANCH = """
    inputs:
      x: f32[rows, 32]
    nodes:
      - {name: total, target: aten.sum, args: [x]}
      - {name: positive, target: aten.gt, args: [total, 0]}
      - name: [out]
        target: cond
        args: [positive, x]
        then: {inputs: [a], nodes: [{name: b, target: aten.cumsum, args: [a, 0]}], outputs: [b]}
        else: {inputs: [a], nodes: [{name: b, target: aten.cumsum, args: [a, 1]}], outputs: [b]}
    outputs: [out]
"""
# Each trip needs two kernels, since a column's sum follows a row's.
TRIP = """
            - {name: rows, target: aten.amax, args: [y, [1], true]}
            - {name: lowered, target: aten.sub, args: [y, rows]}
            - {name: columns, target: aten.amin, args: [lowered, [0], true]}
            - {name: raised, target: aten.sub, args: [y, columns]}
            - {name: next, target: aten.remainder, args: [raised, 11]}
"""
COUNTED = f"""
    inputs:
      x: f32[3, 32]
      trips: int
    nodes:
      - name: [out]
        target: repeat
        args: [trips, x]
        body:
          inputs: [step, y]
          nodes:{TRIP}
          outputs: [next]
    outputs: [out]
"""
# It carries nothing, so no copy splits its graph.
STACKED = """
    inputs:
      x: f32[rows, 32]
      trips: int
    nodes:
      - name: [sums]
        target: repeat
        args: [trips]
        body:
          inputs: [step]
          nodes:
            - {name: softened, target: aten.softmax, args: [x, 1]}
            - {name: moved, target: aten.add, args: [softened, step]}
            - {name: columns, target: aten.sum, args: [moved, [0]]}
          outputs: [columns]
    outputs: [sums]
"""
UNTIL = f"""
    inputs:
      x: f32[3, 32]
      trips: i64[]
    nodes:
      - {{name: [none, out], target: while_loop, args: [[trips, x], []],
         test: {{inputs: [left, y], nodes: [{{name: more, target: aten.gt, args: [left, 0]}}], outputs: [more]}},
         body: {{inputs: [left, y], outputs: [fewer, next], nodes: [{{name: fewer, target: aten.sub, args: [left, 1]}},
                {", ".join(line.strip("- ") for line in TRIP.strip().splitlines())}]}}}}
    outputs: [out]
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    library = compile_to(tmp_path_factory.mktemp("graphs") / "counter.so", flags=CUDA)
    return build_client(library.parent, "graphs", library, SIMULATOR / "libcuda.so.1")


def totals_of(client, scenario, number=0, errors=0, **env):
    totals = driver_totals(client.parent, client, scenario, number, env=env)[0]
    assert totals["errors"] == errors  # the driver's answer about a forbidden stream counts as one
    assert totals["allocations"] == totals["frees"]
    return totals


def run_once(library, inputs, **env):
    files = ("--input", save_tensors(library.parent / "in", inputs), "--output", library.parent / "out")
    totals = driver_totals(library.parent, FXC, "run", library, "--device", "cuda", *files, env=env)[0]
    return totals, load_tensors(library.parent / "out")["output_0"]


@pytest.mark.parametrize("scenario", ["addresses", "streams"])
def test_a_hundred_calls_with_new_addresses_share_one_graph(client, scenario):
    one, hundred = totals_of(client, scenario, 1), totals_of(client, scenario, 100)
    assert (hundred["graph_instantiations"], hundred["graph_launches"]) == (1, 100)
    assert hundred["graph_updates"] == 2 * 99  # the nodes that read the input and write the output
    assert hundred["synchronizations"] == one["synchronizations"] + 99  # the client's, to fetch each result
    for name in ("allocations", "host_to_device_bytes", "device_to_device_bytes"):
        assert hundred[name] == one[name], name


def test_each_shape_has_a_graph_up_to_a_bound(client):
    assert totals_of(client, "shapes", 5)["graph_instantiations"] == 5
    many = totals_of(client, "shapes", 40)
    assert many["graph_launches"] == 100
    assert 16 <= many["graph_instantiations"] <= 32  # a place keeps a graph for each choice of kernels


def test_graphs_can_be_turned_off(client):
    totals = totals_of(client, "addresses", 3, FXC_CUDA_GRAPHS=0)
    assert totals["graph_instantiations"] == totals["graph_launches"] == 0


@pytest.mark.parametrize(("scenario", "captures"), [("capture", 2), ("refusals", 2), ("beside", 1)])
def test_inside_a_capture(client, scenario, captures):
    assert totals_of(client, scenario, errors=2 * (scenario == "refusals"))["graph_captures"] == captures


@pytest.mark.parametrize("on_default_stream", [0, 1])
def test_destroying_an_instance_spares_a_capture_and_its_own_queued_work(client, on_default_stream):
    assert totals_of(client, "destroy", on_default_stream, errors=on_default_stream)["graph_captures"] == 1


def test_evicting_a_graph_spares_a_capture(tmp_path):
    library = compile_to(tmp_path / "loop.so", STACKED, None, CUDA)
    env = {"PYTHONPATH": PYTHON_PATH, "PTXSIM_REPORT": tmp_path / "report"}
    python_that_loads_libraries(CLIENTS / "eviction.py", library, env=env)
    totals = json.loads((tmp_path / "report").read_text().splitlines()[-1])
    assert totals["errors"] == 0
    assert totals["graph_instantiations"] == 32 + 15 + 1 + 1  # the last is the capture's own


def test_runs_on_per_thread_streams_keep_their_order(client):
    assert totals_of(client, "threads", 3)["graph_launches"] == 3


def test_a_plan_that_waits_is_refused_inside_a_capture(tmp_path):
    library = compile_to(tmp_path / "branch.so", BRANCH, None, CUDA)
    client = build_client(tmp_path, "graphs", library, SIMULATOR / "libcuda.so.1")
    assert "this run must wait: the model reads a value back" in execute(client, "wait", 0).stdout


@pytest.mark.parametrize("text", [COUNTED, UNTIL], ids=["counted", "until"])
def test_trips_of_a_loop_share_graphs(tmp_path, text):
    library = compile_to(tmp_path / "loop.so", text, None, CUDA)
    x = expected = np.random.default_rng(0).integers(0, 11, (3, 32)).astype(np.float32)
    for _ in range(700):
        expected = (expected - (expected - expected.max(1, keepdims=True)).min(0)) % 11
    totals, result = run_once(library, {"x": x, "trips": np.int64(700)})
    np.testing.assert_array_equal(result, expected)
    assert totals["launches"] >= 1400
    assert 1 <= totals["graph_instantiations"] <= 4


@pytest.mark.needs_ptxas
def test_the_runtime_and_the_simulator_declare_what_the_toolkit_does(tmp_path):
    header = Path(shutil.which("ptxas")).resolve().parent.parent / "include" / "cuda.h"
    if not header.exists() or "CUDA_KERNEL_NODE_PARAMS_v2" not in header.read_text():
        pytest.skip("the toolkit has no cuda.h of CUDA 12 or later")
    execute(build_client(tmp_path, "driver_names", "-include", header))
    simulated = re.findall(r"STATUS\((CUDA_\w+), (\d+)", (ROOT / "test/tools/ptxsim/driver/status.h").read_text())
    assert simulated
    assert set(simulated) <= set(re.findall(r"(CUDA_\w+) += (\d+)", header.read_text()))


# ---- The choice of code ----


def test_a_gpu_takes_the_newest_variant_that_fits(tmp_path):
    stub = compile_to(tmp_path / "counter.c", flags=(*CUDA, "--arch", "sm_80,sm_90,sm_86", "--emit", "stub"))
    text, changes = re.subn(r'(\{"cuda_\w+", NULL, \d+, )\d+', r"\g<1>150000", stub.read_text(), count=1)
    assert changes == 1  # a kernel of the first variant, sm_90, which now fits an H100 but not every later card
    stub.write_text(text)
    execute("cc", "-shared", "-fPIC", *SANITIZERS, stub, RUNTIME, "-o", "counter.so", "-lm", cwd=tmp_path)
    bench = ("bench", tmp_path / "counter.so", "--runs", 1, "--warmup", 0)
    for card, variant in {80: "sm_80", 89: "sm_86", 90: "sm_90", 100: "sm_90", 120: "sm_86"}.items():
        assert f"variant {variant}," in fxc(*bench, env={"PTXSIM_ARCH": card}).stdout
    refused = fxc(*bench, "--variant", "sm_90", env={"PTXSIM_ARCH": 120}, status=1)
    assert "150000 bytes of shared memory, and this GPU has 101376" in refused.stderr


@pytest.mark.needs_ptxas
def test_a_cubin_is_offered_first_and_the_ptx_stands_in(tmp_path):
    library = compile_to(tmp_path / "counter.so", flags=(*CUDA, "--arch", "sm_80,sm_90", "--cubin"))
    for card, offered in {80: 1, 86: 1, 90: 1, 100: 0}.items():
        totals, result = run_once(library, {"x": X}, PTXSIM_ARCH=card)
        assert (totals["cubins"], totals["modules"], totals["errors"]) == (offered, 1, 0)
        np.testing.assert_array_equal(result, first_result())


def test_a_cubin_needs_ptxas(tmp_path, compile_graph):
    source = compile_graph(COUNTER, WEIGHTS, devices=["cuda"]).source
    refused = fxc("compile", source, "-o", tmp_path / "new.so", "--cubin", env={"FXC_PTXAS": "./absent"}, status=1)
    assert "cannot run the PTX assembler" in refused.stderr
    assert not (tmp_path / "new.so").exists()
