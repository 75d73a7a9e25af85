"""The pages' links lead somewhere, and the README leads to every page."""

import re

import pages
import pytest
from harness import ROOT


def prose(path):
    return pages.FENCE.sub("", path.read_text())


def links(page):
    """Each link's file and heading."""
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`]+`", "", prose(ROOT / page)))
    return [(((ROOT / page).parent / name).resolve() if name else ROOT / page, anchor) for name, anchor in targets]


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", pages.PAGES)
def test_links_name_a_file_and_a_heading(page):
    assert [link for link in links(page) if not link[0].exists() or (link[1] and link[1] not in anchors(link[0]))] == []


def test_the_readme_links_to_every_page():
    assert {ROOT / page for page in pages.PAGES[1:]} <= {path for path, _ in links("README.md")}
