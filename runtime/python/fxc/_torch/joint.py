"""The joint forward and backward graph of an exported program."""

import dataclasses
from typing import Any

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.export.graph_signature import (
    ExportGraphSignature,
    InputKind,
    InputSpec,
    OutputKind,
    OutputSpec,
    TensorArgument,
)
from torch.utils import _pytree as pytree

from fxc._errors import Error
from fxc._torch.joint_trace import trace_joint

ADDED_ARGUMENT = "parameters"


def _trained(program: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """By name, the input of each parameter that needs a gradient; and for each such input, the one it is tied to."""
    owners: dict[int, Any] = {}
    tied = {}
    for specification in program.graph_signature.input_specs:
        if specification.kind == InputKind.PARAMETER and program.state_dict[specification.target].requires_grad:
            owner = owners.setdefault(id(program.state_dict[specification.target]), specification)
            tied[specification.arg.name] = owner.arg.name
    return {owner.target: owner.arg for owner in owners.values()}, tied


def _name_inputs(traced: Any, examples: dict[str, Any]) -> None:
    for node in traced.graph.nodes:
        if node.name in examples:  # such as the op t, beside an input t
            node._rename(f"{node.name}_result")
    for node, name in zip(traced.graph.find_nodes(op="placeholder"), examples, strict=True):
        node.name = node.target = name
        node.meta.setdefault("val", examples[name])


def _lift_constants(traced: Any, program: Any) -> tuple[list[InputSpec], dict[str, Any]]:
    """Makes a first input of each tensor that the trace met beside its inputs. An attribute keeps its name."""
    known = {id(tensor): target for target, tensor in program.constants.items()}
    graph = traced.graph
    inputs: dict[str, Any] = {}
    constants = {}
    for node in graph.find_nodes(op="get_attr"):
        tensor = getattr(traced, node.target)
        if not isinstance(tensor, torch.Tensor):
            continue
        if is_fake(tensor):
            raise Error("backward: the module uses a tensor that an earlier call of it kept")
        target = known.get(id(tensor), f"lifted{node.target}")
        if target not in inputs:
            with graph.inserting_before(next(iter(graph.nodes))):
                inputs[target] = graph.placeholder(f"c_{target.replace('.', '_').lower()}")
            inputs[target].meta["val"], constants[target] = node.meta["val"], tensor
        node.replace_all_uses_with(inputs[target])
        graph.erase_node(node)
    lifted = [InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(node.name), name) for name, node in inputs.items()]
    return lifted[::-1], constants


def add_backward(module: Any, program: Any) -> Any:
    """The parameters that need gradients become a last argument, and the result becomes (result, gradients)."""
    signature, entry = program.graph_signature, program.module_call_graph[0]
    call = entry.signature
    if ADDED_ARGUMENT in call.forward_arg_names:
        raise ValueError("backward: the module has an argument 'parameters', which is the name of the added one")
    trained, tied = _trained(program)
    inputs = [each for each in signature.input_specs if each.arg.name not in tied]
    inputs = [each for each in inputs if each.kind != InputKind.CONSTANT_TENSOR]
    inputs += [InputSpec(InputKind.USER_INPUT, argument, None) for argument in trained.values()]
    records = {node.name: node.meta["val"] for node in program.graph.find_nodes(op="placeholder")}
    examples = {specification.arg.name: records[specification.arg.name] for specification in inputs}
    traced = trace_joint(module, program, examples, tied)
    _name_inputs(traced, examples)
    lifted, constants = _lift_constants(traced, program)
    inputs = lifted + inputs
    traced.recompile()

    results = traced.graph.output_node().args[0]
    arguments = [specification.arg for specification in signature.output_specs] + [TensorArgument("")] * len(trained)
    outputs = [
        OutputSpec(OutputKind.USER_OUTPUT, dataclasses.replace(argument, name=getattr(result, "name", "")), None)
        for argument, result in zip(arguments, results, strict=True)
    ]
    positional, keywords = pytree.tree_unflatten([0] * call.in_spec.num_leaves, call.in_spec)
    result = pytree.tree_unflatten([0] * call.out_spec.num_leaves, call.out_spec)
    by_name = dict.fromkeys(trained, 0)
    joint_call = dataclasses.replace(
        call,
        in_spec=pytree.tree_structure((positional, {**keywords, ADDED_ARGUMENT: by_name})),
        out_spec=pytree.tree_structure((result, by_name)),
        forward_arg_names=[*call.forward_arg_names, ADDED_ARGUMENT],
    )
    kept = {specification.target for specification in inputs}
    return torch.export.ExportedProgram(
        root=traced,
        graph=traced.graph,
        graph_signature=ExportGraphSignature(inputs, outputs),
        state_dict={name: tensor for name, tensor in program.state_dict.items() if name in kept},
        range_constraints=program.range_constraints,
        module_call_graph=[dataclasses.replace(entry, signature=joint_call)],
        constants={name: value for name, value in program.constants.items() if name in kept} | constants,
        verifiers=program.verifiers,
    )
