#!/usr/bin/env python3
"""Exports every architecture of timm, torchvision and transformers at a small size, and compares fxc with eager
PyTorch. Each outcome is kept in the cache, so a run resumes where the last one stopped."""

import argparse
import importlib
import json
import os
import sys
from collections import Counter
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

# Before the libraries load. Threads would not survive a fork.
os.environ.update(HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")

from zoo.comparing import compare, compiler_digest  # noqa: E402
from zoo.exporting import export_apart, warm_up  # noqa: E402

LIBRARIES = ("timm", "torchvision", "transformers")
LEAST_SHARE = 0.97  # of the archives, that must be right
STATUSES = ("right", "wrong", "failed", "refused", "exported", "mistraced", "unexportable", "unbuilt")


def recorded(path: Path) -> dict[str, Any]:
    return json.loads(path.read_text()) if path.exists() else {}


def record(path: Path, outcome: dict[str, Any]) -> None:
    path.with_suffix(".new").write_text(json.dumps(outcome))
    path.with_suffix(".new").replace(path)
    print(f"{path.parent.name}: {outcome['status']} {' '.join(outcome.get('reason', '').split())[:200]}", flush=True)


def is_chosen(name: str, options: argparse.Namespace) -> bool:
    return any(fnmatch(name, pattern) for pattern in options.names)


def is_due(path: Path, options: argparse.Namespace) -> bool:
    return not path.exists() or recorded(path)["status"] in options.again


def export_all(options: argparse.Namespace) -> None:
    libraries = [name for name in LIBRARIES if any(fnmatch(name, p.split(".")[0]) for p in options.names)]
    modules = {library: importlib.import_module(f"zoo.of_{library}") for library in libraries}
    warm_up(options.cache)
    for library, module in modules.items():
        for name in module.names():
            folder = options.cache / f"{library}.{name}"
            if is_chosen(folder.name, options) and is_due(folder / "export.json", options):
                folder.mkdir(exist_ok=True)
                for stale in folder.iterdir():
                    stale.unlink()
                record(folder / "export.json", export_apart(module.makers(name), folder) | {"version": module.VERSION})


def folders(options: argparse.Namespace) -> list[Path]:
    return [path.parent for path in sorted(options.cache.glob("*/export.json")) if is_chosen(path.parent.name, options)]


def compare_all(options: argparse.Namespace) -> None:
    compiler = compiler_digest()
    for folder in folders(options):
        path = folder / f"{options.device}.json"
        is_stale = recorded(path).get("compiler") != compiler
        if recorded(folder / "export.json").get("status") == "exported" and (is_stale or is_due(path, options)):
            record(path, compare(folder, options.device) | {"compiler": compiler})


def report(options: argparse.Namespace) -> int:
    counts: dict[str, Counter[str]] = {}
    for folder in folders(options):
        outcome = recorded(folder / "export.json") | recorded(folder / f"{options.device}.json")
        for row in (f"{folder.name.split('.')[0]} {outcome['version']}", "~all"):
            counts.setdefault(row, Counter())[outcome["status"]] += 1
        if outcome["status"] in ("wrong", "failed", "refused", "mistraced"):
            print(f"{folder.name}: {outcome['status']}: {' '.join(outcome['reason'].split())[:300]}")
    print(f"{'':20}", *(f"{status:>12}" for status in STATUSES))
    for row, count in sorted(counts.items()):
        print(f"{row.lstrip('~'):20}", *(f"{count[status]:12}" for status in STATUSES))
    total = counts.get("~all", Counter())
    return int(
        total["wrong"] + total["failed"] > 0 or total["right"] < LEAST_SHARE * max(1, total["right"] + total["refused"])
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns such as 'timm.*' or transformers.bert")
    parser.add_argument("--cache", type=Path, required=True, help="the folder for archives and outcomes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda is the simulator")
    parser.add_argument("--only", choices=["export", "compare", "report"], help="one step of the three")
    parser.add_argument(
        "--again", action="append", default=[], choices=STATUSES, help="repeats those with this outcome"
    )
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    if options.only in (None, "export"):
        export_all(options)
    if options.only in (None, "compare"):
        compare_all(options)
    return report(options) if options.only in (None, "report") else 0


if __name__ == "__main__":
    sys.exit(main())
