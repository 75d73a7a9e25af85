"""The comparisons of test/differential, with eager PyTorch's tensors and modules on the GPU."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from unittest import SkipTest

from gpu_bundle.setting import Cases, Record, Setting

_RANDOM_BLOCKS = 30  # of each kind


def _start(setting: Setting) -> Any:
    setting.start_torch()
    import torch

    # fxc sums 16-bit products in f32.
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    return torch


def _comparisons(makers: Mapping[str, Callable[[], Any]], may_skip: bool) -> Cases:
    import torch
    from eager import LeftOut, Refused

    def compare(make: Callable[[], Any]) -> Record:
        torch.manual_seed(0)
        try:
            make().check()
        except (LeftOut, Refused) as reason:
            if may_skip:
                print(repr(reason.__cause__ or reason)[:300])
                raise SkipTest("fxc refuses an op" if isinstance(reason, Refused) else "not exported") from None
            raise
        return {}

    return {name: partial(compare, make) for name, make in makers.items()}


def _random_block(seeds: range, text: bool, device: str) -> Record:
    from random_graphs import check

    outcomes = list(check(seeds, "native", Namespace(text=text, eager=device)))
    counts = Counter(outcome.kind for outcome in outcomes)
    problems = [f"seed {outcome.seed}: {outcome.text[:500]}" for outcome in outcomes if outcome.kind == "failed"]
    if counts["agreed"] < len(seeds) / 2:
        problems.append(f"most graphs did not agree: {dict(counts)}")
    return {"problems": problems, "graphs": dict(counts)}


def random(setting: Setting) -> Cases:
    _start(setting)
    from random_graphs import BLOCK

    count = 3 if setting.quick else BLOCK
    return {
        f"{kind}_{first}": partial(_random_block, range(first, first + count), kind == "text", setting.eager)
        for first in range(0, _RANDOM_BLOCKS * BLOCK, BLOCK)
        for kind in ("text", "exported")
    }


def operators(setting: Setting) -> Cases:
    _start(setting)
    from operators import DTYPES, makers

    return _comparisons(makers(["*"], DTYPES, 2 if setting.quick else 6, 0, setting.eager), may_skip=True)


def archives(setting: Setting) -> Cases:
    _start(setting).set_default_device(setting.eager)
    from archives import usual_makers

    return _comparisons(usual_makers(), may_skip=False)


def networks(setting: Setting) -> Cases:
    _start(setting).set_default_device(setting.eager)
    from models import MAKERS

    return _comparisons(MAKERS, may_skip=False)


def backend(setting: Setting) -> Cases:
    _start(setting).set_default_device(setting.eager)
    from backend import CHECKS, check

    return {name: lambda name=name: {"partitions": check(name)} for name in CHECKS}
