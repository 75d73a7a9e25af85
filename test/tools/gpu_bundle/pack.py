"""Compiles the workloads, and packs them with the compiler, the Python package, the tests and their script."""

import argparse
import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gpu_bundle.cases import select
from gpu_bundle.graph import Workload

ROOT = Path(__file__).resolve().parents[3]
# Each keeps its place, and the compiler is build/fxc, so that the tests find what they find in a checkout.
CARRIED = """runtime docs/examples docs/reference test/conftest.py test/pytest.ini test/support test/end_to_end
    test/differential test/fixtures test/tools/gpu_bundle test/tools/bench/cpu/workloads.py
    test/tools/ptxsim/driver/api.h test/tools/ptxsim/driver/status.h""".split()
SIZE_LIMIT = 50_000_000
SCRIPT = '''#!/usr/bin/env python3
"""Checks and times fxc on this machine's GPU; --help says more."""

import sys
from pathlib import Path

if __name__ == "__main__":  # each worker imports this file, and inherits the path
    bundle = Path(__file__).resolve().parent
    folders = ("runtime/python", "test/support", "test/tools", "test/differential", "packages")
    sys.path[:1] = [str(bundle / folder) for folder in folders]
    from gpu_bundle.main import main

    raise SystemExit(main(bundle))
'''


def compile_workload(fxc: Path, workload: Workload, folder: Path, flags: list[str]) -> Path:
    """Writes NAME.graph with its weights, and NAME.so without them."""
    library = folder / f"{workload.name}.so"
    words = [fxc, "compile", workload.write(folder), "-o", library, "--target", "cuda", "--weights", "external"]
    if subprocess.run([*map(str, words), *flags, *["--tf32"] * workload.tf32]).returncode:
        sys.exit(f"error: cannot compile the workload {workload.name}")
    return library


def _precompile(models: Path, fxc: Path, workloads: list[Workload], flags: list[str]) -> None:
    """Other flags come beside the default build, which is what most users run."""
    compared = [workload for workload in workloads if workload.compares_variants]
    builds = {models: (flags, workloads), models / "ptx": (["--arch=sm_90a"], compared)}
    if flags:
        builds[models / "default"] = [], workloads
    if shutil.which("ptxas"):
        builds[models / "cubin"] = ["--arch=sm_90a", "--cubin"], compared
    for folder, (words, chosen) in builds.items():
        folder.mkdir(parents=True)
        for workload in chosen:
            with tempfile.TemporaryDirectory() as scratch:
                library = compile_workload(fxc, workload, Path(scratch), words)
                for path in (library, library.with_suffix(".graph")):
                    shutil.copy(path, folder)
    # The runtime takes the PTX if the driver refuses a cubin, which would pass for a test of the cubin.
    for library in (models / "cubin").glob("*.so"):
        library.write_bytes(library.read_bytes().replace(b".address_size 64", b".address_size 00"))


def _carry(source: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, place, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, place)


def fill(bundle: Path, fxc: Path, workloads: list[Workload], flags: list[str], extras: list[list[str]]) -> None:
    _precompile(bundle / "models", fxc, workloads, flags)
    for source, place in [(fxc, "build/fxc"), *((ROOT / path, path) for path in CARRIED), *extras]:
        _carry(Path(source), bundle / place)
    (bundle / "run.py").write_text(SCRIPT)
    (bundle / "run.py").chmod(0o755)
    contents = hashlib.sha256()  # results of another bundle must not count as this one's
    for path in sorted(filter(Path.is_file, bundle.rglob("*"))):
        contents.update(path.read_bytes())
    version = subprocess.check_output([fxc, "--version"], text=True).splitlines()[0]
    manifest = {"fxc_gpu_bundle": 1, "build": " ".join([version, *flags]), "contents": contents.hexdigest()[:16]}
    manifest["workloads"] = [workload.name for workload in workloads]
    (bundle / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fxc", type=Path)
    parser.add_argument("archive", type=Path, help="the .tar.xz to write")
    parser.add_argument("only", nargs="*", help="patterns of names, or kinds, of the workloads to pack")
    parser.add_argument("--flags", default="", help="for fxc compile")
    parser.add_argument(
        "--add", nargs=2, action="append", default=[], metavar=("PATH", "PLACE"), help="also carry this"
    )
    options = parser.parse_args()
    try:
        workloads = select(options.only)
    except ValueError as error:
        parser.error(str(error))
    with tempfile.TemporaryDirectory(dir=options.archive.parent) as scratch:
        bundle, archive = Path(scratch) / "fxc-gpu-bundle", Path(scratch) / "archive"
        fill(bundle, options.fxc.resolve(), workloads, options.flags.split(), options.add)
        with tarfile.open(archive, "w:xz", preset=2) as packed:
            packed.add(bundle, bundle.name)
        size = archive.stat().st_size
        if size >= SIZE_LIMIT:
            sys.exit(f"error: the bundle takes {size} bytes, and must stay under {SIZE_LIMIT}")
        archive.replace(options.archive)
    print(f"{options.archive}: {len(workloads)} models, {size / 1e6:.1f} MB; unpack it and run fxc-gpu-bundle/run.py")


if __name__ == "__main__":
    main()
