"""Exports a PyTorch program, and compares what fxc makes of it with eager PyTorch on both devices."""

import logging
import re
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))

from arrays import BFLOAT16, FLOAT8  # noqa: E402
from harness import DEVICES, Model, fxc  # noqa: E402

warnings.simplefilter("ignore")
logging.disable(logging.ERROR)


class Refused(Exception):
    """fxc has said at compile time that it lacks an op."""


class LeftOut(Exception):
    """PyTorch cannot run or export the program."""


# The types that NumPy lacks, with an integer type of each one's size.
CARRIED = [
    (torch.bfloat16, BFLOAT16, "int16"),
    *(
        (getattr(torch, name.replace("f8", "float8") + "fn" * name.endswith("3")), FLOAT8[name], "int8")
        for name in FLOAT8
    ),
]


def as_array(tensor: Tensor) -> np.ndarray:
    for theirs, ours, bits in CARRIED:
        if tensor.dtype == theirs:
            return as_array(tensor.detach().contiguous().view(getattr(torch, bits))).view(ours)
    return tensor.detach().cpu().resolve_conj().resolve_neg().numpy().copy(order="C")


def as_tensor(array: np.ndarray) -> Tensor:
    for theirs, ours, bits in CARRIED:
        if array.dtype == ours:
            return torch.from_numpy(array.view(bits).copy()).view(theirs)
    return torch.from_numpy(array.copy())


def on_host(results: Any) -> list[Any]:
    return [leaf.cpu() if torch.is_tensor(leaf) else leaf for leaf in tree_leaves(results)]


class Wrapped(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> Any:
        return self.function(*tensors)


@dataclass
class Comparison:
    program: Callable[..., Any]
    input_sets: Sequence[Sequence[Tensor]]  # the first is the export's example
    free: Sequence[Sequence[int]] = ()  # dimensions of each input
    tolerance: float = 2e-4  # relative to each element, and again to the larger of 1 and the largest element
    exported: Callable[..., Any] | None = None  # in place of a program that export cannot trace
    in_f64: Callable[..., Any] | None = None  # in place of a program that names a 16-bit type
    devices: Sequence[str] = DEVICES

    def eager(self, inputs: Sequence[Tensor]) -> list[Any]:
        return on_host(self.program(*(tensor.clone() for tensor in inputs)))

    def traced(self) -> torch.export.ExportedProgram:
        shapes = (tuple(dict.fromkeys(dims, torch.export.Dim.DYNAMIC) for dims in self.free),) if self.free else None
        example = tuple(tensor.clone() for tensor in self.input_sets[0])
        return torch.export.export(Wrapped(self.exported or self.program), example, dynamic_shapes=shapes)

    def export(self, path: Path) -> list[str]:
        program = self.traced()
        torch.export.save(program, path)
        return list(program.graph_signature.user_inputs)

    def is_nearer_to_exact(self, got: Tensor, wanted: Tensor, inputs: Sequence[Tensor], position: int) -> bool:
        """Some of eager's 16-bit kernels round inside an op. No further than those from f64 counts as right."""
        wide = [x.double() if x.is_floating_point() else x.clone() for x in inputs]
        exact = on_host((self.in_f64 or self.program)(*wide))[position]
        if exact.shape != wanted.shape:
            return False
        ours, theirs = ((x.double() - exact.double()).abs() for x in (got, wanted))
        rounding = torch.finfo(got.dtype).eps * exact.abs() if got.is_floating_point() else 0
        furthest = theirs.nan_to_num(0, 0).max() if got.is_floating_point() else theirs
        return bool((self.agrees(got, wanted) | (got == exact) | (ours <= furthest) | (ours <= rounding)).all())

    def agrees(self, got: Tensor, wanted: Tensor) -> Tensor:
        if wanted.is_complex():
            return self.agrees(*(torch.view_as_real(z.resolve_conj()) for z in (got, wanted))).all(-1)
        if not wanted.is_floating_point():
            return got == wanted
        finite = wanted[wanted.isfinite()].abs().double()
        scale = max(1.0, float(finite.max())) if finite.numel() else 1.0
        relative = max(self.tolerance, 2 * torch.finfo(wanted.dtype).eps)
        return torch.isclose(got.double(), wanted.double(), relative, self.tolerance * scale, equal_nan=True)

    def check(self) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            model = Model(Path(scratch) / "model.pt2", Path(scratch) / "model.so", DEVICES)
            try:
                names = self.export(model.source)
                expected = [self.eager(inputs) for inputs in self.input_sets]
            except Exception as error:
                raise LeftOut(type(error).__name__) from error
            compiled = fxc("compile", model.source, "-o", model.library, "--no-cache", status=None)
            if compiled.returncode == 1 and re.search("unsupported op|complex|not supported", compiled.stderr):
                raise Refused(compiled.stderr.split("error: ")[1].splitlines()[0])
            assert compiled.returncode == 0, compiled.stderr
            arrays = [dict(zip(names, map(as_array, inputs), strict=True)) for inputs in self.input_sets]
            for device in self.devices:
                for inputs, results, got in zip(self.input_sets, expected, model.run(arrays, device), strict=True):
                    self.check_run(inputs, results, got, device)

    def check_run(self, inputs: Sequence[Tensor], results: list[Any], got: dict[str, np.ndarray], device: str) -> None:
        has_halves = any(x is not None and x.dtype in (torch.float16, torch.bfloat16) for x in [*inputs, *results])
        for position, wanted in enumerate(results):
            if wanted is None:
                continue
            label, ours = f"output_{position} on {device}", as_tensor(got[f"output_{position}"])
            assert (ours.dtype, ours.shape) == (wanted.dtype, wanted.shape), (
                f"{label} is {ours.dtype}{list(ours.shape)}, expected {wanted.dtype}{list(wanted.shape)}"
            )
            wrong = ~self.agrees(ours, wanted)
            assert not wrong.any() or (has_halves and self.is_nearer_to_exact(ours, wanted, inputs, position)), (
                f"{label}: {int(wrong.sum())} of {wrong.numel()} differ, "
                f"the first {ours[wrong][0].item()} for {wanted[wrong][0].item()}"
            )


def report(makers: Iterable[tuple[str, Callable[[], Comparison]]], may_skip: bool) -> int:
    """Prints what did not pass, and returns the exit status."""
    counts: Counter[str] = Counter()
    for name, make in makers:
        torch.manual_seed(0)
        try:
            make().check()
            counts["passed"] += 1
        except (AssertionError, Refused, LeftOut) as problem:
            counts["skipped" if may_skip and not isinstance(problem, AssertionError) else "failed"] += 1
            print(f"{name}: {type(problem).__name__}: {' '.join(str(problem).split())[:300]}", flush=True)
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return int(counts["failed"] > 0)
