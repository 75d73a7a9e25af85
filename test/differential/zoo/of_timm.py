"""One architecture for each module of timm."""

import re
from collections.abc import Iterator
from functools import partial

import timm
import torch

from zoo.networks import Call, CallByPlace, Maker, build

VERSION = timm.__version__
# What names call a size, the smallest first.
SIZES = "test zepto atto femto pico nano xxt xxs xxsmall xt xs xsmall ti t tiny mini s small m medium b base".split()


def _size(variant: str) -> tuple[int, list[int], int]:
    """A guess from the name, since building all variants would take longer than the rest of the run."""
    words = re.findall("[a-z]+", variant)
    rank = min((SIZES.index(word) for word in words if word in SIZES), default=len(SIZES))
    is_large = bool(re.search("large|huge|giant|gigantic|enormous", variant))
    return (
        rank + 100 * is_large,
        [int(number) for number in re.findall(r"(?<![v\d])\d+", variant)] or [999],
        len(variant),
    )


def names() -> list[str]:
    return [module for module in timm.list_modules() if timm.list_models(module=module)]


def _calls(variant: str, side: int | None, drop_repeats: bool) -> Iterator[Call]:
    settings = timm.get_pretrained_cfg(variant, allow_unregistered=True) or timm.models.PretrainedCfg()
    sized = {"img_size": side} if side and settings.fixed_input_size else {}
    network = build(partial(timm.create_model, variant, num_classes=10, **sized), drop_repeats)
    shape = (2 if side == 64 else 1, 3, *((side, side) if side else settings.input_size[1:]))
    yield CallByPlace(network, lambda: {variant: torch.randn(shape)})


def makers(module: str) -> list[Maker]:
    variant = min(timm.list_models(module=module), key=_size)
    return [
        partial(_calls, variant, side, drop) for side, drop in [(64, True), (None, True), (64, False), (None, False)]
    ]
