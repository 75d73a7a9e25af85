"""What the first release wrote still opens, and all that it offered is still there. These tests must never be edited.

written.tar.xz holds that release's own output: ../version_1/model.graph compiled for x86-64 and sm_80, with embedded
and with external weights, and three archives of test/fixtures/pt2 converted to .graph files.
"""

import inspect
import json
import platform
import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT, Model, execute
from harness import fxc as command

HERE = Path(__file__).parent
SOURCES = HERE.with_name("version_1")
X = np.arange(8, dtype=np.float32).reshape(2, 4)
needs_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored libraries are for x86-64")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    with tarfile.open(HERE / "written.tar.xz") as archive:
        for member in archive:
            (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folder


@needs_x86_64
@pytest.mark.parametrize("name", ["embed.so", "external.so"])
def test_the_command_opens_its_libraries(written, name):
    library = written / name
    Model(None, library, ("cpu",)).check([{"x": X}] * 2, [np.float32([100, 220]), np.float32([200, 440])])
    assert all(words in command("inspect", library).stdout for words in ("f32[rows, 4]", "sm_80", "calls"))
    assert "median" in command("bench", library, "--device=cpu", "--runs=1", "--trace", written / "trace").stdout


@needs_x86_64
@pytest.mark.loads_library
def test_python_opens_its_libraries(written):
    import fxc

    with fxc.load(written / "external.so") as model:
        assert model(X).tolist() == [100, 220]
        assert (model.device, model.variant, model.get_state("calls")) == ("cpu", "x86-64", 1)
        assert [info.name for info in (*model.inputs, *model.outputs, *model.state)] == ["x", "output_0", "calls"]
        with pytest.raises(fxc.InputError, match="rows"):
            model(X[:1])


def test_a_new_library_takes_its_weights(written, tmp_path):
    library = tmp_path / "model.so"
    command("compile", SOURCES / "model.graph", "-o", library, "--ops", SOURCES / "ops.yaml", "--target=cpu")
    flags = ["--weights", written / "external.weights"]
    Model(None, library, ("cpu",)).check([{"x": X}], [np.float32([100, 220])], flags=flags)


@pytest.mark.parametrize("name", ["in_place", "functional"])
def test_its_graphs_with_weights_compile(written, name):
    model = Model.compile(written / f"{name}.graph", devices=["cpu"])
    model.check([{"x": np.eye(3, dtype=np.float32)}], [np.float32([34, 40])])


def test_its_graph_with_guards_and_a_branch_compiles(written):
    model = Model.compile(written / "guarded.graph", devices=["cpu"])
    x = np.ones((4, 6), np.float32)
    inputs = {"named_a_b": x, "steps": np.int64(2), "rest_0": np.ones(3, np.float32)}
    model.check([inputs, inputs | {"named_a_b": -x}], [np.sin(3 * x) + 3, np.cos(3 * x) + 3])
    assert "named_a_b" in model.refusal(inputs | {"named_a_b": x[:3]})


def test_its_settings_and_tuning_files_are_read(tmp_path):
    (tmp_path / "fxc.yaml").write_text("fxc_config: 1\ntarget: [cuda]\narch: [sm_90]\ncache-dir: .fxc-cache\n")
    tuning = {"fxc_tuning": 1, "architecture": "sm_90", "parameters": {"multiprocessors": 132, "threads": 512}}
    (tmp_path / "tuning.json").write_text(json.dumps(tuning))
    words = [SOURCES / "model.graph", "--ops", SOURCES / "ops.yaml", "--tuning=tuning.json", "--emit=ptx", "-o-"]
    assert ".target sm_90" in command("compile", *words, cwd=tmp_path).stdout


def test_each_subcommand_has_its_options_choices_and_variables():
    for entry in (HERE / "options.txt").read_text().replace("\n ", "").splitlines():
        subcommand, words = entry.split(":")
        assert set(words.split()) <= set(re.findall(r"[\w-]+", command(subcommand, "--help").stdout))


def test_the_headers_have_its_names_and_layout():
    execute("cc", "-std=c11", "-fsyntax-only", f"-I{ROOT}", HERE / "layout.c")


def test_the_python_functions_have_its_parameters():
    import fxc

    earlier = {
        fxc.load: lambda path, device="cpu", threads=None, *, weights=None, variant=None, checking=False, flat=False: 0,
        fxc.compile: lambda model, output, *, target=None, arch=None, cpu=None, sizes=None, flags=(): 0,
        fxc.export: lambda module, example, path, *, keywords=None, free=None, dynamic_shapes=None, backward=False: 0,
        fxc.Model.get_state: lambda self, name: 0,
        fxc.Model.set_state: lambda self, name, value: 0,
        fxc.Model.seed: lambda self, seed: 0,
        **dict.fromkeys([fxc.Model.reset_state, fxc.Model.synchronize, fxc.Model.describe], lambda self: 0),
        fxc.Model.close: lambda self: 0,
    }
    for function, form in earlier.items():
        old, new = inspect.signature(form).parameters, inspect.signature(function).parameters
        positional = [name for name in old if old[name].kind != old[name].KEYWORD_ONLY]
        assert list(new)[: len(positional)] == positional
        assert all((new[name].kind, new[name].default) == (old[name].kind, old[name].default) for name in old)
        assert all(new[name].default is not new[name].empty for name in new.keys() - old.keys())
    assert all(issubclass(error, fxc.Error) for error in (fxc.CompileError, fxc.InputError, fxc.LoadError))
    assert issubclass(fxc.Error, RuntimeError) and issubclass(fxc.InputError, ValueError)
    assert {"name", "dtype", "shape", "mutated", "scalar"} <= set(inspect.signature(fxc.TensorInfo).parameters)
