"""Short ways to write a graph for the CUDA schedules' tests, and to read what the simulator counted."""

import json

import numpy as np
from harness import BFLOAT16, fxc, random_tensor, save_tensors

TYPES = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64), "f16": np.dtype(np.float16), "bf16": BFLOAT16}


def graph(inputs, *nodes, outputs="y", symbols=None, weights=None):
    """`inputs` and `weights` map names to types. A node is "NAME = OP ARGUMENTS", with "; KEYWORDS" if it has any."""
    lines = []
    for section, entries in (("symbols", symbols), ("inputs", inputs), ("weights", weights)):
        lines += [f"{section}:", *(f"  {name}: {entry}" for name, entry in entries.items())] if entries else []
    lines.append("nodes:")
    for node in nodes:
        name, call = node.split(" = ")
        call, _, keywords = call.partition("; ")
        target, arguments = call.split(" ", 1)
        lines.append(f"  - {{name: {name}, target: aten.{target}, args: [{arguments}], kwargs: {{{keywords}}}}}")
    return "\n".join([*lines, f"outputs: [{outputs}]", ""])


def typed(dtype, shapes):
    return {name: f"{dtype}[{', '.join(map(str, shape))}]" for name, shape in shapes.items()}


def tensors(dtype, shapes):
    return {
        name: random_tensor(*shape, dtype=TYPES[dtype], seed=seed) for seed, (name, shape) in enumerate(shapes.items())
    }


def launches(model, inputs):
    """The simulator's counters for each launch of one run, without those that prepare the weights."""
    folder = model.library.parent
    report = folder / "report.jsonl"
    report.unlink(missing_ok=True)
    words = ["--input", save_tensors(folder / "counted.safetensors", inputs), "--output", folder / "unused.safetensors"]
    fxc("run", model.library, "--device", "cuda", *words, env={"PTXSIM_REPORT": report})
    events = [event for event in map(json.loads, report.read_text().splitlines()) if event["event"] == "launch"]
    return events[sum(kernel["phase"] != "run" for kernel in model.describe("cuda")["kernels"]) :]


def kinds(model, inputs):
    return [launch["kernel"].split("_")[1] for launch in launches(model, inputs)]
