"""Each .graph file here holds a command, a reason, a graph, and what the command prints:

    # run: fxc compile $FILE --emit ir -o -
    # Reshapes that cancel disappear.
    fxc_graph: 1
    ...
    # expect:
    # graph(...

`make update-goldens` writes the last part, for review. Weights that a file declares are supplied as zeros.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from arrays import TYPES, save_tensors
from harness import fxc

EXPECT = "# expect:\n"
GOLDENS = sorted(Path(__file__).parent.rglob("*.graph"))


def supply_weights(text, folder):
    file = re.search(r"^weights_file: *(\S+)", text, re.MULTILINE)
    section = re.search(r"^weights:\n((?: .*\n)+)", text, re.MULTILINE)
    if file and section:
        weights = {
            name: np.zeros([int(size) for size in re.findall(r"\d+", sizes)], TYPES[dtype.lower()])
            for name, dtype, sizes in re.findall(r"(\S+): *(\w+)\[(.*)\]", section[1])
        }
        save_tensors(folder / file[1], weights)


@pytest.mark.parametrize("path", GOLDENS, ids=[path.stem for path in GOLDENS])
def test_golden(path, tmp_path, request):
    source, _, expected = path.read_text().partition(EXPECT)
    command = re.match(r"# run: fxc (.*)", source)
    assert command, "a golden starts with '# run: fxc ...'"
    (tmp_path / path.name).write_text(source)
    supply_weights(source, tmp_path)

    done = fxc(*shlex.split(command[1].replace("$FILE", path.name)), cwd=tmp_path, status=None)
    assert done.returncode in (0, 1, 2), done.stderr
    lines = (done.stdout + done.stderr).splitlines() + [f"exit status {done.returncode}"] * (done.returncode != 0)
    printed = "".join(f"# {line}".rstrip() + "\n" for line in lines)
    if request.config.getoption("--update-goldens"):
        path.write_text(source + EXPECT + printed)
    else:
        assert printed == expected, "if the change is meant, run 'make update-goldens'"
