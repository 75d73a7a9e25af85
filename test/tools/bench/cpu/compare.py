#!/usr/bin/env python3
"""Times fxc on the CPU beside eager PyTorch, AOTInductor, ONNX Runtime and OpenVINO, and prints a Markdown table.

The contenders take turns, so that a noisy machine slows them alike, and each one's result is checked first.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import fxc
import numpy as np
import onnxruntime
import openvino
import torch
from chart import bar_chart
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


def export_onnx(workload: Workload, path: Path) -> dict[str, np.ndarray]:
    """At the timed sizes, which spares its two readers the free ones. Returns the inputs by name."""
    feed = {f"input_{k}": tensor.numpy() for k, tensor in enumerate(workload.timed)}
    torch.onnx.export(workload.module, workload.timed, path, input_names=list(feed), dynamo=False)
    return feed


def with_onnx_runtime(path: Path, feed: dict[str, np.ndarray], threads: int) -> Call:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, settings)
    feed = {wanted.name: feed[wanted.name] for wanted in session.get_inputs()}
    return lambda: session.run(None, feed)


def with_openvino(path: Path, feed: dict[str, np.ndarray], threads: int) -> Call:
    hint = openvino.properties.hint
    settings = {
        hint.inference_precision: openvino.Type.f32,  # its default is bf16 where the CPU has that
        hint.performance_mode: hint.PerformanceMode.LATENCY,
        openvino.properties.inference_num_threads: threads,
        hint.enable_hyper_threading: True,  # or it may start fewer threads than it is asked for
    }
    model = openvino.Core().compile_model(path, "CPU", settings)
    request, inputs = model.create_infer_request(), [feed[wanted.get_any_name()] for wanted in model.inputs]
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True).to_tuple()


def with_fxc(
    program: ExportedProgram, workload: Workload, folder: Path, options: argparse.Namespace
) -> tuple[Call, float]:
    torch.export.save(program, folder / "model.pt2")
    seconds = seconds_of(lambda: compile_archive(folder / "model.pt2", folder, options))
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
    onnx = folder / "model.onnx"
    feed = export_onnx(workload, onnx)
    calls = {
        "eager": lambda: workload.module(*workload.timed),
        "AOTInductor": inductor,
        "ONNX Runtime": with_onnx_runtime(onnx, feed, options.threads),
        "OpenVINO": with_openvino(onnx, feed, options.threads),
        "fxc": ours,
    }
    expected = calls["eager"]()
    for contender, call in calls.items():
        check_against_eager(f"{name} in {contender}", tree_leaves(call())[0], expected)

    times = median_milliseconds(calls, options.rounds)
    gain = min(times[peer] for peer in times if peer != "fxc") / times["fxc"]
    cells = [name, *map(three_digits, times.values()), f"{gain:.2f}"]
    cells += [share_of_limit(workload, times["fxc"], options), f"{their_seconds:.1f}", f"{our_seconds:.2f}"]
    print_row(*cells)
    return gain, their_seconds / our_seconds


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--chart", type=Path, help="the SVG file to write; the default is performance.svg beside fxc")
    options = parse_with_workloads(parser, list(WORKLOADS))
    set_up_torch(options.threads)

    contenders = ["Eager, ms", "AOTInductor", "ONNX Runtime", "OpenVINO", "fxc"]
    compiles = ["AOTInductor compiles, s", "fxc compiles"]
    print_heading("Workload", *contenders, "Speed-up", "fxc's share of the limit", *compiles)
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
    title = f"Speed-up over the best of eager, AOTInductor, ONNX Runtime and OpenVINO ({options.threads} threads)"
    chart = bar_chart(title, {name: gain for name, (gain, _) in gains.items()})
    (options.chart or options.build / "performance.svg").write_text(chart)


if __name__ == "__main__":
    main()
