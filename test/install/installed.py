"""Using an installed fxc as its user would."""

import sys

import numpy as np
from arrays import load_tensors, save_tensors
from harness import BUILD, FXC, ROOT, SANITIZED, assert_close, execute, write_graph

WHEEL = "fxc-{}-py3-none-manylinux_*.whl"
GRAPH = (
    "inputs:\n  x: f32[n]\nweights:\n  w: f32[]\nnodes:\n  - {name: y, target: aten.mul, args: [x, w]}\noutputs: [y]"
)
SCRIPT = """
import importlib.metadata, fxc
(backend,) = importlib.metadata.distribution("fxc").entry_points.select(group="torch_dynamo_backends")
print(fxc.__file__, importlib.metadata.version("fxc"), fxc.__version__, backend.name, backend.value, sep="\\n")
print(fxc.load(fxc.compile("model.graph", "python.so", target="cpu", cpu="native")).inputs[0].name)
"""


def built(pattern):
    """The one file of the build folder that matches, with the release in place of {}."""
    (path,) = BUILD.glob(pattern.format(execute(FXC, "--version").stdout.split()[1]))
    return path


def write_c_op(folder):
    """A graph that triples `x` with an op written in C. Returns the words that compile it, in that folder."""
    write_graph(folder, "inputs:\n  x: f32[n]\nnodes:\n  - {name: y, target: demo.triple, args: [x]}\noutputs: [y]")
    (folder / "triple.c").write_text("float triple(float x) { return 3 * x; }\n")
    (folder / "ops.yaml").write_text("fxc_ops: 1\nops:\n  demo::triple: {elementwise: triple.c}\n")
    return "model.graph", "--ops", "ops.yaml"


def without_checkout():
    """Words that run a command with an empty folder mounted over the checkout, where the system allows that."""
    words = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT]
    return words if execute(*words, "true", status=None).returncode == 0 else []


def check_installation(folder, command, python=sys.executable, packages=""):
    write_graph(folder, GRAPH, {"w": np.float32(3)})
    save_tensors(folder / "in.safetensors", {"x": np.float32([1, 2])})
    hidden = without_checkout()
    settings = {"XDG_CACHE_HOME": folder / "cache", "PYTHONPATH": packages, "PATH": "/usr/bin:/bin"}

    def run(*words):
        return execute(*hidden, *words, cwd=folder, env=settings).stdout

    run(command, "compile", "model.graph", "-o", "model.so", "--cpu", "native")
    run(command, "run", "model.so", "--device", "cpu", "-i", "in.safetensors", "-o", "out.safetensors")
    assert_close(load_tensors(folder / "out.safetensors")["output_0"], np.float32([3, 6]))
    if not SANITIZED:
        location, distribution, package, *rest = run(python, "-c", SCRIPT).splitlines()
        assert not location.startswith(f"{ROOT}/")
        assert distribution == package == run(command, "--version").split()[1]
        assert rest == ["fxc", "fxc._torch.backend:backend", "x"]
