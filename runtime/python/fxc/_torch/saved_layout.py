"""Saves images for the backward pass with their channels last, as both passes compute them. In PyTorch's own order, the
forward pass would transpose each one and the backward pass would turn it back."""

from typing import Any

import torch
from torch._guards import detect_fake_mode

from fxc._torch.graph_file import value_of

aten = torch.ops.aten

_FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}
_ALIASES = (aten.detach.default, aten.alias.default)


def _is_image(node: Any) -> bool:
    value = value_of(node)
    is_tensor = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_tensor and value.device.type == "cpu" and value.dim() in _FORMATS


def _convolved(graph: Any) -> set[Any]:
    """The nodes that lie as a convolution's result does. A view may give the dimensions other meanings."""
    found = set()
    for node in graph.nodes:
        keeps_order = node.target in _ALIASES or not getattr(node.target, "is_view", False)
        follows = keeps_order and any(operand in found for operand in node.all_input_nodes)
        is_tuple = isinstance(value_of(node), tuple | list)
        if (follows or node.target is aten.convolution.default) and (is_tuple or _is_image(node)):
            found.add(node)
    return found


def _clone(node: Any, memory_format: Any) -> Any:
    clone = node.graph.call_function(aten.clone.default, (node,), {"memory_format": memory_format})
    with detect_fake_mode(value_of(node)):
        clone.meta["val"] = value_of(node).clone(memory_format=memory_format)
    return clone


def _is_plain(node: Any) -> bool:
    """Whether a contiguous copy has the very strides that the backward graph was traced with."""
    value = value_of(node)
    with detect_fake_mode(value):
        copy = value.clone(memory_format=torch.contiguous_format)
    return str((value.stride(), value.storage_offset())) == str((copy.stride(), 0))


def _base_of(node: Any) -> Any:
    while node.target in _ALIASES:
        node = node.args[0]
    return node


def save_channels_last(forward: Any, backward: Any, user_outputs: int) -> None:
    """The backward graph starts with a copy in the old order, which costs nothing inside a partition."""
    output = forward.graph.output_node()
    results = list(output.args[0])
    returned = {_base_of(node) for node in results[:user_outputs] if isinstance(node, torch.fx.Node)}
    candidates = _convolved(forward.graph) - returned
    inputs = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    stored: dict[Any, Any] = {}
    for place, node in enumerate(results[user_outputs:], user_outputs):
        base, saved = _base_of(node), inputs.get(node.name)
        if base not in candidates or not saved or not saved.users or not _is_image(base) or not _is_plain(base):
            continue
        if base not in stored:
            with forward.graph.inserting_after(base):  # in the same partition, and the same kernel
                stored[base] = _clone(base, _FORMATS[value_of(base).dim()])
        results[place] = stored[base]
        saved.meta["val"] = value_of(stored[base])
        with backward.graph.inserting_before(min(saved.users)):
            restored = _clone(saved, torch.contiguous_format)
        saved.replace_all_uses_with(restored, lambda user, restored=restored: user is not restored)
    output.args = (type(output.args[0])(results),)
    forward.recompile()
    backward.recompile()
