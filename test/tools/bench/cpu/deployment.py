#!/usr/bin/env python3
"""Measures what a deployed model costs beside its run time: a free batch size, the first result, and memory."""

import argparse
import json
import statistics
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import fxc
import torch
from timing import Call, median_milliseconds
from torch.export import Dim, ExportedProgram
from workloads import WORKLOADS

BATCH = 16
PROCESSES = 11


def build(program: ExportedProgram, library: Path, options: argparse.Namespace) -> Path:
    source = library.with_suffix(".pt2")
    torch.export.save(program, source)
    command = [options.build / "fxc", "compile", source, "-o", library, "--target", "cpu", "--cpu", options.cpu]
    subprocess.run([*command, "--no-cache"], check=True)
    return library


def build_workload(name: str, folder: Path, options: argparse.Namespace) -> Path:
    workload = WORKLOADS[name]()
    return build(torch.export.export(workload.module.eval(), workload.timed), folder / f"{name}.so", options)


def first_result(library: Path, options: argparse.Namespace) -> tuple[float, int]:
    """Milliseconds from dlopen, and peak resident bytes, in a new process."""
    milliseconds, peak = subprocess.check_output([options.build / "bench-first-result", library]).split()
    return float(milliseconds), int(peak)


def report_free_batch(side: int, folder: Path, options: argparse.Namespace) -> None:
    network, images = WORKLOADS["resnet18"]().module.eval(), torch.randn(BATCH, 3, side, side)
    programs = {
        "free": torch.export.export(network, (images[:2],), dynamic_shapes=[{0: Dim.DYNAMIC}]),
        "fixed": torch.export.export(network, (images,)),
    }
    calls: dict[str, Call] = {}
    for name, program in programs.items():
        calls[name] = partial(fxc.load(build(program, folder / f"{name}_{side}.so", options), device="cpu"), images)
        torch.testing.assert_close(torch.as_tensor(calls[name]()), network(images), rtol=1e-3, atol=1e-3)
    times = median_milliseconds(calls, options.rounds)
    print(f"resnet18 on {BATCH} images of {side} x {side}: {times['free']:.1f} ms with a free batch size,", end=" ")
    print(f"{times['fixed']:.1f} ms with that size alone ({times['free'] / times['fixed'] - 1:+.0%})", flush=True)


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--cpu", default="native")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--sides", type=int, nargs="*", default=[224, 64], help="of the images, for the free batch")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        for side in options.sides:
            report_free_batch(side, Path(folder), options)
        report_first_result(Path(folder), options)
        report_memory(Path(folder), options)


if __name__ == "__main__":
    main()
