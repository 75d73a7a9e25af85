"""Traces a module's forward and backward pass as autograd runs them.

An exported graph will not do for this: it has lost each autograd.Function, hook and inference_mode."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch._export.non_strict_utils import _NonStrictTorchFunctionHandler, _override_builtin_ops
from torch._export.utils import _compiling_state_context
from torch._functorch._aot_autograd.frontend_utils import _detect_attribute_assignment
from torch._guards import TracingContext, detect_fake_mode, tracing
from torch._subclasses.fake_tensor import is_fake
from torch.export.graph_signature import InputKind
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.passes.runtime_assert import insert_deferred_runtime_asserts
from torch.nn.modules.module import register_module_buffer_registration_hook
from torch.nn.utils.stateless import _reparametrize_module
from torch.utils import _pytree as pytree
from torch.utils import checkpoint

from fxc._errors import Error
from fxc._torch.layout import restore_reshapes


class _Trace(NamedTuple):
    module: Any
    draws_again: bool  # it rewinds the generator to repeat random numbers, which no graph can
    updates: int  # of buffers and inputs


def _leaf_for(name: str, parameter: Any, value: Any) -> Any:
    if parameter._post_accumulate_grad_hooks:
        raise Error(f"backward: parameter '{name}' has a hook that runs on its .grad, which a library does not keep")
    leaf = value.detach().requires_grad_()
    for hook in (parameter._backward_hooks or {}).values():
        leaf.register_hook(hook)
    return leaf


def _real_leaves(loss: Any) -> list[Any]:
    """The user's own tensors that a backward pass from `loss` would reach."""
    found, pending = {loss.grad_fn}, [loss.grad_fn] if loss.grad_fn else []
    while pending:
        fresh = {node for node, _ in pending.pop().next_functions if node} - found
        found |= fresh
        pending += fresh
    return [node.variable for node in found if hasattr(node, "variable") and not is_fake(node.variable)]


def _run_backward(results: Sequence[Any], parameters: Mapping[str, Any]) -> None:
    """Only Tensor.backward runs every hook and a reentrant checkpoint."""
    loss = next((result for result in results if isinstance(result, torch.Tensor)), None)
    if loss is None or loss.dim() or not loss.requires_grad:
        raise ValueError("backward: the module's first result must be a 0-d loss that depends on a parameter")
    strangers = [(tensor, tensor.grad) for tensor in _real_leaves(loss)]
    for name, parameter in parameters.items():
        if any(tensor is parameter for tensor, _ in strangers):
            raise Error(f"backward: parameter '{name}' is used through a list or a closure; read it from its module")
    try:
        for tensor, _ in strangers:
            tensor.grad = None
        loss.backward()
    except Exception as error:
        raise Error(f"backward: PyTorch cannot trace the backward pass: {error}") from error
    finally:
        for tensor, gradient in strangers:
            tensor.grad = gradient


def _make_step(module: Any, program: Any, names: Sequence[str], tied: Mapping[str, str]) -> Callable[..., list[Any]]:
    specifications = program.graph_signature.input_specs
    targets = {each.arg.name: each.target for each in specifications}
    parameters = {targets[name]: program.state_dict[targets[name]] for name in names if name in tied}
    buffers = {each.target: each.arg.name for each in specifications if each.kind == InputKind.BUFFER}
    weights = {each.target: each.arg.name for each in specifications if each.kind == InputKind.PARAMETER} | buffers
    user_inputs = [each.arg.name for each in specifications if each.kind == InputKind.USER_INPUT]

    def step(*inputs: Any) -> list[Any]:
        values = dict(zip(names, inputs, strict=True))
        leaves = {target: _leaf_for(target, real, values[weights[target]]) for target, real in parameters.items()}
        values |= {name: leaves[targets[owner]] for name, owner in tied.items()}
        arguments, keywords = pytree.tree_unflatten([values[name] for name in user_inputs], program.call_spec.in_spec)
        state = {target: values[name] for target, name in weights.items()}
        with _reparametrize_module(module, state), _detect_attribute_assignment(module):
            results = pytree.tree_leaves(module(*arguments, **keywords))
            _run_backward(results, parameters)
            assigned = {name: operator.attrgetter(target)(module) for target, name in buffers.items()}
        with torch.no_grad():  # one buffer may have been assigned to another
            for name, value in {n: value.clone() for n, value in assigned.items() if value is not values[n]}.items():
                values[name].copy_(value)
        gradients = [torch.zeros_like(leaf) if leaf.grad is None else leaf.grad for leaf in leaves.values()]
        return [*pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, results), *gradients]

    return step


@contextmanager
def _without_recomputation() -> Iterator[None]:
    def call(function: Callable[..., Any], _keeps_generator: bool, *arguments: Any) -> Any:
        is_followed = any(getattr(argument, "requires_grad", False) for argument in arguments)
        with torch.set_grad_enabled(torch.is_grad_enabled() and is_followed):
            return function(*arguments)

    with (
        mock.patch.object(checkpoint.CheckpointFunction, "apply", call),
        mock.patch.object(checkpoint, "_checkpoint_without_reentrant_generator", lambda *_, **__: (_ for _ in [0])),
    ):
        yield


def _written_by(node: Any) -> list[Any]:
    """The batch norms' schemas do not say that they write their statistics."""
    schema = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
    given = {each.name: argument for each, argument in zip(schema, node.args, strict=False)} | dict(node.kwargs)
    names = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
    names += ["running_mean"] if given.get("training") else []
    return [operand for operand in pytree.tree_leaves([given.get(name) for name in names]) if operand is not None]


def _count_writes_to_inputs(graph: Any) -> int:
    def storage(node: Any) -> Any:
        value = node.meta.get("val")
        return value.untyped_storage() if isinstance(value, torch.Tensor) else None

    inputs = {storage(node) for node in graph.find_nodes(op="placeholder")} - {None}
    return sum(storage(operand) in inputs for node in graph.nodes for operand in _written_by(node))


def _trace_once(step: Callable[..., list[Any]], examples: Sequence[Any]) -> _Trace:
    """Traces on the export's own symbolic tensors, so that its sizes and guards carry over, and as export does, so
    that the module takes the same path."""
    mode: Any = detect_fake_mode(examples)
    mode.shape_env.deferred_runtime_asserts.clear()  # they are about the first trace's values
    assigned: list[str] = []
    with ExitStack() as stack:
        stack.enter_context(register_module_buffer_registration_hook(lambda _, name, __: assigned.append(name)))
        rewind = stack.enter_context(mock.patch.object(torch, "set_rng_state", wraps=torch.set_rng_state))
        for context in (mode, _NonStrictTorchFunctionHandler(), tracing(TracingContext(mode))):
            stack.enter_context(context)
        with _override_builtin_ops(), _compiling_state_context():
            traced = make_fx(step, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*examples)
    draws = any(torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) for node in traced.graph.nodes)
    restore_reshapes(traced.graph)
    for node in traced.graph.find_nodes(op="call_function", target=torch.ops.higher_order.cond):
        node.meta["val"] = tuple(node.meta["val"])  # its backward leaves a list, which an archive cannot hold
    for node in traced.graph.find_nodes(op="call_function", target=operator.getitem):
        node.meta.setdefault("val", None)  # a gradient that nothing asked for
    insert_deferred_runtime_asserts(traced, mode.shape_env, "joint graph", export=True)
    return _Trace(traced, draws and rewind.called, len(assigned) + _count_writes_to_inputs(traced.graph))


def trace_joint(module: Any, program: Any, examples: Mapping[str, Any], tied: Mapping[str, str]) -> Any:
    """Takes `examples`, which are inputs of `program`. Returns the module's flat results, and then a gradient for each
    input in `tied`."""
    step = _make_step(module, program, list(examples), tied)
    exact = _trace_once(step, list(examples.values()))
    if not exact.draws_again:
        return exact.module
    with _without_recomputation():
        plain = _trace_once(step, list(examples.values()))
    if plain.draws_again:
        raise Error("backward: the module draws random numbers and calls torch.set_rng_state, which a graph cannot do")
    if plain.updates != exact.updates:
        raise Error(
            "backward: a function under torch.utils.checkpoint updates a buffer or an input each time that it runs, "
            "and a graph that draws random numbers cannot run it a second time; call the function directly"
        )
    return plain.module
