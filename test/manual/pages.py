"""Finds the commands and the code in the README and the manual."""

import re
import textwrap
from dataclasses import dataclass

from harness import ROOT

PAGES = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))]

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
INDENTED = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")
# Within a sentence or a table, a command is one of these programs with arguments, or a script by its path.
PROGRAM = r"(?:build/)?fxc|make|cmake|cc|gcc|clang\S*|sh|bash|sudo|apt\S*|pip3?|python3?|pytest|git|tar|mpi\w+"
INLINE = re.compile(rf"(?:[A-Z_]+=\S+ )*(?:(?:{PROGRAM}|\./\S+|scripts/\S+) .*|\.ci/run)")


@dataclass(frozen=True)
class Block:
    """Commands that follow each other. In a transcript, `output` is what the page says that they print."""

    page: str
    commands: tuple
    output: str = ""


def code(page, language):
    """The fenced blocks in that language."""
    blocks = FENCE.findall((ROOT / page).read_text())
    return [textwrap.dedent(text) for _, name, text in blocks if name == language]


def _parse_block(page, text):
    lines = [" ".join(re.sub(r"\s#\s.*", "", line).split()) for line in text.replace("\\\n", " ").splitlines()]
    if lines[0].startswith("$ "):
        output = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
        return Block(page, tuple(line[2:] for line in lines if line.startswith("$ ")), output)
    is_message = lines[0].split()[0].endswith(":")
    return Block(page, () if is_message else tuple(line for line in lines if line and not line.startswith("#")))


def blocks(page):
    """Every indented or `sh` block is commands, unless it is a message such as `file: error: ...`. Other text that a
    page shows belongs in a fence."""
    prose = FENCE.sub("", (ROOT / page).read_text())
    shown = [*INDENTED.findall(prose), *(text for name in ("sh", "bash", "console") for text in code(page, name))]
    spans = [" ".join(span.replace(r"\|", "|").split()) for span in re.findall(r"`([^`]+)`", INDENTED.sub("", prose))]
    found = [_parse_block(page, text) for text in shown]
    found += [Block(page, (span,)) for span in spans if INLINE.fullmatch(span)]
    return [block for block in dict.fromkeys(found) if block.commands]
