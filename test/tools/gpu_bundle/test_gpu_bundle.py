"""The bundle, unpacked elsewhere and run on the simulator."""

import contextlib
import json
import math
import os
import re
import subprocess
import time
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait

import numpy as np
import pytest
from harness import FXC, execute, python_that_loads_libraries

from gpu_bundle.cases import select, small_workloads
from gpu_bundle.graph import Node, Tensor, Value, Workload
from gpu_bundle.isolation import Pool
from gpu_bundle.pack import fill
from gpu_bundle.reference import difference, evaluate

pytestmark = pytest.mark.sweep

PACKED = ["[!w]*_bf16", "*_i??", "small_*", "layer_norm_8x1024"]
PACKED += ["tf32_*", "state_*", "bad_index_*", "dropout_*", "control_flow_*"]
PLANTED = """
import numpy as np
import pytest
from cuda_launches import launches
from graphs import graph

X = {"x": np.float32([1, 2])}

@pytest.fixture
def model(compile_cuda):
    return compile_cuda(graph({"x": "f32[2]"}, "neg x"))

def test_right(model):
    model.check([X], lambda x: -x)

def test_wrong(model):
    model.check([X], lambda x: x)

def test_counted(model):
    assert launches(model, X)
"""


def run_script(bundle, *words, status=0, **env):
    return python_that_loads_libraries(bundle / "run.py", *words, status=status, env={"PYTHONPATH": ""} | env, cwd="/")


def pack(folder, *names, flags=()):
    """With the compiler that is under test, and without the seconds that xz takes."""
    fill(folder / "bundle", FXC, select(list(names)), list(flags), [])
    return folder / "bundle"


def ran(done):
    return re.findall(r"^(\w+) +[\d.]+ s  (.*)", done.stdout, re.MULTILINE)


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
    assert "failed: kernels/scan_bf16" in printed and "1 passed, 1 failed" in printed
    assert "no workload matches 'absent'" in run_script(bundle, "absent", status=1).stderr
    assert "there is no suite 'absent'" in run_script(bundle, "absent/", status=1).stderr


def test_the_default_build_runs_beside_the_other(tmp_path):
    bundle, results = pack(tmp_path, "scan_f32", flags=["--arch", "sm_90"]), tmp_path / "results.json"
    rebuild(bundle / "models" / "default" / "scan_f32.graph", "aten.cumsum", "aten.softmax")
    run_script(bundle, "--part=1", "--no-peers", "--json", results, status=1, PTXSIM_ARCH=90)
    record = json.loads(results.read_text())["workloads"]["scan_f32"]
    assert (record["variant"], record["default"]["variant"]) == ("sm_90", "sm_80")
    assert [problem[:38] for problem in record["problems"]] == ["in the default build, output 0 differs"]


def test_an_h100_compares_its_variant_with_sm_80(tmp_path):
    bundle, results = pack(tmp_path, "wgmma_bytes_i8"), tmp_path / "results.json"
    run_script(bundle, "kernels/", "--quick", "--json", results, PTXSIM_ARCH=90)
    record = json.loads(results.read_text())["workloads"]["wgmma_bytes_i8"]
    assert record["compared"] == ["ptx"] and record["not_compared"] == ["cubin"]
    library = bundle / "models" / "ptx" / "wgmma_bytes_i8.so"
    library.write_bytes(library.read_bytes().replace(b"k32.s32.s8.s8 {", b"k32.s32.u8.s8 {"))
    printed = run_script(bundle, "kernels/", "--quick", "--again=all", status=1, PTXSIM_ARCH=90).stdout
    assert "as ptx, sm_90a: at m=130, output 0 differs" in printed


def test_a_fault_fails_only_its_own_workload(tmp_path):
    bundle = pack(tmp_path, "rows_f32", "scan_f32")
    library = bundle / "models" / "rows_f32.so"
    library.write_bytes(library.read_bytes().replace(b"\tret;", b"trap;"))
    printed = run_script(bundle, "kernels/", status=1).stdout
    assert "CUDA_ERROR_LAUNCH_FAILED" in printed
    assert "failed: kernels/rows_f32" in printed and "1 passed, 1 failed" in printed


def test_an_index_that_is_only_clamped_is_a_problem(tmp_path):
    bundle = pack(tmp_path, "bad_index_f32")
    (workload,) = select(["bad_index_f32"])
    table, index, *rest = workload.nodes[0].arguments
    clamp = Node(Value("clamped"), "clamp", (index, 0, 49), {})
    workload.nodes[:1] = clamp, replace(workload.nodes[0], arguments=(table, clamp.name, *rest))
    source = workload.write(bundle / "models")
    execute(FXC, "compile", source, "-o", source.with_suffix(".so"), "--target", "cuda")
    assert "the index 50 in input_1 is not reported" in run_script(bundle, "kernels/", status=1).stdout


def test_a_second_run_resumes(tmp_path):
    bundle = pack(tmp_path, "rows_f32", "scan_f32")
    assert ran(run_script(bundle, "*_f32", "--sample=1")) == [("passed", "kernels/rows_f32")]
    with (bundle / "results" / "results.jsonl").open("a") as journal:
        journal.write('{"run": "cut sh')
    late = run_script(bundle, "*_f32", "--timeout=0", status=3)
    assert "unfinished: kernels" in late.stdout
    resumed = run_script(bundle, "*_f32")
    assert ran(resumed) == [("passed", "kernels/scan_f32")]
    assert "2 passed, 0 failed, 0 skipped, 0 left" in resumed.stdout
    assert ran(run_script(bundle, "*_f32", "--again=failed")) == []
    assert len(ran(run_script(bundle, "*_f32", PTXSIM_ARCH=90))) == 2, "another card's results do not count"


def test_end_to_end_tests_run_on_the_machines_driver(bundle):
    (bundle / "test" / "end_to_end" / "test_cuda_planted.py").write_text(PLANTED)
    done = run_script(bundle, "end_to_end/test_cuda_planted.py::*", "--jobs=1", status=1)
    verdicts = {case.partition("::test_")[2]: verdict for verdict, case in ran(done)}
    assert verdicts == {"right": "passed", "wrong": "failed", "counted": "skipped"}
    assert "run 0 on cuda, output_0" in done.stdout
    only_skipped = run_script(bundle, "end_to_end/test_cuda_planted.py::test_counted", status=3)
    assert "0 passed, 0 failed, 1 skipped" in only_skipped.stdout


def faulty_cases(folder):
    hang = ["sh", "-c", f"echo $$ > {folder}/pid; exec sleep 60"]
    return {
        "crash": partial(os._exit, 9),
        "hang": partial(subprocess.run, hang),
        "error": partial(int, "x"),
        "right": lambda: {"process": os.getpid()},
    }


def test_a_crash_a_hang_or_an_error_costs_one_case(tmp_path):
    with Pool(partial(faulty_cases, tmp_path), 1, 60, tmp_path / "log") as pool:
        records = [record for _, record in pool.run(["right", "right", "error", "right", "crash"], math.inf, math.inf)]
        first, second, error, third, crash = records
        assert first["process"] == second["process"] != third["process"]
        assert error["problems"] == ["ValueError: invalid literal for int() with base 10: 'x'"]
        assert crash["problems"] == ["its process ended with status 9"]

        assert not dict(pool.run(["right"], math.inf, math.inf))["right"]["problems"]
        pool.timeout = 1
        assert dict(pool.run(["hang"], math.inf, math.inf))["hang"]["problems"] == ["no result after 1 seconds"]
    with contextlib.suppress(ProcessLookupError):
        child = os.pidfd_open(int((tmp_path / "pid").read_text()))
        assert wait([child], 10), "the case's own child has ended too"


def test_a_case_that_the_deadline_cuts_short_has_no_result(tmp_path):
    with Pool(partial(faulty_cases, tmp_path), 1, 60, tmp_path / "log") as pool:
        assert [name for name, _ in pool.run(["right", "hang"], 0, math.inf)] == ["right"]
        assert list(pool.run(["hang"], math.inf, time.monotonic() + 0.2)) == []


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
