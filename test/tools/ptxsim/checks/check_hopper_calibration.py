"""sm_90a PTX from Triton and CUTLASS must give the answers that its source promises, in any order of the warps."""

import ast
import re

import numpy as np
import pytest
from arrays import to_bfloat16
from simulator import DriverError, calibration, call, download, launch, load, read_report, run, tensor_map, upload

pytestmark = pytest.mark.parametrize("architecture", [90], indirect=True)


def prepare(ptx, entry):
    kernel, shared = load(ptx, entry), int(re.search(r"dynamic shared bytes: (\d+)", ptx)[1])
    call("cuFuncSetAttribute", kernel, 8, shared)
    return kernel, shared


def e4m3(values):
    """Of nonzero halves that it holds exactly, and zeros."""
    bits = np.float16(values / 256).view(np.uint16)
    return np.uint8(bits >> 8 & 0x80 | bits >> 7 & 0x7F)


def e5m2(values):
    return np.uint8(np.float16(values).view(np.uint16) >> 8)


# name: encodings, whether A and B have the depth as their outer axis, columns, depth of one wgmma
POINTER_MATMULS = {
    "f16": (np.float16, np.float16, False, True, 128, 16),
    "bf16": (to_bfloat16, to_bfloat16, True, True, 16, 16),
    "tf32": (np.float32, np.float32, False, False, 16, 8),
    "fp8": (e4m3, e5m2, False, False, 16, 32),
    "i8": (np.int8, np.int8, False, False, 16, 32),
}


@pytest.mark.parametrize("kind", POINTER_MATMULS)
def test_pointer_matmul(kind, random, report):
    """cp.async fills these tiles, so no mistake of the simulated TMA can cancel one of wgmma."""
    encode_a, encode_b, flip_a, flip_b, columns, step = POINTER_MATMULS[kind]
    bound, depth = 128 if kind == "i8" else 7, 640
    a, b = random.integers(-bound, bound, (64, depth)), random.integers(-bound, bound, (depth, columns))
    c = np.zeros((64, columns), np.int32 if kind == "i8" else np.float32)
    kernel, shared = prepare(calibration(f"triton_wgmma_{kind}"), "matmul")
    operands = encode_a(a.T if flip_a else a), encode_b(b if flip_b else b.T)
    run(kernel, *operands, c, np.int32(depth), 0, 0, threads=128, shared=shared)
    np.testing.assert_array_equal(c, a @ b)
    assert read_report(report)[0]["mma_instructions"] == 4 * depth // step


def run_with_maps(ptx, entry, tensors, size, **geometry):
    """Returns the last tensor. Triton follows each map with its sizes and strides."""
    kernel, shared = prepare(ptx, entry)
    parameters = []
    for tensor, (box, swizzle) in zip(tensors, ast.literal_eval(re.search(r"swizzles: (.*) \*/", ptx)[1]), strict=True):
        address = upload(tensor)
        parameters += [tensor_map(address, tensor, box, swizzle), *np.int32(tensor.shape), tensor.shape[1], 1]
    launch(kernel, *parameters, np.int32(size), 0, 0, shared=shared, **geometry)
    return download(address, tensors[-1])


def test_descriptor_matmul(random, report):
    a, b = np.float16(random.integers(-3, 4, (100, 328))), np.float16(random.integers(-3, 4, (328, 40)))
    tensors = a, b, np.zeros((100, 40), np.float16)
    c = run_with_maps(calibration("triton_mapped_matmul"), "mapped_matmul", tensors, 328, grid=(2, 2), threads=128)
    np.testing.assert_array_equal(c, np.float32(a) @ np.float32(b))
    counters = read_report(report)[0]
    assert (counters["global_load_bytes"], counters["global_store_bytes"]) == (2 * (a.nbytes + b.nbytes), c.nbytes)


def test_attention(random):
    q, k, v = np.float16(random.normal(size=(3, 160, 16)))
    out = run_with_maps(calibration("triton_attention"), "attention", (q, k, v, 0 * q), 160, grid=(2,), threads=256)
    weights = np.exp2(np.float64(q) @ np.float64(k).T)
    np.testing.assert_allclose(out, weights / weights.sum(1, keepdims=True) @ v, atol=2e-3)


def run_cutlass(ptx, random):
    """The PTX's comments hold the parameter that CUTLASS's host code made, and the maps that it asked for."""
    parameter = bytearray.fromhex(re.search(r"parameter (\w+)", ptx)[1])
    tensors = {}
    for line in re.findall(r"/\* map (.*) \*/", ptx):
        number, _, swizzle, *axes = map(int, line.split())
        tensor = np.float16(random.integers(-2, 3, axes[-3::-3]))
        tensors[number] = upload(tensor), tensor
        place = parameter.index(f"tensor {number}".encode())
        parameter[place : place + 128] = tensor_map(*tensors[number], axes[::-3], swizzle).tobytes()
    kernel, shared = prepare(ptx, "gemm")
    grid = tuple(map(int, re.search(r"/\* grid (.*) \*/", ptx)[1].split()))
    launch(kernel, np.void(bytes(parameter)), grid=grid, threads=384, shared=shared)
    return download(*tensors[3]), np.float32(tensors[1][1]) @ np.float32(tensors[2][1])


@pytest.mark.parametrize("seed", range(3))
def test_cutlass_gemm(seed, random, monkeypatch):
    monkeypatch.setenv("PTXSIM_SEED", str(seed))
    np.testing.assert_array_equal(*run_cutlass(calibration("cutlass_gemm"), random))


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(wgmma.wait_group.sync.aligned) 1", r"\1 2", "wgmma that reads it may still be in flight"),
        (r"wgmma.wait_group.sync.aligned 0;", "", "wgmma"),
        (r"fence.proxy.async\S*;", "", "no fence.proxy.async"),
        (r"cp.async.bulk.wait_group.read \d;", "", "bulk store"),
        (r"(setmaxnreg.inc.sync.aligned.u32) 232", r"\1 240", "deadlock.*240 registers"),
    ],
)
def test_damaged_cutlass_gemm_fails(pattern, replacement, message, random, capfd):
    ptx, changes = re.subn(pattern, replacement, calibration("cutlass_gemm"))
    assert changes
    with pytest.raises(DriverError):
        run_cutlass(ptx, random)
    assert re.search(message, capfd.readouterr().err, re.DOTALL)
