"""PyTorch's private names that differ among its releases from 2.9 on."""

from typing import Any


def example_sizes(shapes: Any) -> dict[Any, Any]:
    """The value of each symbol that comes from the inputs' sizes."""
    values: dict[Any, Any] = shapes.backed_var_to_val if hasattr(shapes, "backed_var_to_val") else shapes.var_to_val
    return values


def source_name(source: Any) -> str:
    """A Python expression over `L` and `G`, the traced frame's locals and globals."""
    return str(source.name() if callable(source.name) else source.name)
