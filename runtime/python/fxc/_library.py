"""Loading and unloading a compiled library."""

import ctypes
import itertools
import mmap
import os
import struct
import weakref

from fxc import _abi
from fxc._errors import LoadError

_ENTRY_NAME = "fxc_entry"
_ELF_HEADER = struct.Struct("<32xQ16xH6x")  # e_phoff and e_phnum
_ELF_SEGMENT = struct.Struct("<I4xQ16xQ16x")  # p_type, p_offset and p_filesz
_LOADED_SEGMENT = 1
_ELF_MACHINE = slice(18, 20)
_MACHINES = {b"\x3e\0": "x86_64", b"\xb7\0": "aarch64"}

_load_numbers = itertools.count(1)


def _is_whole(contents: mmap.mmap) -> bool:
    """The dynamic loader maps segments without looking at the file's length, and then faults on the missing part."""
    if len(contents) < _ELF_HEADER.size:
        return False
    start, count = _ELF_HEADER.unpack_from(contents)
    end = start + count * _ELF_SEGMENT.size
    return end <= len(contents) and all(
        kind != _LOADED_SEGMENT or offset + length <= len(contents)
        for kind, offset, length in _ELF_SEGMENT.iter_unpack(contents[start:end])
    )


def _check_file(path: str) -> None:
    foreign = f"{path}: not a library that fxc compiled; 'fxc compile MODEL -o model.so' makes one"
    with open(path, "rb") as file:
        start = file.read(_ELF_MACHINE.stop)
        if start.startswith(b"!<arch>\n"):
            raise LoadError(f"{path}: a static library cannot be loaded; compile the model as NAME.so")
        if not start.startswith(b"\x7fELF"):
            raise LoadError(foreign)
        host = os.uname().machine
        if (machine := _MACHINES.get(start[_ELF_MACHINE], host)) != host:
            raise LoadError(f"{path}: the library is for {machine}, and this machine is {host}")
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as contents:
            if not _is_whole(contents):
                raise LoadError(f"{path}: the library is truncated or damaged; compile it again")
            if contents.find(_ENTRY_NAME.encode() + b"\0") < 0:
                raise LoadError(foreign)


def _fresh_spelling(path: str) -> str:
    """dlopen answers a name that it has seen with the old library, even if the file was rebuilt. Under a new spelling
    of the path, here a number in binary with "./" and "/" for digits, it looks at the file itself."""
    folder, name = os.path.split(os.path.join(os.getcwd(), path))
    digits = "".join("./" if digit == "1" else "/" for digit in f"{next(_load_numbers):b}")
    return f"{folder}/{digits}{name}"


def _entry_points(api: _abi.Api) -> dict[str, _abi.Api]:
    if not api.has("entry_at"):
        return {"model": api}
    addresses = itertools.takewhile(bool, map(api.entry_at, itertools.count()))
    return {os.fsdecode(each.entry_name()): each for each in map(_abi.Api.from_address, addresses)}


class Library:
    """It is unloaded when the last model or pool that runs its code lets go of it."""

    def __init__(self, path: str) -> None:
        _check_file(path)
        try:
            library = ctypes.CDLL(_fresh_spelling(path), os.RTLD_NOW | os.RTLD_LOCAL)
        except OSError as error:
            raise LoadError(f"{path}: cannot load the library: {error}") from None
        self.path = path
        unload = weakref.finalize(self, ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
        unload.atexit = False  # a daemon thread may still be inside a call
        api = _abi.Entry((_ENTRY_NAME, library))(_abi.API_VERSION) if hasattr(library, _ENTRY_NAME) else None
        if not api:
            unload()
            raise LoadError(f"{path}: not a library that fxc compiled: it has no function {_ENTRY_NAME}")
        self.api: _abi.Api = api.contents
        self.entries = _entry_points(self.api)

    def require(self, function: str, ability: str) -> None:
        if not self.api.has(function):
            raise LoadError(f"{self.path}: the library is from an older fxc, and cannot {ability}; compile it again")
