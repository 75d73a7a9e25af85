"""torch.compile(model, backend="fxc"): cuts each ATen graph into runs that fxc compiles, and nodes between them."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from fxc._errors import CompileError
from fxc._torch import recompute, seeds
from fxc._torch.graph_file import device_for, is_view, saves_its_draws, value_of
from fxc._torch.partition import Options, Partition, log
from fxc._torch.saved_layout import save_channels_last
from fxc._torch.sizes import SYMBOLIC, Unsupported, expression_of, memory_order, symbols_in

Sources = dict[Any, tuple[Any, int | None]]  # for a symbol: the node that is it, or a tensor and a dimension

# fxc's own CUDA graphs are always on. Unlike Inductor's they hold no results, which is what people turn those off for.
_MODES: dict[str, dict[str, Any]] = {
    "default": {},
    "reduce-overhead": {},
    "max-autotune": {"autotune": True},
    "max-autotune-no-cudagraphs": {"autotune": True},
}


class _Builder:
    """Copies nodes into a new graph. Sizes and views are made where they are first needed: they cost no memory
    traffic, and a view that PyTorch makes has the strides and the aliasing that its users expect."""

    def __init__(self, sources: Sources) -> None:
        self.graph = fx.Graph()
        self.copies: dict[Any, Any] = {}
        self._sources = sources
        self._tracer = fx.proxy.GraphAppendingTracer(self.graph)
        self._symbols: dict[Any, Any] = {}

    def bind(self, symbol: Any, node: Any) -> None:
        self._symbols[symbol] = fx.Proxy(node, self._tracer)

    def symbol(self, symbol: Any) -> Any:
        if symbol not in self._symbols:
            source, dimension = self._sources[symbol]
            node = self.copy(source)
            self.bind(symbol, node if dimension is None else self.graph.call_method("size", (node, dimension)))
        return self._symbols[symbol].node

    def copy(self, node: Any) -> Any:
        if node not in self.copies:
            self.copies[node] = self.graph.node_copy(node, self.operand)
        return self.copies[node]

    def operand(self, node: Any) -> Any:
        value = value_of(node)
        if node in self.copies or not isinstance(value, (*SYMBOLIC, int, float)):
            return self.copy(node)
        if not isinstance(value, SYMBOLIC):
            return value
        if not symbols_in(value):
            return value.node.pytype(expression_of(value))
        tensors = [each for each in node.all_input_nodes if isinstance(value_of(each), torch.Tensor)]
        is_computed = node.op == "call_function" and node.target is not operator.getitem
        if is_computed and not expression_of(value).is_Symbol and all(t in self.copies for t in tensors):
            return self.copy(node)
        for symbol in symbols_in(value):  # the size of a tensor that stays inside a partition
            self.symbol(symbol)
        return sympy_interp(PythonReferenceAnalysis, self._symbols, expression_of(value)).node


def _eager_module(
    sizes: Mapping[Any, Any], inputs: Sequence[Any], nodes: Sequence[Any], outputs: Sequence[Any], options: Options
) -> Any:
    builder = _Builder({})

    def placeholder(name: str, value: Any) -> Any:
        node = builder.graph.placeholder(name)
        node.meta["val"] = value
        return node

    for symbol, size in sizes.items():
        builder.bind(symbol, placeholder(str(symbol), size))
    builder.copies.update({node: placeholder(node.name, value_of(node)) for node in inputs})
    for node in nodes:
        builder.copy(node)
    builder.graph.output([builder.copies[node] for node in outputs])
    module = fx.GraphModule({}, builder.graph)
    if any(map(saves_its_draws, nodes)):
        return _Splitter(module, replace(options, allow_eager=False), saves_its_draws).split()
    return module


def _shows_all(view: Any, base: Any) -> bool:
    shown, whole = value_of(view), value_of(base)
    if not isinstance(shown, torch.Tensor) or not isinstance(whole, torch.Tensor):
        return False
    is_plain = shown.dtype == whole.dtype and not shown.is_conj() and memory_order(shown) is not None
    return is_plain and bool(expression_of(shown.numel()) == expression_of(whole.numel()))


class _Splitter:
    """Runs follow the graph's order, so effects keep theirs and no cycle can arise."""

    def __init__(self, module: Any, options: Options, takes: Callable[[Any], bool] = lambda _node: True) -> None:
        self._module, self._options, self._takes = module, options, takes
        self._sources: Sources = {}
        self._builder = _Builder(self._sources)
        self._run: list[Any] = []
        self._device: Any = None

    def split(self) -> Any:
        seeds.settle(self._module.graph)
        for node in self._module.graph.nodes:
            if node.op == "get_attr":
                node.meta.setdefault("val", operator.attrgetter(node.target)(self._module))
            if node.op == "output":
                self._end_run()
            if node.op != "call_function":
                self._keep(node)
            elif not self._is_known_size(node):
                self._place(node)
        return fx.GraphModule(self._module, self._builder.graph)

    def _is_known_size(self, node: Any) -> bool:
        value = value_of(node)
        return isinstance(value, (*SYMBOLIC, int, float)) and symbols_in(value) <= self._sources.keys()

    def _keep(self, node: Any) -> None:
        self._builder.copy(node)
        value = value_of(node)
        for dimension, size in enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]:
            if isinstance(size, SYMBOLIC) and expression_of(size).is_Symbol:
                self._sources.setdefault(expression_of(size), (node, dimension))

    def _place(self, node: Any) -> None:
        if node.target is operator.getitem:
            if node.args[0] in self._builder.copies:
                self._keep(node)
            return  # otherwise it joined a run with its tuple
        if not self._takes(node):
            self._end_run()
            self._keep(node)
            return
        try:
            device = device_for(node)
            if not symbols_in([value_of(each) for each in (node, *node.all_input_nodes)]) <= self._sources.keys():
                raise Unsupported("a size depends on data")
        except Unsupported as reason:
            message = f"node '{node.name}' ({node.target}) is left to eager PyTorch: {reason}"
            if not self._options.allow_eager or saves_its_draws(node):
                raise CompileError(message) from None
            log.info("%s", message)
            self._end_run()
            self._keep(node)
            return
        if device != self._device:
            self._end_run()
        self._device = device
        parts = (user for user in node.users if user.target is operator.getitem)
        self._run += [node, *(part for part in parts if not self._is_known_size(part))]

    def _end_run(self) -> None:
        nodes, self._run = self._run, []
        members = set(nodes)
        leaving: dict[Any, Any] = {}  # what leaves in each one's place
        for node in reversed(nodes):
            users = (user for user in node.users if not self._is_known_size(user))
            exits = [user for user in users if user not in members or (user in leaving and is_view(user))]
            if exits:  # a view that alone shows all of a result can be the result, and cost no call
                is_hidden = len(exits) == 1 and exits[0] in members and _shows_all(exits[0], node)
                leaving[node] = leaving[exits[0]] if is_hidden else node
        if all(map(is_view, nodes)):
            return
        outputs = [leaving[node] for node in nodes if node in leaving and not is_view(node)]
        self._builder.copies.update({node: None for node in outputs if value_of(node) is None})
        outputs = [node for node in outputs if value_of(node) is not None]
        operands = dict.fromkeys(each for node in nodes for each in node.all_input_nodes if each not in members)
        inputs = [node for node in operands if isinstance(value_of(node), torch.Tensor)]
        symbols = sorted(symbols_in([value_of(node) for node in (*operands, *nodes)]), key=str)
        sizes = {}
        for symbol in symbols:
            source, dimension = self._sources[symbol]
            sizes[symbol] = value_of(source) if dimension is None else value_of(source).shape[dimension]
        make_eager = partial(_eager_module, sizes, inputs, nodes, outputs, self._options)
        partition = Partition(sizes, inputs, nodes, outputs, self._device, self._options, make_eager)

        def fxc_partition(*arguments: Any) -> Any:  # FX calls only what has a name
            return partition.run(arguments)

        builder = self._builder
        call = builder.graph.call_function(fxc_partition, (*map(builder.symbol, symbols), *map(builder.copy, inputs)))
        for place, node in enumerate(outputs):
            builder.copies[node] = builder.graph.call_function(operator.getitem, (call, place))


def _boxed(module: Any) -> Callable[[list[Any]], Any]:
    """Takes a list of the inputs and empties it, so that each saved tensor is freed after its last use."""
    graph, inputs = module.graph, module.graph.find_nodes(op="placeholder")
    with graph.inserting_before(next(iter(graph.nodes))):
        box = graph.placeholder("fxc__inputs")
        for place, node in enumerate(inputs):
            if node.users:
                node.replace_all_uses_with(graph.call_function(operator.getitem, (box, place)))
        graph.call_method("clear", (box,))
    for node in inputs:
        graph.erase_node(node)
    module.recompile()
    boxed: Any = partial(module.forward)  # a method takes no attributes
    boxed._boxed_call = True
    return cast(Callable[[list[Any]], Any], boxed)


def _split_joint(joint: Any, inputs: Sequence[Any], **how: Any) -> Any:
    seeds.settle(joint.graph)
    forward, backward = recompute.partition(joint, inputs, **how)
    save_channels_last(forward, backward, how["num_fwd_outputs"])
    return forward, backward


def backend(
    module: Any, example_inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    if mode is not None and mode not in _MODES:
        raise ValueError(f"the fxc backend has no mode {mode!r}; it has {', '.join(_MODES)}")
    if unknown := set(options or {}) - set(Options.__annotations__):
        raise ValueError(f"the fxc backend has no option {min(unknown)!r}; it has {', '.join(Options.__annotations__)}")
    settings = Options(**(_MODES[mode or "default"] | dict(options or {})))

    def compile_graph(graph_module: Any, _inputs: Sequence[Any]) -> Any:
        return _boxed(_Splitter(graph_module, settings).split())

    compiled: Callable[..., Any] = aot_autograd(fw_compiler=compile_graph, partition_fn=_split_joint)(
        module, example_inputs
    )
    return compiled
