"""Runs a model on each CPU level that the default build ships: directly where this machine can, else under QEMU.

QEMU has no AVX-512, so `compile_emulated` compiles such a level's LLVM IR for this machine instead, which tests its
schedules but not LLVM's choice of instructions.
"""

import functools
import hashlib
import platform
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arrays import BFLOAT16, TYPES
from harness import ROOT, RUNTIME, SANITIZED, TEST_CACHES, Model, execute, fxc, write_graph

ON_X86 = platform.machine() == "x86_64"
LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64", "armv8-a"] if ON_X86 else ["armv8-a"]
ARM_COMPILER = "aarch64-linux-gnu-gcc"
# Those that a model with integer products adds.
DOT_LEVELS = [*(["x86-64-v4-vnni"] if ON_X86 else []), "armv8-a-i8mm", "armv8-a-dotprod"]
ARM_PROCESSORS = {"armv8-a": "cortex-a53", "armv8-a-dotprod": "neoverse-n1", "armv8-a-i8mm": "max"}  # nothing newer
CLIENT = ["-O1", f"-I{ROOT}/runtime/include", ROOT / "test" / "end_to_end" / "clients" / "raw_files.c"]
TYPE_CODES = {"i": 0, "u": 1, "f": 2, BFLOAT16.kind: 4, "c": 5, "b": 6}  # DLPack's


@functools.cache
def obstacle(level):
    """Why the level cannot run here, or None."""
    if level in ARM_PROCESSORS and ON_X86:
        missing = [program for program in ("qemu-aarch64", ARM_COMPILER) if not shutil.which(program)]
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


def compile_for(level, source, flags=(), levels=None):
    """A model for the CPU alone. On Arm, it may have other `levels` too, among which it must pick this one."""
    if level not in ARM_PROCESSORS or not ON_X86:
        return Model.compile(source, ["--cpu", level, *flags], ["cpu"])
    folder = source.parent / "arm"
    folder.mkdir(exist_ok=True)
    flags = ["--emit", "stub", "--target", "cpu", "--cpu", levels or level, *flags]
    fxc("compile", source, "-o", folder / "model.c", *flags, env={"CC": ARM_COMPILER})
    objects = [*folder.glob("model.kernels.o"), arm_objects(folder / "fxc_runtime")]
    execute(ARM_COMPILER, "model.c", *objects, "-o", "client", "-lm", "-ldl", "-pthread", cwd=folder)
    command = ["qemu-aarch64", "-cpu", ARM_PROCESSORS[level], "-L", "/usr/aarch64-linux-gnu", folder / "client"]
    return ClientModel(source, folder / "client", ("cpu",), command, level)


# AVX-512's dot instructions, as Intel's manual defines them.
DOT_INSTRUCTIONS = """
#include <stdint.h>
#include <string.h>
#define LANES(type, name, from) type name[64 / sizeof(type)]; memcpy(name, from, 64)
void pmaddw_d_512(int32_t *out, void *x, void *y) {
    LANES(int16_t, a, x); LANES(int16_t, b, y);
    for (int k = 0; k < 16; k++) out[k] = (uint32_t)(a[2 * k] * b[2 * k]) + a[2 * k + 1] * b[2 * k + 1];
}
void pmaddubs_w_512(int16_t *out, void *x, void *y) {
    LANES(uint8_t, a, x); LANES(int8_t, b, y);
    for (int k = 0; k < 32; k++) {
        int sum = a[2 * k] * b[2 * k] + a[2 * k + 1] * b[2 * k + 1];
        out[k] = sum > 32767 ? 32767 : sum < -32768 ? -32768 : sum;
    }
}
void vpdpbusd_512(uint32_t *out, void *sums, void *x, void *y) {
    LANES(uint8_t, a, x); LANES(int8_t, b, y);
    memcpy(out, sums, 64);
    for (int k = 0; k < 64; k++) out[k / 4] += a[k] * b[k];
}
"""


def calling_c(declaration):
    """The definition of an intrinsic, which passes its vectors to C in memory."""
    result, name, types = declaration[1], declaration[2], declaration[3].split(", ")
    places, function = ", ".join(f"ptr %p{k}" for k in range(len(types))), name.replace(".", "_")
    return "\n".join(
        [
            f"define internal {result} @emulated.{name}({', '.join(f'{t} %v{k}' for k, t in enumerate(types))}) {{",
            *(f"%p{k} = alloca {t}\nstore {t} %v{k}, ptr %p{k}" for k, t in enumerate(types)),
            f"%out = alloca {result}\ncall void @{function}(ptr %out, {places})",
            f"%value = load {result}, ptr %out\nret {result} %value\n}}",
            f"declare void @{function}(ptr, {', '.join('ptr' for _ in types)})",
        ]
    )


def compile_emulated(level, source, flags=()):
    folder, flags = source.parent / "emulated", ["--target", "cpu", "--cpu", level, *flags]
    folder.mkdir()
    fxc("compile", source, "--emit", "stub", "-o", folder / "model.c", *flags)
    (folder / "model.c").write_text((folder / "model.c").read_text().replace(f'"{level}"', '"x86-64"'))
    (folder / "dots.c").write_text(DOT_INSTRUCTIONS)
    modules = re.split(r"(?=; ModuleID)", fxc("compile", source, "--emit", "llvm", "-o", "-", *flags).stdout)[1:]
    for k, module in enumerate(modules):
        defined = re.sub(r"declare (<.*?>) @llvm\.x86\.avx512\.([\w.]+)\((.*)\).*", calling_c, module)
        (folder / f"kernel_{k}.ll").write_text(defined.replace("@llvm.x86.avx512.", "@emulated."))
    execute("clang-22", "-c", "-fPIC", "-march=native", *folder.glob("*.ll"), cwd=folder)
    sources = ["model.c", "dots.c", *folder.glob("kernel_*.o"), RUNTIME]
    execute("cc", *CLIENT, *sources, "-o", "client", "-lm", "-ldl", "-pthread", cwd=folder)
    return ClientModel(source, folder / "client", ["cpu"], [folder / "client"], "x86-64")
