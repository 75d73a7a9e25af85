"""What the partitions on the CPU share: threads, and the memory for their temporaries."""

import contextlib
import ctypes
import mmap
import weakref

from fxc._pool import ThreadPool

_HUGE_PAGE = 2 << 20


class Workspace:
    def __init__(self, least_bytes: int) -> None:
        self.bytes = 2 * least_bytes  # pages cost nothing until they are touched, and sizes may grow
        is_large = least_bytes >= _HUGE_PAGE // 2
        self._mapping = mmap.mmap(-1, self.bytes + 2 * _HUGE_PAGE * is_large, mmap.MAP_PRIVATE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._mapping))
        if is_large:
            self.address += -self.address % _HUGE_PAGE
            with contextlib.suppress(OSError):  # a kernel without huge pages
                self._mapping.madvise(mmap.MADV_HUGEPAGE)


class Host:
    """Lasts as long as a partition uses it. There are as many workspaces as calls have run at once."""

    def __init__(self, threads: int) -> None:
        self.pool = ThreadPool(threads)
        self.idle: list[Workspace] = []

    def take(self, least_bytes: int) -> Workspace:
        """Append it to `idle` after the run."""
        try:
            workspace = self.idle.pop()
        except IndexError:
            return Workspace(least_bytes)
        return workspace if workspace.bytes >= least_bytes else Workspace(least_bytes)


_hosts: weakref.WeakValueDictionary[int, Host] = weakref.WeakValueDictionary()


def host_with(threads: int) -> Host:
    return _hosts.setdefault(threads, Host(threads))
