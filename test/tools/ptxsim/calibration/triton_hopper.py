"""Writes the sm_90a PTX of Triton kernels into a folder, each with its launch in a comment. No GPU is needed."""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, k, FLIP_A: tl.constexpr, FLIP_B: tl.constexpr, N: tl.constexpr, DEPTH: tl.constexpr):  # type: ignore[no-untyped-def]
    rows, columns = tl.arange(0, 64)[:, None], tl.arange(0, N)[None, :]
    total = tl.zeros((64, N), c.dtype.element_ty)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = inner[None, :] * 64 + rows if FLIP_A else rows * k + inner[None, :]
        right = inner[:, None] * N + columns if FLIP_B else columns * k + inner[:, None]
        total = tl.dot(tl.load(a + left), tl.load(b + right), total, out_dtype=total.dtype)
    tl.store(c + rows * N + columns, total)


@triton.jit
def mapped_matmul(a, b, c, k):  # type: ignore[no-untyped-def]
    row, column = tl.program_id(1) * 64, tl.program_id(0) * 32
    total = tl.zeros((64, 32), tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.float16))


@triton.jit
def attention(q, k, v, out, length):  # type: ignore[no-untyped-def]
    queries = q.load([tl.program_id(0) * 128, 0])
    peak, mass = tl.full((128,), -float("inf"), tl.float32), tl.zeros((128,), tl.float32)
    total = tl.zeros((128, 16), tl.float32)
    for start in range(0, length, 32):
        scores = tl.dot(queries, k.load([start, 0]).T)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        total = tl.dot(weights.to(tl.float16), v.load([start, 0]), total * decay[:, None])
        peak, mass = new_peak, mass * decay + tl.sum(weights, 1)
    out.store([tl.program_id(0) * 128, 0], (total / mass[:, None]).to(tl.float16))


def maps(*boxes: str) -> list[str]:
    return [f"tensordesc<fp16[{box}]>" for box in boxes]


# The bytes along each tile's contiguous axis choose its swizzle: all three widths occur, in both majors.
KERNELS = {
    "wgmma_f16": (matmul, ["*fp16", "*fp16", "*fp32"], [False, True, 128, 16], 4),
    "wgmma_bf16": (matmul, ["*bf16", "*bf16", "*fp32"], [True, True, 16, 32], 4),
    "wgmma_tf32": (matmul, ["*fp32", "*fp32", "*fp32"], [False, False, 16, 32], 4),
    "wgmma_fp8": (matmul, ["*fp8e4nv", "*fp8e5", "*fp32"], [False, False, 16, 64], 4),
    "wgmma_i8": (matmul, ["*i8", "*i8", "*i32"], [False, False, 16, 128], 4),
    "mapped_matmul": (mapped_matmul, maps("64,64", "64,32", "64,32"), [], 4),
    "attention": (attention, maps("128,16", "32,16", "32,16", "128,16"), [], 8),
}


def main(folder: Path) -> None:
    for name, (function, types, values, warps) in KERNELS.items():
        kinds = [*types, "i32"] + ["constexpr"] * len(values)
        constants = dict(zip(function.arg_names[len(types) + 1 :], values, strict=True))
        aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(kinds) if kind[0] in "*i"}
        source = ASTSource(function, dict(zip(function.arg_names, kinds, strict=True)), constants, aligned)
        kernel = triton.compile(source, target=GPUTarget("cuda", 90, 32), options={"num_warps": warps, "num_stages": 3})
        boxes = [(meta["block_size"], meta["swizzle"]) for meta in kernel.metadata.tensordesc_meta or []]
        launch = f"/* dynamic shared bytes: {kernel.metadata.shared}; boxes and swizzles: {boxes} */"
        (folder / f"triton_{name}").write_text(f"{launch}\n{kernel.asm['ptx']}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
