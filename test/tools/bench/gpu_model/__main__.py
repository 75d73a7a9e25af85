"""Prints counts of fxc's GPU kernels beside Triton's and beside their targets, as Markdown tables.

They come from the simulator and from ptxas, and none is a timing."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpu_bundle.cases import select
from gpu_bundle.driver import Driver, DriverError
from gpu_bundle.graph import Workload

from gpu_model.counts import PEERS, Counts, Subject, WrongResult, occupancy
from gpu_model.sass import shortest_loop

MOST_LAUNCHES = {"bert_layer": 7, "llama_layer": 8, "resnet18": 24}
COUNT_COLUMNS = (
    "Workload | By | Launches | Global MB | Over the least | Sector efficiency | Bank conflicts | Warp instructions"
    " | Registers | Spilt bytes | Occupancy"
)
WGMMA_COLUMNS = (
    "Workload | By | Global MB | Bank conflicts | Warp instructions | Spilt bytes | Repairs | `HGMMA` a trip"
    " | Instructions a trip"
)
CONSUMER_WARPS = 8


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


def _main_loop(counts: Counts) -> float:
    """Instructions in one trip, for each warp that multiplies. A producer's loop is shared among those."""
    loop, fetching = shortest_loop(counts.sass, "HGMMA"), shortest_loop(counts.sass, "UTMALDG")
    return len(loop) + (0 if loop == fetching else len(fetching) / CONSUMER_WARPS)


def _wgmma_row(name: str, who: str, counts: Counts) -> str:
    from_ptxas = [counts.spills["sm_90a"], counts.repairs] if counts.spills else ["no ptxas"] * 2
    from_sass = ["no nvdisasm"] * 2
    if counts.sass:
        products = sum("HGMMA" in line for line in shortest_loop(counts.sass, "HGMMA"))
        from_sass = [str(products), f"{_main_loop(counts):.0f}"]
    simulated = (
        f"{counts.global_bytes / 1e6:.2f}",
        f"{counts.total('bank_conflicts'):,}",
        f"{counts.total('warp_instructions'):,}",
    )
    return _row(name, who, *simulated, *from_ptxas, *from_sass)


def _wgmma_targets(_workload: Workload, ours: Counts, peer: Counts | None) -> Iterator[tuple[str, str, str, bool]]:
    if ours.spills:
        yield (
            "spilt bytes, repairs",
            f"{ours.spills['sm_90a']}, {ours.repairs}",
            "0",
            not (ours.spills["sm_90a"] or ours.repairs),
        )
    if peer:
        moved = ours.global_bytes / peer.global_bytes
        yield "bytes over Triton's", f"{moved:.3f}", "at most 1", moved <= 1
    if peer and ours.sass:
        issued = _main_loop(ours) / _main_loop(peer)
        yield "main loop over Triton's", f"{issued:.3f}", "at most 1", issued <= 1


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
    parser.add_argument("--arch", choices=PEERS, default="sm_80")
    options = parser.parse_args()
    is_hopper = options.arch == "sm_90a"
    columns, row, targets = (
        (WGMMA_COLUMNS, _wgmma_row, _wgmma_targets) if is_hopper else (COUNT_COLUMNS, _count_row, _targets)
    )
    usual = sorted(path.stem for path in PEERS[options.arch].glob("*.ptx")) + ([] if is_hopper else [*MOST_LAUNCHES])
    workloads = select(options.only or usual)
    os.environ["PTXSIM_ARCH"] = "90" if is_hopper else "80"
    with Driver() as driver:
        if not driver.device_name().startswith("ptxsim"):
            raise ValueError(f"the counts need the simulator, but the driver is '{driver.device_name()}'")

    print(f"These are counts for {options.arch} from the simulator and ptxas, not timings.\n\n{_header(columns)}")
    verdicts = []
    for workload in workloads:
        with tempfile.TemporaryDirectory() as folder:
            subject = Subject(workload, Path(folder), options.arch)
            ours, peer = subject.count_fxc(options.fxc, options.flags.split()), subject.count_triton()
        print(row(workload.name, "fxc", ours), flush=True)
        if peer:
            print(row("", "Triton", peer), flush=True)
        for index, (*cells, is_met) in enumerate(targets(workload, ours, peer)):
            verdicts.append(_row("" if index else workload.name, *cells, "met" if is_met else "**missed**"))
    print(f"\n{_header('Workload | Figure | fxc | Target | Verdict')}", *verdicts, "", sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (ValueError, DriverError, WrongResult) as error:
        sys.exit(f"error: {error}")
