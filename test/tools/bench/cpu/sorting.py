#!/usr/bin/env python3
"""Times sorting, selection and scatters beside eager PyTorch, and prints a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import fxc
import torch
from driver import (
    check_against_eager,
    compile_archive,
    option_parser,
    parse_with_workloads,
    print_heading,
    print_row,
    set_up_torch,
    three_digits,
)
from timing import median_milliseconds
from torch import Tensor

Inputs = tuple[Tensor, ...]
ROWS = [(1, 1_000_000), (1_000, 1_000), (50_000, 20)]


@dataclass
class Workload:
    function: Callable[..., Any]
    inputs: list[Callable[[], Inputs]]
    checked: Callable[[Tensor], Tensor] = lambda result: result


class Module(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Tensor) -> Any:
        result = self.function(*inputs)
        return tuple(result) if isinstance(result, tuple) else result  # an archive cannot hold the named tuples


def reals(*shape: int, dtype: torch.dtype = torch.float32) -> Inputs:
    return (torch.randn(shape, dtype=dtype),)


def integers(*shape: int, below: int = 100_000) -> Inputs:
    return (torch.randint(below, shape),)


def indexed_rows(count: int, width: int, below: int) -> Inputs:
    return *reals(count, width), *integers(count, below=below)


def embedding_gradient(gradient: Tensor, tokens: Tensor) -> Any:
    return torch.ops.aten.embedding_dense_backward(gradient, tokens, 8_192, -1, False)


def added_at(values: Tensor, index: Tensor) -> Tensor:
    return values.new_zeros(20_000, values.shape[1]).index_add(0, index, values)


F32_ROWS: list[Callable[[], Inputs]] = [partial(reals, *shape) for shape in ROWS]
LONG_F32, LONG_I64 = partial(reals, 1_000_000), partial(integers, 1_000_000)
LONG_F64 = partial(reals, 1_000_000, dtype=torch.float64)
WORKLOADS = {
    "sort": Workload(lambda x: x.sort(stable=True), [*F32_ROWS, LONG_F64, LONG_I64]),
    "median": Workload(lambda x: x.median(-1), [*F32_ROWS, LONG_F64]),
    "kthvalue": Workload(lambda x: x.kthvalue(x.shape[-1] // 4), F32_ROWS),
    "topk": Workload(lambda x: x.topk(min(50, x.shape[-1] // 10)), F32_ROWS),
    "randperm": Workload(lambda x: torch.randperm(len(x)), [LONG_F32], torch.msort),
    "unique": Workload(partial(torch.unique, return_counts=True), [LONG_F32, LONG_I64]),
    "index_add": Workload(added_at, [partial(indexed_rows, 200_000, 64, 20_000)]),
    "embedding_gradient": Workload(embedding_gradient, [partial(indexed_rows, 8_192, 768, 8_192)]),
}


def first(result: Any) -> Tensor:
    return torch.as_tensor(result[0] if isinstance(result, tuple | list) else result)


def load(workload: Workload, inputs: Inputs, options: argparse.Namespace) -> fxc.Model:
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(torch.export.export(Module(workload.function), inputs), archive)
        return fxc.load(compile_archive(archive, Path(folder), options), device="cpu", threads=options.threads)


def compare(name: str, inputs: Inputs, options: argparse.Namespace) -> float:
    """Prints a row, and gives the speed-up."""
    workload = WORKLOADS[name]
    calls = {"eager": partial(workload.function, *inputs), "fxc": partial(load(workload, inputs, options), *inputs)}
    expected, result = (workload.checked(first(call())) for call in calls.values())
    check_against_eager(name, result, expected)
    times = median_milliseconds(calls, options.rounds)
    gain = times["eager"] / times["fxc"]
    dtype = f"{'f' if inputs[0].is_floating_point() else 'i'}{8 * inputs[0].itemsize}"
    shape = " x ".join(f"{size:,}" for size in inputs[0].shape)
    print_row(name, f"{dtype}, {shape}", *map(three_digits, times.values()), f"{gain:.2f}")
    return gain


def main() -> None:
    options = parse_with_workloads(option_parser(__doc__), list(WORKLOADS))
    set_up_torch(options.threads)
    torch.manual_seed(0)
    print_heading("Op", "Input", "Eager, ms", "fxc, ms", "Speed-up")
    gains = [compare(name, make(), options) for name in options.names for make in WORKLOADS[name].inputs]
    print(f"\nThe least speed-up is {min(gains):.2f}.")


if __name__ == "__main__":
    main()
