"""Libraries for an old glibc, static ones, and those for another architecture. test/install/check_old_glibc.py runs
them against the real glibc 2.28."""

import shutil
import sys

import linked
import numpy as np
import pytest
from graphs import graph, node
from harness import FXC, PYTHON_PATH, SANITIZED, execute, fxc, write_graph
from levels import ARM_COMPILER, ARM_PROCESSORS, ON_X86, obstacle

LEVEL = "x86-64" if ON_X86 else "armv8-a"
CC = ["cc", *["-fsanitize=address,undefined"] * SANITIZED]
SCALE = graph({"x": "f32[3]"}, node(None, "mul", "x", "w"), weights={"w": "f32[3]"})
not_sanitized = pytest.mark.skipif(SANITIZED, reason="the sanitizers need this machine's glibc")
crosses = pytest.mark.skipif(not ON_X86 or not shutil.which(ARM_COMPILER), reason=f"needs x86-64 and {ARM_COMPILER}")


@pytest.fixture
def scale(tmp_path):
    return write_graph(tmp_path, SCALE, {"w": np.float32([1, 2, 3])})


def under_qemu(level, program):
    return ["qemu-aarch64", "-cpu", ARM_PROCESSORS[level], "-L", "/usr/aarch64-linux-gnu", program]


# ---- An old glibc ----


@not_sanitized
def test_a_library_asks_only_for_what_glibc_2_28_has(tmp_path):
    """Every library has the whole runtime. If a new call fails this, give it a row in codegen/artifact/old_glibc.def;
    or, if glibc 2.28 lacks the function, do without it."""
    assert linked.build(tmp_path / "m.so", "--cpu", LEVEL).stderr == ""
    assert linked.too_new_for_glibc_2_28(tmp_path / "m.so") == []
    linked.check([linked.compile_client(CC, tmp_path / "client", tmp_path / "m.so")], LEVEL)


@not_sanitized
def test_a_size_takes_its_maths_from_the_old_libm(tmp_path):
    source = write_graph(tmp_path, graph({"x": "f32[n]"}, "neg x", guards=["'n ** 0.3 < 9.5'"]))
    fxc("compile", source, "-o", tmp_path / "m.so", "--target", "cpu")
    assert " pow@GLIBC" in execute("nm", "--dynamic", tmp_path / "m.so").stdout
    assert linked.too_new_for_glibc_2_28(tmp_path / "m.so") == []


@not_sanitized
@pytest.mark.parametrize("linker", ["lld", "gold"])
def test_other_linkers_take_the_old_versions(scale, tmp_path, linker):
    if not shutil.which(f"ld.{linker}"):
        pytest.skip(f"needs ld.{linker}")
    fxc("compile", scale, "-o", tmp_path / "m.so", "--weights", "external", env={"CC": f"cc -fuse-ld={linker}"})
    assert linked.too_new_for_glibc_2_28(tmp_path / "m.so") == []


@not_sanitized
def test_link_time_optimisation_in_cc_does_not_raise_the_version(scale, tmp_path):
    fxc("compile", scale, "-o", tmp_path / "m.so", env={"CC": "cc -flto"})
    assert linked.too_new_for_glibc_2_28(tmp_path / "m.so") == []


@not_sanitized
def test_a_newer_call_in_a_custom_op_is_named(tmp_path):
    (tmp_path / "length.c").write_text(
        "#include <fxc_op.h>\nint gettid(void);\nint length(const FxcOpCall *call) { return !gettid(); }"
    )
    (tmp_path / "ops.yaml").write_text(linked.OPS)
    source = write_graph(tmp_path, graph({"x": "f64[2]"}, {"target": "demo.length", "args": ["x"]}))
    done = fxc("compile", source, "-o", tmp_path / "m.so", "--ops", tmp_path / "ops.yaml", "--target", "cpu")
    assert "the call of gettid needs glibc 2.30" in done.stderr


# ---- Static libraries ----


def test_static_libraries_with_the_same_symbols_link_into_one_program(tmp_path):
    linked.build(tmp_path / "one.a", "--cpu", LEVEL)
    linked.build(tmp_path / "two.a", "--cpu", LEVEL, "--weights", "external", factor=2)
    (tmp_path / "choose.c").write_text("""
        #include <stdlib.h>
        #include "one.h"
        #include "two.h"
        int factor, length, embedded_weights, fxc_run;
        const FxcApi *fxc_entry(uint32_t version) { return (getenv("TWO") ? fxc_entry_two : fxc_entry_one)(version); }
    """)
    inputs = [tmp_path / name for name in ("choose.c", "one.a", "two.a")]
    program = linked.compile_client(CC, tmp_path / "program", *inputs, "-Wl,--fatal-warnings", *linked.LIBRARIES)
    for path in inputs:
        path.unlink()
    linked.check([program], LEVEL)
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "link").symlink_to(program)
    linked.check(["env", "TWO=1", tmp_path / "bin" / "link"], LEVEL, factor=2)
    (tmp_path / "two.a.weights").rename(tmp_path / "program.weights")
    assert "two.a.weights: cannot read the weights" in execute(program, env={"TWO": 1}, status=1).stderr


def test_a_static_library_is_what_ar_would_write(scale, tmp_path):
    fxc("compile", scale, "-o", tmp_path / "m.a")
    shutil.copy(tmp_path / "m.a", tmp_path / "first.a")
    fxc("compile", scale, "-o", tmp_path / "m.a")
    assert (tmp_path / "m.a").read_bytes() == (tmp_path / "first.a").read_bytes()
    assert execute("ar", "t", tmp_path / "m.a").stdout.split() == ["model.o", "weights.o"]
    listed = execute("nm", "--extern-only", "--defined-only", "--format=just-symbols", tmp_path / "m.a").stdout.split()
    assert [name for name in listed if not name.endswith(".fxc.m")] == ["fxc_entry_m"]
    assert "a static library cannot be loaded" in fxc("inspect", tmp_path / "m.a", status=1).stderr


# ---- Another architecture ----


@crosses
def test_one_command_cross_compiles(tmp_path):
    for name in "m.so", "m.a":
        linked.build(tmp_path / name, "--cpu", linked.ARM_LEVELS, env={"CC": "cc"})
    assert linked.too_new_for_glibc_2_28(tmp_path / "m.so") == []
    assert "is for AArch64, and this machine is x86-64" in fxc("inspect", tmp_path / "m.so", status=1).stderr
    if obstacle("armv8-a"):
        pytest.skip(obstacle("armv8-a"))
    shared = linked.compile_client([ARM_COMPILER], tmp_path / "shared", tmp_path / "m.so")
    linked.check(under_qemu("armv8-a", shared), "armv8-a")
    words = ["-Dfxc_entry=fxc_entry_m", tmp_path / "m.a", *linked.LIBRARIES]
    static = linked.compile_client([ARM_COMPILER], tmp_path / "static", *words)
    linked.check(under_qemu("armv8-a-dotprod", static), "armv8-a-dotprod")


@crosses
def test_the_level_decides_the_architecture_of_a_library_for_gpus_alone(scale, tmp_path):
    fxc("compile", scale, "-o", tmp_path / "m.so", "--target", "cuda", "--cpu", "armv8-a")
    assert "AArch64" in execute("readelf", "--file-header", tmp_path / "m.so").stdout


@pytest.mark.skipif(not ON_X86, reason="needs another architecture than AArch64")
@pytest.mark.parametrize("output", [["m.so"], ["m.a"], ["m.c", "--emit", "stub"]])
def test_a_missing_cross_compiler_is_named_with_its_package(scale, tmp_path, output):
    before = set(tmp_path.iterdir())
    words = ["env", "-u", "CC", "PATH=/nowhere", FXC, "compile", scale, "--cpu", "armv8-a", "-o", *output]
    message = execute(*words, cwd=tmp_path, status=1).stderr
    assert f"cannot run '{ARM_COMPILER}'" in message and "apt install gcc-aarch64-linux-gnu" in message
    assert set(tmp_path.iterdir()) == before


@crosses
def test_mixed_architectures_are_refused_by_name(scale, tmp_path):
    words = ["compile", scale, "-o", tmp_path / "m.so"]
    without_libc = fxc(*words, "--cpu", "armv8-a", env={"CC": f"{ARM_COMPILER} -nostdinc"}, status=1)
    assert "libc6-dev-arm64-cross" in without_libc.stderr
    message = fxc(*words, env={"CC": ARM_COMPILER}, status=1).stderr
    assert "compiles for AArch64, but the library is for x86-64" in message and "--cpu armv8-a" in message

    execute("cc", "-c", "-xc", "-", "-o", tmp_path / "op.o", input="int op;")
    (tmp_path / "ops.yaml").write_text(linked.OPS.replace("length.c", "op.o"))
    write_graph(tmp_path, graph({"x": "f64[2]"}, {"target": "demo.length", "args": ["x"]}))
    message = fxc(*words, "--ops", tmp_path / "ops.yaml", "--target", "cpu", "--cpu", "armv8-a", status=1).stderr
    assert "op.o was compiled for x86-64, but the library is for AArch64" in message


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["m.a"], "a static library cannot be loaded"),
        pytest.param(["m.so", "--cpu", "armv8-a"], "is for aarch64", marks=crosses),
    ],
)
def test_python_says_why_it_cannot_load_a_library(scale, tmp_path, words, reason):
    fxc("compile", scale, "--target", "cpu", "-o", *words, cwd=tmp_path)
    script = f"import fxc; fxc.load({words[0]!r})"
    done = execute(sys.executable, "-c", script, cwd=tmp_path, env={"PYTHONPATH": PYTHON_PATH}, status=1)
    assert reason in done.stderr
