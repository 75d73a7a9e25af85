#!/usr/bin/env python3
"""Times fxc on the CPU beside eager PyTorch, AOTInductor and ONNX Runtime, and prints a Markdown table.

The contenders take turns, so that a noisy machine slows them alike, and each one's result is checked first.
"""

import argparse
import logging
import os
import statistics
import subprocess
import tempfile
import warnings
from pathlib import Path

import fxc
import onnxruntime
import torch
from chart import bar_chart
from timing import Call, median_milliseconds, seconds_of
from torch.export import ExportedProgram
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count
from workloads import WORKLOADS, Workload


def with_inductor(program: ExportedProgram, inputs: tuple[torch.Tensor, ...], folder: Path) -> tuple[Call, float]:
    path, settings = str(folder / "inductor.pt2"), {"freezing": True}
    seconds = seconds_of(
        lambda: torch._inductor.aoti_compile_and_package(program, package_path=path, inductor_configs=settings)
    )
    loader = torch._inductor.aoti_load_package(path).loader
    return lambda: loader.run(list(inputs)), seconds


def with_onnx(workload: Workload, folder: Path, threads: int) -> Call:
    feed = {f"input_{k}": tensor.numpy() for k, tensor in enumerate(workload.timed)}
    torch.onnx.export(workload.module, workload.timed, folder / "model.onnx", input_names=list(feed), dynamo=False)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    feed = {wanted.name: feed[wanted.name] for wanted in session.get_inputs()}
    return lambda: session.run(None, feed)


def with_fxc(
    program: ExportedProgram, workload: Workload, folder: Path, options: argparse.Namespace
) -> tuple[Call, float]:
    torch.export.save(program, folder / "model.pt2")
    command = [options.build / "fxc", "compile", folder / "model.pt2", "-o", folder / "model.so", "--no-cache"]
    seconds = seconds_of(lambda: subprocess.run([*command, "--target", "cpu", "--cpu", "native"], check=True))
    model = fxc.load(folder / "model.so", device="cpu", threads=options.threads)
    return lambda: model(*workload.timed), seconds


def share_of_limit(workload: Workload, milliseconds: float, options: argparse.Namespace) -> str:
    """The time that the products' arithmetic or the least memory traffic needs, whichever is longer, over ours."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    rule = {attention: lambda query, key, value, *_, **__: sdpa_flop_count(query, key, value)}
    with FlopCounterMode(display=False, custom_mapping=rule) as counter:
        result = workload.module(*workload.timed)
    layers = [layer for layer in workload.module.modules() if not isinstance(layer, torch.nn.Embedding)]
    touched = [result, *workload.timed, *(weight for layer in layers for weight in layer.parameters(recurse=False))]
    size = sum(tensor.nbytes for tensor in touched)
    printed = subprocess.check_output([options.build / "bench-limits", str(options.threads), str(size / 1e6)])
    peak, bandwidth = map(float, printed.split())
    floors = {f"{peak:.0f} GFLOP/s": counter.get_total_flops() / peak, f"{bandwidth:.0f} GB/s": size / bandwidth}
    limit = max(floors, key=floors.__getitem__)
    return f"{floors[limit] / 1e6 / milliseconds:.0%} of {limit}"


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, float]:
    """Prints the workload's row, and returns fxc's gains in run time and in compile time."""
    torch.manual_seed(0)
    workload = WORKLOADS[name]()
    workload.module.eval().requires_grad_(False)
    free = [dict.fromkeys(workload.free, torch.export.Dim.DYNAMIC) for _ in workload.timed] if workload.free else None
    program = torch.export.export(workload.module, workload.example or workload.timed, dynamic_shapes=free)
    ours, our_seconds = with_fxc(program, workload, folder, options)
    inductor, their_seconds = with_inductor(program, workload.timed, folder)
    calls = {"eager": lambda: workload.module(*workload.timed), "inductor": inductor}
    calls |= {"onnx": with_onnx(workload, folder, options.threads), "fxc": ours}
    expected = calls["eager"]()
    for call in calls.values():
        got = torch.as_tensor(tree_leaves(call())[0])
        torch.testing.assert_close(got, expected, rtol=1e-3, atol=2e-4 * float(expected.abs().max()))

    times = median_milliseconds(calls, options.rounds)
    gain = min(times[peer] for peer in times if peer != "fxc") / times["fxc"]
    cells = [name, *(f"{time:.3g}" for time in times.values()), f"{gain:.2f}"]
    cells += [share_of_limit(workload, times["fxc"], options), f"{their_seconds:.1f}", f"{our_seconds:.2f}"]
    print("|", " | ".join(cells), "|", flush=True)
    return gain, their_seconds / our_seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)

    print("| Workload | Eager, ms | AOTInductor | ONNX Runtime | fxc | Speed-up | fxc's share of the limit |", end="")
    print(" AOTInductor compiles, s | fxc compiles |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    gains = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        # AOTInductor's first compile also builds its headers, which no workload should pay for.
        with_inductor(torch.export.export(torch.nn.ReLU(), (torch.ones(99),)), (), Path(scratch))
        for name in options.names:
            with tempfile.TemporaryDirectory() as folder:
                gains[name] = compare(name, Path(folder), options)
    running, compiling = (statistics.geometric_mean(column) for column in zip(*gains.values(), strict=True))
    print(
        f"\nGeometric means: {running:.2f} times the best peer's speed, {compiling:.0f} times AOTInductor's to compile."
    )
    if options.chart:
        title = f"Speed-up over the best of eager, AOTInductor and ONNX Runtime ({options.threads} threads)"
        options.chart.write_text(bar_chart(title, {name: gain for name, (gain, _) in gains.items()}))


if __name__ == "__main__":
    main()
