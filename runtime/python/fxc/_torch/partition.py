"""A run of nodes that is compiled when it is first called."""

import logging
import tempfile
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import fxc
from fxc._command import run
from fxc._model import keep_results_on_device
from fxc._torch.graph_file import dtype_name, graph_text, permutation_of, value_of
from fxc._torch.sizes import expression_of, inverse

log = logging.getLogger("fxc")

# Equal partitions share a library for as long as a compiled function uses it.
_models: weakref.WeakValueDictionary[tuple[str, ...], fxc.Model] = weakref.WeakValueDictionary()
_compiling = threading.Lock()


@dataclass(frozen=True)
class Options:
    allow_eager: bool = True
    flags: Sequence[str] = ()
    autotune: bool = False


def _tuning_flags(source: Path, device: Any, options: Options) -> list[str]:
    """Tuning changes only speed, so a partition that cannot be timed keeps the default schedules."""
    if not options.autotune or device.type != "cuda":
        return []
    tuning = source.with_suffix(".json")
    try:
        run("tune", f"--output={tuning}", _target_flags(device)[1], *options.flags, "--", str(source))
    except fxc.CompileError as refusal:
        warnings.warn(f"fxc could not tune a partition, which keeps the default schedules: {refusal}", stacklevel=2)
        return []
    return [f"--tuning={tuning}"]


def _target_flags(device: Any) -> list[str]:
    if device.type == "cpu":
        return ["--target=cpu", "--cpu=native"]
    major, minor = torch.cuda.get_device_capability(device)
    return ["--target=cuda", f"--arch=sm_{major}{minor}"]


def _compile(text: str, device: Any, options: Options) -> fxc.Model:
    flags = [*_target_flags(device), "--emit=so", "--weights=embed", *options.flags]
    key = (text, str(device), str(options.autotune), *flags)
    with _compiling, tempfile.TemporaryDirectory(prefix="fxc-") as scratch:
        if (model := _models.get(key)) is None:
            source = Path(scratch, "partition.graph")
            source.write_text(text)
            log.debug("partition.graph: %s", text)
            library = fxc.compile(
                source, source.with_suffix(".so"), flags=flags + _tuning_flags(source, device, options)
            )
            model = _models[key] = fxc.load(library, str(device), torch.get_num_threads())
            keep_results_on_device(model)
            log.info("compiled a partition with %d inputs and %d outputs", len(model.inputs), len(model.outputs))
    return model


class Partition:
    """Takes the symbols' values and then the input tensors, and returns a list of tensors."""

    def __init__(
        self,
        symbols: Mapping[Any, Any],
        inputs: Sequence[Any],
        nodes: Sequence[Any],
        outputs: Sequence[Any],
        device: Any,
        options: Options,
        make_eager: Callable[[], Callable[..., Any]],
    ) -> None:
        self._text = graph_text(symbols, inputs, nodes, outputs)
        self._device, self._options, self._make_eager = device, options, make_eager
        self._symbol_count = len(symbols)
        orders = enumerate(map(permutation_of, inputs), len(symbols))
        self._input_orders = [(place, order) for place, order in orders if order]
        orders = enumerate(map(permutation_of, outputs))
        self._output_orders = [(place, inverse(order)) for place, order in orders if order]
        self._outputs = outputs
        self._run: Callable[..., Any] | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._run is None:
            self._run = self._prepare()
        return self._run(*arguments)

    def _prepare(self) -> Callable[..., Any]:
        try:
            self._model = _compile(self._text, self._device, self._options)
            self._check_outputs()
        except fxc.CompileError as refusal:
            if not self._options.allow_eager:
                raise
            warnings.warn(f"fxc refused a partition, which runs in eager PyTorch: {refusal}", stacklevel=2)
            return self._make_eager()
        self._is_random = any(info.name == "fxc.generator" for info in self._model.state)
        variants = self._model.describe()["variants"]
        self._must_wait = any(variant["device"] == "cuda" and variant["has_checks"] for variant in variants)
        return self._run_compiled

    def _check_outputs(self) -> None:
        """Some values that are saved for a backward op are fxc's own, and the rest of the graph expects PyTorch's."""
        for node, info in zip(self._outputs, self._model.outputs, strict=True):
            tensor = value_of(node)
            sizes = [expression_of(tensor.shape[d]) for d in permutation_of(node) or range(tensor.dim())]
            expected = [int(size) if size.is_Integer else None for size in sizes]
            agree = len(expected) == len(info.shape) and all(
                theirs in (None, ours) for theirs, ours in zip(expected, info.shape, strict=True)
            )
            if not agree or info.dtype != dtype_name(tensor.dtype):
                raise fxc.CompileError(f"'{node.name}' is {info.dtype}{list(info.shape)}, and in PyTorch {sizes}")

    def _run_compiled(self, *arguments: Any) -> list[Any]:
        inputs = list(arguments)
        for place, order in self._input_orders:
            inputs[place] = inputs[place].permute(order)
        if self._device.type == "cuda":  # PyTorch's copy draws on its caching allocator, and ours would stay
            inputs[self._symbol_count :] = [tensor.contiguous() for tensor in inputs[self._symbol_count :]]
        if self._is_random:  # so that torch.manual_seed decides
            self._model.seed(int(torch.randint(2**62, (), device="cpu")))
        results = self._model(*inputs)
        if self._must_wait:  # a GPU clamps a bad index, and nobody else would ask whether it did
            self._model.synchronize()
        outputs = list(results) if type(results) is tuple else [results]
        for place, order in self._output_orders:
            outputs[place] = outputs[place].permute(order).detach()  # autograd must not take it for a view
        return outputs
