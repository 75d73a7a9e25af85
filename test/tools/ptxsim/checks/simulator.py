"""The simulator through ctypes, as any program would use a driver."""

import ctypes
import json
import os
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent.parent
LIBRARY = Path(os.environ.get("FXC_BUILD", FOLDER.parents[2] / "build")) / "ptxsim" / "libcuda.so.1"
library = ctypes.CDLL(str(LIBRARY))


class DriverError(Exception):
    def __init__(self, call: str, status: int):
        super().__init__(f"{call} returned {status}")
        self.status = status


def status_of(name: str, *arguments: object) -> int:
    """Integers go as 64 bits, which suits every integer parameter, and arrays as their addresses."""
    values = [value.ctypes.data if isinstance(value, np.ndarray) else value for value in arguments]
    return int(
        getattr(library, name)(*(ctypes.c_int64(value) if isinstance(value, int) else value for value in values))
    )


def call(name: str, *arguments: object) -> None:
    if status := status_of(name, *arguments):
        raise DriverError(name, status)


def result_of(name: str, *arguments: object, position: int = 0) -> int:
    """Calls a function that has one result parameter, at `position`."""
    result = ctypes.c_uint64()
    call(name, *arguments[:position], ctypes.byref(result), *arguments[position:])
    return result.value


def open_context() -> None:
    call("cuInit", 0)
    call("cuCtxSetCurrent", result_of("cuDevicePrimaryCtxRetain", 0))


def close_context() -> None:
    """Also forgets a sticky fault."""
    call("cuCtxSetCurrent", 0)
    call("cuDevicePrimaryCtxRelease_v2", 0)
    call("ptxsim_forget_fault")


def upload(array: np.ndarray) -> int:
    address = result_of("cuMemAlloc_v2", array.nbytes)
    call("cuMemcpyHtoD_v2", address, np.ascontiguousarray(array), array.nbytes)
    return address


def download(address: int, like: np.ndarray) -> np.ndarray:
    array = np.empty(like.shape, like.dtype)
    call("cuMemcpyDtoH_v2", array, address, array.nbytes)
    return array


def load(ptx: str, name: str = "test") -> int:
    return result_of("cuModuleGetFunction", result_of("cuModuleLoadData", ptx.encode()), name.encode())


def launch(
    kernel: int, *values: object, grid: tuple[int, ...] = (1,), threads: int = 32, shared: int = 0, stream: int = 0
) -> None:
    """A Python integer is a 64-bit parameter; a NumPy scalar has its own size."""
    arrays = [np.array(value) for value in values]
    pointers = np.array([array.ctypes.data for array in arrays], np.uint64)
    call("cuLaunchKernel", kernel, *(*grid, 1, 1)[:3], threads, 1, 1, shared, stream, pointers, None)


def run(kernel: int, *values: object, grid: tuple[int, ...] = (1,), threads: int = 32, shared: int = 0) -> None:
    """Copies the arrays to the device, launches, and copies them back in place."""
    addresses = {i: upload(value) for i, value in enumerate(values) if isinstance(value, np.ndarray)}
    launch(
        kernel, *(addresses.get(i, value) for i, value in enumerate(values)), grid=grid, threads=threads, shared=shared
    )
    call("cuCtxSynchronize")
    for i, value in enumerate(values):
        if isinstance(value, np.ndarray):
            value[...] = download(addresses[i], value)
            call("cuMemFree_v2", addresses[i])


def empty_map() -> np.ndarray:
    """128 bytes, aligned as a CUtensorMap must be."""
    room = np.zeros(192, np.uint8)
    return room[-room.ctypes.data % 64 :][:128]


def tensor_map(
    address: int, like: np.ndarray, box: tuple[int, ...], swizzle: int = 0, steps: tuple[int, ...] = ()
) -> np.void:
    """A map of device memory that has the shape and strides of `like`, as a kernel's parameter. Axes are NumPy's."""
    result, kind = empty_map(), {1: 0, 2: 1, 4: 2, 8: 4}[like.itemsize]
    sizes, strides = np.array(like.shape[::-1], np.uint64), np.array(like.strides[-2::-1], np.uint64)
    sides, skips = np.array(box[::-1], np.uint32), np.array(steps[::-1] or [1] * like.ndim, np.uint32)
    call("cuTensorMapEncodeTiled", result, kind, like.ndim, address, sizes, strides, sides, skips, 0, swizzle, 0, 0)
    return np.void(result.tobytes())


def wrap(body: str, declarations: str = "", target: int | str = 80) -> str:
    """A kernel in which %t is the thread, %data the one parameter, and %mine the thread's word in it."""
    return f""".version 8.6
.target sm_{target}
.address_size 64
{declarations}
.visible .entry test(.param .u64 data) {{
    .reg .pred %p<4>; .reg .b16 %h<8>; .reg .b32 %t, %r<16>; .reg .b64 %data, %mine, %d<8>;
    ld.param.u64 %data, [data]; mov.u32 %t, %tid.x; mad.wide.u32 %mine, %t, 4, %data;
    {body}
    ret;
}}"""


def calibration(name: str) -> str:
    return (FOLDER / "calibration" / "ptx" / f"{name}.ptx").read_text()


def read_report(path: Path) -> list[dict[str, object]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def interesting_values(random: np.random.Generator, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
    """A mix of arbitrary bits, small numbers and edge cases. NaNs are quiet."""
    size = np.dtype(dtype).itemsize
    arbitrary = np.frombuffer(random.bytes(size * int(np.prod(shape))), dtype).reshape(shape)
    if np.dtype(dtype).kind == "f":
        limits = np.finfo(dtype)
        edges = np.array([0, np.inf, np.nan, limits.max, limits.tiny, limits.tiny / 4, 1, 0.5, 2.5], dtype)
        edges, small = np.concatenate([edges, -edges]), random.normal(0, 99, shape).astype(dtype)
        arbitrary = np.where(np.isnan(arbitrary), small, arbitrary)
    else:
        top = 1 << (8 * size - 1)
        edges, small = np.array([0, 1, top - 1, top, 2 * top - 1], dtype), random.integers(0, 70, shape).astype(dtype)
    return np.choose(random.integers(0, 3, shape), [arbitrary, small, random.choice(edges, shape)])
