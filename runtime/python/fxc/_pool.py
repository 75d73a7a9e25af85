"""Threads that several models share."""

import operator
import weakref
from ctypes import byref, c_void_p

from fxc import _abi
from fxc._library import Library


def _release(library: Library, address: c_void_p) -> None:
    library.api.release_pool(address)


class PoolHandle:
    """Its threads run the code of the library that made it, which therefore stays loaded."""

    def __init__(self, library: Library, threads: int) -> None:
        self.address = c_void_p()
        weakref.finalize(self, _release, library, self.address).atexit = False
        message = _abi.Message()
        if status := library.api.create_pool(threads, byref(self.address), byref(message)):
            raise message.exception(status)


class ThreadPool:
    """CPU threads for the models that are given it as `pool`, from one library or several.

    `threads` counts the caller's. It defaults to FXC_THREADS, else to the processors that the process may use.
    """

    __module__ = "fxc"

    def __init__(self, threads: int | None = None) -> None:
        thread_count(threads, None)
        self.threads = threads
        self._handles: list[PoolHandle] = []

    def __reduce__(self) -> str:
        raise TypeError("an fxc.ThreadPool cannot be copied or pickled")

    def _handle_for(self, library: Library) -> PoolHandle:
        """The first library makes the pool. If two threads do so at once, the first to finish counts."""
        library.require("create_pool", "share a pool")
        if not self._handles:
            self._handles.append(PoolHandle(library, self.threads or 0))
            del self._handles[1:]
        return self._handles[0]


def thread_count(threads: int | None, pool: ThreadPool | None) -> int:
    """For the C API, where 0 is the default."""
    if pool is not None and not isinstance(pool, ThreadPool):
        raise TypeError(f"pool must be an fxc.ThreadPool, not {type(pool).__name__}")
    if threads is None:
        return 0
    if pool is not None:
        raise ValueError("give either threads or pool, which has its own count")
    if not 1 <= operator.index(threads) < 2**31:
        raise ValueError(f"threads must be a positive count, not {threads}")
    return operator.index(threads)
