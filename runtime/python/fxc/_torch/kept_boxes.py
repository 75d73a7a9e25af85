"""Tracing torchvision's nms for any number of kept boxes.

torchvision tells the tracer that nms keeps two boxes or more, so `if keep.numel() == 0` is answered without a trace.
The compiler drops the assertion of that minimum. So we trace with a minimum of 0, raise it to 2 only for a number that
the module tests, and reword that assertion, which the compiler then keeps."""

import re
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch._library.fake_impl import FakeImplCtx
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from fxc._torch.advice import warn

_TRACERS_MINIMUM = re.compile(r"Runtime assertion failed for expression \w+ >= 2 on node")


def _keep_minimums(program: Any) -> None:
    modules = (module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule))
    for node in (node for module in modules for node in module.graph.nodes):
        if node.target is torch.ops.aten._assert_scalar.default and _TRACERS_MINIMUM.match(node.args[1]):
            node.update_arg(1, "the module was traced only for 2 or more boxes or elements")


def trace_for_any_boxes(trace: Callable[[], Any]) -> Any:
    create, evaluate = FakeImplCtx.create_unbacked_symint, ShapeEnv.evaluate_sym_node
    counts: list[Any] = []
    tests: list[Any] = []

    def from_zero(context: Any, **bounds: Any) -> Any:
        if str(context._op) != "torchvision.nms.default":
            return create(context, **bounds)
        counts.append(context.new_dynamic_size())
        return counts[-1]

    def answered(shapes: Any, node: Any, size_oblivious: bool = False, fallback_value: bool | None = None) -> Any:
        own = (count for count in counts if count.node.shape_env is shapes)
        for count in own if fallback_value is None else ():
            is_tested = count.node.expr.free_symbols & node.expr.free_symbols
            if is_tested and shapes._maybe_evaluate_static(node.expr, size_oblivious=size_oblivious) is None:
                tests.append(node.expr)
                torch._check(count >= 2)
        return evaluate(shapes, node, size_oblivious, fallback_value)

    with (
        mock.patch.object(FakeImplCtx, "create_unbacked_symint", from_zero),
        mock.patch.object(ShapeEnv, "evaluate_sym_node", answered),
    ):
        program = trace()
    if tests:
        warn(f"the library will refuse fewer than 2 boxes from an nms whose number the module tests: {tests[0]}")
    if counts:  # a minimum may also be the module's own torch._check
        _keep_minimums(program)
    return program
