"""The same LLVM IR, compiled for NVPTX and for the host, must give the same bits."""

import ctypes
import itertools
import os
import subprocess

import numpy as np
import pytest
from arrays import BFLOAT16, from_bfloat16, to_bfloat16
from simulator import download, interesting_values, launch, load, result_of, run, tensor_map, upload

INTEGERS = {"i8": np.uint8, "i16": np.uint16, "i32": np.uint32, "i64": np.uint64}
FLOATS = {"half": np.float16, "float": np.float32, "double": np.float64}
DTYPES = INTEGERS | FLOATS | {"bfloat": np.uint16}
COUNT = 256


def intrinsic(name, kind, *arguments):
    return f"%r = call {kind} @llvm.{name}({', '.join(a if ' ' in a else f'{kind} {a}' for a in arguments)})"


def integer_cases(t):
    bits = int(t[1:])
    wide = f"i{2 * bits}"
    for op in ["add", "sub", "mul", "and", "or", "xor"]:
        yield f"%r = {op} {t} %a, %b"
    for op in ["shl", "lshr", "ashr"]:
        yield f"%s = and {t} %b, {bits - 1}; %r = {op} {t} %a, %s"
        yield f"%s = {op} {t} %a, 3; %r = and {t} %s, 15"
    for op in ["udiv", "urem", "sdiv", "srem"]:
        yield f"%s = and {t} %b, -4; %u = or {t} %s, 2; %r = {op} {t} %a, %u"
        yield f"%r = {op} {t} %a, 7"
    for op in ["smin", "smax", "umin", "umax", "sadd.sat", "usub.sat"]:
        yield intrinsic(op, t, "%a", "%b")
    for op in ["ctlz", "cttz", "abs"]:
        yield intrinsic(op, t, "%a", "i1 0")
    for op in ["ctpop", "bitreverse"] + ["bswap"] * (bits > 8):
        yield intrinsic(op, t, "%a")
    for op in ["fshl", "fshr"]:
        yield intrinsic(op, t, "%a", "%b", "%c")
    for op in ["zext", "sext"]:
        widen = f"%x = {op} {t} %a to {wide}; %y = {op} {t} %b to {wide}; %p = mul {wide} %x, %y"
        yield f"{widen}; %h = lshr {wide} %p, {bits}; %r = trunc {wide} %h to {t}"
    for op in ["eq", "ne", "slt", "sge", "ule", "ugt"]:
        tests = f"%p = icmp {op} {t} %a, %b; %q = icmp slt {t} %c, 0"
        yield f"{tests}; %s = xor i1 %p, %q; %r = select i1 %s, {t} %a, {t} %c"
    yield f"%s = shl {t} %a, 2; %r = ashr {t} %s, 5"


def float_cases(t):
    for op in ["fadd", "fsub", "fmul", "fdiv"]:
        yield f"%r = {op} {t} %a, %b"
    for op in ["fabs", "sqrt", "floor", "ceil", "trunc", "roundeven", "round"]:
        yield intrinsic(op, t, "%a")
    for op in ["minimum", "maximum", "minimumnum", "maximumnum", "copysign"]:
        yield intrinsic(op, t, "%a", "%b")
    if t != "half":  # the host rounds a half's fused sum twice
        yield intrinsic("fma", t, "%a", "%b", "%c")
    for op in "oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno".split():
        yield f"%p = fcmp {op} {t} %a, %b; %n = fneg {t} %c; %r = select i1 %p, {t} %c, {t} %n"


def all_cases():
    """Yields the operands' type, the result's type, and the statements that make %r from %a, %b and %c."""
    for t in INTEGERS:
        yield from ((t, t, body) for body in integer_cases(t))
    for t in FLOATS:
        yield from ((t, t, body) for body in float_cases(t))
    for kinds, widening, narrowing in [(INTEGERS, ["zext", "sext"], "trunc"), (FLOATS, ["fpext"], "fptrunc")]:
        for narrow, wide in itertools.combinations(kinds, 2):
            yield from ((narrow, wide, f"%r = {op} {narrow} %a to {wide}") for op in widening)
            yield wide, narrow, f"%r = {narrowing} {wide} %a to {narrow}"
    for integer, real, sign in itertools.product(INTEGERS, FLOATS, "su"):
        yield integer, real, f"%r = {sign}itofp {integer} %a to {real}"
        yield real, integer, f"%r = call {integer} @llvm.fpto{sign}i.sat({real} %a)"
    for vector, op in itertools.product(["<4 x i8>", "<2 x i16>"], ["add", "mul", "xor"]):
        cast = f"%x = bitcast i32 %a to {vector}; %y = bitcast i32 %b to {vector}"
        yield "i32", "i32", f"{cast}; %z = {op} {vector} %x, %y; %r = bitcast {vector} %z to i32"


def function_text(name, operand, result, body, on_gpu):
    lines = ["%i = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()"] if on_gpu else []
    for row, value in enumerate("abc"):
        lines.append(f"%at_{value} = getelementptr [{COUNT} x {operand}], ptr %in, i32 {row}, i32 %i")
        lines.append(f"%{value} = load {operand}, ptr %at_{value}")
    lines += [*body.split(";"), f"%to = getelementptr {result}, ptr %out, i32 %i", f"store {result} %r, ptr %to"]
    head = f"ptx_kernel void @{name}(ptr %in, ptr %out)" if on_gpu else f"void @{name}(ptr %in, ptr %out, i32 %i)"
    return "\n".join([f"define {head} {{", *lines, "ret void }\n"])


def compile_ir(text, *flags):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = [os.environ.get("CLANG", "clang-22"), "-w", "-x", "ir", "-", *flags]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True, env=environment).stdout


def compile_cases(cases, on_gpu, *flags):
    return compile_ir("".join(function_text(f"case{i}", *case, on_gpu) for i, case in enumerate(cases)), *flags)


def kernels_for(cases, architecture):
    flags = ["--target=nvptx64-nvidia-cuda", f"-march=sm_{architecture}", "-O2", "-S", "-o", "-"]
    flags.append("--cuda-feature=+ptx78")  # with no toolkit to ask, Clang would take a version too old for these GPUs
    module = result_of("cuModuleLoadData", compile_cases(cases, True, *flags))
    return [result_of("cuModuleGetFunction", module, f"case{i}".encode()) for i in range(len(cases))]


def assert_same(actual, expected, case):
    np.testing.assert_array_equal(actual, expected, str(case))
    if actual.dtype.kind == "f":
        assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all(), case


def test_host_and_simulator_agree(tmp_path, random):
    cases = list(all_cases())
    compile_cases(cases, False, "-shared", "-fPIC", "-o", tmp_path / "host.so", "-lm")
    host = ctypes.CDLL(str(tmp_path / "host.so"))
    for i, (case, kernel) in enumerate(zip(cases, kernels_for(cases, 80), strict=True)):
        inputs = interesting_values(random, DTYPES[case[0]], (3, COUNT))
        actual, expected = np.zeros((2, COUNT), DTYPES[case[1]])
        function, pointers = getattr(host, f"case{i}"), [ctypes.c_void_p(x.ctypes.data) for x in (inputs, expected)]
        for element in range(COUNT):
            function(*pointers, element)
        run(kernel, inputs, actual, threads=COUNT)
        assert_same(actual, expected, case)


@pytest.mark.parametrize("architecture", [80, 90], indirect=True)
def test_bfloat(architecture, random):
    """The host's support library lacks bfloat, so NumPy is the reference."""
    operations = {
        "%r = fadd bfloat %a, %b": np.add,
        "%r = fsub bfloat %a, %b": np.subtract,
        "%r = fmul bfloat %a, %b": np.multiply,
        "%r = fdiv bfloat %a, %b": np.divide,
        intrinsic("maximum", "bfloat", "%a", "%b"): np.maximum,
        intrinsic("floor", "bfloat", "%a"): lambda a, b: np.floor(a),
        "%p = fcmp olt bfloat %a, %b; %r = uitofp i1 %p to bfloat": np.less,
        "%w = fpext bfloat %a to double; %r = fptrunc double %w to bfloat": lambda a, b: a,
    }
    cases = [("bfloat", "bfloat", body) for body in operations]
    for (body, reference), kernel in zip(operations.items(), kernels_for(cases, architecture), strict=True):
        inputs, actual = to_bfloat16(random.normal(0, 9, (3, COUNT))), np.zeros(COUNT, BFLOAT16)
        run(kernel, inputs, actual, threads=COUNT)
        np.testing.assert_array_equal(actual, to_bfloat16(reference(*from_bfloat16(inputs[:2]))), body)


# Loads a box, transposes its four 8 x 8 matrices, and stores it. `NV.` starts an intrinsic; `S` is a shared pointer.
HOPPER = """
@tile = external addrspace(3) global [0 x i8], align 1024
define ptx_kernel void @test(ptr byval([128 x i8]) align 64 "nvvm.grid_constant" %map, i32 %name)
    "nvvm.maxntid"="128" "nvvm.minctasm"="1" {
  %full = getelementptr i8, S @tile, i32 512
  %cluster = addrspacecast S @tile to ptr addrspace(7)
  %thread = call i32 NV.read.ptx.sreg.tid.x()
  call void NV.setmaxnreg.dec.sync.aligned.u32(i32 40)
  %works = icmp ult i32 %thread, 32
  br i1 %works, label %elect, label %done
elect:
  %election = call {i32, i1} NV.elect.sync(i32 -1)
  %leads = extractvalue {i32, i1} %election, 1
  br i1 %leads, label %load, label %meet
load:
  call void NV.prefetch.tensormap.p0(ptr %map)
  call void NV.mbarrier.init.shared(S %full, i32 2)
  call void NV.fence.mbarrier_init.release.cluster()
  call i64 NV.mbarrier.arrive.expect.tx.scope.cta.space.cta(S %full, i32 512)
  call void NV.cp.async.bulk.tensor.g2s.tile.2d(ptr addrspace(7) %cluster, S %full, ptr %map, i32 0, i32 0,
                                               i16 0, i64 0, i1 0, i1 0, i32 0)
  call i64 NV.mbarrier.arrive.scope.cta.space.cta(S %full, i32 1)
  br label %meet
meet:
  call void NV.barrier.cta.sync.aligned.count(i32 %name, i32 32)
  br label %wait
wait:
  %ready = call i1 NV.mbarrier.try.wait.parity.scope.cta.space.cta(S %full, i32 0)
  br i1 %ready, label %turn, label %wait
turn:
  %row = getelementptr [16 x i8], S @tile, i32 %thread
  %all = call {i32, i32, i32, i32} NV.ldmatrix.sync.aligned.m8n8.x4.b16.p3(S %row)
  %a = extractvalue {i32, i32, i32, i32} %all, 0
  %b = extractvalue {i32, i32, i32, i32} %all, 1
  %c = extractvalue {i32, i32, i32, i32} %all, 2
  %d = extractvalue {i32, i32, i32, i32} %all, 3
  call void NV.stmatrix.sync.aligned.m8n8.x4.trans.b16.p3(S %row, i32 %a, i32 %b, i32 %c, i32 %d)
  call void NV.fence.proxy.async.shared_cta()
  call void NV.barrier.cta.sync.aligned.count(i32 %name, i32 32)
  br i1 %leads, label %store, label %done
store:
  call void NV.cp.async.bulk.tensor.s2g.tile.2d(S @tile, ptr %map, i32 0, i32 0, i64 0, i1 0)
  call void NV.cp.async.bulk.commit.group()
  call void NV.cp.async.bulk.wait.group.read(i32 0)
  br label %done
done:
  ret void
}"""


@pytest.mark.parametrize("architecture", [90], indirect=True)
def test_hopper_intrinsics():
    text = HOPPER.replace("NV.", "@llvm.nvvm.").replace("S ", "ptr addrspace(3) ")
    flags = ["--target=nvptx64-nvidia-cuda", "-march=sm_90a", "--cuda-feature=+ptx80", "-O2", "-S", "-o", "-"]
    values = np.arange(256, dtype=np.uint16).reshape(32, 8)
    address, kernel = upload(values), load(compile_ir(text, *flags).decode())
    launch(kernel, tensor_map(address, values, (32, 8)), np.int32(3), threads=128, shared=520)
    np.testing.assert_array_equal(download(address, values), values.reshape(4, 8, 8).swapaxes(1, 2).reshape(32, 8))
