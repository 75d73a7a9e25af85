"""The CUDA driver through ctypes, so that checking and timing need neither PyTorch nor the toolkit."""

import ctypes
import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from arrays import Array

_NON_BLOCKING, _CAPTURE_GLOBAL = 1, 0
_COMPUTE_CAPABILITY = 75, 76


class DriverError(RuntimeError):
    pass


class Driver:
    """GPU 0 with a stream. Leaving frees everything."""

    def __init__(self) -> None:
        try:
            self._library = ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise DriverError(f"cannot open the CUDA driver: {error}") from None
        self._cleanup = ExitStack()
        self.call("cuInit", 0)
        context = self.result("cuDevicePrimaryCtxRetain", 0)
        self._defer("cuDevicePrimaryCtxRelease_v2", 0)
        self.call("cuCtxSetCurrent", context)
        self.stream = self.result("cuStreamCreate", _NON_BLOCKING)
        self._defer("cuStreamDestroy_v2", self.stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._cleanup.close()

    def _status(self, name: str, *arguments: Any) -> int:
        words = (argument.ctypes.data if isinstance(argument, np.ndarray) else argument for argument in arguments)
        return int(getattr(self._library, name)(*(ctypes.c_int64(w) if isinstance(w, int) else w for w in words)))

    def _defer(self, name: str, handle: int) -> None:
        self._cleanup.callback(self._status, name, handle)

    def call(self, name: str, *arguments: Any) -> None:
        """Integers go as 64 bits, which suits every integer parameter, and arrays as their addresses."""
        if status := self._status(name, *arguments):
            text = ctypes.c_char_p(b"an unknown error")
            self._status("cuGetErrorName", status, ctypes.byref(text))
            raise DriverError(f"{name} failed with {(text.value or b'').decode()} ({status})")

    def result(self, name: str, *arguments: Any) -> int:
        """Calls a function whose first parameter takes its result."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def device_name(self) -> str:
        name = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", name, len(name), 0)
        return name.value.decode()

    def architecture(self) -> str:
        """With the instructions that only this card has, if fxc uses them."""
        major, minor = (self.result("cuDeviceGetAttribute", attribute, 0) for attribute in _COMPUTE_CAPABILITY)
        return f"sm_{major}{minor}{'a' * ((major, minor) == (9, 0))}"

    def allocate(self, size: int) -> int:
        address = self.result("cuMemAlloc_v2", size)
        self._defer("cuMemFree_v2", address)
        return address

    def upload(self, array: Array) -> int:
        address = self.allocate(array.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, array, array.nbytes, self.stream)
        self.wait()
        return address

    def download(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        self.call("cuMemcpyDtoHAsync_v2", array, address, array.nbytes, self.stream)
        self.wait()
        return array

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)

    def capture(self, queue_work: Callable[[], object]) -> Callable[[], None]:
        """Returns a function that replays the work as a CUDA graph."""
        graph = ctypes.c_uint64()
        self.call("cuStreamBeginCapture_v2", self.stream, _CAPTURE_GLOBAL)
        try:
            queue_work()
        finally:
            self.call("cuStreamEndCapture", self.stream, ctypes.byref(graph))
        self._defer("cuGraphDestroy", graph.value)
        executable = self.result("cuGraphInstantiateWithFlags", graph.value, 0)
        self._defer("cuGraphExecDestroy", executable)
        return lambda: self.call("cuGraphLaunch", executable, self.stream)


def driver_folder() -> Path:
    """Where the loader found the driver, once a Driver has been made."""
    mappings = Path("/proc/self/maps").read_text().splitlines()
    return next(Path(line.split(maxsplit=5)[5]).parent for line in mappings if "/libcuda.so" in line)


def median_seconds(queue_work: Callable[[], object], wait: Callable[[], object], repeats: int, samples: int) -> float:
    """Of one `queue_work`, by the host's clock around enough repeats to hide the wait's latency."""
    times = []
    for _ in range(samples + 1):  # the first is a warm-up
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            queue_work()
        wait()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times[1:])
