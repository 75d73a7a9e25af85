"""Runs a workload on the simulator, compiled by fxc or by Triton, and asks ptxas about its kernels."""

import json
import math
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from gpu_bundle.driver import Driver
from gpu_bundle.graph import Tensor, Workload
from gpu_bundle.pack import compile_workload
from gpu_bundle.reference import difference, evaluate
from gpu_bundle.runner import Runner

PEERS = Path(__file__).parent / "triton"
_DYNAMIC_SHARED_LIMIT = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class WrongResult(RuntimeError):
    pass


@dataclass
class Counts:
    launches: list[dict[str, Any]]  # the simulator's report of each
    least_bytes: int  # every input, weight and output once
    registers: dict[str, int] = field(default_factory=dict)  # by kernel, for sm_80; empty without ptxas
    spills: dict[str, int] = field(default_factory=dict)  # bytes stored by all kernels, by architecture

    def total(self, *names: str) -> int:
        return sum(launch[name] for launch in self.launches for name in names)

    @property
    def global_bytes(self) -> int:
        return self.total("global_load_bytes", "global_store_bytes")

    @property
    def sector_efficiency(self) -> float:
        return self.global_bytes / (32 * self.total("global_load_sectors", "global_store_sectors"))

    @property
    def busiest(self) -> dict[str, Any]:
        return max(self.launches, key=lambda launch: launch["warp_instructions"])

    def ask_ptxas(self, ptx: str, architecture: str, folder: Path) -> None:
        if not shutil.which("ptxas"):
            return
        (folder / "kernels.ptx").write_text(ptx)
        words = ["ptxas", "--verbose", f"-arch={architecture}", "kernels.ptx", "-o", "kernels.cubin"]
        log = subprocess.run(words, cwd=folder, check=True, capture_output=True, text=True).stderr
        self.spills[architecture] = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
        if architecture == "sm_80":
            found = re.findall(r"Compiling entry function '(\w+)'.*?Used (\d+) registers", log, re.DOTALL)
            self.registers = {kernel: int(count) for kernel, count in found}


def occupancy(threads: int, registers: int, shared_bytes: int) -> float:
    """The share of an A100 multiprocessor's 64 warps that can be resident. Each quarter of it has 16,384 registers,
    which a warp takes 256 at a time, and a block takes 1 KB of shared memory beyond its own."""
    warps = math.ceil(threads / 32)
    by_registers = 4 * (16384 // (256 * math.ceil(registers / 8))) // warps
    by_memory = 164 * 1024 // (128 * math.ceil(shared_bytes / 128) + 1024)
    return min(32, 64 // warps, by_registers, by_memory) * warps / 64


@contextmanager
def _reporting(folder: Path) -> Iterator[list[dict[str, Any]]]:
    report = folder / "report.jsonl"
    launches: list[dict[str, Any]] = []
    report.write_text("")
    os.environ["PTXSIM_REPORT"] = str(report)
    try:
        yield launches
    finally:
        del os.environ["PTXSIM_REPORT"]
    launches += map(json.loads, report.read_text().splitlines())


class Subject:
    """A workload with its tensors. Only a run that gives the right answer is counted."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        self.workload, self.folder = workload, folder
        self.inputs, self.weights = workload.generate(workload.inputs), workload.generate(workload.weights)
        self.expected = evaluate(workload, self.inputs | self.weights)
        tensors = (*self.inputs.values(), *self.weights.values(), *self.expected)
        self.least_bytes = sum(tensor.encode().nbytes for tensor in tensors)

    def _check(self, who: str, results: list[Tensor]) -> None:
        if problem := difference(self.workload, results, self.expected):
            raise WrongResult(f"{self.workload.name}, by {who}: {problem}")

    def count_fxc(self, fxc: Path, flags: list[str]) -> Counts:
        library = compile_workload(fxc, self.workload, self.folder, ["--arch", "sm_80", *flags])
        with Driver() as driver, closing(Runner(driver, library, self.workload)) as runner:
            with _reporting(self.folder) as launches:
                runner.queue(call := runner.bind(self.inputs))
                self._check("fxc", runner.results(call))
        counts = Counts(launches, self.least_bytes)
        for architecture in ("sm_80", "sm_90"):
            words = [str(fxc), "compile", str(library.with_suffix(".graph")), "--emit", "ptx", "-o", "-", *flags]
            ptx = subprocess.check_output([*words, "--arch", architecture], text=True)
            counts.ask_ptxas(ptx, architecture, self.folder)
        return counts

    def count_triton(self) -> Counts | None:
        path = PEERS / f"{self.workload.name}.ptx"
        if not path.exists():
            return None
        ptx = path.read_text()
        launch = json.loads(ptx.partition("\n")[0].removeprefix("//"))
        like = self.expected[0].encode()
        with Driver() as driver, _reporting(self.folder) as launches:
            module = driver.result("cuModuleLoadData", ptx.encode())
            kernel = driver.result("cuModuleGetFunction", module, launch["kernel"].encode())
            driver.call("cuFuncSetAttribute", kernel, _DYNAMIC_SHARED_LIMIT, launch["shared_bytes"])
            sources = [driver.upload(tensor.encode()) for tensor in (self.inputs | self.weights).values()]
            output = driver.allocate(like.nbytes)
            arguments = np.array([*sources, output, 0, 0], np.uint64)  # Triton adds two pointers to scratch memory
            pointers = arguments.ctypes.data + 8 * np.arange(len(arguments), dtype=np.uint64)
            geometry = (*launch["grid"], launch["threads"], 1, 1, launch["shared_bytes"])
            driver.call("cuLaunchKernel", kernel, *geometry, driver.stream, pointers, None)
            stored = driver.download(output, like.shape, like.dtype)
        self._check("Triton", [Tensor.rounded(stored, self.workload.dtype)])
        counts = Counts(launches, self.least_bytes)
        for architecture in ("sm_80", "sm_90"):
            counts.ask_ptxas(ptx, architecture, self.folder)
        return counts
