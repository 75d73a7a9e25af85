"""Bad input ends in status 1 and a message with the place and the cause, and never harms what was there before."""

import os
import random
import resource
import shutil
import signal
import subprocess
import time
import zipfile

import numpy as np
import pytest
from arrays import save_tensors
from harness import FXC, SANITIZED, SIMULATOR, Model, environment, fxc, random_tensor, write_graph

GOOD = """\
fxc_graph: 1
inputs:
  pixels: f32[n, 6]
weights_file: weights.safetensors
weights:
  w: f32[6, 4]
nodes:
  - {name: product, target: aten.mm, args: [pixels, w]}
  - {name: y, target: aten.relu, args: [product]}
outputs: [y]
"""
WEIGHTS = {"w": random_tensor(6, 4)}
X = random_tensor(2, 6)


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.fixture
def folder(tmp_path, model):
    """Holds a good model, and the output of an earlier build."""
    write_graph(tmp_path, GOOD, WEIGHTS)
    (tmp_path / "model.so").write_bytes(b"the old library")
    (tmp_path / "model.h").write_text(model.library.with_suffix(".h").read_text() + "/* the old header */\n")
    return tmp_path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("good"), GOOD, WEIGHTS))


def refusal(folder, source="model.graph", output="model.so", status=1, command="compile", **options):
    before = snapshot(folder)
    message = fxc(command, source, "-o", output, cwd=folder, status=status, **options).stderr
    assert snapshot(folder) == before
    return message


# ---- Models ----


@pytest.mark.parametrize("command", ["compile", "convert"])
def test_a_missing_file_or_a_folder(folder, command):
    assert "absent.pt2: error: cannot read the file: No such file" in refusal(folder, "absent.pt2", command=command)
    assert ".: error: cannot read the file: Is a directory" in refusal(folder, ".", command=command)


@pytest.mark.parametrize("contents", [b"", b"\x00\xff" * 100, b"just words\n", b"PK\x03\x04 cut short", b"{[}"])
def test_a_file_that_is_no_model(folder, contents):
    (folder / "bad.pt2").write_bytes(contents)
    assert refusal(folder, "bad.pt2").startswith("bad.pt2:")


def test_an_archive_that_is_no_export(folder):
    with zipfile.ZipFile(folder / "bad.pt2", "w") as archive:
        archive.writestr("notes.txt", "hello")
    assert refusal(folder, "bad.pt2").startswith("bad.pt2: error:")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("fxc_graph: 1", "fxc_graph: 99", ["model.graph:1:", "99"]),
        ("f32[n, 6]", "f33[n, 6]", ["model.graph:3:", "f33"]),
        ("f32[n, 6]", "f32[n, 5]", ["model.graph:8:", "product", "5", "6"]),
        ("f32[n, 6]", "i64[n, 6]", ["model.graph:8:", "product", "i64", "f32"]),
        ("args: [product]", "args: [produce]", ["model.graph:9:", "produce"]),
        ("args: [product]}", "args: [product", ["model.graph:"]),
        ("aten.relu", "aten.no_such_op", ["model.graph:9:", "aten.no_such_op"]),
        ("outputs: [y]", "outputs: [z]", ["model.graph:10:", "'z'"]),
        ("weights.safetensors", "absent.safetensors", ["absent.safetensors", "No such file"]),
        ("w: f32[6, 4]", "w: f32[6, 4]\n  bias: f32[4]", ["model.graph:7:", "bias"]),
        ("w: f32[6, 4]", "w: f32[6, 5]", ["model.graph:6:", "f32[6, 5]", "f32[6, 4]"]),
    ],
)
def test_a_mistake_names_its_place_and_cause(folder, old, new, words):
    (folder / "model.graph").write_text(GOOD.replace(old, new))
    message = refusal(folder)
    assert [word for word in words if word not in message] == [], message


def test_all_unsupported_ops_are_listed_at_once(folder):
    (folder / "model.graph").write_text(GOOD.replace("aten.mm", "aten.first_one").replace("aten.relu", "demo.second"))
    message = refusal(folder)
    assert "aten.first_one" in message and "demo.second" in message


def test_truncated_weights(folder):
    os.truncate(folder / "weights.safetensors", os.path.getsize(folder / "weights.safetensors") - 1)
    assert "weights.safetensors" in refusal(folder)


def test_sizes_beyond_64_bits(folder):
    huge = f"inputs:\n  x: f32[{2**40}, {2**40}]\nnodes:\n  - {{name: y, target: aten.relu, args: [x]}}\noutputs: [y]\n"
    write_graph(folder, huge)
    assert refusal(folder).startswith("model.graph")


def test_a_damaged_graph_is_never_a_fault(folder):
    generator = random.Random(0)
    for _ in range(60):
        start = generator.randrange(len(GOOD))
        end = generator.choice([start + 1, start + 4, len(GOOD)])
        text = GOOD[:start] + generator.choice(["", "-", "[", "0", ": ", "*", "n"]) + GOOD[end:]
        (folder / "model.graph").write_text(text)
        done = fxc("compile", "model.graph", "--emit", "ir", "-o", "-", cwd=folder, status=None)
        assert done.returncode == 0 or (done.returncode == 1 and "error:" in done.stderr), text + done.stderr


# ---- Outputs ----


@pytest.mark.parametrize("command", ["compile", "convert"])
@pytest.mark.parametrize("output", ["model.graph", "./model.graph", "link", "weights.safetensors"])
def test_the_output_must_not_replace_an_input(folder, command, output):
    (folder / "link").symlink_to("model.graph")
    assert "would replace" in refusal(folder, output=output, command=command)


def test_converted_weights_must_not_replace_the_source_weights(folder):
    assert "would replace" in refusal(folder, output="weights", command="convert")


def test_an_output_that_cannot_be_written(folder):
    assert "No such file or directory" in refusal(folder, output="absent/model.so")


def test_a_file_size_limit_leaves_the_old_library(folder):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    before = snapshot(folder)
    done = fxc("compile", "model.graph", "-o", "model.so", cwd=folder, status=None, preexec_fn=limit)
    assert done.returncode in (1, 3) and "too large" in done.stderr
    assert snapshot(folder) == before


@pytest.mark.parametrize("line", ["--help", "compile model.graph --emit ir -o -"])
def test_a_closed_pipe_is_an_error_and_not_a_signal(folder, line):
    reader, writer = os.pipe()
    os.close(reader)
    assert "Broken pipe" in fxc(*line.split(), cwd=folder, stdout=writer, status=1).stderr
    os.close(writer)


def stop_during_link(folder, tools, number):
    """Sends the signal while a stand-in for the C compiler waits. Returns the status and the message."""
    (tools / "temporary").mkdir()
    (tools / "cc").write_text(f"#!/bin/sh\ntouch {tools}/started\nwhile [ -e {tools}/started ]; do sleep 0.02; done\n")
    (tools / "cc").chmod(0o755)
    variables = environment(PATH=f"{tools}:{os.environ['PATH']}", CC=tools / "cc", TMPDIR=tools / "temporary")
    before = snapshot(folder)
    with open(tools / "errors", "w") as errors:
        child = subprocess.Popen(
            [FXC, "compile", "model.graph", "-o", "model.so"],
            cwd=folder,
            env=variables,
            stderr=errors,
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        )
    while not (tools / "started").exists():
        assert child.poll() is None, (tools / "errors").read_text()
        time.sleep(0.01)
    child.send_signal(number)
    status = child.wait(60)
    (tools / "started").unlink()
    assert snapshot(folder) == before and sorted(os.listdir(folder)) == sorted(before)
    assert not os.listdir(tools / "temporary")
    return status, (tools / "errors").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_build_leaves_the_old_library_and_nothing_else(folder, tmp_path_factory, number):
    assert stop_during_link(folder, tmp_path_factory.mktemp("tools"), number)[0] == -number


@pytest.mark.skipif(SANITIZED, reason="in this build the sanitizer reports crashes")
def test_a_crash_is_an_internal_fault(folder, tmp_path_factory):
    status, message = stop_during_link(folder, tmp_path_factory.mktemp("tools"), signal.SIGSEGV)
    assert status == 3 and "internal error" in message


# ---- Libraries and their inputs ----


@pytest.mark.parametrize("line", ["run -o out", "check -e expected", "bench", "inspect"])
def test_a_file_that_is_no_library(model, folder, line):
    def message(library):
        return fxc(*line.split(), library, cwd=folder, status=1).stderr

    assert "absent.so: error: cannot read the file" in message("absent.so")
    assert "model.graph: error: not a library that fxc compiled" in message("model.graph")
    assert "has no function fxc_entry" in message(SIMULATOR / "libcuda.so.1")
    for length in (4, 100, 5000, model.library.stat().st_size // 2):
        os.truncate(shutil.copy(model.library, folder / "cut.so"), length)
        assert "truncated" in message("cut.so")


def test_missing_and_surplus_inputs_are_explained(model):
    message = model.refusal({"pixel": X})
    assert "input 'pixels' is missing" in message and "did you mean 'pixels'?" in message
    assert "the model takes (pixels: f32[n, 6])" in message
    assert "has no input 'mask'" in model.refusal({"pixels": X, "mask": X})


def test_a_wrong_tensor_names_the_file_and_the_input(model, device):
    message = model.refusal({"pixels": random_tensor(2, 7)}, device)
    assert "in_0.safetensors: error: input 'pixels'" in message and "expected 6, got 7" in message
    assert "f64" in model.refusal({"pixels": X.astype(np.float64)}, device)


def test_a_failed_run_keeps_earlier_results_and_its_old_output(model, tmp_path):
    save_tensors(tmp_path / "good", {"pixels": X})
    (tmp_path / "bad").write_bytes((tmp_path / "good").read_bytes()[:-1])
    (tmp_path / "second").write_text("old")
    done = fxc("run", model.library, *"-i good -o first -i bad -o second".split(), cwd=tmp_path, status=1)
    assert done.stderr.startswith("bad: error:")
    assert sorted(os.listdir(tmp_path)) == ["bad", "first", "good", "second"]
    assert (tmp_path / "second").read_text() == "old"


def test_a_run_must_not_replace_its_input_or_library(model, tmp_path):
    given = save_tensors(tmp_path / "in", {"pixels": X})
    assert "would replace the input" in fxc("run", model.library, "-i", given, "-o", given, status=1).stderr
    assert "would replace the library" in fxc("run", model.library, "-i", given, "-o", model.library, status=1).stderr
