"""However a .graph file or an op library is saved or spelled, it gives what the clean one gives."""

import json

import numpy as np
import pytest
from harness import Model, fxc, random_tensor, write_graph

CLEAN = """\
fxc_graph: 1
inputs:
  y: f32[n, 4]
  no: f32[n, 4]
nodes:
  - {name: on, target: aten.add.Tensor, args: [y, no], kwargs: {alpha: 2}}
  - {name: off, target: aten.to.dtype, args: [on, f16]}
outputs: [on, off]
"""
BLOCK_STYLE = """\
outputs:
- on
- off
nodes:
- kwargs:
    alpha: 2
  args:
  - y
  - no
  target: aten.add.Tensor
  name: on
- args: [on, f16]
  name: off
  target: aten.to.dtype
inputs: {y: "f32[n, 4]", no: 'f32[n,4]'}
fxc_graph: 1
"""
ANCHORS = """\
fxc_graph: 1
inputs: {y: &type "f32[n, 4]", no: *type}
nodes:
  - &first {name: &sum on, target: aten.add.Tensor, args: [y, no], kwargs: {alpha: 2}}
  - {<<: *first, name: off, target: aten.to.dtype, args: [*sum, f16], kwargs: {}}
outputs: [*sum, off]
"""
AS_JSON = {
    "fxc_graph": 1,
    "inputs": {"y": "f32[n, 4]", "no": "f32[n, 4]"},
    "nodes": [
        {"name": "on", "target": "aten.add.Tensor", "args": ["y", "no"], "kwargs": {"alpha": 2}},
        {"name": "off", "target": "aten.to.dtype", "args": ["on", "f16"]},
    ],
    "outputs": ["on", "off"],
}
SPELLINGS = {
    "block_style_in_another_order": BLOCK_STYLE,
    "anchors": ANCHORS,
    "json": json.dumps(AS_JSON, separators=(",", ":")),
    "json_with_tabs": json.dumps(AS_JSON, indent="\t"),
    "torch_ops": CLEAN.replace("aten.", "torch.ops.aten."),
    "colons": CLEAN.replace("aten.", "aten::"),
    "colons_without_overloads": CLEAN.replace("aten.", "aten::").replace(".Tensor", "").replace(".dtype", ""),
    "numpy_types": CLEAN.replace("f32", "float32").replace("f16", "float16"),
    "torch_types": CLEAN.replace("f32", "torch.float32").replace("f16", "torch.float16"),
    "safetensors_types": CLEAN.replace("f32", "F32").replace("f16", "F16"),
}
WAYS_TO_SAVE = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte_order_mark": lambda text: text.encode("utf-8-sig"),
    "utf16_from_windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf16_big_endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "comments": lambda text: ("# caf\u00e9\n" + text.replace("\n", "  # note\n# def forward(\n")).encode(),
    "blank_lines": lambda text: ("\n\n" + text.replace("\n", " \n\n")).encode(),
    "document_marks": lambda text: f"%YAML 1.1\n---\n{text}...\n".encode(),
    "no_last_newline": lambda text: text.rstrip().encode(),
}


def compiled(folder, contents, *flags):
    (folder / "model.graph").write_bytes(contents)
    return fxc("compile", "model.graph", "--emit", "ir", "-o", "-", *flags, cwd=folder).stdout


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("clean"), CLEAN.encode())


def test_words_that_yaml_could_take_for_booleans_are_names(compile_graph):
    inputs = {"y": random_tensor(3, 4), "no": random_tensor(3, 4, seed=1)}
    compile_graph(CLEAN, devices=["cpu"]).check([inputs], lambda y, no: (y + 2 * no, (y + 2 * no).astype(np.float16)))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(tmp_path, clean, spelling):
    assert compiled(tmp_path, SPELLINGS[spelling].encode()) == clean


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_ways_to_save_a_graph_and_an_op_library(tmp_path, clean, way):
    save = WAYS_TO_SAVE[way]
    (tmp_path / "body.graph").write_bytes(save(CLEAN))
    (tmp_path / "ops.yaml").write_bytes(save("fxc_ops: 1\nops:\n  demo::f: {body: body.graph}\n"))
    calling = CLEAN.partition("  - ")[0] + "  - {name: [a, b], target: demo.f, args: [y, no]}\noutputs: [a, b]\n"
    assert compiled(tmp_path, save(calling), "--ops", "ops.yaml") == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  no:", "\tno:", ":4: error: the line is indented with a tab"),
        ("  no:", "  y:", ":4: error: the key 'y' is repeated; it is also on line 3"),
        ("alpha: 2", "alpha: 2, alpha: 3", ":6: error: the key 'alpha' is repeated"),
        ("name: off", "name: on", ":7: error: the name 'on' is repeated; it is also defined on line 6"),
    ],
)
def test_an_ambiguous_file_names_the_line_and_the_cause(tmp_path, old, new, message):
    (tmp_path / "model.graph").write_bytes(WAYS_TO_SAVE["utf16_from_windows"](CLEAN.replace(old, new)))
    assert message in fxc("convert", "model.graph", "-o", "-", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (CLEAN.encode("utf-16-le"), "UTF-16 with a byte-order mark"),
        (
            "a: 1\nb: \ud800\n".encode("utf-16", "surrogatepass"),
            ":2: error: the file is marked as UTF-16, but holds half",
        ),
        ("a: 1\n".encode("utf-16") + b"b", ":2: error: the file is marked as UTF-16, but holds half"),
    ],
    ids=["no_mark", "lone_surrogate", "odd_length"],
)
def test_doubtful_utf16_is_refused(tmp_path, contents, message):
    (tmp_path / "model.graph").write_bytes(contents)
    assert message in fxc("convert", "model.graph", "-o", "-", cwd=tmp_path, status=1).stderr


HUGE = "9999999999 * 9999999999"


def with_argument(text):
    return f'fxc_graph: 1\ninputs: {{x: "f32[n]"}}\nnodes: [{{target: aten._print, args: [{text}]}}]\noutputs: [x]\n'


@pytest.mark.parametrize("text", [f'"{HUGE}"', f'{{string: "{HUGE}"}}', f'{{string: "n * {HUGE}"}}'])
def test_a_string_that_would_overflow_as_a_size_stays_a_string(tmp_path, text):
    (tmp_path / "first.graph").write_text(with_argument(text))
    converted = fxc("convert", "first.graph", "-o", "-", cwd=tmp_path).stdout
    assert HUGE in compiled(tmp_path, converted.encode())


@pytest.mark.parametrize("text", [HUGE, f'"n * {HUGE}"'])
def test_a_size_that_overflows_is_refused_with_its_line(tmp_path, text):
    (tmp_path / "model.graph").write_text(with_argument(text))
    message = fxc("convert", "model.graph", "-o", "-", cwd=tmp_path, status=1).stderr
    assert ":3: error: cannot read the size" in message
    assert "does not fit in 64 bits" in message


NAMED_LIKE_A_LITERAL = {
    "input": 'inputs: {x: "f32[2]", KEY: "f32[2]"}\nnodes: [{name: y, target: aten.add, args: [x, USE]}]',
    "weight": 'inputs: {x: "f32[2]"}\nweights: {KEY: {type: "f32[2]", key: w}}\n'
    "nodes: [{name: y, target: aten.add, args: [x, USE]}]",
}


@pytest.mark.parametrize("place", NAMED_LIKE_A_LITERAL)
@pytest.mark.parametrize(
    ("key", "use"),
    [("inf", "inf"), ('"nan"', "nan"), ("inf", "-inf"), ('"None"', "None"), ("true", "true"), ("1", "1")],
)
def test_a_name_does_not_lose_to_a_literal(tmp_path, place, key, use):
    text = NAMED_LIKE_A_LITERAL[place].replace("KEY", key).replace("USE", use) + "\noutputs: [y]\n"
    source = write_graph(tmp_path, text, {"w": random_tensor(2)})
    assert (
        "is both a literal and a value's name" in fxc("convert", source, "-o", tmp_path / "out.graph", status=1).stderr
    )


def test_quotes_set_a_name_apart_from_a_literal_also_through_convert(tmp_path):
    text = """
        inputs: {inf: "f32[2]", "true": "f32[2]"}
        nodes:
          - {name: "nan", target: aten.clamp, args: ["inf", 0, .inf]}
          - {name: y, target: aten.add, args: ["nan", "true"]}
          - {name: z, target: aten.sum, args: [y, [0], true]}
        outputs: [z]
    """
    fxc("convert", write_graph(tmp_path, text), "-o", tmp_path / "converted.graph")
    inputs = {"inf": np.float32([-1, 2]), "true": np.float32([10, 20])}
    Model.compile(tmp_path / "converted.graph", devices=["cpu"]).check([inputs], [np.float32([32])])


@pytest.mark.parametrize("name", ["inf", "true"])
def test_a_literal_names_no_symbol(tmp_path, name):
    source = write_graph(tmp_path, f"inputs: {{{name}: int}}\noutputs: []\n")
    assert "cannot name a symbol" in fxc("convert", source, "-o", "-", status=1).stderr
