"""Runs cases in worker processes. A kernel's fault fails all CUDA work until its process ends, so a worker whose case
fails, crashes or hangs is replaced."""

import contextlib
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Self
from unittest import SkipTest

from gpu_bundle.setting import Cases, Record

_OPTIONAL_PACKAGES = ("torchvision", "transformers", "timm")
_MOST_CHARACTERS = 2000  # of a problem; the log has all of it
_LISTING = ""  # in place of a case's name, asks for all names


def _attempt(work: Callable[[], Record]) -> Record:
    try:
        try:
            return {"problems": []} | work()
        finally:
            if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
                torch.cuda.synchronize()  # or the next case would get this one's fault
    except SkipTest as reason:
        return {"problems": [], "skipped": str(reason)}
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name in _OPTIONAL_PACKAGES:
            return {"problems": [], "skipped": f"{error.name} is not installed"}
        traceback.print_exc()
        return {"problems": [f"{type(error).__name__}: {error}"[:_MOST_CHARACTERS]]}


def _end_with_parent() -> None:
    wait([multiprocessing.parent_process().sentinel])
    os.killpg(0, signal.SIGKILL)


def _serve(make_cases: Callable[[], Cases], connection: Connection, scratch: str, log: Path) -> None:
    os.setpgid(0, 0)  # so that the programs that it starts can be ended with it
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.environ["TMPDIR"] = tempfile.tempdir = scratch
    with log.open("a") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    cases = cache(make_cases)
    while True:
        name = connection.recv()
        record = _attempt(lambda name=name: {"names": list(cases())} if name == _LISTING else cases()[name]())
        print(f"== {name or 'listing'} {'failed' if record['problems'] else 'ended'}", flush=True)
        connection.send(record)


class _Worker:
    def __init__(self, make_cases: Callable[[], Cases], log: Path) -> None:
        context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
        self.connection, theirs = context.Pipe()
        self._scratch = tempfile.mkdtemp(prefix="fxc-")
        self._process = context.Process(target=_serve, args=(make_cases, theirs, self._scratch, log))
        self._process.start()
        theirs.close()

    def start(self, name: str) -> None:
        self.name, self.started = name, time.monotonic()
        with contextlib.suppress(BrokenPipeError):  # outcome reports it
            self.connection.send(name)

    def outcome(self, timeout: float) -> Record | None:
        if self.connection.poll():
            with contextlib.suppress(EOFError, ConnectionError):
                record: Record = self.connection.recv()
                return record
            self._process.join(1)
        elif self._process.is_alive():
            is_late = time.monotonic() - self.started > timeout
            return {"problems": [f"no result after {timeout:g} seconds"]} if is_late else None
        return {"problems": [f"its process ended with status {self._process.exitcode}"]}

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join(2)  # a process inside a hung driver cannot be killed
        self.connection.close()
        shutil.rmtree(self._scratch, ignore_errors=True)


class Pool:
    """The workers of one suite. Each calls `make_cases` once, within the `timeout` of its first case."""

    def __init__(self, make_cases: Callable[[], Cases], jobs: int, timeout: float, log: Path) -> None:
        self._make_cases, self._jobs, self.timeout, self._log = make_cases, jobs, timeout, log
        self._idle: list[_Worker] = []
        self._busy: list[_Worker] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        for worker in self._idle + self._busy:
            worker.end()

    def listing(self, deadline: float) -> Record | None:
        """A record with the cases' "names", or with why there are none. None if the deadline came first."""
        return dict(self.run([_LISTING], deadline, deadline)).get(_LISTING)

    def run(self, names: list[str], last_start: float, deadline: float) -> Iterator[tuple[str, Record]]:
        """A case that the deadline cuts short has no record. The first cases start however late it is."""
        waiting, is_first = deque(names), True
        while (waiting or self._busy) and time.monotonic() < deadline:
            if time.monotonic() > last_start and not is_first:
                waiting.clear()
            is_first = False
            while waiting and len(self._busy) < self._jobs:
                self._busy.append(self._idle.pop() if self._idle else _Worker(self._make_cases, self._log))
                self._busy[-1].start(waiting.popleft())
            wait([worker.connection for worker in self._busy], 0.1)
            for worker in list(self._busy):
                if (record := worker.outcome(self.timeout)) is None:
                    continue
                record["seconds"] = round(time.monotonic() - worker.started, 2)
                self._busy.remove(worker)
                if record["problems"]:
                    worker.end()
                else:
                    self._idle.append(worker)
                yield worker.name, record
