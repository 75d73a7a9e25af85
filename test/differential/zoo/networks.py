"""Makes a network of any library small, and gives it random weights under which every branch counts."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

MOST_PARAMETERS = 140_000_000
LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d)


class Call(nn.Module):
    """Takes tensors by place, and returns those of the result. `draw` gives new inputs, by the network's names."""

    def __init__(self, network: nn.Module, draw: Callable[[], dict[str, Tensor]], **constants: Any) -> None:
        super().__init__()
        self.network, self.draw, self.constants = network, draw, constants
        self.names = list(draw())
        self.unused: list[str] = []  # inputs of other modalities, which this call leaves out

    def inputs(self) -> list[Tensor]:
        return list(self.draw().values())

    def call(self, tensors: tuple[Tensor, ...]) -> Any:
        return self.network(**dict(zip(self.names, tensors, strict=True)), **self.constants)

    def forward(self, *tensors: Tensor) -> list[Tensor]:
        return list({id(leaf): leaf for leaf in tree_leaves(self.call(tensors)) if torch.is_tensor(leaf)}.values())


class CallByPlace(Call):
    def call(self, tensors: tuple[Tensor, ...]) -> Any:
        return self.network(*tensors, **self.constants)


# One way to make an architecture. It gives the ways to call it, the fullest first.
Maker = Callable[[], Iterator[Call]]


def _is_matrix(tensor: Tensor) -> bool:
    return sum(size > 1 for size in tensor.shape) > 1


def _signature(block: nn.Module) -> str:
    """Equal for blocks that differ only in their weights and their place."""
    settings = [
        (type(module), name, value)
        for module in block.modules()
        for name, value in vars(module).items()
        if isinstance(value, int | str | tuple) and not name.endswith(("idx", "index", "_id"))
    ]
    return repr([settings, [parameter.shape for parameter in block.parameters()]])


def _drop_repeats(module: nn.Module) -> None:
    if isinstance(module, nn.Sequential | nn.ModuleList):
        seen = set()
        for place, block in reversed(list(enumerate(module))):
            if block is not None and len(list(block.modules())) > 3 and sum(1 for _ in block.parameters()) > 2:
                signature = _signature(block)
                if signature in seen:
                    del module[place]
                seen.add(signature)
    for child in module.children():
        _drop_repeats(child)


def _drawn(owner: nn.Module, name: str, old: Tensor) -> Tensor:
    noise = torch.randn(old.shape, dtype=old.dtype)
    if _is_matrix(old) or old.is_meta:
        inputs = math.prod(old.shape[1:]) if isinstance(owner, LAYERS) or old.dim() > 3 else old.shape[-1]
        return noise.mul_(1 if isinstance(owner, nn.Embedding) else inputs**-0.5)
    is_zero_gain = "bias" not in name and bool((old.abs() < 0.05).all())
    return (old if old.isfinite().all() else 0) + noise / 8 + 0.5 * is_zero_gain


def build(make: Callable[[], nn.Module], drop_repeats: bool = False) -> nn.Module:
    """Matrices start on the meta device, so that a network costs little until it is known to be small."""

    def to_meta(_module: nn.Module, _name: str, new: nn.Parameter) -> nn.Parameter | None:
        is_large = new.numel() > 1 << 14 and new.is_floating_point() and not new.is_meta
        return nn.Parameter(new.detach().to("meta")) if is_large else None

    try:
        with nn.modules.module.register_module_parameter_registration_hook(to_meta):
            network = make()
    except NotImplementedError:  # it computes a buffer on the device of a matrix
        network = make()
    if drop_repeats:
        _drop_repeats(network)
    count = sum(parameter.numel() for parameter in network.parameters())
    if count > MOST_PARAMETERS:
        raise MemoryError(f"{count} parameters")
    drawn: dict[Tensor, nn.Parameter] = {}  # keeps weights tied
    for module in network.modules():
        for name, old in list(module.named_parameters(recurse=False)):
            if old.is_floating_point():
                if old not in drawn:
                    drawn[old] = nn.Parameter(_drawn(module, name, old.detach()))
                setattr(module, name, drawn[old])
        for name, buffer in list(module.named_buffers(recurse=False)):
            if buffer.is_meta or (name.startswith("embed") and not buffer.any()):  # like a matrix, or a blank codebook
                setattr(module, name, torch.randn(buffer.shape).to(buffer.dtype))
    return network.float().eval().requires_grad_(False)


def calibrate(call: Call) -> None:
    """Runs once, and fits each layer's scale and each norm's statistics to its input, so that nothing fades."""

    def scale_layer(layer: nn.Module, _inputs: Any, result: Tensor) -> Tensor:
        scale = float(result.square().mean().sqrt())
        if not 0 < scale < math.inf:
            return result
        for parameter in layer.parameters():
            parameter /= scale
        return result / scale

    def set_statistics(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        power = float(inputs[0].square().mean()) or 1.0
        norm.running_var.uniform_(0.7 * power, 1.4 * power)
        if torch.is_tensor(getattr(norm, "running_mean", None)):
            norm.running_mean.normal_(0, power**0.5 / 8)

    hooks = []
    for module in call.modules():
        if type(module) in LAYERS:
            hooks.append(module.register_forward_hook(scale_layer))
        elif torch.is_tensor(getattr(module, "running_var", None)):
            hooks.append(module.register_forward_pre_hook(set_statistics))
    try:
        call(*call.inputs())
    finally:
        for hook in hooks:
            hook.remove()
