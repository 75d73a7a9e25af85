"""The C API from C programs, and the files that make up a compiled model."""

import json
import re
import shlex
import shutil
import sys

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from graphs import graph, node
from harness import ROOT, SANITIZED, SIMULATOR, Model, execute, fxc, write_graph

CLIENTS = ROOT / "test" / "end_to_end" / "clients"
EXAMPLES = ROOT / "docs" / "examples"
SANITIZERS = ["-fsanitize=address,undefined"] if SANITIZED else []
not_sanitized = pytest.mark.skipif(SANITIZED, reason="the sanitizers bring their own allocator and libraries")

COUNTER = """
    symbols:
      rows: {min: 1, max: 256, typical: 64}
    inputs:
      x: f32[rows, 32]
    weights:
      w: f32[32, 32]
      calls: f32[1]
    nodes:
      - {name: first, target: aten.linear, args: [x, w]}
      - {name: hidden, target: aten.relu, args: [first]}
      - {name: second, target: aten.linear, args: [hidden, w]}
      - {name: counted, target: aten.add_, args: [calls, 1]}
      - {name: out, target: aten.add, args: [second, calls]}
    outputs: [out]
"""
TWICE = """
    inputs:
      x: f32[rows, 32]
    weights:
      two: f32[1]
    nodes:
      - {name: out, target: aten.mul, args: [x, two]}
    outputs: [out]
"""
W = np.fromfunction(lambda i, k: (i * k + i) % 7 - 3, (32, 32), dtype=np.float32)
WEIGHTS = {"w": W, "calls": np.zeros(1, np.float32)}
X = np.arange(96, dtype=np.float32).reshape(3, 32) % 4


def first_result(w=W):
    return np.maximum(X @ w.T, 0) @ w.T + 1


def compile_to(output, text=COUNTER, weights=WEIGHTS, flags=(), **options):
    source = write_graph(output.parent / f"{output.stem}_source", text, weights)
    fxc("compile", source, "-o", output, *flags, **options)
    return output


def model_of(library):
    return Model(library, library, ("cpu", "cuda"))


def build_client(folder, name, *words):
    program = folder / name
    flags = [
        "-O1",
        "-D_GNU_SOURCE",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{ROOT}",
        f"-I{ROOT}/runtime/include",
        "-pthread",
    ]
    execute("cc", *flags, *SANITIZERS, CLIENTS / f"{name}.c", *words, "-o", program, cwd=folder)
    return program


def driver_totals(folder, *words, env=None, **options):
    report = folder / "report.jsonl"
    report.unlink(missing_ok=True)
    printed = execute(*words, env={"PTXSIM_REPORT": report} | (env or {}), **options).stdout
    events = [json.loads(line) for line in report.read_text().splitlines()] if report.exists() else []
    return next((event for event in events if event["event"] == "totals"), None), printed


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("counter") / "counter.so")


@pytest.fixture(scope="module")
def host_buffers(counter):
    return build_client(counter.parent, "host_buffers", counter)


# ---- Calls ----


@pytest.mark.parametrize("checking", [0, 1])
@pytest.mark.parametrize("scenario", ["buffers", "state", "fork"])
def test_host_buffers(host_buffers, scenario, device, checking):
    execute(host_buffers, scenario, device, env={"FXC_CHECK": checking})


def test_device_buffers_need_no_allocation_copy_or_wait(counter, tmp_path):
    client = build_client(tmp_path, "device_buffers", counter, SIMULATOR / "libcuda.so.1")
    few, many = (driver_totals(tmp_path, client, repeats)[0] for repeats in (1, 9))
    assert many["launches"] > few["launches"]
    assert many["allocations"] == many["frees"]
    for name in ("allocations", "synchronizations", "host_to_device_bytes", "device_to_host_bytes"):
        assert many[name] == few[name], name


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"PTXSIM_ARCH": 0}, "CUDA_ERROR_NO_DEVICE"),
        ({"PTXSIM_ARCH": 75}, "this GPU is only sm_75"),
        ({"PTXSIM_COMPUTE_MODE": 2}, "the compute mode of GPU 0 prohibits its use"),
        ({"PTXSIM_COMPUTE_MODE": 3}, "CUDA_ERROR_DEVICE_UNAVAILABLE"),
        ({"CUDA_DISABLE_PTX_JIT": 1}, "CUDA_ERROR_JIT_COMPILATION_DISABLED"),
    ],
)
def test_only_auto_falls_back_to_the_cpu(counter, tmp_path, settings, reason):
    run = ("run", counter, "--input", save_tensors(tmp_path / "in", {"x": X}), "--output", tmp_path / "out")
    refused = fxc(*run, "--device", "cuda", env=settings, status=None)
    assert refused.returncode in (1, 3)
    assert reason in refused.stderr
    fxc(*run, "--device", "auto", env=settings)
    np.testing.assert_array_equal(load_tensors(tmp_path / "out")["output_0"], first_result())


def test_a_failed_index_check_is_reported_on_both_devices(compile_graph, device):
    lookup = """
        inputs:
          rows: i64[2]
        weights:
          w: f32[32, 32]
        nodes:
          - {name: out, target: aten.embedding, args: [w, rows]}
        outputs: [out]
    """
    model = compile_graph(lookup, {"w": W}, devices=[device])
    model.check([{"rows": np.array([31, 2])}], [W[[31, 2]]])
    for checking in (False, True):
        assert "index out of range" in model.refusal({"rows": np.array([0, 32])}, device, checking)


@pytest.mark.parametrize("form", ["so", "stub"])
def test_two_models_in_one_program(tmp_path, form):
    files = [
        compile_to(tmp_path / {"so": "counter.so", "stub": "counter.c"}[form], flags=("--emit", form)),
        compile_to(tmp_path / "twice.so", TWICE, {"two": np.float32([2])}),
    ]
    if form == "stub":
        runtime = sorted(tmp_path.glob("fxc_runtime/*.c"))
        files += [*tmp_path.glob("*.kernels.o"), *runtime, "-O0", "-Wno-missing-field-initializers", "-lm", "-ldl"]
    client = build_client(tmp_path, "two_models", "-include", "counter.h", "-include", "twice.h", *files)
    execute(client)
    execute(client, env={"PTXSIM_ARCH": 0})


# ---- Files ----


@not_sanitized
def test_a_library_needs_only_libc_and_exports_only_its_entry(counter):
    needed = re.findall(r"\(NEEDED\).*\[(.*)\]", execute("readelf", "--dynamic", counter).stdout)
    assert {name.split(".")[0] for name in needed} <= {"libc", "libdl", "libpthread"}
    symbols = execute("nm", "--dynamic", "--format=posix", counter).stdout
    assert re.findall(r"^(\S+) [TWDBR]", symbols, re.MULTILINE) == ["fxc_entry", "fxc_entry_counter"]
    assert not re.search(r"^(_?exit|abort|__assert_fail)\b", symbols, re.MULTILINE)
    assert counter.stat().st_size < 200_000


def test_weights_survive_strip(counter, tmp_path):
    execute("strip", counter, "-o", tmp_path / "stripped.so")
    model_of(tmp_path / "stripped.so").check([{"x": X}], [first_result()])


def test_the_folder_does_not_change_the_bytes(counter, tmp_path):
    (tmp_path / "scratch").mkdir()
    again = compile_to(tmp_path / "elsewhere" / "counter.so", env={"TMPDIR": tmp_path / "scratch"})
    assert again.read_bytes() == counter.read_bytes()
    assert again.with_suffix(".h").read_text() == counter.with_suffix(".h").read_text()
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("weights", ["embed", "external"])
def test_plain_cc_builds_a_stub(tmp_path, weights):
    stub = compile_to(tmp_path / "counter.c", flags=("--emit", "stub", "--weights", weights))
    command = re.search(r"^//\s+(cc .*)$", stub.read_text(), re.MULTILINE).group(1)
    assert command.replace("counter", "model") in (ROOT / "docs" / "reference" / "c-api.md").read_text()
    words = [part for word in shlex.split(command) for part in (sorted(tmp_path.glob(word)) if "*" in word else [word])]
    execute(*words, "-O0", cwd=tmp_path)  # the last level wins, and saves the test some seconds
    if weights == "embed":
        (tmp_path / "counter.weights").unlink()
    model_of(tmp_path / "counter.so").check([{"x": X}], [first_result()])


def test_the_c_compiler_reads_no_more_for_more_layers(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(f'#!/bin/sh\nwc -c < model.c > {shlex.quote(str(tmp_path / "bytes"))}\nexec cc "$@"\n')
    compiler.chmod(0o755)

    def source_bytes(layers):
        weights = {f"w{k}": W + k for k in range(layers)}
        steps = [node(f"x{k + 1}", "linear", f"x{k}", f"w{k}") for k in range(layers)]
        source = write_graph(
            tmp_path, graph({"x0": "f32[4, 32]"}, *steps, weights=dict.fromkeys(weights, "f32[32, 32]")), weights
        )
        fxc("compile", source, "-o", tmp_path / "model.so", env={"CC": compiler})
        return int((tmp_path / "bytes").read_text())

    assert source_bytes(300) < source_bytes(3) + 300


def test_external_weights_can_be_swapped(tmp_path):
    external = ("--weights", "external")
    model = model_of(compile_to(tmp_path / "counter.so", flags=external))
    own = tmp_path / "counter.weights"
    np.testing.assert_array_equal(load_tensors(own)["w"], W)
    model.check([{"x": X}], [first_result()])

    tuned = {**WEIGHTS, "w": W.T.copy()}
    model.check([{"x": X}], [first_result(W.T)], flags=("--weights", save_tensors(tmp_path / "checkpoint", tuned)))
    compile_to(tmp_path / "tuned.so", weights=tuned, flags=(*external, "--target", "cpu"))
    shutil.copy(tmp_path / "tuned.weights", own)
    model.check([{"x": X}], [first_result(W.T)])

    compile_to(tmp_path / "twice.so", TWICE, {"two": np.float32([2])}, external)
    shutil.copy(tmp_path / "twice.weights", own)
    assert "do not belong to this model" in model.refusal({"x": X})


def test_the_example(tmp_path, device):
    execute(sys.executable, EXAMPLES / "digits_weights.py", tmp_path / "digits.safetensors")
    assert (tmp_path / "digits.safetensors").read_bytes() == (EXAMPLES / "digits.safetensors").read_bytes()
    fxc("compile", EXAMPLES / "digits.graph", "-o", "digits.so", "--target", device, cwd=tmp_path)
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-I.", *SANITIZERS]
    execute("cc", *flags, EXAMPLES / "digits.c", "./digits.so", "-o", "digits", cwd=tmp_path)
    assert re.findall(r"shows (\d)", execute("./digits", cwd=tmp_path).stdout) == list("2046")
