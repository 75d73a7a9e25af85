"""Rewrites triton/ from the peer kernels here. Needs Triton 3.6, and no GPU.

Like fxc, each kernel gets its sizes as constants and its pointers aligned. A kernel's parameters are the workload's
inputs, then its weights, then its output."""

import json
import re
from pathlib import Path
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TILE = tl.constexpr(128)
WIDE = tl.constexpr(256)
STEP = tl.constexpr(32)
KEYS = tl.constexpr(64)
HEAD = tl.constexpr(64)
BAND = tl.constexpr(4)


@triton.jit
def matmul(a, b, c, DEPTH: tl.constexpr, COLUMNS: tl.constexpr):  # type: ignore[no-untyped-def]
    # Blocks fill a band of rows column by column, so that neighbours share operands in the L2 cache.
    band, place = tl.program_id(0) // (BAND * COLUMNS // TILE), tl.program_id(0) % (BAND * COLUMNS // TILE)
    rows = (band * BAND + place % BAND) * TILE + tl.arange(0, TILE)[:, None]
    columns = place // BAND * TILE + tl.arange(0, TILE)[None, :]
    a += rows * DEPTH + tl.arange(0, STEP)[None, :]
    b += tl.arange(0, STEP)[:, None] * COLUMNS + columns
    total = tl.zeros((TILE, TILE), tl.float32)
    for _ in range(DEPTH // STEP):
        total = tl.dot(tl.load(a), tl.load(b), total)
        a += STEP
        b += STEP * COLUMNS
    tl.store(c + rows * COLUMNS + columns, total.to(tl.bfloat16))


@triton.jit
def attend(query, k, v, rows, first, end, peak, mass, total, MASKED: tl.constexpr):  # type: ignore[no-untyped-def]
    scale = 0.125 * 1.4426950408889634
    for start in range(first, end, KEYS):
        keys = start + tl.arange(0, KEYS)
        scores = tl.dot(query, tl.load(k + keys[None, :] * HEAD + tl.arange(0, HEAD)[:, None]))
        if MASKED:
            scores = tl.where(keys[None, :] <= rows[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        powers, decay = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        values = tl.load(v + keys[:, None] * HEAD + tl.arange(0, HEAD)[None, :])
        total = tl.dot(powers.to(tl.bfloat16), values, total * decay[:, None])
        peak, mass = higher, mass * decay + tl.sum(powers, 1)
    return peak, mass, total


@triton.jit
def attention(q, k, v, out, TOKENS: tl.constexpr):  # type: ignore[no-untyped-def]
    head, diagonal = tl.program_id(1) * TOKENS * HEAD, tl.program_id(0) * TILE
    rows = diagonal + tl.arange(0, TILE)
    places = head + rows[:, None] * HEAD + tl.arange(0, HEAD)[None, :]
    query, k, v = tl.load(q + places), k + head, v + head
    peak, mass = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    peak, mass, total = attend(query, k, v, rows, 0, diagonal, peak, mass, tl.zeros((TILE, HEAD), tl.float32), False)
    peak, mass, total = attend(query, k, v, rows, diagonal, diagonal + TILE, peak, mass, total, True)
    tl.store(out + places, (total / mass[:, None]).to(tl.bfloat16))


@triton.jit
def mapped_matmul(a, b, c, DEPTH: tl.constexpr, COLUMNS: tl.constexpr):  # type: ignore[no-untyped-def]
    band, place = tl.program_id(0) // (BAND * COLUMNS // WIDE), tl.program_id(0) % (BAND * COLUMNS // WIDE)
    row, column = (band * BAND + place % BAND) * TILE, place // BAND * WIDE
    total = tl.zeros((TILE, WIDE), tl.float32)
    for start in range(0, DEPTH, 2 * STEP):
        total = tl.dot(a.load([row, start]), b.load([start, column]), total)
    c.store([row, column], total.to(tl.bfloat16))


@triton.jit
def attend_by_maps(query, k, v, rows, first, end, peak, mass, total, MASKED: tl.constexpr):  # type: ignore[no-untyped-def]
    scale = TILE**-0.5 * 1.4426950408889634
    for start in range(first, end, TILE):
        scores = tl.dot(query, k.load([start, 0]).T)
        if MASKED:
            scores = tl.where(start + tl.arange(0, TILE)[None, :] <= rows[:, None], scores, -float("inf"))
        higher = tl.maximum(peak, tl.max(scores, 1) * scale)
        powers, decay = tl.exp2(scores * scale - higher[:, None]), tl.exp2(peak - higher)
        total = tl.dot(powers.to(tl.bfloat16), v.load([start, 0]), total * decay[:, None])
        peak, mass = higher, mass * decay + tl.sum(powers, 1)
    return peak, mass, total


@triton.jit
def mapped_attention(q, k, v, out, TOKENS: tl.constexpr):  # type: ignore[no-untyped-def]
    head = tl.program_id(1) * TOKENS
    diagonal = head + tl.program_id(0) * TILE
    query, rows, total = q.load([diagonal, 0]), diagonal + tl.arange(0, TILE), tl.zeros((TILE, TILE), tl.float32)
    peak, mass = tl.full((TILE,), -float("inf"), tl.float32), tl.zeros((TILE,), tl.float32)
    peak, mass, total = attend_by_maps(query, k, v, rows, head, diagonal, peak, mass, total, False)
    peak, mass, total = attend_by_maps(query, k, v, rows, diagonal, diagonal + TILE, peak, mass, total, True)
    out.store([diagonal, 0], (total / mass[:, None]).to(tl.bfloat16))


@triton.jit
def softmax(x, y, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    places = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(x + places).to(tl.float32)
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(y + places, (powers / tl.sum(powers, 0)).to(tl.bfloat16))


@triton.jit
def layer_norm(x, gain, bias, y, WIDTH: tl.constexpr):  # type: ignore[no-untyped-def]
    columns = tl.arange(0, WIDTH)
    row = tl.load(x + tl.program_id(0) * WIDTH + columns).to(tl.float32)
    centred = row - tl.sum(row, 0) / WIDTH
    normal = centred * tl.rsqrt(tl.sum(centred * centred, 0) / WIDTH + 1e-5)
    result = normal * tl.load(gain + columns).to(tl.float32) + tl.load(bias + columns).to(tl.float32)
    tl.store(y + tl.program_id(0) * WIDTH + columns, result.to(tl.bfloat16))


# By workload: the kernel, its constants, its grid, its warps and its stages. Two warps are the fewest that still fill
# a multiprocessor.
PEERS: dict[str, tuple[Any, dict[str, int], list[int], int, int]] = {
    "matmul_1024x1024x1024": (matmul, {"DEPTH": 1024, "COLUMNS": 1024}, [64, 1, 1], 4, 4),
    "matmul_512x768x3072": (matmul, {"DEPTH": 768, "COLUMNS": 3072}, [96, 1, 1], 4, 4),
    "attention": (attention, {"TOKENS": 1024}, [8, 8, 1], 4, 3),
    "softmax_4096x1024": (softmax, {"WIDTH": 1024}, [4096, 1, 1], 2, 1),
    "layer_norm_4096x1024": (layer_norm, {"WIDTH": 1024}, [4096, 1, 1], 2, 1),
}
# For sm_90a, likewise, and the box of each tensor's descriptor.
MAPPED_PEERS: dict[str, tuple[Any, dict[str, int], list[int], int, int, list[str]]] = {
    "matmul_4096x4096x4096": (
        mapped_matmul,
        {"DEPTH": 4096, "COLUMNS": 4096},
        [512, 1, 1],
        8,
        3,
        ["128,64", "64,256", "128,256"],
    ),
    "attention_16x4096x128": (mapped_attention, {"TOKENS": 4096}, [32, 16, 1], 8, 3, ["128,128"] * 4),
}


def without_debug_information(ptx: str) -> str:
    lines = (" ".join(line.partition("//")[0].split()) for line in ptx.partition(".section")[0].splitlines())
    return "".join(f"{line}\n" for line in lines if line and not re.match(r"\.(loc|file) |\$L__(tmp|func_)\w*:", line))


def write(name: str, capability: int, types: list[str], peer: tuple[Any, ...]) -> None:
    function, constants, grid, warps, stages, *_ = peer
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(i,): [["tt.divisibility", 16]] for i, kind in enumerate(types) if kind.startswith("*")}
    kernel = triton.compile(
        ASTSource(function, signature, constants, aligned),
        target=GPUTarget("cuda", capability, 32),
        options={"num_warps": warps, "num_stages": stages},
    )
    launch = {"kernel": kernel.name, "grid": grid, "threads": 32 * warps, "shared_bytes": kernel.metadata.shared}
    if maps := kernel.metadata.tensordesc_meta:
        launch["maps"] = [{"box": each["block_size"], "swizzle": each["swizzle"]} for each in maps]
    text = f"// {json.dumps(launch)}\n{without_debug_information(kernel.asm['ptx'])}"
    (Path(__file__).parent / "triton" / f"{name}.ptx").write_text(text)


def main() -> None:
    for name, peer in PEERS.items():
        write(name, 80, ["*bf16"] * (len(peer[0].arg_names) - len(peer[1])), peer)
    for name, mapped in MAPPED_PEERS.items():
        write(f"sm_90a/{name}", 90, [f"tensordesc<bf16[{box}]>" for box in mapped[-1]], mapped)


if __name__ == "__main__":
    main()
