#!/usr/bin/env python3
"""Compares fxc with eager PyTorch on small versions of public networks: forward, and with their gradients."""

import argparse
import sys
from collections.abc import Callable
from functools import partial

import torch
from eager import Comparison, report
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx

WIDTHS = {
    "vocab_size": 90,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "intermediate_size": 80,
}


class LastLayer(nn.Module):
    def __init__(self, kind: str, **settings: object) -> None:
        import transformers

        super().__init__()
        config = transformers.AutoConfig.for_model(kind, **WIDTHS, **settings, initializer_range=0.15, use_cache=False)
        self.network = transformers.AutoModel.from_config(config)

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        return self.network(input_ids=tokens, attention_mask=mask)[0]


def vision(name: str, **settings: object) -> nn.Module:
    import torchvision  # only now, so that a machine without it can run the other networks

    return torchvision.models.get_model(name, num_classes=7, **settings)


def images(batch: int) -> list[Tensor]:
    return [torch.randn(batch, 3, 64, 64)]


def sentences(batch: int) -> list[Tensor]:
    length = 4 + 5 * batch
    return [torch.randint(90, (batch, length)), (torch.arange(length) < length - torch.arange(batch)[:, None]).long()]


NETWORKS: dict[str, tuple[Callable[[], nn.Module], Callable[[int], list[Tensor]]]] = {
    "resnet18": (partial(vision, "resnet18"), images),
    "mobilenet_v2": (partial(vision, "mobilenet_v2", width_mult=0.5), images),
    "squeezenet": (partial(vision, "squeezenet1_1"), images),
    "shufflenet": (partial(vision, "shufflenet_v2_x0_5"), images),
    "bert": (partial(LastLayer, "bert"), sentences),
    "gpt2": (partial(LastLayer, "gpt2"), sentences),
    "llama": (partial(LastLayer, "llama", num_key_value_heads=2), sentences),
}
TRAINED = ("resnet18", "bert", "llama")


def build(name: str, training: bool) -> nn.Module:
    """Constant parameters and blank statistics would hide faults."""
    make, inputs = NETWORKS[name]
    network = make().eval()
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.dim() == 1:
                parameter += torch.randn_like(parameter) / 8
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.train().momentum = None
        network(*inputs(6))
    for norm in norms:
        norm.train(training).momentum = 0.1
    return network.requires_grad_(False)


def forward(name: str) -> Comparison:
    inputs = NETWORKS[name][1]
    free = [[0]] if inputs is images else [[0, 1]] * 2
    return Comparison(build(name, training=False), [inputs(batch) for batch in (2, 1, 3)], free)


def clear_of_kinks(network: nn.Module, draw: Callable[[], list[Tensor]]) -> list[Tensor]:
    """Inputs that bring no ReLU within rounding of zero. One that did would change gradients by percents, between
    eager f32 and f64 too."""
    nearest: list[float] = []
    relus = [module for module in network.modules() if isinstance(module, nn.ReLU)]
    hooks = [relu.register_forward_pre_hook(lambda _, x: nearest.append(float(x[0].abs().min()))) for relu in relus]
    while True:
        inputs = draw()
        nearest.clear()
        network(*inputs)
        if min(nearest, default=1) > 1e-5:
            break
    for hook in hooks:
        hook.remove()
    return inputs


def joint(name: str) -> Comparison:
    """The result and the gradient of each parameter. Batch norms are in training mode, and dropout is off."""
    network = build(name, training=True)
    inputs = clear_of_kinks(network, partial(NETWORKS[name][1], 4))
    parameters, buffers = dict(network.named_parameters()), dict(network.named_buffers())
    seed = torch.randn_like(network(*inputs))

    def step(seed: Tensor, *tensors: Tensor) -> list[Tensor]:
        leaves = [tensor.detach().requires_grad_() for tensor in tensors[: len(parameters)]]
        state = dict(zip([*parameters, *buffers], [*leaves, *tensors[len(parameters) : -len(inputs)]], strict=True))
        result = torch.func.functional_call(network, state, tensors[-len(inputs) :])
        gradients = torch.autograd.grad(result, leaves, seed, allow_unused=True)
        return [result.detach(), *(gradient for gradient in gradients if gradient is not None)]

    tensors = [seed, *(tensor.detach() for tensor in (*parameters.values(), *buffers.values())), *inputs]
    traced = make_fx(step, tracing_mode="fake")(*tensors)
    return Comparison(step, [tensors], tolerance=1e-3, exported=traced)


MAKERS = {name: partial(forward, name) for name in NETWORKS} | {
    f"{name}.joint": partial(joint, name) for name in TRAINED
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(MAKERS), help=", ".join(MAKERS))
    return report(((name, MAKERS[name]) for name in parser.parse_args().names), may_skip=False)


if __name__ == "__main__":
    sys.exit(main())
