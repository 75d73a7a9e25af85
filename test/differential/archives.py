#!/usr/bin/env python3
"""Compares fxc with eager PyTorch on programs that use each part of the .pt2 format, as this interpreter's release of
PyTorch writes it. Runs under PyTorch 2.6 and later."""

import argparse
import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from eager import Comparison, report
from torch import Tensor, nn
from torch._higher_order_ops.while_loop import while_loop


@dataclass
class Functional(Comparison):
    """Writes become results that the signature describes."""

    def traced(self) -> torch.export.ExportedProgram:
        return super().traced().run_decompositions({})


@dataclass
class NewerPickle(Comparison):
    def export(self, path: Path) -> list[str]:
        program = self.traced()
        torch.export.save(program, path, pickle_protocol=4)
        return list(program.graph_signature.user_inputs)


class Views(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        storage = torch.randn(40)
        self.table = nn.Parameter(torch.randn(3, 4))
        self.tied = self.table
        self.turned = nn.Parameter(storage[5:17].reshape(4, 3).t())
        self.spaced = nn.Buffer(storage[1:9:2])
        self.repeated = nn.Buffer(storage[30:31].expand(3, 4))
        self.passing = nn.Buffer(torch.randn(4), persistent=False)
        self.attribute = storage[20:24]
        self.single = nn.Parameter(torch.tensor(1.5))
        self.empty = nn.Parameter(torch.empty(0, 4))

    def forward(self, x: Tensor) -> list[Tensor]:
        weights = [self.table, self.tied, self.turned, self.spaced, self.repeated, self.passing, self.attribute]
        return [
            x.sum(0) * weight for weight in [*weights, self.single, torch.cat([self.empty, torch.tensor([[2.0] * 4])])]
        ]


class Types(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        for name in ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float64"]:
            self.register_buffer(f"of_{name}", (torch.randn(4) * 40).abs().to(getattr(torch, name)))

    def forward(self, x: Tensor) -> list[Tensor]:
        return [torch.where(x > 0, buffer, buffer.flip(0)) for buffer in self.buffers()]


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = nn.Buffer(torch.zeros(4))
        self.calls = nn.Buffer(torch.zeros((), dtype=torch.int64), persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x[:, 1] *= 2
        self.total.add_(x.sum(0))
        self.calls.add_(1)
        return x + self.total, self.calls * 2


class Layers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(True), nn.MaxPool2d(1))
        self.image.to(memory_format=torch.channels_last)
        self.attention = nn.TransformerEncoderLayer(6, 2, 10, activation="gelu", batch_first=True)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(self.image(x[:, None, None]).flatten(2).transpose(1, 2))


class Large(nn.Module):
    """One weight of 4.25 GiB, and one that lies after it."""

    def __init__(self, rows: Tensor) -> None:
        super().__init__()
        self.table = nn.Buffer(torch.empty(17 << 16, 1024))
        self.table[rows] = torch.randn(len(rows), 1024)
        self.scale = nn.Buffer(torch.randn(1024))

    def forward(self, rows: Tensor) -> Tensor:
        return self.table[rows] * self.scale


def large() -> Comparison:
    rows = torch.tensor([0, 1, 8 << 16, 16 << 16, (16 << 16) + 1, (17 << 16) - 1])
    return Comparison(Large(rows), [[rows]], devices=["cpu"])


def literals(x: Tensor) -> list[Tensor | None]:
    masked = x.masked_fill(x > 0, -math.inf)
    exact = torch.full((2,), 2**53 + 1) + torch.full((2,), -(2**63))
    return [masked, 1 / (x.abs() * -0.0), x.clamp(max=math.inf)[:, 1:], exact, None, x, x]


def not_a_number(x: Tensor) -> Tensor:
    return x.masked_fill(x < 0, math.nan)


def several_results(x: Tensor) -> list[Tensor]:
    (only,) = x.split(4, dim=1)
    _, second = x.chunk(2, dim=1)
    return [only + 1, second * 2, x.max(1)[1], *x.sort(1), x[:, torch.tensor([2, 0])], x.unbind(1)[3]]


def sizes(x: Tensor) -> list[Tensor]:
    rows = x.shape[0]
    return [x.reshape(rows * 2, 2), torch.arange(rows * 3 - 1) * (rows // 2), x * (rows / 4), x + rows % 3]


def from_data(x: Tensor) -> list[Tensor]:
    return [x[x > 0], (x > 0).nonzero(), x + (x > 0).sum().item()]


def branch(x: Tensor) -> Tensor:
    return torch.cond(x.sum() > 0, lambda t: t.sin(), lambda t: t.cos() * t.shape[0], (x,))


def branch_of_two(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.cond(x.shape[0] > 3, lambda t: (t + 1, t.sum(0)), lambda t: (t * 2, t.amax(0)), (x,))


def loop(x: Tensor) -> Tensor:
    return while_loop(lambda step, _: step < 3, lambda step, t: (step + 1, t * 2), (torch.tensor(0), x))[1]


def modes(x: Tensor) -> tuple[Tensor, Tensor]:
    with torch.no_grad():
        y = x.exp()
    with torch.autocast(x.device.type, torch.bfloat16):
        return y, x.round().t() @ x.round()


def transposed_example() -> Comparison:
    """Export leaves out a copy that the example's strides do not need."""
    return Comparison(lambda x: x.t().contiguous().view(-1) + 1, [[torch.randn(4, 3).t()], [torch.randn(3, 4)]])


def compared(kind: type[Comparison], program: Callable[..., object]) -> Comparison:
    rows = [[torch.randn(count, 4)] for count in (5, 2, 7, 4)]
    return kind(program() if isinstance(program, type) else program, rows, [[0]])


def usual_makers() -> dict[str, Callable[[], Comparison]]:
    makers: dict[str, Callable[[], Comparison]] = {"transposed_example": transposed_example}
    programs = [Views, Types, Counter, Layers, literals, several_results, sizes, from_data]
    programs += [branch, branch_of_two, loop, modes]
    if not "2.7" <= torch.__version__ < "2.9":  # those cannot save a NaN
        programs.append(not_a_number)
    for program in programs:
        makers[program.__name__] = partial(compared, Comparison, program)
        makers[f"{program.__name__}.functional"] = partial(compared, Functional, program)
    if torch.__version__ >= "2.7":
        makers["Views.newer_pickle"] = partial(compared, NewerPickle, Views)
    return makers


def main() -> int:
    makers = usual_makers()
    parser = argparse.ArgumentParser(description=__doc__)
    usual = list(makers)
    makers["large"] = large
    parser.add_argument("names", nargs="*", default=usual, help=f"{', '.join(usual)}; large needs 14 GB of memory")
    return report(((name, makers[name]) for name in parser.parse_args().names), may_skip=False)


if __name__ == "__main__":
    sys.exit(main())
