"""fxc under other tools: repeatable bytes, dependency files, the jobserver, terminals, and the worked examples."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from harness import (
    BUILD,
    FXC,
    ROOT,
    SANITIZED,
    TIME_LIMIT_S,
    Model,
    environment,
    execute,
    fxc,
    random_tensor,
    write_graph,
)

SCALE = """
inputs:
  x: f32[n, 8]
weights:
  w: f32[8]
nodes:
  - {name: y, target: aten.mul, args: [x, w]}
  - {name: z, target: aten.softmax, args: [y, 0]}
  - {name: out, target: aten.cumsum, args: [z, 1]}
outputs: [out]
"""
W = random_tensor(8)


def write_script(path, text):
    path.write_text("#!/bin/sh\n" + text)
    path.chmod(0o755)
    return path


def wait_until(condition):
    deadline = time.monotonic() + TIME_LIMIT_S
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_same_bytes_whatever_the_folder_date_threads_or_cache(tmp_path):
    def build(name, date, *flags):
        source = write_graph(tmp_path / name, SCALE, {"w": W})
        for path in source.parent.iterdir():
            os.utime(path, (date, date))
        variables = {"TMPDIR": source.parent, "FXC_CACHE_DIR": tmp_path / "cache"}
        fxc("compile", source, "-o", source.with_suffix(".so"), *flags, env=variables)
        return [source.with_suffix(suffix).read_bytes() for suffix in (".so", ".h")]

    assert build("a", 1, "--no-cache", "-j1") == build("cold/folder", 10**9, "-j4") == build("warm", 2 * 10**9)


def test_large_weights_are_written_early_even_if_too_little_room_was_left_before_them(tmp_path):
    table = np.arange(10 << 20, dtype=np.int32)
    text = f"""
        inputs:
          at: i64[3]
        weights:
          table: i32[{table.size}]
        nodes:
          - {{name: y, target: aten.index_select, args: [table, 0, at]}}
        outputs: [y]
    """
    source, at = write_graph(tmp_path, text, {"table": table}), np.array([0, 12345, table.size - 1])
    (tmp_path / "padding.s").write_text(".section .rodata\n.zero 4000000\n")
    compiler = write_script(
        tmp_path / "cc", f'case "$*" in *-shared*) set -- "$@" {tmp_path}/padding.s;; esac\nexec cc "$@"'
    )
    for variables in [{}, {"CC": compiler}]:
        fxc("compile", source, "-o", tmp_path / "model.so", "--target", "cpu", env=variables)
        (results,) = Model(source, tmp_path / "model.so", ("cpu",)).run([{"at": at}])
        assert results["output_0"].tolist() == at.tolist()


# ---- Dependency files ----


def with_weights_file(folder, name):
    source = write_graph(folder, SCALE + f"weights_file: '{name}'\n", {"w": W})
    (folder / "weights.safetensors").rename(folder / name)
    return source


@pytest.mark.parametrize("name", ["plain", "a b#c:d", "$(shell touch ran).st", ".IGNORE", "~"])
def test_make_reads_a_dependency_as_the_file_that_it_is(tmp_path, name):
    with_weights_file(tmp_path, name)
    (tmp_path / "fxc.yaml").write_text("target: cuda\n")
    (tmp_path / "Makefile").write_text("model.ptx:\n\tfalse\ninclude model.d\n")
    fxc("compile", "model.graph", "--emit", "ptx", "-o", "model.ptx", "-MD", cwd=tmp_path)
    execute("make", "-q", cwd=tmp_path)
    for changed in [name, "fxc.yaml", "model.graph"]:
        os.utime(tmp_path / changed, (2**32, 2**32))
        execute("make", "-q", cwd=tmp_path, status=1)
        os.utime(tmp_path / changed, (1, 1))
    (tmp_path / name).unlink()
    execute("make", "-q", cwd=tmp_path, status=1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["a;touch ran", "a=b", "lib(member)", "a\tb", "a "])
def test_a_name_that_make_would_act_on_is_refused(tmp_path, name):
    words = ["compile", with_weights_file(tmp_path, name), "--emit", "ir", "-o", "out", "-MF", "rules"]
    assert "a dependency file cannot name" in fxc(*words, cwd=tmp_path, status=1).stderr
    assert not (tmp_path / "rules").exists() and not (tmp_path / "out").exists()


def test_a_dependency_file_replaces_neither_an_input_nor_the_output(tmp_path):
    words = ["compile", write_graph(tmp_path, SCALE, {"w": W}), "--emit", "ir", "-o", "out", "-MF"]
    assert "would replace" in fxc(*words, "weights.safetensors", cwd=tmp_path, status=1).stderr
    assert "another file" in fxc(*words, "out", cwd=tmp_path, status=2).stderr


# ---- The jobserver and progress, in a build whose C compiler waits to be let go ----


class HeldBuild:
    def __init__(self, folder, *flags, env=None, **options):
        self.gate, self.source = folder / "gate", write_graph(folder, SCALE, {"w": W})
        script = f'touch {folder}/started\nwhile [ -d "$PWD" -a ! -e {self.gate} ]; do sleep 0.02; done\nexec cc "$@"'
        variables = environment(CC=write_script(folder / "cc", script), TERM="xterm", **(env or {}))
        words = [FXC, "compile", self.source, "-o", folder / "model.so", *flags]
        self.process = subprocess.Popen(words, env=variables, **options)
        wait_until((folder / "started").exists)

    def finish(self):
        self.gate.touch()
        assert self.process.wait(TIME_LIMIT_S) == 0


@pytest.fixture(params=["fifo", "pipe"])
def jobserver(request, tmp_path):
    """The descriptors of its two ends, and the options of a process that joins it."""
    if request.param == "fifo":
        os.mkfifo(tmp_path / "tokens")
        reader, writer = (os.open(tmp_path / "tokens", os.O_RDWR) for _ in range(2))
        options = {"env": {"MAKEFLAGS": f"s -j3 --jobserver-auth=fifo:{tmp_path}/tokens -- A=b"}}
    else:
        reader, writer = os.pipe()
        options = {"env": {"MAKEFLAGS": f" -j3 --jobserver-auth={reader},{writer}"}, "pass_fds": (reader, writer)}
    yield reader, writer, options
    os.close(reader)
    os.close(writer)


def objects_in(cache):
    return [entry for entry in cache.glob("v1/*") if entry.suffix == "" and b"\x7fELF" in entry.read_bytes()]


def test_more_threads_wait_for_tokens_and_give_them_back(tmp_path, jobserver):
    reader, writer, options = jobserver
    cache = tmp_path / "cache"
    build = HeldBuild(tmp_path, "-j4", "--cache-dir", cache, **options)
    assert not objects_in(cache), "the one free slot is the C compiler's, so no kernel may have been compiled"
    os.write(writer, b"x")
    wait_until(lambda: objects_in(cache))
    build.finish()
    assert os.read(reader, 10) == b"x"
    assert os.get_blocking(reader)


def test_an_interrupted_build_gives_its_tokens_back(tmp_path, jobserver):
    reader, writer, options = jobserver
    os.write(writer, b"ab")
    build = HeldBuild(tmp_path, "-j4", "--no-cache", **options)
    build.process.send_signal(signal.SIGTERM)
    assert build.process.wait(TIME_LIMIT_S) == -signal.SIGTERM
    assert sorted(os.read(reader, 10)) == sorted(b"ab")


def test_a_jobserver_that_make_keeps_to_itself_is_left_alone(tmp_path):
    words = ["compile", write_graph(tmp_path, SCALE, {"w": W}), "-o", tmp_path / "model.so", "-v"]
    assert "start the recipe's line with '+'" in fxc(*words, env={"MAKEFLAGS": "-j2 --jobserver-auth=3,4"}).stderr


def test_progress_shows_on_a_terminal_and_not_in_a_log(tmp_path):
    screen, terminal = pty.openpty()
    logged = HeldBuild(tmp_path / "logged", stderr=subprocess.PIPE)
    watched = HeldBuild(tmp_path / "watched", stderr=terminal)
    shown = b""
    while not re.search(rb"fxc: generating code, \d+ of \d+ \(\d+ s\)", shown):
        assert select.select([screen], [], [], TIME_LIMIT_S)[0]
        shown += os.read(screen, 4096)
    logged.finish()
    watched.finish()
    while select.select([screen], [], [], 0.1)[0]:
        shown += os.read(screen, 4096)
    assert shown.endswith(b"\r\x1b[K") and b"\n" not in shown
    assert logged.process.communicate()[1] == b""
    os.close(screen)
    os.close(terminal)


# ---- The examples ----

TOOLS = {"PATH": f"{BUILD}:{os.environ['PATH']}", "CFLAGS": "-fsanitize=address,undefined" * SANITIZED}
ANSWER = "display 0 shows 2"


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(ROOT / "docs" / "examples", tmp_path / "project")


def assert_follows_the_weights(project, folder, *build):
    def library_date():
        assert execute(*build, cwd=project, env=TOOLS).stderr == ""
        return (folder / "digits.so").stat().st_mtime_ns

    first = library_date()
    assert ANSWER in execute(folder / "digits", cwd="/").stdout
    assert library_date() == first
    (project / "digits.safetensors").touch()
    assert library_date() > first


def test_the_makefile(project):
    assert_follows_the_weights(project, project, "make", "-j3")


def test_the_cmake_project(project):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    execute("cmake", "-B", "build", cwd=project, env=TOOLS)
    assert_follows_the_weights(project, project / "build", "cmake", "--build", "build")


def test_the_steps_of_the_ci_workflow_in_two_checkouts_with_one_cache(project, tmp_path):
    workflow = (project / "workflow.yml").read_text()
    variables = TOOLS | dict(re.findall(r"^  (FXC_\w+): (.*)", workflow, re.MULTILINE))
    script = "\n".join(re.findall(r"^ +run: ([^|].*)", workflow, re.MULTILINE))  # test/install installs the wheel
    (cached,) = re.findall(r"^ +path: ([^|]+?)$", workflow, re.MULTILINE)
    second = shutil.copytree(project, tmp_path / "second")
    assert ANSWER in execute("bash", "-ec", script, cwd=project, env=variables).stdout
    shutil.copytree(project / cached, second / cached)
    counts = re.findall(r"(\d+) kernels compiled", execute("bash", "-ec", script, cwd=second, env=variables).stderr)
    assert set(counts) == {"0"}
    for name in workflow.split("path: |")[1].split():
        assert (second / name).read_bytes() == (project / name).read_bytes()
