"""Splits a joint graph so that a norm's result is not saved for an activation's gradient. The backward pass reads the
norm's input and statistics anyway, and computes the result from them for less than a store and a load."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch._guards import detect_fake_mode

from fxc._torch.graph_file import value_of

aten = torch.ops.aten

_LAYER_NORM, _GROUP_NORM = aten.native_layer_norm.default, aten.native_group_norm.default
_BATCH_NORMS = {aten._native_batch_norm_legit_functional.default: 5, aten._native_batch_norm_legit.no_stats: 3}
_ACTIVATIONS = ("elu", "gelu", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "mish", "silu", "softplus")

# The copy may differ in its last bit, so no op that finds a maximum again by equality may read it.
_READERS = {getattr(aten, f"{name}_backward").default for name in _ACTIVATIONS}
_READERS |= {aten.mul.Tensor, aten.sigmoid.default, aten.softplus.default}  # what some of those decompose into


def _is_backward(node: Any) -> bool:
    return bool(node.meta.get("partitioner_tag") == "is_backward")


def _saves_statistics(norm: Any) -> bool:
    if norm.target in _BATCH_NORMS:
        return norm.args[_BATCH_NORMS[norm.target]] is True  # in training
    return bool(norm.target is _LAYER_NORM or (norm.target is _GROUP_NORM and isinstance(norm.args[4], int)))


class _Copy:
    """Adds the nodes of a norm's result to the backward part of its graph."""

    def __init__(self, norm: Any) -> None:
        self._norm, self._rank = norm, value_of(norm.args[0]).dim()

    def _call(self, op: Any, *arguments: Any, **keywords: Any) -> Any:
        node = self._norm.graph.call_function(op, arguments, keywords)
        with detect_fake_mode(value_of(self._norm)):
            node.meta["val"] = op(*torch.fx.map_arg(arguments, value_of), **keywords)
        node.meta["partitioner_tag"] = "is_backward"
        return node

    def _spread(self, tensor: Any) -> Any:
        """Lines up with the input something whose last dimension is the channels."""
        for _ in range(0 if self._norm.target is _LAYER_NORM else self._rank - 2):
            tensor = self._call(aten.unsqueeze.default, tensor, -1)
        return tensor

    def _statistic(self, node: Any) -> Any:
        if self._norm.target is _GROUP_NORM:
            channels, groups = self._norm.args[4], self._norm.args[6]
            node = self._call(aten.repeat_interleave.self_int, node, channels // groups, 1)
        return self._spread(node)

    def build(self, mean: Any, inverse_deviation: Any) -> Any:
        """In the order of the norm's own arithmetic."""
        x, *rest = self._norm.args
        weight, bias = rest[1:3] if self._norm.target is _LAYER_NORM else rest[:2]
        y = self._call(aten.sub.Tensor, x, self._statistic(mean))
        y = self._call(aten.mul.Tensor, y, self._statistic(inverse_deviation))
        if weight and bias:
            y = self._call(aten.addcmul.default, self._spread(bias), y, self._spread(weight))
        elif weight or bias:
            y = self._call(aten.mul.Tensor if weight else aten.add.Tensor, y, self._spread(weight or bias))
        dtype = value_of(x).dtype
        return y if value_of(y).dtype == dtype else self._call(aten._to_copy.default, y, dtype=dtype)


def _recompute(norm: Any) -> None:
    parts = {user.args[1]: user for user in norm.users if user.target is operator.getitem}
    if not parts.keys() >= {0, 1, 2} or value_of(parts[1]).dtype.itemsize < 4:  # rounded statistics would not do
        return
    readers = [user for user in parts[0].users if _is_backward(user)]
    is_tolerated = readers and all(reader.target in _READERS for reader in readers)
    if not is_tolerated or not any(map(_is_backward, norm.args[0].users)):
        return
    with norm.graph.inserting_before(min(readers)):
        copy = _Copy(norm).build(parts[1], parts[2])
    for reader in readers:
        reader.replace_input_with(parts[0], copy)


def partition(joint: Any, inputs: Sequence[Any], **how: Any) -> Any:
    for node in list(joint.graph.nodes):
        is_checkpointed = "recompute" in node.meta  # the user has decided
        if node.op == "call_function" and _saves_statistics(node) and not _is_backward(node) and not is_checkpointed:
            _recompute(node)
    joint.recompile()
    return default_partition(joint, inputs, **how)
