"""Checks and times fxc on this machine's GPU, beside PyTorch if it is installed. Each result is saved at once, and the
same command resumes. Exits with 1 if a case failed, and otherwise with 3 if cases are left or a whole suite
was skipped."""

import argparse
import json
import os
import random
import signal
import sys
import time
from collections import Counter
from fnmatch import fnmatchcase
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from gpu_bundle.cases import select
from gpu_bundle.driver import Driver, DriverError, driver_folder
from gpu_bundle.isolation import Pool
from gpu_bundle.journal import Journal
from gpu_bundle.report import in_suite, print_timings, print_totals, workload_records
from gpu_bundle.setting import Record, Setting
from gpu_bundle.suites import SUITES, Suite

_FAILED, _UNFINISHED = 1, 3
_MOST_JOBS = 12  # each holds a CUDA context


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def _parser(bundle: Path) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="SUITE/PATTERN; or a pattern or a kind of part 1's workloads, such as matmul")
    add("--part", type=int, choices=(1, 2, 3, 4), action="append", help="by default all four, one after another")
    add("--results", type=Path, default=bundle / "results", help="the folder of results.jsonl and log.txt")
    add("--again", choices=("failed", "all"), help="also run these of the cases that have a result")
    add("--sample", type=_positive, help="take only so many cases of each suite")
    add("--timeout", type=float, default=270, help="seconds for a case; a part stops after twice as many")
    add("--jobs", type=_positive, default=min(_MOST_JOBS, len(os.sched_getaffinity(0))), help="untimed cases at once")
    add("--check-only", action="store_true", help="time nothing")
    add("--no-peers", action="store_true", help="leave PyTorch's timings out of part 1")
    add("--quick", action="store_true", help="take small samples, to try the script")
    add("--eager", choices=("cuda", "cpu"), default="cuda", help="where PyTorch's tensors live; cpu is for rehearsals")
    add("--variant", help="of the precompiled models, such as sm_80, in place of the best that the GPU runs")
    add("--json", type=Path, help="also write the results to this file, as one object")
    return parser


def _patterns(options: argparse.Namespace, packed: list[str]) -> dict[Suite, list[str]]:
    """The suites to run, each with the patterns of its cases."""
    patterns: dict[str, list[str]] = {suite.name: [] if options.only else ["*"] for suite in SUITES}
    for word in options.only:
        suite, slash, pattern = word.partition("/")
        if not slash:
            chosen = [workload for workload in select([word]) if workload.name in packed]
            if not chosen:
                raise ValueError(f"the bundle was packed without '{word}'")
            patterns["kernels"] += [workload.name for workload in chosen]
            patterns["peers"] += [workload.name for workload in chosen if workload.kind != "case"]
        elif suite in patterns:
            patterns[suite].append(pattern or "*")
        else:
            raise ValueError(f"there is no suite '{suite}'; there are: {', '.join(patterns)}")
    wanted = {
        suite: patterns[suite.name]
        for suite in SUITES
        if patterns[suite.name]
        and suite.part in (options.part or [suite.part])
        and not (options.check_only and suite.timed and suite.name != "kernels")
        and not (options.no_peers and suite.name == "peers")
    }
    if not wanted:
        raise ValueError("these options leave nothing to run")
    return wanted


class _Run:
    def __init__(self, setting: Setting, options: argparse.Namespace, journal: Journal) -> None:
        self._setting, self._options, self._journal = setting, options, journal
        self.records: dict[str, Record] = {}  # of the chosen cases
        self.left: dict[Suite, list[str]] = {}

    def _choose(self, suite: Suite, patterns: list[str], listing: Record) -> list[str]:
        """The cases that have still to run. Untimed ones are shuffled, so that a part of them is a fair sample."""
        if "names" not in listing:
            self._note(f"{suite.name}/", listing)
            return []
        matches = {
            pattern: {name for name in listing["names"] if name == pattern or fnmatchcase(name, pattern)}
            for pattern in patterns
        }
        if unmet := [pattern for pattern in patterns if not matches[pattern] and pattern != "*"]:
            self.records[f"{suite.name}/"] = {"problems": [f"no case matches '{unmet[0]}'"]}
        chosen = set().union(*matches.values())
        names = [name for name in listing["names"] if name in chosen]
        if not suite.timed:
            random.Random(0).shuffle(names)
        left = []
        for name in names[: self._options.sample]:
            known = self._journal.records.get(f"{suite.name}/{name}")
            if known is None or self._options.again == "all" or (self._options.again and known["problems"]):
                left.append(name)
            else:
                self.records[f"{suite.name}/{name}"] = known
        return left

    def _note(self, case: str, record: Record) -> None:
        self.records[case] = record
        self._journal.add(case, record)
        verdict = "failed" if record["problems"] else "skipped" if "skipped" in record else "passed"
        print(f"{verdict:7} {record['seconds']:6.1f} s  {case}", flush=True)

    def _run_suite(self, suite: Suite, patterns: list[str], last_start: float, deadline: float) -> None:
        jobs, log = 1 if suite.timed else self._options.jobs, self._options.results / "log.txt"
        with Pool(partial(suite.cases, self._setting), jobs, self._options.timeout, log) as pool:
            if suite not in self.left:
                if (listing := pool.listing(deadline)) is None:
                    return
                self.left[suite] = self._choose(suite, patterns, listing)
            for name, record in pool.run(self.left[suite], last_start, deadline):
                self._note(f"{suite.name}/{name}", record)
                self.left[suite].remove(name)

    def run_part(self, suites: dict[Suite, list[str]]) -> None:
        """Each suite gets an equal share of the time, and then of what the others have spared."""
        deadline = time.monotonic() + 2 * self._options.timeout
        while unfinished := [suite for suite in suites if self.left.get(suite) != []]:
            for done, suite in enumerate(unfinished):
                if (now := time.monotonic()) >= deadline:
                    return
                self._run_suite(suite, suites[suite], now + (deadline - now) / (len(unfinished) - done), deadline)


def _direct_workers(bundle: Path) -> None:
    """At the bundle's compiler and the machine's driver, whatever the user's own settings are."""
    for name in [name for name in os.environ if name.startswith(("FXC_", "PYTEST_"))]:
        del os.environ[name]
    os.environ.update(
        FXC_COMMAND=str(bundle / "build" / "fxc"),
        TEST_CUDA_DRIVER=str(driver_folder()),
        PYTEST_DISABLE_PLUGIN_AUTOLOAD="1",
    )
    # The machine may have no CUDA toolkit, but a PyTorch for CUDA comes with Triton.
    for triton in distributions(name="triton"):
        for libdevice in Path(str(triton.locate_file("triton"))).rglob("libdevice.10.bc"):
            os.environ["FXC_LIBDEVICE"] = str(libdevice)


def main(bundle: Path) -> int:
    options = _parser(bundle).parse_intermixed_args()
    manifest = json.loads((bundle / "manifest.json").read_text())
    try:
        wanted = _patterns(options, manifest["workloads"])
        with Driver() as driver:
            device, architecture = driver.device_name(), driver.architecture()
        choices = {name: getattr(options, name) for name in ("eager", "variant", "quick", "check_only")}
        conditions = {"build": manifest["build"], "contents": manifest["contents"], "device": device} | choices
        conditions["torch"] = next((each.version for each in distributions(name="torch")), None)
        options.results.mkdir(parents=True, exist_ok=True)
        journal = Journal(options.results / "results.jsonl", conditions)
    except (ValueError, DriverError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return _FAILED
    _direct_workers(bundle)

    print(f"{manifest['build']} on {device}, with PyTorch {conditions['torch']}; results in {options.results}")
    run = _Run(Setting(bundle, tuple(manifest["workloads"]), architecture, **choices), options, journal)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for part in dict.fromkeys(suite.part for suite in wanted):
            run.run_part({suite: patterns for suite, patterns in wanted.items() if suite.part == part})
    except KeyboardInterrupt:
        print("interrupted")

    if options.json:
        results = {"fxc_gpu_results": 1, **conditions, "workloads": workload_records(run.records), "cases": run.records}
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    print_timings(run.records)
    print_totals(
        run.records, [suite.name for suite in run.left], Counter({s.name: len(n) for s, n in run.left.items()})
    )
    if unfinished := [suite.name for suite in wanted if run.left.get(suite) != []]:
        print(f"unfinished: {', '.join(unfinished)}; the same command resumes")
    if any(record["problems"] for record in run.records.values()):
        return _FAILED
    is_untried = any(all("skipped" in record for record in in_suite(run.records, s.name).values()) for s in wanted)
    return _UNFINISHED if unfinished or is_untried else 0
