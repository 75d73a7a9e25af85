"""Compiles and runs an exported architecture, and judges its results."""

import hashlib
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
from eager import Comparison, Model, as_array, as_tensor, fxc
from harness import FXC
from torch import Tensor

TOLERANCE = 1e-4  # relative to each element, and again to the largest element of its result
ROUNDING_FACTOR = 4  # how much further from f64 than eager's f32 an ill-conditioned result may be
MOST_ROUNDING = (
    1e-2  # of the largest element; f64 is further off where it took another branch, and then excuses nothing
)


def _fault(got: Tensor, wanted: Tensor, exact: Tensor | None) -> str | None:
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return f"is {got.dtype}{list(got.shape)}, expected {wanted.dtype}{list(wanted.shape)}"
    ours, theirs = got, wanted
    if wanted.is_floating_point():
        # Scaled, since Comparison's bound is absolute below 1. The values of masks would hide all others.
        is_mask = ~(wanted.abs() < 1e8)
        scale = (float(wanted.masked_fill(is_mask, 0).abs().max()) if wanted.numel() else 0) or 1
        ours, theirs = ((x / scale).where(~is_mask, (x / wanted).where(x != wanted, 1)) for x in (got, wanted))
    wrong = ~Comparison(torch.nn.Identity(), [], tolerance=TOLERANCE).agrees(ours, theirs)
    if not wrong.any():
        return None
    if exact is not None and exact.shape == wanted.shape and wanted.is_floating_point():
        our_error, their_error = ((x.double() - exact).where(x != exact, 0).abs() for x in (got, wanted))
        rounding = their_error.masked_fill(is_mask, 0).max()
        if rounding <= MOST_ROUNDING * scale and our_error[wrong].max() <= ROUNDING_FACTOR * rounding:
            return None
    return (
        f"{int(wrong.sum())} of {wrong.numel()} differ, the first {got[wrong][0].item()} for {wanted[wrong][0].item()}"
    )


def first_fault(ours: list[Tensor], in_f32: list[Tensor], in_f64: list[Tensor] | None) -> str | None:
    for place, (got, wanted) in enumerate(zip(ours, in_f32, strict=True)):
        if fault := _fault(got, wanted, in_f64[place] if in_f64 else None):
            return f"output_{place}: {fault}"
    return None


def compiler_digest() -> str:
    return hashlib.sha256(FXC.read_bytes()).hexdigest()


def compare(folder: Path, device: str) -> dict[str, Any]:
    case = torch.load(folder / "case.pt")
    with tempfile.TemporaryDirectory() as scratch:
        model = Model(folder / "model.pt2", Path(scratch) / "model.so", (device,))
        try:
            compiled = fxc("compile", model.source, "-o", model.library, "--target", device, "--no-cache", status=None)
            if compiled.returncode:
                reason = compiled.stderr.replace(f"{model.source}: ", "")[:1500]
                return {"status": "refused" if compiled.returncode == 1 else "failed", "reason": reason}
            (results,) = model.run([{name: as_array(x) for name, x in case["inputs"].items()}], device)
        except (AssertionError, subprocess.TimeoutExpired) as error:
            return {"status": "failed", "reason": str(error)[-600:]}
    ours = [as_tensor(results[f"output_{place}"]) for place in range(len(case["f32"]))]
    fault = first_fault(ours, case["f32"], case["f64"])
    if not fault:
        return {"status": "right"}
    if not first_fault(ours, torch.export.load(model.source).module()(*case["inputs"].values()), None):
        return {
            "status": "mistraced",
            "reason": f"PyTorch's run of the archive differs from eager as fxc does: {fault}",
        }
    return {"status": "wrong", "reason": fault}
