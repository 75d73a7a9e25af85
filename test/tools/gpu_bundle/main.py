"""Checks fxc's precompiled models on this machine's GPU, and times them beside PyTorch if it is installed.

Needs the NVIDIA driver, and Python 3.11 with NumPy. Exits with 1 if a result is wrong or a measurement fails."""

import argparse
import importlib.util
import json
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import fxc

from gpu_bundle.cases import select
from gpu_bundle.checks import find_problem
from gpu_bundle.driver import Driver, DriverError
from gpu_bundle.graph import Workload
from gpu_bundle.isolation import Record, in_own_process
from gpu_bundle.runner import Runner
from gpu_bundle.timing import Effort, time_fxc

_COLUMNS = (
    "fxc",
    "fxc_default",
    "eager",
    "inductor",
    "copy",
    "copy_kernel",
    "fxc_called",
    "fxc_load_called",
    "eager_called",
    "inductor_called",
)
# By kind of workload: the peer's columns, of which the fastest counts; its name; and the least share of its speed
# that fxc should reach.
_TARGETS = {
    "memory": (("copy", "copy_kernel"), "a copy", 0.85),
    "matmul": (("eager",), "cuBLAS", 0.6),
    "model": (("inductor",), "Inductor", 1),
}


def _run_library(workload: Workload, library: Path, variant: str | None, effort: Effort | None) -> Record:
    record: Record = {"problems": []}
    try:
        with Driver() as driver, closing(Runner(driver, library, workload, variant)) as runner:
            record |= {"variant": runner.variant, "launches": runner.description["launches"]}
            if problem := find_problem(runner, every_way=workload.kind == "case" or effort is not None):
                record["problems"].append(problem)
            elif workload.kind != "case" and effort:
                record |= time_fxc(runner, effort)
    except (fxc.Error, DriverError, OSError) as error:
        record["problems"].append(str(error))
    return record


def _run_builds(workload: Workload, models: Path, options: argparse.Namespace, effort: Effort | None) -> Record:
    def run(folder: Path, variant: str | None) -> Record:
        work = partial(_run_library, workload, folder / f"{workload.name}.so", variant, effort)
        return in_own_process(work, options.timeout)

    record = run(models, options.variant)
    if (models / "default").exists():
        default = record["default"] = run(models / "default", None)
        record["problems"] += [f"in the default build, {problem}" for problem in default.pop("problems")]
        if "fxc" in default:
            record["fxc_default"] = default["fxc"]
    return record


def _why_no_peers() -> str | None:
    if not importlib.util.find_spec("torch"):
        return "PyTorch is not installed"
    import torch

    if torch.__version__ < "2.11":  # PyTorch's version type compares numbers
        return f"PyTorch {torch.__version__} is older than 2.11"
    return None if torch.cuda.is_available() else f"PyTorch {torch.__version__} sees no GPU"


def _run_peers(workload: Workload, library: Path, sets: int, effort: Effort) -> Record:
    from gpu_bundle.peers import measurements

    record: Record = {"problems": []}
    for column, measure in measurements(workload, library, sets, effort):
        try:
            record[column] = measure()
        except Exception as error:  # whatever PyTorch raises, the other figures are still worth having
            record["problems"].append(f"{column}: {type(error).__name__}: {error}")
    return record


def _print_timing(workload: Workload, record: Record) -> None:
    print(f"{workload.name}: " + ", ".join(f"{column} {record[column]:.1f}" for column in _COLUMNS if column in record))
    notes = [f"{record['launches']} launches"]
    if workload.flops:
        notes.append(f"{workload.flops / record['fxc'] / 1e6:.1f} TFLOP/s")
    if workload.kind == "memory":
        notes.append(f"{record['bytes'] / record['fxc'] / 1e3:.0f} GB/s")
    columns, peer, least = _TARGETS.get(workload.kind, ((), "", 0))
    if times := [record[column] for column in columns if column in record]:
        share = min(times) / record["fxc"]
        notes.append(
            f"{share:.0%} of the speed of {peer} (target {least:.0%}: {'met' if share >= least else 'missed'})"
        )
    print("    " + "; ".join(notes + record["problems"]), flush=True)


def main(folder: Path) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="patterns of names, or kinds: case, matmul, attention, memory, model")
    parser.add_argument("--check-only", action="store_true", help="time nothing, as suits the simulator")
    parser.add_argument("--no-peers", action="store_true", help="leave PyTorch out")
    parser.add_argument("--quick", action="store_true", help="take one short sample, to try the script")
    parser.add_argument("--variant", help="such as sm_80, in place of the best that the GPU runs")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each workload's process")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    manifest = json.loads((folder / "manifest.json").read_text())
    try:
        workloads = select(options.only or manifest["workloads"])
        with Driver() as driver:
            device = driver.device_name()
    except (ValueError, DriverError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1

    effort = Effort(1, 1, 1) if options.quick else Effort()
    records: dict[str, Record] = {}

    def save() -> None:
        if options.json:
            results = {"fxc_gpu_results": 1, "device": device, "build": manifest["build"], "workloads": records}
            options.json.write_text(json.dumps(results, indent=1) + "\n")

    print(f"{manifest['build']} on {device}")
    for workload in workloads:
        record = records[workload.name] = _run_builds(
            workload, folder / "models", options, None if options.check_only else effort
        )
        print(f"{workload.name:24} {'; '.join(record['problems']) or 'right'}", flush=True)
        save()

    timed = [workload for workload in workloads if "fxc" in records[workload.name]]
    if timed:
        absence = "--no-peers was given" if options.no_peers else _why_no_peers()
        print(f"\nMicroseconds a call on {device}" + (f", without peers: {absence}" if absence else ""))
        print("A figure is for calls replayed in one CUDA graph or, with _called, made one by one from Python.")
        for workload in timed:
            record, library = records[workload.name], folder / "models" / f"{workload.name}.so"
            if not absence:
                work = partial(_run_peers, workload, library, effort.sets(record["bytes"]), effort)
                peers = in_own_process(work, options.timeout)
                record |= peers | {"problems": record["problems"] + peers["problems"]}
            _print_timing(workload, record)
            save()

    failed = [name for name, record in records.items() if record["problems"]]
    print(f"\n{len(records) - len(failed)} of {len(records)} pass" + "".join(f"\nfailed: {name}" for name in failed))
    return 1 if failed else 0
