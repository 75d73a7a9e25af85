"""The kinds of array that a model takes and returns. Neither PyTorch nor NumPy is imported unless it is used."""

import ctypes
import importlib
import importlib.util
import math
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from fxc import _abi
from fxc._errors import Error, InputError
from fxc._stream import current_stream

_DLPACK_DEFAULT_STREAM = 1  # it forbids 0, which could also mean the thread's own


class Layout(NamedTuple):
    """All of a tensor's description but its address."""

    dtype: str
    shape: Sequence[int]
    strides: Sequence[int] | None = None  # in elements
    device: tuple[int, int] = (_abi.CPU, 0)

    def describe(self) -> _abi.Tensor:
        if self.dtype not in _abi.TYPE_CODES:
            raise InputError(f"the element type {self.dtype} is not supported")
        sizes = ctypes.c_int64 * len(self.shape)
        return _abi.Tensor(
            device=_abi.Device(*self.device),
            ndim=len(self.shape),
            dtype=_abi.DataType(*_abi.TYPE_CODES[self.dtype], 1),
            shape=sizes(*self.shape),
            strides=None if self.strides is None else sizes(*self.strides),
        )


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(max(size, 1) for size in shape[d + 1 :]) for d in range(len(shape)))


class Kind:
    """`key` and `address` run on every call, and `layout` only the first time that a key is seen."""

    key: Callable[[Any], Hashable]
    address: Callable[[Any], int]

    def layout(self, array: Any) -> Layout:
        raise NotImplementedError

    def is_writable(self, array: Any) -> bool:
        return True

    def note_write(self, array: Any) -> None:
        pass


class Framework(Kind):
    """A kind that results can have."""

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        raise NotImplementedError


class Torch(Framework):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.key = lambda tensor: (
            tensor.shape,
            tensor.stride(),
            tensor.dtype,
            tensor.device,
            tensor.is_neg(),
            tensor.is_conj(),
        )
        self.address = torch.Tensor.data_ptr

    def layout(self, array: Any) -> Layout:
        device_type = {"cpu": _abi.CPU, "cuda": _abi.CUDA}.get(array.device.type)
        if device_type is None:
            raise InputError(f"the device {array.device} is not supported")
        if array.is_neg():
            raise InputError("the tensor is a lazy negation; pass tensor.resolve_neg()")
        if array.is_conj():
            raise InputError("the tensor is a lazy conjugate; pass tensor.resolve_conj()")
        dtype = str(array.dtype).removeprefix("torch.")
        return Layout(dtype, array.shape, array.stride(), (device_type, array.device.index or 0))

    def note_write(self, array: Any) -> None:
        if not array.is_inference():
            self._torch.autograd.graph.increment_version(array)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        torch = self._torch
        device = torch.device("cuda", layout.device[1]) if layout.device[0] == _abi.CUDA else torch.device("cpu")
        # empty_strided parses its arguments in half the time that empty takes.
        shape, strides = tuple(layout.shape), tuple(layout.strides or dense_strides(layout.shape))
        return partial(torch.empty_strided, shape, strides, dtype=getattr(torch, layout.dtype), device=device)


class NumPy(Framework):
    def __init__(self, numpy: Any) -> None:
        self._numpy = numpy
        self.key = lambda array: (array.shape, array.strides, array.dtype)
        self.address = lambda array: array.ctypes.data

    def layout(self, array: Any) -> Layout:
        if not array.dtype.isnative:
            raise InputError("the array's bytes are swapped; convert it with astype")
        if array.dtype.name not in _abi.TYPE_CODES:
            raise InputError(f"the element type {array.dtype} is not supported")
        if any(stride % array.itemsize for stride in array.strides):
            raise InputError("the array's strides are not whole elements; pass a copy")
        return Layout(array.dtype.name, array.shape, [stride // array.itemsize for stride in array.strides])

    def is_writable(self, array: Any) -> bool:
        return bool(array.flags.writeable)

    def allocator(self, layout: Layout) -> Callable[[], Any]:
        try:
            dtype = self._numpy.dtype(layout.dtype)
        except TypeError:
            raise Error(f"NumPy has no {layout.dtype}; import ml_dtypes first, or pass PyTorch tensors") from None
        return partial(self._numpy.empty, tuple(layout.shape), dtype)


class Integer(Kind):
    """An integer argument, held in a c_int64. Its value is part of the key, since sizes may depend on it."""

    def __init__(self) -> None:
        self.key = lambda cell: cell.value
        self.address = ctypes.addressof

    def layout(self, array: Any) -> Layout:
        return Layout("int64", ())


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Borrowed:
    """Any other array, through DLPack. The capsule is never consumed, so it releases the memory when we drop it."""

    def __init__(self, array: Any) -> None:
        device_type, device_id = array.__dlpack_device__() if hasattr(array, "__dlpack_device__") else (_abi.CPU, 0)
        if device_type == _abi.CUDA:  # the producer makes our stream wait for its own work
            self._capsule = array.__dlpack__(stream=current_stream(device_id) or _DLPACK_DEFAULT_STREAM)
        else:
            self._capsule = array.__dlpack__()
        tensor = _abi.Tensor.from_address(_capsule_pointer(self._capsule, b"dltensor"))
        code = (tensor.dtype.code, tensor.dtype.bits)
        if code not in _abi.TYPE_NAMES or tensor.dtype.lanes != 1:
            raise InputError(f"DLPack's element type {code} is not supported")
        self.address = (tensor.data or 0) + tensor.byte_offset
        self.layout = Layout(
            _abi.TYPE_NAMES[code],
            tuple(tensor.shape[: tensor.ndim]),
            tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None,
            (tensor.device.type, tensor.device.id),
        )


class DLPack(Kind):
    def __init__(self) -> None:
        self.key = self.layout
        self.address = lambda borrowed: borrowed.address

    def layout(self, array: Any) -> Layout:
        layout: Layout = array.layout
        return layout


# By exact type; adopt adds to it.
KINDS: dict[type, Kind] = {ctypes.c_int64: Integer(), Borrowed: DLPack()}
_FRAMEWORKS: dict[str, tuple[str, Callable[[Any], Framework]]] = {
    "torch": ("Tensor", Torch),
    "numpy": ("ndarray", NumPy),
}


@cache
def _framework(name: str) -> Framework:
    return _FRAMEWORKS[name][1](importlib.import_module(name))


def adopt(value: Any) -> Any:
    """The value, or a stand-in for it, whose type is in KINDS."""
    if type(value) in KINDS:
        return value
    for name, (class_name, _) in _FRAMEWORKS.items():
        module = sys.modules.get(name)
        if module and isinstance(value, getattr(module, class_name)):
            KINDS[type(value)] = _framework(name)
            return value
    if hasattr(value, "__dlpack__"):
        return Borrowed(value)
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.generic):
        return adopt(numpy.asarray(value))
    raise TypeError(f"expected a PyTorch tensor, a NumPy array or a DLPack array, got {type(value).__name__}")


def kind_of(adopted: Any) -> Kind:
    return KINDS[type(adopted)]


def framework_of(kinds: Sequence[Kind]) -> Framework:
    """That of the first PyTorch or NumPy array. Without one, PyTorch if it has been imported, and else NumPy."""
    for kind in kinds:
        if isinstance(kind, Framework):
            return kind
    if sys.modules.get("torch"):
        return _framework("torch")
    if not importlib.util.find_spec("numpy"):
        raise Error("results are PyTorch tensors or NumPy arrays; import torch, or install NumPy")
    return _framework("numpy")
