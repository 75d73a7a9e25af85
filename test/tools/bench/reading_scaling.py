#!/usr/bin/env python3
"""Shows how the time and memory to read and write a model's file grow with each of the things that it can hold."""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "support"))

# For ten times the size. Caches and lists that double account for some excess; a quadratic step gives 100.
MOST_GROWTH = 25
HEAD = "fxc_graph: 1\ninputs:\n  v0: f32[n, 4]\n"
END = "outputs: [v0]\n"

Files = dict[str, str | bytes]


def repeated(count: int, pattern: str) -> str:
    """The pattern for each number, with # as that number and @ as the next."""
    return "".join(pattern.replace("#", str(k)).replace("@", str(k + 1)) for k in range(count))


def nodes(count: int) -> Files:
    lines = repeated(count, "  - {name: v@, target: aten.reshape, args: [v#, [2 * n, 2]]}\n")
    return {"model": f"{HEAD}nodes:\n{lines}{END}"}


def nested_graphs(count: int) -> Files:
    lines = repeated(count, "  - {name: v@, target: repeat, args: [2, v#], body: {inputs: [i, x], outputs: [x]}}\n")
    return {"model": f"{HEAD}nodes:\n{lines}{END}"}


def aliases(count: int) -> Files:
    lines = repeated(count, "  - {<<: *first, name: v@}\n")
    return {"model": f"{HEAD}nodes:\n  - &first {{target: aten.relu, args: [v0]}}\n{lines}{END}"}


def inputs_and_symbols(count: int) -> Files:
    return {"model": HEAD + repeated(count, "  v@: f32[n#, 2 * n + #]\n") + f"outputs: [{repeated(count, 'v@, ')}]\n"}


def guards(count: int) -> Files:
    return {"model": f"{HEAD}guards:\n" + repeated(count, "  - n % 1000003 != #\n") + END}


def weights(count: int) -> Files:
    # Only in the process that writes the files, since NumPy would raise the peak memory of fxc's parent.
    import numpy as np
    from arrays import safetensors

    return {
        "model": f"{HEAD}weights_file: weights\nweights:\n" + repeated(count, "  w#: f32[1]\n") + END,
        "weights": safetensors({f"w{k}": np.zeros(1, np.float32) for k in range(count)}),
    }


def items_of_one_list(count: int) -> Files:
    return {"model": f"{HEAD}outputs: [{repeated(count, '#, ')}]\n"}


def printed_nodes(count: int) -> Files:
    line = 'I01 a.py:1] [__aot_graphs]   v@: "f32[s0, 4]" = torch.ops.aten.view.default(v#, [-1, 4]);  v# = None\n'
    header = 'I01 a.py:1] [__aot_graphs] def forward(self, v0: "f32[s0, 4]"):\n'
    return {"model": f"{header}{repeated(count, line)}return (v{count},)\n"}


def custom_ops(count: int) -> Files:
    line = '  demo::op#: {external: op.c, inputs: {x: "f32[n]"}, outputs: ["f32[n + #]"]}\n'
    return {"model": HEAD + END, "ops": "fxc_ops: 1\nops:\n" + repeated(count, line)}


def tensor(name: str) -> dict[str, object]:
    return {"as_tensor": {"name": name}}


def archive(node_count: int, weight_count: int) -> Files:
    """A .pt2 of one input, a chain of ReLUs, and weights that each have an entry of their own."""
    layout = {"dtype": 7, "sizes": [{"as_int": 4}], "strides": [{"as_int": 1}], "storage_offset": {"as_int": 0}}
    layout |= {"requires_grad": False, "device": {"type": "cpu", "index": None}, "layout": 7}
    values, parameters = [f"v{k}" for k in range(node_count + 1)], [f"w{k}" for k in range(weight_count)]
    chain = [
        {
            "target": "torch.ops.aten.relu.default",
            "inputs": [{"name": "self", "arg": tensor(operand), "kind": 1}],
            "outputs": [tensor(result)],
            "metadata": {"stack_trace": 'File "model.py", line 9, in forward\n    x = x.relu()'},
        }
        for operand, result in pairwise(values)
    ]
    graph = {
        "inputs": [tensor(name) for name in (*parameters, values[0])],
        "outputs": [tensor(values[-1])],
        "nodes": chain,
        "tensor_values": dict.fromkeys([*parameters, *values], layout),
    }
    input_specs = [{"parameter": {"arg": {"name": name}, "parameter_name": name}} for name in parameters]
    signature = {
        "input_specs": [*input_specs, {"user_input": {"arg": tensor(values[0])}}],
        "output_specs": [{"user_output": {"arg": tensor(values[-1])}}],
    }
    module = {"graph": graph, "signature": signature}
    program = {"graph_module": module, "range_constraints": {}, "schema_version": {"major": 8, "minor": 20}}
    stored = {name: {"path_name": name, "use_pickle": False, "tensor_meta": layout} for name in parameters}
    entries: Files = {
        "archive_format": "pt2",
        "models/model.json": json.dumps(program),
        "data/weights/model_weights_config.json": json.dumps({"config": stored}),
        **{f"data/weights/{name}": bytes(16) for name in parameters},
    }
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as zipped:
        for name, contents in entries.items():
            zipped.writestr(f"archive/{name}", contents)
    return {"model": file.getvalue()}


def archive_nodes(count: int) -> Files:
    return archive(count, 0)


def archive_weights(count: int) -> Files:
    return archive(1, count)


# Each at about the most that a large model has.
CASES: list[tuple[Callable[[int], Files], int]] = [
    (nodes, 30000),
    (printed_nodes, 30000),
    (nested_graphs, 5000),
    (aliases, 30000),
    (inputs_and_symbols, 5000),
    (guards, 5000),
    (weights, 5000),
    (items_of_one_list, 100000),
    (custom_ops, 3000),
    (archive_nodes, 10000),
    (archive_weights, 2000),
]


def write_files(folder: Path, make: Callable[[int], Files], count: int) -> None:
    for name, contents in make(count).items():
        (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)


def measure(fxc: Path, make: Callable[[int], Files], count: int) -> tuple[float, float]:
    """The processor seconds and peak MiB of `fxc convert`, or of `fxc compile` where there is an op library."""
    with tempfile.TemporaryDirectory() as scratch:
        # In another process, since a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(write_files, Path(scratch), make, count).result()
        words = ["compile", "--ops", "ops", "--emit", "ir"] if Path(scratch, "ops").exists() else ["convert"]
        child = subprocess.Popen([fxc.resolve(), *words, "model", "-o", "out"], cwd=scratch)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{make.__name__} with a count of {count} was not read")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fxc", type=Path, default=Path("build/fxc"))
    options = parser.parse_args()
    print("what                  count  seconds    MiB     count  seconds    MiB")
    worst = 0.0
    for make, count in CASES:
        small, large = (measure(options.fxc, make, size) for size in (count, 10 * count))
        columns = [f"{size:9} {cost[0]:8.2f} {cost[1]:6.0f}" for size, cost in ((count, small), (10 * count, large))]
        print(f"{make.__name__:18}{' '.join(columns)}", flush=True)
        worst = max(worst, large[0] / small[0], large[1] / small[1])
    print(f"ten times the size takes at most {worst:.1f} times the time or memory (allowed: {MOST_GROWTH})")
    return int(worst > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
