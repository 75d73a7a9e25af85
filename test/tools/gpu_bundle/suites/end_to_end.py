"""The end-to-end tests that run kernels, each a case, with the machine's driver in the simulator's place."""

import ctypes.util
from functools import partial
from pathlib import Path
from typing import Any
from unittest import SkipTest

import pytest

from gpu_bundle.setting import Cases, Record, Setting

# The other files are about the compiler, the CPU, or what only the simulator can count or break.
_FILES = """accumulation any_size c_api cached_launches control_flow cuda_* custom_ops entry_points
    exported_control_flow failed_runs fusion_hazards hidden_keys hopper launching maths ops_maths ops_nn ops_shapes pt2
    ptxas_faults python quantize quantized_* random records shared_kernels tile_kernel unread_checks""".split()


class _Reports:
    """A pytest plugin."""

    def __init__(self) -> None:
        self.collected: list[str] = []
        self.reports: list[Any] = []

    def pytest_itemcollected(self, item: Any) -> None:
        self.collected.append(item.nodeid.removeprefix("end_to_end/"))

    def pytest_collectreport(self, report: Any) -> None:
        self.reports.append(report)

    pytest_runtest_logreport = pytest_collectreport


def _pytest(*words: object) -> _Reports:
    plugin = _Reports()
    unabridged = ["-o", "verbosity_assertions=2"]
    status = pytest.main(["-qq", "--tb=short", "--disable-warnings", *unabridged, *map(str, words)], [plugin])
    if failures := [report.longreprtext for report in plugin.reports if report.failed]:
        if "is written in C, which needs" in failures[0] and not ctypes.util.find_library("clang-22"):
            raise SkipTest("an op in C needs Clang")
        raise AssertionError(" ".join(line[1:].strip() for line in failures[0].splitlines() if line.startswith("E ")))
    if status:
        raise RuntimeError(f"pytest ended with {status!r}")
    return plugin


def _run(folder: Path, name: str) -> Record:
    for report in _pytest(f"{folder}/{name}").reports:
        if report.skipped:
            raise SkipTest(report.longrepr[2].removeprefix("Skipped: "))
    return {}


def end_to_end(setting: Setting) -> Cases:
    folder = setting.bundle / "test" / "end_to_end"
    files = [path for stem in _FILES for path in sorted(folder.glob(f"test_{stem}.py"))]
    return {name: partial(_run, folder, name) for name in _pytest("--collect-only", *files).collected}
