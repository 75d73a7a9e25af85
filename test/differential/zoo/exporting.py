"""Exports architectures into the cache, each in a process of its own."""

import gc
import json
import os
import resource
import signal
import time
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from eager import Comparison
from torch import Tensor, nn

from zoo.networks import Call, CallByPlace, Maker, calibrate

CPU_SECONDS = 60
MEMORY_BYTES = 8 << 30


def _reason(error: BaseException) -> str:
    traceback.print_exception(error, limit=-3)
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def _differ(ones: list[Tensor], others: list[Tensor], by: float) -> bool:
    return any(
        one.shape != other.shape or (one.double() - other.double()).norm() > by * one.double().norm()
        for one, other in zip(ones, others, strict=True)
    )


def _telling_results(call: Call, inputs: list[Tensor]) -> list[Tensor]:
    """Eager's results, unless a comparison with them would show nothing."""
    eager = Comparison(call, [inputs]).eager
    generator = torch.get_rng_state()
    results = eager(inputs)
    if not generator.equal(torch.get_rng_state()) and _differ(results, eager(inputs), 0):
        raise ValueError("its results are random")
    finite = [
        result.nan_to_num(0, 0, 0).clamp(-1e30, 1e30) if result.is_floating_point() else result for result in results
    ]
    if any(result.isnan().any() for result in results):
        raise ValueError("its results hold NaN")
    if not _differ(finite, [result.nan_to_num(0, 0, 0) for result in eager(call.inputs())], 2e-3):
        raise ValueError("its results hardly depend on its inputs")
    return results


def _in_f64(call: Call, inputs: list[Tensor]) -> list[Tensor] | None:
    try:
        return call.double()(*(x.double() if x.is_floating_point() else x for x in inputs))
    except Exception:  # the network names f32 somewhere
        return None


def _export(makers: Iterable[Maker], folder: Path) -> dict[str, Any]:
    """Takes the first maker whose network runs, and its first call that exports."""
    errors, unexportable = [], None
    for make in makers:
        torch.manual_seed(0)
        try:
            for call in make():
                try:
                    calibrate(call)
                    inputs = call.inputs()
                    expected = _telling_results(call, inputs)
                except Exception as error:
                    errors.append(_reason(error))
                    continue
                try:
                    names = Comparison(call, [inputs]).export(folder / "model.pt2")
                except Exception as error:
                    unexportable = _reason(error)
                    errors.append(unexportable)
                    continue
                case = {"inputs": dict(zip(names, inputs, strict=True)), "f32": expected, "f64": _in_f64(call, inputs)}
                torch.save(case, folder / "case.pt")
                return {"status": "exported", "inputs": call.names, "unused": call.unused, "errors": errors}
        except Exception as error:
            errors.append(_reason(error))
        if unexportable:
            return {"status": "unexportable", "reason": unexportable}
    return {"status": "unbuilt", "reason": errors[0], "errors": errors}


def warm_up(folder: Path) -> None:
    """PyTorch imports much at its first export. Doing that once spares each child several seconds."""
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Flatten(2), nn.TransformerEncoderLayer(4, 2, 8)]
    call = CallByPlace(nn.Sequential(*layers).eval(), lambda: {"x": torch.randn(2, 3, 4, 4)})
    Comparison(call, [call.inputs()]).export(folder / "warm.pt2")
    (folder / "warm.pt2").unlink()
    nn.init.trunc_normal_(torch.empty(2, 2, device="meta"))
    gc.collect()
    gc.freeze()


def export_apart(makers: Iterable[Maker], folder: Path) -> dict[str, Any]:
    """A child does the work, so that a crash or a limit ends only this architecture."""
    reader, writer = os.pipe()
    child = os.fork()
    if not child:
        try:
            gc.disable()
            resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS + 1))
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            os.dup2(os.open(folder / "export.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
            record = _export(makers, folder) | {"seconds": round(time.process_time(), 1)}
            os.write(writer, json.dumps(record).encode())
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        text = pipe.read()
    status = os.waitpid(child, 0)[1]
    if text:
        return json.loads(text)
    return {"status": "unbuilt", "reason": signal.strsignal(os.WTERMSIG(status)) if status else "no result"}
