"""The bundle's own workloads: checked and timed, timed in PyTorch, and tuned."""

import json
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import fxc
from fxc._command import run as run_fxc

from gpu_bundle.cases import select
from gpu_bundle.checks import compare_variants, find_problem
from gpu_bundle.driver import Driver, DriverError
from gpu_bundle.graph import Workload
from gpu_bundle.runner import Runner
from gpu_bundle.setting import Cases, Record, Setting
from gpu_bundle.timing import Effort, time_fxc

_VARIANTS, _REPEATS = ("sm_80", "sm_90a"), 1000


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


def _compare_variants(workload: Workload, setting: Setting) -> Record:
    record: Record = {"problems": [], "compared": [], "not_compared": []}
    for form in ("ptx", "cubin"):
        library = setting.bundle / "models" / form / f"{workload.name}.so"
        try:
            with Driver() as driver, ExitStack() as stack:
                can_run = library.exists() and not (form == "cubin" and driver.device_name().startswith("ptxsim"))
                record["compared" if can_run else "not_compared"].append(form)
                if can_run:
                    runners = [
                        stack.enter_context(closing(Runner(driver, library, workload, name))) for name in _VARIANTS
                    ]
                    problems = compare_variants(runners, 1 if setting.quick else _REPEATS)
                    record["problems"] += [f"as {form}, {problem}" for problem in problems]
        except (fxc.Error, DriverError) as error:
            record["problems"].append(f"as {form}, {error}")
    return record


def _run_builds(workload: Workload, setting: Setting) -> Record:
    models, effort = setting.bundle / "models", None if setting.check_only else setting.effort
    record = _run_library(workload, models / f"{workload.name}.so", setting.variant, effort)
    if (models / "default").exists():
        default = record["default"] = _run_library(workload, models / "default" / f"{workload.name}.so", None, effort)
        record["problems"] += [f"in the default build, {problem}" for problem in default.pop("problems")]
        if "fxc" in default:
            record["fxc_default"] = default["fxc"]
    if workload.compares_variants and setting.architecture == "sm_90a":
        compared = _compare_variants(workload, setting)
        record |= compared | {"problems": record["problems"] + compared["problems"]}
    return record


def _run_peers(workload: Workload, setting: Setting) -> Record:
    from gpu_bundle.peers import measurements

    record: Record = {"problems": []}
    library = setting.bundle / "models" / f"{workload.name}.so"
    for column, measure in measurements(workload, library, setting.effort, setting.eager):
        try:
            record[column] = measure()
        except Exception as error:  # whatever PyTorch raises, the other figures are still worth having
            record["problems"].append(f"{column}: {type(error).__name__}: {error}")
    return record


def _tune(workload: Workload, setting: Setting) -> Record:
    """The tuned build is checked, and both are timed apart from the search, whose best time is a lucky one."""
    with tempfile.TemporaryDirectory() as scratch:
        source, tuning = workload.write(Path(scratch)), Path(scratch, "tuning.json")
        length = "--runs=1" if setting.quick else "--seconds=0.1"
        run_fxc("tune", str(source), f"--arch={setting.architecture}", f"--output={tuning}", length)
        record: Record = {"problems": [], "tuning": json.loads(tuning.read_text())}
        for column, flags in {"untuned": [], "tuned": [f"--tuning={tuning}"]}.items():
            library = Path(scratch, f"{column}.so")
            fxc.compile(source, library, target="cuda", arch=setting.architecture, flags=flags)
            run = _run_library(workload, library, None, setting.effort)
            record["problems"] += [f"{column}, {problem}" for problem in run["problems"]]
            record |= {column: run["fxc"]} if "fxc" in run else {}
    return record


def _timed(setting: Setting) -> list[Workload]:
    return [workload for workload in select(list(setting.workloads)) if workload.kind != "case"]


def kernels(setting: Setting) -> Cases:
    return {workload.name: partial(_run_builds, workload, setting) for workload in select(list(setting.workloads))}


def peers(setting: Setting) -> Cases:
    setting.start_torch()
    return {workload.name: partial(_run_peers, workload, setting) for workload in _timed(setting)}


def tune(setting: Setting) -> Cases:
    return {workload.name: partial(_tune, workload, setting) for workload in _timed(setting)}
