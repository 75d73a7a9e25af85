#!/usr/bin/env python3
"""Measures what a deployed model costs beside its run time: the first result, and memory."""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import torch
from driver import compile_archive, option_parser
from workloads import WORKLOADS

PROCESSES = 11


def build_workload(name: str, folder: Path, options: argparse.Namespace) -> Path:
    workload, archive = WORKLOADS[name](), folder / f"{name}.pt2"
    torch.export.save(torch.export.export(workload.module.eval(), workload.timed), archive)
    return compile_archive(archive, folder, options)


def first_result(library: Path, options: argparse.Namespace) -> tuple[float, int]:
    """Milliseconds from dlopen, and peak resident bytes, in a new process."""
    milliseconds, peak = subprocess.check_output([options.build / "bench-first-result", library]).split()
    return float(milliseconds), int(peak)


def report_first_result(folder: Path, options: argparse.Namespace) -> None:
    library = build_workload("resnet18", folder, options)
    times = [first_result(library, options)[0] for _ in range(PROCESSES)]
    print(f"resnet18 from dlopen to its first result: median {statistics.median(times):.0f} ms", end=" ")
    print(f"({min(times):.0f} to {max(times):.0f})", flush=True)


def report_memory(folder: Path, options: argparse.Namespace) -> None:
    library = build_workload("bert_base", folder, options)
    description = json.loads(subprocess.check_output([options.build / "fxc", "inspect", "--json", library]))
    stated = description["weight_bytes"] + description["variants"][0]["arena_bytes"]
    peak = first_result(library, options)[1]
    print(f"bert_base: a peak of {peak >> 20} MiB resident, {peak / stated:.2f} times its weights and arena")


def main() -> None:
    options = option_parser(__doc__, races=False).parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        report_first_result(Path(folder), options)
        report_memory(Path(folder), options)


if __name__ == "__main__":
    main()
