"""Prints the PTX of one Triton kernel, with its shared-memory need in a comment. No GPU is needed."""

import sys

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def matmul(a, b, c, n, k, TRANSPOSED: tl.constexpr, DEPTH: tl.constexpr):  # type: ignore[no-untyped-def]
    rows = tl.program_id(1) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), tl.int32 if c.dtype.element_ty == tl.int32 else tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], inner[None, :] < k, 0)
        offsets = columns * k + inner[:, None] if TRANSPOSED else inner[:, None] * n + columns
        total = tl.dot(left, tl.load(b + offsets, inner[:, None] < k, 0), total, out_dtype=total.dtype)
    tl.store(c + rows * n + columns, total.to(c.dtype.element_ty))


@triton.jit
def softmax(x, y, n):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, 512)
    row = tl.load(x + tl.program_id(0) * n + columns, columns < n, -float("inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + tl.program_id(0) * n + columns, powers / tl.sum(powers, 0), columns < n)


KERNELS = {
    "matmul_f16": (matmul, ["*fp16"] * 3 + ["i32"] * 2, {"TRANSPOSED": False, "DEPTH": 32}),
    "matmul_bf16": (matmul, ["*bf16"] * 3 + ["i32"] * 2, {"TRANSPOSED": True, "DEPTH": 32}),
    "matmul_tf32": (matmul, ["*fp32"] * 3 + ["i32"] * 2, {"TRANSPOSED": False, "DEPTH": 16}),
    "matmul_i8": (matmul, ["*i8", "*i8", "*i32"] + ["i32"] * 2, {"TRANSPOSED": True, "DEPTH": 64}),
    "softmax": (softmax, ["*fp32", "*fp32", "i32"], {}),
}


def main(name: str) -> None:
    function, types, constants = KERNELS[name]
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(types))}  # or there is no cp.async
    source = ASTSource(function, signature, constants, aligned)
    kernel = triton.compile(source, target=GPUTarget("cuda", 80, 32), options={"num_warps": 4, "num_stages": 3})
    print(f"/* dynamic shared bytes: {kernel.metadata.shared} */")
    print(kernel.asm["ptx"])


if __name__ == "__main__":
    main(sys.argv[1])
