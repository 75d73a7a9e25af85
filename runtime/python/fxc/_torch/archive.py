"""Tracing modules, and saving their programs."""

import dataclasses
import inspect
import itertools
import os
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.utils import _pytree as pytree

from fxc._errors import Error
from fxc._nesting import ARCHIVE_ENTRY, ARCHIVE_ENTRY_OF_MODEL
from fxc._torch.advice import check_free_sizes, check_training
from fxc._torch.aliases import keep_aliases
from fxc._torch.call import call_record, in_signature_order
from fxc._torch.joint import ADDED_ARGUMENT, add_backward
from fxc._torch.kept_boxes import trace_for_any_boxes
from fxc._torch.layout import keeping_idle_conversions, laid_out_alike
from fxc._torch.size_one import trace_with_guards

DEFAULT_DTYPE_ENTRY = "fxc_default_dtype"


def _path_text(keys: Sequence[Any]) -> str:
    return ".".join(str(dataclasses.astuple(key)[0]) for key in keys)


def _free_shapes(named: Mapping[str, Any], free: Mapping[str, Sequence[int]]) -> Any:
    leaves = pytree.tree_leaves_with_path(dict(named))
    tensors = {_path_text(keys): leaf for keys, leaf in leaves if isinstance(leaf, torch.Tensor)}
    chosen: dict[str, dict[int, Any]] = {}
    for name, dimensions in free.items():
        paths = [path for path in tensors if f"{path}.".startswith(f"{name}.")]
        if not paths:
            raise ValueError(f"free: there is no input {name!r}; the tensors are {', '.join(tensors)}")
        for path, dimension in itertools.product(paths, dimensions):
            shape = tensors[path].shape
            if not -len(shape) <= dimension < len(shape):
                raise ValueError(f"free: input {path!r} has no dimension {dimension}; its shape is {list(shape)}")
            if shape[dimension] < 2:
                raise ValueError(
                    f"free: dimension {dimension} of input {path!r} is {shape[dimension]} in the example, which "
                    "PyTorch takes for a constant; trace with 2 or more, and the library accepts 1 too unless "
                    "the module differs there"
                )
            chosen.setdefault(path, {})[dimension % len(shape)] = torch.export.Dim.DYNAMIC
    shapes = torch.export.ShapesCollection()
    for path, sizes in chosen.items():
        shapes[tensors[path]] = sizes
    return shapes


def _refuse_new_data(_tensor: Any, _value: Any) -> None:
    raise Error("the module assigns to a tensor's .data, which PyTorch does not trace; use .data.copy_()")


class _Example(NamedTuple):
    arguments: Any
    keywords: Any
    named: Mapping[str, Any]
    dynamic_shapes: Any


def _example(
    module: Any, arguments: Any, keywords: Any, free: Mapping[str, Sequence[int]], dynamic_shapes: Any
) -> _Example:
    # Export takes one tensor in two places for one input, and knows a tensor's free sizes by its identity.
    arguments, keywords = pytree.tree_map_only(torch.Tensor, laid_out_alike, (arguments, keywords))
    named = inspect.signature(module.forward).bind(*arguments, **keywords).arguments
    return _Example(arguments, keywords, named, _free_shapes(named, free) if free else dynamic_shapes)


def _trace(module: Any, *how: Any) -> list[Any]:
    example = _example(module, *how)
    return [torch.export.export(module, example.arguments, example.keywords, dynamic_shapes=example.dynamic_shapes)]


def _check_sizes(program: Any, module: Any, example: _Example) -> None:
    shapes = example.dynamic_shapes
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection or AdditionalInputs
        shapes = shapes.dynamic_shapes(module, example.arguments, example.keywords)
    if shapes:
        paths = [_path_text(keys) for keys, _ in pytree.tree_leaves_with_path(dict(example.named))]
        check_free_sizes(program, paths, example.named, shapes)


def _trace_joint(module: Any, *how: Any) -> list[Any]:
    with torch.inference_mode(False), torch.enable_grad():
        try:
            [forward] = _trace(module, *how)
            return [forward, add_backward(module, forward)]
        except RuntimeError as error:
            if type(error) is not RuntimeError:
                raise
            raise Error(f"backward: PyTorch cannot trace the module: {error}") from error


class Traced(NamedTuple):
    program: Any
    call: str | None  # as fxc._nesting reads it


def _refuse_lazy_weights(program: torch.export.ExportedProgram) -> None:
    """An archive would hold their memory, and not the mark that negates it."""
    for name, tensor in {**program.state_dict, **program.constants}.items():
        if isinstance(tensor, torch.Tensor) and (tensor.is_conj() or tensor.is_neg()):
            raise ValueError(f"{name!r} is a lazy conjugate or negation; keep its resolve_conj().resolve_neg() instead")


def save(entries: Mapping[str, Traced], path: Path) -> None:
    """A failed save leaves a broken archive, which must not replace a good one."""
    extras = {DEFAULT_DTYPE_ENTRY: str(torch.get_default_dtype())}
    keep_aliases([each.program for each in entries.values()])
    for name, (program, call) in entries.items():
        _refuse_lazy_weights(program)
        program.example_inputs = None  # a pickle of the user's data, which no reader needs
        if call:
            extras[ARCHIVE_ENTRY_OF_MODEL.format(name) if len(entries) > 1 else ARCHIVE_ENTRY] = call
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        staged = Path(scratch, "model.pt2")
        if list(entries) == ["model"]:
            torch.export.save(entries["model"].program, staged, extra_files=extras)
        else:
            from torch.export.pt2_archive._package import package_pt2  # private, and not in every release

            programs = {name: each.program for name, each in entries.items()}
            package_pt2(staged, exported_programs=programs, extra_files=extras)
        os.replace(staged, path)


def _as_module(module: Any) -> torch.nn.Module:
    """A method becomes a module with its owner's very attributes, so that weights keep their names, and export
    undoes what the method assigns. The owner's hooks belong to its `forward`, and are passed over."""
    if isinstance(module, torch.nn.Module):
        return module
    owner = getattr(module, "__self__", None)
    if not isinstance(owner, torch.nn.Module):
        raise TypeError(f"module must be a torch.nn.Module or a method of one, not {type(module).__name__}")
    method = property(lambda _: module)
    stand_in: torch.nn.Module = type("Method", (torch.nn.Module,), {"forward": method, "_call_impl": method})()
    object.__setattr__(stand_in, "__dict__", vars(owner))
    return stand_in


def trace_entry(
    module: Any,
    example: Any,
    *,
    keywords: Mapping[str, Any] | None = None,
    free: Mapping[str, Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    backward: bool = False,
) -> Traced:
    module, arguments = _as_module(module), example if type(example) is tuple else (example,)
    if free and dynamic_shapes is not None:
        raise ValueError("give either free or dynamic_shapes")
    signature = inspect.signature(module.forward)
    keywords = in_signature_order(signature, keywords or {})
    how = (module, arguments, keywords, free or {}, dynamic_shapes)
    trace = partial(_trace_joint if backward else _trace, *how)
    # Export sees neither a read of .data nor an assignment to it.
    with (
        mock.patch.object(FakeTensor, "data", property(torch.Tensor.detach, _refuse_new_data)),
        keeping_idle_conversions(),
    ):
        program = trace_for_any_boxes(partial(trace_with_guards, trace))
    if not backward:
        check_training(module)
    _check_sizes(program, module, _example(*how))
    return Traced(program, call_record(program, signature, ADDED_ARGUMENT if backward else None))
