"""Runs fxc with each of its own writes, locks and renames held until the test lets it go on or fail.

A preloaded library cannot do this, since the C library's streams do not call `write` through its symbol. A seccomp
filter can, and needs no privilege. It is inherited only by the children of the one thread that installs it.
"""

import contextlib
import ctypes
import fcntl
import functools
import os
import re
import select
import struct
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import FXC, TIME_LIMIT_S, environment, execute

# The calls on a file, with the position of its descriptor.
ON_FILES = dict.fromkeys(["write", "pwrite64", "writev", "pwritev", "sendfile", "fallocate", "flock"], 0)
ON_FILES["copy_file_range"] = 2
RENAMES = ("rename", "renameat", "renameat2")

# From linux/seccomp.h, linux/filter.h and linux/prctl.h.
SET_NO_NEW_PRIVILEGES, SET_MODE_FILTER, NEW_LISTENER, CONTINUE = 38, 1, 8, 1
LOAD_WORD, JUMP_IF_EQUAL, RETURN, ALLOW, NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
RECEIVE, SEND = 0xC0502100, 0xC0182101
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")


@functools.cache
def _numbers():
    macros = execute("cc", "-dM", "-E", "-include", "sys/syscall.h", "-x", "c", os.devnull).stdout
    values = dict(re.findall(r"#define (__NR\w+) (\w+)$", macros, re.MULTILINE))
    names = [name for name in (*ON_FILES, *RENAMES, "seccomp") if f"__NR_{name}" in values]
    return {name: int(values.get(values[f"__NR_{name}"], values[f"__NR_{name}"])) for name in names}


def _listen_to_this_thread():
    watched = [number for name, number in _numbers().items() if name != "seccomp"]
    rows = [(LOAD_WORD, 0, 0, 0), *((JUMP_IF_EQUAL, len(watched) - k, 0, n) for k, n in enumerate(watched))]
    rows += [(RETURN, 0, 0, ALLOW), (RETURN, 0, 0, NOTIFY)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *row) for row in rows))
    program = struct.pack("HP", len(rows), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    libc.prctl(*map(ctypes.c_long, (SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)))
    return libc.syscall(*map(ctypes.c_long, (_numbers()["seccomp"], SET_MODE_FILTER, NEW_LISTENER)), program)


@dataclass
class Call:
    name: str
    path: str  # empty for a rename
    error: int = 0  # set it to make the call fail


class Watched:
    """A running fxc. `calls` yields each call while it is held; those of the C compiler, and writes to anything but a
    file with a name, just go on."""

    def __init__(self, *words, cwd, env=None):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - finish closes it
        variables, self._names = environment(**(env or {})), {number: name for name, number in _numbers().items()}

        def start():
            listener = _listen_to_this_thread()
            if listener < 0:
                pytest.skip("this system lets no process watch its children's system calls")
            return listener, subprocess.Popen([FXC, *map(str, words)], cwd=cwd, env=variables, stderr=self._log)

        with ThreadPoolExecutor(1) as thread:
            self._listener, self.process = thread.submit(start).result()
        self.calls = self._hold_calls()

    def _describe(self, thread, number, arguments):
        task, name = Path(f"/proc/{self.process.pid}/task/{thread}"), self._names[number]
        path = os.readlink(task / "fd" / str(arguments[ON_FILES[name]])) if name in ON_FILES and task.exists() else ""
        is_file = path.startswith("/") and not path.endswith(" (deleted)")
        return Call(name, path) if is_file or (task.exists() and name not in ON_FILES) else None

    def _hold_calls(self):
        ended = os.pidfd_open(self.process.pid)
        while ended not in (ready := select.select([self._listener, ended], [], [], TIME_LIMIT_S)[0]):
            assert ready, "fxc hangs"
            with contextlib.suppress(FileNotFoundError):  # the caller has been interrupted
                notification = bytearray(NOTIFICATION.size)
                fcntl.ioctl(self._listener, RECEIVE, notification)
                identifier, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(notification)
                if call := self._describe(thread, number, arguments):
                    yield call
                error = call.error if call else 0
                fcntl.ioctl(self._listener, SEND, RESPONSE.pack(identifier, 0, -error, 0 if error else CONTINUE))
        os.close(ended)

    def finish(self):
        """Lets everything go on. Returns the exit status and what it printed on standard error."""
        for _ in self.calls:
            pass
        os.close(self._listener)
        with self._log:
            self._log.seek(0)
            return self.process.wait(), self._log.read().decode()
