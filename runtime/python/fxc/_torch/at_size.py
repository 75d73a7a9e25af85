"""What an exported program is when some of its symbols have known values."""

import operator
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

from fxc._torch.sizes import SYMBOLIC, expression_of, symbols_in

Values = Mapping[Any, Any]  # SymPy's integers, by symbol

_aten = torch.ops.aten
# Each returns its operand itself whenever it keeps the shape.
_RESIZING_VIEWS = (_aten.alias, _aten.expand, _aten.expand_as, _aten.reshape, _aten.slice, _aten.view)


def _number(size: Any, values: Values) -> Any:
    expression = expression_of(size).xreplace(values)
    if getattr(expression, "free_symbols", None):
        return expression
    return size.node.pytype(expression) if isinstance(size, SYMBOLIC) else size


def _sizes(value: Any, values: Values) -> list[Any]:
    """For each leaf, a tensor's shape or an integer's value."""
    leaves = (leaf for leaf in pytree.tree_leaves(value) if isinstance(leaf, torch.Tensor | torch.SymInt | int))
    return [[_number(size, values) for size in getattr(leaf, "shape", [leaf])] for leaf in leaves]


def _stand_in(value: Any, values: Values) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty(_sizes(value, values)[0], dtype=value.dtype, device="meta")
    if isinstance(value, torch.device):
        return torch.device("meta")
    return _number(value, values) if isinstance(value, SYMBOLIC) else value


def _keeps_its_record(node: Any, values: Values) -> bool:
    operands = fx.node.map_arg((node.args, node.kwargs), lambda operand: operand.meta.get("val"))
    try:
        arguments, keywords = pytree.tree_map(lambda value: _stand_in(value, values), operands)
        result = node.target(*arguments, **keywords)
    except Exception:  # it needs data, or rejects these sizes as the library's own checks do
        return True
    return _sizes(result, {}) == _sizes(node.meta["val"], values)


def find_resized_node(program: Any, symbol: Any, values: Values, example: Values) -> Any:
    """A node that uses `symbol`, and whose sizes at `values` are not those that the trace went on with, or None.
    `x[:2]` and `x.squeeze()` are such nodes at a size of 1."""
    graphs = (module.graph for module in program.graph_module.modules() if isinstance(module, fx.GraphModule))
    with warnings.catch_warnings(action="ignore"):
        for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
            record = node.meta.get("val")
            if (
                record is None
                or node.target is operator.getitem
                or isinstance(node.target, torch._ops.HigherOrderOperator)
            ):
                continue
            used = symbols_in([record, *(operand.meta.get("val") for operand in node.all_input_nodes)])
            if symbol not in used or not used <= values.keys():
                continue
            # A few ops have other sizes on the meta device, whatever their operands'.
            if not _keeps_its_record(node, values) and _keeps_its_record(node, example):
                return node
    return None


def _operands(node: Any, values: Values) -> dict[Any, Any]:
    if not isinstance(node.target, torch._ops.OpOverload):
        return dict(enumerate(node.args)) | dict(node.kwargs)
    schema = node.target._schema.arguments
    named = {each.name: each.default_value for each in schema} | dict(node.kwargs)
    named |= {each.name: argument for each, argument in zip(schema, node.args, strict=False)}
    if "is_causal" in named and "key" in named and _sizes(named["key"].meta["val"], values)[0][-2] == 1:
        named["is_causal"] = False  # every query sees the only key
    return named


class _Listing:
    """A graph's live nodes as text, with sizes in place of the nodes that compute them, and no view that is idle."""

    def __init__(self, module: Any, values: Values, known: set[Any]) -> None:
        self._module, self._values, self._known = module, values, known
        self._names: dict[Any, str] = {}
        self.lines: list[str] = []
        self.live: set[Any] = set()
        for node in reversed(module.graph.nodes):
            if node in self.live or (node.op != "placeholder" and node.is_impure() and not self._is_size(node)):
                self.live |= {node} if self._is_size(node) else {node, *self._needs(node)}
        for place, node in enumerate(module.graph.nodes):
            if node in self.live:
                self._names[node] = f"input {place}" if node.op == "placeholder" else self._name(node)

    def _is_size(self, node: Any) -> bool:
        value = node.meta.get("val")
        return node.op != "output" and isinstance(value, SYMBOLIC) and symbols_in(value) <= self._known

    def _is_idle(self, node: Any) -> bool:
        op = getattr(node.target, "overloadpacket", None)
        if op is not _aten.contiguous and op not in _RESIZING_VIEWS:
            return False
        before, after = node.args[0].meta["val"], node.meta["val"]
        if op is _aten.contiguous:
            return _sizes(before.stride(), {}) == _sizes(after.stride(), {})
        return before.dtype == after.dtype and _sizes(before, self._values) == _sizes(after, self._values)

    def _needs(self, node: Any) -> Any:
        return node.args[:1] if self._is_idle(node) else node.all_input_nodes

    def _text(self, operand: Any) -> str:
        return self._names[operand] if isinstance(operand, fx.Node) else repr(operand)

    def _name(self, node: Any) -> str:
        if self._is_size(node):
            return repr(_number(node.meta["val"], self._values))
        if self._is_idle(node):
            return self._names[node.args[0]]
        if node.op == "get_attr":
            target = operator.attrgetter(node.target)(self._module)
            is_graph = isinstance(target, fx.GraphModule)
            return repr(_Listing(target, self._values, self._known).lines if is_graph else target)
        operands = {
            name: fx.node.map_aggregate(each, self._text) for name, each in _operands(node, self._values).items()
        }
        self.lines.append(f"{node.target} {operands}")
        return f"node {len(self.lines)}"


def _inputs(program: Any) -> list[Any]:
    return [(each.kind, each.target) for each in program.graph_signature.input_specs]


def _is_same_constant(first: Any, second: Any) -> bool:
    tensors = isinstance(first, torch.Tensor) and isinstance(second, torch.Tensor)
    return first is second or (tensors and first.dtype == second.dtype and first.equal(second))


def are_same(first: Any, second: Any, values: Values, known: set[Any]) -> bool:
    """Whether two traces of one module do the same at `values`. `known` are the symbols of the inputs."""
    return (
        _inputs(first) == _inputs(second)
        and first.call_spec.out_spec == second.call_spec.out_spec
        and all(_is_same_constant(value, second.constants.get(name)) for name, value in first.constants.items())
        and _Listing(first.graph_module, values, known).lines == _Listing(second.graph_module, values, known).lines
    )
