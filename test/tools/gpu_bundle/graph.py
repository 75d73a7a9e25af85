"""A workload is one list of ATen calls, from which fxc, NumPy and PyTorch each get their program."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from arrays import TYPES, Array, cast, save_tensors
from graphs import graph, node, typed

FLOATS = ("f16", "bf16", "f32", "f64")


class Tensor(NamedTuple):
    """A 16-bit float is held in f32, rounded to its own type."""

    values: Array
    dtype: str

    @classmethod
    def rounded(cls, values: Array, dtype: str) -> "Tensor":
        stored = cast(values, TYPES[dtype])
        return cls(cast(stored, np.float32) if dtype in ("f16", "bf16") else stored, dtype)

    def encode(self) -> Array:
        """A copy of the elements as they lie in memory."""
        return np.asarray(cast(self.values, TYPES[self.dtype]), order="C")


class Value(str):
    """The name of an input, a weight or a node's result."""


class DType(str):
    """An element type as an argument."""


@dataclass(frozen=True)
class Source:
    """Floats are normal with this mean and spread, and integers uniform from `mean` to below `mean + spread`."""

    dtype: str
    shape: tuple[int | str, ...]
    mean: float
    spread: float


GENERATOR = Value("fxc.generator")


@dataclass(frozen=True)
class Node:
    """An ATen call or, with nested graphs, a branch or a loop that has one result."""

    name: Value
    target: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    nested: dict[str, "Nested"] = field(default_factory=dict)


@dataclass(frozen=True)
class Nested:
    input: Value
    nodes: list[Node]
    output: Value


def _spell(call: Node) -> dict[str, Any]:
    if not call.nested:
        return node(call.name, call.target, *call.arguments, **call.keywords)
    return {"name": [call.name], "target": call.target, "args": call.arguments} | {
        key: {"inputs": [body.input], "nodes": list(map(_spell, body.nodes)), "outputs": [body.output]}
        for key, body in call.nested.items()
    }


@dataclass
class Workload:
    name: str
    dtype: str
    kind: str = "case"  # or, for one that is timed: matmul, attention, memory or model
    flops: int = 0
    is_deep: bool = False  # rounding errors pass through many ops
    tf32: bool = False  # it is compiled with --tf32
    compares_variants: bool = False  # on an H100: sm_90a with sm_80, as PTX and as a cubin
    calls: int = 1  # in a row; the last one's outputs are checked
    sizes: list[dict[str, int]] = field(default_factory=lambda: [{}])  # of the symbols; the first are typical
    inputs: dict[Value, Source] = field(default_factory=dict)
    weights: dict[Value, Source] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    indices: dict[Value, int] = field(default_factory=dict)  # the inputs that index an axis, and its size
    node_count: int = 0  # with the nested ones

    def input(self, *shape: int | str, dtype: str | None = None, mean: float = 0, spread: float = 1) -> Value:
        name = Value(f"input_{len(self.inputs)}")
        self.inputs[name] = Source(dtype or self.dtype, shape, mean, spread)
        return name

    def index(self, *shape: int, size: int) -> Value:
        name = self.input(*shape, dtype="i64", spread=size)
        self.indices[name] = size
        return name

    def weight(self, *shape: int, dtype: str | None = None, mean: float = 0, spread: float | None = None) -> Value:
        """By default scaled so that a product keeps the variance of its input."""
        name = Value(f"weight_{len(self.weights)}")
        self.weights[name] = Source(dtype or self.dtype, shape, mean, spread or math.prod(shape[1:]) ** -0.5)
        return name

    def _name(self, stem: str) -> Value:
        self.node_count += 1
        return Value(f"{stem}_{self.node_count - 1}")

    def call(self, target: str, *arguments: Any, **keywords: Any) -> Value:
        self.nodes.append(Node(self._name(target), target, arguments, keywords))
        return self.nodes[-1].name

    def control(self, target: str, arguments: tuple[Any, ...], bodies: dict[str, Callable[[Value], Value]]) -> Value:
        """Each body is called once, to make the calls of a nested graph."""
        outer, nested = self.nodes, {}
        for key, body in bodies.items():
            self.nodes, given = [], self._name(key)
            nested[key] = Nested(given, self.nodes, body(given))
        self.nodes = outer
        self.nodes.append(Node(self._name(target), target, arguments, {}, nested))
        return self.nodes[-1].name

    @property
    def is_random(self) -> bool:
        return any(call.target == "dropout" for call in self.nodes)

    def returning(self, *outputs: Value) -> "Workload":
        self.outputs = list(outputs)
        return self

    def generate(self, sources: dict[Value, Source], sizes: dict[str, int] | None = None) -> dict[Value, Tensor]:
        """NumPy promises that RandomState gives the same numbers in every release."""
        tensors = {}
        for name, source in sources.items():
            random = np.random.RandomState(zlib.crc32(f"{self.name} {name}".encode()))
            shape = [size if isinstance(size, int) else (sizes or self.sizes[0])[size] for size in source.shape]
            if source.dtype in FLOATS:
                values: Array = random.normal(source.mean, source.spread, shape)
                if self.tf32:  # the last bit keeps each element off a tie, which TMA and cvt may break differently
                    values = (values.astype(np.float32).view(np.uint32) | 1).view(np.float32)
            else:
                values = random.randint(int(source.mean), int(source.mean + source.spread), shape)
            tensors[name] = Tensor.rounded(values, source.dtype)
        return tensors

    def write(self, folder: Path) -> Path:
        """Writes the .graph file and its weights."""

        def types(sources: dict[Value, Source]) -> dict[str, str]:
            return {name: typed(source.dtype, {name: source.shape})[name] for name, source in sources.items()}

        keys: dict[str, Any] = {"symbols": {name: {"typical": size} for name, size in self.sizes[0].items()}}
        if self.weights:
            keys |= {"weights_file": f"{self.name}.safetensors", "weights": types(self.weights)}
            write_tensors(folder / keys["weights_file"], self.generate(self.weights))
        path = folder / f"{self.name}.graph"
        path.write_text(graph(types(self.inputs), *map(_spell, self.nodes), outputs=self.outputs, **keys))
        return path


def write_tensors(path: Path, tensors: dict[Value, Tensor]) -> None:
    save_tensors(path, {name: tensor.encode() for name, tensor in tensors.items()})
