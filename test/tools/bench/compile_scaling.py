#!/usr/bin/env python3
"""Shows how compile time and memory grow with a graph's nodes, with and without repetition."""

import argparse
import json
import math
import os
import random
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

MOST_GROWTH = 13  # for ten times the nodes
LAYER_NODES = 20
WIDTH = 16
LAYER_WEIGHTS = {
    **{name: [WIDTH, WIDTH] for name in ("wq", "wk", "wv", "wo")},
    **{name: [WIDTH] for name in ("bq", "bk", "bv", "bo", "scale1", "shift1", "scale2", "shift2", "b2")},
    "w1": [4 * WIDTH, WIDTH],
    "b1": [4 * WIDTH],
    "w2": [WIDTH, 4 * WIDTH],
}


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


def layer_weights(nodes: int) -> dict[str, list[int]]:
    return {f"{name}_{k}": shape for k in range(nodes // LAYER_NODES) for name, shape in LAYER_WEIGHTS.items()}


def layer(k: int) -> str:
    text = node(f"n{k}", "layer_norm", f"x{k}", [WIDTH], f"scale1_{k}", f"shift1_{k}")
    for part in "qkv":
        text += node(f"{part}{k}", "linear", f"n{k}", f"w{part}_{k}", f"b{part}_{k}")
        text += node(f"{part}s{k}", "view", f"{part}{k}", f"[2, 8, 2, {WIDTH // 2}]")
        text += node(f"{part}h{k}", "transpose", f"{part}s{k}", 1, 2)
    text += node(f"a{k}", "scaled_dot_product_attention", f"qh{k}", f"kh{k}", f"vh{k}")
    text += node(f"t{k}", "transpose", f"a{k}", 1, 2) + node(f"j{k}", "reshape", f"t{k}", f"[2, 8, {WIDTH}]")
    text += node(f"o{k}", "linear", f"j{k}", f"wo_{k}", f"bo_{k}") + node(f"r{k}", "add", f"x{k}", f"o{k}")
    text += node(f"m{k}", "layer_norm", f"r{k}", [WIDTH], f"scale2_{k}", f"shift2_{k}")
    text += node(f"u{k}", "linear", f"m{k}", f"w1_{k}", f"b1_{k}") + node(f"g{k}", "gelu", f"u{k}")
    return text + node(f"d{k}", "linear", f"g{k}", f"w2_{k}", f"b2_{k}") + node(f"x{k + 1}", "add", f"r{k}", f"d{k}")


def layers(nodes: int) -> str:
    """Equal transformer layers, each with weights of its own."""
    count = nodes // LAYER_NODES
    text = f'inputs: {{x0: "f32[2, 8, {WIDTH}]"}}\nweights_file: layers.safetensors\nweights:\n'
    text += "".join(f"  {name}: f32{shape}\n" for name, shape in layer_weights(nodes).items())
    return text + "nodes:\n" + "".join(map(layer, range(count))) + f"outputs: [x{count}]\n"


def slices(nodes: int) -> str:
    """x = x[1:], again and again, on a length that may be too short for it."""
    text = 'inputs: {v0: "f32[length, 4]"}\nnodes:\n'
    text += "".join(node(f"v{k + 1}", "slice", f"v{k}", 0, 1) for k in range(nodes))
    return text + node("y", "relu", f"v{nodes}") + "outputs: [y]\n"


# How each is made, and its nodes in the smaller of its two sizes.
GRAPHS: dict[str, tuple[Callable[[int], str], int]] = {
    "recurrent": (recurrent, 26000),
    "irregular": (irregular, 2600),
    "layers": (layers, 100 * LAYER_NODES),
    "slices": (slices, 200),
}


def write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    draw = random.Random(0)
    entries, payload = {}, bytearray()
    for name, shape in shapes.items():
        start, count = len(payload), math.prod(shape)
        payload += struct.pack(f"<{count}f", *((draw.random() - 0.5) / 4 for _ in range(count)))
        entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, len(payload)]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    path.write_bytes(struct.pack("<Q", len(header)) + header + payload)


def write_graph(folder: Path, name: str, nodes: int) -> Path:
    source = folder / f"{name}.graph"
    source.write_text("fxc_graph: 1\n" + GRAPHS[name][0](nodes))
    if name == "layers":
        write_weights(folder / "layers.safetensors", layer_weights(nodes))
    return source


def measure(fxc: Path, name: str, nodes: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        source, library = write_graph(Path(scratch), name, nodes), Path(scratch) / "model.so"
        start = time.perf_counter()
        compiler = subprocess.Popen([fxc, "compile", source, "-o", library, "--no-cache"])
        _, status, usage = os.wait4(compiler.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit(f"{name} with {nodes} nodes did not compile")
        variant = json.loads(subprocess.check_output([fxc, "inspect", library, "--json"]))["variants"][0]
    print(
        f"{name:10} {nodes:7} {seconds:8.2f} {usage.ru_maxrss / 1024:7.0f} {variant['distinct_kernels']:8}",
        flush=True,
    )
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fxc", type=Path, default=Path("build/fxc"))
    parser.add_argument("--graph", choices=GRAPHS, action="append", help="may be repeated; the default is all")
    parser.add_argument("--nodes", type=int, help="in the larger of the two sizes")
    parser.add_argument(
        "--write", type=Path, metavar="FOLDER", help="only write the larger size, as FOLDER/GRAPH.graph"
    )
    options = parser.parse_args()
    sizes = {name: options.nodes or 10 * GRAPHS[name][1] for name in options.graph or GRAPHS}
    if options.write:
        options.write.mkdir(parents=True, exist_ok=True)
        for name, nodes in sizes.items():
            write_graph(options.write, name, nodes)
        return 0
    print("graph        nodes  seconds     MiB  kernels")
    worst = 0.0
    for name, nodes in sizes.items():
        small = measure(options.fxc, name, nodes // 10)
        growth = measure(options.fxc, name, nodes) / small
        print(f"{name}: ten times the nodes take {growth:.1f} times as long (at most {MOST_GROWTH})")
        worst = max(worst, growth)
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
