"""The one builder for tests and tools that generate a .graph file. It needs only Python.

    graph({"x": "f32[n, 8]"}, "peak, place = max.dim x, 1", "gelu peak; approximate: tanh", symbols={"n": {"min": 0}})

A graph that is the same in every run is clearer as literal text.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

Node = dict[str, Any]

_NAMESPACES = ("aten.", "prims.", "operator.", "demo.", "torchvision.", "transformers.", "functorch.", "math.")
_STEP = re.compile(r"(?:(\w+(?:, \w+)*) = )?([\w.]+) ?([^;]*)(?:; (.*))?")


def _flow(value: Any) -> str:
    """YAML on one line. A string is taken for YAML already, so "x" is a name and "'x'" is quoted."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {_flow(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_flow, value))}]"
    return str(value)


def typed(dtype: str, shapes: Mapping[str, Iterable[int | str]]) -> dict[str, str]:
    return {name: dtype + _flow(list(shape)) for name, shape in shapes.items()}


def node(name: str | list[str] | None, op: str, /, *arguments: Any, **keywords: Any) -> Node:
    """A call with Python's values. An op without a namespace is ATen's."""
    call = {"target": op if op.startswith(_NAMESPACES) else f"aten.{op}", "args": arguments}
    return ({"name": name} if name else {}) | call | ({"kwargs": keywords} if keywords else {})


def _parse(step: str) -> Node:
    parts = _STEP.fullmatch(step)
    if not parts:
        raise ValueError(f"{step!r} is not 'NAMES = OP ARGUMENTS; KEYWORDS'")
    names, op, arguments, keywords = parts.groups()
    call = node(names.split(", ") if names and "," in names else names, op, arguments)
    return call | ({"kwargs": f"{{{keywords}}}"} if keywords else {})


def graph(inputs: Mapping[str, Any], *steps: str | Node, outputs: str | list[Any] | None = None, **keys: Any) -> str:
    """A step is a node, or "NAMES = OP ARGUMENTS; KEYWORDS", of which only OP is required. Unless `outputs` is given,
    the graph returns the steps without a name, or else the last. `keys` are the file's others, such as `symbols`."""
    lines, results = ["fxc_graph: 1"], []
    for key, value in {"inputs": inputs, **keys}.items():
        if value and isinstance(value, dict):
            lines += [f"{key}:", *(f"  {name}: {_flow(entry)}" for name, entry in value.items())]
        elif value:
            lines.append(f"{key}: {_flow(value)}")
    lines.append("nodes:" if steps else "nodes: []")
    for k, step in enumerate(steps):
        call = _parse(step) if isinstance(step, str) else step
        if outputs is None and "name" not in call:
            results.append(f"result_{k}")
            call = {"name": results[-1]} | call
        lines.append(f"  - {_flow(call)}")
    if outputs is None:
        outputs = results or call["name"]
    return "\n".join([*lines, f"outputs: {_flow([outputs] if isinstance(outputs, str) else outputs)}", ""])
