"""Instances over one copy of the weights, shared thread pools, and cancelling."""

import contextlib
import io
import os
import platform
import signal
import tarfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import fxc
import numpy as np
import pytest
from harness import assert_close, execute, random_tensor
from test_c_api import X, build_client, compile_to, first_result

ENDLESS = """
    inputs:
      x: f32[1]
    weights:
      calls: f32[1]
    nodes:
      - {name: counted, target: aten.add_, args: [calls, 1]}
      - name: [last]
        target: while_loop
        args: [[x], []]
        test:
          inputs: [v]
          nodes:
            - {name: most, target: aten.amax, args: [v]}
            - {name: positive, target: operator.gt, args: [most, 0]}
          outputs: [positive]
        body:
          inputs: [v]
          nodes: [{name: root, target: aten.sqrt, args: [v]}]
          outputs: [root]
    outputs: [last]
"""
# One kernel, which takes minutes for a million elements.
PAIRS = """
    inputs:
      column: f32[n, 1]
      row: f32[m]
    nodes:
      - {name: gaps, target: aten.sub, args: [column, row]}
      - {name: waves, target: aten.sin, args: [gaps]}
      - {name: most, target: aten.amax, args: [waves, [1]]}
    outputs: [most]
"""
PRINTS = "inputs: {x: 'f32[1]'}\nnodes: [{target: aten._print, args: ['hello']}]\noutputs: [x]\n"
ZERO, ONE = np.zeros(1, np.float32), np.ones(1, np.float32)
CPU = ("--target", "cpu")


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("counter") / "counter.so", flags=CPU)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("endless") / "endless.so", ENDLESS, {"calls": ZERO})


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("pairs") / "pairs.so", PAIRS, None, CPU)


@pytest.fixture(scope="module")
def prints(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("prints") / "prints.so", PRINTS, None, CPU)


def thread_ids():
    return set(os.listdir("/proc/self/task"))


def is_mapped(library):
    return str(library) in Path("/proc/self/maps").read_text()


@contextlib.contextmanager
def ctrl_c_soon(expected=KeyboardInterrupt):
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    start = time.monotonic()
    try:
        with pytest.raises(expected) as caught:
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            yield caught
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert time.monotonic() - start < 10


def test_from_c(counter, endless, tmp_path):
    execute(build_client(tmp_path, "serving", "-ldl"), counter, endless)


@pytest.mark.loads_library
class TestPython:
    def test_instances_have_their_own_state_and_outlive_the_first(self, counter):
        with fxc.load(counter) as first:
            first(X)
            second = first.new_instance(threads=1)
            assert_close(first(X), first_result() + 1)
        with pytest.raises(fxc.Error, match="closed"):
            first.new_instance()
        with second, second.new_instance() as third:
            assert_close(second(X), first_result())
            assert_close(third(X), first_result())
        assert not is_mapped(counter)

    def test_an_instance_does_not_load_the_weights_again(self, tmp_path):
        library = compile_to(tmp_path / "external.so", flags=(*CPU, "--weights", "external"))
        first = fxc.load(library)
        library.unlink()
        library.with_suffix(".weights").unlink()
        assert_close(first.new_instance()(X), first_result())

    def test_libraries_share_a_pool_that_outlives_the_first(self, counter, pairs):
        before, pool = thread_ids(), fxc.ThreadPool(3)
        fxc.load(counter, pool=pool).close()
        first = fxc.load(pairs, pool=pool)
        models, x = [first, first.new_instance(), first.new_instance()], random_tensor(500)
        for model in models:
            model(x[:, None], x)
        assert len(thread_ids() - before) == 2
        with ThreadPoolExecutor(3) as callers:
            for result in callers.map(lambda model: model(x[:, None], x), models * 10):
                assert_close(result, np.sin(x[:, None] - x).max(1))
        for model in models:
            model.close()
        del pool
        assert not is_mapped(counter) and not is_mapped(pairs)

    def test_threads_and_pool_exclude_each_other(self, counter):
        with pytest.raises(ValueError, match="either threads or pool"):
            fxc.load(counter, threads=2, pool=fxc.ThreadPool())
        with pytest.raises(TypeError, match=r"must be an fxc\.ThreadPool, not int"):
            fxc.load(counter, pool=2)

    def test_a_kernel_in_slices_does_every_task(self, pairs):
        column, row = random_tensor(3001, 1), np.full(60_000, 0.5, np.float32)
        assert_close(fxc.load(pairs, threads=2)(column, row), np.sin(column[:, 0] - 0.5))

    def test_ctrl_c_stops_a_kernel(self, pairs):
        model, x = fxc.load(pairs, threads=2), np.zeros(10**6, np.float32)
        with ctrl_c_soon():
            model(x[:, None], x)
        assert_close(model(ONE[:, None], ZERO), np.sin(ONE))

    def test_ctrl_c_stops_a_loop_and_state_is_kept_or_refused(self, endless):
        model = fxc.load(endless)
        for _ in range(2):
            with ctrl_c_soon() as caught:
                model(ONE)
            if "the state is undefined" in caught.value.__notes__[0]:
                with pytest.raises(fxc.Error, match="undefined"):
                    model(ZERO)
                model.reset_state()
            assert model(ZERO) == 0
            assert model.get_state("calls") == 1
            model.reset_state()

    def test_another_thread_cancels(self, endless):
        model = fxc.load(endless)
        model.cancel()
        assert model(ZERO) == 0
        with ThreadPoolExecutor(1) as caller:
            call = caller.submit(model, ONE)
            while not wait([call], 0.06).done:
                model.cancel()
        assert type(call.exception()) is fxc.CancelledError
        model.close()
        model.cancel()

    def test_an_exception_in_a_print_reaches_the_caller(self, prints, monkeypatch):
        class Interrupted:
            def write(self, _text):
                raise KeyboardInterrupt

        model = fxc.load(prints)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("sys.stdout", Interrupted())
            model(ONE)
        assert model(ONE) == 1

    def test_a_second_ctrl_c_leaves_nothing_for_the_next_call(self, tmp_path, monkeypatch):
        class Interrupted:
            def write(self, _text):
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                raise ValueError("the first")

        # The signal comes in the last kernel, which is one task, so Python handles it as the run returns.
        text = PAIRS.replace("nodes:", "nodes:\n      - {target: aten._print, args: ['hello']}")
        model, row = fxc.load(compile_to(tmp_path / "both.so", text, None, CPU), threads=1), np.ones(10**7, np.float32)
        with monkeypatch.context() as patch, ctrl_c_soon((KeyboardInterrupt, ValueError)):
            patch.setattr("sys.stdout", Interrupted())
            model(ZERO[:, None], row)
        assert_close(model(ONE[:, None], ZERO), np.sin(ONE))

    def test_a_child_prints_although_the_fork_cut_off_a_print(self, prints, monkeypatch):
        inside, forked = threading.Event(), threading.Event()

        class Slow:
            def write(self, _text):
                inside.set()
                forked.wait()

        model = fxc.load(prints)
        monkeypatch.setattr("sys.stdout", Slow())
        with ThreadPoolExecutor(1) as caller:
            caller.submit(model, ONE)
            inside.wait()
            if not (child := os.fork()):
                try:
                    with contextlib.redirect_stdout(io.StringIO()) as printed:
                        model(ONE)
                finally:
                    os._exit(printed.getvalue() != "hello\n")
            forked.set()
        assert os.waitpid(child, 0)[1] == 0

    @pytest.mark.skipif(platform.machine() != "x86_64", reason="the stored libraries are for x86-64")
    def test_an_older_library_has_instances_and_names_what_it_lacks(self, tmp_path):
        library = tmp_path / "embed.so"
        with tarfile.open(Path(__file__).with_name("version_1_stored") / "written.tar.xz") as archive:
            library.write_bytes(archive.extractfile("embed.so").read())
        model = fxc.load(library).new_instance()
        assert model(np.arange(8, dtype=np.float32).reshape(2, 4)).tolist() == [100, 220]
        with pytest.raises(fxc.LoadError, match="older fxc, and cannot share a pool"):
            model.new_instance(pool=fxc.ThreadPool())
        with pytest.raises(fxc.LoadError, match="older fxc, and cannot cancel"):
            model.cancel()
