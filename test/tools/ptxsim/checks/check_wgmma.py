"""Single products against NumPy, through every layout that a descriptor can give."""

import itertools

import numpy as np
import pytest
from arrays import from_bfloat16, to_bfloat16
from simulator import load, run, wrap

pytestmark = pytest.mark.parametrize("architecture", [90], indirect=True)

IMAGE, MODES = 32768, {16: 0, 128: 1, 64: 2, 32: 3}


def place(image, start, matrix, width, transposed):
    """Lays rows of 32 bytes out in a shared-memory image, and returns their descriptor, less the image's address."""
    lines = np.ascontiguousarray(matrix.T if transposed else matrix).view(np.uint8)
    line, byte = np.indices(lines.shape)
    down = 8 * width + 128 * (width == 16)  # a gap, so that the two strides differ
    across = len(lines) // 8 * down
    address = start + line // 8 * down + line % 8 * width + byte // width * across + byte % width
    image[address ^ (address >> 3 & (width - 16))] = lines
    leading, stride = (down, across) if transposed and width == 16 else (across, down)
    return start >> 4 | (leading >> 4 & 0x3FFF) << 16 | stride >> 4 << 32 | MODES[width] << 62


def multiply(types, a, b, width=128, flips=(0, 0), from_registers=False, signs="1, 1", start=None):
    """A @ B.T, added to `start` if that is given."""
    image, columns = np.zeros(IMAGE + 2048, np.uint8), len(b)
    descriptors = place(image, 0, a, width, flips[0]), place(image, 8192 * 2, b, width, flips[1])
    thread, index = np.indices((128, columns // 2))
    row = 16 * (thread // 32) + thread % 32 // 4
    spots = row + 8 * (index // 2 % 2), 8 * (index // 4) + 2 * (thread % 4) + index % 2
    words = a.view(np.uint32)[row[:, :4] + 8 * (index[:, :4] % 2), 4 * (index[:, :4] // 2) + thread[:, :4] % 4]
    image[IMAGE:] = words.view(np.uint8).ravel()
    dtype = np.int32 if "s32" in types else np.float32
    sums = np.full(thread.shape, 7, dtype) if start is None else dtype(start[spots])
    tail = "" if "s32" in types else f", {signs}"
    tail += "".join(f", {flip}" for flip in flips[from_registers:]) if a.itemsize == 2 else ""
    names, at = [f"%s{i}" for i in range(columns // 2)], IMAGE + 2048
    body = f""".reg .b32 %s<128>; .extern .shared .align 1024 .b8 image[]; .shared .b64 full;
        setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [full], 1; bar.sync 0;
        @%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], {IMAGE};
        @%p0 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [image], [%data], {IMAGE}, [full];
        again: mbarrier.try_wait.parity.shared.b64 %p1, [full], 0; @!%p1 bra again;
        mad.wide.u32 %d0, %t, 16, %data; ld.global.v4.u32 {{%r0, %r1, %r2, %r3}}, [%d0 + {IMAGE}];
        mad.wide.u32 %d0, %t, {2 * columns}, %data;
        {" ".join(f"ld.global.b32 {name}, [%d0 + {at + 4 * i}];" for i, name in enumerate(names))}
        mov.u64 %d1, image; shr.u64 %d1, %d1, 4; add.u64 %d2, %d1, {descriptors[0]}; add.u64 %d3, %d1, {descriptors[1]};
        wgmma.fence.sync.aligned;
        wgmma.mma_async.sync.aligned.m64n{columns}k{a.shape[1]}.{types} {{{", ".join(names)}}},
            {"{%r0, %r1, %r2, %r3}" if from_registers else "%d2"}, %d3, {int(start is not None)}{tail};
        wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
        {" ".join(f"st.global.b32 [%d0 + {at + 4 * i}], {name};" for i, name in enumerate(names))}"""
    data = np.concatenate([image, sums.view(np.uint8).ravel()])
    run(load(wrap(body, target="90a")), data, threads=128, shared=IMAGE)
    result = np.zeros((64, columns), dtype)
    result[spots] = data[at:].view(dtype).reshape(sums.shape)
    return result


@pytest.mark.parametrize("width", MODES)
def test_layouts(width, random):
    a, b = np.float16(random.integers(-9, 9, (64, 16))), np.float16(random.integers(-9, 9, (72, 16)))
    for flips in itertools.product([0, 1], repeat=2):
        np.testing.assert_array_equal(multiply("f32.f16.f16", a, b, width, flips), a @ b.T)


def eight_bit_floats(bits, fraction_bits):
    exponent, fraction = np.divmod(np.int32(bits & 0x7F), 1 << fraction_bits)
    size = np.ldexp(fraction / 2**fraction_bits + (exponent > 0), np.maximum(exponent, 1) + 1 - (64 >> fraction_bits))
    return np.where(bits & 0x80, -size, size)


# name: a random operand of so many rows, and its values
INPUTS = {
    "f16": (lambda random, rows: np.float16(random.normal(size=(rows, 16))), np.float64),
    "bf16": (lambda random, rows: to_bfloat16(random.normal(size=(rows, 16))), from_bfloat16),
    "tf32": (
        lambda random, rows: np.float32(random.normal(size=(rows, 8))),
        lambda x: (x.view(np.uint32) & 0xFFFFE000).view(np.float32),
    ),
    "e4m3": (
        lambda random, rows: np.uint8(random.integers(0, 0x7F, (rows, 32)) + random.choice([0, 128], (rows, 32))),
        lambda x: eight_bit_floats(x, 3),
    ),
    "e5m2": (
        lambda random, rows: np.uint8(random.integers(0, 0x7C, (rows, 32)) + random.choice([0, 128], (rows, 32))),
        lambda x: eight_bit_floats(x, 2),
    ),
    "s8": (lambda random, rows: random.integers(-128, 128, (rows, 32), np.int8), np.float64),
    "u8": (lambda random, rows: random.integers(0, 256, (rows, 32), np.uint8), np.float64),
}


@pytest.mark.parametrize("from_registers", [False, True])
@pytest.mark.parametrize(
    "types",
    ["f32.f16.f16", "f32.bf16.bf16", "f32.tf32.tf32", "f32.e4m3.e5m2", "f32.e5m2.e4m3", "s32.s8.u8", "s32.u8.s8"],
)
def test_types(types, from_registers, random):
    (make_a, value_a), (make_b, value_b) = (INPUTS[name] for name in types.split(".")[1:])
    a, b, start = make_a(random, 64), make_b(random, 256), random.integers(-9, 9, (64, 256))
    x, y, is_exact = np.float64(value_a(a)), np.float64(value_b(b)), "s32" in types
    result = multiply(types, a, b, 32, from_registers=from_registers, signs="-1, 1", start=start)
    error = abs(result - start - (1 if is_exact else -1) * (x @ y.T))
    assert (error <= (0 if is_exact else 2**-20 * (abs(x) @ abs(y.T) + 9))).all()


@pytest.mark.parametrize(("modifier", "expected"), [("", -(2**31) + 31), (".satfinite", 2**31 - 1)])
def test_integer_sums_wrap_or_saturate(modifier, expected):
    ones = np.ones((64, 32), np.int8)
    assert (multiply(f"s32.s8.s8{modifier}", ones, ones[:8], start=np.full((64, 8), 2**31 - 1)) == expected).all()


def test_the_nan_of_e4m3_reaches_its_row_alone():
    a, b = np.zeros((64, 32), np.uint8), np.zeros((8, 32), np.uint8)
    a[21, 5] = 0xFF
    np.testing.assert_array_equal(np.isnan(multiply("f32.e4m3.e4m3", a, b)), np.indices((64, 8))[0] == 21)
