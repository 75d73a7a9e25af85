"""Libraries that this machine's tools link, in programs that are built and run as on a machine with glibc 2.28."""

import platform
import re
from dataclasses import dataclass
from pathlib import Path

import linked
import numpy as np
import pytest
from graphs import graph, node
from harness import BUILD, ROOT, execute, fxc, write_graph

# In a program without libpthread, the loader looks into libc first. It stops there if the library names libc.
OPENER = """
#include <dlfcn.h>
#include <stdio.h>
#include "fxc.h"
const FxcApi *fxc_entry(uint32_t version) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        fputs(dlerror(), stderr);
    return ((FxcEntry *)dlsym(library, "fxc_entry"))(version);
}
"""
# The model of clients/client.h.
COUNTER = graph(
    {"x": "f32[rows, 32]"},
    node("first", "linear", "x", "w"),
    node("hidden", "relu", "first"),
    node("second", "linear", "hidden", "w"),
    node("counted", "add_", "calls", 1),
    node(None, "add", "second", "calls"),
    symbols={"rows": {"min": 1, "max": 256, "typical": 64}},
    weights={"w": "f32[32, 32]", "calls": "f32[1]"},
)


@dataclass
class OldSystem:
    root: Path
    level: str
    compiler: list
    loader: list

    def command(self, program, *folders):
        return [
            *self.loader,
            "--inhibit-cache",
            "--library-path",
            ":".join(map(str, [self.root / "lib64", *folders])),
            program,
        ]


@pytest.fixture(params=[("x86_64", "x86-64"), ("aarch64", "armv8-a")], ids=lambda pair: pair[0], scope="module")
def old(request):
    machine, level = request.param
    root = BUILD / "old-glibc" / f"{machine}-conda-linux-gnu" / "sysroot"
    compiler = f"{machine}-linux-gnu-gcc"
    own_headers = execute(compiler, "-print-file-name=include").stdout.strip()
    flags = [f"--sysroot={root}", "-nostdinc", f"-isystem{own_headers}", f"-isystem{root}/usr/include"]
    flags += [f"-B{root}/usr/lib64", f"-L{root}/usr/lib64", f"-L{root}/lib64", f"-Wl,-rpath-link,{root}/lib64"]
    emulator = [] if machine == platform.machine() else [f"qemu-{machine}"]
    system = OldSystem(root, level, [compiler, *flags], [*emulator, next(root.glob("lib64/ld-linux*"))])
    assert "version 2.28" in execute(*system.command(root / "lib64" / "libc.so.6")).stdout
    return system


def test_each_old_version_is_the_one_that_glibc_2_28_has(old):
    table = (ROOT / "codegen" / "artifact" / "old_glibc.def").read_text()
    rows = re.findall(r"OLD\((\w+), (\d+), (\d+),([^)]*)\)", table)
    assert len(rows) == table.count("OLD(")
    for library, minor, patch, names in rows:
        path = next(old.root.glob(f"lib64/{library.lower()}.so.*"))
        symbols = re.findall(r" (\w+@@\S+)", execute("readelf", "--wide", "--dyn-syms", path).stdout)
        version = "17" if old.level == "armv8-a" and int(minor) < 17 else f"{minor}.{patch}".removesuffix(".0")
        assert {f"{name}@@GLIBC_2.{version}" for name in re.findall(r"\w+", names)} - set(symbols) == set()


@pytest.mark.parametrize("weights", ["embed", "external"])
def test_a_shared_library_is_linked_with_and_opened(old, tmp_path, weights):
    library = tmp_path / "m.so"
    linked.build(library, "--cpu", old.level, "--weights", weights)
    (tmp_path / "opener.c").write_text(OPENER)
    for words in [library], [tmp_path / "opener.c", f'-DLIBRARY="{library}"', "-ldl"]:
        linked.check(old.command(linked.compile_client(old.compiler, tmp_path / "client", *words)), old.level)


@pytest.mark.parametrize("weights", ["embed", "external"])
def test_a_static_library_is_linked(old, tmp_path, weights):
    linked.build(tmp_path / "m.a", "--cpu", old.level, "--weights", weights)
    words = ["-Dfxc_entry=fxc_entry_m", tmp_path / "m.a", *linked.LIBRARIES]
    linked.check(old.command(linked.compile_client(old.compiler, tmp_path / "client", *words)), old.level)


def test_the_cuda_driver_is_opened(old, tmp_path):
    sources = [
        path for part in ("ptx", "machine", "ops", "driver") for path in ROOT.glob(f"test/tools/ptxsim/{part}/*.c")
    ]
    flags = ["-std=c11", "-D_GNU_SOURCE", f"-I{ROOT}", "-shared", "-fPIC", "-fvisibility=hidden", "-Wl,-z,nodelete"]
    execute(*old.compiler, *flags, *sources, *linked.LIBRARIES, "-o", tmp_path / "libcuda.so.1")
    w = np.fromfunction(lambda i, k: (i * k + i) % 7 - 3, (32, 32), dtype=np.float32)
    source = write_graph(tmp_path, COUNTER, {"w": w, "calls": np.zeros(1, np.float32)})
    for name, rest in ("m.so", []), ("m.a", ["-Dfxc_entry=fxc_entry_m"]):
        fxc("compile", source, "-o", tmp_path / name, "--cpu", old.level)
        words = [tmp_path / name, *rest, *linked.LIBRARIES]
        client = linked.compile_client(old.compiler, tmp_path / "client", *words, source="host_buffers.c")
        execute(*old.command(client, tmp_path), "buffers", "cuda")
