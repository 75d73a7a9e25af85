"""Seeded random graphs, built while eager PyTorch runs them at several sizes at once.

Inputs are small multiples of 1/4, so most results are exact whatever the order of a sum. Only exact values reach ops
that jump, such as comparisons and casts; the others are compared with a tolerance.

A graph is written as .graph text, or is exported. Only an archive records strides, so only exported graphs have weights
and strided inputs.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from graphs import graph, node, typed
from layouts import Layout
from torch import Tensor

# The values of each symbol in the runs. `e` may be 0.
SYMBOLS = {"n": (3, 1, 19), "m": (5, 8, 1), "e": (2, 0, 4)}
RUNS = 3
CONSTANT_SIZES = (1, 2, 3, 4, 6, 8, 16, 33)
DTYPES = {
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "bool",
}
TYPE_NAMES = DTYPES | {torch.int16: "i16"}  # which i8 and u8 promote to
HALVES = (torch.float16, torch.bfloat16)
LARGEST = 1024
MOST_ELEMENTS = 20000

Size = tuple[int, ...]  # of one dimension, in each run


class Unsuitable(Exception):
    """The op that was drawn does not fit the values that were drawn."""


@dataclass(eq=False)
class Memory:
    """What the aliases of one tensor share."""

    exact: bool


@dataclass(eq=False)
class Value:
    name: str
    runs: list[Any]  # tensors, or integers for a size
    memory: Memory

    def __repr__(self) -> str:
        return self.name

    @property
    def dtype(self) -> torch.dtype:
        return self.runs[0].dtype

    @property
    def shape(self) -> list[Size]:
        return list(zip(*(tensor.shape for tensor in self.runs), strict=True))

    @property
    def rank(self) -> int:
        return self.runs[0].dim()


@dataclass
class Source:
    """An input or a weight."""

    sizes: Sequence[int | str]
    layout: Layout
    is_weight: bool
    given: list[Tensor]  # in each run, before any write
    value: Value


@dataclass
class Node:
    result: Value
    target: str
    arguments: Sequence[Any]
    keywords: dict[str, Any] = field(default_factory=dict)
    item: int | None = None  # of an op with several results
    sums: bool = False  # in 16 bits, where some of eager's kernels round after each term

    def evaluate(self, arguments: Sequence[Any], tracing: bool = False) -> Any:
        op = Tensor.size if self.target == "sym_size.int" else getattr(torch.ops.aten, self.target)
        if self.sums and not tracing:
            wide = [x.float() if torch.is_tensor(x) and x.dtype in HALVES else x for x in arguments]
            total = op(*wide, **self.keywords)
            return op(*arguments, **self.keywords).copy_(total)
        result = op(*arguments, **self.keywords)
        return result if self.item is None else result[self.item]

    def python(self) -> str:
        listed = [*map(repr, self.arguments), *(f"{key}={item!r}" for key, item in self.keywords.items())]
        return f"{self.result} = aten.{self.target}({', '.join(listed)}){'' if self.item is None else [self.item]}"


def in_run(argument: Any, run: int) -> Any:
    if isinstance(argument, list | tuple):
        return [in_run(item, run) for item in argument]
    return argument.runs[run] if isinstance(argument, Value) else argument


def values_in(arguments: Sequence[Any]) -> list[Value]:
    found = []
    for argument in arguments:
        if isinstance(argument, list | tuple):
            found += values_in(argument)
        elif isinstance(argument, Value):
            found.append(argument)
    return found


def sums_exactly(tensor: Tensor) -> bool:
    finite = tensor.double().nan_to_num(0, 0, 0)
    return bool((finite * 16 == (finite * 16).round()).all()) and float(finite.abs().sum()) < 2**15


@dataclass
class Graph:
    seed: int
    exported: bool = False
    sources: list[Source] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    values: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.random = random.Random(self.seed)
        self.numbers = torch.Generator().manual_seed(self.seed)
        self.named = 0
        self.symbols = self.exported_symbols() if self.exported else SYMBOLS

    def exported_symbols(self) -> dict[str, Size]:
        """The first run is the example. Export takes no size of 0, and is much slower with free sizes."""
        if self.random.random() < 0.6:
            return {}
        return {"n": (7, 1, self.random.choice([1, 2, 19])), "m": (5, self.random.choice([1, 2, 8]), 1)}

    def new_name(self) -> str:
        self.named += 1
        return f"g{self.seed}_{self.named}"

    def add_input(self, sizes: Sequence[int | str], dtype: torch.dtype, span: range | None = None) -> Value:
        """A span gives finite values: those integers, or their quarters."""
        special = dtype.is_floating_point and not span and self.random.random() < 0.2
        layout = Layout.draw(len(sizes), self.random) if self.exported else Layout(tuple(range(len(sizes))))
        is_weight = self.exported and not any(isinstance(size, str) for size in sizes) and self.random.random() < 0.35
        given: list[Tensor] = []
        for run in range(RUNS):
            shape = [self.symbols[size][run] if isinstance(size, str) else size for size in sizes]
            tensor = torch.randint(*((span.start, span.stop) if span else (-12, 13)), shape, generator=self.numbers)
            tensor = tensor.double() / 4 if dtype.is_floating_point else tensor > 0 if dtype == torch.bool else tensor
            for marker, replacement in ((3, math.inf), (-3, -math.inf), (0.25, math.nan)) if special else ():
                tensor[tensor == marker] = replacement
            given.append(given[0] if is_weight and run else layout.copy_of(tensor.to(dtype)))
        value = Value(self.new_name(), [layout.copy_of(tensor) for tensor in given], Memory(exact=True))
        self.sources.append(Source(sizes, layout, is_weight, given, value))
        self.values.append(value)
        return value

    def random_size(self) -> int | str:
        return self.random.choice([*CONSTANT_SIZES, *(name for name in "nnnmmme" if name in self.symbols)])

    def random_input(self, rank: int | None = None, dtype: torch.dtype | None = None) -> Value:
        sizes = [self.random_size() for _ in range(rank or self.random.choice([0, 1, 2, 2, 3, 3, 4]))]
        if math.prod(max(self.symbols[s]) if isinstance(s, str) else s for s in sizes) > MOST_ELEMENTS // 4:
            return self.random_input(rank, dtype)
        return self.add_input(sizes, dtype or self.random_dtype(), range(-12, 13) if dtype else None)

    def random_dtype(self) -> torch.dtype:
        return torch.float32 if self.random.random() < 0.55 else self.random.choice(list(DTYPES))

    def input_like(self, shape: Sequence[Size], dtype: torch.dtype, span: range | None = None) -> Value:
        """A new input that broadcasts to the shape: 1 stands in for a size that no symbol has."""
        names = {values: name for name, values in self.symbols.items()}
        return self.add_input([size[0] if len(set(size)) == 1 else names.get(size, 1) for size in shape], dtype, span)

    def pick(self, suits: Callable[[Value], Any] = lambda value: True) -> Value:
        """Recent values are likelier, which makes chains."""
        found = [value for value in self.values if suits(value)]
        if not found:
            raise Unsuitable
        return found[-1 - min(int(self.random.expovariate(0.45)), len(found) - 1)]

    def axis(self, value: Value) -> int:
        if not value.rank:
            raise Unsuitable
        return self.random.randrange(value.rank)

    def size(self, value: Value, axis: int) -> Value:
        size = Value(self.new_name(), list(value.shape[axis]), Memory(exact=True))
        self.nodes.append(Node(size, "sym_size.int", [value, axis]))
        return size

    def call(
        self,
        target: str,
        *arguments: Any,
        exact: bool = True,
        item: int | None = None,
        sums: bool = False,
        **keywords: Any,
    ) -> Value:
        operands = [value for value in values_in(arguments) if torch.is_tensor(value.runs[0])]
        exact = exact and all(operand.memory.exact for operand in operands)
        value = Value("", [], Memory(exact))
        node = Node(value, target, arguments, keywords, item, sums)
        try:
            if target.endswith("_"):  # a write cannot be taken back, so try it on copies
                self.check(
                    [node.evaluate([arguments[0].runs[r].clone(), *in_run(arguments[1:], r)]) for r in range(RUNS)]
                )
                origins = [source.value for source in self.sources if source.value.memory is arguments[0].memory]
                if any(0 in tensor.stride() for written in [arguments[0], *origins] for tensor in written.runs):
                    raise Unsuitable
            runs = [node.evaluate(in_run(arguments, run)) for run in range(RUNS)]
        except (RuntimeError, IndexError, ValueError) as error:
            raise Unsuitable from error
        self.check(runs)
        shared = {torch._C._is_alias_of(runs[r], operands[0].runs[r]) for r in range(RUNS)} if operands else {False}
        if len(shared) > 1 and not self.exported:
            raise Unsuitable
        value.name, value.runs = self.new_name(), runs
        value.memory = operands[0].memory if True in shared else value.memory
        value.memory.exact = exact
        self.nodes.append(node)
        self.values.append(value)
        return value

    def needed_for(self, results: Sequence[Value]) -> tuple[list[Source], list[Node]]:
        """Every write stays, and so does what it needs: fxc may alias what eager does not."""
        needed, nodes = set(results), []
        for call in reversed(self.nodes):
            if call.result in needed or call.target.endswith("_"):
                needed.update(values_in(call.arguments))
                nodes.append(call)
        return [source for source in self.sources if source.value in needed], nodes[::-1]

    def evaluate_on(self, device: str) -> None:
        """Replaces every value by eager's on that device."""
        for source in self.sources:
            with torch.device(device):
                source.value.runs = [source.layout.copy_of(tensor) for tensor in source.given]
        for call in self.nodes:
            results = [call.evaluate(in_run(call.arguments, run)) for run in range(RUNS)]
            call.result.runs = [each.to(device) if torch.is_tensor(each) else each for each in results]

    @staticmethod
    def check(runs: list[Tensor]) -> None:
        for tensor in runs:
            too_large = tensor.is_floating_point() and bool((tensor.double().nan_to_num(0, 0, 0).abs() > LARGEST).any())
            if too_large or tensor.numel() > MOST_ELEMENTS or tensor.dim() > 6:
                raise Unsuitable


def graph_text(graphs: Sequence[Graph]) -> str:
    """Several graphs side by side in one file, which spreads the cost of linking."""
    inputs = {"sizes": "bool[n, m, e]"}
    for source in (source for each in graphs for source in each.sources):
        inputs |= typed(TYPE_NAMES[source.value.dtype], {source.value.name: source.sizes})
    nodes = [node(n.result.name, n.target, *n.arguments, **n.keywords) for each in graphs for n in each.nodes]
    return graph(
        inputs, *nodes, outputs=[value for each in graphs for value in each.outputs], symbols={"e": {"min": 0}}
    )
