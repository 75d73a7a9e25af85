"""Guards against the sizes of 0 at which a module may do something else than its trace.

The library takes 0 where a Dim's minimum is that. To SymPy every size is positive, so `if length > 0` is answered
before PyTorch even sees a test, and `max(length, 1)` becomes `length`. So we note the comparisons themselves, and
refuse 0 unless each must have its answer there too."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch.utils._sympy.functions import Max, Min
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from fxc._torch.at_size import find_resized_node
from fxc._torch.releases import example_sizes, source_name
from fxc._torch.sizes import expression_of

log = logging.getLogger("fxc")

_RELATIONS = {
    "__eq__": sympy.Eq,
    "__ne__": sympy.Ne,
    "__lt__": sympy.Lt,
    "__le__": sympy.Le,
    "__gt__": sympy.Gt,
    "__ge__": sympy.Ge,
    "__bool__": sympy.Ne,
}
_EXTREMES = {"__sym_max__": sympy.Ge, "__sym_min__": sympy.Le}
# Through these `max` and `min` reach a size.
_RELAYS = ("torch", "torch.overrides", "torch._export.non_strict_utils", "torch.fx.experimental.proxy_tensor")
_TRACER = ("torch._", "torch.fx.", "torch.export.", "torch.utils._")


class Comparison(NamedTuple):
    relation: Any
    left: Any
    right: Any
    answer: bool


def _term(number: Any) -> Any:
    return sympy.Float(number) if isinstance(number, float) else expression_of(number)


def _is_users_call() -> bool:
    frame = sys._getframe(2)
    while (module := frame.f_globals.get("__name__", "")) in _RELAYS and frame.f_back:
        frame = frame.f_back
    return not module.startswith(_TRACER)


@contextmanager
def watch_comparisons() -> Iterator[set[Comparison]]:
    """Those of sizes that Python code makes, and that SymPy answers by itself."""
    seen: set[Comparison] = set()

    def watched(name: str) -> Callable[..., Any]:
        compare = getattr(torch.SymInt, name)

        def method(size: Any, *other: Any) -> Any:
            caller = sys._getframe(1).f_globals.get("__name__", "")
            right = other[0] if other else 0
            if caller != "torch" and not caller.startswith(_TRACER) and isinstance(right, int | float | torch.SymInt):
                sides = _term(size), _term(right)
                if not (answer := _RELATIONS[name](*sides)).free_symbols:
                    seen.add(Comparison(_RELATIONS[name], *sides, bool(answer)))
            return compare(size, *other)

        return method

    def watched_extreme(name: str) -> Callable[..., Any]:
        choose = getattr(torch.SymInt, name)

        def method(size: Any, other: Any) -> Any:
            result = choose(size, other)
            if result is not NotImplemented and _is_users_call():
                chosen = _term(result)
                kept = chosen.args if isinstance(chosen, Max | Min) else (chosen,)
                dropped = {_term(size), _term(other)} - {*kept}
                seen.update(Comparison(_EXTREMES[name], chosen, operand, True) for operand in dropped)
            return result

        return method

    absolute = torch.SymInt.__abs__

    def watched_absolute(size: Any) -> Any:
        result = absolute(size)
        if _is_users_call():
            seen.add(Comparison(sympy.Ge, _term(result), sympy.Integer(0), True))
        return result

    methods: dict[str, Any] = {name: watched(name) for name in _RELATIONS}
    methods |= {name: watched_extreme(name) for name in _EXTREMES} | {"__abs__": watched_absolute}
    with mock.patch.multiple(torch.SymInt, **methods):
        yield seen


def _has_interpreted_code(program: Any) -> bool:
    """Dynamo interprets the functions of control flow, and we do not see their comparisons."""
    modules = (module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule))
    targets = (node.target for module in modules for node in module.graph.nodes)
    return any(isinstance(op, torch._ops.HigherOrderOperator) and not op.name().startswith("wrap") for op in targets)


def zero_guards(programs: list[Any], shapes: Any, comparisons: set[Comparison], tests: dict[Any, Any]) -> list[str]:
    """`tests` has the answer of each test that PyTorch saw and left no guard for. The last program is the result."""
    zeros = {symbol for symbol, span in programs[-1].range_constraints.items() if span.lower == 0}
    names = {source_name(sources[0]): symbol for symbol, sources in shapes.var_to_sources.items() if sources}
    sizes = {name: shapes.replace(s) for name, s in names.items() if name.startswith("L[") and ".size()" in name}
    roots = {root for size in sizes.values() for root in size.free_symbols} & shapes.var_to_range.keys()
    # Stand-ins that SymPy does not take to be positive.
    plain = {root: sympy.Dummy(integer=True) for root in roots}
    ranges = dict(shapes.var_to_range)
    for root in roots:
        span = ranges[root]
        ranges[plain[root]] = ValueRanges(0 if root in zeros else 1 if span.lower == 2 else span.lower, span.upper)
    answers = [(relation(shapes.replace(x), shapes.replace(y), evaluate=False), a) for relation, x, y, a in comparisons]
    answers += [(shapes.replace(expression), answer) for expression, answer in tests.items()]
    example = dict(example_sizes(shapes))

    def may_differ(root: Any) -> bool:
        at_zero = {root: sympy.Integer(0)}
        return (
            _has_interpreted_code(programs[-1])
            or any(
                bound_sympy(test.xreplace(plain | at_zero), ranges) != ValueRanges.wrap(sympy.sympify(answer))
                for test, answer in answers
                if root in test.free_symbols
            )
            or any(find_resized_node(program, root, example | at_zero, example) for program in programs)
        )

    guards = []
    for name, size in sizes.items():
        if len(size.free_symbols) == 1 and size.free_symbols <= zeros:
            [root] = size.free_symbols
            if may_differ(root):
                guards.append(f"{name} != {size.xreplace({root: 0})}")
                log.info("the library will need %s", guards[-1])
    return guards
