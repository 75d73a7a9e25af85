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
from arrays import Array
from gpu_bundle.driver import Driver
from gpu_bundle.graph import Tensor, Workload
from gpu_bundle.pack import compile_workload
from gpu_bundle.reference import difference, evaluate
from gpu_bundle.runner import Runner

from gpu_model.sass import disassemble

PEERS = {"sm_80": Path(__file__).parent / "triton", "sm_90a": Path(__file__).parent / "triton" / "sm_90a"}
_ASSEMBLED_FOR = {"sm_80": ("sm_80", "sm_90"), "sm_90a": ("sm_90a",)}
_MAP_OF_BF16, _MAP_BYTES = 9, 128
_DYNAMIC_SHARED_LIMIT = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


class WrongResult(RuntimeError):
    pass


@dataclass
class Counts:
    launches: list[dict[str, Any]]  # the simulator's report of each
    least_bytes: int  # every input, weight and output once
    registers: dict[str, int] = field(
        default_factory=dict
    )  # by kernel, for the first architecture; empty without ptxas
    spills: dict[str, int] = field(default_factory=dict)  # bytes stored by all kernels, by architecture
    repairs: int = 0  # of wgmma code, as ptxas reports them
    sass: list[str] = field(default_factory=list)  # instructions and labels, for sm_90a; empty without nvdisasm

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
        self.repairs += log.count("(C75")
        if architecture == "sm_90a":
            self.sass = disassemble(folder / "kernels.cubin")
        if not self.registers:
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


def _descriptor(driver: Driver, address: int, tensor: Array, form: dict[str, Any]) -> list[Array]:
    """Triton's parameters for a tensor of bf16 as a matrix: its map, its sizes and its strides."""
    room = np.zeros(2 * _MAP_BYTES, np.uint8)
    tensor_map = room[-room.ctypes.data % _MAP_BYTES :][:_MAP_BYTES]
    rows, columns = tensor.size // tensor.shape[-1], tensor.shape[-1]
    layout = np.uint64([columns, rows]), np.uint64([2 * columns]), np.uint32(form["box"][::-1]), np.uint32([1, 1])
    driver.call("cuTensorMapEncodeTiled", tensor_map, _MAP_OF_BF16, 2, address, *layout, 0, form["swizzle"], 0, 0)
    return [tensor_map, np.int32([rows]), np.int32([columns]), np.int64([columns]), np.int64([1])]


class Subject:
    """A workload with its tensors. Only a run that gives the right answer is counted."""

    def __init__(self, workload: Workload, folder: Path, architecture: str) -> None:
        self.workload, self.folder, self.architecture = workload, folder, architecture
        self.inputs, self.weights = workload.generate(workload.inputs), workload.generate(workload.weights)
        self.expected = evaluate(workload, self.inputs | self.weights)
        tensors = (*self.inputs.values(), *self.weights.values(), *self.expected)
        self.least_bytes = sum(tensor.encode().nbytes for tensor in tensors)

    def _check(self, who: str, results: list[Tensor]) -> None:
        if problem := difference(self.workload, results, self.expected):
            raise WrongResult(f"{self.workload.name}, by {who}: {problem}")

    def count_fxc(self, fxc: Path, flags: list[str]) -> Counts:
        library = compile_workload(fxc, self.workload, self.folder, ["--arch", self.architecture, *flags])
        with Driver() as driver, closing(Runner(driver, library, self.workload)) as runner:
            with _reporting(self.folder) as launches:
                runner.queue(call := runner.bind(self.inputs))
                self._check("fxc", runner.results(call))
        counts = Counts(launches, self.least_bytes)
        for architecture in _ASSEMBLED_FOR[self.architecture]:
            words = [str(fxc), "compile", str(library.with_suffix(".graph")), "--emit", "ptx", "-o", "-", *flags]
            ptx = subprocess.check_output([*words, "--arch", architecture], text=True)
            counts.ask_ptxas(ptx, architecture, self.folder)
        return counts

    def count_triton(self) -> Counts | None:
        path = PEERS[self.architecture] / f"{self.workload.name}.ptx"
        if not path.exists():
            return None
        ptx = path.read_text()
        launch = json.loads(ptx.partition("\n")[0].removeprefix("//"))
        tensors = [tensor.encode() for tensor in (*self.inputs.values(), *self.weights.values(), self.expected[0])]
        with Driver() as driver, _reporting(self.folder) as launches:
            module = driver.result("cuModuleLoadData", ptx.encode())
            kernel = driver.result("cuModuleGetFunction", module, launch["kernel"].encode())
            driver.call("cuFuncSetAttribute", kernel, _DYNAMIC_SHARED_LIMIT, launch["shared_bytes"])
            addresses = [*map(driver.upload, tensors[:-1]), driver.allocate(tensors[-1].nbytes)]
            arguments = [np.uint64([address]) for address in addresses]
            if "maps" in launch:
                described = zip(addresses, tensors, launch["maps"], strict=True)
                arguments = [argument for each in described for argument in _descriptor(driver, *each)]
            arguments += [np.uint64([0])] * 2  # Triton adds two pointers to scratch memory
            pointers = np.uint64([argument.ctypes.data for argument in arguments])
            geometry = (*launch["grid"], launch["threads"], 1, 1, launch["shared_bytes"])
            driver.call("cuLaunchKernel", kernel, *geometry, driver.stream, pointers, None)
            stored = driver.download(addresses[-1], tensors[-1].shape, tensors[-1].dtype)
        self._check("Triton", [Tensor.rounded(stored, self.workload.dtype)])
        counts = Counts(launches, self.least_bytes)
        for architecture in _ASSEMBLED_FOR[self.architecture]:
            counts.ask_ptxas(ptx, architecture, self.folder)
        return counts
