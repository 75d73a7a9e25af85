"""A compiled model together with its programs as text, for tests that a form is really used."""

import re

from harness import DEVICES, Model, fxc, write_graph


def compile_with_dumps(folder, text, weights=None, flags=(), devices=DEVICES, after="plan-memory"):
    """The model, and by device the dump after one of a variant's passes."""
    source = write_graph(folder, text, weights)
    model = Model(source, source.with_suffix(".so"), tuple(devices))
    words = ["-o", model.library, "--target", ",".join(devices), "--dump-after", after, *flags]
    _, *parts = re.split(rf"^// after {after} for (.*)\n", fxc("compile", source, *words).stderr, flags=re.MULTILINE)
    names = ["cuda" if variant.startswith("sm_") else "cpu" for variant in parts[::2]]
    assert sorted(names) == sorted(devices)
    return model, dict(zip(names, parts[1::2], strict=True))


def kernels(program):
    """The text of each kernel that a run has outside loops and branches."""
    return re.findall(r"^  \w+ \(.*\n(?:    .*\n)+", program.partition("\nrun:\n")[2], re.MULTILINE)


def tile_kernels(program):
    return [kernel for kernel in kernels(program) if " = matmul " in kernel]
