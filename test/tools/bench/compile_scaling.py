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
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

from graphs import graph, node, typed  # noqa: E402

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


def recurrent(nodes: int) -> str:
    """A gated cell, written out step by step as export leaves it."""
    count, steps = nodes // 8, []
    for t in range(count):
        steps += [f"x{t} = select frames, 0, {t}", f"a{t} = addmm x{t}, h{t}, w", f"b{t} = addmm x{t}, h{t}, u"]
        steps += [f"g{t} = sigmoid a{t}", f"c{t} = softmax b{t}, 1", f"d{t} = sub c{t}, h{t}"]
        steps += [f"e{t} = mul g{t}, d{t}", f"h{t + 1} = add h{t}, e{t}"]
    inputs = typed("f32", {"frames": (count, 2, 16), "h0": (2, 16), "w": (16, 16), "u": (16, 16)})
    return graph(inputs, *steps, node("all", "stack", [f"h{t + 1}" for t in range(count)]))


def irregular(nodes: int) -> str:
    """Ops drawn at random, so that no run repeats and few kernels are equal."""
    draw, steps = random.Random(0), []
    for k in range(nodes):
        other = f"v{max(0, k - draw.randrange(12))}"
        choices: list[tuple[object, ...]] = [("add", other), ("mul", other), ("maximum", other), ("mul", draw.random())]
        target, *rest = draw.choice([*choices, *choices, ("relu",), ("tanh",), ("mm", other), ("softmax", 1)])
        steps.append(node(f"v{k + 1}", str(target), f"v{k}", *rest))
    return graph({"v0": "f32[16, 16]"}, *steps)


def layer_weights(nodes: int) -> dict[str, list[int]]:
    return {f"{name}_{k}": shape for k in range(nodes // LAYER_NODES) for name, shape in LAYER_WEIGHTS.items()}


def layer(k: int) -> Iterator[str]:
    yield f"n{k} = layer_norm x{k}, [{WIDTH}], scale1_{k}, shift1_{k}"
    for part in "qkv":
        yield f"{part}{k} = linear n{k}, w{part}_{k}, b{part}_{k}"
        yield f"{part}s{k} = view {part}{k}, [2, 8, 2, {WIDTH // 2}]"
        yield f"{part}h{k} = transpose {part}s{k}, 1, 2"
    yield f"a{k} = scaled_dot_product_attention qh{k}, kh{k}, vh{k}"
    yield from (f"t{k} = transpose a{k}, 1, 2", f"j{k} = reshape t{k}, [2, 8, {WIDTH}]")
    yield from (f"o{k} = linear j{k}, wo_{k}, bo_{k}", f"r{k} = add x{k}, o{k}")
    yield f"m{k} = layer_norm r{k}, [{WIDTH}], scale2_{k}, shift2_{k}"
    yield from (f"u{k} = linear m{k}, w1_{k}, b1_{k}", f"g{k} = gelu u{k}")
    yield from (f"d{k} = linear g{k}, w2_{k}, b2_{k}", f"x{k + 1} = add r{k}, d{k}")


def layers(nodes: int) -> str:
    """Equal transformer layers, each with weights of its own."""
    steps = (step for k in range(nodes // LAYER_NODES) for step in layer(k))
    weights = typed("f32", layer_weights(nodes))
    return graph({"x0": f"f32[2, 8, {WIDTH}]"}, *steps, weights_file="layers.safetensors", weights=weights)


def slices(nodes: int) -> str:
    """x = x[1:], again and again, on a length that may be too short for it."""
    return graph(
        {"v0": "f32[length, 4]"}, *(f"v{k + 1} = slice v{k}, 0, 1" for k in range(nodes)), f"y = relu v{nodes}"
    )


# How each is made, and its nodes in the smaller of its two sizes.
GRAPHS: dict[str, tuple[Callable[[int], str], int]] = {
    "recurrent": (recurrent, 26000),
    "irregular": (irregular, 2600),
    "layers": (layers, 100 * LAYER_NODES),
    "slices": (slices, 200),
}


def write_weights(path: Path, shapes: dict[str, list[int]]) -> None:
    # Only in the process that writes the files, since NumPy would raise the peak memory of fxc's parent.
    import numpy as np
    from arrays import save_tensors

    draw = np.random.default_rng(0)
    save_tensors(path, {name: (draw.random(shape, np.float32) - 0.5) / 4 for name, shape in shapes.items()})


def write_graph(folder: Path, name: str, nodes: int) -> Path:
    source = folder / f"{name}.graph"
    source.write_text(GRAPHS[name][0](nodes))
    if name == "layers":
        write_weights(folder / "layers.safetensors", layer_weights(nodes))
    return source


def measure(fxc: Path, name: str, nodes: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            source = pool.submit(write_graph, Path(scratch), name, nodes).result()
        library = Path(scratch) / "model.so"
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
