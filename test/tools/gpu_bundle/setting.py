"""What every case is told about the run."""

import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import SkipTest

from gpu_bundle.timing import Effort

# What a case found. It failed if "problems" lists any, and otherwise "skipped" may give a reason.
Record = dict[str, Any]
Cases = dict[str, Callable[[], Record]]


@dataclass(frozen=True)
class Setting:
    bundle: Path
    workloads: tuple[str, ...]  # that are precompiled
    architecture: str  # of the GPU
    eager: str  # the device of PyTorch's tensors
    variant: str | None
    quick: bool
    check_only: bool

    @property
    def effort(self) -> Effort:
        return Effort(1, 1, 1) if self.quick else Effort()

    def start_torch(self) -> None:
        """Skips the suite if PyTorch cannot serve. cuDNN would otherwise round f32 to TF32, and fxc does not."""
        if not importlib.util.find_spec("torch"):
            raise SkipTest("PyTorch is not installed")
        import torch

        if self.eager == "cuda" and not torch.cuda.is_available():
            raise SkipTest(f"PyTorch {torch.__version__} sees no GPU")
        torch.backends.cudnn.allow_tf32 = False
        torch.set_num_threads(1)
