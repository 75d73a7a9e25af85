"""Single instructions: values worked out from the PTX ISA, and fast paths against the general code."""

import re

import numpy as np
import pytest
from simulator import FOLDER, interesting_values, load, read_report, run, wrap

ONE, TWO, NAN = "0f3F800000", "0f40000000", "0f7FC00000"
TINY = "0f30800000"  # 2^-30

# Each leaves its answer in %r0.
KNOWN = {
    "bfe.s32 %r0, 0x00000f00, 8, 4": 0xFFFFFFFF,
    "bfe.s32 %r0, 0x80000000, 40, 4": 0xFFFFFFFF,
    "bfe.u32 %r0, 0xf0000000, 28, 9": 0xF,
    "bfi.b32 %r0, 0xab, 0x11111111, 28, 8": 0xB1111111,
    "bfind.s32 %r0, -9": 3,
    "bfind.shiftamt.u32 %r0, 0x100": 23,
    "bmsk.clamp.b32 %r0, 4, 99": 0xFFFFFFF0,
    "szext.wrap.s32 %r0, 0x1f, 37": 0xFFFFFFFF,
    "prmt.b32 %r0, 0x83828100, 0x07060504, 0x4b71": 0x04FF0781,
    "prmt.b32.b4e %r0, 0x03020100, 0x07060504, 1": 0x06070001,
    "lop3.b32 %r0, 0xf0, 0xcc, 0xaa, 0x96": 0x96,
    "shf.l.clamp.b32 %r0, 5, 7, 40": 5,
    "shf.r.wrap.b32 %r0, 0x10, 1, 36": 0x10000001,
    "shl.b32 %r0, 1, 32": 0,
    "shr.s32 %r0, -8, 99": 0xFFFFFFFF,
    "add.sat.s32 %r0, 0x7fffffff, 1": 0x7FFFFFFF,
    "add.cc.u32 %r1, -1, 1; addc.u32 %r0, 5, 0": 6,
    "sub.cc.u32 %r1, 0, 1; subc.u32 %r0, 5, 0": 4,
    "mul24.hi.s32 %r0, 0xffffff, 0x10000": 0xFFFFFFFF,
    "sad.s32 %r0, -3, 4, 10": 17,
    "dp4a.s32.u32 %r0, 0x01ff0203, 0x01ff0101, 1000": 751,
    "div.s32 %r0, 0x80000000, -1": 0x80000000,
    "slct.u32.f32 %r0, 1, 2, 0f80000000": 1,
    "set.lt.u32.s32 %r0, -1, 0": 0xFFFFFFFF,
    "setp.eq.u32 %p2, 1, 0; setp.lt.or.s32 %p0|%p1, 1, 2, %p2; selp.u32 %r0, 7, 8, %p1": 8,
    "testp.subnormal.f32 %p0, 0f00000001; selp.u32 %r0, 1, 0, %p0": 1,
    f"add.rp.f32 %r0, {ONE}, {TINY}": 0x3F800001,
    f"sub.rz.f32 %r0, {ONE}, 0f00000001": 0x3F7FFFFF,
    f"sub.rm.f32 %r0, {ONE}, {ONE}": 0x80000000,
    f"fma.rm.f32 %r0, {TINY}, -{TINY}, {ONE}": 0x3F7FFFFF,
    f"mul.rz.f32 %r0, 0f7F7FFFFF, {TWO}": 0x7F7FFFFF,
    f"div.rz.f32 %r0, {ONE}, 0f40400000": 0x3EAAAAAA,
    f"mul.ftz.f32 %r0, 0f80400000, {TWO}": 0x80000000,
    f"add.sat.f32 %r0, {NAN}, {ONE}": 0,
    f"max.f32 %r0, {NAN}, {ONE}": 0x3F800000,
    f"min.NaN.f32 %r0, {NAN}, {ONE}": 0x7FFFFFFF,
    f"copysign.f32 %r0, 0f80000000, {TWO}": 0xC0000000,
    f"div.approx.f32 %r0, {TWO}, 0f7F000000": 0,
    "ex2.approx.ftz.f32 %r0, 0f00000000": 0x3F800000,
    "add.rp.f64 %d0, 1.0, 1e-300; cvt.u32.u64 %r0, %d0": 1,
    "cvt.rz.f32.u32 %r0, 0xffffffff": 0x4F7FFFFF,
    "cvt.rp.f32.s64 %r0, 0x4000000000000001": 0x5E800001,
    "cvt.rni.s32.f32 %r0, 2.5": 2,
    "cvt.rmi.s32.f32 %r0, -0.25": 0xFFFFFFFF,
    "cvt.rzi.u8.f32 %r0, 300.0": 255,
    f"cvt.rzi.s32.f32 %r0, {NAN}": 0,
    "cvt.rzi.s32.f64 %r0, 0d7FF8000000000000": 0x80000000,
    "cvt.sat.s8.s32 %r0, -200": 0xFFFFFF80,
    "cvt.rna.tf32.f32 %r0, 0f3F801000": 0x3F802000,
    "cvt.rz.f16x2.f32 %r0, 1e9, -1.0": 0x7BFFBC00,
    "cvt.rn.relu.satfinite.f16x2.f32 %r0, 1e9, -1.0": 0x7BFF0000,
    "cvt.rp.f16.f32 %h0, 1e-20; cvt.u32.u16 %r0, %h0": 1,
    # 1.0625 * 1.0625 is a tie in bfloat, which the smallest addend must break.
    "mov.b32 %r1, 0x3f883f88; mov.b32 %r2, 1; fma.rn.bf16x2 %r0, %r1, %r1, %r2": 0x3F903F91,
    # An unwritten half must not spoil the one beside it.
    "mov.b16 %h1, 5; mov.b32 %r1, {%h0, %h1}; shr.u32 %r0, %r1, 16": 5,
    "mov.b32 %r1, table; ld.const.u8 %r0, [%r1 + 2]": 3,
    "mov.b32 %r0, %lanemask_ge": 0xFFFFFFFF,
    "st.global.u32 [%data], 5; atom.global.cas.b32 %r1, [%data], 5, 9; atom.global.dec.u32 %r0, [%data], 3": 9,
    "ld.const.s8 %r0, [table + 1]": 0xFFFFFFFE,
    "ld.global.u64 %d0, [pointer]; ld.u8 %r0, [%d0]": 3,
}
TABLES = ".const .b8 table[4] = {1, 254, 3}; .global .u64 pointer = generic(table) + 2;"


@pytest.mark.parametrize("text", KNOWN)
def test_known_value(text):
    data = np.zeros(2, np.uint32)
    run(load(wrap(f"{text}; st.global.u32 [%data + 4], %r0;", TABLES)), data, threads=1)
    assert hex(data[1]) == hex(KNOWN[text])


@pytest.mark.parametrize("architecture", [100], indirect=True)
def test_pairs_of_floats():
    data = np.float32([2, -4])
    body = "ld.global.b64 %d0, [%data]; fma.rn.f32x2 %d0, %d0, %d0, %d0; st.global.b64 [%data], %d0;"
    run(load(wrap(body, target=100)), data, threads=1)
    assert data.tolist() == [6, 12]


def fast_mnemonics():
    table = (FOLDER / "ops" / "fast.c").read_text().partition("fast_paths[] =")[2].partition("};")[0]
    comparisons = [f"setp.{op}.{kind}" for op in ["lt", "ne", "ge"] for kind in "u16 u32 s32 u64 s64 f32".split()]
    return " ".join(re.findall(r'"(.*?)"', table)).split() + comparisons + ["setp.leu.f32", "selp.b32", "selp.b64"]


def operand_types(mnemonic):
    """The destination's type, then the sources'."""
    opcode, *_, kind = parts = mnemonic.split(".")
    wide = f"b{2 * int(kind[1:])}" if "wide" in parts else kind
    if opcode == "cvt":
        return ["b32", kind, kind] if "x2" in parts[-2] else [parts[-2], kind]
    shapes = {"setp": ["pred", kind, kind], "selp": [kind] * 3 + ["pred"], "mul": [wide, kind, kind]}
    shapes |= dict.fromkeys(["mad", "fma", "bfe"], [wide, kind, kind, wide])
    shapes |= dict.fromkeys(["shl", "shr"], [kind, kind, "u32"])
    shapes |= dict.fromkeys(["mov", "cvta", "neg", "not", "abs", "sqrt", "rcp", "ex2"], [kind, kind])
    return shapes.get(opcode, [kind] * 3)


def one_instruction(mnemonic, types):
    """Operand i lies in row i of 64-bit cells. The last warp runs with every third lane switched off."""
    body = "mad.wide.u32 %mine, %t, 8, %data; rem.u32 %r9, %t, 3; setp.lt.u32 %p3, %t, 992;"
    body += "setp.ne.or.u32 %p3, %r9, 0, %p3;"
    for i, kind in enumerate(types):
        if kind == "pred":
            body += f".reg .pred x{i}; ld.global.s8 %r9, [%mine + {8192 * i}]; setp.lt.s32 x{i}, %r9, 9;"
        else:
            body += f".reg .b{kind[-2:]} x{i}; ld.global.b{kind[-2:]} x{i}, [%mine + {8192 * i}];"
    body += f"@%p3 {mnemonic} {', '.join(f'x{i}' for i in range(len(types)))};"
    if types[0] == "pred":
        return wrap(body + "selp.u32 %r9, 1, 0, x0; st.global.u32 [%mine], %r9;")
    return wrap(body + f"st.global.b{types[0][-2:]} [%mine], x0;")


def test_fast_paths_match_the_general_code(random, monkeypatch):
    mnemonics = fast_mnemonics()
    assert len(mnemonics) > 100
    for mnemonic in mnemonics:
        types = operand_types(mnemonic)
        data = np.zeros((len(types), 1024), np.uint64)
        for row, kind in zip(data, types, strict=True):
            size = 1 if kind == "pred" else int(kind[-2:]) // 8
            row[:] = interesting_values(random, np.dtype(f"{'f' if kind[0] == 'f' else 'u'}{size}"), (1024,)).view(
                f"u{size}"
            )
        results = [data.copy(), data.copy()]
        for reference, result in enumerate(results):
            monkeypatch.setenv("PTXSIM_REFERENCE", str(reference))
            run(load(one_instruction(mnemonic, types)), result, threads=1024)
        np.testing.assert_array_equal(*results, mnemonic)


def ulp(values):
    return np.spacing(np.float32(abs(values)))


@pytest.mark.parametrize(
    ("statement", "start", "exact", "bound"),
    [
        ("ex2.approx.f32 %r0, %r0", 0.5, lambda x: np.float32(np.exp2(x)), lambda y: 2 * ulp(y)),
        ("rcp.approx.f32 %r0, %r0", 0.5, np.reciprocal, ulp),
        ("div.approx.f32 %r0, 3.0, %r0", 0.5, lambda x: 3 / x, lambda y: 2 * ulp(y)),
        ("div.full.f32 %r0, 3.0, %r0", 0.5, lambda x: 3 / x, lambda y: 2 * ulp(y)),
        ("sqrt.approx.f32 %r0, %r0", 0.5, np.sqrt, lambda y: y * 2**-23),
        ("rsqrt.approx.f32 %r0, %r0", 0.5, lambda x: x**-0.5, lambda y: y * 2**-22.9),
        ("tanh.approx.f32 %r0, %r0", 0.5, np.tanh, lambda y: y * 2**-11),
        ("lg2.approx.f32 %r0, %r0", 0.5, np.log2, lambda y: 2**-22),
        ("lg2.approx.f32 %r0, %r0", 64, np.log2, lambda y: y * 2**-22),
        ("sin.approx.f32 %r0, %r0", 0.5, np.sin, lambda y: 2**-20.5),
        ("cos.approx.f32 %r0, %r0", 64, np.cos, lambda y: 2**-14.7),
    ],
)
def test_approximations_err_by_their_full_bounds_and_repeat(statement, start, exact, bound, random):
    x = np.float32(random.uniform(start, 4 * start, 1024))
    kernel = load(wrap(f"ld.global.f32 %r0, [%mine]; {statement}; st.global.f32 [%mine], %r0;"))
    first, second = x.copy(), x.copy()
    run(kernel, first, threads=1024)
    run(kernel, second, threads=1024)
    np.testing.assert_array_equal(first, second)
    expected = np.float64(exact(np.float64(x)))
    errors = (first - expected) / bound(expected)
    assert -1 <= errors.min() < -0.85
    assert 0.85 < errors.max() <= 1


LANE = np.arange(32)
COLLECTIVES = {
    "shfl.sync.up.b32 %r0, %t, 3, 0x1800, -1": np.where(LANE % 8 >= 3, LANE - 3, LANE),
    "shfl.sync.down.b32 %r0|%p0, %t, 5, 31, -1; @!%p0 mov.u32 %r0, 99": np.where(LANE < 27, LANE + 5, 99),
    "shfl.sync.idx.b32 %r0, %t, 2, 0x101f, -1": LANE // 16 * 16 + 2,
    "setp.lt.u32 %p0, %t, 4; vote.sync.ballot.b32 %r0, !%p0, -1": 0xFFFFFFF0,
    "redux.sync.add.u32 %r0, %t, -1": 496,
    "shr.u32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1": 0xFF << LANE // 8 * 8,
    # The join comes first in the text, where running the lowest address first would not reconverge.
    """and.b32 %r1, %t, 1; targets: .branchtargets even, odd; brx.idx %r1, targets;
       join: activemask.b32 %r1; shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1; and.b32 %r0, %r0, %r1; bra done;
       even: mov.u32 %r0, 0x70000000; bra join;
       odd: mov.u32 %r0, 0x0000000f; bra join;
       done: mov.u32 %r1, 0""": np.where(LANE % 2, 0x70000000, 0xF),
    # Lanes leave the loop one by one, for an exit that is placed before its body.
    """mov.u32 %r1, 0; head: setp.lt.u32 %p0, %r1, %t; @%p0 bra body;
       activemask.b32 %r0; bra done;
       body: add.u32 %r1, %r1, 1; bra head;
       done: mov.u32 %r1, 0""": 0xFFFFFFFF,
}


@pytest.mark.parametrize("text", COLLECTIVES, ids=lambda text: text[:24])
def test_collective(text):
    data = np.zeros(32, np.uint32)
    run(load(wrap(f"{text}; st.global.u32 [%mine], %r0;")), data)
    np.testing.assert_array_equal(data, COLLECTIVES[text])


@pytest.mark.parametrize("architecture", [90], indirect=True)
def test_stmatrix_stores_what_ldmatrix_loads(random):
    body = """mov.u32 %r4, tile; mad.lo.u32 %r4, %t, 16, %r4; ld.global.u32 %r0, [%mine];
        stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r4], {%r0}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r4]; st.global.u32 [%mine], %r0;"""
    data = np.uint16(random.integers(0, 9999, (8, 8)))
    expected = data.T.copy()
    run(load(wrap(body, ".shared .align 16 .b8 tile[128];", 90)), data)
    np.testing.assert_array_equal(data, expected)


def test_mma_with_half_accumulators(random):
    a, b, c = (np.float16(random.integers(-4, 5, shape)) for shape in [(16, 8), (8, 8), (16, 8)])
    body = "".join(f"ld.global.b32 %r{i}, [%mine + {128 * i}];" for i in range(5))
    body += "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%r0, %r1}, {%r0, %r1}, {%r2}, {%r3, %r4};"
    data = np.concatenate([a, b.T, c])
    run(load(wrap(body + "st.global.b32 [%mine], %r0; st.global.b32 [%mine + 128], %r1;")), data)
    np.testing.assert_array_equal(data[:16], a @ b + c)


@pytest.mark.parametrize(
    ("types", "start", "total"),
    [
        ("s32.s8.s8", 5, 5 + 32 * -1 * -128),
        ("s32.s8.u8", 5, 5 + 32 * -1 * 128),
        ("s32.u8.s8", 5, 5 + 32 * 255 * -128),
        ("s32.u8.u8", 5, 5 + 32 * 255 * 128),
        ("s32.s8.s8", 2**31 - 1, -(2**31) + 32 * 128 - 1),
        ("satfinite.s32.s8.s8", 2**31 - 1, 2**31 - 1),
        ("satfinite.s32.s8.u8", -(2**31), -(2**31)),
    ],
)
def test_integer_mma_reads_each_operand_by_its_own_type(types, start, total):
    body = f"""mov.b32 %r0, {start}; mov.b32 %r4, 0xffffffff; mov.b32 %r5, 0x80808080;
        mma.sync.aligned.m16n8k32.row.col.{types}.s32
            {{%r0, %r1, %r2, %r3}}, {{%r4, %r4, %r4, %r4}}, {{%r5, %r5}}, {{%r0, %r0, %r0, %r0}};
        st.global.b32 [%mine], %r3;"""
    data = np.zeros(32, np.int32)
    run(load(wrap(body)), data)
    assert data.tolist() == [total] * 32


def test_cp_async_fills_a_short_source_with_zeros():
    body = """cp.async.cg.shared.global [tile], [%data + 16], 16, 6; cp.async.wait_all;
        ld.shared.v2.b64 {%d0, %d1}, [tile]; st.global.v2.b64 [%data], {%d0, %d1};"""
    data = np.arange(22, dtype=np.uint8)
    run(load(wrap(body, ".shared .align 16 .b8 tile[16];")), data, threads=1)
    assert data[:16].tolist() == [16, 17, 18, 19, 20, 21] + [0] * 10


@pytest.mark.parametrize(("stride", "sectors"), [(0, 1), (4, 4), (8, 8), (32, 32)])
def test_global_traffic_is_counted(stride, sectors, report):
    run(load(wrap(f"mad.wide.u32 %d0, %t, {stride}, %data; ld.global.u32 %r0, [%d0];")), np.zeros(256, np.uint32))
    expected = {"kernel": "test", "warp_instructions": 6, "global_load_bytes": 128, "global_load_sectors": sectors}
    assert expected.items() <= read_report(report)[0].items()


@pytest.mark.parametrize(
    ("access", "stride", "conflicts"),
    [("u32", 0, 0), ("u32", 4, 0), ("u32", 8, 1), ("u32", 128, 31), ("u32", 132, 0), ("u64", 8, 0), ("u64", 16, 2)],
)
def test_bank_conflicts_are_counted(access, stride, conflicts, report):
    body = f"mov.u32 %r0, tile; mad.lo.u32 %r0, %t, {stride}, %r0; st.shared.{access} [%r0], 0;"
    run(load(wrap(body, ".shared .align 16 .b8 tile[4224];")), 0)
    assert read_report(report)[0]["bank_conflicts"] == conflicts
