"""`fxc explain` and `fxc bench --profile`."""

import json
import re
import shutil
from itertools import pairwise

import pytest
from graphs import graph
from harness import execute, fxc, random_tensor, write_graph

BLOCK = """
symbols:
  batch: {min: 2, max: 64, typical: 32}
inputs:
  x: f32[batch, 128]
guards:
  - batch % 2 == 0
weights:
  w: {type: "f32[128, 256]", key: layer.weight}
nodes:
  - {name: product, target: aten.mm, args: [x, w], origin: "net.py:10, in forward"}
  - {name: scaled, target: aten.mul, args: [product, 0.5], origin: "net.py:11, in forward"}
  - {name: total, target: aten.sum, args: [scaled, [1]], kwargs: {keepdim: true}}
outputs: [total]
"""
WEIGHTS = {"layer.weight": random_tensor(128, 256)}
LOOPS = """
inputs:
  x: f32[4]
  steps: int
nodes:
  - name: [y]
    target: repeat
    args: [COUNT, x]
    body:
      inputs: [step, carried]
      nodes:
        - {name: next, target: aten.cumsum, args: [carried, 0]}
      outputs: [next]
outputs: [y]
"""


def explained(source, *flags):
    return json.loads(fxc("explain", source, "--json", *flags).stdout)


def test_the_text_has_the_graph_the_guards_and_the_kernels(tmp_path):
    text = fxc("explain", write_graph(tmp_path, BLOCK, WEIGHTS), "--target", "cpu", "--cpu", "native").stdout
    rows = [re.split(r"  +", line.strip()) for line in text.splitlines()]
    assert ["opcode", "name", "target", "args", "kwargs", "type"] in rows
    assert ["placeholder", "x", "x", "()", "{}", "f32[batch, 128]"] in rows
    assert ["get_attr", "w", "layer.weight", "()", "{}", "f32[128, 256]"] in rows
    assert ["call_function", "total", "aten.sum", "(scaled, [1])", "{keepdim: True}"] in [row[:5] for row in rows]
    assert ["batch <= 64"] in rows and ["batch % 2 == 0"] in rows
    assert ["scaled", "aten.mul", "net.py:11, in forward"] in rows
    assert "writes 32.8 kB, 2.11 MFLOP" in text and "boundary: a reduction needs whole rows" in text


def test_kernels_have_their_nodes_costs_and_reasons_and_are_those_of_the_library(compile_graph, device):
    model = compile_graph(BLOCK, WEIGHTS, devices=[device])
    kernels = explained(model.source, "--target", device)["variants"][0]["kernels"]
    assert [k["name"] for k in kernels] == [k["name"] for k in model.describe(device)["kernels"]]
    product, total = (kernel for kernel in kernels if kernel["phase"] == "run")
    assert [node["name"] for node in product["nodes"]] == ["product", "scaled"]
    assert product["flops"] == 2 * 32 * 128 * 256 + 32 * 256
    assert (product["bytes_read"], product["bytes_written"]) == (4 * (32 * 128 + 128 * 256), 4 * 32 * 256)
    assert (total["bytes_read"], total["bytes_written"], total["flops"]) == (4 * 32 * 256, 4 * 32, 32 * 256)
    assert total["nodes"] == [{"name": "total", "target": "aten.sum", "source": "model.graph:13"}]
    assert total["producers"] == [kernels.index(product)]
    assert all(kernel["boundary"] for kernel in kernels)


@pytest.mark.parametrize(
    ("count", "reasons"),
    [
        ("3", []),
        ("steps", ["its count is known only when the model runs"]),
        ("21", ["unrolling would give 21 nodes, which is more than --max-loop-unroll-nodes 20"]),
    ],
)
def test_a_kept_loop_has_its_reason(tmp_path, count, reasons):
    explanation = explained(write_graph(tmp_path, LOOPS.replace("COUNT", count)), "--max-loop-unroll-nodes", 20)
    assert [(loop["name"], loop["trips"], loop["reason"]) for loop in explanation["loops"]] == [
        ("y", count, reason) for reason in reasons
    ]
    assert [node["within"] for node in explanation["nodes"] if node["name"] == "next"] == ["y.body"]


def test_nodes_that_were_rolled_up_are_a_kept_loop(tmp_path):
    source = write_graph(tmp_path, graph({"n0": "f32[4]"}, *(f"n{k + 1} = cumsum n{k}, 0" for k in range(30))))
    (loop,) = explained(source, "--max-loop-unroll-nodes", 20)["loops"]
    assert loop["trips"] == "29" and "repeat" in loop["reason"]  # the first step reads the input, and stays outside


HOSTILE = 'a"]; evil [label="\\N &amp; <b>\x1b[2J\né\\'
SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\n", "\\x0a")


def hostile_graph(folder):
    return write_graph(folder, BLOCK.replace('"net.py:10, in forward"', json.dumps(HOSTILE)), WEIGHTS)


def test_a_models_words_stay_text(tmp_path):
    source = hostile_graph(tmp_path)
    assert explained(source)["nodes"][2]["source"] == SHOWN
    assert SHOWN in fxc("explain", source).stdout
    picture = fxc("explain", source, "--dot", "--target", "cuda").stdout
    outside_strings = re.sub(r'"(\\.|[^"\\])*"', "", picture)
    assert "evil" not in outside_strings and outside_strings.count("->") == 3


def test_graphviz_draws_the_picture(tmp_path):
    if not shutil.which("dot"):
        pytest.skip("Graphviz is not installed")
    picture = fxc("explain", hostile_graph(tmp_path), "--dot", "--target", "cuda").stdout
    drawn = json.loads(execute("dot", "-Tjson", input=picture).stdout)
    texts = [item["text"] for node in drawn["objects"] for item in node["_ldraw_"] if "text" in item]
    assert f"product = aten.mm   {SHOWN}" in texts and "x" in texts and "output_0" in texts


def test_the_profile_has_each_kernel_under_its_nodes_and_a_trace(compile_graph, device):
    model = compile_graph(BLOCK, WEIGHTS, devices=[device])
    folder = model.library.parent
    printed = fxc(
        "bench", model.library, "--device", device, "--profile", "--runs", 2, "--warmup", 0, cwd=folder
    ).stdout
    rows = re.findall(r"^ +[\d.]+ +([\d.]+)% +\d+  \w+ +(.*)", printed, re.MULTILINE)
    assert sorted(label for _, label in rows) == ["product, scaled from net.py:10, in forward", "total"]
    assert sum(float(share) for share, _ in rows) == pytest.approx(100, abs=0.11)

    events = json.loads((folder / "model.trace.json").read_text())["traceEvents"]
    runs, kernels = ([event for event in events if event["cat"] == kind] for kind in ("run", "kernel"))
    assert len(runs) == 2 and {event["ph"] for event in events} == {"X"}
    assert [kernels[0]["name"], kernels[-1]["name"]] == ["product, scaled", "total"]
    assert kernels[0]["args"]["targets"] == "aten.mm, aten.mul"
    assert all(a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in pairwise(kernels))
    assert runs[0]["ts"] <= kernels[0]["ts"] and kernels[-1]["ts"] <= runs[1]["ts"] + runs[1]["dur"]


def test_the_profile_counts_each_trip_of_a_loop(compile_graph, tmp_path):
    model = compile_graph(LOOPS.replace("COUNT", "steps"), devices=["cpu"])
    words = ["bench", model.library, "--size", "steps=7", "--runs", 1, "--trace"]
    assert re.search(r"% +7  \w+ +next", fxc(*words, tmp_path / "trace").stdout)
    assert "would replace the library" in fxc(*words, model.library, status=1).stderr
