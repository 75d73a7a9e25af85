"""Fixtures, and markers that skip a test with a reason when this machine lacks what it needs."""

import importlib.util
import itertools
import os
import shutil
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import DEVICES, FXC, SANITIZED, TEST_CACHES, Model, write_graph  # noqa: E402

os.environ["XDG_CACHE_HOME"] = str(TEST_CACHES)  # also for an fxc that the harness does not start
os.environ.pop("FXC_CACHE_DIR", None)
os.environ["FXC_COMMAND"] = str(FXC)  # for fxc.compile

HAS_ASAN = "libasan" in Path("/proc/self/maps").read_text()

REQUIREMENTS = {
    "needs_ptxas": (shutil.which("ptxas"), "ptxas, from the CUDA toolkit, is not on PATH"),
    "needs_torch": (importlib.util.find_spec("torch"), f"{sys.executable} has no PyTorch; set PYTHON to one that has"),
    "sweep": (not SANITIZED, "it is a long sweep over compiler code that shorter tests also reach"),
    "loads_library": (HAS_ASAN or not SANITIZED, "loading a sanitised library needs 'make test SANITIZE=1'"),
}


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the expected output in test/golden")


def pytest_configure(config):
    for marker, (_, reason) in REQUIREMENTS.items():
        config.addinivalue_line("markers", f"{marker}: skipped when {reason}")


def pytest_runtest_setup(item):
    for marker, (is_met, reason) in REQUIREMENTS.items():
        if item.get_closest_marker(marker) and not is_met:
            pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _children_start_without_preloaded_asan():
    """`make test SANITIZE=1` preloads it only so that this process can load sanitised libraries."""
    if HAS_ASAN:
        os.environ.pop("LD_PRELOAD", None)


@pytest.fixture(params=DEVICES)
def device(request):
    """Repeats a test for the CPU and for the simulated GPU."""
    return request.param


@pytest.fixture
def compile_graph(tmp_path):
    """Compiles the text of a .graph file, in a folder of its own, into a harness.Model."""
    numbers = itertools.count()

    def compile_text(text, weights=None, flags=(), devices=DEVICES):
        return Model.compile(write_graph(tmp_path / f"model_{next(numbers)}", text, weights), flags, devices)

    return compile_text


@pytest.fixture
def compile_cuda(compile_graph):
    """The same, for the GPU alone."""
    return lambda text, weights=None, flags=(): compile_graph(text, weights, flags, ["cuda"])
