"""`make install`. The slower ways are in check_packages.py."""

import os
import sys

import pytest
from harness import BUILD, ROOT, execute
from installed import check_installation


def make(goal, stage):
    """With -o, Make takes the compiler as it is, whatever flags it was built with."""
    build = os.path.relpath(BUILD, ROOT)
    places = [f"BUILD={build}", f"DESTDIR={stage}", "PREFIX=/opt/my tools", "PYTHON_DIR=/opt/my tools/python"]
    execute("make", "-C", ROOT, "-o", f"{build}/fxc", goal, *places)
    return stage / "opt" / "my tools"


def test_a_staged_installation_works_anywhere_and_can_be_removed(tmp_path):
    prefix = make("install", tmp_path / "stage")
    for name in ("include/fxc.h", "include/fxc_op.h", "share/man/man1/fxc.1", "share/bash-completion/completions/fxc"):
        assert (prefix / name).stat().st_size
    pages = {path.relative_to(ROOT / "docs") for path in ROOT.glob("docs/**/*.md") if "examples" not in path.parts}
    assert {path.relative_to(prefix / "share/doc/fxc") for path in prefix.glob("share/doc/fxc/**/*.md")} == pages
    moved = prefix.rename(tmp_path / "moved")
    check_installation(tmp_path / "work", moved / "bin" / "fxc", packages=moved / "python")
    moved.rename(prefix)
    make("uninstall", tmp_path / "stage")
    assert not [path for path in prefix.rglob("*") if not path.is_dir()]


@pytest.mark.needs_torch
@pytest.mark.loads_library
def test_pytorch_finds_the_backend_by_its_name(tmp_path):
    script = """
import torch
print(torch.compile(lambda x: x * 2 + 1, backend="fxc", options={"allow_eager": False})(torch.arange(3)).tolist())
"""
    packages = make("install", tmp_path) / "python"
    assert execute(sys.executable, "-c", script, cwd=tmp_path, env={"PYTHONPATH": packages}).stdout == "[1, 3, 5]\n"
