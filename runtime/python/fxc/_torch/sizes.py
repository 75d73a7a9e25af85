"""PyTorch's symbolic sizes, and memory layouts, in the terms of a .graph file."""

from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

_TYPICAL_UNKNOWN_SIZE = 64
_OPERATORS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_FUNCTIONS = {"Max": "max", "Min": "min"}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Unsupported(Exception):
    """Why something is left to eager PyTorch."""


def expression_of(size: Any) -> Any:
    return size.node.expr if isinstance(size, SYMBOLIC) else sympy.Integer(size)


def sizes_in(value: Any) -> list[Any]:
    """The symbolic numbers in a nest of tensors and numbers."""
    shapes = (leaf.shape if isinstance(leaf, torch.Tensor) else [leaf] for leaf in pytree.tree_leaves(value))
    return [size for shape in shapes for size in shape if isinstance(size, SYMBOLIC)]


def symbols_in(value: Any) -> set[Any]:
    return {symbol for size in sizes_in(value) for symbol in expression_of(size).free_symbols}


def size_text(expression: Any) -> str:
    kind = type(expression).__name__
    if expression.is_Integer or (expression.is_Symbol and expression.is_integer):
        return str(expression)
    if kind in ("CeilToInt", "FloorToInt") and type(expression.args[0]).__name__ == "IntTrueDiv":
        dividend, divisor = map(size_text, expression.args[0].args)
        return f"(0 - (0 - {dividend}) // {divisor})" if kind == "CeilToInt" else f"({dividend} // {divisor})"
    operands = [size_text(operand) for operand in expression.args]
    if kind in _OPERATORS:
        return f"({f' {_OPERATORS[kind]} '.join(operands)})"
    if kind in _FUNCTIONS:
        return f"{_FUNCTIONS[kind]}({', '.join(operands)})"
    if kind in ("Pow", "PowByNatural") and expression.args[1].is_Integer and expression.args[1] > 0:
        return f"({' * '.join(operands[:1] * int(expression.args[1]))})"
    raise Unsupported(f"fxc has no size expression for {expression}")


def typical(size: Any) -> int:
    """The example's value. Asking for it adds no guard."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    expression = size.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, sympy.Integer(_TYPICAL_UNKNOWN_SIZE))))


def symbol_limits(size: Any) -> dict[str, int]:
    """For a size that is one symbol: the range that PyTorch's guards hold it to."""
    bounds = size.node.shape_env.var_to_range[size.node.expr]
    low = int(bounds.lower) if bounds.lower.is_Integer else -(2**62)
    high = int(bounds.upper) if bounds.upper.is_Integer and bounds.upper < 2**62 else None
    usual = max(low, typical(size))
    return {"min": low, "typical": usual} if high is None else {"min": low, "typical": min(usual, high), "max": high}


def memory_order(tensor: Any) -> list[int] | None:
    """The permutation that makes a tensor contiguous. None if its elements overlap or have gaps."""
    sizes, strides = [typical(size) for size in tensor.shape], [typical(stride) for stride in tensor.stride()]
    order = list(range(len(sizes)))
    if 0 in sizes:
        return order
    places = [dimension for dimension in order if sizes[dimension] != 1]
    expected = 1
    for place, dimension in zip(reversed(places), sorted(places, key=strides.__getitem__), strict=True):
        if strides[dimension] != expected:
            return None
        order[place] = dimension
        expected *= sizes[dimension]
    return order


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
