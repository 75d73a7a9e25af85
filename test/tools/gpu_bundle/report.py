"""Prints the results. Output may be cut to its end, so the totals come last."""

from collections import Counter
from collections.abc import Iterable

from gpu_bundle.cases import select
from gpu_bundle.graph import Workload
from gpu_bundle.setting import Record

_COLUMNS = """fxc fxc_default eager flash cudnn efficient inductor copy copy_kernel fxc_called fxc_load_called
    eager_called inductor_called"""
# By kind of workload: the peer's columns, of which the fastest counts; its name; and the least share of its speed
# that fxc should reach.
_TARGETS = {
    "memory": (("copy", "copy_kernel"), "a copy", 0.9),
    "matmul": (("eager",), "cuBLAS", 0.9),
    "attention": (("eager", "flash", "cudnn", "efficient"), "PyTorch's best attention", 0.9),
    "model": (("inductor",), "Inductor", 1.1),
}
_MOST_FAILURES = 20


def in_suite(records: dict[str, Record], suite: str) -> dict[str, Record]:
    return {case.partition("/")[2]: record for case, record in records.items() if case.startswith(f"{suite}/")}


def workload_records(records: dict[str, Record]) -> dict[str, Record]:
    """Each precompiled workload's record, with its peers' figures."""
    peers = in_suite(records, "peers")
    return {
        name: peers.get(name, {}) | record | {"problems": record["problems"] + peers.get(name, {}).get("problems", [])}
        for name, record in in_suite(records, "kernels").items()
    }


def _figures(record: Record, columns: Iterable[str]) -> str:
    return ", ".join(f"{column} {record[column]:.1f}" for column in columns if column in record)


def _print_workload(workload: Workload, record: Record) -> None:
    print(f"{workload.name}: {_figures(record, _COLUMNS.split())}")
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
    print("    " + "; ".join(notes))


def print_timings(records: dict[str, Record]) -> None:
    if timed := {name: record for name, record in workload_records(records).items() if "fxc" in record}:
        print("\nMicroseconds a call, replayed in one CUDA graph or, with _called, made one by one from Python")
        for workload in select(list(timed)):
            _print_workload(workload, timed[workload.name])
    rows: dict[str, Record] = {}
    for case, record in records.items():
        model, _, contender = case.rpartition(".")
        for figure in (key for key in record if key.endswith("_us")):
            rows.setdefault(f"{model}, a {figure.removesuffix('_us')}", {})[contender] = record[figure]
        if "tuned" in record:
            rows[case] = {column: record[column] for column in ("untuned", "tuned") if column in record}
    if rows:
        print("\nMicroseconds")
    for label, row in rows.items():
        print(f"{label}: {_figures(row, row)}")


def print_totals(records: dict[str, Record], suites: Iterable[str], left: Counter[str]) -> None:
    failed = [case for case, record in records.items() if record["problems"]]
    print()
    for case in failed[:_MOST_FAILURES]:
        print(f"failed: {case}: {' '.join('; '.join(records[case]['problems']).split())[:300]}")
    if any(record.get("not_compared") for record in records.values()):
        print("sm_90a was not compared as a cubin, which needs a real GPU, and ptxas where the bundle is packed")
    for suite in suites:
        own = in_suite(records, suite).values()
        failures = sum(bool(record["problems"]) for record in own)
        reasons = Counter(record["skipped"] for record in own if "skipped" in record)
        passed = len(own) - failures - reasons.total()
        print(f"{suite:11} {passed} passed, {failures} failed, {reasons.total()} skipped, {left[suite]} left")
        for reason, count in reasons.most_common():
            print(f"{'':11} {count} skipped: {reason}")
