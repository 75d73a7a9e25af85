"""Prints the simulator's processor time for two matrix products of 2^29 multiply-adds each."""

import time

import numpy as np
from simulator import calibration, call, load, result_of, run


def measure(title: str, kernel: int, dtype: type, tile: int, threads: int, shared: int) -> None:
    a, b, c = np.ones((1024, 512), dtype), np.ones((512, 1024), dtype), np.zeros((1024, 1024), dtype)
    start = time.process_time()
    run(kernel, a, b, c, np.int32(1024), np.int32(512), 0, 0, grid=(1024 // tile,) * 2, threads=threads, shared=shared)
    print(f"{title}: {time.process_time() - start:.2f} s")
    assert (c == 512).all()


call("cuInit", 0)
call("cuCtxSetCurrent", result_of("cuDevicePrimaryCtxRetain", 0))
measure("f32 through shared tiles", load(calibration("nvcc_tiles"), "sgemm"), np.float32, 64, 256, 0)
measure("f16 through cp.async and mma", load(calibration("triton_matmul_f16"), "matmul"), np.float16, 32, 128, 8192)
