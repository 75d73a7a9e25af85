#!/usr/bin/env python3
"""Runs a pointwise op, a reduction and a transpose over more than 2^31 elements on the CPU. Needs 7 GB of memory."""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path[:0] = [
    str(Path(__file__).resolve().parents[1] / "support"),
    str(Path(__file__).resolve().parents[2] / "runtime" / "python"),
]

import fxc  # noqa: E402
from harness import Model, write_graph  # noqa: E402

ROWS, COLUMNS = 46411, 46301
GRAPH = """
    inputs: {x: "u8[rows, columns]"}
    nodes:
      - {name: shifted, target: aten.add, args: [x, 3]}
      - {name: total, target: aten.sum, args: [x]}
      - {name: turned, target: aten.t, args: [x]}
    outputs: [shifted, total, turned]
"""


def main() -> int:
    # Neither row nor column repeats within an index that has wrapped around.
    x = np.add.outer((np.arange(ROWS) % 251).astype(np.uint8), (np.arange(COLUMNS) % 241 * 7).astype(np.uint8))
    with tempfile.TemporaryDirectory() as scratch:
        library = Model.compile(write_graph(Path(scratch), GRAPH), devices=["cpu"]).library
        shifted, total, turned = fxc.load(library, device="cpu")(x)
    blocks = [slice(first, first + 256) for first in range(0, ROWS, 256)]
    verdicts = [
        all(np.array_equal(shifted[rows], x[rows] + np.uint8(3)) for rows in blocks),
        int(total) == int(x.sum(dtype=np.int64)),
        all(np.array_equal(turned[:, rows], x[rows].T) for rows in blocks),
    ]
    print(f"{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
