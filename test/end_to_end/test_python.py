"""fxc.load."""

import copy
import ctypes
import gc
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fxc
import numpy as np
import pytest
from harness import ROOT, SANITIZED, SIMULATOR, Model, assert_close, execute, random_tensor, write_graph

pytestmark = pytest.mark.loads_library

PAIR = """
    inputs:
      a: f32[n, 4]
      b: f32[4]
    nodes:
      - {name: scaled, target: aten.mul, args: [a, b]}
      - {name: positive, target: aten.gt, args: [a, 0]}
    outputs: [scaled, positive]
"""
ACCUMULATE = """
    inputs:
      x: f32[3]
    weights:
      total: f32[3]
    nodes:
      - {name: updated, target: aten.add_, args: [total, x]}
      - {name: cleared, target: aten.mul_, args: [x, 0]}
      - {name: out, target: aten.mul, args: [total, 2]}
    outputs: [out]
"""
SCALE = (
    "inputs:\n  x: f32[2]\nweights:\n  w: f32[2]\nnodes:\n  - {name: y, target: aten.mul, args: [x, w]}\noutputs: [y]"
)
A, B = random_tensor(5, 4), random_tensor(4)


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("pair"), PAIR)).library


@pytest.fixture(scope="module")
def accumulate(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("state"), ACCUMULATE, {"total": floats(1, 1, 1)})).library


@pytest.fixture(scope="module", autouse=True)
def _simulator():
    """The runtime's dlopen("libcuda.so.1") finds a library of that name that is loaded already."""
    ctypes.CDLL(str(SIMULATOR / "libcuda.so.1"))


def test_results_at_changing_shapes_are_arrays_of_their_own(pair, device):
    model = fxc.load(pair, device=device, threads=2)
    assert model.device == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    inputs = [random_tensor(n, 4, seed=seed) for seed, n in enumerate([5, 1, 5, 300])]
    results = [model(a, B) for a in inputs]
    model.close()
    for a, (scaled, positive) in zip(inputs, results, strict=True):
        assert type(scaled) is np.ndarray
        assert_close(scaled, a * B)
        assert_close(positive, a > 0)


def test_strided_and_read_only_arrays(pair):
    model = fxc.load(pair)
    for a in (A, A[::-1], random_tensor(4, 5).T, random_tensor(5, 8)[:, ::2], np.broadcast_to(B, (5, 4))):
        assert_close(model(a, B)[0], a * B)


def test_any_dlpack_array(pair):
    class Foreign:
        def __init__(self, array):
            self.__dlpack__ = array.__dlpack__

    model, a = fxc.load(pair), random_tensor(4, 5).T
    references = sys.getrefcount(a)
    assert_close(model(Foreign(a), B)[0], a * B)
    assert sys.getrefcount(a) == references


def test_inputs_by_name(pair):
    model = fxc.load(pair)
    assert_close(model(b=B, a=A)[0], A * B)
    assert_close(model(A, b=B)[0], A * B)
    assert model.inputs[0] == fxc.TensorInfo("a", "float32", ("n", 4), mutated=False, scalar=False)
    assert [info.dtype for info in model.outputs] == ["float32", "bool"]
    assert model.variant in [variant["name"] for variant in model.describe()["variants"]]


@pytest.mark.parametrize(
    ("arguments", "keywords", "exception", "message"),
    [
        ((A,), {}, TypeError, r"takes \(a, b\); missing: b"),
        ((A, B, B), {}, TypeError, "got 3 inputs"),
        ((A, B), {"a": A}, TypeError, "'a' is unknown or given twice"),
        ((A, [1, 2, 3, 4]), {}, TypeError, "input 'b': .* got list"),
        ((A, B[:3]), {}, fxc.InputError, "input 'b'.*expected 4, got 3"),
        ((A, B.astype(np.float64)), {}, fxc.InputError, "input 'b'.*f64"),
        ((A, B.astype("datetime64[s]")), {}, fxc.InputError, "input 'b'.*datetime64"),
        ((A, B.astype(">f4")), {}, fxc.InputError, "input 'b'.*swapped"),
    ],
)
def test_a_wrong_call_raises_and_the_model_lives_on(pair, arguments, keywords, exception, message):
    model = fxc.load(pair)
    model(A, B)
    with pytest.raises(exception, match=message):
        model(*arguments, **keywords)
    assert_close(model(A, B)[0], A * B)


def test_state_and_mutated_inputs(accumulate, device):
    model, other = fxc.load(accumulate, device), fxc.load(accumulate, device)
    x = floats(1, 2, 3)
    assert model(x).tolist() == [4, 6, 8]
    assert x.tolist() == [0, 0, 0]
    assert model.get_state("total").tolist() == [2, 3, 4]
    assert other.get_state("total").tolist() == [1, 1, 1]
    model.set_state("total", floats(7, 8, 9))
    assert model(x).tolist() == [14, 16, 18]
    model.reset_state()
    assert model(x).tolist() == [2, 2, 2]

    with pytest.raises(KeyError, match="total"):
        model.get_state("sum")
    with pytest.raises(fxc.Error, match="total"):
        model.set_state("total", floats(1, 2))
    x.flags.writeable = False
    with pytest.raises(fxc.InputError, match="read-only"):
        model(x)


def test_integer_arguments_decide_sizes(compile_graph):
    text = """
        inputs:
          count: int
        nodes:
          - {name: steps, target: aten.arange, args: [count]}
        outputs: [steps]
    """
    model = fxc.load(compile_graph(text).library)
    assert [model(count).tolist() for count in (2, np.int64(3), np.array(2))] == [[0, 1], [0, 1, 2], [0, 1]]
    with pytest.raises(TypeError, match="input 'count'"):
        model(2.5)
    with pytest.raises(fxc.InputError, match="64 bits"):
        model(2**64 + 2)


def test_calls_from_many_threads(pair):
    model = fxc.load(pair, threads=2)

    def is_right(seed):
        a = random_tensor(2000 + seed % 3, 4, seed=seed)
        return np.array_equal(model(a, B)[0], a * B)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(200)))


def test_a_rebuilt_path_gives_the_new_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    models = []
    for factor in (2, 3):
        Model.compile(write_graph(tmp_path, SCALE, {"w": floats(factor, factor)}), ["--weights", "external"], ["cpu"])
        models.append(fxc.load("model.so"))
    assert [model(floats(1, 2)).tolist() for model in models] == [[2, 4], [3, 6]]


def test_a_model_is_unloaded_when_closed_or_collected(pair, tmp_path):
    path = shutil.copy(pair, tmp_path / "own.so")

    def is_mapped():
        return str(path) in Path("/proc/self/maps").read_text()

    with fxc.load(path, threads=2) as model:
        model(random_tensor(100000, 4), B)
        assert is_mapped()
        with pytest.raises(TypeError, match="copied"):
            copy.copy(model)
    assert not is_mapped()
    with pytest.raises(fxc.Error, match="closed"):
        model(A, B)
    fxc.load(path)(A, B)
    gc.collect()
    assert not is_mapped()


def test_what_cannot_be_loaded(pair, compile_graph, tmp_path):
    with pytest.raises(FileNotFoundError):
        fxc.load(tmp_path / "absent.so")
    for path in (pair.with_suffix(".graph"), SIMULATOR / "libcuda.so.1"):
        with pytest.raises(fxc.LoadError, match="not a library that fxc compiled"):
            fxc.load(path)
    os.truncate(shutil.copy(pair, tmp_path / "cut.so"), 5000)
    with pytest.raises(fxc.LoadError, match="truncated"):
        fxc.load(tmp_path / "cut.so")
    with pytest.raises(ValueError, match="gpu"):
        fxc.load(pair, "gpu")
    with pytest.raises(fxc.LoadError, match="(?i)cuda"):
        fxc.load(compile_graph(PAIR, devices=["cpu"]).library, "cuda")


@pytest.mark.skipif(SANITIZED, reason="a fresh interpreter has no ASan")
def test_loading_imports_neither_numpy_nor_pytorch(pair):
    script = f"import fxc, sys; fxc.load({str(pair)!r}); print({{'numpy', 'torch'}} & set(sys.modules))"
    assert execute(sys.executable, "-c", script, env={"PYTHONPATH": ROOT / "runtime/python"}).stdout == "set()\n"


@pytest.mark.needs_torch
def test_pytorch_tensors(pair, accumulate, compile_graph):
    import torch

    model = fxc.load(pair)
    a, b = torch.randn(4, 5).T, torch.nn.Parameter(torch.randn(4))
    scaled, positive = model(a, b)
    assert torch.equal(scaled, a * b) and torch.equal(positive, a > 0)
    assert type(model(A, B)[0]) is np.ndarray
    with pytest.raises(fxc.InputError, match="input 'a'.*meta"):
        model(a.to("meta"), b)
    with pytest.raises(fxc.InputError, match="resolve_neg"):
        model(a, torch.randn(4, dtype=torch.complex64).conj().imag)
    with pytest.raises(fxc.InputError, match="resolve_conj"):
        model(a, torch.randn(4, dtype=torch.complex64).conj())

    x = torch.ones(3)
    assert fxc.load(accumulate)(x).tolist() == [4, 4, 4]
    assert x.tolist() == [0, 0, 0] and x._version == 1

    half = fxc.load(compile_graph(PAIR.replace("f32", "bf16")).library)
    assert torch.equal(half(a.bfloat16(), b.bfloat16())[0], a.bfloat16() * b.bfloat16())
