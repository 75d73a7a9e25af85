"""The CPU benchmark's models and a language model, in fxc, eager and Inductor with CUDA graphs. Each contender is a
case, so that one that hangs costs only its own figure. Weights are random, from the same seed in each."""

import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest import SkipTest

import fxc

from gpu_bundle.setting import Cases, Record, Setting

_DTYPES = {"bf16": "bfloat16", "f32": "float32"}
_CONTENDERS = ("fxc", "eager", "inductor")
_F32_ERROR = 1e-3


def _contender(
    name: str, module: Any, example: tuple[Any, ...], setting: Setting, freezing: bool, **export: Any
) -> Any:
    import torch

    if name == "eager":
        return module
    if name == "inductor":
        if setting.eager != "cuda":
            raise SkipTest("Inductor's CUDA graphs need tensors on a GPU")
        torch.compiler.reset()
        options = {"triton.cudagraphs": True, "freezing": freezing}
        return torch.compile(module, dynamic=False, options=options)
    with tempfile.TemporaryDirectory() as scratch:
        archive = fxc.export(module, example, Path(scratch, "model.pt2"), **export)
        return fxc.load(
            fxc.compile(archive, archive.with_suffix(".so"), target="cuda", arch=setting.architecture), "cuda"
        )


def _judged(got: Any, eager: Any, in_f32: Any) -> Record:
    """The relative error from eager in f32 may be twice that of eager in the model's own type."""
    error, theirs = (float((x.double() - in_f32.double()).norm() / in_f32.double().norm()) for x in (got, eager))
    allowed = _F32_ERROR + 2 * theirs
    return {"error": error, "problems": [] if error <= allowed else [f"an error of {error:.1e}, above {allowed:.1e}"]}


def _model(make: Callable[[], Any], dtype_name: str, contender: str, setting: Setting) -> Record:
    import torch

    from gpu_bundle.peers import time_calls

    def placed(tensors: tuple[Any, ...], dtype: Any) -> tuple[Any, ...]:
        return tuple(x.to(setting.eager, dtype if x.is_floating_point() else x.dtype) for x in tensors)

    torch.manual_seed(0)
    workload, dtype = make(), getattr(torch, dtype_name)
    module, inputs = (
        workload.module.eval().requires_grad_(False).to(setting.eager, dtype),
        placed(workload.timed, dtype),
    )
    expected = module(*inputs), copy.deepcopy(module).float()(*placed(inputs, torch.float32))
    free = [dict.fromkeys(workload.free, torch.export.Dim.DYNAMIC) for _ in inputs] if workload.free else None
    start = time.perf_counter()
    run = _contender(contender, module, placed(workload.example or inputs, dtype), setting, True, dynamic_shapes=free)
    record = _judged(run(*inputs), *expected) | {"first_call_s": time.perf_counter() - start}
    return (
        record if record["problems"] else record | {"call_us": time_calls(run, [list(inputs)], setting.effort, False)}
    )


def _generation(dtype_name: str, contender: str, setting: Setting) -> Record:
    import torch

    from gpu_bundle.decoder import Decoder
    from gpu_bundle.peers import time_calls

    torch.manual_seed(0)
    module, prompt, steps = (Decoder(96, 192, 2, 32), 5, 2) if setting.quick else (Decoder(), 256, 32)
    module.eval().requires_grad_(False).to(setting.eager, getattr(torch, dtype_name))
    text = torch.randint(module.embedding.num_embeddings, [prompt + steps]).to(setting.eager)
    spans = [slice(prompt), *(slice(k, k + 1) for k in range(prompt, prompt + steps))]
    first, *later = [[text[span].clone(), torch.arange(len(text))[span].to(setting.eager)] for span in spans]

    def read(decoder: Any) -> Any:
        return torch.stack([decoder(*call).clone() for call in (first, *later)])

    expected = read(copy.deepcopy(module)), read(copy.deepcopy(module).float())
    start = time.perf_counter()
    free = {"tokens": [0], "positions": [0]}
    run = _contender(contender, module, tuple(first), setting, freezing=False, free=free)  # it writes its cache
    record = _judged(read(run), *expected) | {"first_call_s": time.perf_counter() - start}

    def generate(token: Any) -> None:
        for _, position in later:
            torch.compiler.cudagraph_mark_step_begin()
            token = run(token, position).argmax()[None]

    if not record["problems"]:
        record["prompt_us"] = time_calls(run, [first], setting.effort, False)
        record["token_us"] = time_calls(generate, [later[0][:1]], setting.effort, False) / steps
    return record


def _start(setting: Setting) -> None:
    setting.start_torch()
    import torch

    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True


def models(setting: Setting) -> Cases:
    _start(setting)
    from bench.cpu.workloads import WORKLOADS

    return {
        f"{name}.{dtype}.{contender}": partial(_model, WORKLOADS[name], _DTYPES[dtype], contender, setting)
        for dtype, name, contender in product(_DTYPES, WORKLOADS, _CONTENDERS)
    }


def generation(setting: Setting) -> Cases:
    _start(setting)
    return {
        f"{dtype}.{contender}": partial(_generation, _DTYPES[dtype], contender, setting)
        for dtype, contender in product(_DTYPES, _CONTENDERS)
    }
