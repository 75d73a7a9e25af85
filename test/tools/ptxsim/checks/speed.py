"""Prints the simulator's processor time for three matrix products of 2^29 multiply-adds each."""

import os
import time

import numpy as np
from simulator import calibration, call, download, launch, load, open_context, run, tensor_map, upload


def measure(title: str, kernel: int, dtype: type, tile: int, threads: int, shared: int) -> None:
    a, b, c = np.ones((1024, 512), dtype), np.ones((512, 1024), dtype), np.zeros((1024, 1024), dtype)
    start = time.process_time()
    run(kernel, a, b, c, np.int32(1024), np.int32(512), 0, 0, grid=(1024 // tile,) * 2, threads=threads, shared=shared)
    print(f"{title}: {time.process_time() - start:.2f} s")
    assert (c == 512).all()


def measure_wgmma() -> None:
    a, b, c = np.ones((1024, 512), np.float16), np.ones((512, 1024), np.float16), np.zeros((1024, 1024), np.float16)
    kernel = load(calibration("triton_mapped_matmul"), "mapped_matmul")
    call("cuFuncSetAttribute", kernel, 8, 65536)
    start = time.process_time()
    parameters: list[object] = []
    for tensor, box, swizzle in [(a, (64, 64), 3), (b, (64, 32), 2), (c, (64, 32), 2)]:
        address = upload(tensor)
        parameters += [tensor_map(address, tensor, box, swizzle), *np.array(tensor.shape, np.int32), tensor.shape[1], 1]
    launch(kernel, *parameters, np.int32(512), 0, 0, grid=(32, 16), threads=128, shared=65536)
    assert (download(address, c) == 512).all()
    print(f"f16 through TMA and wgmma: {time.process_time() - start:.2f} s")


os.environ["PTXSIM_ARCH"] = "90"
open_context()
measure("f32 through shared tiles", load(calibration("nvcc_tiles"), "sgemm"), np.float32, 64, 256, 0)
measure("f16 through cp.async and mma", load(calibration("triton_matmul_f16"), "matmul"), np.float16, 32, 128, 8192)
measure_wgmma()
