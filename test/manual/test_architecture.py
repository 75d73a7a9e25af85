"""The table of passes and the dumps in docs/architecture.md are the compiler's own."""

import re
import shlex

import pages
import projects
import pytest
from harness import ROOT, fxc

PAGE = "docs/architecture.md"
ROW = re.compile(r'^PASS\(\w+, +"([\w-]+)", +(\w+), +(\w+), +(\w+), +"(.*)"\)$|^BACKEND\((\w+)\)$', re.MULTILINE)
SCOPES = {"MODEL": "the model", "ENTRY": "each entry point", "VARIANT": "each variant", "LIBRARY": "the library"}
DUMPS = {text.splitlines()[0]: text for text in pages.code(PAGE, "text") if text.startswith("// after ")}


def rows_of(path):
    text = path.read_text()
    rows = ROW.findall(text)
    assert len(rows) == len(re.findall(r"^(?:PASS|BACKEND)\(", text, re.MULTILINE)), f"{path} has a row of a new form"
    return rows


def table_row(name, runs_for, form, need, summary):
    form = {"NOTHING": "", "KERNEL_IR": "kernel IR"}.get(form, form.lower())
    cells = f"`{name}`", runs_for, form, "yes" * (need == "OPTIONAL"), f"{summary[0].upper()}{summary[1:]}."
    return f"| {' | '.join(cells)} |".replace("|  |", "| |").replace("|  |", "| |")


def table_of_passes():
    lines = ["| Pass | Runs for | Leaves | Optional | Does |", "|---|---|---|---|---|"]
    for name, scope, form, need, summary, slot in rows_of(ROOT / "passes" / "pipeline.def"):
        if not slot:
            lines.append(table_row(name, SCOPES[scope], form, need, summary))
        for path in sorted(ROOT.glob("codegen/*/passes/passes.def")):
            runs_for = f"{path.parents[1].name.upper()} variants"
            lines += [table_row(row[0], runs_for, *row[2:5]) for row in rows_of(path) if row[2] == slot]
    return "\n".join(lines)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("architecture")
    projects.architecture(folder)
    return folder


@pytest.fixture(scope="module")
def printed(folder):
    """What the page's commands dump, by heading. Where two print one heading, both are kept."""
    dumps = {}
    for block in pages.blocks(PAGE):
        for command in (command for command in block.commands if "--dump-after" in command):
            for dump in re.split(r"^(?=// after )", fxc(*shlex.split(command)[1:], cwd=folder).stderr, flags=re.M)[1:]:
                dumps.setdefault(dump.splitlines()[0], []).append(dump)
    return dumps


def shows(excerpt, dump):
    """A line `...` stands for one or more lines."""
    parts = [r"(?:.*\n)+?" if line == "..." else re.escape(line) + r"\n" for line in excerpt.splitlines()]
    return re.fullmatch("".join(parts), dump)


def test_the_table_has_the_rows_of_the_def_files():
    assert f"\n\n{table_of_passes()}\n\n" in (ROOT / PAGE).read_text(), f"it should be:\n{table_of_passes()}"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_table_is_the_order_in_which_they_run(folder, device):
    rows = re.findall(r"^\| `([\w-]+)` \| (the \w+|each [\w ]+|\w+ variants) \|", (ROOT / PAGE).read_text(), re.M)
    listed = [name for name, scope in rows if scope in (*SCOPES.values(), f"{device.upper()} variants")]
    words = ["layer.graph", "-o", "layer.so", "--target", device, "--cpu", "native", "--time-passes"]
    assert re.findall(r" ms  ([\w-]+)", fxc("compile", *words, cwd=folder).stderr) == [*listed, "total"]


@pytest.mark.parametrize("heading", DUMPS)
def test_a_dump_is_what_the_page_s_command_prints(heading, printed):
    assert any(shows(DUMPS[heading], dump) for dump in printed[heading]), "\n".join(["it prints:", *printed[heading]])


def test_every_form_has_a_dump():
    forms = {name: form for name, _, form, *_ in rows_of(ROOT / "passes" / "pipeline.def") if name}
    assert {forms.get(heading.split()[2]) for heading in DUMPS} >= set(forms.values()) - {"NOTHING"}


def test_an_excerpt_must_mark_what_it_leaves_out():
    assert shows("a\n...\nd\n", "a\nb\nc\nd\n")
    assert not any(shows(excerpt, "a\nb\nc\n") for excerpt in ("a\nb\n", "a\nc\n", "c\n...\n", "a\n...\nb\nc\n"))
