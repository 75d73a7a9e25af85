"""Prints counts of fxc's GPU kernels beside Triton's and beside their targets, as Markdown tables.

They come from the simulator and from ptxas, and none is a timing."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpu_bundle.cases import select
from gpu_bundle.driver import Driver, DriverError
from gpu_bundle.graph import Workload

from gpu_model.counts import PEERS, Counts, Subject, WrongResult, occupancy

MOST_LAUNCHES = {"bert_layer": 7, "llama_layer": 8, "resnet18": 24}
COUNT_COLUMNS = (
    "Workload | By | Launches | Global MB | Over the least | Sector efficiency | Bank conflicts | Warp instructions"
    " | Registers | Spilt bytes | Occupancy"
)


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _header(columns: str) -> str:
    return f"{_row(columns)}\n|{'---|' * (columns.count('|') + 1)}"


def _count_row(name: str, who: str, counts: Counts) -> str:
    from_ptxas = ["no ptxas"] * 3
    if counts.registers:
        busiest = counts.busiest
        registers = counts.registers[busiest["kernel"]]
        resident = occupancy(busiest["block"][0], registers, busiest["shared_bytes"])
        from_ptxas = [str(registers), str(counts.spills["sm_80"]), f"{resident:.0%}"]
    return _row(
        name,
        who,
        len(counts.launches),
        f"{counts.global_bytes / 1e6:.2f}",
        f"{counts.global_bytes / counts.least_bytes:.2f}",
        f"{counts.sector_efficiency:.0%}",
        f"{counts.total('bank_conflicts'):,}",
        f"{counts.total('warp_instructions'):,}",
        *from_ptxas,
    )


def _targets(workload: Workload, ours: Counts, peer: Counts | None) -> Iterator[tuple[str, str, str, bool]]:
    """The figure, its value, its target, and whether that is met."""
    if most := MOST_LAUNCHES.get(workload.name):
        count = len(ours.launches)
        yield "launches", str(count), f"at most {most}", count <= most
    if not peer:
        return
    if ours.spills:
        spills = ours.spills.values()
        yield "spilt bytes on sm_80, sm_90", ", ".join(map(str, spills)), "0", not any(spills)
    if workload.kind == "memory":
        excess = ours.global_bytes / ours.least_bytes
        yield "bytes over the least", f"{excess:.3f}", "at most 1.05", excess <= 1.05
        yield "sector efficiency", f"{ours.sector_efficiency:.1%}", "at least 95%", ours.sector_efficiency >= 0.95
    else:
        conflicts = ours.total("bank_conflicts")
        yield "bank conflicts, in the whole kernel", f"{conflicts:,}", "0 in the main loop", not conflicts
    moved = ours.global_bytes / peer.global_bytes
    yield "bytes over Triton's", f"{moved:.3f}", "at most 1", moved <= 1
    issued = ours.total("warp_instructions") / peer.total("warp_instructions")
    yield "warp instructions over Triton's", f"{issued:.3f}", "at most 1.1", issued <= 1.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fxc", type=Path)
    parser.add_argument("only", nargs="*", help="patterns of names, or kinds, of workloads")
    parser.add_argument("--flags", default="", help="for fxc compile")
    options = parser.parse_args()
    workloads = select(options.only or [*(path.stem for path in PEERS.glob("*.ptx")), *MOST_LAUNCHES])
    with Driver() as driver:
        if driver.device_name() != "ptxsim sm_80":
            raise ValueError(f"the counts need the simulator as an sm_80, but the driver is '{driver.device_name()}'")

    print(f"These are counts from the simulator and ptxas, not timings.\n\n{_header(COUNT_COLUMNS)}")
    verdicts = []
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(workload, Path(folder))
            ours, peer = subject.count_fxc(options.fxc, options.flags.split()), subject.count_triton()
        print(_count_row(workload.name, "fxc", ours), flush=True)
        if peer:
            print(_count_row("", "Triton", peer), flush=True)
        for index, (*cells, is_met) in enumerate(_targets(workload, ours, peer)):
            verdicts.append(_row("" if index else workload.name, *cells, "met" if is_met else "**missed**"))
    print(f"\n{_header('Workload | Figure | fxc | Target | Verdict')}", *verdicts, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, DriverError, WrongResult) as error:
        sys.exit(f"error: {error}")
