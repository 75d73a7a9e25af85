"""The table of suites. Only a worker imports a suite's module, so PyTorch stays out of the main process."""

import pkgutil
import shutil
from dataclasses import dataclass
from unittest import SkipTest

from gpu_bundle.setting import Cases, Setting


@dataclass(frozen=True)
class Suite:
    part: int
    name: str
    module: str  # whose function of the suite's name gives the cases
    timed: bool = False  # a case needs the GPU to itself
    compiles: bool = True

    def cases(self, setting: Setting) -> Cases:
        if self.compiles and not shutil.which("cc"):
            raise SkipTest("there is no cc, which fxc needs to link a library")
        cases: Cases = pkgutil.resolve_name(f"{__name__}.{self.module}:{self.name}")(setting)
        return cases


SUITES = (
    Suite(1, "kernels", "precompiled", timed=True, compiles=False),
    Suite(1, "peers", "precompiled", timed=True, compiles=False),
    Suite(2, "end_to_end", "end_to_end"),
    Suite(2, "random", "differential"),
    Suite(2, "operators", "differential"),
    Suite(3, "package", "package"),
    Suite(3, "archives", "differential"),
    Suite(3, "networks", "differential"),
    Suite(3, "backend", "differential"),
    Suite(4, "generation", "whole_models", timed=True),
    Suite(4, "tune", "precompiled", timed=True),
    Suite(4, "models", "whole_models", timed=True),
)
