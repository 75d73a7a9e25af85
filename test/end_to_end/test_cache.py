"""The cache of compiled kernels."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from graphs import graph
from harness import DEVICES, FXC, Model, execute, fxc, random_tensor, write_graph
from references import softmax

LAYERS = """
inputs:
  x: f32[4, 64]
weights:
  w: f32[64]
nodes:
  - {name: first, target: aten.FIRST, args: [x, 1]}
  - {name: column, target: aten.sum, args: [first, [0]]}
  - {name: scaled, target: aten.mul, args: [column, w]}
  - {name: last, target: aten.cumsum, args: [scaled, 0]}
outputs: [last]
"""
X, W = random_tensor(4, 64), random_tensor(64)


class Project:
    def __init__(self, folder):
        self.folder, self.cache, self.library = folder, folder / "cache", folder / "model.so"
        self.write()

    def write(self, first="softmax", w=W):
        self.source = write_graph(self.folder, LAYERS.replace("FIRST", first), {"w": w})

    def build(self, *flags, command=FXC):
        """The reason for each kernel that was compiled, and how many were not."""
        words = ["compile", self.source, "-o", self.library, "-v", "--cache-dir", self.cache, *flags]
        self.log = execute(command, *words).stderr
        reused = sum(map(int, re.findall(r"(\d+) from the cache", self.log)))
        return re.findall(r"^fxc: compiled .*?: (.*)", self.log, re.MULTILINE), reused

    def entries(self):
        return sorted(self.cache.glob("v1/" + "?" * 64))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_new_weights_compile_nothing(project):
    reasons, reused = project.build()
    assert (set(reasons), reused) == ({"the cache knows no earlier build of this output"}, 0)
    project.write(w=2 * W)
    assert project.build() == ([], len(reasons))
    Model(project.source, project.library, DEVICES).check([{"x": X}], [np.cumsum(softmax(X).sum(0) * 2 * W)])


def test_a_changed_layer_compiles_only_its_own_kernels_though_the_others_get_new_numbers(project):
    project.build("--target", "cpu", "--cpu", "native", "--no-fuse")
    project.write("add")
    reasons, reused = project.build("--target", "cpu", "--cpu", "native", "--no-fuse")
    assert reasons == ["its nodes, their sizes or an op's body changed"] and reused >= 3
    assert "(first)" in project.log
    Model(project.source, project.library, ("cpu",)).check([{"x": X}], [np.cumsum((X + 1).sum(0) * W)])


def test_options_targets_and_the_compiler_are_reasons(project):
    project.build("--target", "cuda")
    assert set(project.build("--target", "cuda", "--no-fuse")[0]) == {"its code changed, now with --no-fuse"}
    reasons, reused = project.build("--target", "cuda", "--arch", "sm_90")
    assert (set(reasons), reused) == ({"the target is new"}, 0)

    identifier = bytes.fromhex(re.search(r"Build ID: (\w+)", execute("readelf", "-n", FXC).stdout)[1])
    other = project.folder / "other-fxc"
    other.write_bytes(FXC.read_bytes().replace(identifier, identifier[::-1]))
    other.chmod(0o755)
    reasons, reused = project.build("--target", "cuda", "--arch", "sm_90", command=other)
    assert (set(reasons), reused) == ({"fxc or its LLVM is another build"}, 0)


def test_a_changed_op_body_is_compiled(tmp_path):
    def one_node(folder, target):
        return write_graph(tmp_path / folder, graph({"x": "f32[4, 64]"}, f"{target} x"))

    for target, function in [("aten.neg", np.negative), ("aten.abs", np.abs)]:
        flags = ["--op", f"demo::f={one_node('body', target)}", "--cache-dir", tmp_path / "cache"]
        Model.compile(one_node("model", "demo.f"), flags).check([{"x": X}], [function(X)])


def holds_code(entry):
    return entry.read_bytes()[32:36] == b"\x7fELF" or b".entry" in entry.read_bytes()


def test_damaged_and_missing_entries_are_compiled_again(project):
    project.build()
    whole = project.library.read_bytes()
    flipped, cut, empty, swapped, gone = [e for e in project.entries() if holds_code(e)][:5]
    contents = flipped.read_bytes()
    flipped.write_bytes(contents[:-9] + bytes([contents[-9] ^ 1]) + contents[-8:])
    os.truncate(cut, 100)
    os.truncate(empty, 0)
    gone.replace(swapped)
    (project.cache / "v1" / "ledger").write_bytes(b"nonsense" * 2)
    assert sorted(project.build()[0]) == ["its entry has left the cache", *["its entry in the cache was damaged"] * 4]
    assert project.library.read_bytes() == whole
    assert project.build()[0] == []


def test_the_oldest_entries_go_when_it_is_full_and_other_files_stay(project):
    (project.cache / "v1").mkdir(parents=True)
    old = [project.cache / "v1" / f"{k:064x}" for k in range(16)]
    for age, path in enumerate([*old, project.cache / "v1" / "notes.txt"]):
        path.write_bytes(bytes(1 << 16))
        os.utime(path, (1000 - age, 1000 - age))
    project.build("--cache-size", 1)
    assert sum(entry.stat().st_size for entry in project.entries()) <= 1 << 20
    assert old[0].exists() and not old[-1].exists() and (project.cache / "v1" / "notes.txt").exists()
    assert project.build("--cache-size", 1)[0] == []


def test_parallel_builds_share_it_and_give_the_same_bytes(project):
    def build(k):
        (project.folder / str(k)).mkdir()
        fxc("compile", project.source, "-o", f"{k}/model.so", "--cache-dir", "cache", "-j2", cwd=project.folder)
        return (project.folder / str(k) / "model.so").read_bytes()

    libraries = set(ThreadPoolExecutor(4).map(build, range(4)))
    assert project.build()[0] == []
    assert libraries == {project.library.read_bytes()}


def test_a_cache_that_is_off_or_cannot_be_made_only_costs_time(project):
    project.build("--no-cache", "--target", "cuda")
    assert not project.cache.exists() and "with no cache" in project.log
    project.cache.write_text("a file in the way")
    project.build("--target", "cuda")
    assert "cannot use the cache" in project.log


def test_it_lives_among_the_users_caches(project):
    home = project.folder / "home"
    for variables, folder in [({"XDG_CACHE_HOME": home}, "fxc"), ({"XDG_CACHE_HOME": "", "HOME": home}, ".cache/fxc")]:
        fxc("compile", project.source, "--emit", "ptx", "-o", "-", env=variables)
        assert list((home / folder / "v1").iterdir())
        shutil.rmtree(home)
