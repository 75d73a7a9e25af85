"""The totals that `fxc explain` and `fxc bench --profile` lead with, and how they fold repeated layers."""

import json
import re
import tarfile
from pathlib import Path

import pytest
from harness import ROOT, execute, fxc, random_tensor, write_graph
from levels import ARM_COMPILER, ON_X86, obstacle

NATIVE = ["--target", "cpu", "--cpu", "native"]
LAYERS, WIDTH = 30, 64


def layered():
    """Each layer has a matmul with a fused epilogue, and a scan. They share their constants."""
    lines = ["symbols:", "  rows: {max: 4096, typical: 8}", "inputs:", f"  y0: f32[rows, {WIDTH}]", "weights:"]
    lines += [f"  w{k}: f32[{WIDTH}, {WIDTH}]" for k in range(LAYERS)]
    lines.append("nodes:")
    for k in range(LAYERS):
        lines += [
            f"  - {{name: mm{k}, target: aten.mm, args: [y{k}, w{k}], origin: 'net.py:1'}}",
            f"  - {{name: relu{k}, target: aten.relu, args: [mm{k}], origin: 'net.py:2'}}",
            f"  - {{name: y{k + 1}, target: aten.cumsum, args: [relu{k}, 1], origin: 'net.py:3'}}",
        ]
    weights = {f"w{k}": random_tensor(WIDTH, WIDTH, seed=k) for k in range(LAYERS)}
    return "\n".join([*lines, f"outputs: [y{LAYERS}]\n"]), weights


def one_op(inputs, target, arguments):
    return f"inputs: {{{inputs}}}\nnodes:\n  - {{name: y, target: {target}, args: [{arguments}]}}\noutputs: [y]\n"


def row(text, label):
    """The cells after the label in the first row that has it."""
    return next(cells[1:] for line in text.splitlines() if (cells := re.split(r"  +", line.strip()))[0] == label)


def profile(library, *flags):
    return fxc("bench", library, "--profile", "--runs", 1, "--warmup", 0, *flags, cwd=library.parent).stdout


def rate(text, pattern):
    amount, prefix = re.search(pattern.replace("RATE", r"([\d.]+) ([MGT])"), text).groups()
    return float(amount) * {"M": 1e6, "G": 1e9, "T": 1e12}[prefix]


def test_a_kernel_names_only_the_nodes_of_its_own_layer(tmp_path):
    (variant,) = json.loads(fxc("explain", write_graph(tmp_path, *layered()), "--json", *NATIVE).stdout)["variants"]
    names = [[node["name"] for node in kernel["nodes"]] for kernel in variant["kernels"] if kernel["phase"] == "run"]
    assert names == [nodes for k in range(LAYERS) for nodes in ([f"mm{k}", f"relu{k}"], [f"y{k + 1}"])]


def test_a_narrowed_matmul_keeps_its_node(tmp_path):
    text = """
inputs: {x: "f32[8, 64]", w: "f32[64, 64]"}
nodes:
  - {name: product, target: aten.mm, args: [x, w], origin: "net.py:1"}
  - {name: last, target: aten.select, args: [product, 0, -1], origin: "net.py:2"}
outputs: [last]
"""
    assert row(fxc("explain", write_graph(tmp_path, text), *NATIVE).stdout, "net.py:1")[2] == "8.19 kOP"


def test_explain_leads_with_totals_and_folds_layers(tmp_path):
    source = write_graph(tmp_path, *layered())
    brief, whole = (fxc("explain", source, *NATIVE, *flags).stdout for flags in ([], ["--all"]))
    assert brief.startswith("totals for") and brief.count("\n") < 45
    assert row(brief, "matmul f32")[:3] == row(brief, "net.py:1")[:3] == ["30", "614 kB", "1.98 MOP"]
    assert "net.py:2" not in brief  # fused, so it counts under the matmul's line
    assert brief.count("the first of 30 alike") == 2 and "relu29" not in brief
    assert whole.count("(matmul)") == LAYERS and re.search(r"call_function +relu29", whole)


def test_explain_counts_the_trips_of_a_loop(tmp_path):
    text = """
inputs: {x: "f32[100]"}
nodes:
  - name: [y]
    target: repeat
    args: [50, x]
    body: {inputs: [step, v], nodes: [{name: next, target: aten.cumsum, args: [v, 0]}], outputs: [next]}
outputs: [y]
"""
    printed = fxc("explain", write_graph(tmp_path, text), "--max-loop-unroll-nodes", 10, *NATIVE).stdout
    assert row(printed, "scan")[:3] == ["1", "40 kB", "5 kOP"]


def test_explain_has_no_limit_for_another_machine(tmp_path):
    source = write_graph(tmp_path, one_op('x: "f32[1000]"', "aten.neg", "x"))
    printed = fxc("explain", source, "--target", "cuda", "--arch", "sm_120").stdout
    assert row(printed, "all") == ["1", "8 kB", "100.0%", "1 kOP", "100.0%"] and "no limits" in printed


def test_a_profile_counts_the_sizes_that_ran_and_folds_layers(compile_graph):
    library = compile_graph(*layered(), devices=["cpu"]).library
    rows = 1000
    printed = profile(library, "--size", f"rows={rows}", "--threads", 1)
    kernels, ms, _, _, speed, share, bound = row(printed, "matmul f32")
    operations = LAYERS * rows * WIDTH * (2 * WIDTH + 1)
    assert kernels == "30" and float(speed) == pytest.approx(operations / float(ms) / 1e6, rel=0.01, abs=0.06)
    assert "measured just now on 1 thread " in printed
    of_peak = 100 * float(speed) * 1e9 / rate(printed, "f32 RATEOP/s")
    if bound == "arithmetic":
        assert float(share[:-1]) == pytest.approx(of_peak, rel=0.03, abs=1)
    assert float(share[:-1]) >= 0.97 * of_peak - 1
    assert printed.count("(30 alike)") == 2 and printed.count("\n") < 30
    assert len(re.findall(r"mm\d+, relu\d+ from", profile(library, "--all"))) == LAYERS


def test_a_profile_counts_sizes_that_come_from_data(compile_graph):
    text = """
inputs: {x: "f32[100000]", mask: "bool[100000]"}
nodes:
  - {name: picked, target: aten.masked_select, args: [x, mask]}
  - {name: y, target: aten.cumsum, args: [picked, 0], origin: "net.py:1"}
outputs: [y]
"""
    _, ms, _, speed, *_ = row(profile(compile_graph(text, devices=["cpu"]).library), "net.py:1")
    # A made-up mask is all true. For each element the scan reads a position and a value, and writes a value.
    assert float(speed) == pytest.approx((8 + 4 + 4) * 100000 / float(ms) / 1e6, rel=0.01, abs=0.06)


@pytest.mark.parametrize(
    ("dtype", "target", "peak"),
    [("f32", "aten.mm", "f32 19.5 TOP/s"), ("f16", "aten.mm", "f16 312 TOP/s on tensor cores")]
    + [("i8", "aten._int_mm", "i8 624 TOP/s on tensor cores"), ("i64", "aten.mm", "i64 unknown")],
)
def test_a_gpu_holds_each_type_to_its_own_peak(tmp_path, dtype, target, peak):
    source = write_graph(tmp_path, one_op(f'a: "{dtype}[64, 64]", b: "{dtype}[64, 64]"', target, "a, b"))
    printed = fxc("explain", source, "--target", "cuda").stdout
    assert "derived from the attributes of GPU 0" in printed
    assert peak in printed and "memory: 1.56 TB/s" in printed  # the simulator's attributes are an A100's


def test_a_cpu_holds_integer_products_to_their_own_peak(tmp_path):
    source = write_graph(tmp_path, one_op('a: "i8[64, 64]", b: "i8[64, 64]"', "aten._int_mm", "a, b"))
    printed = fxc("explain", source, *NATIVE).stdout
    assert re.search(r"arithmetic: i(8|16) [\d.]+ [MGT]OP/s\n", printed) and "524 kOP in integer products" in printed


@pytest.mark.skipif(not ON_X86 or bool(obstacle("armv8-a")), reason="needs x86-64, a cross compiler and QEMU")
def test_the_probes_for_aarch64_assemble_and_run(tmp_path):
    source, program = tmp_path / "main.c", tmp_path / "main"
    source.write_text(
        '#include "cmd/totals/probes.c"\n'
        "int main(void) { for (int k = 0; k < COUNT_OF(probes); k++) probes[k].run(); }\n"
    )
    flags = ["-static", "-D_GNU_SOURCE", "-ffunction-sections", "-Wl,--gc-sections"]
    execute(ARM_COMPILER, *flags, "-I", ROOT, source, "-o", program)
    execute("qemu-aarch64", "-cpu", "max", program)


@pytest.mark.skipif(not ON_X86, reason="the stored libraries are for x86-64")
def test_a_library_of_the_first_release_has_totals_without_limits(tmp_path):
    with tarfile.open(Path(__file__).parent / "version_1_stored/written.tar.xz") as archive:
        (tmp_path / "embed.so").write_bytes(archive.extractfile("embed.so").read())
    printed = profile(tmp_path / "embed.so", "--device", "cpu")
    assert row(printed, "all")[2:] == ["100.0%", "-", "-", "-", "-"] and "compile it again" in printed
