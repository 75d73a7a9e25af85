"""What the benchmarks share: their options, the call of the compiler, and the form of their tables."""

import argparse
import logging
import os
import subprocess
import warnings
from pathlib import Path

import torch


def option_parser(description: str | None, *, races: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the folder that has fxc")
    parser.add_argument("--cpu", default="native", help="the level that fxc compiles for")
    if races:
        parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
        parser.add_argument("--rounds", type=positive, default=5)
    return parser


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def parse_with_workloads(parser: argparse.ArgumentParser, known: list[str]) -> argparse.Namespace:
    parser.add_argument("names", nargs="*", default=known, metavar="WORKLOAD", help=", ".join(known))
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"there is no workload {unknown[0]!r}; they are {', '.join(known)}")
    return options


def set_up_torch(threads: int) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)


def compile_archive(archive: Path, folder: Path, options: argparse.Namespace, *flags: str) -> Path:
    library = folder / f"{archive.stem}.so"
    command = [options.build / "fxc", "compile", archive, "-o", library, "--target", "cpu", "--cpu", options.cpu]
    subprocess.run([*command, *flags, "--no-cache"], check=True)
    return library


def check_against_eager(contender: str, result: object, expected: torch.Tensor) -> None:
    torch.testing.assert_close(
        torch.as_tensor(result),
        expected,
        rtol=1e-3,
        atol=2e-4 * float(expected.abs().max()),
        msg=lambda problem: f"{contender} differs from eager: {problem}",
    )


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(label: str, *figures: str) -> None:
    print()
    print_row(label, *figures)
    print("|---|" + "--:|" * len(figures), flush=True)


def three_digits(value: float) -> str:
    return f"{value:.3g}" if value < 999.5 else f"{value:,.0f}"
