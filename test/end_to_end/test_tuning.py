"""fxc tune, and fxc compile --tuning. The simulator's times decide nothing here."""

import json
import re

import numpy as np
import pytest
from arrays import save_tensors, wide
from harness import ROOT, Model, fxc, random_tensor, write_graph
from references import attention, softmax, standardized

SOFTMAX = """
    inputs:
      x: f32[rows, 256]
    nodes:
      - {name: out, target: aten.softmax, args: [x, 1]}
    outputs: [out]
"""
EVERY_FORM = """
    inputs:
      a: f16[40, 1040]
      c: f32[24, 1040]
      q: f16[1, 1, 1, 64]
      k: f16[1, 1, 600, 64]
      x: f32[130, 264]
    nodes:
      - {name: half_product, target: aten.linear, args: [a, a]}
      - {name: product, target: aten.linear, args: [c, c]}
      - {name: attended, target: aten.scaled_dot_product_attention, args: [q, k, k]}
      - {name: gain, target: aten.select, args: [x, 0, 0]}
      - {name: normal, target: aten.layer_norm, args: [x, [264], gain]}
      - {name: total, target: aten.sum, args: [c]}
      - {name: running, target: aten.cumsum, args: [c, 1]}
      - {name: turned, target: aten.t, args: [x]}
      - {name: copied, target: aten.contiguous, args: [turned]}
    outputs: [half_product, product, attended, normal, total, running, copied]
"""


def documented_values():
    """The manual's table, by parameter."""
    section = (ROOT / "docs" / "reference" / "command.md").read_text().split("## tune")[1].split("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \| ([^|]+) \|", section, re.MULTILINE)
    return {name: [int(value) for value in re.findall(r"\d+", values)] for name, values in rows}


def tuning_file(folder, parameters, architecture="sm_80", version=1):
    path = folder / f"{architecture}.json"
    path.write_text(json.dumps({"fxc_tuning": version, "architecture": architecture, "parameters": parameters}))
    return path


def test_tune_keeps_the_best_that_it_timed(tmp_path):
    source, x = write_graph(tmp_path, SOFTMAX), random_tensor(8, 256)
    words = ("tune", source, "--arch", "sm_86", "-o", tmp_path / "best.json", "--runs", 1)
    (tmp_path / "scratch").mkdir()
    env = {"PTXSIM_ARCH": 89, "TMPDIR": tmp_path / "scratch", "PTXSIM_REPORT": tmp_path / "report"}
    log = fxc(*words, "--input", save_tensors(tmp_path / "in", {"x": x}), env=env).stderr
    assert "the built-in parameters (best so far)" in log
    assert "threads = " in log
    assert "product_stages" not in log  # without a product, its values all give one library
    assert not list((tmp_path / "scratch").iterdir())
    totals = json.loads((tmp_path / "report").read_text().splitlines()[-1])
    assert totals["host_to_device_bytes"] == len(log.splitlines()) * x.nbytes  # once for each, and never while timing

    kept = {name: int(value) for name, value in re.findall(r"(\w+) = (\d+) \(best so far\)", log)}
    written = json.loads((tmp_path / "best.json").read_text())
    assert written == {"fxc_tuning": 1, "architecture": "sm_86", "parameters": kept}
    model = Model.compile(source, ("--arch", "sm_80,sm_86", "--tuning", tmp_path / "best.json"), ["cuda"])
    model.check([{"x": x}], softmax)


def test_tune_needs_a_gpu_and_spares_old_files(tmp_path):
    source, old = write_graph(tmp_path, SOFTMAX), tuning_file(tmp_path, {"threads": 128})
    before = old.read_text()
    assert "NO_DEVICE" in fxc("tune", source, "-o", old, env={"PTXSIM_ARCH": 0}, status=1).stderr
    for architecture in ("sm_90", "sm_90a"):
        assert "only sm_80" in fxc("tune", source, "-o", old, "--arch", architecture, status=1).stderr
    assert "one --arch" in fxc("tune", source, "-o", old, "--arch", "sm_80,sm_90", status=2).stderr
    assert "the model" in fxc("tune", source, "-o", source, status=1).stderr
    assert old.read_text() == before


@pytest.mark.parametrize("pick", [min, max])
def test_extreme_values_change_the_code_and_not_the_results(tmp_path, pick):
    tuning = tuning_file(tmp_path, {name: pick(values) for name, values in documented_values().items()})
    model = Model.compile(write_graph(tmp_path, EVERY_FORM), ("--tuning", tuning), ["cuda"])
    assert model.emit("ptx", "--tuning", tuning) != model.emit("ptx")

    def expected(a, c, q, k, x):
        a, c, q, k, x = wide(a, c, q, k, x)
        return a @ a.T, c @ c.T, attention(q, k, k), standardized(x) * x[0], c.sum(), c.cumsum(1), x.T

    halves = {"a": (40, 1040), "q": (1, 1, 1, 64), "k": (1, 1, 600, 64)}
    inputs = {name: random_tensor(*shape, dtype=np.float16) for name, shape in halves.items()}
    model.check([inputs | {"c": random_tensor(24, 1040), "x": random_tensor(130, 264)}], expected, atol=2e-4)


def test_a_tuning_reaches_only_its_architecture(tmp_path):
    source = write_graph(tmp_path, EVERY_FORM)
    tuning = ("--tuning", tuning_file(tmp_path, {"threads": 512}, "sm_90"))
    for name, flags in {"plain": (), "tuned": tuning}.items():
        fxc(
            "compile",
            source,
            "-o",
            tmp_path / f"{name}.c",
            "--emit=stub",
            "--target=cuda",
            "--arch=sm_80,sm_90",
            *flags,
        )
    assert (tmp_path / "plain.sm_80.ptx").read_text() == (tmp_path / "tuned.sm_80.ptx").read_text()
    assert (tmp_path / "plain.sm_90.ptx").read_text() != (tmp_path / "tuned.sm_90.ptx").read_text()


def test_bad_tuning_files(tmp_path):
    source = write_graph(tmp_path, SOFTMAX)

    def refusal(*paths):
        flags = [f"--tuning={path}" for path in paths]
        message = fxc("compile", source, "-o", tmp_path / "model.so", *flags, status=1).stderr
        assert message.startswith(f"{paths[-1]}: error: ")
        return message

    names = refusal(tuning_file(tmp_path, {"thread": 128})).split("there are: ")[1].strip().split(", ")
    assert names == list(documented_values())
    for name, values in documented_values().items():
        allowed = refusal(tuning_file(tmp_path, {name: 0})).split("must be")[1]
        assert [int(value) for value in re.findall(r"\d+", allowed)] == values
    assert "must be one of" in refusal(tuning_file(tmp_path, {"threads": "128"}))
    assert "has version 2" in refusal(tuning_file(tmp_path, {}, version=2))
    assert "needs the string 'architecture' and the object" in refusal(tuning_file(tmp_path, []))
    assert "for sm_90, which --arch does not list" in refusal(tuning_file(tmp_path, {}, "sm_90"))
    assert "so is an earlier one" in refusal(tuning_file(tmp_path, {}), tuning_file(tmp_path, {}))
    assert "not a file that 'fxc tune' wrote" in refusal(source)
    assert "No such file" in refusal(tmp_path / "absent")
