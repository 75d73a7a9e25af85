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
from fxc._model import has_late_outputs
from fxc._torch.graph_file import draws, dtype_name, graph_text, permutation_of, value_of
from fxc._torch.runner import Runner
from fxc._torch.sizes import expression_of
from fxc._torch.workspace import Host, host_with

log = logging.getLogger("fxc")

# A card runs the PTX of any of these up to its own. Those with a suffix, such as sm_90a, are for those who ask.
ARCHITECTURES = (80, 86, 87, 89, 90, 100, 120)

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
    own = 10 * major + minor
    newest = max((number for number in ARCHITECTURES if number <= own), default=own)  # the compiler refuses that
    return ["--target=cuda", f"--arch=sm_{newest}"]


def _compile(text: str, device: Any, options: Options, host: Host) -> fxc.Model:
    flags = [*_target_flags(device), "--emit=so", "--weights=embed", *options.flags]
    key = (text, str(device), str(options.autotune), str(host.pool.threads), *flags)
    with _compiling, tempfile.TemporaryDirectory(prefix="fxc-") as scratch:
        if (model := _models.get(key)) is None:
            source = Path(scratch, "partition.graph")
            source.write_text(text)
            log.debug("partition.graph: %s", text)
            library = fxc.compile(
                source, source.with_suffix(".so"), flags=flags + _tuning_flags(source, device, options)
            )
            model = _models[key] = fxc.load(library, str(device), pool=host.pool)
            log.info("compiled a partition with %d inputs and %d outputs", len(model.inputs), len(model.outputs))
    return model


class Partition:
    """Takes the symbols' values and then the input tensors, as one tuple, and returns a list of tensors."""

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
        self._inputs, self._outputs, self._draws = inputs, outputs, any(map(draws, nodes))
        self.run: Callable[[tuple[Any, ...]], Any] = self._first_run

    def _first_run(self, arguments: tuple[Any, ...]) -> Any:
        self.run = self._prepare()
        return self.run(arguments)

    def _prepare(self) -> Callable[[tuple[Any, ...]], Any]:
        host = host_with(torch.get_num_threads())
        try:
            model = _compile(self._text, self._device, self._options, host)
            self._check_outputs(model)
        except fxc.CompileError as refusal:
            if not self._options.allow_eager:
                raise
            warnings.warn(f"fxc refused a partition, which runs in eager PyTorch: {refusal}", stacklevel=2)
            eager = self._make_eager()
            return lambda arguments: eager(*arguments)
        inputs, outputs = ([*map(permutation_of, nodes)] for nodes in (self._inputs, self._outputs))
        return Runner(model, host, self._device, inputs, outputs, self._draws).run

    def _check_outputs(self, model: fxc.Model) -> None:
        """Some values that are saved for a backward op are fxc's own, and the rest of the graph expects PyTorch's."""
        if has_late_outputs(model):
            raise fxc.CompileError("the size of a result depends on data")
        for node, info in zip(self._outputs, model.outputs, strict=True):
            tensor = value_of(node)
            sizes = [expression_of(tensor.shape[d]) for d in permutation_of(node) or range(tensor.dim())]
            expected = [int(size) if size.is_Integer else None for size in sizes]
            agree = len(expected) == len(info.shape) and all(
                theirs in (None, ours) for theirs, ours in zip(expected, info.shape, strict=True)
            )
            if not agree or info.dtype != dtype_name(tensor.dtype):
                raise fxc.CompileError(f"'{node.name}' is {info.dtype}{list(info.shape)}, and in PyTorch {sizes}")
