"""Each check catches its fault, says where, and lets the corrected kernel pass."""

import re

import numpy as np
import pytest
from simulator import DriverError, calibration, call, download, launch, load, result_of, run, status_of, upload, wrap

SHARED = ".shared .align 16 .b8 tile[256]; .shared .align 16 .b8 next[256]; .const .u32 fixed = 1;"
# %r8 is the thread's word of `tile`, %r9 its neighbour's, and %r10 that of a thread in the other warp.
PROLOGUE = """mov.u32 %r7, tile; mad.lo.u32 %r8, %t, 4, %r7; xor.b32 %r9, %r8, 4; xor.b32 %r10, %r8, 128;
    mov.u32 %r11, %ctaid.x; setp.lt.u32 %p1, %t, 16; setp.eq.u32 %p2, %t, 0;"""
STORE = "st.shared.u32 [%r8], %t;"
COPY = "cp.async.ca.shared.global [%r8], [%mine], 4; cp.async.commit_group;"

# name: (status, message, kernel with <wrong|right> alternatives)
FAULTS = {
    "past the end": (700, "offset 256 in an allocation of 256 .*out of bounds", "ld.global.u32 %r0, [%mine + <4|0>];"),
    "before the start": (700, "offset -4 .*out of bounds", "ld.global.u32 %r0, [%mine + <-4|0>];"),
    "null": (700, "no device allocation", "mov.u64 %d0, <0|%data>; ld.u32 %r0, [%d0];"),
    "into the next variable": (
        700,
        "offset 256 in a variable of 256 .*out of bounds",
        "st.shared.u32 [%r8 + <4|0>], 0; mov.u32 %r0, next;",
    ),
    "past dynamic memory": (
        700,
        "out of bounds",
        ".extern .shared .align 4 .b8 more[]; st.shared.u32 [more + <64|60>], 0;",
    ),
    "past local memory": (700, "local .*out of bounds", ".local .u32 own[2]; st.local.u32 [own + <8|4>], 0;"),
    "past the parameters": (700, "parameter .*out of bounds", "ld.param.u32 %r0, [data + <8|4>];"),
    "constant written": (700, "read-only", "cvta.const.u64 %d0, fixed; <st.u32 [%d0], 0|ld.u32 %r0, [%d0]>;"),
    "misaligned vector": (716, "16-byte read .*misaligned", "ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%data + <8|16>];"),
    "weakly aligned variable": (716, "misaligned", ".shared .align <4|8> .b8 weak[8]; st.shared.u64 [weak], 0;"),
    "misaligned copy": (716, "misaligned", "@%p2 cp.async.cg.shared.global [tile], [%data + <4|16>], 16, 4;"),
    "unwritten shared": (719, "uninitialised", f"<|{STORE}> ld.shared.u32 %r0, [%r8];"),
    "half-written word": (719, "uninitialised", "st.shared.u16 [%r8], 0; ld.shared.<u32|u16> %r0, [%r8];"),
    "another block's shared": (
        719,
        "uninitialised",
        f"setp.eq.u32 %p0, %r11, 0; <@%p0|> {STORE} ld.shared.u32 %r0, [%r8];",
    ),
    "unwritten local": (
        719,
        "uninitialised",
        ".local .u32 own; <@%p1|> st.local.u32 [own], 0; ld.local.u32 %r0, [own];",
    ),
    "read after write": (
        719,
        "race: thread \\d+ wrote",
        f"{STORE} bar.sync 0; {STORE} <|bar.sync 0;> ld.shared.u32 %r0, [%r9];",
    ),
    "write after read": (
        719,
        "race: thread \\d+ read",
        f"{STORE} bar.sync 0; @%p1 ld.shared.u32 %r0, [%r10]; <|bar.sync 0;> {STORE}",
    ),
    "write after many reads": (
        719,
        "race: other threads read",
        f"{STORE} bar.sync 0; ld.shared.u32 %r0, [tile + 252]; <|bar.sync 0;>setp.eq.u32 %p0, %t, 63; @%p0 {STORE}",
    ),
    "within a warp": (719, "race", f"{STORE} <|bar.warp.sync -1;> ld.shared.u32 %r0, [%r9];"),
    "across warps": (
        719,
        "race",
        f"@%p1 {STORE} <bar.warp.sync -1|bar.sync 0>; setp.ge.u32 %p0, %t, 32;@%p0 ld.shared.u32 %r0, [tile];",
    ),
    "different values": (719, "race", "st.global.u32 [%data], <%t|7>;"),
    "neighbouring bytes": (719, "race", "add.u32 %r0, %r7, %t; and.b32 %r0, %r0, <-2|-1>; st.shared.u8 [%r0], %t;"),
    "blocks write": (719, "race: another block", "@%p2 st.global.u32 [%data], <%r11|1>;"),
    "blocks read and write": (
        719,
        "race: another block",
        "xor.b32 %r0, %r11, <1|0>; mad.wide.u32 %d0, %r0, 4, %data;"
        "mad.wide.u32 %d1, %r11, 4, %data; @%p2 ld.global.u32 %r0, [%d0]; @%p2 st.global.u32 [%d1], 1;",
    ),
    "atomic and plain": (719, "race", "red.global.add.u32 [%data], 1; ld.<|volatile.>global.u32 %r0, [%data];"),
    "stale cache": (
        719,
        "non-coherent",
        "@%p2 mad.wide.u32 %d0, %r11, 4, %data; @%p2 st.global.u32 [%d0], 1;@%p2 ld.global<.nc|>.u32 %r0, [%d0];",
    ),
    "write under a stale cache": (
        719,
        "a non-coherent load of this launch read it",
        "mad.wide.u32 %d0, %r11, 4, %data; @%p2 ld.global<.nc|>.u32 %r0, [%d0];"
        "bar.sync 0; @%p2 st.global.u32 [%d0], 1;",
    ),
    "copy not awaited": (719, "cp.async", f"{COPY} <bar.sync 0|cp.async.wait_group 0>; ld.shared.u32 %r0, [%r8];"),
    "wrong group awaited": (
        719,
        "cp.async",
        f"{COPY} <|cp.async.commit_group;> cp.async.wait_group 1; ld.shared.u32 %r0, [%r8];",
    ),
    "copy not shared": (719, "race", f"{COPY} cp.async.wait_all; <|bar.sync 0;> ld.shared.u32 %r0, [%r9];"),
    "barrier skipped": (715, "divergent barrier: 48 of", "<@%p1|> bar.sync 0;"),
    "two barriers": (
        715,
        "divergent barrier: other",
        "@%p1 bra other; <bar.sync|barrier.sync> 0; ret; other: barrier.sync 0;",
    ),
    "shuffle skipped": (715, "divergent warp", "@%p1 shfl.sync.bfly.b32 %r0, %t, 1, 31, <-1|0xffff>; bar.sync 0;"),
    "shuffle from exited": (715, "not taking part", "@%p1 ret; shfl.sync.bfly.b32 %r0, %t, <16|1>, 31, -1;"),
    "ldmatrix by half a warp": (
        715,
        "all 32 lanes",
        f"{STORE} bar.sync 0; <@%p1 ret;|> ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r0}}, [tile];",
    ),
    "uniform branch": (715, "diverges", "@%p1 bra<.uni|> end; end:"),
    "trap": (719, "trapped", "<@%p2 trap;|>"),
    "endless loop": (702, "not finished", "again: <@%p2 bra again;|>"),
    "widened load": (
        719,
        "uninitialised",
        "st.shared.v2.u32 [tile], {1, 2}; bar.sync 0;"
        "ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [tile]; add.u32 %r0, %r0, <%r2|%r1>;",
    ),
    "widened past the end": (
        700,
        "out of bounds",
        ".shared .align 16 .b8 odd[3]; st.shared.u16 [odd], 0;"
        'st.shared.u8 [odd + 2], 0; bar.sync 0; .pragma "used_bytes_mask <15|7>"; ld.shared.u32 %r0, [odd];',
    ),
}


def run_alternative(text, side):
    body = re.sub(r"<(.*?)\|(.*?)>", lambda match: match[side], text)
    run(load(wrap(PROLOGUE + body, SHARED)), np.zeros(64, np.uint32), grid=(2,), threads=64, shared=64)


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name, capfd, monkeypatch):
    monkeypatch.setenv("PTXSIM_BLOCK_LIMIT", "9999")
    status, message, text = FAULTS[name]
    run_alternative(text, 2)
    with pytest.raises(DriverError) as failure:
        run_alternative(text, 1)
    assert failure.value.status == status
    place = r"kernel 'test', PTX line 9 \(\S+\), block \(\d,0,0\), thread \(\d+,0,0\): "
    assert re.search(f"{place}.*{message}", capfd.readouterr().err)
    assert status_of("cuCtxSynchronize") == status_of("cuMemFree_v2", 0) == status, "a fault is sticky"


def test_uninitialised_global_memory_stays_so_through_a_copy(capfd):
    fresh, copy = result_of("cuMemAlloc_v2", 128), upload(np.zeros(32, np.uint32))
    call("cuMemsetD8_v2", fresh, 0, 124)
    call("cuMemcpyDtoD_v2", copy, fresh, 128)
    launch(load(wrap("ld.global.u32 %r0, [%mine];")), copy)
    assert status_of("cuCtxSynchronize") == 719
    assert re.search(r"thread \(31,0,0\).*offset 124 .*uninitialised", capfd.readouterr().err)


def test_an_unwritten_result_cannot_be_downloaded(capfd):
    result = result_of("cuMemAlloc_v2", 128)
    launch(load(wrap("st.global.u32 [%mine], 0;")), result, threads=31)
    assert status_of("cuMemcpyDtoH_v2", np.zeros(32, np.uint32), result, 128) == 719
    assert "uninitialised memory, at offset 124" in capfd.readouterr().err


def test_freed_memory(capfd):
    address = upload(np.zeros(32, np.uint32))
    call("cuMemFree_v2", address)
    upload(np.zeros(32, np.uint32))
    launch(load(wrap("ld.global.u32 %r0, [%mine];")), address)
    assert status_of("cuCtxSynchronize") == 700
    assert "was freed" in capfd.readouterr().err


def test_blocks_are_not_ordered_without_a_fence(capfd):
    ptx = re.sub(r"(membar|fence)\S*;", "", calibration("nvcc_tiles"))
    with pytest.raises(DriverError):
        run(load(ptx, "last_block_sums"), *np.zeros((3, 9), np.int32), grid=(9,), threads=1)
    assert "race: another block" in capfd.readouterr().err


@pytest.mark.parametrize(("read", "status"), [(0, 0), (4, 719)])
def test_only_the_blocks_that_release_are_ordered(read, status):
    """Every block writes its word, and the even ones take tickets. The last of those reads one word."""
    body = f"""mov.u32 %r0, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %data; st.global.u32 [%d0], %r0;
        and.b32 %r1, %r0, 1; setp.ne.u32 %p0, %r1, 0; @%p0 ret;
        fence.acq_rel.gpu; atom.global.add.u32 %r2, [%data + 256], 1; fence.acq_rel.gpu;
        setp.eq.u32 %p1, %r2, 31; @%p1 ld.global.u32 %r3, [%data + {read}]; @%p1 st.global.u32 [%data + 260], %r3;"""
    launch(load(wrap(body)), upload(np.zeros(66, np.uint32)), grid=(64,), threads=1)
    assert status_of("cuCtxSynchronize") == status


def test_blocks_run_once_each_in_a_shuffled_order():
    body = "atom.global.add.u32 %r0, [%data + 400], 1; mov.u32 %r1, %ctaid.x; mad.wide.u32 %d0, %r0, 4, %data;"
    data = upload(np.zeros(101, np.uint32))
    launch(load(wrap(body + "st.global.u32 [%d0], %r1;")), data, grid=(100,), threads=1)
    order = download(data, np.zeros(100, np.uint32)).tolist()
    assert sorted(order) == list(range(100)) != order


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("frobnicate.b32 %r0, %r1;", "unknown instruction 'frobnicate.b32'"),
        ("add.fancy.s32 %r0, %r1, %r2;", "'.fancy' is not supported"),
        ("add.s32 %r0, %r1, %r16;", "unknown name '%r16'"),
        ("add.s32 %r0, %r1, %d0;", "64-bit register"),
        ("add.s32 %r0, %r1;", "lacks operand 3"),
        ("add.bf16 %h0, %h1, %h2;", "needs sm_90"),
        ("div.f32 %r0, %r1, %r2;", "needs one of these modifiers"),
        ("bra nowhere;", "unknown name 'nowhere'"),
        ("call.uni expf;", "not a function defined"),
        (".shared .b8 big[49153]; mov.u32 %r0, big;", "exceeds 49152"),
    ],
)
def test_bad_ptx_is_refused(body, message, capfd):
    with pytest.raises(DriverError, match="218"):
        load(wrap(body))
    assert re.search(f"kernel 'test', PTX line 8: .*{message}", capfd.readouterr().err)


@pytest.mark.parametrize("architecture", [90], indirect=True)
def test_damaged_ptx_loads_or_is_refused(random):
    statuses = set()
    for name in ["nvcc_threads", "triton_matmul_f16", "triton_mapped_matmul", "triton_attention"]:
        tokens = re.findall(r"[\w$%.:]+|\W", calibration(name))
        for _ in range(150):
            damaged = list(tokens)
            damaged[random.integers(len(tokens))] = tokens[random.integers(len(tokens))]
            text = "".join(damaged[: random.integers(4 * len(tokens))])
            statuses.add(status_of("cuModuleLoadData", np.zeros(1, np.uint64), text.encode()))
    assert statuses == {0, 218}


def test_the_checks_survive_running_out_of_stamps(capfd):
    # With 1024 threads, each bar.warp.sync uses 4096 stamps, so three such launches pass 2^32.
    spin = "mov.u32 %r0, 0; again: bar.warp.sync -1; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 400000; @%p0 bra again;"
    increment = "ld.global.u32 %r1, [%mine]; add.u32 %r1, %r1, 1; st.global.u32 [%mine], %r1;"
    kernel, data = load(wrap(f"setp.gt.u32 %p0, %t, 0; @%p0 ret; {spin} {increment}")), result_of("cuMemAlloc_v2", 8)
    call("cuMemsetD8_v2", data, 0, 4)
    for _ in range(3):
        launch(kernel, data, threads=1024)
    assert download(data, np.zeros(1, np.uint32))[0] == 3
    launch(load(wrap(increment)), data, threads=2)
    assert status_of("cuCtxSynchronize") == 719
    assert re.search("offset 4 .*uninitialised", capfd.readouterr().err)


CHAIN = "{0} %r3, %r0, %r2; mov.b32 %r4, %r3; {0} %r5, %r4, %t;"
NARROW_CHAIN = "max.s16 %h3, %h0, %h2; max.s16 %h4, %h3, %h1;"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("<neg.s32|not.b32> %r2, %r1;" + CHAIN.format("min.s32"), "drop a negation"),
        ("sub.s32 %r2, <0|%t>, %r1;" + CHAIN.format("max.s32"), "drop a negation"),
        ("mul.lo.s32 %r2, %r1, <-1|-2>;" + CHAIN.format("max.s32"), "drop a negation"),
        ("neg.s32 %r2, %r1;" + CHAIN.format("<min.s32|min.u32>"), "drop a negation"),
        ("neg.s32 %r2, %r1; min.s32 %r3, %r0, %r2; <min|max>.s32 %r4, %r3, %t;", "drop a negation"),
        ("mul.lo.s16 %h2, %h1, <-1|3>;" + NARROW_CHAIN, "drop a negation"),
        ("<neg.s32|not.b32> %r2, %r1; cvt.u16.u32 %h2, %r2;" + NARROW_CHAIN, "drop a negation"),
        ("neg.s16 %h2, %h1; <cvt.s32.s16|cvt.u32.u16> %r2, %h2;", "-32768"),
        ("sub.s16 %h2, <0|%h0>, %h1; cvt.s64.s16 %d2, %h2;", "-32768"),
        ("<abs.s16|not.b16> %h2, %h1; setp.lt.s16 %p0, %h2, 0;", "-32768"),
    ],
)
def test_what_ptxas_assembles_wrongly_is_refused(body, message, capfd):
    wrong, right = (re.sub(r"<(.*?)\|(.*?)>", side, body) for side in (r"\1", r"\2"))
    with pytest.raises(DriverError, match="218"):
        load(wrap(wrong))
    assert re.search(f"PTX line 8: ptxas would assemble .* wrongly: .*{message}", capfd.readouterr().err)
    load(wrap(right))
