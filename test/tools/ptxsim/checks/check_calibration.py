"""PTX from nvcc and Triton must give the answers that its source promises."""

import math
import re

import numpy as np
import pytest
from arrays import from_bfloat16, to_bfloat16
from simulator import calibration, load, read_report, run


def run_triton(name, entry, *values, grid):
    ptx = calibration(f"triton_{name}")
    shared = int(re.search(r"dynamic shared bytes: (\d+)", ptx)[1])
    run(load(ptx, entry), *values, 0, 0, grid=grid, threads=128, shared=shared)


@pytest.mark.parametrize("kind", ["f16", "bf16", "tf32"])
def test_triton_matmul(kind, random, report):
    # Small integers make every sum exact. The depth leaves a ragged last tile, which cp.async fills with zeros.
    a, b = random.integers(-4, 5, (64, 112)), random.integers(-4, 5, (112, 96))
    encode = {"f16": np.float16, "bf16": to_bfloat16, "tf32": np.float32}[kind]
    c = encode(np.zeros((64, 96)))
    run_triton(
        f"matmul_{kind}",
        "matmul",
        encode(a),
        encode(b.T if kind == "bf16" else b),
        c,
        np.int32(96),
        np.int32(112),
        grid=(3, 2),
    )
    np.testing.assert_array_equal(c, encode(a @ b))
    assert read_report(report)[0]["mma_instructions"] == (64 // 16) * (96 // 8) * (
        112 // 8 if kind == "tf32" else 128 // 16
    )


def test_triton_integer_matmul(random, report):
    a, b = (random.integers(-128, 128, (rows, 112), np.int8) for rows in (64, 96))
    a[0] = b[0] = -128
    c = np.zeros((64, 96), np.int32)
    run_triton("matmul_i8", "matmul", a, b, c, np.int32(96), np.int32(112), grid=(3, 2))
    np.testing.assert_array_equal(c, np.int32(a) @ np.int32(b.T))
    assert read_report(report)[0]["mma_instructions"] == (64 // 16) * (96 // 8) * (128 // 32)


def test_triton_softmax(random):
    x, y = random.normal(0, 3, (5, 400)).astype(np.float32), np.zeros((5, 400), np.float32)
    run_triton("softmax", "softmax", x, y, np.int32(400), grid=(5,))
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=5e-6)


def test_tiled_matmul(random):
    a, b = np.float32(random.integers(-9, 9, (128, 40))), np.float32(random.integers(-9, 9, (40, 192)))
    c = np.zeros((128, 192), np.float32)
    run(load(calibration("nvcc_tiles"), "sgemm"), a, b, c, np.int32(192), np.int32(40), grid=(3, 2), threads=256)
    np.testing.assert_array_equal(c, a @ b)


def test_cub_scan_and_reduce(random):
    values, totals = np.int32(random.integers(-99, 99, (3, 128))), np.zeros(3, np.int32)
    expected = values.cumsum(1)
    run(load(calibration("nvcc_tiles"), "scan"), values, totals, grid=(3,), threads=128)
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(totals, expected[:, -1])


def test_a_fence_and_an_atomic_order_blocks():
    total = np.zeros(1, np.int32)
    kernel = load(calibration("nvcc_tiles"), "last_block_sums")
    run(kernel, np.zeros(9, np.int32), np.zeros(1, np.uint32), total, grid=(9,), threads=1)
    assert total[0] == sum(i * i for i in range(9))


def collatz(value):
    walk = [value]
    while walk[-1] != 1:
        walk.append(3 * walk[-1] + 1 if walk[-1] % 2 else walk[-1] // 2)
    return len(walk) - 1, max(walk)


def test_divergent_calls_through_generic_pointers(random):
    starts = np.int32(random.integers(1, 10**6, 64))
    steps, peaks, ballots = np.zeros(64, np.int32), np.zeros(64, np.int64), np.zeros(64, np.uint32)
    run(load(calibration("nvcc_threads"), "walks"), starts, steps, peaks, ballots, threads=64)
    primes = [2, 3, 5, 7, 11, 13, 17, 19]
    walks = np.array([collatz([x, x + 1, x * primes[t % 8]][t % 3]) for t, x in enumerate(starts.tolist())])
    np.testing.assert_array_equal(steps, walks[np.arange(64) ^ 1, 0])
    np.testing.assert_array_equal(peaks, walks[:, 1])
    votes = (walks[:, 0].reshape(2, 32) % 2 << np.arange(32)).sum(1)
    np.testing.assert_array_equal(ballots, (votes.repeat(32) + (walks[:, 0] > 50).sum()) % 2**32)


def test_atomics(random):
    values = np.uint8(random.integers(3, 256, 5 * 72))
    counts, total, largest = np.zeros(16, np.uint32), np.zeros(1, np.float32), np.array([-999], np.int32)
    run(load(calibration("nvcc_threads"), "histogram"), values, counts, total, largest, grid=(5,), threads=72)
    np.testing.assert_array_equal(counts, np.bincount(values // 16, minlength=16))
    assert (total[0], largest[0]) == (values.sum(), -int(values.min()))


def test_packed_sixteen_bit_arithmetic(random):
    x, y = np.float16(random.normal(size=(2, 512)))
    u, v = to_bfloat16(random.normal(size=(2, 512)))
    halves = np.maximum(x * y, -(x + np.float16(x < y)))
    bfloats = to_bfloat16(np.minimum(from_bfloat16(u) * from_bfloat16(v), abs(from_bfloat16(u) - from_bfloat16(v))))
    run(load(calibration("nvcc_threads"), "pairs"), x, y, u, v, threads=256)
    np.testing.assert_array_equal(x, halves)
    np.testing.assert_array_equal(u, bfloats)


def test_byte_permutations(random):
    x, y = random.integers(0, 256, (2, 256, 4), np.uint8)
    picks = random.integers(0, 8, (256, 4))
    permuted, halves = np.take_along_axis(np.hstack([x, y]), picks, 1), np.float16(x[:, [0, 3]])
    run(load(calibration("nvcc_threads"), "bytes"), x, y, np.uint32(picks @ 16 ** np.arange(4)), threads=256)
    np.testing.assert_array_equal(x, permuted)
    np.testing.assert_array_equal(y.view(np.float16), halves)


@pytest.mark.parametrize(("name", "dtype"), [("maths_f32", np.float32), ("maths_f64", np.float64)])
def test_libdevice(name, dtype, random):
    # Huge arguments take sine's slow path, with its table, local array and multi-word products.
    x = dtype(random.normal(size=256) * 10.0 ** random.integers(-3, 14, 256))
    y, out = dtype(random.uniform(-2.5, 2.5, 256)), np.zeros((5, 256), dtype)
    run(load(calibration("nvcc_maths"), name), x, y, out, threads=256)
    x, y, epsilon = np.float64(x), np.float64(y), np.finfo(dtype).eps
    np.testing.assert_allclose(out[0], np.sin(x), rtol=3 * epsilon)
    np.testing.assert_allclose(out[1], abs(x) ** y, rtol=5 * epsilon, atol=np.finfo(dtype).tiny)
    np.testing.assert_allclose(out[2], [math.lgamma(abs(value)) for value in y], rtol=7 * epsilon, atol=7 * epsilon)
    np.testing.assert_allclose(out[3], [math.erf(value) for value in y], rtol=3 * epsilon)
    np.testing.assert_array_equal(out[4], np.fmod(x, y))
