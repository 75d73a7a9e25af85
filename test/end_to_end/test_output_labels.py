"""Outputs keep what the module called them, beside their names output_0, output_1 and so on."""

import json
import re
import zipfile

import numpy as np
import pytest
from arrays import save_tensors
from harness import ROOT, Model, execute, fxc, write_graph

LABELS = ["pred_boxes", "gone", "count", None, "a.b", "A_b", "*/ \u00e9\n", "output_0"]
GRAPH = """
    inputs: {x: "f32[2]"}
    nodes: [{name: y, target: aten.neg, args: [x]}]
    outputs: [x, null, y, x, [x, x], x, y]
"""
X = np.float32([1, 2])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    source = write_graph(folder, f"{GRAPH}    output_labels: {json.dumps(LABELS)}\n")
    fxc("convert", source, "-o", folder / "m.graph")
    return Model.compile(folder / "m.graph", devices=["cpu"])


def test_the_header_has_their_indices(model):
    header = model.library.with_suffix(".h")
    macros = dict(re.findall(r"#define FXC_M_OUTPUT_(\w+) (\d+)", header.read_text()))
    expected = {"COUNT": "7", "INDEX_PRED_BOXES": "0", "INDEX_COUNT": "1", "INDEX_______": "5", "INDEX_OUTPUT_0": "6"}
    assert macros == expected
    assert "pred_boxes (output_0): f32[2]" in header.read_text()
    execute("cc", "-fsyntax-only", "-Wall", "-Werror", header)


def test_inspect_and_describe_show_them(model):
    assert "  count (output_2): f32[2]\n  output_3: f32[2]\n" in fxc("inspect", model.library).stdout
    outputs = json.loads(fxc("inspect", model.library, "--json").stdout)["outputs"]
    assert outputs == [{"name": f"output_{k}", "label": label} for k, label in enumerate(LABELS) if k != 1]


def test_files_have_the_names_and_check_takes_either(model, tmp_path):
    assert list(model.run([{"x": X}])[0]) == [f"output_{k}" for k in (0, 2, 3, 4, 5, 6, 7)]

    def check(expected, status):
        files = ["-i", save_tensors(tmp_path / "in", {"x": X}), "-e", save_tensors(tmp_path / "out", expected)]
        done = fxc("check", model.library, *files, status=status)
        return done.stdout + done.stderr

    assert "count matches" in check({"count": -X, "output_0": X, "pred_boxes": X}, 0)
    assert "count differs" in check({"output_2": -X, "count": X}, 1)
    assert "no result 'gone'" in check({"gone": X}, 1)


def test_a_wrong_count_of_labels_is_refused(tmp_path):
    source = write_graph(tmp_path, f"{GRAPH}    output_labels: [a, b]\n")
    assert "there are 8 outputs and 2 output_labels" in fxc("compile", source, "--emit=ir", "-o-", status=1).stderr


LEAF = {"type": None, "context": None, "children_spec": []}


def node(kind, context, *children):
    return {"type": kind, "context": context, "children_spec": children or [LEAF, LEAF]}


@pytest.mark.parametrize(
    ("tree", "labels"),
    [
        (node("transformers.Output", '["logits", "pred_boxes"]'), ["logits", "pred_boxes"]),
        (node("builtins.dict", '[7, "b"]'), ["7", "b"]),
        (node("a.Dataclass", '[["a", "b"], ["absent"]]'), ["a", "b"]),
        (node("collections.namedtuple", "a.Pair"), ["left", "right"]),
        (node("collections.defaultdict", {"dict_context": ["a", "b"]}), ["a", "b"]),
        (node("builtins.dict", '["h"]', node("builtins.tuple", "null")), ["h.0", "h.1"]),
        (node("builtins.list", "null", LEAF, node("builtins.dict", '["a"]', LEAF)), [None, "1.a"]),
        (node("builtins.dict", json.dumps(["a" * 257, "b"])), [None, "b"]),
        (node("builtins.tuple", "null"), None),
        (node("a.Custom", "[3, 4]"), None),
        (node("builtins.dict", '["a"]', LEAF), None),
    ],
)
def test_an_archives_pytree_gives_them(tmp_path, tree, labels):
    with (
        zipfile.ZipFile(ROOT / "test/fixtures/pt2/in_place.pt2") as old,
        zipfile.ZipFile(tmp_path / "m.pt2", "w") as new,
    ):
        for name in old.namelist():
            contents = old.read(name)
            if name.endswith("models/model.json"):
                module = (program := json.loads(contents))["graph_module"]
                module["module_call_graph"][0]["signature"]["out_spec"] = json.dumps([1, tree])
                module["treespec_namedtuple_fields"] = {"a.Pair": {"field_names": ["left", "right"]}}
                contents = json.dumps(program)
            new.writestr(name, contents)
    fxc("convert", tmp_path / "m.pt2", "-o", tmp_path / "m.graph")
    written = re.search(r"^output_labels: (.*)", (tmp_path / "m.graph").read_text(), re.MULTILINE)
    assert (written and json.loads(written[1])) == labels
