"""Compiles the workloads, and packs them with the script that checks and times them."""

import argparse
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gpu_bundle.cases import select
from gpu_bundle.graph import Workload

HERE = Path(__file__).resolve().parent
SIZE_LIMIT = 50_000_000
SCRIPT = '''#!/usr/bin/env python3
"""Checks and times fxc's models on this machine's GPU; --help says more."""

from pathlib import Path

from gpu_bundle.main import main

if __name__ == "__main__":  # each workload's process imports this file
    raise SystemExit(main(Path(__file__).resolve().parent))
'''


def compile_workload(fxc: Path, workload: Workload, folder: Path, flags: list[str]) -> Path:
    """Writes NAME.graph with its weights, and NAME.so without them."""
    library = folder / f"{workload.name}.so"
    words = [fxc, "compile", workload.write(folder), "-o", library, "--target", "cuda", "--weights", "external"]
    if subprocess.run([*map(str, words), *flags, *["--tf32"] * workload.tf32]).returncode:
        sys.exit(f"error: cannot compile the workload {workload.name}")
    return library


def fill(bundle: Path, fxc: Path, workloads: list[Workload], flags: list[str]) -> None:
    """Other flags come beside the default build, which is what most users run."""
    builds = {bundle / "models": flags} | ({bundle / "models" / "default": []} if flags else {})
    for folder, words in builds.items():
        folder.mkdir(parents=True)
        for workload in workloads:
            with tempfile.TemporaryDirectory() as scratch:
                library = compile_workload(fxc, workload, Path(scratch), words)
                for path in (library, library.with_suffix(".graph")):
                    shutil.copy(path, folder)
    unwanted = shutil.ignore_patterns("__pycache__", "*.mk", "test_*", "pack.py")
    shutil.copytree(HERE, bundle / "gpu_bundle", ignore=unwanted)
    shutil.copytree(HERE.parents[2] / "runtime" / "python" / "fxc", bundle / "fxc", ignore=unwanted)
    for name in ("arrays.py", "graphs.py", "references.py"):
        shutil.copy(HERE.parents[1] / "support" / name, bundle)
    (bundle / "run.py").write_text(SCRIPT)
    (bundle / "run.py").chmod(0o755)
    version = subprocess.check_output([fxc, "--version"], text=True).splitlines()[0]
    manifest = {"fxc_gpu_bundle": 1, "build": " ".join([version, *flags]), "workloads": [w.name for w in workloads]}
    (bundle / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fxc", type=Path)
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    parser.add_argument("only", nargs="*", help="patterns of names, or kinds, of the workloads to pack")
    parser.add_argument("--flags", default="", help="for fxc compile")
    options = parser.parse_args()
    try:
        workloads = select(options.only)
    except ValueError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory(dir=options.archive.parent) as scratch:
        bundle, archive = Path(scratch) / "fxc-gpu-bundle", Path(scratch) / "archive"
        fill(bundle, options.fxc.resolve(), workloads, options.flags.split())
        with tarfile.open(archive, "w:xz", preset=2) as packed:
            packed.add(bundle, bundle.name)
        size = archive.stat().st_size
        if size >= SIZE_LIMIT:
            sys.exit(f"error: the bundle takes {size} bytes, and must stay under {SIZE_LIMIT}")
        archive.replace(options.archive)
    print(f"{options.archive}: {len(workloads)} models, {size / 1e6:.1f} MB; unpack it and run fxc-gpu-bundle/run.py")


if __name__ == "__main__":
    main()
