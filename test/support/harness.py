"""What the end-to-end tests share: the fxc command, random tensors, and compiled models.

    def test_relu(compile_graph):
        model = compile_graph(TEXT, weights={"w": w})
        model.check([{"x": x}, {"x": y}], lambda x: np.maximum(x @ w, 0))

compiles once, and compares with NumPy on the CPU and on the simulated GPU, in normal and in checking mode.
"""

import json
import os
import subprocess
import sys
import textwrap
import unittest
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from arrays import BFLOAT16, TYPES, cast, load_tensors, save_tensors, wide

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FXC_BUILD", ROOT / "build")).resolve()
FXC = BUILD / "fxc"
RUNTIME = BUILD / "objects" / "runtime.o"  # spares a test of a stub the seconds that its fxc_runtime takes to compile
# The folder of a libcuda.so.1 that takes the simulator's place. The GPU bundle sets it.
DRIVER = os.environ.get("TEST_CUDA_DRIVER")
SIMULATOR = Path(DRIVER or BUILD / "ptxsim")
TEST_CACHES = BUILD / "test-caches"
SANITIZED = FXC.exists() and b"libasan.so" in FXC.read_bytes()  # a linked-in LLVM holds the names of its functions
PYTHON_PATH = ":".join(str(ROOT / folder) for folder in ("test/support", "test/tools", "runtime/python"))
DEVICES = ("cpu", "cuda")
# Checking mode finds mistakes of kernels, which are the same in a sanitised build, where each run costs more.
CHECKING_MODES = (False,) if SANITIZED else (False, True)
TIME_LIMIT_S = 300

# ---- The command ----


def _require_simulator():
    if DRIVER:
        raise unittest.SkipTest("the rest of the test needs the simulator")


def environment(**extra):
    """For a child process: the simulator as the GPU, none of the user's settings for fxc or Make, a cache in the
    build folder, and a sanitizer's report as exit status 3, since its usual 1 would pass for a refusal."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("FXC_", "MAKE", "MFLAGS"))}
    if "FXC_LIBDEVICE" in os.environ:  # a part of the machine, and no setting
        variables["FXC_LIBDEVICE"] = os.environ["FXC_LIBDEVICE"]
    if any(name.startswith("PTXSIM_") and name not in ("PTXSIM_SEED", "PTXSIM_REPORT") for name in variables | extra):
        _require_simulator()
    variables.update(
        XDG_CACHE_HOME=str(TEST_CACHES),
        LD_LIBRARY_PATH=os.environ.get("LD_LIBRARY_PATH", DRIVER) if DRIVER else str(SIMULATOR),
        FXC_CPU="native",  # one level compiles three times as fast; test_cpu_levels.py has the others
        ASAN_OPTIONS="exitcode=3:allocator_may_return_null=1:malloc_context_size=6",
        UBSAN_OPTIONS="exitcode=3:print_stacktrace=1",
    )
    return variables | {name: str(value) for name, value in extra.items()}


def execute(*words, status=0, env=None, **options):
    """Runs a program and asserts its exit status, unless `status` is None. `env` adds variables."""
    words = [str(word) for word in words]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "timeout": TIME_LIMIT_S} | options
    done = subprocess.run(words, env=environment(**(env or {})), text=True, errors="replace", **options)
    assert status in (None, done.returncode), f"{' '.join(words)}\nexited {done.returncode}:\n{done.stderr}"
    if "PTXSIM_REPORT" in (env or {}):  # only now, since the program's own checks hold on any driver
        _require_simulator()
    return done


def fxc(*words, **options):
    return execute(FXC, *words, **options)


def python_that_loads_libraries(*words, env=None, **options):
    """Runs Python, with ASan loaded first if the libraries need that."""
    if SANITIZED:
        sanitizer = execute("cc", "-print-file-name=libasan.so").stdout.strip()
        env = {"LD_PRELOAD": sanitizer, "ASAN_OPTIONS": "detect_leaks=0:exitcode=3"} | (env or {})
    return execute(sys.executable, *words, env=env, **options)


# ---- Tensors ----


def random_tensor(*shape, dtype=np.float32, seed=0):
    """Normally distributed, and the same for the same shape and seed."""
    return cast(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def random_tensors(dtype, shapes):
    """A tensor for each name, each with another seed. `dtype` is as in a .graph file."""
    return {name: random_tensor(*shape, dtype=TYPES[dtype], seed=k) for k, (name, shape) in enumerate(shapes.items())}


def assert_close(got, expected, rtol=1e-4, atol=1e-5, label=""):
    """Shapes must be equal, and so must types, except that a float result may have an f64 reference. A 16-bit float
    may also be two units in the last place away."""
    expected = np.asarray(expected)
    is_float = got.dtype.kind == "f" or got.dtype == BFLOAT16
    assert got.shape == expected.shape, f"{label}: shape {got.shape}, expected {expected.shape}"
    assert got.dtype == expected.dtype or (is_float and expected.dtype == np.float64), (
        f"{label}: type {got.dtype}, expected {expected.dtype}"
    )
    if got.dtype.kind == "c":
        np.testing.assert_allclose(got, expected, rtol, atol, err_msg=label)
        return
    if not is_float:
        np.testing.assert_array_equal(got, expected, err_msg=label)
        return
    rtol = max(rtol, {BFLOAT16: 2**-6, np.dtype(np.float16): 2**-9}.get(got.dtype, 0))
    np.testing.assert_allclose(*wide(got, expected), rtol, atol, err_msg=label)


# ---- Models ----


def write_graph(folder, text, weights=None):
    """Writes model.graph, and `weights` as weights.safetensors. The text may leave out its `fxc_graph` and
    `weights_file` lines."""
    folder.mkdir(parents=True, exist_ok=True)
    text = textwrap.dedent(text).lstrip("\n")
    if weights:
        save_tensors(folder / "weights.safetensors", weights)
        if "weights_file:" not in text:
            text = text.rstrip("\n") + "\nweights_file: weights.safetensors\n"
    (folder / "model.graph").write_text(text if "fxc_graph:" in text else "fxc_graph: 1\n" + text)
    return folder / "model.graph"


def _named_results(results):
    if isinstance(results, dict):
        return results
    results = results if isinstance(results, tuple | list) else [results]
    return {f"output_{k}": result for k, result in enumerate(results) if result is not None}


@dataclass
class Model:
    source: Path
    library: Path
    devices: tuple

    @classmethod
    def compile(cls, source, flags=(), devices=DEVICES):
        library = source.with_suffix(".so")
        fxc("compile", source, "-o", library, "--target", ",".join(devices), *flags)
        return cls(source, library, tuple(devices))

    def _run(self, input_sets, device, checking, flags, status):
        folder, words = self.library.parent, ["--device", device, *["--checking"] * checking, *flags]
        outputs = [folder / f"out_{k}.safetensors" for k in range(len(input_sets))]
        for k, (inputs, output) in enumerate(zip(input_sets, outputs, strict=True)):
            output.unlink(missing_ok=True)
            words += ["--input", save_tensors(folder / f"in_{k}.safetensors", inputs), "--output", output]
        return fxc("run", self.library, *words, status=status), outputs

    def run(self, input_sets, device="cpu", checking=False, flags=()):
        """Runs the sets, each a dict of arrays, in order on one instance. Returns a dict of results for each."""
        return [load_tensors(path) for path in self._run(input_sets, device, checking, flags, 0)[1]]

    def printed(self, input_sets, device="cpu"):
        return self._run(input_sets, device, False, (), 0)[0].stdout

    def refusal(self, inputs, device="cpu", checking=False):
        """The message of a run that must end with status 1."""
        return self._run([inputs], device, checking, (), 1)[0].stderr

    def check(self, input_sets, expected, rtol=1e-4, atol=1e-5, flags=()):
        """`expected` is a list with the results of each set, or a function that gives them, which is called once for
        each set with copies of its inputs by keyword. Results are an array, a tuple, or a dict by name."""
        if callable(expected):
            expected = [expected(**{name: np.array(a) for name, a in inputs.items()}) for inputs in input_sets]
        for device in self.devices:
            for checking in CHECKING_MODES:
                runs = zip(self.run(input_sets, device, checking, flags), expected, strict=True)
                for k, (got, results) in enumerate(runs):
                    label = f"run {k} on {device}{' in checking mode' * checking}"
                    results = _named_results(results)
                    assert got.keys() == results.keys(), f"{label}: results {list(got)}, expected {list(results)}"
                    for name, result in results.items():
                        assert_close(got[name], result, rtol, atol, f"{label}, {name}")

    def describe(self, device=None):
        """The library's JSON description, or that of its first variant for a device."""
        description = json.loads(fxc("inspect", self.library, "--json").stdout)
        return next(v for v in description["variants"] if v["device"] == device) if device else description

    def emit(self, form, *flags):
        """The text of `--emit ptx`, `llvm` or `ir`."""
        return fxc("compile", self.source, "--emit", form, "-o", "-", *flags).stdout
