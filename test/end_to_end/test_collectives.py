"""Collectives: over two real MPI ranks, and over a stand-in for NCCL on the simulator."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, SANITIZED, SIMULATOR, assert_close, execute, fxc

HERE = Path(__file__).parent / "collectives"
TRAINING = ROOT / "docs" / "examples" / "training"
FLAGS = ["-Wall", "-Werror", f"-I{ROOT}", f"-I{ROOT}/runtime/include", *["-fsanitize=address,undefined"] * SANITIZED]
IGNORE_LEAKS = {"ASAN_OPTIONS": "detect_leaks=0"}
needs_mpi = pytest.mark.skipif(not shutil.which("mpicc"), reason="there is no mpicc; 'make deps' installs MPICH")

X = np.arange(1.0, 5)
EVERY_KIND = """
    inputs:
      x: f32[4]
    nodes:
      - {name: square, target: aten.mul, args: [x, 1.0]}
      - {name: started, target: _c10d_functional.all_reduce, args: [square, sum, "0"]}
      - {name: total, target: _c10d_functional.wait_tensor, args: [started]}
      - {name: part, target: aten.slice, args: [x, 0, 1, 3]}
      - {name: parts, target: _c10d_functional.all_reduce, args: [part, sum, "0"]}
      - {name: mean, target: _c10d_functional.all_reduce, args: [x, avg, "0"]}
      - {name: all, target: _c10d_functional.all_gather_into_tensor, args: [x, 2, "0"]}
      - {name: share, target: _c10d_functional.reduce_scatter_tensor, args: [x, sum, 2, "0"]}
      - {name: sent, target: _c10d_functional.broadcast, args: [x, 1, "0"]}
      - {name: again, target: aten.sub, args: [total, x]}
      - {target: _c10d_functional.all_reduce_, args: [again, max, "0"]}
    outputs: [total, parts, mean, all, share, sent, square, again]
"""


def check_every_kind(printed, last, collectives):
    *results, (started,) = ([float(word) for word in line.split()] for line in printed.splitlines())
    total = 2 * X + 1
    expected = [total, total[1:3], X + 0.5, np.concatenate([X, X + 1]), total[:2], X + 1, X, last]
    assert results == [list(values) for values in expected]
    assert started == collectives


def run_over_mpi(library, source=HERE / "ranks.c", ranks=2):
    program = library.with_suffix("")
    execute("mpicc", *FLAGS, f"-I{library.parent}", source, library, "-o", program)
    return execute(
        "mpirun",
        "-n",
        ranks,
        program,
        env=IGNORE_LEAKS | {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1},
    ).stdout


@needs_mpi
@pytest.mark.parametrize("megabytes, collectives", [(25, 6), (0, 7)])
def test_every_kind_over_mpi(compile_graph, megabytes, collectives):
    model = compile_graph(EVERY_KIND, flags=["--bucket-megabytes", megabytes], devices=["cpu"])
    check_every_kind(run_over_mpi(model.library), X + 1, collectives)


def test_every_kind_over_a_stand_in_for_nccl(compile_graph, tmp_path):
    library, program = compile_graph(EVERY_KIND, devices=["cuda"]).library, tmp_path / "ranks"
    execute(
        "cc", *FLAGS, "-DOVER_NCCL", f"-I{HERE}", HERE / "ranks.c", library, SIMULATOR / "libcuda.so.1", "-o", program
    )
    for blocking in (1, 0):
        check_every_kind(execute(program, env={"NCCL_COMM_BLOCKING": blocking}).stdout, X + 2, 6)
    assert "a peer is gone" in execute(program, env=IGNORE_LEAKS | {"LOSE_NETWORK": 1}, status=1).stderr


@pytest.mark.needs_ptxas
def test_the_nccl_adapter_compiles_against_the_real_headers():
    include = Path(shutil.which("ptxas")).resolve().parent.parent / "include"
    if not (include / "nccl.h").exists():
        pytest.skip("the CUDA toolkit has no nccl.h")
    source = '#include "fxc.h"\n#include "fxc_nccl.h"\n'
    assert execute("cc", *FLAGS, "-isystem", include, "-fsyntax-only", "-xc", "-", input=source).stderr == ""


@needs_mpi
def test_halves_are_averaged_in_f32(compile_graph):
    """The sums of the last elements are beyond f16, and the first ones are subnormal."""
    text = """
        inputs: {x: "f32[4]"}
        weights: {scale: "f32[4]"}
        nodes:
          - {name: scaled, target: aten.mul, args: [x, scale]}
          - {name: half, target: aten.to, args: [scaled, f16]}
          - {name: mean, target: _c10d_functional.all_reduce, args: [half, avg, "0"]}
          - {name: first, target: aten.to, args: [mean, f32]}
          - {name: brain, target: aten.to, args: [x, bf16]}
          - {name: total, target: _c10d_functional.all_reduce, args: [brain, sum, "0"]}
          - {name: second, target: aten.to, args: [total, f32]}
        outputs: [first, second]
    """
    scale = np.array([3e-7, -0.3337, -15001, 13001], np.float32)
    printed = run_over_mpi(compile_graph(text, {"scale": scale}, devices=["cpu"]).library).splitlines()
    halves = [(np.float32(x) * scale).astype(np.float16).astype(np.float32) for x in (X, X + 1)]
    assert_close(np.array(printed[0].split(), np.float32), np.float32(np.float16(sum(halves) / 2)), rtol=0, atol=0)
    assert printed[1].split() == ["3", "5", "7", "9"]


def test_a_bucket_starts_before_later_gradients_are_made(compile_graph):
    text = """
        inputs: {x: "f32[512, 512]"}
        nodes:
          - {name: early, target: aten.mm, args: [x, x]}
          - {name: late, target: aten.mm, args: [early, x]}
          - {name: second, target: _c10d_functional.all_reduce, args: [late, sum, "0"]}
          - {name: updated, target: aten.sub, args: [x, second]}
          - {name: first, target: _c10d_functional.all_reduce, args: [early, sum, "0"]}
        outputs: [first, updated]
    """
    model = compile_graph(text, devices=["cpu"])
    steps = re.findall(r"matmul|start|wait|subtract", model.emit("ir", "--bucket-megabytes", "1"))
    assert steps == ["matmul", "start", "matmul", "start", "wait", "wait", "subtract"]
    stderr = model._run([{"x": np.zeros((512, 512), np.float32)}], "cpu", False, (), None)[0].stderr
    assert "FxcInstanceOptions.collectives" in stderr


@needs_mpi
def test_a_bucket_is_reduced_during_later_kernels(compile_graph):
    text = """
        inputs: {x: "f32[65536]"}
        nodes:
          - {name: mean, target: _c10d_functional.all_reduce, args: [x, avg, "0"]}
          - {name: wide, target: aten.expand, args: [x, [64, 65536]]}
          - {name: steps, target: aten.cumsum, args: [wide, 1]}
          - {name: last, target: aten.amax, args: [steps]}
          - {name: peak, target: _c10d_functional.all_reduce, args: [last, max, "0"]}
        outputs: [mean, peak]
    """
    library = compile_graph(text, flags=["--bucket-megabytes", "0"], devices=["cpu"]).library
    assert run_over_mpi(library, HERE / "progress.c") == "1.5 before the next start\n"


@needs_mpi
def test_two_ranks_train_to_the_weights_of_one(tmp_path):
    fxc("compile", TRAINING / "step.graph", "-o", tmp_path / "step.so", "--target", "cpu")
    one, two = (run_over_mpi(tmp_path / "step.so", TRAINING / "train.c", ranks) for ranks in (1, 2))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", two)]
    assert losses[-1] < losses[0] / 20
    numbers = [np.array(re.findall(r"-?\d+\.\d+", printed), float) for printed in (one, two)]
    assert len(numbers[0]) == len(losses) + 65
    assert_close(*numbers, atol=1e-4)
