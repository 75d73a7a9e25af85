"""Past a few hundred distinct tiny kernels, the CPU's are compiled without LLVM's optimiser."""

import re

import numpy as np
from graphs import graph
from harness import fxc, random_tensor
from references import softmax

STEPS = 140


def test_only_tiny_kernels_past_the_first_hundreds_are_cold_and_they_are_right(compile_graph):
    steps = []
    for k in range(STEPS):
        steps += [f"p{k} = mm v{k}, w", f"s{k} = mul p{k}, {1 + k / STEPS}", f"t{k} = tanh s{k}"]
        steps += [f"c{k} = softmax t{k}, 0", f"d{k} = mul c{k}, {(k + 1) / 2000}", f"v{k + 1} = sub v{k}, d{k}"]
    steps += [f"wide = mm v{STEPS}, large", "y = softmax wide, 1"]
    inputs = {"v0": "f32[n, 5]", "w": "f32[5, 5]", "large": "f32[5, 4000]"}
    text = graph(inputs, *steps, symbols={"n": {"max": 19, "typical": 13}})
    flags = ["--cpu", "native"]
    model = compile_graph(text, flags=flags, devices=["cpu"])

    def expected(v0, w, large):
        for k in range(STEPS):
            t = np.tanh(v0 @ w * (1 + k / STEPS))
            v0 = v0 - softmax(t.T).T * (k + 1) / 2000
        return softmax(v0 @ large)

    shared = {"w": random_tensor(5, 5, seed=1) / 4, "large": random_tensor(5, 4000)}
    model.check([{"v0": random_tensor(n, 5), **shared} for n in (1, 13, 19)], expected, rtol=1e-3)
    dump = fxc("compile", model.source, "--emit", "llvm", "-o", "-", "--dump-after", "kernel-ir", *flags).stderr
    for device, is_last_tiny_cold in [("cpu", True), ("cuda", False)]:
        cold = [", cold" in line for line in re.findall(rf"^function {device}_.*", dump, re.MULTILINE)]
        assert not any(cold[:256]) and not cold[-1]
        assert any(cold) == is_last_tiny_cold
