"""How an example input or a weight lies in memory, at any size."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    order: tuple[int, ...]  # the dimensions, outermost first
    sliced: int | None = None  # a dimension that takes every `step`th element from `start` on
    start: int = 0
    step: int = 1
    expanded: int | None = None  # a dimension with the stride 0

    @classmethod
    def draw(cls, rank: int, draws: random.Random) -> "Layout":
        order, kind = list(range(rank)), draws.random()
        if kind < 0.2 and rank > 2:
            order.append(order.pop(1))  # channels last
        elif kind < 0.45:
            draws.shuffle(order)
        kind = draws.random()
        if kind < 0.15 and rank:
            return cls(tuple(order), draws.randrange(rank), *draws.choice([(0, 2), (1, 1), (2, 3)]))
        return cls(tuple(order), expanded=draws.randrange(rank) if kind < 0.2 and rank else None)

    def copy_of(self, values: Tensor) -> Tensor:
        """Along an expanded dimension, the first value stands for all."""
        sizes, chosen = list(values.shape), [slice(None)] * values.dim()
        if self.sliced is not None:
            sizes[self.sliced] = self.start + sizes[self.sliced] * self.step
            chosen[self.sliced] = slice(self.start, None, self.step)
        if self.expanded is not None:
            sizes[self.expanded], chosen[self.expanded] = min(sizes[self.expanded], 1), slice(1)
        # No input holds 77, so a result shows when the gaps have been read.
        storage = torch.empty_permuted(sizes, self.order, dtype=values.dtype).fill_(77)
        tensor = storage[tuple(chosen)]
        tensor.copy_(values if self.expanded is None else values[tuple(chosen)])
        return tensor.detach() if self.expanded is None else tensor.expand(values.shape).detach()


def memory_order(tensor: Tensor) -> list[int]:
    return sorted(range(tensor.dim()), key=lambda axis: -tensor.stride(axis))


def is_dense(tensor: Tensor) -> bool:
    return tensor.permute(memory_order(tensor)).is_contiguous()
