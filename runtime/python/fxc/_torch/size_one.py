"""Guards against the sizes of 1 at which a module does something else than its trace.

PyTorch traces as if each free size were 2 or more. It answers `if length > 1` from that and records no guard, yet the
library takes a length of 1. So we note the tests that Python code makes on sizes. Where a size of 1 would change an
answer, we trace again with those answers, and refuse that size unless the graph does the same."""

import logging
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

import sympy
import torch
from torch._dynamo import symbolic_convert
from torch._guards import detect_fake_mode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from fxc._torch.advice import warn
from fxc._torch.at_size import Values, are_same, find_resized_node
from fxc._torch.releases import example_sizes, source_name
from fxc._torch.size_zero import watch_comparisons, zero_guards
from fxc._torch.sizes import SYMBOLIC, expression_of

log = logging.getLogger("fxc")

_MOST_CASES = 32  # sets of sizes that are 1 together; any further set is refused unseen
_NODE_MODULE = "torch.fx.experimental.sym_node"
_RELAYS = ("torch", _NODE_MODULE, "torch.fx.experimental.symbolic_shapes")
_WATCHER = watch_comparisons.__module__
_TRACER = ("torch._", "torch.fx.", "torch.export.", "torch.utils._")
_INTERPRETER = ("torch._dynamo.variables.", "torch._dynamo.symbolic_convert")  # runs the functions of control flow


class _Test(NamedTuple):
    answer: Any
    place: str
    is_guarded: bool


class _One(NamedTuple):
    """An input's size is 1 when `symbol` has `value`."""

    size: str
    symbol: Any
    value: Any


Tests = dict[Any, _Test]  # by expression
Case = frozenset[_One]


def _place_of_test() -> str | None:
    """None for a test that an op or the tracer makes for itself. C++ calls a SymNode directly."""
    relay, frame = "", sys._getframe(2)
    while (module := frame.f_globals.get("__name__", "")) in (*_RELAYS, _WATCHER) and frame.f_back:
        relay, frame = relay if module == _WATCHER else module, frame.f_back
    if relay == _NODE_MODULE or (module.startswith(_TRACER) and not module.startswith(_INTERPRETER)):
        return None
    is_dynamos_guard = not module and frame.f_code.co_name == "guard"
    return None if is_dynamos_guard else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _in_exports_terms(shapes: Any, expression: Any) -> tuple[Any, Any]:
    """Dynamo interprets the functions of control flow with symbols of its own, which stand for the export's sizes."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    if translator is None or translator.output.shape_env is not shapes:
        return shapes, expression
    sources = {symbol: shapes.var_to_sources.get(symbol) for symbol in expression.free_symbols}
    scope = {"G": translator.output.root_tx.f_globals, "L": translator.output.root_tx.f_locals}
    sizes = {symbol: eval(source_name(found[0]), scope) for symbol, found in sources.items() if found}
    outer = [size.node.shape_env for size in sizes.values() if isinstance(size, SYMBOLIC)]
    if not outer or len(sizes) < len(sources):
        return shapes, sympy.true
    return outer[0], expression.xreplace({symbol: expression_of(size) for symbol, size in sizes.items()})


@contextmanager
def _watch_tests(values: Values) -> Iterator[Tests]:
    """Python code gets the answers that it would at `values`, while the ops still see free sizes."""
    tests: Tests = {}
    evaluate = ShapeEnv.evaluate_sym_node

    def watched(shapes: Any, node: Any, size_oblivious: bool = False, fallback_value: bool | None = None) -> Any:
        if not (place := _place_of_test()):
            return evaluate(shapes, node, size_oblivious, fallback_value)
        outer, expression = _in_exports_terms(shapes, node.expr)
        guard_count = len(outer.guards)
        if expression.free_symbols & values.keys():
            answer = outer.evaluate_expr(expression.xreplace(values), fallback_value=fallback_value)
        else:
            answer = evaluate(shapes, node, size_oblivious, fallback_value)
        if expression.free_symbols and expression.free_symbols <= example_sizes(outer).keys():
            tests.setdefault(expression, _Test(sympy.sympify(answer), place, len(outer.guards) > guard_count))
        return answer

    with mock.patch.object(ShapeEnv, "evaluate_sym_node", watched):
        yield tests


@contextmanager
def _plain_comparisons(values: Values) -> Iterator[None]:
    """`length > 1 and causal` passes a false comparison itself on, and ops take only a bool."""

    def plain(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def method(size: Any, other: Any) -> Any:
            result = compare(size, other)
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if not isinstance(result, torch.SymBool) or not caller or caller in _RELAYS or caller.startswith(_TRACER):
                return result
            symbols = expression_of(result).free_symbols
            return bool(result) if symbols <= values.keys() else result

        return method

    names = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
    methods: dict[str, Any] = {name: plain(getattr(torch.SymInt, name)) for name in names}
    with mock.patch.multiple(torch.SymInt, **methods):
        yield


class _Search:
    def __init__(self, trace: Callable[[], Any], program: Any, shapes: Any, tests: Tests) -> None:
        self._trace, self._program, self._shapes = trace, program, shapes
        self._guarded = {(expression, test.answer) for expression, test in tests.items() if test.is_guarded}
        self._ranges = {symbol: span for symbol, span in shapes.var_to_range.items() if span.is_int}
        self._ones = self._find_ones()
        self._tests = self._open_tests(tests)
        self.refused: list[Case] = []

    def _find_ones(self) -> list[_One]:
        ones: dict[tuple[Any, Any], _One] = {}
        for symbol, sources in self._shapes.var_to_sources.items():
            size = self._shapes.replace(symbol)
            if not sources or not source_name(sources[0]).startswith("L[") or len(size.free_symbols) != 1:
                continue
            [root] = size.free_symbols
            slope, offset = (size.xreplace({root: 1}) - size.xreplace({root: 0})), size.xreplace({root: 0})
            if slope and root in self._ranges and self._ranges[symbol].lower == 2 and (1 - offset) % slope == 0:
                value = sympy.Integer((1 - offset) // slope)
                ones.setdefault((root, value), _One(source_name(sources[0]), root, value))
        return [one for one in ones.values() if one.value > 0 and self._is_possible({one.symbol: one.value})]

    def _guards_at(self, values: Values) -> list[Any]:
        return [self._shapes.replace(guard.expr).xreplace(values) for guard in self._shapes.guards]

    def _is_possible(self, values: Values) -> bool:
        return sympy.false not in self._guards_at(values)

    def _open_tests(self, tests: Tests) -> Tests:
        """Those whose answers follow from no guard, and not from the ranges once these include 1."""
        ranges = self._ranges | {one.symbol: ValueRanges(1, self._ranges[one.symbol].upper) for one in self._ones}
        unguarded = {
            self._shapes.replace(e): test for e, test in tests.items() if (e, test.answer) not in self._guarded
        }
        return {e: test for e, test in unguarded.items() if bound_sympy(e, ranges) != ValueRanges.wrap(test.answer)}

    def _changed_test(self, tests: Tests, values: Values) -> _Test | None:
        facts = tuple(guard for guard in self._guards_at(values) if guard.free_symbols)
        for expression, test in tests.items():
            if self._shapes._maybe_evaluate_static(expression.xreplace(values), axioms=facts) != test.answer:
                return test
        return None

    def _trace_at(self, values: Values) -> Tests | None:
        """The tests that the module makes at `values`, or None unless it does the same as the program there."""
        symbols = example_sizes(self._shapes)
        sizes = {symbol: self._shapes.replace(symbol).xreplace(values) for symbol in symbols}
        known = {symbol: size for symbol, size in sizes.items() if size.is_Integer} | dict(values)
        try:
            with _watch_tests(known) as tests, _plain_comparisons(known), warnings.catch_warnings(action="ignore"):
                program = self._trace()
        except Exception:  # the module raises there, or takes a path that holds for no other size
            return None
        tests = self._open_tests(tests)
        is_same = not self._changed_test(tests, values) and are_same(self._program, program, values, set(symbols))
        return tests if is_same else None

    def _refuse(self, case: Case, reason: str) -> None:
        self.refused.append(case)
        sizes = " with ".join(sorted(f"{one.size} == 1" for one in case))
        log.info("the library will refuse %s: %s", sizes, reason)
        warn(f"the library will refuse {sizes}: {reason}")

    def check_ops(self, program: Any) -> None:
        """A fact that follows from lower bounds fails first at the least sizes, so one point for each size will do."""
        example = dict(example_sizes(self._shapes))
        least = {
            symbol: max(self._ranges[symbol].lower, sympy.Integer(2)) for symbol in example if symbol in self._ranges
        }
        accepted: dict[Any, Any] = {}
        for one in list(self._ones):
            values = accepted | {one.symbol: one.value}
            point = (least if self._is_possible(least | values) else example) | values
            if node := find_resized_node(program, one.symbol, point, example):
                self._refuse(frozenset([one]), f"node '{node.name}' ({node.target}) has other sizes there")
                self._ones.remove(one)
            else:
                accepted = values

    def check_tests(self) -> None:
        """Each case has exactly its own sizes at 1. It grows by each further size that its tests depend on."""
        pending: deque[tuple[Case, Tests]] = deque([(frozenset(), self._tests)])
        seen = set()
        while pending:
            smaller, tests = pending.popleft()
            symbols = {symbol for expression in tests for symbol in expression.free_symbols}
            for case in (smaller | {one} for one in self._ones if one.symbol in symbols - {o.symbol for o in smaller}):
                values = {one.symbol: one.value for one in case}
                if case in seen or any(refused <= case for refused in self.refused) or not self._is_possible(values):
                    continue
                seen.add(case)
                if len(seen) > _MOST_CASES:
                    self._refuse(case, "the module tests too many sizes")
                elif not (changed := self._changed_test(tests, values)):
                    pending.append((case, tests))
                elif (found := self._trace_at(values)) is not None:
                    pending.append((case, found))
                else:
                    self._refuse(case, f"the test at {changed.place} takes another path there")


def trace_with_guards(trace: Callable[[], list[Any]]) -> Any:
    """`trace` returns the programs that it made from one another. The last is the result."""
    with _watch_tests({}) as tests, watch_comparisons() as comparisons:
        *earlier, program = trace()
    mode = detect_fake_mode([node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")])
    if mode and mode.shape_env:
        search = _Search(lambda: trace()[-1], program, mode.shape_env, tests)
        for each in (*earlier, program):
            search.check_ops(each)
        search.check_tests()
        program._guards_code += [" or ".join(sorted(f"{one.size} >= 2" for one in case)) for case in search.refused]
        unguarded = {expression: test.answer for expression, test in tests.items() if not test.is_guarded}
        program._guards_code += zero_guards([*earlier, program], mode.shape_env, comparisons, unguarded)
    return program
