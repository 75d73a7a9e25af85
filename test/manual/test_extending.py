"""Builds fxc with the examples of the three pages on extending it, and uses each."""

import re
import shlex

import numpy as np
import pages
import pytest
from harness import BUILD, ROOT, SANITIZED, Model, execute, random_tensor, write_graph

PAGES = ("docs/internals/adding-an-op.md", "docs/internals/adding-a-pass.md", "docs/internals/adding-a-schedule.md")
GRAPH = """
    symbols:
      n: {min: 0, typical: 4}
    inputs:
      x: f32[n, 3]
    nodes:
      - {name: y, NODE}
    outputs: [y]
"""


def patched(path, hunks):
    """A hunk has no line numbers, and its last line may be the start of one, so that the pages outlive other edits."""
    text = (ROOT / path).read_text()
    for hunk in hunks.split("@@\n"):
        old, new = ("\n".join(line[1:] for line in hunk.splitlines() if line[:1] != sign) for sign in "+-")
        assert text.count(old) == 1, f"{path} has {text.count(old)} places for\n{hunk}"
        text = text.replace(old, new)
    return text


def changed_files():
    files = {}
    for page in PAGES:
        files |= {re.match(r"/\* (\S+) \*/", text)[1]: text for text in pages.code(page, "c")}
        _, *pieces = re.split(r"^--- (\S+)\n", "".join(pages.code(page, "diff")), flags=re.MULTILINE)
        files |= {path: patched(path, hunks) for path, hunks in zip(pieces[::2], pieces[1::2], strict=True)}
    return files


def make_variables(*names):
    rule = "show: ; @echo " + " ".join(f"$({name})" for name in names)
    return shlex.split(execute("make", "-sC", ROOT, *["SANITIZE=1"] * SANITIZED, "--eval", rule, "show").stdout)


def readers_of(tables):
    sources = (path for top in ("cmd", "passes") for path in (ROOT / top).rglob("*.c"))
    return [path for path in sources if any(f'#include "{table}"' in path.read_text() for table in tables)]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The changed files hide the checkout's, and their objects those of the finished build."""
    folder, files = tmp_path_factory.mktemp("extended"), changed_files()
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    sources = [folder / path for path in files if path.endswith(".c")]
    sources += readers_of([path for path in files if path.endswith(".def")])
    flags = [f"-I{folder}", *make_variables("C_FLAGS", "LLVM_FLAGS", "SANITIZERS"), "-Werror"]
    libraries = [BUILD / "libfxc.a", *make_variables("LIBRARIES"), "-Wl,--build-id,--strip-debug"]
    execute("cc", *flags, *sources, BUILD / "objects/cmd/main.o", *libraries, "-o", folder / "fxc", cwd=ROOT)
    return folder / "fxc"


def compile_with(program, folder, node, devices=("cpu", "cuda"), flags=()):
    write_graph(folder, GRAPH.replace("NODE", node))
    words = ["compile", "model.graph", "-o", "model.so", "--no-cache", "--target", ",".join(devices), *flags]
    log = execute(program, *words, cwd=folder).stderr
    return Model(folder / "model.graph", folder / "model.so", devices), log


def test_the_op(extended, tmp_path):
    model, _ = compile_with(extended, tmp_path, "target: demo.squareplus, args: [x]")
    model.check([{"x": random_tensor(37, 3)}], lambda x: (x + np.sqrt(x * x + 4)) / 2)


def test_the_pass(extended, tmp_path):
    x = random_tensor(30, 3)
    product, quotient = x * np.float32(1 / 3), x / np.float32(3)
    assert (product != quotient).any()
    for flag, expected in (("--dump-after", product), ("--skip", quotient)):
        model, log = compile_with(extended, tmp_path, "target: aten.div, args: [x, 3]", flags=[flag, "reciprocals"])
        assert ("// after reciprocals" in log) == (flag == "--dump-after")
        model.check([{"x": x}], [expected], rtol=0, atol=0)


def test_the_schedule(extended, tmp_path):
    model, _ = compile_with(extended, tmp_path, "target: aten.exp, args: [x]", devices=["cpu"])
    (kernel,) = model.describe("cpu")["kernels"]
    assert "plain" in kernel["name"]
    model.check([{"x": random_tensor(rows, 3)} for rows in (0, 1, 2, 3, 8, 11, 100)], lambda x: np.exp(x))
