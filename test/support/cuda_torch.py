"""As much of PyTorch's CUDA side as the Python package uses, on the simulator.

The simulator runs a stream's work only when something waits for it, so a missing order gives a wrong value."""

import contextlib
import ctypes
import math
from collections import namedtuple
from ctypes import byref, c_size_t, c_void_p

import numpy as np
from fxc import _abi
from harness import SIMULATOR

NON_BLOCKING = 1
Device = namedtuple("Device", "type index", defaults=[None])

_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def drive(name, *arguments):
    assert getattr(ctypes.CDLL(str(SIMULATOR / "libcuda.so.1")), name)(*arguments) == 0


class Stream:
    def __init__(self):
        self.handle = c_void_p()
        drive("cuStreamCreate", byref(self.handle), NON_BLOCKING)
        self.cuda_stream = self.handle.value

    def synchronize(self):
        drive("cuStreamSynchronize", self.handle)


class Tensor:
    """Contiguous, and in device memory."""

    def __init__(self, shape, dtype):
        self.shape, self.dtype, self.device = tuple(shape), dtype, Device("cuda", 0)
        self.bytes, self.address = c_size_t(math.prod(shape) * np.dtype(dtype).itemsize), c_void_p()
        drive("cuMemAlloc_v2", byref(self.address), self.bytes)

    def data_ptr(self):
        return self.address.value

    def stride(self):
        return tuple(math.prod(self.shape[d + 1 :]) for d in range(len(self.shape)))

    def is_neg(self):
        return False

    def is_conj(self):
        return False

    def contiguous(self):
        return self

    def copy_later(self, source, stream):
        drive("cuMemcpyDtoDAsync_v2", self.address, source.address, self.bytes, stream.handle)

    def read(self, stream):
        array = np.empty(self.shape, self.dtype)
        drive("cuMemcpyDtoHAsync_v2", c_void_p(array.ctypes.data), self.address, self.bytes, stream.handle)
        stream.synchronize()
        return array.tolist()


class Foreign:
    """Another library's array, which `stream` is still making."""

    def __init__(self, tensor, stream):
        self._stream, self.consumers = stream, []
        shape = (ctypes.c_int64 * len(tensor.shape))(*tensor.shape)
        dtype = _abi.DataType(*_abi.TYPE_CODES[tensor.dtype], 1)
        self._described = _abi.Tensor(tensor.data_ptr(), _abi.Device(_abi.CUDA, 0), len(shape), dtype, shape)

    def __dlpack_device__(self):
        return _abi.CUDA, 0

    def __dlpack__(self, *, stream=None):
        self.consumers.append(stream)
        event = c_void_p()
        drive("cuEventCreate", byref(event), 0)
        drive("cuEventRecord", event, self._stream.handle)
        drive("cuStreamWaitEvent", c_void_p(stream), event, 0)
        drive("cuEventDestroy_v2", event)
        return _new_capsule(ctypes.addressof(self._described), b"dltensor", None)


class Torch:
    """Stands in for the modules torch and torch.cuda. Its current stream is `stream`; `other` is another library's."""

    Tensor, float32, int64, uint8, bool = Tensor, "float32", "int64", "uint8", "bool"

    def __init__(self):
        self.cuda = self
        context = c_void_p()
        drive("cuInit", 0)
        drive("cuDevicePrimaryCtxRetain", byref(context), 0)
        drive("cuCtxPushCurrent_v2", context)
        self.stream, self.other = Stream(), Stream()
        self._tensors, self.cache = [], []

    def close(self):
        drive("cuCtxSynchronize")
        for tensor in self._tensors:
            drive("cuMemFree_v2", tensor.address)
        for stream in (self.stream, self.other):
            drive("cuStreamDestroy_v2", stream.handle)
        drive("cuCtxPopCurrent_v2", byref(c_void_p()))
        drive("cuDevicePrimaryCtxRelease_v2", 0)

    def device(self, kind, index=None):
        return Device(kind, index) if isinstance(kind, str) else contextlib.nullcontext()

    def is_initialized(self):
        return True

    def current_stream(self, _device):
        return self.stream

    def is_current_stream_capturing(self):
        state = ctypes.c_int()
        drive("cuStreamIsCapturing", self.stream.handle, byref(state))
        return bool(state.value)

    def empty_strided(self, shape, _strides, dtype, device):
        if device.type == "cpu":
            return np.empty(shape, dtype)
        if self.cache:
            return self.cache.pop()
        self._tensors.append(Tensor(shape, dtype))
        return self._tensors[-1]

    def tensor(self, values, dtype="float32"):
        array = np.array(values, dtype)
        tensor = self.empty_strided(array.shape, None, dtype, Device("cuda"))
        drive("cuMemcpyHtoD_v2", tensor.address, c_void_p(array.ctypes.data), tensor.bytes)
        return tensor

    def later(self, values, stream):
        """A tensor that holds zeros until `stream` has done its work."""
        tensor = self.tensor(np.zeros_like(values))
        tensor.copy_later(self.tensor(values), stream)
        return tensor

    @contextlib.contextmanager
    def capture(self):
        """Yields a function that replays the capture once it has ended."""
        graph, ready = c_void_p(), c_void_p()

        def replay():
            drive("cuGraphInstantiateWithFlags", byref(ready), graph, ctypes.c_uint64(0))
            drive("cuGraphLaunch", ready, self.stream.handle)
            drive("cuGraphExecDestroy", ready)
            drive("cuGraphDestroy", graph)

        drive("cuStreamBeginCapture_v2", self.stream.handle, 0)
        try:
            yield replay
        finally:
            drive("cuStreamEndCapture", self.stream.handle, byref(graph))
