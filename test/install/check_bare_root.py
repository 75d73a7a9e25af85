"""The wheel in a new Debian root that has only Python and gcc. `make test-install` builds it, and sets BARE_ROOT."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from harness import ROOT, assert_close, execute, write_graph
from installed import GRAPH, SCRIPT, WHEEL, built, write_c_op

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap and chroot need root")

DEBIAN_ROOT = ROOT / "scripts" / "debian-root"
BARE_ROOT = Path(os.environ["BARE_ROOT"])
PACKAGES = "python3,python3-venv,gcc,libc6-dev"  # the last comes with `apt install gcc`


def inside(*words, **options):
    return execute(DEBIAN_ROOT, "run", BARE_ROOT, "env", "PATH=/opt/fxc/bin:/usr/bin", *words, **options)


@pytest.fixture(scope="module")
def installed():
    execute(DEBIAN_ROOT, "create", BARE_ROOT, "--variant=minbase", f"--include={PACKAGES}", timeout=1800)
    assert not [*BARE_ROOT.glob("usr/lib/*/libLLVM*"), *BARE_ROOT.glob("usr/lib/*/libyajl*")]
    wheel = Path(shutil.copy(built(WHEEL), BARE_ROOT / "tmp"))
    inside("/usr/bin/python3", "-m", "venv", "--clear", "/opt/fxc")
    inside("pip", "install", "--no-index", f"/tmp/{wheel.name}")


@pytest.fixture
def folder(installed):
    """Where the commands run."""
    shutil.rmtree(BARE_ROOT / "fxc")
    (BARE_ROOT / "fxc").mkdir()
    return BARE_ROOT / "fxc"


def test_the_command_and_python_compile_and_run_a_model(folder):
    write_graph(folder, GRAPH, {"w": np.float32(3)})
    save_tensors(folder / "in.safetensors", {"x": np.float32([1, 2])})
    inside("fxc", "compile", "model.graph", "-o", "model.so", "--no-cache")
    inside("fxc", "run", "model.so", "--device", "cpu", "-i", "in.safetensors", "-o", "out.safetensors")
    assert_close(load_tensors(folder / "out.safetensors")["output_0"], np.float32([3, 6]))
    location, *_, first_input = inside("python", "-c", SCRIPT).stdout.splitlines()
    assert location.startswith("/opt/fxc/") and first_input == "x"


def test_a_c_program_calls_a_model(folder):
    for path in (ROOT / "docs" / "examples").glob("digits.*"):
        shutil.copy(path, folder)
    script = "fxc compile digits.graph -o digits.so && cc digits.c -L. -l:digits.so -Wl,-rpath,/fxc && ./a.out"
    assert "display 0 shows 2" in inside("sh", "-c", script).stdout


def test_an_op_written_in_c_asks_for_clang(folder):
    message = inside("fxc", "compile", *write_c_op(folder), "-o", "model.so", status=1).stderr
    assert "demo::triple is written in C" in message and "install clang-22 and libclang1-22" in message
