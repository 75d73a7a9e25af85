"""What holds for the pipeline as a whole: optional passes change only rounding, threads change nothing, and a repeat
that cannot be a loop is translated as it stands."""

import re

import numpy as np
import pytest
from arrays import types_of, wide
from graphs import graph
from harness import ROOT, Model, fxc, random_tensor, random_tensors, write_graph
from levels import LEVELS, ON_X86
from references import convolve, gelu, softmax

# ---- Optional passes ----

WEIGHTS = random_tensors("f32", {"wq": (16, 8), "wk": (16, 8)})
FILTERS = {"filters": random_tensor(64, 64, 3, 3) / np.float32(24)}

# By pass: a device that has it, the inputs, the weights, steps that it rewrites, and their results.
REWRITTEN = {
    "attention": (
        "cpu",
        {"x": (20, 8), "k": (8, 33), "v": (33, 8)},
        {},
        ["s = mm x, k", "p = softmax s, 1", "mm p, v"],
        lambda x, k, v: softmax(x @ k) @ v,
    ),
    "narrow": (
        "cpu",
        {"x": (9, 8)},
        WEIGHTS,
        ["y = linear x, wq", "select y, 0, -1"],
        lambda x: x[-1] @ WEIGHTS["wq"].T,
    ),
    "erf": ("cpu", {"x": (99,)}, {}, ["gelu x"], lambda x: gelu(wide(x)[0])),
    "winograd": (
        "cpu",
        {"x": (1, 64, 16, 16)},
        FILTERS,
        ["conv2d x, filters, null, [1], [1]"],
        lambda x: convolve(x, FILTERS["filters"], 1, 1),
    ),
    "merge-matmuls": (
        "cuda",
        {"x": (5, 8)},
        WEIGHTS,
        ["linear x, wq", "linear x, wk"],
        lambda x: [x @ w.T for w in WEIGHTS.values()],
    ),
    "fuse-launches": (
        "cuda",
        {"x": (9,), "count": ()},
        {},
        ["neg x", "add count, 1"],
        lambda x, count: (-x, count + 1),
    ),
}


def test_every_optional_pass_has_a_case():
    tables = [ROOT / "passes" / "pipeline.def", *ROOT.glob("codegen/*/passes/passes.def")]
    optional = re.findall(
        r'^PASS\(\w+, *"(.+?)",.* OPTIONAL,', "".join(table.read_text() for table in tables), re.MULTILINE
    )
    # The others need several ranks, integers, experts or large tensors, and have test files of their own.
    assert set(optional) == {*REWRITTEN, "bands", "buckets", "shared-weights", "sparse-rows", "integer-matmuls"}


@pytest.mark.parametrize("name", REWRITTEN)
def test_skipping_a_pass_gives_other_kernels_and_the_same_numbers(tmp_path, name):
    device, shapes, weights, steps, reference = REWRITTEN[name]
    inputs = random_tensors("f32", shapes)
    source = write_graph(tmp_path, graph(types_of(inputs), *steps, weights=types_of(weights)), weights)
    level = ["--cpu", "x86-64-v2" if ON_X86 else "armv8-a"]  # since what repays a rewrite depends on it
    libraries = set()
    for flags in ([], ["--skip", name]):
        model = Model.compile(source, [*level, *flags], [device])
        model.check([inputs], reference, atol=1e-4)
        libraries.add(model.library.read_bytes())
    assert len(libraries) == 2


def test_a_required_pass_cannot_be_skipped(tmp_path):
    source = write_graph(tmp_path, graph({"x": "f32[4]"}, "neg x"))
    assert "layout" in fxc("compile", source, "-o", tmp_path / "model.so", "--skip", "layout", status=2).stderr


# ---- Threads ----


def test_variants_built_side_by_side_give_the_same_library_and_dumps(tmp_path):
    steps = ["q = linear x, wq", "k = linear x, wk", "kt = t k", "s = mm q, kt", "p = softmax s, 1", "mm p, x"]
    source = write_graph(tmp_path, graph({"x": "f32[20, 8]"}, *steps, weights=types_of(WEIGHTS)), WEIGHTS)
    targets = ["--arch", "sm_80,sm_90", "--cpu", ",".join(LEVELS[:2]), "--no-cache", "--dump-after", "all"]

    def build(jobs):
        dumps = fxc("compile", source, "-o", tmp_path / "model.so", *targets, jobs).stderr
        return dumps, (tmp_path / "model.so").read_bytes()

    assert build("-j1") == build("-j4")


# ---- Repeats ----

TRIPS = 8
CAP = ["--max-loop-unroll-nodes", 4]
X, H = random_tensor(TRIPS, 4), random_tensor(4)


def repeated(*step):
    return [line.format(t=t, n=t + 1) for t in range(TRIPS) for line in step]


def uneven_rows():
    order = [0, 1, 2, 3, 5, 4, 6, 7]
    start = [f"r{t} = select x, 0, {row}" for t, row in enumerate(order)]
    steps = repeated("g{t} = mul h{t}, 0.5", "h{n} = add g{t}, r{t}")
    return start + steps, H / 2**TRIPS + 0.5 ** np.arange(TRIPS)[::-1] @ X[order]


def values_of_their_own():
    functions = ["sin", "cos", "tanh", "exp", "abs", "square", "sign", "floor"]
    start = ["first = select x, 0, 0", *(f"r{t} = {name} first" for t, name in enumerate(functions))]
    steps = repeated("g{t} = neg h{t}", "h{n} = add g{t}, r{t}")
    return start + steps, H - sum((-1) ** t * getattr(np, name)(X[0]) for t, name in enumerate(functions))


def growing_shape():
    steps = repeated("r{t} = select x, 0, {t}", "h{n} = cat [h{t}, r{t}]")
    return steps, np.concatenate([H, X.ravel()])


@pytest.mark.parametrize("case", [uneven_rows, values_of_their_own, growing_shape])
def test_a_repeat_that_cannot_be_a_loop_is_translated_as_it_stands(tmp_path, case):
    steps, expected = case()
    source = write_graph(tmp_path, graph({"x": f"f32[{TRIPS}, 4]", "h0": "f32[4]"}, *steps, outputs=f"h{TRIPS}"))
    done = fxc("compile", source, *CAP, "--emit", "ir", "-o", "-", "--dump-after", "cap-loops")
    assert "rolled up" in done.stderr and "loop" not in done.stdout
    Model.compile(source, CAP).check([{"x": X, "h0": H}], [expected.astype(np.float64)])


def test_the_writes_and_prints_of_a_repeat_that_was_given_up_happen_once(tmp_path, device):
    step = ["add_ count, 1", {"target": "print", "args": ['"{}"', "count"]}, "h{n} = cat [h{t}, x]"]
    steps = [s if isinstance(s, dict) else s.format(t=t, n=t + 1) for t in range(TRIPS) for s in step]
    inputs = {"x": X[0], "h0": H, "count": np.array(0)}
    source = write_graph(tmp_path, graph(types_of(inputs), *steps, outputs=f"h{TRIPS}"))
    done = fxc("compile", source, *CAP, "--emit", "ir", "-o", "-", "--dump-after", "cap-loops")
    assert "rolled up" in done.stderr and "loop" not in done.stdout
    model = Model.compile(source, CAP, [device])
    assert re.findall(r"\d+", model.printed([inputs], device)) == [str(t + 1) for t in range(TRIPS)]
    model.check([inputs], [{"output_0": np.concatenate([H, *[X[0]] * TRIPS]), "count": np.array(TRIPS)}])
