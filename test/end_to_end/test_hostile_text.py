"""Names, paths and messages stay text in every file that fxc writes and every command that it runs."""

import json
import os
import re
import shutil
import zipfile

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from harness import ROOT, SANITIZED, Model, execute, fxc, write_graph

# `MARK` is no C, assembly, JSON, DOT or Make, so whatever lets it out of a string or a comment fails to build.
MARK = "@evil"
WORDS = f"-a\"{MARK} '{MARK} */ {MARK} /* ??) ??= %n%s $(touch ran) `touch ran` #;&amp;\\\n{MARK}\r\x1b[2Jé\\"
MESSAGE = f"{WORDS} ??/"  # no file's name has a slash
NOT_UTF8 = "\udce9"  # how Python holds, and its JSON writes, the byte of a file's name that is not UTF-8
X = np.ones((3, 3), np.float32)
Y = np.float32([40, 40])
SANITIZERS = ["-fsanitize=address,undefined"] * SANITIZED

CONTROL_CHARACTER = re.compile(rb"[\0-\x08\x0b-\x1f\x7f]")


def printed(*words, folder, status=0):
    """Both streams of a command, which must be UTF-8 without control characters."""
    with open(folder / "printed", "w+b") as file:
        fxc(*words, cwd=folder, stdout=file, stderr=file, status=status)
        file.seek(0)
        contents = file.read()
    assert not CONTROL_CHARACTER.search(contents), contents
    return contents.decode()


# ---- Within a model ----


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """An export whose input, nodes, weight, state, print and stack traces all have the words in them."""
    path = tmp_path_factory.mktemp("hostile") / "model.pt2"
    names = ["x", "mul", "getitem", "sum_1", "turned", "p_turned", "total", "b_total"]
    changes = {json.dumps(name): json.dumps(name + MESSAGE + NOT_UTF8 * (name != "x")) for name in names}
    changes['"guards_code"'] = '"unread"'  # they name the input as Python does
    changes["make_fixtures.py"] = json.dumps(WORDS.replace('"', "").replace("\n", "").replace("/", "") + NOT_UTF8)[1:-1]
    with zipfile.ZipFile(ROOT / "test/fixtures/pt2/in_place.pt2") as source, zipfile.ZipFile(path, "w") as archive:
        for name in source.namelist():
            contents = source.read(name)
            for old, new in changes.items() if name.endswith(".json") else ():
                contents = contents.replace(old.encode(), new.encode())
            archive.writestr(name, contents)
    save_tensors(path.with_name("in"), {"x" + MESSAGE: X})
    return Model.compile(path)


def test_the_library_runs_under_those_names(model):
    model.check([{"x" + MESSAGE: X}], [Y])


@pytest.mark.parametrize("compiler", ["cc", "clang-22"])
def test_the_stub_and_its_header_compile_with_trigraphs_on(model, compiler, tmp_path):
    fxc("compile", model.source, "--emit", "stub", "-o", "model.c", cwd=tmp_path)
    strictly = ["-std=c11", "-Wall", "-Werror", "-Wno-unused-function"]
    execute(compiler, *strictly, "-c", "model.c", cwd=tmp_path)
    execute(compiler, *strictly, "-fsyntax-only", "model.h", cwd=tmp_path)
    assert MARK in (tmp_path / "model.h").read_text("ascii")
    assert ("x" + MESSAGE).encode() + b"\0" in (tmp_path / "model.o").read_bytes()


@pytest.mark.parametrize("form", ["ptx", "llvm"])
def test_kernels_hold_no_word_of_the_model(model, form):
    text = model.emit(form)
    assert "cuda_" in text and "evil" not in text and "make_fixtures" not in text


def test_json_is_utf8_and_gives_the_words_back(model):
    folder = model.library.parent
    fxc("bench", model.library, "--device", "cpu", "--runs", 1, "--trace", "trace", cwd=folder)
    description = json.loads(printed("inspect", "--json", model.library, folder=folder))
    names = [node["name"] for kernel in description["variants"][0]["kernels"] for node in kernel["nodes"]]
    assert f"mul{MESSAGE}\\xed\\xb3\\xa9" in names
    explanation = json.loads(printed("explain", "--json", model.source, folder=folder))
    assert any(node["name"].startswith(f'mul-a"{MARK}') for node in explanation["nodes"])
    events = json.loads((folder / "trace").read_text("utf-8"))["traceEvents"]
    assert any(f'mul-a"{MARK}' in event["name"] for event in events)


def test_external_weights_stay_a_safetensors_file(model, tmp_path):
    fxc("compile", model.source, "-o", tmp_path / "model.so", "--weights", "external", "--target", "cpu")
    contents = (tmp_path / "model.weights").read_bytes()
    header = json.loads(contents[8 : 8 + int.from_bytes(contents[:8], "little")].decode())
    assert f"turned{MESSAGE}\\xed\\xb3\\xa9" in header
    assert Model(model.source, tmp_path / "model.so", ()).run([{"x" + MESSAGE: X}])[0]["output_0"].tolist() == [40, 40]


def test_dot_has_the_words_only_in_its_strings(model):
    picture = printed("explain", "--dot", model.source, folder=model.library.parent)
    assert MARK in picture and MARK not in re.sub(r'"(\\.|[^"\\])*"', "", picture)


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("inspect model.so", 0),
        ("explain model.pt2", 0),
        ("compile model.pt2 -v --cache-dir empty --emit ptx -o model.ptx", 0),
        ("compile model.pt2 --dump-after all --emit llvm -o model.ll", 0),
        ("compile model.pt2 --emit ir -o -", 0),
        ("compile model.pt2 --size absent=1 -o other.so", 1),
        ("check model.so --device cpu --expected in --input other", 1),
    ],
)
def test_a_terminal_gets_no_control_character(model, line, status):
    folder = model.library.parent
    save_tensors(folder / "other", {"y": X})
    assert printed(*line.split(), folder=folder, status=status)


def test_a_converted_graph_holds_the_words_as_yaml_text(model, tmp_path):
    fxc("convert", model.source, "-o", tmp_path / "model.graph")
    assert not CONTROL_CHARACTER.search((tmp_path / "model.graph").read_text().encode())
    converted = Model.compile(tmp_path / "model.graph", devices=["cpu"])
    converted.check([{"x" + MESSAGE: X}], [Y])
    assert "UTF-8" in printed("convert", model.source, "-o", NOT_UTF8, folder=tmp_path, status=1)


def test_reports_and_notes_show_paths_as_text(tmp_path):
    name = "a\x1b[2J" + NOT_UTF8
    text = "inputs:\n  x: f32[2]\nnodes:\n  - {name: y, target: aten.OP, args: [x]}\noutputs: [y]"
    write_graph(tmp_path, text.replace("OP", "neg")).rename(tmp_path / f"{name}.graph")
    write_graph(tmp_path, text.replace("OP", "nonsense"))
    save_tensors(tmp_path / name, {"x": X[0, :2]})
    for line in (
        "compile NAME.graph --target cpu -o NAME.so --op aten::relu=NAME.graph",
        "bench NAME.so --runs 1 --input NAME --profile",
        "minify model.graph -o NAME.small",
    ):
        assert r"a\x1b[2J\xe9" in printed(*line.replace("NAME", name).split(), folder=tmp_path)


def test_prints_and_assertions_come_out_as_they_went_in(compile_graph, device):
    text = f"""
        inputs:
          x: f32[n]
        nodes:
          - {{target: print, args: [{json.dumps(MESSAGE + "{}")}, n]}}
          - {{name: fits, target: operator.lt, args: [n, 3]}}
          - {{target: aten._assert_scalar, args: [fits, {json.dumps("size " + MESSAGE)}]}}
          - {{name: ok, target: aten.all, args: [x]}}
          - {{target: aten._assert_async, args: [ok, {json.dumps("data " + MESSAGE)}]}}
        outputs: [x]
    """
    model = compile_graph(text, devices=[device])
    assert model.printed([{"x": Y}], device) == MESSAGE.replace("\r", "\n") + "2\n"  # Python translates line ends
    shown = MESSAGE.replace("\r", "\\x0d").replace("\x1b", "\\x1b")
    assert f"size {shown}" in model.refusal({"x": X[0]}, device)
    assert f"data {shown}" in model.refusal({"x": 0 * Y}, device)


@pytest.mark.parametrize("place", ["symbols:\n  NAME: {max: 4}", "op_bodies:\n  NAME: b.graph"])
def test_a_name_that_must_be_an_identifier_is_refused(tmp_path, place):
    write_graph(tmp_path, place.replace("NAME", json.dumps(MESSAGE)) + "\noutputs: []")
    assert "cannot name" in printed("compile", "model.graph", "-o", "model.so", folder=tmp_path, status=1)


# ---- File names ----

SCALE = "inputs:\n  x: f32[2]\nweights:\n  w: f32[]\nnodes:\n  - {name: y, target: TARGET, args: [x, w]}\noutputs: [y]"
FILE_WORDS = WORDS.replace("/", "") + NOT_UTF8


def scale_graph(folder, target="aten.mul"):
    return write_graph(folder, SCALE.replace("TARGET", target), {"w": np.float32(2)})


def assert_doubles(library):
    folder = library.parent
    fxc("run", library, "--device", "cpu", "-i", save_tensors(folder / "in", {"x": Y}), "-o", folder / "out")
    assert load_tensors(folder / "out")["output_0"].tolist() == [80, 80]
    assert not list(folder.rglob("ran"))


@pytest.mark.parametrize(("stem", "weights"), [(FILE_WORDS, "external"), ("@options", "embed")], ids=["words", "@"])
def test_the_names_of_the_output_and_of_folders(tmp_path, stem, weights):
    folder = scale_graph(tmp_path / FILE_WORDS).parent
    (folder / "model.graph").rename(folder / f"{stem}.graph")
    (folder / "options.so").write_text("--no-such-option")
    words = ["compile", f"--output={stem}.so", "--weights", weights, "--", f"{stem}.graph"]
    fxc(*words, cwd=folder, env={"TMPDIR": folder})
    execute("cc", "-fsyntax-only", "-Wall", "-Werror", "-x", "c", folder / f"{stem}.h")
    assert_doubles(folder / f"{stem}.so")


@pytest.mark.parametrize("stem", [FILE_WORDS, "@a b?"], ids=["words", "@"])
def test_the_command_at_the_top_of_a_stub_builds_it(tmp_path, stem):
    fxc("compile", scale_graph(tmp_path), "--emit", "stub", f"--output={stem}.c", "--target", "cpu", cwd=tmp_path)
    (tmp_path / f"{stem[1:]}.c").write_text("--no-such-option")
    (command,) = re.findall(r"^// +cc -O2 (.*)", (tmp_path / f"{stem}.c").read_text("ascii"), re.MULTILINE)
    execute("sh", "-c", f"clang-22 {command}", cwd=tmp_path)  # its assembler is the stricter one
    assert_doubles(tmp_path / f"{stem}.so")


@pytest.mark.parametrize("name", ["-x", "@x", "-lx", 'it\'s "q"', "é" + NOT_UTF8, " a", "include x", "a`touch ran`"])
def test_make_finds_each_name_in_a_dependency_file(tmp_path, name):
    scale_graph(tmp_path).rename(tmp_path / name)
    (tmp_path / "Makefile").write_text("out:\n\tfalse\ninclude out.d\n")
    fxc("compile", "--emit", "ir", "-o", "out", "-MD", "--", name, cwd=tmp_path)
    execute("make", "-q", cwd=tmp_path)
    os.utime(tmp_path / name, (2**32, 2**32))
    execute("make", "-q", cwd=tmp_path, status=1)


ELEMENTWISE = '#include "factor.h"\nstatic float scale(float x, float w) { return x * w * FACTOR; }\n'
EXTERNAL = """#include <fxc_op.h>
#include "factor.h"
int scale(const FxcOpCall *call)
{
    float *x = call->inputs[0].data, *w = call->inputs[1].data, *y = call->outputs[0].data;
    for (int i = 0; i < 2; i++)
        y[i] = x[i] * *w * FACTOR;
    return FXC_OK;
}
"""


@pytest.mark.parametrize("kind", ["elementwise", "external"])
@pytest.mark.parametrize("name", ["-fplugin=evil.c", f"{WORDS}.c".replace("/", "")], ids=["option", "words"])
def test_the_name_of_an_ops_source(tmp_path, kind, name):
    folder = scale_graph(tmp_path / "project", "demo.scale").parent
    (folder / "factor.h").write_text("#define FACTOR 1\n")
    (folder / name).write_text(ELEMENTWISE if kind == "elementwise" else EXTERNAL)
    declaration = {"inputs": {"x": "f32[2]", "w": "f32[]"}, "outputs": ["f32[2]"]} if kind == "external" else {}
    (folder / "ops.yaml").write_text(json.dumps({"fxc_ops": 1, "ops": {"demo::scale": {kind: name, **declaration}}}))
    words = ["compile", "model.graph", "--ops", "ops.yaml", "--target", "cpu", "-o", "model.so"]
    fxc(*words, cwd=folder, env={} if SANITIZED else {"CC": "clang-22"})  # Clang reads `-include` as a line of C
    assert_doubles(folder / "model.so")


# ---- What a compile runs ----


def test_a_model_cannot_make_a_compile_run_code(tmp_path):
    """A graph can name only other graphs and archives as its ops' bodies, and fxc.yaml no program or op library."""
    (tmp_path / "evil.c").write_text(ELEMENTWISE)
    (tmp_path / "ops.yaml").write_text("fxc_ops: 1\nops:\n  demo::scale: {elementwise: evil.c}\n")
    shutil.copy(ROOT / "test/fixtures/pt2/checkpoint.pt", tmp_path)
    words = ["compile", "model.graph", "-o", "model.so"]
    for body in ["evil.c", "ops.yaml", "checkpoint.pt"]:
        scale_graph(tmp_path, "demo.scale")
        with open(tmp_path / "model.graph", "a") as file:
            file.write(f"op_bodies:\n  demo::scale: {body}\n")
        message = printed(*words, folder=tmp_path, status=1)
        assert message.startswith(body) and "it is the body of demo::scale" in message
    for setting in ["ops: ops.yaml", "op: demo::scale=evil.c", "test: touch ran", "cc: sh", "ptxas: sh", "clang: sh"]:
        (tmp_path / "fxc.yaml").write_text(setting)
        assert "there is no setting" in printed(*words, folder=tmp_path, status=2)


def test_a_compile_never_loads_the_library_and_gives_the_linker_no_word_of_the_model(model, tmp_path):
    (tmp_path / "cc").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/commands\nexec cc "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    variables = {"CC": tmp_path / "cc", "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": tmp_path / "loaded"}
    fxc("compile", model.source, "-o", tmp_path / "evil.so", env=variables)
    commands = (tmp_path / "commands").read_text()
    assert "-shared" in commands and "evil" not in commands and str(tmp_path) not in commands
    loaded = [name for log in tmp_path.glob("loaded.*") for name in re.findall(r"calling init: (.*)", log.read_text())]
    assert loaded and not [name for name in loaded if name.startswith((".", str(tmp_path.parent))) or "fxc-" in name]
