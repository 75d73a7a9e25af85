"""What the simulator counted of a model's launches."""

import json

from arrays import save_tensors
from harness import fxc


def _events(model, inputs):
    folder = model.library.parent
    report = folder / "report.jsonl"
    report.unlink(missing_ok=True)
    words = ["--input", save_tensors(folder / "counted.safetensors", inputs), "--output", folder / "unused.safetensors"]
    fxc("run", model.library, "--device", "cuda", *words, env={"PTXSIM_REPORT": report})
    return [json.loads(line) for line in report.read_text().splitlines()]


def launches(model, inputs):
    """The simulator's counters for each launch of one run, without those that prepare the weights."""
    events = [event for event in _events(model, inputs) if event["event"] == "launch"]
    return events[sum(kernel["phase"] != "run" for kernel in model.describe("cuda")["kernels"]) :]


def totals(model, inputs):
    """Its counters for a whole process that makes one run."""
    return _events(model, inputs)[-1]


def bytes_moved(launch):
    return launch["global_load_bytes"] + launch["global_store_bytes"]


def kinds(model, inputs):
    return [launch["kernel"].split("_")[1] for launch in launches(model, inputs)]
