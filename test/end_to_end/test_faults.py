"""A full disk, a kill, or another build of the same output: the files are all old or all new, and never wrong."""

import errno
import itertools
import os
import resource
import shutil
import signal

import numpy as np
import pytest
from arrays import save_tensors
from harness import Model, fxc, write_graph
from system_calls import RENAMES, Watched

# Two models that differ only in their op and their weights' values, so that a mixture would run and be wrong.
GRAPH = """
    inputs:
      x: f32[SIZE]
    weights:
      w: f32[SIZE]
    nodes:
      - {name: y, target: OP, args: [x, w]}
    outputs: [y]
"""
SIZE = 5000  # more than a stream's buffer
X = np.full(SIZE, 10, np.float32)
COMPILE = "compile VERSION/model.graph --target cpu -j1 -o out/model.so"
COMMANDS = {
    "embedded": COMPILE,
    "external": f"{COMPILE} --weights external",
    "convert": "convert VERSION/model.graph --op demo::f=VERSION/model.graph -o out/model.graph",
    "run": "run VERSION/model.so --device cpu --input in --output out/results",
}


def write_model(folder, op, weight):
    return write_graph(folder, GRAPH.replace("SIZE", str(SIZE)).replace("OP", op), {"w": np.full_like(X, weight)})


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def visible(files):
    return {name: contents for name, contents in files.items() if not name.startswith(".")}


class Project:
    """One command, which writes into `out` from the model `old` or `new`."""

    def __init__(self, folder, line):
        self.folder, self.line, self.out = folder, line, folder / "out"
        self.variables = {"FXC_CACHE_DIR": folder / "cache", "TMPDIR": folder / "temporary"}
        (folder / "temporary").mkdir()
        save_tensors(folder / "in", {"x": X})
        self.old, self.new = self._build("old", "aten.add", 2), self._build("new", "aten.mul", 3)
        self.main = os.path.basename(next(word for word in line.split() if word.startswith("out/")))

    def _build(self, version, op, weight):
        Model.compile(write_model(self.folder / version, op, weight), devices=["cpu"])
        self.restore({})
        self.run(version)
        return snapshot(self.out)

    def words(self, version):
        return self.line.replace("VERSION", version).split()

    def run(self, version, **options):
        return fxc(*self.words(version), cwd=self.folder, env=self.variables, **options)

    def start(self, version):
        return Watched(*self.words(version), cwd=self.folder, env=self.variables)

    def restore(self, files):
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        for name, contents in files.items():
            (self.out / name).write_bytes(contents)

    def at_each_call(self, counts):
        """Over the old files, yields a new build that is held at its first call that counts, then one held at its
        second, and so on."""
        for place in itertools.count():
            self.restore(self.old)
            build = self.start("new")
            call = next(itertools.islice(filter(counts, build.calls), place, None), None)
            if not call:
                assert place > 0 and build.finish() == (0, "") and snapshot(self.out) == self.new
                return
            yield build, call

    def touches_output(self, call):
        return call.name in RENAMES or call.path.startswith(str(self.out))


@pytest.fixture(scope="module", params=COMMANDS)
def project(request, tmp_path_factory):
    return Project(tmp_path_factory.mktemp(request.param), COMMANDS[request.param])


def test_each_write_and_rename_may_find_the_disk_full(project):
    statuses = set()
    for build, call in project.at_each_call(lambda call: "/cache/" not in call.path):
        call.error = errno.ENOSPC
        status, message = build.finish()
        statuses.add(status)
        assert snapshot(project.out) == (project.old if status else project.new), call
        assert status == 0 or (status == 1 and "cannot write the file: No space left on device" in message), message
        assert not os.listdir(project.variables["TMPDIR"])
    assert 1 in statuses


def test_a_limit_on_file_sizes_may_also_stop_the_c_compiler(project):
    for limit in (4 << 10, 16 << 10, 64 << 10, 96 << 10):
        project.restore(project.old)
        done = project.run(
            "new", status=None, preexec_fn=lambda n=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (n, n))
        )
        assert done.returncode in (0, 1, 3) and (done.returncode or limit > 16 << 10)
        assert snapshot(project.out) == (project.old if done.returncode else project.new)


def test_an_interruption_at_any_point_leaves_one_whole_set_and_nothing_else(project):
    for build, call in project.at_each_call(project.touches_output):
        build.process.terminate()
        assert build.finish()[0] in (0, -signal.SIGTERM)
        assert snapshot(project.out) in (project.old, project.new), call


def test_a_kill_at_any_point_leaves_no_mixture_and_loses_nothing(project):
    for build, call in project.at_each_call(project.touches_output):
        build.process.kill()
        assert build.finish()[0] == -signal.SIGKILL
        files = snapshot(project.out)
        if project.main in files:
            assert visible(files) == project.old, call
        else:
            assert call.name in RENAMES and len(project.old) > 2
            assert {name: files[f".{name}.fxc-old"] for name in project.old} == project.old
    project.restore(files)
    project.run("new")
    assert {name: data for name, data in snapshot(project.out).items() if "partial" not in name} == project.new


def test_two_builds_of_one_output_leave_the_files_of_one(project):
    for first, call in project.at_each_call(project.touches_output):
        second = project.start("old")
        tries = (call for call in second.calls if call.path.endswith(".fxc-lock"))
        waits = next(itertools.islice(tries, 1, None), None)  # it goes on until it ends, or asks for the lock again
        assert first.finish()[0] == second.finish()[0] == 0
        assert snapshot(project.out) == (project.old if waits else project.new), call


def test_a_fault_in_the_cache_only_costs_time(tmp_path):
    project = Project(tmp_path, COMPILE)
    shutil.rmtree(tmp_path / "cache")
    for kills in (False, True):
        for build, call in project.at_each_call(lambda call: "/cache/" in call.path):
            call.error = errno.ENOSPC
            if kills:
                build.process.kill()
            assert build.finish()[0] == -signal.SIGKILL * kills
            project.run("new")
            assert visible(snapshot(project.out)) == project.new, call
            shutil.rmtree(tmp_path / "cache")
        shutil.rmtree(tmp_path / "cache")


# ---- External weights ----


@pytest.fixture(scope="module")
def external(tmp_path_factory):
    return Model.compile(write_model(tmp_path_factory.mktemp("own"), "aten.add", 2), ["--weights=external"], ["cpu"])


def copy_of(model, folder):
    shutil.copytree(model.library.parent, folder / "copy")
    return Model(model.source, folder / "copy" / "model.so", model.devices), folder / "copy" / "model.weights"


def test_truncated_weights_are_refused(external, tmp_path):
    model, weights = copy_of(external, tmp_path)
    for length in (weights.stat().st_size - 1, 4096, 100, 8, 0):
        os.truncate(weights, length)
        message = model.refusal({"x": X})
        assert "model.weights" in message and ("cut short" in message or "damaged" in message)


def test_weights_of_the_same_names_and_shapes_from_a_model_with_other_inputs_are_refused(external, tmp_path):
    model, weights = copy_of(external, tmp_path)
    other = write_model(tmp_path / "other", "aten.add", 3)
    other.write_text(other.read_text().replace("x:", "z:").replace("[x,", "[z,"))
    shutil.copy(Model.compile(other, ["--weights=external"], ["cpu"]).library.with_suffix(".weights"), weights)
    assert "do not belong to this model" in model.refusal({"x": X})


def test_results_do_not_replace_the_weights(external, tmp_path):
    model, weights = copy_of(external, tmp_path)
    words = ["run", model.library, "-i", save_tensors(tmp_path / "in", {"x": X}), "-o", weights]
    assert "would replace the weights" in fxc(*words, status=1).stderr
    model.check([{"x": X}], [X + 2])
