"""Negations that ptxas gets wrong. The simulator refuses the plain forms, so a run on it shows that they are gone."""

import re

import numpy as np
import pytest
from graphs import graph
from harness import execute

NEGATIONS = {
    "neg x": lambda x: -x,
    "rsub x, 0": lambda x: -x,
    "mul x, -1": lambda x: -x,
    "div x, -1; rounding_mode: trunc": lambda x: -x,
    "abs x": abs,
}


def extremes(dtype, *shape):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype)
    x[::5, 1] = limits.min
    return x


@pytest.mark.parametrize("bits", [8, 16, 32])
def test_a_negation_keeps_its_sign_and_wraps(compile_graph, bits):
    nodes, outputs = [], []
    for k, call in enumerate(NEGATIONS):
        nodes += [f"n{k} = {call}", f"least{k} = amin n{k}, [1]", f"most{k} = amax n{k}, [1]"]
        nodes += [f"wide{k} = _to_copy n{k}; dtype: i64", f"below{k} = lt n{k}, 0"]
        outputs += [f"{name}{k}" for name in ("least", "most", "wide", "below")]
    model = compile_graph(graph({"x": f"i{bits}[40, 3]"}, *nodes, outputs=outputs))
    x = extremes(f"int{bits}", 40, 3)
    negated = [function(x) for function in NEGATIONS.values()]
    model.check([{"x": x}], [[y for n in negated for y in (n.min(1), n.max(1), n.astype(np.int64), n < 0)]])
    assert not re.search(r"neg\.s(16|32)|(abs|sub)\.s16", model.emit("ptx", "--target", "cuda"))


@pytest.mark.needs_ptxas
@pytest.mark.parametrize("bits", [16, 32])
@pytest.mark.parametrize("op", ["sub", "mul"])
def test_ptxas_cannot_fold_what_may_be_a_negation_into_a_chain(compile_cuda, tmp_path, op, bits):
    """In an unrolled loop, `i - x` or `i * x` may become -x. A copy that ptxas saw through would leave no trace."""
    inputs = {name: f"i{bits}[1, 3]" for name in ("i", "x")}
    model = compile_cuda(graph(inputs, f"terms = {op} i, x", "y = amin terms, [1]"))
    i, x = np.array([[-1, 0, 1]], f"int{bits}"), extremes(f"int{bits}", 1, 3)
    model.check([{"i": i, "x": x}], [(i - x if op == "sub" else i * x).min(1)])

    def assemble(ptx):
        (tmp_path / "k.ptx").write_text(ptx)
        execute("ptxas", "-arch=sm_90", tmp_path / "k.ptx", "-o", tmp_path / "k.cubin")
        return (tmp_path / "k.cubin").read_bytes()

    ptx = model.emit("ptx", "--target", "cuda")
    whole, copies = assemble(ptx), list(re.finditer(r"prmt\.b32\s+(%\w+), (%\w+), \2, 0x3254;", ptx))
    assert len(copies) == 3
    for copy in copies:
        assert assemble(ptx[: copy.start()] + copy.expand(r"mov.b32 \1, \2;") + ptx[copy.end() :]) != whole
