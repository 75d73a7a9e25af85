"""Warnings about an export that succeeds, but may not give what was meant."""

import itertools
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import sympy
import torch
from torch._export.non_strict_utils import _flatten_dynamic_shapes
from torch.utils._sympy.printers import PythonPrinter

from fxc._errors import ExportWarning
from fxc._torch.releases import example_sizes
from fxc._torch.sizes import expression_of

_SMALL_SIZES = range(2, 34)
_LARGE_SIZES = [2**bits + extra for bits in range(6, 17) for extra in (0, 1)]  # beyond, only index widths guard


class _FreeSize(NamedTuple):
    name: str
    size: Any
    asked: Any  # a Dim, or a hint such as Dim.AUTO


def warn(message: str) -> None:
    """Names the line that called into this package."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fxc."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, ExportWarning, stacklevel=level)


def check_training(module: torch.nn.Module) -> None:
    """The module of an exported program, as from PT2E, has a `train` of its own: its graph ignores the flag."""
    exported = {part for each in module.modules() if "train" in vars(each) for part in each.modules()}
    if names := [name for name, each in module.named_modules() if each.training and each not in exported]:
        subject = f"the submodule {names[0]!r}" if names[0] else "the module"
        warn(
            f"{subject} is in training mode, so the library would drop out and normalise as in training; "
            "for inference, call module.eval() before fxc.export"
        )


def _free_sizes(program: Any, asked: Iterable[tuple[str, Any]]) -> Iterator[_FreeSize]:
    values = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    inputs = [each.arg for each in program.graph_signature.input_specs if each.kind.name == "USER_INPUT"]
    for (path, shape), argument in zip(asked, inputs, strict=False):  # `backward` adds inputs
        value = values.get(argument.name)
        if isinstance(value, torch.Tensor):
            dimensions = shape.items() if isinstance(shape, Mapping) else enumerate(shape or ())
            sizes = [_FreeSize(f"{path}.size({d})", value.shape[d], each) for d, each in dimensions]
        else:
            sizes = [_FreeSize(path, value, shape)]
        for size in sizes:
            if not isinstance(size.asked, int | None) and size.asked != torch.export.Dim.STATIC:
                yield size


def _nearest_refusal(free: _FreeSize) -> tuple[Any, int] | None:
    """The first guard to fail as this size alone leaves the example's, and the size at which it does. Most guards hold
    for every size, but PyTorch cannot prove so, and so they are tried."""
    shapes, expression = free.size.node.shape_env, expression_of(free.size)
    if not expression.is_Symbol:  # other free sizes decide it
        return None
    example = dict(example_sizes(shapes))
    low, high = getattr(free.asked, "min", None) or 2, getattr(free.asked, "max", None) or sys.maxsize
    usual = int(example[expression])
    sizes = {n for n in itertools.chain(_SMALL_SIZES, _LARGE_SIZES, (usual - 1, usual + 1)) if max(low, 2) <= n <= high}
    guards = dict.fromkeys(shapes.replace(each.expr) for each in shapes.guards)
    own = [guard for guard in guards if expression in guard.free_symbols]
    for size in sorted(sizes, key=lambda n: abs(n - usual)):
        values = example | {expression: sympy.Integer(size)}
        for guard in own:
            if _fails(guard, values):
                return guard, size
    return None


def _fails(guard: Any, values: Mapping[Any, Any]) -> bool:
    try:
        return guard.xreplace(values) is sympy.false
    except ZeroDivisionError:  # another guard keeps that size out
        return False


def check_free_sizes(program: Any, paths: list[str], named: Mapping[str, Any], dynamic_shapes: Any) -> None:
    """`named` has the arguments as `forward` binds them, and `paths` names their leaves."""
    arguments = dict(named) if isinstance(dynamic_shapes, Mapping) else type(dynamic_shapes)(named.values())
    asked = zip(paths, _flatten_dynamic_shapes(arguments, dynamic_shapes), strict=True)
    first_of: dict[Any, _FreeSize] = {}  # sizes that must be equal have one expression
    for free in _free_sizes(program, asked):
        if expression_of(free.size).free_symbols:
            first_of.setdefault(expression_of(free.size), free)
        else:
            warn(f"{free.name} was to be free, but the trace pins it to the example's size; the library takes no other")
    names = {expression: sympy.Symbol(free.name, integer=True) for expression, free in first_of.items()}
    for free in first_of.values():
        if refusal := _nearest_refusal(free):
            guard = PythonPrinter().doprint(refusal[0].xreplace(names))
            warn(f"{free.name} was to be free, but the trace holds only if {guard}; the library refuses {refusal[1]}")
