"""Workloads with free sizes: a tiny example to export from, and sizes that are far from it and from each other."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
from torch import Tensor, nn
from workloads import bert, sentences

Sizes = tuple[int, ...]


@dataclass
class SizedWorkload:
    make_module: Callable[[], nn.Module]
    make_inputs: Callable[..., tuple[Tensor, ...]]  # from the sizes
    free: tuple[int, ...]  # dimensions of every input, one for each size
    example: Sizes
    timed: list[Sizes]

    def module(self) -> nn.Module:
        torch.manual_seed(0)  # the weights must be those of the archives that an earlier run kept
        return self.make_module().eval().requires_grad_(False)


class CausalAttention(nn.Module):
    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)


class Gram(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x @ x.T


def heads(length: int) -> tuple[Tensor, ...]:
    return tuple(torch.randn(1, 4, length, 64) for _ in range(3))


def matrix(rows: int, columns: int = 256) -> tuple[Tensor, ...]:
    return (torch.randn(rows, columns),)


def images(batch: int, height: int, width: int) -> tuple[Tensor, ...]:
    return (torch.randn(batch, 3, height, width),)


SIZED_WORKLOADS = {
    "attention": SizedWorkload(CausalAttention, heads, (2,), (4,), [(128,), (4096,)]),
    "gram": SizedWorkload(Gram, matrix, (0,), (4,), [(64,), (2048,)]),
    "softmax": SizedWorkload(lambda: nn.Softmax(1), matrix, (0, 1), (2, 4), [(1, 1 << 19), (1024, 1024), (1 << 17, 4)]),
    "bert": SizedWorkload(lambda: bert(384, 2), sentences, (0, 1), (2, 4), [(1, 8), (1, 512), (32, 32)]),
    "resnet18": SizedWorkload(
        torchvision.models.resnet18, images, (0, 2, 3), (2, 64, 64), [(1, 224, 224), (1, 480, 640), (16, 64, 64)]
    ),
}


def write_archive(path: Path, workload: SizedWorkload, sizes: Sizes | None) -> None:
    """For those sizes alone, or with free ones if there are none."""
    inputs = workload.make_inputs(*(sizes or workload.example))
    shapes = None if sizes else [dict.fromkeys(workload.free, torch.export.Dim.DYNAMIC) for _ in inputs]
    torch.export.save(torch.export.export(workload.module(), inputs, dynamic_shapes=shapes), path)
