"""Keeps in a trace the calls that alias or copy as the strides decide, so the compiler sees what relies on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot, track_tensor_tree

_aten = torch.ops.aten


def laid_out_alike(tensor: Any) -> Any:
    """Another tensor over the same elements, which a trace never writes. `clone` would close the gaps."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.layout != torch.strided or tensor.is_nested or type(tensor) is not torch.Tensor:
        return tensor.clone()
    storage = tensor.untyped_storage()
    own = torch.UntypedStorage(storage.nbytes(), device="meta") if tensor.is_meta else storage[:]
    alike = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return alike.set_(own, tensor.storage_offset(), tensor.shape, tensor.stride())


def _keeping(method: Any, op: Any) -> Any:
    def call(tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        result, mode = method(tensor, *arguments, **keywords), get_proxy_mode()
        memory_format = keywords.get(
            "memory_format", torch.contiguous_format if op is _aten.contiguous.default else None
        )
        if result is tensor and mode and memory_format and (slot := get_proxy_slot(tensor, mode.tracer, None)):
            proxy = mode.tracer.create_proxy("call_function", op, (slot.proxy,), {"memory_format": memory_format})
            track_tensor_tree(tensor, proxy, constant=slot.constant, tracer=mode.tracer)
        return result

    return call


@contextmanager
def keeping_idle_conversions() -> Iterator[None]:
    """Gives a node to each `contiguous` or `to` that finds the example in its memory format already."""
    with mock.patch.multiple(
        FakeTensor,
        contiguous=_keeping(torch.Tensor.contiguous, _aten.contiguous.default),
        to=_keeping(torch.Tensor.to, _aten.to.dtype_layout),
    ):
        yield


def restore_reshapes(graph: Any) -> None:
    """Below autograd, a `reshape` that needs no copy of the example looks like a `view`."""
    for node in graph.find_nodes(op="call_function", target=_aten.view.default):
        node.target = _aten.reshape.default
