"""Faults planted in 500 nodes. fxc has no way to inject one, so a stand-in for the C compiler damages the build."""

import re

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from graphs import graph
from harness import BUILD, FXC, execute, fxc, random_tensor, write_graph

COUNT = 500
X = random_tensor(3, 8)
W = np.linspace(0.9, 1.1, 8, dtype=np.float32)
OPS = {
    "neg {a}": lambda a, b: -a,
    "add {a}, {b}; alpha: 0.001": lambda a, b: a + np.float32(0.001) * b,
    "mul {a}, w": lambda a, b: a * W,
    "flip {a}, [1]": lambda a, b: a[:, ::-1],
}
ROOT_OP = {"sqrt {a}": lambda a, b: np.sqrt(np.abs(a))}
ABS_OP = {"abs {a}": lambda a, b: np.abs(a)}
NO_ROOT = r"s/sqrt\.rn\.f32/mov.f32/"


class Planted:
    """Each node reads the one before it, and some an earlier one. `planted` replaces nodes, by place."""

    def __init__(self, folder, planted, more_nodes=(), more_outputs=()):
        self.folder, self.variables = folder, {}
        names, self.values, steps = ["x"], {"x": X}, []
        for k in range(COUNT):
            ((text, function),) = planted[k].items() if k in planted else [list(OPS.items())[k % len(OPS)]]
            a, b = names[-1], names[max(0, len(names) - 7)]
            names.append(f"n{k}")
            steps.append(f"n{k} = {text.format(a=a, b=b)}")
            self.values[f"n{k}"] = function(self.values[a], self.values[b])
        outputs = [names[-1], *more_outputs]
        text = graph({"x": "f32[batch, 8]"}, *steps, *more_nodes, outputs=outputs, weights={"w": "f32[8]"})
        write_graph(folder, text, {"w": W})
        save_tensors(folder / "in.safetensors", {"x": X})

    def before_linking(self, command):
        script = self.folder / "cc"
        script.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) {command};; esac\nexec cc "$@"\n')
        script.chmod(0o755)
        self.variables["CC"] = script

    def damage_ptx(self, expression):
        self.before_linking(f"for file in *.ptx; do [ ! -e $file ] || sed -i '{expression}' $file; done")

    def run(self, *flags, **options):
        words = ["minify", "model.graph", "-o", "small.graph", "--input", "in.safetensors", "--cpu", "native", *flags]
        return fxc(*words, cwd=self.folder, env=self.variables, **options)

    def minify(self, *flags, status):
        """The targets that are left, once the script is seen to fail with `status`."""
        self.summary = self.run(*flags).stdout
        variables = self.variables | {"PATH": f"{BUILD}:/usr/bin:/bin"}
        self.errors = execute("sh", "small.graph.sh", cwd=self.folder, env=variables, status=status).stderr
        targets = re.findall(r"target: aten\.(\w+)", (self.folder / "small.graph").read_text())
        assert len(targets) <= 5
        return targets


def test_a_refusal_stays_the_same_refusal(tmp_path):
    planted = Planted(tmp_path, {317: {"view {a}, [-1, 7, 0]": lambda a, b: a}})
    assert planted.minify("--target", "cuda", status=1) == ["view"]
    assert "node 'n317'" in planted.errors
    assert "1 of 500 nodes" in planted.summary and "batch" in (tmp_path / "small.graph").read_text()


def test_a_crash_of_the_compiler(tmp_path):
    planted = Planted(tmp_path, {88: ABS_OP})
    planted.before_linking("! grep -q aten.abs *.json || kill -KILL $PPID")
    planted.variables["TMPDIR"] = tmp_path  # for what the killed ones leave
    assert planted.minify("--target", "cuda", status=137) == ["abs"]
    assert "the compile ends with status 137" in planted.summary


def test_a_crash_of_the_run(tmp_path):
    planted = Planted(tmp_path, {200: ABS_OP})
    planted.damage_ptx(r"s/abs\.f32.*/trap;/")
    assert planted.minify("--target", "cuda", status=3) == ["abs"]


def test_a_wrong_answer_on_one_target(tmp_path):
    planted = Planted(tmp_path, {410: ABS_OP, 411: ROOT_OP})
    planted.damage_ptx(NO_ROOT)
    assert planted.minify("--against", "cpu", status=1) == ["sqrt"]
    (given,) = load_tensors(tmp_path / "small.graph.inputs.safetensors").values()
    np.testing.assert_allclose(given, planted.values["n410"], 1e-4)
    del planted.variables["CC"]
    execute("sh", "small.graph.sh", cwd=tmp_path, env={"PATH": f"{BUILD}:/usr/bin:/bin"})


@pytest.mark.sweep
def test_a_wrong_answer_that_takes_two_distant_nodes_in_one_kernel(tmp_path):
    between = {"mul {a}, 1.5": lambda a, b: a * 1.5}
    wall = {"cumsum {a}, 0": lambda a, b: a.cumsum(0)}
    planted = Planted(tmp_path, {119: wall, 120: ABS_OP, **dict.fromkeys(range(121, 124), between), 124: ROOT_OP})
    planted.damage_ptx(rf"/abs\.f32/,/^}}/{NO_ROOT}")
    assert planted.minify("--against", "unoptimised", "--device", "cuda", status=1) == ["abs", "sqrt"]


def test_stored_outputs_that_another_build_gives(tmp_path):
    planted = Planted(tmp_path, {30: ABS_OP, 31: ROOT_OP})
    planted.damage_ptx(NO_ROOT)
    save_tensors(tmp_path / "out.safetensors", {"output_0": planted.values["n499"]})
    assert planted.minify("--expected", "out.safetensors", "--target", "cuda", status=1) == ["sqrt"]
    assert "build for cpu" in planted.summary


def test_stored_values_that_no_build_gives(tmp_path):
    planted = Planted(tmp_path, {250: {"abs {a}": lambda a, b: np.abs(a) + 1}})
    stored = {name: planted.values[name] for name in (f"n{k}" for k in range(COUNT))}
    save_tensors(tmp_path / "out.safetensors", stored | {"output_0": stored["n499"]})
    assert planted.minify("--expected", "out.safetensors", "--target", "cuda", status=1) == ["abs"]
    assert "cut only at stored values" in planted.summary


def test_the_users_own_test(tmp_path):
    planted = Planted(tmp_path, {7: ABS_OP, 490: ROOT_OP})
    (tmp_path / "test.sh").write_text('[ -s "$2" ] && grep -q abs "$1" || exit 0\ngrep -q sqrt "$1" && exit 7\nexit 1')
    assert planted.minify("--test", "sh test.sh", status=7) == ["abs", "sqrt"]


def test_a_hang(tmp_path):
    write_graph(tmp_path, "inputs:\n  x: f32[2]\noutputs: [x]")
    words = ["minify", "model.graph", "-o", "small.graph", "--test", "exec tail -f", "--timeout", "0.2"]
    assert "the test takes more than 0.2 s" in fxc(*words, cwd=tmp_path).stdout


@pytest.mark.sweep
def test_a_flipped_mask_is_ignored_in_the_first_check_and_in_every_step(tmp_path):
    mask = {"gt {a}, 0": lambda a, b: a > 0}
    scaled = {"mul x, 2": lambda a, b: X * 2}  # the mask itself is read by nothing
    flip = r"s/setp\.gt\.f32/setp.le.f32/"
    harmless = Planted(tmp_path / "harmless", {}, ["mask = gt x, 0"], ["mask"])
    harmless.damage_ptx(flip)
    assert harmless.minify("--against", "cpu", status=1) == ["gt"]
    assert "does not fail" in harmless.run("--against", "cpu", "--ignore-non-float", status=1).stderr

    both = Planted(tmp_path / "both", {8: mask, 9: scaled, 300: ABS_OP, 301: ROOT_OP}, more_outputs=["n8"])
    both.damage_ptx(f"{flip};{NO_ROOT}")
    both.variables["FXC_IGNORE_NON_FLOAT"] = 1
    assert both.minify("--against", "cpu", status=1) == ["sqrt"]
    assert "--ignore-non-float" in (both.folder / "small.graph.sh").read_text()


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ([], 1, "does not fail"),
        (["--against", "cpu", "--test", "false"], 2, "only one of"),
        (["--against", "cpu", "--device", "cpu"], 2, "the other device"),
        (["--test", "./absent"], 2, "--test cannot be run"),
        (["--expected", "other.safetensors"], 2, "needs the --input"),
        (["--input", "other.safetensors"], 1, "input 'x' is missing"),
        (["--input", "in.safetensors", "--expected", "other.safetensors"], 1, "no result or node 'z'"),
        (["-o", "model.graph"], 1, "would replace"),
    ],
)
def test_what_cannot_be_shrunk_is_explained_and_leaves_nothing(tmp_path, flags, status, message):
    write_graph(tmp_path, "inputs:\n  x: f32[3, 8]\nnodes:\n  - {name: y, target: aten.neg, args: [x]}\noutputs: [y]")
    save_tensors(tmp_path / "in.safetensors", {"x": X})
    save_tensors(tmp_path / "other.safetensors", {"z": X})
    before = sorted(tmp_path.iterdir())
    words = [FXC, "minify", "model.graph", "-o", "small.graph", "--target", "cuda", *flags]
    assert message in execute(*words, cwd=tmp_path, status=status, env={"TMPDIR": tmp_path}).stderr
    assert sorted(tmp_path.iterdir()) == before
