#!/usr/bin/env python3
"""Compares torch.compile(backend="fxc") with eager PyTorch on the networks of models.py. No node may stay in eager."""

import argparse
import copy
import logging
import logging.handlers
import os
import sys
from functools import partial

import torch

from models import NETWORKS, TRAINED, build  # isort: skip

from harness import FXC, ROOT

sys.path.insert(0, str(ROOT / "runtime" / "python"))
os.environ["FXC_COMMAND"] = str(FXC)

from fxc._torch.backend import backend  # noqa: E402

compile_whole = partial(torch.compile, backend=backend, fullgraph=True, options={"allow_eager": False})


def assert_close(label: str, got: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> None:
    """The rule and the tolerances are those of models.py."""
    scale = max(1.0, float(wanted.detach().abs().max()))
    torch.testing.assert_close(got, wanted, rtol=tolerance, atol=tolerance * scale, msg=lambda text: f"{label}: {text}")


def any_batch() -> int:
    network = build("resnet18", training=False)
    compiled = compile_whole(network, dynamic=True)
    for batch in range(16, 32):
        images = torch.randn(batch, 3, 64, 64)
        assert_close(f"batch {batch}", compiled(images), network(images), 2e-4)
    return 1


def share_relu_masks(ours: torch.nn.Module, theirs: torch.nn.Module) -> None:
    """Rounding can put a ReLU's input on either side of zero, and one such element changes gradients by percents,
    between eager f32 and f64 too. So eager follows the compiled run's choice wherever its own input is that close."""
    masks: list[torch.Tensor] = []

    def follow(_module: torch.nn.Module, inputs: tuple[torch.Tensor], _result: torch.Tensor) -> torch.Tensor:
        (x,), mask = inputs, masks.pop(0)
        return x * torch.where(x.abs() < 1e-4, mask, x > 0)

    for own, other in zip(ours.modules(), theirs.modules(), strict=True):
        if isinstance(own, torch.nn.ReLU):
            own.register_forward_pre_hook(lambda _module, inputs: masks.append(inputs[0] > 0))
            other.register_forward_hook(follow)
            other.inplace = False


def share_pool_choices(ours: torch.nn.Module, theirs: torch.nn.Module) -> None:
    """Likewise for two elements of a window that rounding can put in either order."""
    seen: list[torch.Tensor] = []

    def follow(pool: torch.nn.Module, inputs: tuple[torch.Tensor], result: torch.Tensor) -> torch.Tensor:
        window = pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode
        _, places = torch.nn.functional.max_pool2d(seen.pop(0), *window, return_indices=True)
        chosen = inputs[0].flatten(2).gather(2, places.flatten(2)).view_as(result)
        return torch.where(result - chosen < 1e-4, chosen, result)

    for own, other in zip(ours.modules(), theirs.modules(), strict=True):
        if isinstance(own, torch.nn.MaxPool2d):
            own.register_forward_pre_hook(lambda _module, inputs: seen.append(inputs[0].detach()))
            other.register_forward_hook(follow)


def train(name: str) -> int:
    """Two steps of gradient descent, each from the same weights. Dropout is off, since its numbers are fxc's own."""
    theirs = build(name, training=True).requires_grad_()
    ours = copy.deepcopy(theirs)
    share_relu_masks(ours, theirs)
    share_pool_choices(ours, theirs)
    compiled, optimizer = compile_whole(ours), torch.optim.SGD(ours.parameters(), lr=1e-3)
    for _ in range(2):
        inputs = NETWORKS[name][1](4)
        got, wanted = compiled(*inputs), theirs(*inputs)
        assert_close("result", got, wanted, 1e-3)
        seed = torch.randn_like(wanted)
        for network, result in ((theirs, wanted), (ours, got)):
            network.zero_grad()
            result.backward(seed)
        for (key, own), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
            if other.grad is not None:
                assert_close(f"gradient of {key}", own.grad, other.grad, 1e-3)
        for (key, own), other in zip(ours.named_buffers(), theirs.buffers(), strict=True):
            assert_close(key, own, other, 1e-3)
        optimizer.step()
        theirs.load_state_dict(ours.state_dict())
    return 2


CHECKS = {"resnet18.batches": any_batch} | {name: partial(train, name) for name in TRAINED}


def check(name: str) -> int:
    """Returns the number of partitions that were compiled."""
    records, log = logging.handlers.BufferingHandler(capacity=sys.maxsize), logging.getLogger("fxc")
    logging.disable(logging.NOTSET)
    log.addHandler(records)
    log.setLevel(logging.INFO)
    torch.manual_seed(0)
    torch.compiler.reset()
    try:
        expected = CHECKS[name]()
    finally:
        log.removeHandler(records)
    assert len(records.buffer) == expected, f"{name}: {[record.getMessage() for record in records.buffer]}"
    return expected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CHECKS), help=", ".join(CHECKS))
    for name in parser.parse_args().names:
        print(f"{name}: passed, with {check(name)} compiled", flush=True)


if __name__ == "__main__":
    main()
