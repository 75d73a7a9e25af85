"""Takes random graphs through torch.export and fxc, several to an archive, and compares them with eager PyTorch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from eager import LeftOut, as_array
from generator import RUNS, Graph, Value, in_run, values_in
from harness import Model, fxc
from stored import compare
from torch import Tensor
from torch._prims_common import suggest_memory_format


def python_text(graph: Graph) -> str:
    """For people: the sources as comments, with their sizes and strides in each run."""
    lines = [f"# the default type is {torch.get_default_dtype()}"]
    for source in graph.sources:
        layouts = dict.fromkeys(f"{list(tensor.shape)} by {list(tensor.stride())}" for tensor in source.given)
        kind, offset = "weight" if source.is_weight else "input", source.given[0].storage_offset()
        lines.append(f"# {source.value}: {kind}, {source.value.dtype}, from {offset}, {' or '.join(layouts)}")
    return "\n".join([*lines, *(node.python() for node in graph.nodes), f"return {graph.outputs}", ""])


class Program(torch.nn.Module):
    def __init__(self, graphs: Sequence[Graph], traced: dict[str, Any]) -> None:
        super().__init__()
        # Export would search other attributes for tensors.
        self.graphs, self.keep = lambda: graphs, traced.update
        for source in (source for graph in graphs for source in graph.sources if source.is_weight):
            self.register_buffer(source.value.name, source.layout.copy_of(source.given[0]))

    def forward(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        known: dict[str, Any] = inputs | dict(self.named_buffers(remove_duplicate=False))

        def bound(argument: Any) -> Any:
            if isinstance(argument, list | tuple):
                return [bound(item) for item in argument]
            return known[argument.name] if isinstance(argument, Value) else argument

        for node in (node for graph in self.graphs() for node in graph.nodes):
            known[node.result.name] = node.evaluate(bound(node.arguments), tracing=True)
        self.keep(known)
        return bound([value for graph in self.graphs() for value in graph.outputs])


def inputs_of(graphs: Sequence[Graph], runs: Sequence[int]) -> dict[str, Tensor]:
    pairs = zip(graphs, runs, strict=True)
    return {s.value.name: s.given[run] for graph, run in pairs for s in graph.sources if not s.is_weight}


def export(graphs: Sequence[Graph], traced: dict[str, Any]) -> torch.export.ExportedProgram:
    sources = [source for graph in graphs for source in graph.sources if not source.is_weight]
    example = {source.value.name: source.layout.copy_of(source.given[0]) for source in sources}
    free = {s.value.name: [torch.export.Dim.AUTO if isinstance(n, str) else None for n in s.sizes] for s in sources}
    try:
        return torch.export.export(Program(graphs, traced), (example,), dynamic_shapes=(free,) if free else None)
    except Exception as error:
        raise LeftOut(f"{type(error).__name__}: {error}") from error


class Guards:
    """The sizes that an exported program takes, by PyTorch's own rules."""

    def __init__(self, program: torch.export.ExportedProgram) -> None:
        names = program.graph_signature.user_inputs
        self.shapes = [node.meta["val"].shape for node in program.graph.nodes if node.name in names]
        self.ranges = program.range_constraints
        self.code = compile(" and ".join(f"({guard})" for guard in [True, *program._guards_code]), "guards", "eval")

    def take(self, inputs: dict[str, Tensor]) -> bool:
        pairs = [
            pair
            for shape, x in zip(self.shapes, inputs.values(), strict=True)
            for pair in zip(shape, x.shape, strict=True)
        ]
        free = [(size.node.expr, given) for size, given in pairs if isinstance(size, torch.SymInt)]
        symbols = {size: given for size, given in free if size.is_Symbol}
        limits = [(self.ranges[size], given) for size, given in free if size in self.ranges]
        return (
            all(size == given for size, given in pairs if isinstance(size, int))
            and all(size.xreplace(symbols) == given for size, given in free)
            and all((span.lower <= 2 or span.lower <= given) and given <= span.upper for span, given in limits)
            and eval(self.code, {"L": {"inputs": inputs}, "math": math, "torch": torch})
        )


def difference(got: np.ndarray, value: Value, run: int) -> str | None:
    try:
        compare(got, as_array(value.runs[run]), value.memory.exact, "")
    except AssertionError as error:
        return f"run {run}, {value}: {error}"
    return None


def lies_alike(tensor: Tensor, strides: list[int]) -> bool:
    """The stride of a dimension of size 1 matters only to the memory format."""
    other = torch.empty_strided(tensor.shape, strides, device="meta")
    same = all(a == b or size == 1 for a, b, size in zip(strides, tensor.stride(), tensor.shape, strict=True))
    return same and suggest_memory_format(tensor) == suggest_memory_format(other)


@dataclass
class Archive:
    graphs: Sequence[Graph]
    path: Path
    names: list[str]  # of the inputs
    runs: list[list[int]]  # in each call, the run of each graph
    traced: dict[str, Any]  # each value, as export saw it
    misrecorded: dict[int, str] = field(default_factory=dict)  # graphs whose traced meaning is not eager's

    @classmethod
    def write(cls, graphs: Sequence[Graph], path: Path) -> "Archive":
        """Where the guards exclude a graph's sizes, it repeats its example."""
        traced: dict[str, Any] = {}
        program = export(graphs, traced)
        torch.export.save(program, path)
        guards, calls = Guards(program), [[0] * len(graphs) for _ in range(RUNS)]
        for run in range(1, RUNS):
            for k, graph in enumerate(graphs):
                calls[run][k] = run
                if graph.symbols and not guards.take(inputs_of(graphs, calls[run])):
                    calls[run][k] = 0
        return cls(graphs, path, list(program.graph_signature.user_inputs), calls, traced)

    def converted(self) -> Path:
        fxc("convert", self.path, "-o", self.path.with_suffix(".graph"))
        return self.path.with_suffix(".graph")

    def differences(self, model: Model) -> Iterator[tuple[int, str]]:
        """A graph's position, and what differs. Each call has a new instance, since the graphs write their weights."""
        outputs = [(k, value) for k, graph in enumerate(self.graphs) for value in graph.outputs]
        inputs = [(k, s.value) for k, graph in enumerate(self.graphs) for s in graph.sources if not s.is_weight]
        names = [*(f"output_{k}" for k in range(len(outputs))), *self.names]
        for call, runs in enumerate(self.runs):
            given = dict(zip(self.names, map(as_array, inputs_of(self.graphs, runs).values()), strict=True))
            got = given | model.run([given], model.devices[0], checking=call > 0)[0]
            for name, (k, value) in zip(names, outputs + inputs, strict=True):
                problem = difference(got[name], value, runs[k])
                if problem and (reason := self.follow_record(k, runs[k])):
                    self.misrecorded[k] = f"run {runs[k]}: {reason}"
                    problem = difference(got[name], value, runs[k])
                if problem:
                    yield k, problem

    def follow_record(self, position: int, run: int) -> str | None:
        """For a few ops, export traces other strides than eager gives, and an archive means what was traced. Computes
        one run again with those strides, and returns the first op that they change."""
        graph, first = self.graphs[position], None
        symbols = {}
        for source in graph.sources:
            traced = self.traced[source.value.name]
            eager = source.value.runs[run] = source.layout.copy_of(source.given[run])
            pairs = zip([*traced.shape, *traced.stride()], [*eager.shape, *eager.stride()], strict=True)
            symbols |= {size.node.expr: given for size, given in pairs if isinstance(size, torch.SymInt)}
        for node in graph.nodes:
            traced, eager = self.traced[node.result.name], node.evaluate(in_run(node.arguments, run))
            operands = [value.runs[run] for value in values_in(node.arguments) if torch.is_tensor(value.runs[run])]
            if torch.is_tensor(eager) and eager.numel() and not any(torch._C._is_alias_of(eager, x) for x in operands):
                strides = [n.node.expr.xreplace(symbols) if isinstance(n, torch.SymInt) else n for n in traced.stride()]
                if not lies_alike(eager, list(map(int, strides))):
                    first = (
                        first or f"{node.python()} has the strides {list(eager.stride())}, but {strides} were traced"
                    )
                    eager = eager.new_empty_strided(eager.shape, list(map(int, strides))).copy_(eager)
            node.result.runs[run] = eager
        return first
