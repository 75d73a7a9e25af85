"""The small workloads as modules that live on the GPU, through fxc.export, fxc.load and torch.compile. They need no
package but PyTorch."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import fxc

from gpu_bundle.cases import small_workloads
from gpu_bundle.graph import Workload
from gpu_bundle.reference import difference, evaluate
from gpu_bundle.setting import Cases, Record, Setting

Results = Iterator[tuple[str, Any]]  # how the model was called, and what it returned


def _exported(module: Any, inputs: list[Any], setting: Setting) -> Results:
    import torch

    with tempfile.TemporaryDirectory() as scratch:
        archive = fxc.export(module, tuple(inputs), Path(scratch, "model.pt2"))
        library = fxc.compile(archive, archive.with_suffix(".so"), target="cuda", arch=setting.architecture)
        with fxc.load(library, "cuda") as model:
            yield "a call", model(*inputs)
            yield "strided inputs", model(*(torch.stack([x, x], -1)[..., 0] for x in inputs))
            if setting.eager != "cuda":
                return
            side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                yield "another stream", model(*(x.clone() for x in inputs))
            if model.describe()["variants"][0]["waits"]:
                return
            with torch.cuda.graph(graph):
                results = model(*inputs)
            graph.replay()
            yield "a replayed CUDA graph", results


def _compiled(module: Any, inputs: list[Any], _setting: Setting) -> Results:
    import torch
    from fxc._torch.backend import backend

    torch.compiler.reset()
    compiled = torch.compile(module, backend=backend, fullgraph=True, options={"allow_eager": False})
    yield "the first call", compiled(*inputs)
    yield "a call at new addresses", compiled(*(x.clone() for x in inputs))


def _check(workload: Workload, way: Any, setting: Setting) -> Record:
    from torch.utils._pytree import tree_leaves

    from gpu_bundle.peers import build_module, from_torch, to_torch

    given = workload.generate(workload.inputs)
    expected = evaluate(workload, given | workload.generate(workload.weights))
    inputs, problems = [to_torch(tensor, setting.eager) for tensor in given.values()], []
    for label, results in way(build_module(workload, setting.eager), inputs, setting):
        if strays := {result.device.type for result in tree_leaves(results)} - {setting.eager}:
            problems.append(f"{label}: a result is on {strays.pop()}")
        if problem := difference(workload, from_torch(results), expected):
            problems.append(f"{label}: {problem}")
    return {"problems": problems}


def package(setting: Setting) -> Cases:
    """Leaves out the workloads with random numbers, control flow or state."""
    setting.start_torch()
    plain = [w for w in small_workloads() if not w.is_random and not any(node.nested for node in w.nodes)]
    return {
        f"{workload.name}.{name}": partial(_check, replace(workload, tf32=False), way, setting)
        for workload in plain
        if workload.calls == 1 and not any(node.target.endswith("_") for node in workload.nodes)
        for name, way in {"export": _exported, "compile": _compiled}.items()
    }
