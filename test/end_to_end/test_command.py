"""The fxc command: its options, and each subcommand on good input."""

import os
import re

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from harness import FXC, Model, assert_close, execute, fxc, random_tensor, write_graph

COMMANDS = ["compile", "convert", "run", "check", "bench", "tune", "inspect", "ops"]
LINEAR = """
    symbols:
      batch: {min: 1, max: 64, typical: 8}
    inputs:
      x: f32[batch, 6]
    weights:
      w: f32[6, 4]
    nodes:
      - {name: product, target: aten.mm, args: [x, w]}
      - {name: shifted, target: aten.add, args: [product, 1]}
      - {name: y, target: aten.relu, args: [shifted]}
    outputs: [y]
"""
ACCUMULATE = """
    inputs:
      x: f32[3]
      count: i64[2]
    weights:
      total: f32[3]
    nodes:
      - {name: updated, target: aten.add_, args: [total, x]}
      - {name: counted, target: aten.add_, args: [count, 1]}
      - {name: out, target: aten.mul, args: [total, 2]}
    outputs: [out]
"""
W = random_tensor(6, 4)
X = random_tensor(5, 6)
Y = np.maximum(X @ W + 1, 0)


@pytest.fixture(scope="module")
def linear(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("linear"), LINEAR, {"w": W}))


@pytest.fixture(scope="module")
def accumulate(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("state"), ACCUMULATE, {"total": np.ones(3, np.float32)}))


@pytest.fixture
def given(tmp_path):
    return save_tensors(tmp_path / "in.safetensors", {"x": X})


# ---- Options ----


def test_version_is_that_of_the_python_package():
    import fxc as package

    assert fxc("--version").stdout == f"fxc {package.__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert f"\n  {command} " in fxc("--help").stdout
    text = fxc(command, "--help").stdout
    assert text.startswith(f"usage: fxc {command} ")
    assert fxc("help", command).stdout == text
    assert max(map(len, text.splitlines())) <= 100


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_names_every_option(command, request):
    manual = (request.config.rootpath.parent / "docs" / "reference" / "command.md").read_text()
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", fxc(command, "--help").stdout, re.MULTILINE)
    assert [flag for flag in flags if flag not in manual] == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "a command is needed"),
        ("compiel m", "did you mean 'compile'?"),
        ("compile -o x", "needs a MODEL"),
        ("compile m", "needs -o"),
        ("compile m n -o x", "got 'm' and 'n'"),
        ("compile m -o", "-o needs a value"),
        ("compile m -o --no-fuse", "-o needs a value"),
        ("compile m -o x --taget cpu", "did you mean '--target'?"),
        ("compile m -o x -target cpu", "did you mean '--target'?"),
        ("compile m -o x --target cpu,cdua", "did you mean 'cuda'?"),
        ("compile m -o x --target=", "one of cuda, cpu"),
        ("compile m -o x --emit exe", "one of so, ptx, stub, llvm, ir"),
        ("compile m -o x --device cpu", "belongs to: run, check, bench"),
        ("compile m -o x -j two", "whole number"),
        ("compile m -o x -j-1", "whole number"),
        ("compile m -o x --no-fuse=maybe", "1 or 0"),
        ("compile m -o x --arch sm_1", "sm_1"),
        ("compile m -o x --cpu z80", "z80"),
        ("compile m -o x --size batch", "batch"),
        ("compile m -o -", "needs a path"),
        ("compile m -o - --emit ptx --target cpu", "needs cuda"),
        ("compile m -o - --emit ptx --arch sm_80,sm_90", "one --arch"),
        ("run m", "--output"),
        ("run m -i a -i b -o c", "each --input needs one --output"),
        ("check m -i a -e b --rtol nan", "a number"),
        ("bench m -i a --size n=1", "cannot go with --input"),
    ],
)
def test_wrong_usage(line, message, tmp_path):
    done = fxc(*line.split(), status=2, cwd=tmp_path)
    assert message in done.stderr
    assert "--help" in done.stderr
    assert not done.stdout and not os.listdir(tmp_path)


def test_a_variable_sets_an_option_and_a_flag_overrides_it(linear, tmp_path):
    def variants(*flags):
        fxc("compile", linear.source, "-o", tmp_path / "m.so", *flags, env={"FXC_TARGET": "cuda"})
        return [variant["device"] for variant in Model(None, tmp_path / "m.so", ()).describe()["variants"]]

    assert variants() == ["cuda"]
    assert variants("--target=cpu") == ["cpu"]
    assert "FXC_JOBS" in fxc("compile", linear.source, "-o", "x", env={"FXC_JOBS": "many"}, status=2).stderr


# ---- compile and convert ----


def test_both_targets_by_default(linear):
    linear.check([{"x": X}, {"x": X[:1]}], [Y, Y[:1]])


def test_variants_are_listed_once_and_best_first(compile_graph):
    model = compile_graph(LINEAR, {"w": W}, ["--arch", "sm_80,sm_90,sm_80", "--cpu", "native", "--cpu", "native"])
    variants = model.describe()["variants"]
    assert [variant["name"] for variant in variants[:2]] == ["sm_90", "sm_80"]
    assert [variant["device"] for variant in variants[2:]] == ["cpu"]
    model.check([{"x": X}], [Y])


@pytest.mark.parametrize(("form", "word"), [("ir", "matmul"), ("llvm", "define "), ("ptx", ".target sm_80")])
def test_text_forms(linear, form, word, tmp_path):
    text = linear.emit(form)
    assert word in text
    fxc("compile", linear.source, "--emit", form, "-o", tmp_path / "text")
    assert (tmp_path / "text").read_text() == text
    assert os.listdir(tmp_path) == ["text"]


def test_dumps_and_timings_go_to_standard_error(linear):
    flags = ["--emit", "ptx", "-o", "-", "--dump-after", "decompose,schedule", "--time-passes", "--no-cache"]
    done = fxc("compile", linear.source, *flags)
    assert done.stdout == linear.emit("ptx")
    assert re.findall(r"^// after (.*)", done.stderr, re.MULTILINE) == ["decompose", "schedule for sm_80"]
    timed = [line.split()[0] for line in re.findall(r"^ *[\d.]+ ms  (.*)", done.stderr, re.MULTILINE)]
    required = ["read", "decompose", "layout", "partition", "schedule", "plan-memory", "llvm", "link", "total"]
    assert [name for name in timed if name in required] == required


def test_no_fuse_gives_more_kernels_and_the_same_answer(linear, compile_graph):
    model = compile_graph(LINEAR, {"w": W}, ["--no-fuse"])
    assert model.describe("cpu")["launches"] > linear.describe("cpu")["launches"]
    model.check([{"x": X}], [Y])


def test_the_library_does_not_depend_on_the_job_count(linear, tmp_path):
    fxc("compile", linear.source, "-o", tmp_path / "model.so", "-j3")
    first = (tmp_path / "model.so").read_bytes()
    fxc("compile", linear.source, "-o", tmp_path / "model.so", "-j", "1")
    assert (tmp_path / "model.so").read_bytes() == first


@pytest.mark.parametrize("size", ["batch=5", "x.0=2:4:5"])
def test_size_narrows_what_a_library_takes(compile_graph, size):
    model = compile_graph(LINEAR, {"w": W}, ["--size", size], ["cpu"])
    model.check([{"x": X}], [Y])
    assert "6" in model.refusal({"x": random_tensor(6, 6)})


def test_external_weights_can_be_moved(compile_graph):
    model = compile_graph(LINEAR, {"w": W}, ["--weights", "external"])
    model.check([{"x": X}], [Y])
    moved = model.library.with_suffix(".weights").rename(model.library.with_name("elsewhere"))
    assert "model.weights" in model.refusal({"x": X})
    model.check([{"x": X}], [Y], flags=["--weights", moved])


def test_convert_keeps_the_model(linear, tmp_path):
    fxc("convert", linear.source, "-o", tmp_path / "copy.graph")
    assert sorted(os.listdir(tmp_path)) == ["copy.graph", "copy.graph.safetensors"]
    Model.compile(tmp_path / "copy.graph").check([{"x": X}], [Y])


# ---- run ----


def test_a_bare_name_is_a_file_in_the_current_folder(linear, given, tmp_path):
    fxc("run", "model.so", "--input", given, "--output", tmp_path / "out", cwd=linear.library.parent)
    assert_close(load_tensors(tmp_path / "out")["output_0"], Y)


def test_state_carries_over_and_a_mutated_input_comes_back(accumulate):
    inputs = {"count": np.array([4, 7]), "x": np.array([1, 2, 3], np.float32)}
    expected = [{"output_0": 2 * (1 + runs * inputs["x"]), "count": np.array([5, 8])} for runs in (1, 2)]
    accumulate.check([inputs, inputs], expected, flags=["--threads", "2"])


def test_a_model_without_inputs_needs_no_input_file(compile_graph, tmp_path):
    model = compile_graph("nodes:\n  - {name: steps, target: aten.arange, args: [4]}\noutputs: [steps]\n")
    fxc("run", model.library, "--output", tmp_path / "out")
    assert load_tensors(tmp_path / "out")["output_0"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("built", "asked"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_an_explicit_device_never_falls_back(compile_graph, built, asked):
    model = compile_graph(LINEAR, {"w": W}, devices=[built])
    assert asked in model.refusal({"x": X}, asked).lower()
    assert_close(model.run([{"x": X}], "auto")[0]["output_0"], Y)


# ---- check ----


def check(model, given, expected, *flags, status):
    path = save_tensors(given.with_name("expected"), expected)
    done = fxc("check", model.library, "--input", given, "--expected", path, *flags, status=status)
    return done.stdout + done.stderr


def test_check_accepts_the_right_answer(linear, given, device):
    assert "output_0 matches: f32[5, 4]" in check(linear, given, {"output_0": Y}, "--device", device, status=0)


def test_check_reports_the_worst_element_and_takes_tolerances(linear, given):
    wrong = Y.copy()
    wrong[0, 1] += 0.01
    wrong[3, 2] += 0.5
    assert "differs in 2 of 20 elements, most at [3, 2]" in check(linear, given, {"output_0": wrong}, status=1)
    assert "differs in 1 of 20" in check(linear, given, {"output_0": wrong}, "--atol", "0.1", status=1)
    assert "largest error 0.5" in check(linear, given, {"output_0": wrong}, "--atol", "0.6", status=0)
    check(linear, given, {"output_0": Y * np.float32(1.01)}, "--rtol", "0.02", status=0)


@pytest.mark.parametrize(
    ("expected", "message"),
    [
        ({"output_0": Y[:2]}, "is f32[5, 4], expected f32[2, 4]"),
        ({"output_0": Y.astype(np.float64)}, "expected f64[5, 4]"),
        ({"output_0": np.full_like(Y, np.nan)}, "expected nan"),
        ({"output_0": np.full_like(Y, np.inf)}, "expected inf"),
        ({"logits": Y}, "no result 'logits'"),
        ({}, "no tensor"),
    ],
)
def test_no_tolerance_excuses(linear, given, expected, message):
    assert message in check(linear, given, expected, "--atol", "1e30", "--rtol", "1", status=1)


def test_check_compares_integers_exactly(accumulate, tmp_path):
    given = save_tensors(tmp_path / "in", {"x": np.zeros(3, np.float32), "count": np.array([0, 2**60])})
    message = check(accumulate, given, {"count": np.array([1, 2**60])}, "--atol", "5", status=1)
    assert f"most at [1]: got {2**60 + 1}, expected {2**60}" in message
    assert "output_0 is not in the file" in message


# ---- bench and inspect ----


def test_bench_on_given_and_generated_inputs(linear, given, device):
    def bench(*flags):
        return fxc("bench", linear.library, "--device", device, "--runs", "5", *flags).stdout

    assert "x: f32[5, 6]" in bench("--input", given)
    assert "x: f32[3, 6]" in bench("--size", "x.0=3")
    text = bench()
    assert "x: f32[8, 6]" in text
    figures = re.search(
        r"median (\S+) ms over 5 runs \(fastest (\S+), middle half (\S+) to (\S+), slowest (\S+)\)", text
    )
    median, fastest, low, high, slowest = map(float, figures.groups())
    assert 0 <= fastest <= low <= median <= high <= slowest


def test_bench_follows_derived_sizes(compile_graph):
    text = """
        inputs:
          a: f32[n]
          b: f32[2*n]
        nodes:
          - {name: joined, target: aten.cat, args: [[a, b]]}
        outputs: [joined]
    """
    library = compile_graph(text, devices=["cpu"]).library
    assert "a: f32[7]\n  b: f32[14]" in fxc("bench", library, "--size", "n=7", "--seconds", "0").stdout
    assert "a.0 (n)" in fxc("bench", library, "--size", "m=7", status=2).stderr


def test_inspect(linear, accumulate):
    text = fxc("inspect", linear.library).stdout
    for line in ["x: f32[batch, 6]", "output_0: f32[batch, 4]", "1 <= batch <= 64, typically 8", "state: none"]:
        assert line + "\n" in text
    assert "variant sm_80 (cuda)" in text and "waits: no" in text and "embedded weights" in text
    assert re.search(r"^    \w+ \(\w+\): .*product", text, re.MULTILINE)
    text = fxc("inspect", accumulate.library).stdout
    assert "count: i64[2] (mutated)\n" in text and "state:\n  total: f32[3]\n" in text


def test_the_command_works_from_any_folder(linear, tmp_path):
    (tmp_path / "fxc").symlink_to(FXC)
    execute("./fxc", "compile", "-o", "m.so", "--", linear.source, cwd=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["fxc", "m.h", "m.so"]
