"""Puts the standalone compiler, its notices and the C headers in the Python package. The rest is in pyproject.toml."""

import os
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

BUILD = os.environ.get("FXC_BUILD", "build")


class BuildWithCompiler(build_py):
    def run(self) -> None:
        package = Path(self.build_lib, "fxc")
        shutil.rmtree(package, ignore_errors=True)  # or a module that has since been removed would be packed
        super().run()
        jobs = [] if "-j" in os.environ.get("MAKEFLAGS", "") else [f"-j{len(os.sched_getaffinity(0))}"]
        if subprocess.run(["make", *jobs, f"BUILD={BUILD}", "standalone"], close_fds=False).returncode:
            raise SystemExit("fxc did not build; docs/guide/install.md lists the system packages that it needs")
        (package / "bin").mkdir()
        shutil.copy(f"{BUILD}/standalone/fxc", package / "bin")
        shutil.copy(f"{BUILD}/standalone/THIRD-PARTY-NOTICES", package)
        shutil.copytree("runtime/include", package / "include")


class NativeDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=NativeDistribution,
    cmdclass={"build_py": BuildWithCompiler, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": f"{BUILD}/setuptools"}},
)
