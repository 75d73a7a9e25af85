#!/usr/bin/env python3
"""Times fxc on the CPU beside eager PyTorch, AOTInductor, ONNX Runtime and OpenVINO, and prints a Markdown table.

The contenders take turns, so that a noisy machine slows them alike, and each one's result is checked first.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import fxc
import numpy as np
import onnxruntime
import openvino
import torch
import torch._inductor.config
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
from wide_workloads import WIDE_WORKLOADS
from workloads import WORKLOADS, Workload

SUITES = {"main": WORKLOADS, "wide": WIDE_WORKLOADS}
PEERS = ("eager", "AOTInductor", "ONNX Runtime", "OpenVINO")
AVX2_VARIABLES = {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ONEDNN_MAX_CPU_ISA": "AVX2"}


def hold_to_avx2(options: argparse.Namespace) -> None:
    """The peers read the variables as they load, so the script starts again. ONNX Runtime has no such setting."""
    if not AVX2_VARIABLES.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | AVX2_VARIABLES)
    torch._inductor.config.cpp.simdlen = 256
    torch._inductor.config.cpp.march = "x86-64-v3"  # or the C++ compiler may widen the other loops
    options.cpu = "x86-64-v3"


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
    limits = options.build / ("bench-limits-avx2" if options.avx2 else "bench-limits")
    printed = subprocess.check_output([limits, str(options.threads), str(size / 1e6)])
    peak, bandwidth = map(float, printed.split())
    floors = {f"{peak:.0f} GFLOP/s": counter.get_total_flops() / peak, f"{bandwidth:.0f} GB/s": size / bandwidth}
    limit = max(floors, key=floors.__getitem__)
    return f"{floors[limit] / 1e6 / milliseconds:.0%} of {limit}"


def compare(name: str, folder: Path, options: argparse.Namespace) -> tuple[float, float | None]:
    """Prints the workload's row, and returns fxc's gains in run time and in compile time."""
    torch.manual_seed(0)
    workload = (WORKLOADS | WIDE_WORKLOADS)[name]()
    workload.module.eval().requires_grad_(False)
    free = [dict.fromkeys(workload.free, torch.export.Dim.DYNAMIC) for _ in workload.timed] if workload.free else None
    program = torch.export.export(workload.module, workload.example or workload.timed, dynamic_shapes=free)
    ours, our_seconds = with_fxc(program, workload, folder, options)
    calls: dict[str, Call] = {"eager": lambda: workload.module(*workload.timed)}
    their_seconds = None
    if options.inductor:
        calls["AOTInductor"], their_seconds = with_inductor(program, workload.timed, folder)
    onnx = folder / "model.onnx"
    feed = export_onnx(workload, onnx)
    calls["ONNX Runtime"] = with_onnx_runtime(onnx, feed, options.threads)
    calls["OpenVINO"] = with_openvino(onnx, feed, options.threads)
    calls["fxc"] = ours
    expected = calls["eager"]()
    for contender, call in calls.items():
        check_against_eager(f"{name} in {contender}", tree_leaves(call())[0], expected)

    times = median_milliseconds(calls, options.rounds)
    gain = min(times[peer] for peer in counted_peers(options)) / times["fxc"]
    cells = [name, *(three_digits(times[each]) if each in times else "" for each in (*PEERS, "fxc")), f"{gain:.2f}"]
    cells += [share_of_limit(workload, times["fxc"], options), f"{their_seconds:.1f}" if their_seconds else ""]
    print_row(*cells, f"{our_seconds:.2f}")
    return gain, their_seconds / our_seconds if their_seconds else None


def counted_peers(options: argparse.Namespace) -> list[str]:
    """Those that the speed-up is over."""
    is_wider = options.avx2 and torch.cpu._is_avx512_supported()
    left_out = {"AOTInductor": not options.inductor, "ONNX Runtime": is_wider}
    return [peer for peer in PEERS if not left_out.get(peer)]


def compare_suite(names: list[str], options: argparse.Namespace) -> dict[str, float]:
    """Prints a table, and returns the gains in run time."""
    contenders = ["Eager, ms", *PEERS[1:], "fxc"]
    compiles = ["AOTInductor compiles, s", "fxc compiles"]
    print_heading("Workload", *contenders, "Speed-up", "fxc's share of the limit", *compiles)
    running, compiling = {}, []
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            running[name], gain = compare(name, Path(folder), options)
        compiling += [gain] if gain else []
    mean = statistics.geometric_mean(running.values())
    print(f"\nGeometric mean: {mean:.2f} times the speed of the best of {', '.join(counted_peers(options))}.")
    if compiling:
        print(f"fxc compiles {statistics.geometric_mean(compiling):.0f} times as fast as AOTInductor.")
    return running


def main() -> None:
    parser = option_parser(__doc__)
    parser.add_argument("--chart", type=Path, help="the SVG file to write; the default is performance.svg beside fxc")
    parser.add_argument("--suite", choices=SUITES, help="only that table; the default is both")
    parser.add_argument("--avx2", action="store_true", help="hold fxc, and the peers that allow it, to AVX2")
    parser.add_argument("--no-inductor", dest="inductor", action="store_false", help="leave AOTInductor out")
    options = parse_with_workloads(parser, [*WORKLOADS, *WIDE_WORKLOADS])
    suites = [SUITES[options.suite]] if options.suite else SUITES.values()
    tables = [names for suite in suites if (names := [name for name in options.names if name in suite])]
    if not tables:
        parser.error(f"the suite {options.suite!r} has none of those workloads")
    if options.avx2:
        hold_to_avx2(options)
    set_up_torch(options.threads)

    gains: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = scratch
        if options.inductor:  # its first compile also builds its headers, which no workload should pay for
            with_inductor(torch.export.export(torch.nn.ReLU(), (torch.ones(99),)), (), Path(scratch))
        for names in tables:
            gains |= compare_suite(names, options)
    title = f"Speed-up over the best of {', '.join(counted_peers(options))} ({options.threads} threads)"
    (options.chart or options.build / "performance.svg").write_text(bar_chart(title, gains))


if __name__ == "__main__":
    main()
