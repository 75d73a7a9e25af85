"""Custom ops: bodies, elementwise functions in C, external functions, and op libraries."""

import math
import textwrap

import numpy as np
import pytest
from graphs import graph
from harness import DEVICES, ROOT, Model, execute, fxc, random_tensor, write_graph
from references import sigmoid

FIXTURES = ROOT / "test" / "fixtures" / "pt2"


@pytest.fixture
def write(tmp_path):
    def write_file(name, text):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return tmp_path / name

    return write_file


@pytest.fixture
def body(tmp_path):
    """The flags that define an op by the text of a .graph file."""

    def flags(op, text, weights=None):
        folder = tmp_path / f"body_{len(list(tmp_path.glob('body_*')))}"
        return ["--op", f"{op}={write_graph(folder, text, weights)}"]

    return flags


@pytest.fixture
def library(write):
    """The flags for an op library with these definitions, and one source file, op.c."""

    def flags(definitions, source=""):
        write("op.c", source)
        return ["--ops", write("ops.yaml", "fxc_ops: 1\nops:\n" + textwrap.indent(textwrap.dedent(definitions), "  "))]

    return flags


@pytest.fixture
def refusal(tmp_path):
    def message(text, flags, status=1):
        source = write_graph(tmp_path / "refused", text)
        return fxc("compile", source, "-o", tmp_path / "refused.so", *flags, status=status).stderr

    return message


def call(target, arguments="x", **inputs):
    return graph({"x": "f32[n]"} | inputs, f"y = {target} {arguments}")


def launches(model):
    return [model.describe(device)["launches"] for device in model.devices]


# ---- Bodies ----

SCALED = """
    inputs:
      a: f32[rows, 2 * half]
      times: int
    guards: [half <= 8]
    weights:
      gain: f32[]
    nodes:
      - {name: left, target: aten.slice, args: [a, 1, 0, half]}
      - {name: scaled, target: aten.mul, args: [left, gain]}
      - {name: out, target: aten.mul, args: [scaled, times]}
    outputs: [out]
"""
AROUND_SCALED = """
    inputs:
      x: f32[n, m]
    nodes:
      - {name: a, target: aten.sin, args: [x]}
      - {name: b, target: demo.scaled.default, args: [a, 3]}
      - {name: c, target: demo.scaled, args: [x], kwargs: {times: n}}
      - {name: y, target: aten.add, args: [b, c]}
    outputs: [y]
"""


def around_scaled(x):
    left = x[:, : x.shape[1] // 2]
    return np.sin(left) * 1.5 + left * 0.5 * len(x)


def test_a_body_binds_its_sizes_and_fuses(compile_graph, body):
    model = compile_graph(AROUND_SCALED, flags=body("demo::scaled", SCALED, {"gain": np.float32(0.5)}))
    model.check([{"x": random_tensor(3, 10)}, {"x": random_tensor(1, 16)}], around_scaled)
    assert launches(model) == [1, 1]
    assert "dimension 1 of 'a'" in model.refusal({"x": random_tensor(3, 7)})
    assert "half <= 8" in model.refusal({"x": random_tensor(3, 18)})


def test_convert_keeps_the_bodies(tmp_path, body):
    flags = body("demo::scaled", SCALED, {"gain": np.float32(0.5)})
    (tmp_path / "out").mkdir()
    fxc("convert", write_graph(tmp_path / "in", AROUND_SCALED), "-o", tmp_path / "out" / "model.graph", *flags)
    moved = (tmp_path / "out").rename(tmp_path / "moved") / "model.graph"
    for again in ([], flags):
        Model.compile(moved, again, ["cpu"]).check([{"x": random_tensor(3, 10)}], around_scaled)


ACCUMULATE = """
    inputs:
      total: f32[n]
      step: f32[n]
      rate: f64[]
    nodes:
      - {name: scaled, target: aten.mul, args: [step, rate]}
      - {name: whole, target: aten.view, args: [total, [n]]}
      - {target: aten.add_, args: [whole, scaled]}
    outputs: []
"""
WRITES = """
    inputs:
      x: f32[4]
      y: f32[6]
    nodes:
      - {name: part, target: aten.slice, args: [y, 0, 2, 6]}
      - {target: demo.accumulate, args: [part, x, 0.5]}
      - name: [null, new]
        target: auto_functionalized_v2
        args: [demo.accumulate.default]
        kwargs: {source: x, alpha: 2.0, _into_base_index: 0, _into_slice_dim: 0, _into_slice_start: 1,
                 _into_slice_end: 5, _all_bases: [y]}
    outputs: [new]
"""


def writes(x, y):
    y[2:] += x * np.float32(0.5)
    new = y.copy()
    new[1:5] += x * 2
    return {"output_0": new, "y": y}


def test_a_body_writes_its_input_directly_and_when_functionalized(compile_graph, body):
    model = compile_graph(WRITES, flags=body("demo::accumulate", ACCUMULATE))
    model.check([{"x": random_tensor(4), "y": random_tensor(6)}], writes)


def test_a_body_that_returns_the_input_it_wrote_returns_no_copy(compile_graph, body):
    double = """
        inputs: {a: "f32[n]", b: "f32[n]"}
        nodes: [{name: doubled, target: aten.mul_, args: [a, 2]}]
        outputs: [doubled, b]
    """
    text = """
        inputs: {x: "f32[4]", y: "f32[4]"}
        nodes:
          - {name: [same, copy], target: demo.double_, args: [x, y]}
          - {target: aten.add_, args: [same, 1]}
          - {target: aten.add_, args: [copy, 1]}
        outputs: [copy]
    """
    model = compile_graph(text, flags=body("demo::double_", double))
    model.check(
        [{"x": random_tensor(4), "y": random_tensor(4, seed=1)}], lambda x, y: {"output_0": y + 1, "x": 2 * x + 1}
    )


def test_a_body_keeps_state_and_runs_in_a_loop(compile_graph, body):
    counter = """
        inputs: {a: "f32[n]"}
        weights: {calls: "f32[]"}
        nodes:
          - {name: next, target: aten.add, args: [calls, 1]}
          - {name: out, target: aten.add, args: [a, next]}
        updates: {calls: next}
        outputs: [out]
    """
    text = """
        inputs: {x: "f32[n]"}
        nodes:
          - {name: y, target: repeat, args: [n, x],
             body: {inputs: [i, a], nodes: [{name: b, target: demo.count, args: [a]}], outputs: [b]}}
        outputs: [y]
    """
    x = random_tensor(3)
    model = compile_graph(text, flags=body("demo::count", counter, {"calls": np.float32(0)}))
    model.check([{"x": x}] * 2, [x + 6, x + 15])


def test_the_first_body_that_fits_is_used(compile_graph, body, refusal):
    flags = body("demo::f", call("aten.neg", x="i32[n]")) + body("demo::f", call("aten.exp"))
    compile_graph(call("demo.f"), flags=flags, devices=["cpu"]).check([{"x": random_tensor(5)}], lambda x: np.exp(x))
    message = refusal(call("demo.f", x="f64[n]"), flags)
    assert "'x' is f64[n], but must be i32[n]" in message and "but must be f32[n]" in message


def test_a_body_is_refused_when_it_would_be_wrong(body, refusal):
    assert "calls itself" in refusal(call("demo.f"), body("demo::f", call("demo.g")) + body("demo::g", call("demo.f")))
    assert "in the body of demo::f, called by 'y'" in refusal(call("demo.f"), body("demo::f", call("aten.mm", "x, x")))
    assert "NAMESPACE::NAME=FILE" in refusal(call("demo.f"), ["--op", "demo::f"], status=2)


def test_a_body_from_an_archive_holds_only_for_its_baked_arguments(tmp_path, compile_graph, refusal):
    fxc("convert", FIXTURES / "baked.pt2", "-o", tmp_path / "baked.graph")
    for path in (FIXTURES / "baked.pt2", tmp_path / "baked.graph"):
        flags = ["--op", f"demo::shift={path}"]
        model = compile_graph(call("demo.shift", "x, 0.5"), flags=flags, devices=["cpu"])
        model.check([{"x": random_tensor(7)}], lambda x: x + np.float32(0.5))
        assert "0.5, which the body was exported with" in refusal(call("demo.shift", "x, 2.0"), flags)
        assert "exported with 0.5 for 'amount', and the call leaves that" in refusal(call("demo.shift"), flags)


def test_convert_keeps_what_an_archived_body_baked_in(tmp_path):
    flags = ["--op", f"demo::shift={FIXTURES / 'baked.pt2'}"]
    converted = tmp_path / "converted.graph"
    fxc("convert", write_graph(tmp_path, call("demo.shift")), "-o", converted, *flags)
    assert "exported with 0.5" in fxc("compile", converted, "-o", tmp_path / "model.so", status=1).stderr


def test_a_left_out_argument_picks_the_body_that_baked_in_its_default(compile_graph, library, refusal):
    definition = f"demo::shift: {{body: {FIXTURES / 'baked.pt2'}, defaults: {{amount: DEFAULT}}}}"
    model = compile_graph(call("demo.shift"), flags=library(definition.replace("DEFAULT", "0.5")), devices=["cpu"])
    model.check([{"x": random_tensor(7)}], lambda x: x + np.float32(0.5))
    assert "'amount' is 2.0, but must be 0.5" in refusal(
        call("demo.shift"), library(definition.replace("DEFAULT", "2.0"))
    )


def test_constants_choose_between_bodies(compile_graph, body):
    flags = body("demo::f", call("aten.neg"))
    for target, constant in [("aten.sin", "wave"), ("aten.cos", "null"), ("aten.abs", "0.0"), ("aten.exp", "-0.0")]:
        flags += body("demo::f", call(target, mode={"constant": constant}))
    text = """
        inputs: {x: "f32[n]"}
        nodes:
          - {name: a, target: demo.f, args: [x]}
          - {name: b, target: demo.f, args: [x], kwargs: {mode: wave}}
          - {name: c, target: demo.f, args: [x, null]}
          - {name: d, target: demo.f, args: [x, -0.0]}
        outputs: [a, b, c, d]
    """
    model = compile_graph(text, flags=flags, devices=["cpu"])
    model.check([{"x": random_tensor(5)}], lambda x: (-x, np.sin(x), np.cos(x), np.exp(x)))


@pytest.mark.parametrize(
    ("inputs", "text", "expected"),
    [
        ({}, call("demo.f", "x, 3.0"), "it has no input for 3.0"),
        ({}, call("demo.f", "x, fast"), "it has no input for 'fast'"),
        ({}, call("demo.f", "x, [1, 2]"), "it has no input for 1"),
        ({}, call("demo.f", "x; k: true"), "it has no input for k = True"),
        ({"high": "f32[n]"}, call("demo.f", "x, x, null"), "it has no input for None"),
        ({"low": {"constant": None}, "high": "f32[n]"}, call("demo.f", "x, x"), "no argument for 'high'"),
        ({"k": "int"}, call("demo.f", "x; m: 3"), "it has no input named 'm'"),
        ({"k": {"constant": 3}}, call("demo.f", "x; m: 3"), "it has no input named 'm'"),
        (
            dict.fromkeys(["a_0", "a_1", "b_0"], "int"),
            call("demo.f", "x, [1], [2, 3]"),
            "has 2 items, and the call's has 1",
        ),
        (dict.fromkeys(["a_0", "b_0", "b_1"], "f32[n]"), call("demo.f", "x, [x, x], [x]"), "the call's has 2"),
    ],
)
def test_a_body_serves_no_call_with_other_arguments(body, refusal, inputs, text, expected):
    assert expected in refusal(text, body("demo::f", call("aten.neg", **inputs)))


def test_a_declared_argument_that_the_body_lacks_must_have_its_default(tmp_path, compile_graph, library, refusal):
    write_graph(tmp_path, call("aten.mul", "x, 2"))
    flags = library(
        'demo::f: {body: model.graph, inputs: {x: "f32[n]", k: float}, outputs: ["f32[n]"], defaults: {k: 2}}'
    )
    compile_graph(call("demo.f", "x, 2.0"), flags=flags, devices=["cpu"]).check(
        [{"x": random_tensor(3)}], lambda x: 2 * x
    )
    assert "it has no input for k = 3.0" in refusal(call("demo.f", "x, 3.0"), flags)


def test_the_body_of_an_aten_op_may_lack_only_arguments_at_their_defaults(compile_graph, body, refusal):
    flags = [*body("aten::gelu", call("aten.neg")), "--no-decompose", "aten.gelu"]
    compile_graph(call("aten.gelu"), flags=flags, devices=["cpu"]).check([{"x": random_tensor(3)}], lambda x: -x)
    assert "it has no input for approximate = 'tanh'" in refusal(call("aten.gelu", "x; approximate: tanh"), flags)


def test_no_decompose_hands_an_aten_op_to_its_definition(compile_graph, body, refusal):
    doubled = graph({"x": "f32[n]"}, "y = relu x", "z = mul y, 2")
    flags, x = body("aten::relu", doubled), random_tensor(9)
    model = compile_graph(call("aten.relu_.default"), flags=[*flags, "--no-decompose", "aten.relu"], devices=["cpu"])
    model.check([{"x": x}], [{"output_0": np.maximum(x, 0) * 2, "x": np.maximum(x, 0) * 2}])
    compile_graph(call("aten.relu"), flags=flags, devices=["cpu"]).check([{"x": x}], [np.maximum(x, 0)])
    assert "defines aten.gelu" in refusal(call("aten.gelu"), ["--no-decompose", "gelu"], status=2)


# ---- Elementwise functions ----

ELEMENTWISE = """
    #include <math.h>
    #include <stdbool.h>
    #include <stdint.h>

    static const float levels[4] = {0.5f, -1.0f, 2.0f, 4.0f};

    float blend(float x, float y, int32_t level, bool flip, float beta)
    {
        float swish = x / (1.0f + expf(-beta * x));
        return fmaxf(flip ? -swish : swish, sqrtf(fabsf(y)) - 2) * levels[level & 3];
    }

    /* Never returns for 0, which is what the lanes past a tensor's end hold. */
    static int16_t collatz(int64_t n)
    {
        int16_t steps = 0;
        for (volatile int64_t at = n; at != 1; steps++)
            at = at % 2 ? 3 * at + 1 : at / 2;
        return steps;
    }
"""
ELEMENTWISE_OPS = """
    demo::blend: {elementwise: op.c, defaults: {beta: 1.5}}
    demo::steps: {elementwise: op.c, function: collatz}
"""


def blend(x, y, level, flip):
    swish = x * sigmoid(1.5 * x)
    return np.maximum(np.where(flip, -swish, swish), np.sqrt(abs(y)) - 2) * np.array([0.5, -1, 2, 4])[level & 3]


def test_an_elementwise_function_fuses_with_a_reduction(compile_graph, library):
    text = """
        inputs: {x: "f32[n, m]", y: "f16[m]", level: "i32[n, 1]"}
        nodes:
          - {name: flip, target: aten.gt, args: [x, 1]}
          - {name: a, target: demo.blend, args: [x, y, level, flip]}
          - {name: b, target: aten.sum, args: [a, [1]]}
        outputs: [a, b]
    """
    model = compile_graph(text, flags=library(ELEMENTWISE_OPS, ELEMENTWISE))
    level = np.arange(5, dtype=np.int32)[:, None]
    sets = [{"x": random_tensor(5, m), "y": random_tensor(m, dtype=np.float16), "level": level} for m in (37, 64)]
    results = [blend(s["x"], s["y"].astype(np.float32), level, s["x"] > 1) for s in sets]
    model.check(sets, [(a, a.sum(1)) for a in results])
    assert launches(model) == [1, 1]


def test_an_elementwise_function_sees_only_real_elements(compile_graph, library):
    text = """
        inputs: {x: "i64[n]", h: "f16[n]"}
        nodes:
          - {name: a, target: demo.steps, args: [x]}
          - {name: padded, target: aten.constant_pad_nd, args: [a, [2, 1], -1]}
          - {name: b, target: demo.blend, args: [h, 0, 2, true], kwargs: {beta: 1.5}}
        outputs: [padded, b]
    """
    h = random_tensor(5, dtype=np.float16)
    expected = np.int16([-1, -1, 0, 1, 7, 111, 8, -1]), blend(h.astype(np.float64), 0, 2, True).astype(np.float16)
    model = compile_graph(text, flags=library(ELEMENTWISE_OPS, ELEMENTWISE))
    model.check([{"x": np.int64([1, 2, 3, 27, 6]), "h": h}], [expected])


def test_rare_maths_comes_from_libm_or_libdevice(tmp_path, library):
    flags = library("demo::f: {elementwise: op.c}", "#include <math.h>\ndouble f(double x) { return erfc(x); }")
    source = write_graph(tmp_path, call("demo.f", x="f64[n]"))
    words = ["compile", source, "-o", tmp_path / "model.so", *flags]
    message = fxc(*words, env={"FXC_LIBDEVICE": tmp_path / "none"}, status=1).stderr
    assert "erfc in demo::f on the GPU needs CUDA's libdevice" in message
    devices = ["cpu"] if fxc(*words, status=None).returncode else DEVICES
    Model.compile(source, flags, devices).check([{"x": np.linspace(-2, 2, 7)}], lambda x: np.vectorize(math.erfc)(x))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("float f(float x)\n{\n    return x + z;\n}", "op.c:3: error: use of undeclared identifier 'z'"),
        ("float g(float x) { return x; }", "defines no function 'f'"),
        ("float f(\nfloat *x) { return *x; }", "op.c:2: error: the parameter 'x' of 'f' has the type 'float *'"),
        ("double f(double x) { return x; }", "'x' is f32[n], but must be a number or a tensor that holds f64"),
        ("#include <stdio.h>\nfloat f(float x) { return x; }", "it has only <math.h>"),
        ("float g(float);\nfloat f(float x) { return g(x); }", "calls 'g', which is neither in its source"),
        ("float last;\nfloat f(float x) { return last += x; }", "uses the variable 'last'"),
        ("float f(float x) { return x < 1 ? x : f(x - 1) * f(x - 2); }", "is recursive"),
    ],
)
def test_a_bad_elementwise_function_is_explained(library, refusal, source, expected):
    assert expected in refusal(call("demo.f"), library("demo::f: {elementwise: op.c}", source))


def test_clang_is_needed_only_for_an_op_that_is_used(tmp_path, library):
    flags, missing = library("demo::f: {elementwise: op.c}", "float f(float x) { return x; }"), tmp_path / "missing"
    words = ["compile", "-o", tmp_path / "model.so", "--target", "cpu", *flags]
    fxc(*words, write_graph(tmp_path, call("aten.neg")), env={"FXC_CLANG": missing, "FXC_LIBCLANG": missing})
    for variable in ("FXC_CLANG", "FXC_LIBCLANG"):
        assert variable in fxc(*words, write_graph(tmp_path, call("demo.f")), env={variable: missing}, status=1).stderr


def test_an_elementwise_function_needs_no_cuda_toolkit(tmp_path, library):
    clang = tmp_path / "clang"
    clang.write_text(f'#!/bin/sh\nexec clang-22 --cuda-path={tmp_path} "$@"\n')
    clang.chmod(0o755)
    flags = library("demo::f: {elementwise: op.c}", "float f(float x) { return x * 3; }")
    words = ["compile", write_graph(tmp_path, call("demo.f")), "--target", "cuda", "--emit", "ptx", "-o", "-", *flags]
    assert "mul.rn.f32" in fxc(*words, env={"FXC_CLANG": clang}).stdout


# ---- External functions ----

EXTERNAL = """
    #include <dlfcn.h>
    #include <fxc_op.h>
    #include <stdio.h>
    #include <string.h>

    static void copy(const FxcOpCall *call, const char *function, void *to, const void *from, int64_t count)
    {
        if (call->device.device_type == FXC_DEVICE_CPU) {
            memcpy(to, from, count * sizeof(float));
            return;
        }
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        ((int (*)(void *, const void *, size_t, void *))dlsym(driver, function))(to, from, count * 4, call->stream);
        ((int (*)(void *))dlsym(driver, "cuStreamSynchronize"))(call->stream);
        dlclose(driver);
    }

    /* total += rate * step, and gives the first `kept` elements of the old total, backwards. */
    int accumulate(const FxcOpCall *call)
    {
        float total[64], step[64], old[64];
        int64_t n = call->inputs[0].shape[0], kept = call->integer_count ? call->integers[0] : 0;
        if (n > 64) {
            snprintf(call->error->message, sizeof call->error->message, "%d elements are too many", (int)n);
            return FXC_ERROR_INPUT;
        }
        copy(call, "cuMemcpyDtoHAsync_v2", total, call->inputs[0].data, n);
        for (int64_t i = 0; i < kept; i++)
            old[i] = total[kept - 1 - i];
        copy(call, "cuMemcpyHtoDAsync_v2", call->inputs[0].data, memset(step, 0, sizeof step), n);
        copy(call, "cuMemcpyDtoHAsync_v2", step, call->inputs[1].data, n); /* so an alias would show */
        for (int64_t i = 0; i < n; i++)
            total[i] += (float)call->reals[0] * step[i];
        copy(call, "cuMemcpyHtoDAsync_v2", call->inputs[0].data, total, n);
        if (kept)
            copy(call, "cuMemcpyHtoDAsync_v2", call->outputs[0].data, old, kept);
        return FXC_OK;
    }
"""
EXTERNAL_OPS = """
    demo::accumulate:
      external: op.c
      devices: [cpu, cuda]
      inputs: {total: "f32[n]", step: "f32[n]", rate: float}
      mutates: [total]
      outputs: []
    demo::exchange:
      external: op.c
      function: accumulate
      devices: [cpu, cuda]
      inputs: {total: "f32[n]", step: "f32[n]", kept: int, rate: float}
      defaults: {rate: 0.25}
      guards: [kept <= n]
      mutates: [total]
      outputs:
        - f32[kept]
      tags: [compliant]
"""


def test_fusion_goes_on_around_an_external_call(compile_graph, library):
    text = """
        inputs: {x: "f32[n]", y: "f32[n]"}
        nodes:
          - {name: a, target: aten.sin, args: [x]}
          - {name: old, target: demo.exchange, args: [y, a, n // 2]}
          - {name: sibling, target: aten.cos, args: [x]}
          - {name: b, target: aten.mul, args: [y, sibling]}
          - {name: c, target: aten.add, args: [b, a]}
        outputs: [old, sibling, c]
    """

    def expected(x, y):
        new = y + np.sin(x) / 4
        old = y[: len(y) // 2][::-1]
        return {"output_0": old, "output_1": np.cos(x), "output_2": new * np.cos(x) + np.sin(x), "y": new}

    flags = library(EXTERNAL_OPS, EXTERNAL)
    model = compile_graph(text, flags=flags)
    model.check([{"x": random_tensor(n), "y": random_tensor(n, seed=1)} for n in (7, 1, 40)], expected)
    assert launches(model) == [2, 2]
    plan = fxc("compile", model.source, "--emit", "llvm", "-o", "-", "--dump-after", "bufferize", *flags).stderr
    assert "call demo::exchange" in plan and "copy" not in plan
    for device in DEVICES:
        message = model.refusal({"x": random_tensor(65), "y": random_tensor(65)}, device)
        assert "demo::exchange failed with status 1: 65 elements are too many" in message


def test_an_external_call_writes_views_and_functionalized_bases(compile_graph, library):
    text = WRITES.replace("source:", "step:").replace("alpha:", "rate:")
    model = compile_graph(text, flags=library(EXTERNAL_OPS, EXTERNAL))
    model.check([{"x": random_tensor(4), "y": random_tensor(6)}], writes)


def test_an_external_call_overwrites_nothing_that_is_still_needed(compile_graph, library):
    text = """
        inputs: {x: "f32[4]", trips: int}
        weights: {w: "f32[4]"}
        nodes:
          - {name: a, target: aten.exp, args: [x]}
          - {name: same, target: aten.exp, args: [x]}
          - {target: demo.accumulate, args: [a, same, 1]}
          - {name: b, target: aten.clone, args: [w]}
          - {name: c, target: aten.clone, args: [x]}
          - {target: demo.accumulate, args: [c, b, 1]}
          - {target: repeat, args: [trips],
             body: {inputs: [i], nodes: [{target: demo.accumulate, args: [b, x, 1]}], outputs: []}}
        outputs: [a, same, b, c]
    """
    w = random_tensor(4, seed=1)
    model = compile_graph(text, {"w": w}, library(EXTERNAL_OPS, EXTERNAL))
    sets = [{"x": random_tensor(4), "trips": np.int64(trips)} for trips in (3, 1)]
    model.check(sets, lambda x, trips: (2 * np.exp(x), np.exp(x), w + int(trips) * x, x + w))


COUNT = """
    #include <fxc_op.h>
    int f(const FxcOpCall *call)
    {
        const FxcTensor *x = call->inputs;
        for (int64_t i = 0; i < (x->ndim > 1 ? x->shape[0] * x->strides[0] / x->shape[x->ndim - 1] : 1); i++)
            ((int64_t *)call->outputs[0].data)[i] = x->shape[x->ndim - 1] + i;
        return FXC_OK;
    }
"""
COUNT_OP = 'demo::f: {external: op.c, inputs: {x: "f32[..., n]"}, outputs: ["i64[...]"]}'


def test_an_external_op_may_be_an_object_and_goes_into_a_stub(tmp_path, library):
    flags = library(COUNT_OP.replace("op.c", "op.o"), COUNT)
    execute("cc", "-fPIC", "-I", ROOT / "runtime" / "include", "-c", tmp_path / "op.c", "-o", tmp_path / "op.o")
    source = write_graph(tmp_path / "stub", call("demo.f", x="f32[a, 2, b]"))
    fxc("compile", source, "-o", source.with_suffix(".c"), "--emit", "stub", "--target", "cpu", *flags)
    command = next(line for line in source.with_suffix(".c").read_text().splitlines() if " cc " in line)
    execute("sh", "-c", command.lstrip("/ ").replace("-O2", "-O0"), cwd=source.parent)
    model = Model(source, source.with_suffix(".so"), ("cpu",))
    model.check([{"x": random_tensor(3, 2, 5)}], [np.arange(5, 11).reshape(3, 2)])


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        (COUNT, "cuda", "demo::f is not declared to run on cuda"),
        ("int f(float *x) { return 0; }", "cpu", "conflicting types"),
        ("int g(void) { return 0; }", "cpu", "undefined"),
    ],
)
def test_a_bad_external_function_is_explained(library, refusal, source, target, expected):
    assert expected in refusal(call("demo.f"), [*library(COUNT_OP, source), "--target", target])


# ---- Libraries ----


@pytest.mark.parametrize(
    ("definitions", "expected"),
    [
        ("demo::f: {function: f}", "ops.yaml:3: error: demo::f needs one of the keys"),
        ("f: {body: f.graph}", "ops.yaml:3: error: 'f' cannot name an op"),
        ("demo::f:\n  body: f.graph\n  tag: [x]", "ops.yaml:5: error: unknown key 'tag'"),
        ("demo::f: {body: f.graph, tags: [fast]}", "unknown tag 'fast'"),
        ("demo::f: {external: op.c}", "needs 'inputs' and 'outputs'"),
        (COUNT_OP.replace("i64[...]", "i64[m]"), "cannot read the type 'i64[m]'"),
        (COUNT_OP.replace("}, out", "}, mutates: [z], out"), "'mutates' names 'z'"),
        (COUNT_OP.replace("}, out", "}, defaults: {k: 1}, out"), "a default for 'k'"),
        ("demo::f: {body: absent.graph}", "it is the body of demo::f"),
    ],
)
def test_a_bad_library_is_explained(library, refusal, definitions, expected):
    assert expected in refusal(call("demo.f"), library(definitions))


def test_a_library_has_a_version_and_defines_an_op_once(write, library, refusal):
    assert "format version 2" in refusal(call("demo.f"), ["--ops", write("new.yaml", "fxc_ops: 2")])
    assert "demo::f is also defined in" in refusal(call("demo.f"), library(COUNT_OP) * 2)


def test_only_compliant_ops(tmp_path, library, refusal):
    flags = [*library(EXTERNAL_OPS, EXTERNAL), "--only-compliant-ops"]
    assert "demo.accumulate is not tagged compliant" in refusal(call("demo.accumulate", "x, x, 1"), flags)
    source = write_graph(tmp_path, call("demo.exchange", "x, x, 1"))
    assert "call" in fxc("compile", source, "--emit", "ir", "-o", "-", *flags).stdout


def test_the_declaration_in_the_error_for_an_undefined_op_works(tmp_path, write, refusal):
    text = call("demo.f", "x, 2, 0.5, true", x="f32[n, 3]")
    message = refusal(text, [])
    assert "argument_0: f32[n0, 3]" in message and "argument_2: float" in message
    flags = ["--ops", write("ops.yaml", message[message.index("    fxc_ops") :])]
    assert "demo::f" in fxc("compile", write_graph(tmp_path, text), "--emit", "ir", "-o", "-", *flags).stdout


# ---- fxc opcheck ----

DOUBLE = """
    #include <fxc_op.h>
    int f(const FxcOpCall *call)
    {
        float *x = call->inputs[0].data, *y = call->outputs[0].data;
        int64_t n = call->inputs[0].shape[0];
        for (int64_t i = 0; i < n; i++)
            y[i] = 2 * x[i];
        return n % 8;
    }
"""
DOUBLE_OP = """
    demo::f: {external: op.c, inputs: {x: "f32[n]"}, guards: [n % 8 == 0], outputs: ["f32[n]"], reference: model.graph}
"""


def test_opcheck_passes_good_ops(tmp_path, library, device):
    write_graph(tmp_path, call("aten.mul", "x, 2"))
    (tmp_path / "twice.c").write_text("float g(float x) { return x + x; }")
    (tmp_path / "accumulate.c").write_text(textwrap.dedent(EXTERNAL))
    others = textwrap.dedent("""
        demo::g: {elementwise: twice.c, reference: model.graph}
        demo::h: {body: model.graph, inputs: {x: "f32[n]"}, outputs: ["f32[n]"]}
    """)
    definitions = textwrap.dedent(DOUBLE_OP) + others + textwrap.dedent(EXTERNAL_OPS).replace("op.c", "accumulate.c")
    words = ["--device", device, "--trials", 3, "--only", "demo::f,demo::g,demo::h,demo::exchange"]
    lines = fxc("opcheck", library(definitions, DOUBLE)[1], *words).stdout.splitlines()
    assert [line.split(" ")[0] for line in lines] == ["demo::f:", "demo::g:", "demo::h:", "demo::exchange:"]
    assert ("skipped" in lines[0]) == (device == "cuda") and "agree with the reference" in lines[1]


@pytest.mark.parametrize(
    ("old", "new", "status", "expected"),
    [
        ("2 * x[i]", "x[i] *= 2", 1, "demo::f writes 'x', which 'mutates' does not list"),
        ("i = 0", "i = 1", 1, "leaves elements unwritten"),
        ("2 * x[i]", "3 * x[i]", 1, "disagrees with its reference: output 0 differs"),
        ("return n", "y[-1] = 0; return n", 3, "wrote outside"),
    ],
)
def test_opcheck_finds_a_broken_promise(tmp_path, library, old, new, status, expected):
    write_graph(tmp_path, call("aten.mul", "x, 2"))
    message = fxc("opcheck", library(DOUBLE_OP, DOUBLE.replace(old, new))[1], status=status).stderr
    assert expected in message and "in the call demo::f(x: f32[" in message


def test_opcheck_holds_bodies_to_their_declarations(tmp_path, library):
    write_graph(tmp_path, call("aten.neg_"))
    definitions = """
        demo::f: {body: model.graph, inputs: {x: "f32[n]"}, outputs: ["f32[n]"]}
        demo::g: {body: model.graph, inputs: {x: "f32[n]"}, mutates: [x], outputs: ["f32[n + 1]"]}
    """
    message = fxc("opcheck", library(definitions)[1], status=1).stderr
    assert "the body of demo::f writes 'x'" in message and "declared as f32[2], but its body gives f32[1]" in message


# ---- Sizes from data ----

POSITIVE = (
    EXTERNAL
    + """
    int positive(const FxcOpCall *call)
    {
        float x[128], found[128];
        int64_t n = call->inputs[0].shape[0], kept = 0, room = call->outputs[0].strides[0];
        copy(call, "cuMemcpyDtoHAsync_v2", x, call->inputs[0].data, n);
        for (int64_t i = 0; i < n; i++)
            if (x[i] > 0)
                found[kept++] = x[i];
        for (int row = 0; row < 2; row++)
            copy(call, "cuMemcpyHtoDAsync_v2", (float *)call->outputs[0].data + row * room, found, kept);
        kept += call->integers[0];
        copy(call, "cuMemcpyHtoDAsync_v2", call->outputs[1].data, &kept, sizeof kept / sizeof(float));
        return FXC_OK;
    }
"""
)


def positive(size="{kept: n}", output="f32[2, kept]"):
    types = f"inputs: {{x: 'f32[n]', extra: int}}, data_sizes: {size}, outputs: ['{output}']"
    return f"demo::positive: {{external: op.c, devices: [cpu, cuda], {types}}}"


def test_an_external_op_finds_a_size_in_its_data(compile_graph, library):
    flags = library(positive(), POSITIVE)
    model = compile_graph(
        graph({"x": "f32[n]", "extra": "int"}, "kept = demo.positive x, extra - 5", "y = neg kept"), flags=flags
    )
    sets = [{"x": np.float32(x), "extra": np.int64(5)} for x in ([3, -1, 2, 0, 5], [-1, -2], [4])]
    model.check(sets, lambda x, extra: -np.stack([x[x > 0]] * 2))
    for device in DEVICES:
        assert "'kept' is more than was declared" in model.refusal(sets[0] | {"extra": np.int64(8)}, device)
        assert "kept" in model.refusal(sets[0] | {"extra": np.int64(1)}, device)
    assert "calls pass" in fxc("opcheck", flags[1], "--size", "extra=0", "--trials", "1").stdout


def test_a_declared_body_finds_a_size_in_its_data(compile_graph, library, write):
    write("kept.graph", graph({"x": "f32[n]"}, "mask = gt x, 0", "y = masked_select x, mask"))
    declaration = "{body: kept.graph, inputs: {x: 'f32[n]'}, data_sizes: {kept: n - 1}, outputs: ['f32[kept]']}"
    model = compile_graph(call("demo.kept"), flags=library(f"demo::kept: {declaration}"), devices=["cpu"])
    model.check([{"x": np.float32([3, -1, 2])}], lambda x: x[x > 0])
    assert "'kept' is more than was declared" in model.refusal({"x": np.float32([3, 1, 2])})


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        (positive(size="{n: 4}"), "'n' cannot name a size from data"),
        (positive(size="{kept: kept}"), "cannot read the size 'kept'"),
        (positive(output="f32[2 * kept]"), "part of no expression"),
        (positive(output="f32[n]"), "must be a size of an output"),
    ],
)
def test_a_size_from_data_is_declared_wrongly(library, refusal, declaration, message):
    assert message in refusal(call("demo.positive", "x, 0"), library(declaration, POSITIVE))


def test_a_definition_of_a_librarys_op_comes_before_fxcs_own(compile_graph, body):
    flags = body("torchvision::nms", graph({"x": "f32[n]"}, "y = neg x"))
    model = compile_graph(call("torchvision.nms.default"), flags=flags, devices=["cpu"])
    model.check([{"x": np.float32([1, 2])}], lambda x: -x)
