"""Runs a compiled workload through the C API, with its tensors in device memory."""

import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_void_p, sizeof
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from arrays import TYPES, Array
from fxc import _abi
from fxc._arrays import Layout
from fxc._library import Library

from gpu_bundle.driver import Driver
from gpu_bundle.graph import GENERATOR, Tensor, Value, Workload, write_tensors

# From a .graph file's names of types to PyTorch's.
LONG_NAMES = {
    name.replace("float", "f").replace("uint", "u").replace("int", "i"): name for name in _abi.TYPE_CODES.keys()
}
_SHORT_NAMES = {_abi.TYPE_CODES[long]: short for short, long in LONG_NAMES.items()}


def _dtype_of(tensor: _abi.Tensor) -> str:
    return _SHORT_NAMES[tensor.dtype.code, tensor.dtype.bits]


def _bytes_of(tensor: _abi.Tensor) -> int:
    return int(math.prod(tensor.shape[: tensor.ndim]) * tensor.dtype.bits // 8)


@dataclass
class Call:
    inputs: Any  # arrays of _abi.Tensor
    outputs: Any

    def size(self) -> int:
        return sum(_bytes_of(tensor) for tensor in (*self.inputs, *self.outputs))


@contextmanager
def weights_file(weights: dict[Value, Tensor]) -> Iterator[Path | None]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "weights.safetensors"
        write_tensors(path, weights)
        yield path if weights else None


class Runner:
    def __init__(self, driver: Driver, library: Path, workload: Workload, variant: str | None = None) -> None:
        self.driver, self.workload = driver, workload
        self.weights = workload.generate(workload.weights)
        if workload.is_random:
            self.weights[GENERATOR] = Tensor(np.zeros((), np.int64), "i64")  # where the seed 0 starts
        self._library = Library(str(library))  # which is unloaded once nothing holds it
        self._api = api = self._library.api
        self._message, self._model, self._instance = _abi.Message(), c_void_p(), c_void_p()
        options = _abi.ModelOptions(sizeof(_abi.ModelOptions), _abi.CUDA, variant=variant and variant.encode())
        with weights_file(self.weights) as path:
            options.weights_path = path and bytes(path)
            self._call(api.load_model, byref(options), byref(self._model))
        self._call(api.create_instance, self._model, None, byref(self._instance))
        count = api.tensor_count(_abi.STATE)
        self.state = [Value(api.tensor_info(_abi.STATE, index).contents.name.decode()) for index in range(count)]
        self.variant: str = api.model_variant(self._model).decode()
        self.description = next(v for v in json.loads(api.describe())["variants"] if v["name"] == self.variant)

    def close(self) -> None:
        self._api.destroy_instance(self._instance)
        self._api.release_model(self._model)

    def _call(self, function: Any, *arguments: Any) -> None:
        if status := function(*arguments, byref(self._message)):
            raise self._message.exception(status)

    def restart(self) -> None:
        self._call(self._api.seed, self._instance, 0)
        self._call(self._api.reset_state, self._instance)

    def _exchange(self, function: Any, name: Value, stored: Array) -> None:
        tensor = Layout(LONG_NAMES[self.weights[name].dtype], stored.shape, None, (_abi.CPU, 0)).describe()
        tensor.data = stored.ctypes.data
        self._call(function, self._instance, self.state.index(name), byref(tensor))

    def get_state(self, name: Value) -> Tensor:
        stored = np.empty_like(self.weights[name].encode())
        self._exchange(self._api.get_state, name, stored)
        return Tensor.rounded(stored, self.weights[name].dtype)

    def set_state(self, name: Value, value: Tensor) -> None:
        self._exchange(self._api.set_state, name, value.encode())

    def bind(self, inputs: dict[Value, Tensor]) -> Call:
        """Gives the inputs and the outputs device memory of their own."""
        call = Call((_abi.Tensor * len(inputs))(), (_abi.Tensor * len(self.workload.outputs))())
        for index, tensor in enumerate(inputs.values()):
            call.inputs[index] = Layout(LONG_NAMES[tensor.dtype], tensor.values.shape, None, (_abi.CUDA, 0)).describe()
            call.inputs[index].data = self.driver.upload(tensor.encode())
        self._call(self._api.infer_outputs, self._instance, call.inputs, len(inputs), call.outputs, len(call.outputs))
        for output in call.outputs:
            output.data = self.driver.allocate(_bytes_of(output))
        return call

    def queue(self, call: Call) -> None:
        tensors = (call.inputs, len(call.inputs), call.outputs, len(call.outputs))
        self._call(self._api.run, self._instance, *tensors, self.driver.stream)

    def spoil_outputs(self, call: Call) -> None:
        """So that a store that is skipped shows."""
        for output in call.outputs:
            self.driver.call("cuMemsetD8Async", output.data, 0xFF, _bytes_of(output), self.driver.stream)

    def stored_results(self, call: Call) -> list[Array]:
        self._call(self._api.synchronize, self._instance)
        return [self.driver.download(y.data, tuple(y.shape[: y.ndim]), TYPES[_dtype_of(y)]) for y in call.outputs]

    def results(self, call: Call) -> list[Tensor]:
        return list(map(Tensor.rounded, self.stored_results(call), map(_dtype_of, call.outputs)))
