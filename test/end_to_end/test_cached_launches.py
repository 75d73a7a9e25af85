"""The cache also holds each kernel's launches, by its canonical key and the options that steer its schedule."""

import json
import re

import numpy as np
import pytest
from arrays import to_tf32, wide
from graphs import graph
from harness import DEVICES, Model, fxc, random_tensor, write_graph
from references import softmax


def layer(factor=2, rows="n"):
    steps = ["product = mm x, w", f"scaled = mul product, {factor}", "softmax scaled, 1"]
    return graph({"x": f"f32[{rows}, 24]", "w": "f32[24, 40]"}, *steps)


def build(folder, text, *flags, devices=DEVICES):
    """The model, and its library's bytes."""
    model = Model.compile(write_graph(folder, text), ["--cache-dir", folder / "cache", *flags], devices)
    return model, model.library.read_bytes()


def check(model, factor=2, rows=(3, 70), rounding=np.asarray):
    def reference(x, w):
        return softmax(np.matmul(*wide(rounding(x), rounding(w))) * factor)

    model.check([{"x": random_tensor(count, 24), "w": random_tensor(24, 40)} for count in rows], reference)


def entries(folder):
    """Without the record of the build. An entry that is stored again is a new file."""
    paths = folder.glob("cache/v1/" + "?" * 64)
    return {path: path.stat().st_ino for path in paths if path.read_bytes()[32:36] != b"fxc "}


def holds_code(path):
    return bool(re.search(rb"\x7fELF|\.entry", path.read_bytes()))


def test_a_second_compile_schedules_nothing_and_gives_the_same_bytes(tmp_path):
    """Whatever is scheduled is stored, so entries that stay the same files show that no kernel IR was built."""
    _, first = build(tmp_path, layer())
    stored = entries(tmp_path)
    assert {holds_code(path) for path in stored} == {False, True}
    model, second = build(tmp_path, layer())
    assert second == first and entries(tmp_path) == stored
    assert build(tmp_path, layer(), "--no-cache")[1] == first
    check(model)


@pytest.mark.parametrize("of_code", [False, True], ids=["launches", "code"])
def test_a_damaged_entry_has_its_kernel_scheduled_again(tmp_path, of_code):
    _, first = build(tmp_path, layer(rows=20))
    stored = entries(tmp_path)
    launches = [path for path in stored if not holds_code(path)]
    for k, path in enumerate(path for path in stored if holds_code(path) == of_code):
        contents = path.read_bytes()
        path.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]) if k % 2 else contents[:-1])
    assert build(tmp_path, layer(rows=20))[1] == first
    repaired = entries(tmp_path)
    assert all(repaired[path] != stored[path] for path in launches)
    assert build(tmp_path, layer(rows=20))[1] == first and entries(tmp_path) == repaired


def test_another_model_takes_only_the_kernels_that_it_shares(tmp_path):
    build(tmp_path, layer(2))
    stored = entries(tmp_path)
    model, library = build(tmp_path, layer(0.5))
    assert 0 < len(entries(tmp_path)) - len(stored) < len(stored)
    assert library == build(tmp_path, layer(0.5), "--no-cache")[1]
    check(model, 0.5)


def test_tf32_and_f32_do_not_take_each_others_launches(tmp_path):
    for flags, rounding in [(["--tf32"], to_tf32), ([], np.asarray), (["--tf32"], to_tf32)]:
        check(build(tmp_path, layer(), *flags, devices=["cuda"])[0], rows=[70], rounding=rounding)


def test_a_tuning_file_does_not_take_the_launches_of_another(tmp_path):
    def tuned(threads, *flags):
        file = tmp_path / "tuning.json"
        file.write_text(json.dumps({"fxc_tuning": 1, "architecture": "sm_80", "parameters": {"threads": threads}}))
        source = write_graph(tmp_path, graph({"x": "f32[n]"}, "neg x"))
        words = ["--emit", "ptx", "-o", "-", "--tuning", file, "--cache-dir", tmp_path / "cache", *flags]
        return fxc("compile", source, *words).stdout

    assert tuned(128) != tuned(512) == tuned(512, "--no-cache")


def test_launches_for_bounded_sizes_do_not_serve_larger_ones(tmp_path):
    text = graph({"x": "f32[3, n]"}, "softmax x, 1")
    libraries = set()
    for flags, length in [(["--size", "n=1:8:8"], 7), (["--size", "n=1:8:5000"], 4099), ([], 9001)]:
        model, library = build(tmp_path, text, *flags)
        model.check([{"x": random_tensor(3, length)}], softmax)
        libraries.add(library)
    assert len(libraries) == 3 and library == build(tmp_path, text, "--no-cache")[1]
