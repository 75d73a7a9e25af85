"""Runs a model on each CPU level that the default build ships: directly where this machine can, else under QEMU."""

import functools
import hashlib
import platform
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arrays import BFLOAT16, TYPES
from harness import ROOT, SANITIZED, TEST_CACHES, Model, execute, fxc, write_graph

ON_X86 = platform.machine() == "x86_64"
LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64", "armv8-a"] if ON_X86 else ["armv8-a"]
ARM_COMPILER = "aarch64-linux-gnu-gcc"
ARM_EMULATOR = ["qemu-aarch64", "-cpu", "cortex-a53", "-L", "/usr/aarch64-linux-gnu"]  # nothing newer than armv8-a
CLIENT = ["-O1", f"-I{ROOT}/runtime/include", ROOT / "test" / "end_to_end" / "clients" / "raw_files.c"]
TYPE_CODES = {"i": 0, "u": 1, "f": 2, BFLOAT16.kind: 4, "b": 6}  # DLPack's


@functools.cache
def obstacle(level):
    """Why the level cannot run here, or None."""
    if level == "armv8-a" and ON_X86:
        missing = [program for program in (ARM_EMULATOR[0], ARM_COMPILER) if not shutil.which(program)]
        if missing:
            return f"{level} needs {' and '.join(missing)}"
        return "the sanitizers do not run under QEMU" if SANITIZED else None
    with tempfile.TemporaryDirectory() as scratch:
        model = Model.compile(write_graph(Path(scratch), "outputs: [1]"), ["--cpu", level], ["cpu"])
        done = fxc("run", model.library, "--output", Path(scratch) / "out", status=None)
    assert done.returncode == 0 or "lacks" in done.stderr, done.stderr
    return f"this processor lacks {level}" if done.returncode else None


def write_raw(path, array):
    head = [TYPE_CODES[array.dtype.kind], 8 * array.itemsize, array.ndim, *array.shape]
    path.write_bytes(np.array(head, np.int64).tobytes() + array.tobytes())


def read_raw(path):
    contents = path.read_bytes()
    code, bits, rank = np.frombuffer(contents, np.int64, 3)
    (dtype,) = (t for t in TYPES.values() if (TYPE_CODES[t.kind], 8 * t.itemsize) == (code, bits))
    return np.frombuffer(contents[24 + 8 * rank :], dtype).reshape(np.frombuffer(contents, np.int64, rank, 24))


@dataclass
class ClientModel(Model):
    """Runs through clients/raw_files.c, since the fxc command cannot load it, or would not run it emulated."""

    command: list
    variant: str  # that the client must pick

    def run(self, input_sets, device="cpu", checking=False, flags=()):
        assert device == "cpu" and not flags
        with tempfile.TemporaryDirectory() as scratch:
            folders = [Path(scratch) / str(k) for k in range(len(input_sets))]
            for folder, inputs in zip(folders, input_sets, strict=True):
                folder.mkdir()
                for name, array in inputs.items():
                    write_raw(folder / name, np.asarray(array))
            done = execute(*self.command, *folders, env={"FXC_CHECK": int(checking)})
            assert done.stdout.splitlines()[0] == self.variant
            return [{path.stem: read_raw(path) for path in folder.glob("*.out")} for folder in folders]


def arm_objects(runtime):
    """The client and a stub's runtime as one object, which is compiled once for each state of their sources."""
    sources = [CLIENT[-1], *sorted(path for path in runtime.rglob("*") if path.is_file())]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    cached = TEST_CACHES / f"arm-client-{digest[:16]}.o"
    if not cached.exists():
        TEST_CACHES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=TEST_CACHES) as scratch:
            execute(ARM_COMPILER, "-r", *CLIENT, *runtime.glob("*.c"), "-o", Path(scratch) / "client.o")
            (Path(scratch) / "client.o").replace(cached)
    return cached


def compile_for(level, source, flags=()):
    """A model for the CPU alone."""
    if level != "armv8-a" or not ON_X86:
        return Model.compile(source, ["--cpu", level, *flags], ["cpu"])
    folder = source.parent / "arm"
    folder.mkdir(exist_ok=True)
    flags = ["--emit", "stub", "--target", "cpu", "--cpu", level, *flags]
    fxc("compile", source, "-o", folder / "model.c", *flags, env={"CC": ARM_COMPILER})
    objects = [*folder.glob("model.kernels.o"), arm_objects(folder / "fxc_runtime")]
    execute(ARM_COMPILER, "model.c", *objects, "-o", "client", "-lm", "-ldl", "-pthread", cwd=folder)
    return ClientModel(source, folder / "client", ("cpu",), [*ARM_EMULATOR, folder / "client"], level)
