"""A kernel with a producer and two consumers gives the product, and each mistake in it fails, in any order of warps."""

import re

import numpy as np
import pytest
from simulator import (
    DriverError,
    close_context,
    download,
    launch,
    load,
    open_context,
    run,
    status_of,
    tensor_map,
    upload,
    wrap,
)

pytestmark = pytest.mark.parametrize("architecture", [90], indirect=True)

# A step multiplies 128 x 16 of A by 8 x 16 of B, and a tile is four steps. The ring has two stages of 5,120 bytes.
TILES, STEPS = 3, 12


def wait(barrier, parity):
    """Bounded by a count and by a time, both far too small for a wait that spun while other warps work."""
    return f"""{{ mov.u32 %tries, 0; mov.u64 %start, %globaltimer;
        again: mbarrier.try_wait.parity.shared.b64 %done, [{barrier}], {parity}; @%done bra over;
        nanosleep.u32 20; add.u32 %tries, %tries, 1; mov.u64 %now, %globaltimer; sub.u64 %now, %now, %start;
        setp.gt.u64 %done, %now, 50000; setp.gt.or.u32 %done, %tries, 500, %done; @%done trap; bra again; over: }}"""


STAGE = """and.b32 %slot, %step, 1; bfe.u32 %parity, %step, 1, 1; mov.u32 %stage, ring;
    mad.lo.u32 %stage, %slot, 5120, %stage;
    mov.u32 %full, barriers; mad.lo.u32 %full, %slot, 8, %full; xor.b32 %last, %full, 8;"""
BOXES = """@!%first bra skip; shl.b32 %r0, %step, 4; mbarrier.arrive.expect_tx.shared.b64 _, [%full], 4352;
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%stage], [a, {%r0, 0}], [%full];
    cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%stage + 4096], [b, {%r0, 0}], [%full];
    skip:"""
COPIES = f"""mad.lo.u32 %r0, %t, {STEPS}, %step; ld.param.u64 %d0, [rows]; mad.wide.u32 %d0, %r0, 32, %d0;
    mad.lo.u32 %r0, %t, 32, %stage; shl.b32 %r1, %t, 2; and.b32 %r1, %r1, 16; xor.b32 %r0, %r0, %r1;
    xor.b32 %r1, %r0, 16;
    cp.async.cg.shared.global [%r0], [%d0], 16; cp.async.cg.shared.global [%r1], [%d0 + 16], 16; setp.lt.u32 %p0, %t, 8;
    @%p0 cp.async.cg.shared.global [%r0 + 4096], [%d0 + {128 * STEPS * 32}], 16;
    @%p0 cp.async.cg.shared.global [%r1 + 4096], [%d0 + {128 * STEPS * 32 + 16}], 16;"""
ARRIVAL = "mbarrier.arrive.shared.b64 _, [%full];"
# name: what fills a stage, and the arrivals that complete it
FEEDS = {
    "tma": (BOXES, 1),
    "waited copies": (f"{COPIES} cp.async.commit_group; cp.async.wait_group 0; fence.proxy.async; {ARRIVAL}", 128),
    "counted copies": (f"{COPIES} cp.async.mbarrier.arrive.noinc.shared.b64 [%full];", 128),
    "uncounted copies": (f"{COPIES} cp.async.mbarrier.arrive.shared.b64 [%full]; {ARRIVAL}", 128),
}


def pipeline(feed):
    fill, arrivals = FEEDS[feed]
    return f""".version 8.0
.target sm_90a
.address_size 64
.extern .shared .align 1024 .b8 ring[];
.entry test(.param .align 64 .b8 a[128], .param .align 64 .b8 b[128], .param .u64 rows, .param .u64 out)
.maxntid 384 .minnctapersm 1 {{
    .reg .pred %p<2>, %first, %done; .reg .b64 %d<2>, %start, %now;
    .reg .b32 %r<4>, %s<4>, %t, %group, %step, %slot, %parity, %stage, %full, %last, %tries, %staging;
    .shared .align 16 .b8 barriers[32]; .shared .align 16 .b8 staging[4096];
    mov.u32 %t, %tid.x; shr.u32 %group, %t, 7; setp.eq.u32 %p0, %t, 0; and.b32 %t, %t, 127; setp.eq.u32 %first, %t, 0;
    @%p0 mbarrier.init.shared.b64 [barriers], {arrivals}; @%p0 mbarrier.init.shared.b64 [barriers + 8], {arrivals};
    @%p0 mbarrier.init.shared.b64 [barriers + 16], 2; @%p0 mbarrier.init.shared.b64 [barriers + 24], 2;
    fence.mbarrier_init.release.cluster; bar.sync 0;
    mov.u32 %step, 0; setp.ne.u32 %p0, %group, 0; @%p0 bra consumer;
    setmaxnreg.dec.sync.aligned.u32 40;
produce:
    {STAGE} xor.b32 %parity, %parity, 1; {wait("%full + 16", "%parity")} {fill}
    add.u32 %step, %step, 1; setp.lt.u32 %p0, %step, {STEPS}; @%p0 bra produce; ret;
consumer:
    setmaxnreg.inc.sync.aligned.u32 232; sub.u32 %group, %group, 1;
consume:
    {STAGE} {wait("%full", "%parity")}
    mad.lo.u32 %r0, %group, 2048, %stage; shr.u32 %r0, %r0, 4; mov.b64 %d0, {{%r0, 0xc0000010}};
    add.u32 %r0, %stage, 4096; shr.u32 %r0, %r0, 4; mov.b64 %d1, {{%r0, 0xc0000010}};
    and.b32 %r3, %step, 3; setp.ne.u32 %p1, %r3, 0; wgmma.fence.sync.aligned;
    wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {{%s0, %s1, %s2, %s3}}, %d0, %d1, %p1, 1, 1, 0, 0;
    wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;
    and.pred %p1, %p1, %first; @%p1 mbarrier.arrive.shared.b64 _, [%last + 16];
    add.u32 %step, %step, 1; setp.ne.u32 %p0, %r3, 3; @%p0 bra consume;
    wgmma.wait_group.sync.aligned 0; @%first mbarrier.arrive.shared.b64 _, [%full + 16];

    mov.u32 %staging, staging; mad.lo.u32 %staging, %group, 2048, %staging; add.u32 %r2, %group, 1;
    and.b32 %r0, %t, 96; add.u32 %r0, %r0, %t; mad.lo.u32 %r0, %r0, 8, %staging;
    st.shared.v2.b32 [%r0], {{%s0, %s1}}; st.shared.v2.b32 [%r0 + 256], {{%s2, %s3}}; bar.sync %r2, 128;
    xor.b32 %r1, %t, 64; mad.lo.u32 %r0, %r1, 16, %staging; ld.shared.v4.b32 {{%s0, %s1, %s2, %s3}}, [%r0];
    barrier.sync %r2, 128;
    mad.lo.u32 %r1, %group, 128, %r1; mad.lo.u32 %r1, %step, 64, %r1; mov.u32 %r0, %ctaid.x;
    mad.lo.u32 %r1, %r0, {256 * TILES}, %r1; ld.param.u64 %d0, [out]; mad.wide.u32 %d0, %r1, 16, %d0;
    st.global.v4.b32 [%d0 - 4096], {{%s0, %s1, %s2, %s3}};
    setp.lt.u32 %p0, %step, {STEPS}; @%p0 bra consume;
}}"""


def run_pipeline(ptx, random):
    rows, out = np.float16(random.integers(-9, 9, (136, 16 * STEPS))), np.zeros((2, TILES, 128, 8), np.float32)
    a, b, address, result = rows[:128], rows[128:], upload(rows), upload(out)
    maps = tensor_map(address, a, (128, 16), 1), tensor_map(address + a.nbytes, b, (8, 16), 1)
    launch(load(ptx), *maps, address, result, grid=(2,), threads=384, shared=10240)
    expected = np.einsum("mtk,ntk->tmn", np.float32(a).reshape(128, TILES, -1), np.float32(b).reshape(8, TILES, -1))
    np.testing.assert_array_equal(download(result, out), [expected] * 2)


@pytest.mark.parametrize("feed", FEEDS)
def test_pipeline(feed, random, monkeypatch):
    for seed in range(4):
        monkeypatch.setenv("PTXSIM_SEED", str(seed))
        run_pipeline(pipeline(feed), random)


FULL_WAIT, EMPTY_WAIT = wait("%full", "%parity"), wait("%full + 16", "%parity")
EARLY_READ = "phase that has not been waited for|uninitialised|wgmma that reads it"
# name: feed, right text, wrong text, status, message
MISTAKES = {
    "producer's parity": ("tma", "xor.b32 %parity, %parity, 1;", "", 702, "deadlock:\n  warps 0 to 3: .*lacks 2 of 2"),
    "stage never released": ("tma", "@%first mbarrier.arrive", "//", 702, "deadlock:.*lacks 2 of 2 arrivals"),
    "too many bytes expected": ("tma", "4352", "4368", 702, "deadlock from a wrong byte count.* and 16 bytes"),
    "too few bytes expected": ("tma", "4352", "4336", 719, "wrong byte count.*16 bytes more"),
    "a box not expected": ("tma", "4352", "4096", 719, "wrong byte count"),
    "sums read early": ("tma", "wgmma.wait_group.sync.aligned 0;", "", 719, "touches sums|wgmma that reads it"),
    "sums changed early": ("tma", "and.pred", "add.f32 %s2, %s2, %s2; and.pred", 719, "touches sums of the wgmma"),
    "copy of sums read early": ("tma", "and.pred", "mov.b32 %r1, %s2; neg.f32 %r1, %r1; and.pred", 719, "neg.*sums"),
    "group not committed": ("tma", "wgmma.commit_group.sync.aligned;", "", 719, "wgmma"),
    "stage released early": ("tma", "aligned 1;", "aligned 2;", 719, "a wgmma that reads it may still be in flight"),
    "copied stage released early": ("waited copies", "aligned 1;", "aligned 2;", 719, "a wgmma that reads it"),
    "stage refilled unasked": ("tma", EMPTY_WAIT, "", 719, "wgmma that reads it|has not been waited for"),
    "stage read unasked": ("tma", FULL_WAIT, "", 719, EARLY_READ),
    "copied stage read unasked": ("counted copies", FULL_WAIT, "", 719, f"{EARLY_READ}|cp.async to it"),
    "one warp does not wait": (
        "tma",
        FULL_WAIT,
        f"setp.ge.u32 %p0, %t, 96; @%p0 bra on; {FULL_WAIT} on:",
        719,
        "phase",
    ),
    "copies not awaited": ("waited copies", "cp.async.wait_group 0;", "", 719, "cp.async to it has not been waited"),
    "too few arrivals": ("tma", "16], 2;", "16], 3;", 702, "deadlock:.*lacks 1 of 3 arrivals"),
    "barriers used at once": ("tma", "bar.sync 0;", "", 719, "mbarrier"),
    "epilogue read early": ("tma", "bar.sync %r2, 128;", "", 719, "race: .* wrote|uninitialised"),
    "epilogue overwritten": ("tma", "barrier.sync %r2, 128;", "", 719, "race: .* read"),
    "barrier for too many": ("tma", "bar.sync %r2, 128;", "bar.sync %r2, 256;", 702, "barrier 1 with 128 of 256"),
    "registers overdrawn": ("tma", "u32 232", "u32 240", 702, "240 registers a thread: it has 168, and the block 56"),
    "registers rise by dec": ("tma", "u32 40", "u32 176", 715, "cannot fall from 168 to 176"),
    "no wgmma.fence": ("tma", "wgmma.fence.sync.aligned;", "", 719, "no wgmma.fence"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake(name, random, capfd, monkeypatch):
    feed, right, wrong, status, message = MISTAKES[name]
    assert right in pipeline(feed)
    for seed in range(4):
        monkeypatch.setenv("PTXSIM_SEED", str(seed))
        with pytest.raises(DriverError) as failure:
            run_pipeline(pipeline(feed).replace(right, wrong), random)
        assert re.search(message, capfd.readouterr().err, re.DOTALL)
        assert failure.value.status == status
        close_context()
        open_context()


SHARED = ".shared .align 1024 .b8 tile[2048]; .shared .b64 flag;"
# %p1 picks warp 0, %p2 warp 1, and %p3 thread 0. %r8 is the lane's word of `tile`, and %d7 a descriptor of that.
PROLOGUE = """shr.u32 %r9, %t, 5; setp.eq.u32 %p1, %r9, 0; setp.eq.u32 %p2, %r9, 1; setp.eq.u32 %p3, %t, 0;
    mov.u32 %r7, tile; mad.lo.u32 %r8, %t, 16, %r7; st.shared.v4.u32 [%r8], {0, 0, 0, 0}; fence.proxy.async;
    mad.lo.u32 %r8, %laneid, 4, %r7; shr.u32 %r6, %r7, 4; cvt.u64.u32 %d7, %r6;
    @%p3 mbarrier.init.shared.b64 [flag], 32; bar.sync 0; wgmma.fence.sync.aligned;"""
STORE, LOAD = "st.shared.u32 [%r8], %t;", "ld.shared.u32 %r0, [%r8];"
ARRIVE = "mbarrier.arrive.shared.b64 _, [flag];"
AWAIT = "again: mbarrier.try_wait.parity.shared.b64 %p0, [flag], 0; @!%p0 bra again;"
PRODUCT = (
    "wgmma.mma_async.sync.aligned.m64n8k8.f32.tf32.tf32 {%r0, %r1, %r2, %r3}, {%r10, %r11, %r12, %r13}, %d7, 0, 1, 1;"
)
CHAINED_PRODUCT = PRODUCT.replace("{%r0,", "{%r5,").replace("%r11", "%r0")
FINISH = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
BULK_STORE = "@%p3 cp.async.bulk.global.shared::cta.bulk_group [%data], [tile], 64; cp.async.bulk.commit_group;"
BULK_LOAD = f"""@%p3 mbarrier.expect_tx.shared.b64 [flag], 64; @%p1 {ARRIVE}
    @%p3 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [tile], [%data], 64, [flag];"""
BULK_WAIT = "cp.async.bulk.wait_group.read 0;"

# name: (status, message, kernel with <wrong|right> alternatives)
FAULTS = {
    "store after the arrival": (
        719,
        "race",
        f"<@%p1 {ARRIVE} @%p1 {STORE}|@%p1 {STORE} @%p1 {ARRIVE}> {AWAIT} @%p2 {LOAD}",
    ),
    "relaxed arrival": (
        719,
        "race",
        f"@%p1 {STORE} @%p1 mbarrier.arrive.<relaxed|release>.cta.shared.b64 _, [flag]; {AWAIT} @%p2 {LOAD}",
    ),
    "arriving orders nothing": (
        719,
        "race",
        f"@%p1 {STORE} @%p1 bar.sync 1, 64; @%p2 bar.<arrive|sync> 1, 64; @%p2 {LOAD}",
    ),
    "order passed on": (
        719,
        "race",
        f"@%p1 {STORE} @%p1 bar.arrive 1, 64; <|@%p2 bar.sync 1, 64;> @%p2 {ARRIVE} {AWAIT} {LOAD}",
    ),
    "one of two readers is late": (
        719,
        "race",
        f"setp.eq.u32 %p0, %r9, 2; @%p0 {LOAD} @%p0 bar.arrive <2, 32|1, 96>; @%p2 {LOAD}"
        f"@%p2 bar.arrive 1, <64|96>; @%p1 bar.sync 1, <64|96>; @%p1 {STORE}",
    ),
    "global memory under a named barrier": (
        719,
        "race",
        "@%p1 st.global.u32 [%mine], 1; @%p1 bar.arrive <2|1>, 64; @%p2 bar.sync 1, <32|64>;"
        "@%p2 ld.global.u32 %r0, [%mine - 128];",
    ),
    "A written in flight": (719, "touches A registers", f"{PRODUCT} <|{FINISH}> mov.u32 %r12, 0;"),
    "sums as A in flight": (719, "touches sums", f"{PRODUCT} <|{FINISH}> {CHAINED_PRODUCT}"),
    "no proxy fence": (719, "no fence.proxy.async", f"@%p1 {STORE} <|fence.proxy.async;> bar.sync 0; {PRODUCT}"),
    "operand not shared": (719, "race", f"@%p1 {STORE} fence.proxy.async; <|bar.sync 0;> {PRODUCT}"),
    "descriptors differ": (715, "differs within", f"<@%p2|> add.u64 %d7, %d7, 8; {PRODUCT}"),
    "descriptor out of bounds": (700, "out of bounds", f"add.u64 %d7, %d7, <121|120>; {PRODUCT}"),
    "warpgroup incomplete": (702, "rest of its warpgroup", f"<@%p2 ret;|> {PRODUCT}"),
    "stored box overwritten": (
        719,
        "bulk store",
        f"{BULK_STORE} <@%p2|@%p3> {BULK_WAIT} bar.sync 0; @%p2 {STORE} {BULK_WAIT}",
    ),
    "exit during a store": (719, "ends while a bulk store", f"{BULK_STORE} <|{BULK_WAIT}>"),
    "exit during a load": (719, "ends without waiting", f"{BULK_LOAD} <|{AWAIT}>"),
    "source overwritten": (719, "race", f"{BULK_LOAD} <|{AWAIT}> @%p2 st.global.u32 [%data], 1;"),
    "mbarrier overwritten": (
        719,
        "an mbarrier lies there",
        "<|@%p3 mbarrier.inval.shared.b64 [flag];> @%p3 st.shared.u64 [flag], 0;",
    ),
    "mbarrier invalidated": (
        719,
        "no mbarrier",
        f"<@%p3 mbarrier.inval.shared.b64 [flag];|> bar.sync 0; @%p1 {ARRIVE}",
    ),
    "too many arrivals": (719, "too many arrivals", "@%p3 mbarrier.arrive.shared.b64 _, [flag], <33|32>;"),
    "another block of the cluster": (700, "only one block", "mapa.shared::cluster.u32 %r0, %r7, <1|%cluster_ctarank>;"),
}


def run_small(body):
    data = np.zeros(128, np.uint32)
    run(load(wrap(PROLOGUE + body, SHARED, "90a")), data, threads=128)
    return data


@pytest.mark.parametrize("name", FAULTS)
def test_fault(name, capfd, monkeypatch):
    status, message, text = FAULTS[name]
    wrong, right = (re.sub(r"<(.*?)\|(.*?)>", side, text) for side in (r"\1", r"\2"))
    for seed in range(4):
        monkeypatch.setenv("PTXSIM_SEED", str(seed))
        run_small(right)
        with pytest.raises(DriverError) as failure:
            run_small(wrong)
        assert message in capfd.readouterr().err
        assert failure.value.status == status
        close_context()
        open_context()


def test_a_look_ahead_fails_and_the_block_goes_on():
    """Every warp tests a phase that completes only after the tests, more often than a deadlock would take."""
    body = f"""mov.u32 %r0, 0; look: and.b32 %r1, %r0, 1; mbarrier.test_wait.parity.shared.b64 %p0, [flag], %r1;
        @%p0 trap; bar.sync 0; @%p1 {ARRIVE} bar.sync 0; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 200; @%p0 bra look;
        st.global.u32 [%mine], %r0;"""
    assert (run_small(body) == 200).all()


def test_a_bounded_wait_outlasts_a_slow_warp():
    body = f""".reg .pred %done; .reg .b32 %tries; .reg .b64 %start, %now; @!%p1 bra waiting; mov.u32 %r0, 0;
        work: nanosleep.u32 1000; add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 20000; @%p0 bra work; {ARRIVE}
        waiting: {wait("flag", 0)} st.global.u32 [%mine], %tries;"""
    assert run_small(body).max() <= 1


def test_the_seed_shuffles_warps(monkeypatch):
    orders = set()
    for seed in range(12):
        monkeypatch.setenv("PTXSIM_SEED", str(seed))
        orders.add(run_small("atom.shared.add.u32 %r0, [tile], 1; st.global.u32 [%mine], %r0;").tobytes())
    assert len(orders) > 3


def test_election_and_timers():
    body = """setp.ge.u32 %p0, %laneid, 8; @%p0 elect.sync %r0|%p1, 0xffffff00; @!%p0 ret;
        mov.u64 %d0, %clock64; nanosleep.u32 1000; mov.u64 %d1, %globaltimer; sub.u64 %d1, %d1, %d0;
        setp.ge.and.u64 %p1, %d1, 1000, %p1; @%p1 st.global.u32 [%mine], %r0;"""
    np.testing.assert_array_equal(run_small(body), np.where(np.arange(128) % 32 == 8, 8, 0))


@pytest.mark.parametrize(
    ("body", "target", "message"),
    [
        ("wgmma.fence.sync.aligned;", 90, "needs the target sm_90a"),
        ("setmaxnreg.dec.sync.aligned.u32 40;", "90a", "ptxas ignores"),
        ("setmaxnreg.dec.sync.aligned.u32 44;", "90a", "multiple of 8"),
        (PRODUCT.replace("n8k8.f32.tf32.tf32", "n40k32.s32.s8.s8"), "90a", "no such shape"),
        (PRODUCT.replace("k8.f32.tf32.tf32", "k16.f32.f16.e4m3"), "90a", "cannot combine"),
        (PRODUCT.replace("1, 1;", "1, 1, 1;"), "90a", "takes 6 operands"),
        ("barrier.cluster.arrive;", 90, "clusters are not simulated"),
        ("cp.async.bulk.tensor.3d.im2col.shared::cluster.global [%r0];", 90, "im2col and multicast"),
        ("mbarrier.try_wait.parity.shared.b64 %p0, [%r0], 0;", 80, "needs sm_90"),
    ],
)
def test_refusals(body, target, message, capfd):
    with pytest.raises(DriverError, match="218"):
        load(wrap(body, target=target))
    assert message in capfd.readouterr().err


def test_the_device_must_be_sm_90_exactly(monkeypatch):
    for architecture, status in [(89, 218), (100, 218), (120, 218), (90, 0)]:
        close_context()
        monkeypatch.setenv("PTXSIM_ARCH", str(architecture))
        open_context()
        assert status_of("cuModuleLoadData", np.zeros(1, np.uint64), wrap("", target="90a").encode()) == status
