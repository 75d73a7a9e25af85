"""Who runs an attention with dropout. Its backward op draws the mask again from a saved seed, and fxc's numbers are not
PyTorch's, so one of the two must run both ops."""

import operator
from collections.abc import Iterator
from typing import Any

import torch

from fxc._torch.graph_file import SEED_OWNER, arguments_of, device_for, is_view, saves_its_draws, seed_names
from fxc._torch.sizes import Unsupported

aten = torch.ops.aten

_SEED_PLACES = {  # among a forward op's results
    aten._scaled_dot_product_flash_attention.default: 6,
    aten._scaled_dot_product_cudnn_attention.default: 6,
    aten._scaled_dot_product_efficient_attention.default: 2,
    aten._flash_attention_forward.default: 2,
    aten._efficient_attention_forward.default: 2,
}


def _readers(node: Any) -> Iterator[Any]:
    for user in node.users:
        yield from _readers(user) if is_view(user) else [user]


def _is_compiled(node: Any) -> bool:
    """A checkpointed op is wrapped in one that saves and restores PyTorch's generator."""
    if not saves_its_draws(node) or "recompute" in node.meta:
        return False
    try:
        device_for(node)
    except Unsupported:
        return False
    return True


def _is_input(node: Any) -> bool:
    return bool(node.op == "placeholder" or (node.op == "call_function" and is_view(node) and _is_input(node.args[0])))


def settle(graph: Any) -> None:
    """Marks the ops that have no mark yet. Only a joint graph shows both ends of a seed that is saved."""
    for node in graph.nodes:
        if SEED_OWNER in node.meta or not saves_its_draws(node):
            continue
        if node.target in _SEED_PLACES:
            place = _SEED_PLACES[node.target]
            seeds = [user for user in node.users if user.target is operator.getitem and user.args[1] == place]
            ops = [node, *(reader for seed in seeds for reader in _readers(seed))]
            owner = "fxc" if all(map(_is_compiled, ops)) else "eager"
            for op in ops:
                if saves_its_draws(op):
                    op.meta[SEED_OWNER] = owner
        elif names := seed_names(node):  # the run checks a seed from outside the graph
            is_checked = _is_input(arguments_of(node)[names[0]]) and _is_compiled(node)
            node.meta[SEED_OWNER] = "unknown" if is_checked else "eager"
