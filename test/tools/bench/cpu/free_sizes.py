#!/usr/bin/env python3
"""Times one library with free sizes beside a library for each size, and prints a Markdown table."""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import fxc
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
from kept_models import kept
from sized_workloads import SIZED_WORKLOADS, Sizes, write_archive
from timing import median_milliseconds


def spelled(sizes: Sizes) -> str:
    return " x ".join(f"{size:,}" for size in sizes)


def load(name: str, sizes: Sizes | None, options: argparse.Namespace) -> fxc.Model:
    stem = "_".join([name, *map(str, sizes or ["free"])])
    archive = kept(options.build, f"{stem}.pt2", write_archive, SIZED_WORKLOADS[name], sizes)
    with tempfile.TemporaryDirectory() as folder:
        return fxc.load(compile_archive(archive, Path(folder), options), device="cpu", threads=options.threads)


def compare(name: str, options: argparse.Namespace) -> Iterator[float]:
    """Prints a row for each size, and yields the free library's time over the other's."""
    workload = SIZED_WORKLOADS[name]
    module, free = workload.module(), load(name, None, options)
    for sizes in workload.timed:
        inputs = workload.make_inputs(*sizes)
        expected = module(*inputs)
        calls = {"free": partial(free, *inputs), "fixed": partial(load(name, sizes, options), *inputs)}
        for kind, call in calls.items():
            check_against_eager(f"{name} at {spelled(sizes)}, with {kind} sizes,", call(), expected)
        times = median_milliseconds(calls, options.rounds)
        ratio = times["free"] / times["fixed"]
        print_row(name, spelled(workload.example), spelled(sizes), *map(three_digits, times.values()), f"{ratio:.2f}")
        yield ratio


def main() -> None:
    options = parse_with_workloads(option_parser(__doc__), list(SIZED_WORKLOADS))
    set_up_torch(options.threads)
    print_heading("Workload", "Exported at", "Run at", "Free sizes, ms", "That size alone, ms", "Ratio")
    ratios = [ratio for name in options.names for ratio in compare(name, options)]
    mean = statistics.geometric_mean(ratios)
    print(f"\nFree sizes take {mean:.2f} times as long (geometric mean; the worst is {max(ratios):.2f}).")


if __name__ == "__main__":
    main()
