#!/usr/bin/env python3
"""Compares fxc with eager PyTorch on the samples that PyTorch keeps for testing its own operators."""

import argparse
import random
import re
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Any

import torch
from eager import Comparison, LeftOut, report
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

# Results that are random or uninitialised, and entries whose export computes something else than eager does.
NOT_COMPARABLE = re.compile(
    "empty|rand|dropout|bernoulli|multinomial|rrelu|fractional|lowrank|resize|^(log_)?normal$|^uniform|^cauchy"
    "|^exponential|^geometric|masked_select|linear_cross_entropy|multi_head_attention_forward"
)
# Which of several equal elements these point to is not specified, so only their values are compared.
TIES_UNSPECIFIED = ("topk", "kthvalue", "mode")
DTYPES = ("float32", "int64", "bool", "bfloat16", "complex64")


def is_dense(leaf: Any) -> bool:
    return not torch.is_tensor(leaf) or (leaf.layout == torch.strided and leaf.dtype != torch.complex32)


def comparison_for(op: Any, dtype: torch.dtype, count: int, seed: int, device: str) -> Comparison:
    """All the samples go into one graph, whose inputs are their tensors."""
    samples = [(s.input, s.args, s.kwargs) for s in op.sample_inputs(device, dtype) if not s.kwargs.get("dropout_p")]
    samples = [sample for sample in samples if all(map(is_dense, tree_leaves(sample)))]
    samples = random.Random(seed).sample(samples, min(count, len(samples)))

    def program(*tensors: torch.Tensor, named: torch.dtype = dtype) -> list[Any]:
        supply = iter(tensors)
        calls = tree_map_only(torch.Tensor, lambda _: next(supply), samples)
        calls = tree_map_only(torch.dtype, lambda given: named if given == dtype else given, calls)
        results = [op(first, *arguments, **keywords) for first, arguments, keywords in calls]
        results = tree_leaves([result[0] for result in results] if op.name in TIES_UNSPECIFIED else results)
        if not results or not all(torch.is_tensor(result) and is_dense(result) for result in results):
            raise LeftOut("no dense results")
        return results

    inputs = [leaf.detach().resolve_conj().contiguous() for leaf in tree_leaves(samples) if torch.is_tensor(leaf)]
    return Comparison(program, [inputs], in_f64=partial(program, named=torch.float64))


def makers(
    patterns: Sequence[str], dtypes: Sequence[str], samples: int, seed: int, device: str
) -> dict[str, Callable[[], Comparison]]:
    ops = [op for op in op_db if any(fnmatch(op.full_name, pattern) for pattern in patterns)]
    return {
        f"{op.full_name} in {name}": partial(comparison_for, op, getattr(torch, name), samples, seed, device)
        for name in dtypes
        for op in ops
        if not NOT_COMPARABLE.search(op.name) and op.supports_dtype(getattr(torch, name), device)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="of entries, such as 'nn.functional.conv*'")
    parser.add_argument("--dtypes", default=",".join(DTYPES))
    parser.add_argument("--samples", type=int, default=6, help="for each entry and type")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)

    chosen = makers(options.patterns, options.dtypes.split(","), options.samples, options.seed, "cpu")
    return report(chosen.items(), may_skip=True)


if __name__ == "__main__":
    sys.exit(main())
