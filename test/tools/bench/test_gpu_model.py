"""make bench-gpu-model, on its quickest workload that has a Triton peer."""

import pytest
from gpu_model.counts import occupancy
from gpu_model.sass import shortest_loop
from harness import FXC, PYTHON_PATH, ROOT, python_that_loads_libraries


def test_both_compilers_are_counted_and_judged():
    path = f"{PYTHON_PATH}:{ROOT}/test/tools/bench"
    printed = python_that_loads_libraries("-m", "gpu_model", FXC, "softmax_4096x1024", env={"PYTHONPATH": path}).stdout
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line.startswith("|")]
    by_second_cell = {row[1]: row[2:] for row in rows}
    one_read_and_write = f"{2 * 2 * 4096 * 1024 / 1e6:.2f}"
    assert by_second_cell["fxc"][:3] == by_second_cell["Triton"][:3] == ["1", one_read_and_write, "1.00"]
    assert by_second_cell["bytes over Triton's"] == ["1.000", "at most 1", "met"]


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "warps"),
    [(256, 32, 0, 64), (256, 33, 0, 48), (128, 255, 0, 8), (32, 16, 0, 32), (128, 32, 82 * 1024, 4)],
)
def test_occupancy(threads, registers, shared_bytes, warps):
    assert occupancy(threads, registers, shared_bytes) == warps / 64


def test_the_main_loop_is_the_shortest_that_multiplies():
    retry = [".L_2:", "SYNCS", "@!P0 BRA `(.L_2)"]
    sass = [".L_0:", "MOV", ".L_1:", *retry, "HGMMA", "@P0 BRA `(.L_3)", "@P1 BRA `(.L_1)", ".L_3:", "BRA `(.L_0)"]
    assert shortest_loop(sass, "HGMMA") == [*retry[1:], "HGMMA", "@P0 BRA `(.L_3)", "@P1 BRA `(.L_1)"]
