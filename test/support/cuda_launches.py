"""What the simulator counted of a model's launches."""

import json

from arrays import save_tensors
from harness import fxc


def launches(model, inputs):
    """The simulator's counters for each launch of one run, without those that prepare the weights."""
    folder = model.library.parent
    report = folder / "report.jsonl"
    report.unlink(missing_ok=True)
    words = ["--input", save_tensors(folder / "counted.safetensors", inputs), "--output", folder / "unused.safetensors"]
    fxc("run", model.library, "--device", "cuda", *words, env={"PTXSIM_REPORT": report})
    events = [event for event in map(json.loads, report.read_text().splitlines()) if event["event"] == "launch"]
    return events[sum(kernel["phase"] != "run" for kernel in model.describe("cuda")["kernels"]) :]


def bytes_moved(launch):
    return launch["global_load_bytes"] + launch["global_store_bytes"]


def kinds(model, inputs):
    return [launch["kernel"].split("_")[1] for launch in launches(model, inputs)]
