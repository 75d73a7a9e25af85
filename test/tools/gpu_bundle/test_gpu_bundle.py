"""The bundle, unpacked elsewhere and run on the simulator."""

import json
import os
import shutil
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from harness import FXC, PYTHON_PATH, execute, python_that_loads_libraries

from gpu_bundle.cases import select, small_workloads
from gpu_bundle.graph import Node, Tensor, Value, Workload
from gpu_bundle.isolation import in_own_process
from gpu_bundle.reference import difference, evaluate

PACKED = ["*_bf16", "*_i??", "small_*", "layer_norm_8x1024"]
PACKED += ["tf32_*", "state_*", "bad_index_*", "dropout_*", "control_flow_*"]


def run_script(bundle, *words, status=0, **env):
    return python_that_loads_libraries(bundle / "run.py", *words, status=status, env={"PYTHONPATH": ""} | env, cwd="/")


def pack(folder, *words):
    execute(
        sys.executable, "-m", "gpu_bundle.pack", FXC, folder / "bundle.tar.xz", *words, env={"PYTHONPATH": PYTHON_PATH}
    )
    shutil.unpack_archive(folder / "bundle.tar.xz", folder)
    return folder / "fxc-gpu-bundle"


def rebuild(graph, old, new):
    assert old in graph.read_text()
    graph.write_text(graph.read_text().replace(old, new))
    execute(FXC, "compile", graph, "-o", graph.with_suffix(".so"), "--target", "cuda")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return pack(tmp_path_factory.mktemp("bundle"), *PACKED)


def test_the_script_checks_times_and_reports_a_wrong_model(bundle, tmp_path):
    run_script(bundle, *PACKED, "--quick", "--no-peers", "--json", tmp_path / "results.json")
    records = json.loads((tmp_path / "results.json").read_text())["workloads"]
    assert len(records) == 24
    assert not any(record["problems"] for record in records.values())
    assert records["layer_norm_8x1024"].keys() >= {"fxc", "fxc_called", "copy"}

    rebuild(bundle / "models" / "scan_bf16.graph", "aten.cumsum", "aten.softmax")
    printed = run_script(bundle, "scan_bf16", "rows_bf16", "--check-only", status=1).stdout
    assert "output 0 differs in" in printed
    assert "1 of 2 pass\nfailed: scan_bf16" in printed
    assert "no workload matches 'absent'" in run_script(bundle, "absent", status=1).stderr


def test_the_default_build_runs_beside_the_other(tmp_path):
    bundle, results = pack(tmp_path, "scan_f32", "--flags=--arch sm_90"), tmp_path / "results.json"
    rebuild(bundle / "models" / "default" / "scan_f32.graph", "aten.cumsum", "aten.softmax")
    run_script(bundle, "--json", results, status=1, PTXSIM_ARCH=90)
    record = json.loads(results.read_text())["workloads"]["scan_f32"]
    assert (record["variant"], record["default"]["variant"]) == ("sm_90", "sm_80")
    assert [problem[:38] for problem in record["problems"]] == ["in the default build, output 0 differs"]


def test_a_fault_fails_only_its_own_workload(tmp_path):
    bundle = pack(tmp_path, "rows_f32", "scan_f32")
    library = bundle / "models" / "rows_f32.so"
    library.write_bytes(library.read_bytes().replace(b"\tret;", b"trap;"))
    printed = run_script(bundle, status=1).stdout
    assert "CUDA_ERROR_LAUNCH_FAILED" in printed
    assert "1 of 2 pass\nfailed: rows_f32" in printed


def test_an_index_that_is_only_clamped_is_a_problem(tmp_path):
    bundle = pack(tmp_path, "bad_index_f32")
    (workload,) = select(["bad_index_f32"])
    table, index, *rest = workload.nodes[0].arguments
    clamp = Node(Value("clamped"), "clamp", (index, 0, 49), {})
    workload.nodes[:1] = clamp, replace(workload.nodes[0], arguments=(table, clamp.name, *rest))
    source = workload.write(bundle / "models")
    execute(FXC, "compile", source, "-o", source.with_suffix(".so"), "--target", "cuda")
    assert "the index 50 in input_1 is not reported" in run_script(bundle, status=1).stdout


def test_a_crash_or_a_hang_is_a_problem():
    assert in_own_process(partial(os._exit, 9), 60) == {"problems": ["its process ended with status 9"]}
    assert in_own_process(partial(time.sleep, 60), 0.01) == {"problems": ["no result after 0.01 seconds"]}


@pytest.mark.parametrize("wrong", [1.04, np.nan, np.inf])
def test_one_wrong_element_is_a_difference(wrong):
    ones = np.ones((2, 3), np.float32)
    got = ones.copy()
    got[1, 2] = wrong
    workload = Workload("ones", "bf16")
    assert "1 of 6 elements, most at [1, 2]" in difference(workload, [Tensor(got, "bf16")], [Tensor(ones, "bf16")])
    assert difference(workload, [Tensor(ones + 2**-7, "bf16")], [Tensor(ones, "bf16")]) is None


@pytest.mark.needs_torch
def test_the_reference_agrees_with_the_pytorch_peer():
    from gpu_bundle.peers import build_module, from_torch, to_torch

    for workload in small_workloads():
        if workload.is_random or any(node.nested for node in workload.nodes):
            continue  # the peer has other random numbers, and only ATen calls
        inputs = workload.generate(workload.inputs)
        results = from_torch(build_module(workload, "cpu")(*(to_torch(tensor, "cpu") for tensor in inputs.values())))
        expected = evaluate(replace(workload, tf32=False), inputs | workload.generate(workload.weights))
        assert difference(workload, results, expected) is None, workload.name
