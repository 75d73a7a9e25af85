"""A model that asks of the linker all that a model can: weights, threads, libm, and both kinds of op in C."""

import re

import numpy as np
from graphs import graph, node
from harness import ROOT, execute, fxc, random_tensor, write_graph
from levels import ClientModel

CLIENTS = ROOT / "test" / "end_to_end" / "clients"
ARM_LEVELS = "armv8-a,armv8-a-dotprod,armv8-a-i8mm"
LIBRARIES = ["-lm", "-ldl", "-pthread"]
OPS = """
fxc_ops: 1
ops:
  demo::every: {elementwise: every.c}
  demo::length:
    external: length.c
    inputs: {x: "f64[n]"}
    outputs: ["f64[]"]
"""
LENGTH = """
#include <fxc_op.h>
#include <math.h>
#include <pthread.h>
#include <sys/stat.h>
double factor = FACTOR;
void *measure(void *argument) {
    const FxcOpCall *call = argument;
    double *x = call->inputs[0].data;
    *(double *)call->outputs[0].data = factor * hypot(x[0], x[1]);
    return 0;
}
int length(const FxcOpCall *call) {
    pthread_t thread;
    struct stat root;
    if (stat("/", &root) || !S_ISDIR(root.st_mode))
        return FXC_ERROR_FAULT;
    return pthread_create(&thread, 0, measure, (void *)call) || pthread_join(thread, 0);
}
"""
EDGES = np.array([3, 4, 0.5, 0, -0.0, -1, -3, 800, -800, 1e308, -1e308, 1e-308, np.inf, -np.inf, np.nan])
INPUTS = {"x": random_tensor(256, 64), "edges": EDGES}


def every_libm_call():
    """C that calls each function of an elementwise op's <math.h>, and gives x unless y is 77."""
    table = (ROOT / "codegen" / "custom" / "math_header.c").read_text()
    calls = [
        f"{name}{suffix}({', '.join(['x', 'y', 'y'][: int(arity)])})"
        for names, arity in re.findall(r'\{("[a-z0-9 "\n]+"),\s+(\d)', table)
        for name in re.findall(r"\w+", names)
        for suffix in ("", "f")
    ]
    assert "hypotf(x, y)" in calls and "tgamma(x)" in calls
    return f"#include <math.h>\ndouble every(double x, double y) {{ return y == 77 ? {' + '.join(calls)} : x; }}\n"


def weight(factor):
    return factor * random_tensor(64, 64, seed=1)


def build(output, *flags, factor=1, **options):
    """Models with another `factor` have the same symbols, and other weights and C."""
    text = graph(
        {"x": "f32[256, 64]", "edges": f"f64[{EDGES.size}]"},
        node(None, "linear", "x", "w"),
        node(None, "exp", "edges"),
        node(None, "log", "edges"),
        node("column", "unsqueeze", "edges", 1),
        node(None, "pow", "column", "edges"),
        node(None, "_to_copy", "edges", dtype="f16"),
        {"target": "demo.every", "args": ["edges", "edges"]},
        {"target": "demo.length", "args": ["edges"]},
        weights={"w": "f32[64, 64]"},
    )
    source = write_graph(output.parent / f"{output.name}_source", text, {"w": weight(factor)})
    for name, contents in [
        ("ops.yaml", OPS),
        ("every.c", every_libm_call()),
        ("length.c", LENGTH.replace("FACTOR", str(factor))),
    ]:
        source.with_name(name).write_text(contents)
    ops = source.with_name("ops.yaml")
    return fxc("compile", source, "-o", output, "--ops", ops, "--target", "cpu", *flags, **options)


def expected(factor=1):
    with np.errstate(all="ignore"):
        of_edges = np.exp(EDGES), np.log(EDGES), EDGES[:, None] ** EDGES, EDGES.astype(np.float16)
    return INPUTS["x"] @ weight(factor).T, *of_edges, EDGES, np.float64(5 * factor)


def check(command, variant, factor=1):
    """`command` runs clients/raw_files.c."""
    ClientModel(None, None, ("cpu",), command, variant).check([INPUTS], [expected(factor)], atol=1e-4)


def compile_client(compiler, output, *words, source="raw_files.c"):
    execute(*compiler, "-D_GNU_SOURCE", f"-I{ROOT}/runtime/include", CLIENTS / source, *words, "-o", output)
    return output


def too_new_for_glibc_2_28(library):
    """What it asks for that came later; and of threads and dlopen, what it does not ask of the library that had it."""
    versions = execute("readelf", "--wide", "--version-info", library).stdout.partition("Version needs")[2]
    files = {
        number: part.split()[0]
        for part in versions.split("File: ")[1:]
        for number in re.findall(r"  Version: (\d+)", part)
    }
    symbols = execute("readelf", "--wide", "--dyn-syms", library).stdout
    calls = re.findall(r"UND (\w+)@GLIBC_2\.(\d+)\S* \((\d+)\)", symbols)
    homes = {"pthread_create": "libpthread.so.0", "dlopen": "libdl.so.2"}
    assert homes.keys() <= {name for name, _, _ in calls}
    return [
        f"{name}@GLIBC_2.{minor} of {files[number]}"
        for name, minor, number in calls
        if int(minor) > 28 or homes.get(name, files[number]) != files[number]
    ] + re.findall(r"GLIBC_[A-Z]\w+", versions)
