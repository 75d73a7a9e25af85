#!/usr/bin/env python3
"""Times Fourier transforms beside eager PyTorch, and prints a Markdown table."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fxc
import torch
from driver import (
    compile_archive,
    option_parser,
    parse_with_workloads,
    print_heading,
    print_row,
    set_up_torch,
    three_digits,
)
from sorting import Module
from timing import median_milliseconds
from torch import Tensor

FILTERS = torch.rand(80, 201, generator=torch.Generator().manual_seed(0))


@dataclass
class Workload:
    function: Callable[[Tensor], Tensor]
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    is_free: bool = False


def spectra(samples: Tensor) -> Tensor:
    return torch.stft(samples, 400, 160, window=torch.hann_window(400, dtype=samples.dtype), return_complex=True)


def log_mel(samples: Tensor) -> Tensor:
    levels = (FILTERS.to(samples.dtype) @ spectra(samples)[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
    return (levels.maximum(levels.max() - 8) + 4) / 4


WORKLOADS = {
    "whisper_front_end": Workload(log_mel, (480_000,)),
    "whisper_stft": Workload(spectra, (480_000,)),
    "rfft": Workload(torch.fft.rfft, (512, 1024)),
    "rfft2": Workload(torch.fft.rfft2, (8, 256, 256)),
    "fft": Workload(torch.fft.fft, (1 << 20,), torch.complex64),
    "fft_prime": Workload(torch.fft.fft, (100_003,), torch.complex64),
    "fft_free": Workload(torch.fft.fft, (100_003,), torch.complex64, is_free=True),
}


def load(workload: Workload, x: Tensor, options: argparse.Namespace) -> fxc.Model:
    shapes = (({0: torch.export.Dim.DYNAMIC},),) if workload.is_free else None
    with tempfile.TemporaryDirectory() as folder:
        archive = Path(folder, "model.pt2")
        torch.export.save(torch.export.export(Module(workload.function), (x,), dynamic_shapes=shapes), archive)
        return fxc.load(compile_archive(archive, Path(folder), options), device="cpu", threads=options.threads)


def compare(name: str, options: argparse.Namespace) -> None:
    workload = WORKLOADS[name]
    x = torch.randn(workload.shape, dtype=workload.dtype)
    calls = {"eager": partial(workload.function, x), "fxc": partial(load(workload, x, options), x)}
    exact = workload.function(x.to(torch.promote_types(x.dtype, torch.float64)))
    errors = [f"{(call() - exact).norm() / exact.norm():.1e}" for call in calls.values()]
    times = median_milliseconds(calls, options.rounds)
    print_row(name, " x ".join(f"{size:,}" for size in x.shape), *map(three_digits, times.values()), *errors)


def main() -> None:
    options = parse_with_workloads(option_parser(__doc__), list(WORKLOADS))
    set_up_torch(options.threads)
    torch.manual_seed(0)
    print_heading("Workload", "Input", "Eager, ms", "fxc, ms", "Eager's error", "fxc's error")
    for name in options.names:
        compare(name, options)


if __name__ == "__main__":
    main()
