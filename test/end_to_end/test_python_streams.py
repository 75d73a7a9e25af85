"""fxc.load with arrays in device memory: the order of streams, and how long memory is used."""

import sys

import cuda_torch
import fxc
import numpy as np
import pytest
from cuda_torch import Foreign
from fxc import _arrays
from harness import Model, write_graph

pytestmark = pytest.mark.loads_library

TOTAL = """
    inputs:
      x: f32[3]
      y: f32[3]
    weights:
      total: f32[3]
    nodes:
      - {name: product, target: aten.mul, args: [x, y]}
      - {name: updated, target: aten.add_, args: [total, product]}
      - {name: out, target: aten.mul, args: [total, 2]}
    outputs: [out]
"""
ONES = np.ones(3, np.float32)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("total"), TOTAL, {"total": ONES}), [], ["cuda"]).library


@pytest.fixture
def torch(monkeypatch):
    stand_in = cuda_torch.Torch()
    monkeypatch.setitem(sys.modules, "torch", stand_in)
    framework = _arrays.Torch(stand_in)
    monkeypatch.setitem(_arrays.KINDS, cuda_torch.Tensor, framework)
    monkeypatch.setattr(_arrays, "_framework", lambda _name: _arrays.NumPy(np))
    monkeypatch.setitem(_arrays.KINDS, np.ndarray, _arrays.NumPy(np))
    yield stand_in
    stand_in.close()


@pytest.fixture
def model(library, torch):
    with fxc.load(library, "cuda") as loaded:
        yield loaded


def test_a_call_follows_the_current_stream_and_does_not_wait(model, torch):
    x = torch.later([1, 2, 3], torch.stream)
    result = model(x, torch.tensor(ONES))
    assert x.read(torch.other) == [0, 0, 0]
    assert result.read(torch.stream) == [4, 6, 8]


def test_so_does_a_call_whose_results_are_in_host_memory(model, torch):
    assert model(ONES, torch.later([1, 2, 3], torch.stream)).tolist() == [4, 6, 8]


def test_set_state_follows_the_current_stream(model, torch):
    model.set_state("total", torch.later([7, 8, 9], torch.stream))
    assert model.get_state("total").tolist() == [7, 8, 9]
    model.set_state("total", Foreign(torch.later([4, 5, 6], torch.other), torch.other))
    assert model.get_state("total").tolist() == [4, 5, 6]


@pytest.mark.parametrize("reset, total", [(False, [2, 3, 4]), (True, [1, 1, 1])])
def test_state_follows_the_replay_of_a_capture(model, torch, reset, total):
    x, y = torch.tensor([1, 2, 3]), torch.tensor(ONES)
    torch.cache.append(torch.tensor(ONES))  # a capture forbids the driver's allocator
    with torch.capture() as replay:
        model(x, y)
        with pytest.raises(fxc.Error, match="end the capture first"):
            model.reset_state()
    replay()
    if reset:
        model.reset_state()
        torch.stream.synchronize()
    assert model.get_state("total").tolist() == total


def test_a_dlpack_array_is_given_the_stream_and_is_free_after_the_call(model, torch):
    memory = torch.later([1, 2, 3], torch.other)
    foreign = Foreign(memory, torch.other)
    result = model(torch.tensor(ONES), foreign)
    assert foreign.consumers == [torch.stream.cuda_stream]
    memory.copy_later(torch.tensor([50, 50, 50]), torch.other)
    torch.other.synchronize()
    assert result.read(torch.stream) == [4, 6, 8]


def test_without_pytorch_it_is_given_the_default_stream(model, torch, monkeypatch):
    monkeypatch.delitem(sys.modules, "torch")
    foreign = Foreign(torch.later([1, 2, 3], torch.other), torch.other)
    assert model(foreign, ONES).tolist() == [4, 6, 8]
    assert foreign.consumers == [1]


class View(cuda_torch.Tensor):
    """The elements of `memory` that `view` has of `base`."""

    def __init__(self, memory, base, view):
        self.shape, self.dtype, self.device = view.shape, view.dtype.name, memory.device
        self._address = memory.data_ptr() + view.ctypes.data - base.ctypes.data
        self._strides = tuple(stride // view.itemsize for stride in view.strides)

    def data_ptr(self):
        return self._address

    def stride(self):
        return self._strides

    def is_inference(self):
        return True


VIEWS = [
    lambda a: a.T,
    lambda a: a[..., :2],
    lambda a: a[..., 1:],
    lambda a: a[::-1, :, ::2],
    lambda a: a[:1, :1, :1, :1, :, 1:2],
    lambda a: a.transpose(0, 1, 2, 5, 3, 4),
]


@pytest.mark.parametrize("name, dtype", [("u8", "uint8"), ("f32", "float32")])
def test_strided_tensors_are_copied_in_and_back(tmp_path, torch, monkeypatch, name, dtype):
    text = f"inputs:\n  x: {name}[a, b, c, d, e, f]\nnodes: [{{target: aten.add_, args: [x, 1]}}]\noutputs: []"
    library = Model.compile(write_graph(tmp_path, text), [], ["cuda"]).library
    monkeypatch.setitem(_arrays.KINDS, View, _arrays.KINDS[cuda_torch.Tensor])
    monkeypatch.setattr(_arrays.KINDS[View], "address", lambda tensor: tensor.data_ptr())
    with fxc.load(library, "cuda") as model:
        for make_view in VIEWS:
            base = (np.arange(2 * 2 * 3 * 2 * 3 * 4) % 251).astype(dtype).reshape(2, 2, 3, 2, 3, 4)
            memory, view = torch.tensor(base, dtype), make_view(base)
            model(View(memory, base, view))
            view += 1
            assert memory.read(torch.stream) == base.tolist()


def test_a_strided_input_follows_the_stream_even_in_a_capture(model, torch, monkeypatch):
    monkeypatch.setitem(_arrays.KINDS, View, _arrays.KINDS[cuda_torch.Tensor])
    monkeypatch.setattr(_arrays.KINDS[View], "address", lambda tensor: tensor.data_ptr())
    base = np.arange(6, dtype=np.float32)
    memory = torch.later(base, torch.stream)
    torch.cache.append(torch.tensor(ONES))
    with torch.capture() as replay:
        result = model(View(memory, base, base[::-2]), View(memory, base, np.broadcast_to(base[2:3], 3)))
    replay()
    assert result.read(torch.stream) == [22, 14, 6]
