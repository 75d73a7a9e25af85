"""Each .graph file here holds a command, a reason, a graph, and what the command prints:

    # run: fxc compile $FILE --emit ir -o -
    # Reshapes that cancel disappear.
    fxc_graph: 1
    ...
    # expect:
    # graph(...

`make update-goldens` writes the last part, for review. Weights that a file declares are supplied as zeros.
A command that ends with `2>&1 | grep WORD` keeps only those lines of a long dump. One that compiles for a back end
names its --cpu or --arch, and emits LLVM's text, which any host can do for any target.
"""

import itertools
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from arrays import TYPES, save_tensors
from harness import ROOT, fxc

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


def command_of(source):
    """Its words, and what a line must hold to be kept."""
    command = re.match(r"# run: fxc (.*?)(?: 2>&1 \| grep (\w+))?\n", source)
    assert command, "a golden starts with '# run: fxc ...'"
    return shlex.split(command[1]), command[2] or ""


def values_of(flag, words):
    return words[words.index(flag) + 1].split(",") if flag in words else []


def dumped_rows(table):
    """The name of each pass that leaves a form."""
    rows = re.findall(r'^PASS\(\w+, *"(.+?)", *\w+, *(\w+),', table.read_text(), re.MULTILINE)
    assert len(rows) == table.read_text().count("\nPASS(") > 0
    return [name for name, form in rows if form != "NOTHING"]


def test_every_pass_has_a_golden():
    wanted = {(name, None) for name in dumped_rows(ROOT / "passes" / "pipeline.def")}
    for table in ROOT.glob("codegen/*/passes/passes.def"):
        wanted |= {(name, table.parents[1].name) for name in ["schedule", "kernel-ir", *dumped_rows(table)]}
    for path in GOLDENS:
        source, _, expected = path.read_text().partition(EXPECT)
        words, _ = command_of(source)
        if "# exit status" not in expected:
            wanted -= set(itertools.product(values_of("--dump-after", words), [None, *values_of("--target", words)]))
    assert not wanted, "each of these passes, with its back end, needs a golden that has it in --dump-after"


@pytest.mark.parametrize("path", GOLDENS, ids=[path.stem for path in GOLDENS])
def test_golden(path, tmp_path, request):
    source, _, expected = path.read_text().partition(EXPECT)
    words, kept = command_of(source)
    (tmp_path / path.name).write_text(source)
    supply_weights(source, tmp_path)

    done = fxc(*(word.replace("$FILE", path.name) for word in words), cwd=tmp_path, status=None)
    assert done.returncode in (0, 1, 2), done.stderr
    lines = [line for line in (done.stdout + done.stderr).splitlines() if kept in line]
    lines += [f"exit status {done.returncode}"] * (done.returncode != 0)
    printed = "".join(f"# {line}".rstrip() + "\n" for line in lines)
    if request.config.getoption("--update-goldens"):
        path.write_text(source + EXPECT + printed)
    else:
        assert printed == expected, "if the change is meant, run 'make update-goldens'"
