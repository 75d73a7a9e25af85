#!/usr/bin/env python3
"""Shows how compile time and memory grow with a graph's nodes, with and without repetition."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MOST_GROWTH = 13  # for ten times the nodes


def node(name: str, target: str, *arguments: object) -> str:
    return f"  - {{name: {name}, target: aten.{target}, args: [{', '.join(map(str, arguments))}]}}\n"


def recurrent(nodes: int) -> str:
    """A gated cell, written out step by step as export leaves it."""
    steps = nodes // 8
    text = f'inputs: {{frames: "f32[{steps}, 2, 16]", h0: "f32[2, 16]", w: "f32[16, 16]", u: "f32[16, 16]"}}\nnodes:\n'
    for t in range(steps):
        text += node(f"x{t}", "select", "frames", 0, t)
        text += node(f"a{t}", "addmm", f"x{t}", f"h{t}", "w") + node(f"b{t}", "addmm", f"x{t}", f"h{t}", "u")
        text += node(f"g{t}", "sigmoid", f"a{t}") + node(f"c{t}", "softmax", f"b{t}", 1)
        text += node(f"d{t}", "sub", f"c{t}", f"h{t}") + node(f"e{t}", "mul", f"g{t}", f"d{t}")
        text += node(f"h{t + 1}", "add", f"h{t}", f"e{t}")
    return text + node("all", "stack", f"[{', '.join(f'h{t + 1}' for t in range(steps))}]") + "outputs: [all]\n"


def irregular(nodes: int) -> str:
    """Ops drawn at random, so that no run repeats and few kernels are equal."""
    draw = random.Random(0)
    text = 'inputs: {v0: "f32[16, 16]"}\nnodes:\n'
    for k in range(nodes):
        other = f"v{max(0, k - draw.randrange(12))}"
        choices: list[tuple[object, ...]] = [("add", other), ("mul", other), ("maximum", other), ("mul", draw.random())]
        target, *rest = draw.choice([*choices, *choices, ("relu",), ("tanh",), ("mm", other), ("softmax", 1)])
        text += node(f"v{k + 1}", str(target), f"v{k}", *rest)
    return text + f"outputs: [v{nodes}]\n"


def measure(fxc: Path, make: Callable[[int], str], nodes: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch) / "model.graph", Path(scratch) / "model.so"
        source.write_text("fxc_graph: 1\n" + make(nodes))
        start = time.perf_counter()
        compiler = subprocess.Popen([fxc, "compile", source, "-o", library, "--no-cache"])
        _, status, usage = os.wait4(compiler.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{make.__name__} with {nodes} nodes did not compile")
        variant = json.loads(subprocess.check_output([fxc, "inspect", library, "--json"]))["variants"][0]
    print(
        f"{make.__name__:10} {nodes:7} {seconds:8.2f} {usage.ru_maxrss / 1024:7.0f} {variant['distinct_kernels']:8}",
        flush=True,
    )
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fxc", type=Path, default=Path("build/fxc"))
    options = parser.parse_args()
    print("graph        nodes  seconds     MiB  kernels")
    worst = 0.0
    for make, nodes in ((recurrent, 26000), (irregular, 2600)):
        small = measure(options.fxc, make, nodes)
        growth = measure(options.fxc, make, 10 * nodes) / small
        print(f"{make.__name__}: ten times the nodes take {growth:.1f} times as long (at most {MOST_GROWTH})")
        worst = max(worst, growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
