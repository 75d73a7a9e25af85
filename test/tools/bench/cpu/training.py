#!/usr/bin/env python3
"""Times a training step under torch.compile beside eager PyTorch and Inductor, and prints a Markdown table."""

import argparse
import os
import statistics
from collections.abc import Callable
from functools import partial
from importlib import import_module
from unittest import mock

import torch
from driver import option_parser, parse_with_workloads, print_heading, print_row, set_up_torch, three_digits
from fxc._torch.backend import backend
from timing import median_milliseconds
from torch import Tensor, nn
from workloads import FirstResult, Workload, sentences

GRADIENT_TOLERANCE = 0.03  # of the norm: rounding may flip a ReLU near zero, which changes all the gradients below it
TRANSFORMER = {
    "hidden_size": 256,
    "intermediate_size": 1024,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "vocab_size": 2048,
}


def classifier(name: str, **options: float) -> Workload:
    return Workload(import_module("torchvision.models").get_model(name, **options), (torch.randn(8, 3, 112, 112),))


def encoder() -> Workload:
    import transformers

    config = transformers.BertConfig(**TRANSFORMER, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    return Workload(FirstResult(transformers.BertModel(config, add_pooling_layer=False)), sentences(8, 128))


def decoder() -> Workload:
    import transformers

    config = transformers.LlamaConfig(**TRANSFORMER, use_cache=False)
    return Workload(FirstResult(transformers.LlamaForCausalLM(config)), sentences(2, 512))


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "resnet18": partial(classifier, "resnet18"),
    "mobilenet_v2": partial(classifier, "mobilenet_v2", dropout=0.0),
    "bert": encoder,
    "llama": decoder,
    "group_norm_silu": lambda: Workload(
        nn.Sequential(nn.GroupNorm(32, 512), nn.SiLU()), (torch.randn(8, 512, 32, 32, requires_grad=True),)
    ),
}


def compare(name: str, options: argparse.Namespace) -> float:
    """Prints a row, and gives the speed-up over the faster peer."""
    torch.manual_seed(0)
    torch.compiler.reset()
    workload = WORKLOADS[name]()
    module, inputs = workload.module, workload.timed
    leaves = [tensor for tensor in (*module.parameters(), *inputs) if tensor.requires_grad]
    upstream = torch.randn_like(module(*inputs))

    def step(forward: Callable[..., Tensor]) -> tuple[Tensor, ...]:
        return torch.autograd.grad(forward(*inputs), leaves, upstream)

    forwards = {"eager": module, "Inductor": torch.compile(module), "fxc": torch.compile(module, backend=backend)}
    gradients = {who: torch.cat([each.flatten() for each in step(forward)]) for who, forward in forwards.items()}
    for who, got in gradients.items():
        if not (got - gradients["eager"]).norm() <= GRADIENT_TOLERANCE * gradients["eager"].norm():
            raise SystemExit(f"{name}: the gradients of {who} differ from eager's")

    times = median_milliseconds({who: partial(step, forward) for who, forward in forwards.items()}, options.rounds)
    gain = min(times["eager"], times["Inductor"]) / times["fxc"]
    print_row(f"`{name}`", *map(three_digits, times.values()), f"{gain:.2f}")
    return gain


def main() -> None:
    options = parse_with_workloads(option_parser(__doc__), list(WORKLOADS))
    os.environ["FXC_COMMAND"] = str((options.build / "fxc").resolve())
    set_up_torch(options.threads)
    torch.set_grad_enabled(True)
    print_heading("Workload", "Eager, ms", "Inductor, ms", "fxc, ms", "Speed-up")
    flags = ["--target=cpu", f"--cpu={options.cpu}"]  # the backend's own are for this machine alone
    with mock.patch("fxc._torch.partition._target_flags", return_value=flags):
        gains = [compare(name, options) for name in options.names]
    print(f"\nThe geometric mean of the speed-ups is {statistics.geometric_mean(gains):.2f}.")


if __name__ == "__main__":
    main()
