"""Checks a folder that holds model.graph, in_K.safetensors and expected_K.safetensors. Needs no PyTorch.

An expected result must be met exactly, unless its name ends in "~". Inputs are among the expected results.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from arrays import BFLOAT16, cast, load_tensors
from harness import Model, assert_close
from levels import compile_for


def compare(got: np.ndarray, expected: np.ndarray, exact: bool, label: str) -> None:
    assert got.dtype == expected.dtype, f"{label}: type {got.dtype}, expected {expected.dtype}"
    if got.dtype in (BFLOAT16, np.float16):
        got, expected = cast(got, np.float32), cast(expected, np.float32)
    scale = 0.0 if exact else 1 + float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    assert_close(got, expected, rtol=0, atol=1e-4 * scale, label=label)


def builds(source: Path, level: str, unfused: bool) -> Iterator[tuple[str, Model]]:
    """Each replaces the one before, and is for one device."""
    yield level, compile_for(level, source)
    yield "cuda", Model.compile(source, devices=["cuda"])
    if unfused:
        yield "unfused", Model.compile(source, ["--no-fuse"], ["cpu"])


def check_case(case: Path, level: str = "native") -> None:
    """Writes into the folder."""
    runs = range(len(list(case.glob("in_*.safetensors"))))
    inputs = [load_tensors(case / f"in_{run}.safetensors") for run in runs]
    expected = [load_tensors(case / f"expected_{run}.safetensors") for run in runs]
    for name, model in builds(case / "model.graph", level, unfused=True):
        for run, got in enumerate(model.run(inputs, model.devices[0], checking=name != "unfused")):
            for key, wanted in expected[run].items():
                result = key.removesuffix("~")
                compare((inputs[run] | got)[result], wanted, key == result, f"{name}, run {run}, {result}")
