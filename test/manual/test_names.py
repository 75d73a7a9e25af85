"""The files and folders of the checkout that the pages name exist."""

import re

import pages
import pytest
from harness import ROOT

TOPS = ("cmd", "codegen", "docs", "ir", "lib", "packaging", "passes", "runtime", "scripts", "test")
PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(TOPS)})/[\w./-]*[\w/]")


@pytest.mark.parametrize("page", pages.PAGES)
def test_a_path_from_the_top_exists(page):
    """The first line of a C example names a file that the reader is to add."""
    text = re.sub(r"^```c\n/\* \S+ \*/$", "", (ROOT / page).read_text(), flags=re.MULTILINE)
    assert [path for path in PATH.findall(text) if not (ROOT / path).exists()] == []
