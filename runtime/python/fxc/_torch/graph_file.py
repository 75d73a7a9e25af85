"""Which ATen nodes fxc takes, and a run of them as the text of a .graph file."""

import inspect
import json
import operator
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch.fx import Node
from torch.utils import _pytree as pytree

from fxc import _abi, _command
from fxc._torch.sizes import (
    SYMBOLIC,
    Unsupported,
    expression_of,
    inverse,
    memory_order,
    size_text,
    symbol_limits,
    symbols_in,
)

# A functional graph cannot tell these from a reshape, which does not mind the strides.
_RESHAPES = ("aten.view.default", "aten._unsafe_view.default")

_POSITION = "fxc__position"  # the last input of a partition that draws random numbers

SEED_OWNER = "fxc_seed_owner"  # in the meta of an attention with dropout: "fxc", "eager" or "unknown"
_SEED_NAMES = (("philox_seed", "philox_offset"), ("rng_state", "unused"))

# The compiler refuses attention with these, which would cost the rest of the partition too.
_ATTENTION_EXTENSIONS = (
    *("cum_seq_q", "cu_seqlens_q", "seqused_k", "seqlen_k", "block_table", "alibi_slopes"),
    *("window_size", "return_debug_mask", "shared_storage_dqdkdv"),
)


@cache
def _supported_ops() -> frozenset[str]:
    return frozenset(line.split()[0] for line in _command.run("ops").splitlines() if line)


def _target_name(node: Any) -> str:
    if inspect.isroutine(node.target):
        return f"{node.target.__module__.removeprefix('_')}.{node.target.__name__}"
    return str(node.target)


def value_of(node: Any) -> Any:
    return node.meta.get("val")


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def _parameters(node: Any) -> list[str]:
    return [each.name for each in node.target._schema.arguments] if hasattr(node.target, "_schema") else []


def arguments_of(node: Any) -> dict[str, Any]:
    return dict(zip(_parameters(node), node.args, strict=False)) | dict(node.kwargs)


def seed_names(node: Any) -> tuple[str, str] | None:
    """Of the seed and the offset that attention's backward op takes."""
    return next((names for names in _SEED_NAMES if names[0] in _parameters(node)), None)


def saves_its_draws(node: Any) -> bool:
    """Attention with dropout, unless it was left to PyTorch; see seeds.py."""
    drops = bool(arguments_of(node).get("dropout_p")) and str(node.target) in _supported_ops()
    return drops and node.meta.get(SEED_OWNER) != "eager"


def draws(node: Any) -> bool:
    parameters = _parameters(node)
    if "dropout_p" in parameters:
        return saves_its_draws(node) and not seed_names(node)
    return "generator" in parameters or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def dtype_name(dtype: Any) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in _abi.TYPE_CODES:
        raise Unsupported(f"fxc has no element type {name}")
    if dtype.is_complex:  # a partition is chosen by the ops' names, which do not say which have a complex rule
        raise Unsupported("it has complex numbers")
    return name


def _type_text(tensor: Any, order: Sequence[int]) -> str:
    return f"{dtype_name(tensor.dtype)}[{', '.join(size_text(expression_of(tensor.shape[d])) for d in order)}]"


def _is_computed_float(node: Any) -> bool:
    """Such as 1 / length. Size expressions are integers, so it stays a node."""
    value = value_of(node)
    is_free = isinstance(value, torch.SymFloat) and bool(symbols_in(value))
    return is_free and inspect.isroutine(node.target) and _target_name(node) in _supported_ops()


def _argument(argument: Any) -> Any:
    if isinstance(argument, Node):
        value = value_of(argument)
        if isinstance(value, torch.Tensor):
            return argument.name
        if _is_computed_float(argument):
            _node_entry(argument)
            return argument.name
        is_absent = value is None and argument.target is operator.getitem
        if not is_absent and not isinstance(value, (*SYMBOLIC, int, float)):
            raise Unsupported(f"its argument {argument.name} is neither a tensor nor a number")
        return _argument(value)
    if isinstance(argument, SYMBOLIC):
        expression = expression_of(argument)
        if not expression.free_symbols:
            return _argument(argument.node.pytype(expression))
        return {"size": size_text(expression)}
    if argument is None or isinstance(argument, int):
        return argument
    if isinstance(argument, float):
        return {"float": repr(argument)}
    if isinstance(argument, tuple | list):
        return [_argument(item) for item in argument]
    if isinstance(argument, torch.dtype):
        return {"dtype": dtype_name(argument)}
    if isinstance(argument, str | torch.layout | torch.memory_format | torch.device):
        return {"string": str(argument).removeprefix("torch.")}
    raise Unsupported(f"fxc takes no argument of type {type(argument).__name__}")


def _node_entry(node: Any) -> dict[str, Any]:
    if node.target is operator.getitem:
        return {"name": node.name, "target": "operator.getitem", "args": [node.args[0].name, node.args[1]]}
    entry: dict[str, Any] = {
        "target": "aten.reshape.default" if str(node.target) in _RESHAPES else _target_name(node),
        "args": _argument(node.args),
        "kwargs": {name: _argument(argument) for name, argument in node.kwargs.items()},
    }
    if (names := seed_names(node)) and node.meta.get(SEED_OWNER) == "fxc":  # spares a check of that, and so a wait
        entry["args"][_parameters(node).index(names[1])] = None
    return {"name": node.name} | entry if node.users else entry


def _recorded_type(value: Any) -> Any:
    """Without strides, on which nothing in a functional graph depends."""
    if isinstance(value, tuple | list):
        return [_recorded_type(item) for item in value]
    return _type_text(value, range(value.dim())) if isinstance(value, torch.Tensor) else None


def _check_saved_values(node: Any) -> None:
    if node.meta.get(SEED_OWNER) == "eager":
        raise Unsupported("PyTorch runs the other op that draws its dropout")
    given = arguments_of(node)
    for name in _ATTENTION_EXTENSIONS if "dropout_p" in given else ():
        argument = given.get(name)
        if value_of(argument) is not None if isinstance(argument, Node) else argument:
            raise Unsupported(f"it has {name}")
    if node.target is torch.ops.aten._cudnn_rnn.default and given["train"]:
        raise Unsupported("only cuDNN can fill the reserve that its backward op reads")


def device_for(node: Any) -> Any:
    """The device on which fxc would run an op. Raises Unsupported if it cannot."""
    if not isinstance(node.target, torch._ops.OpOverload):
        raise Unsupported("it is control flow or a Python function")
    if str(node.target) not in _supported_ops():
        raise Unsupported("'fxc ops' does not list it")
    if "as_strided" in str(node.target) or "_reshape_alias" in str(node.target):
        raise Unsupported("it sees storage, which a partition's inputs do not bring with them")
    if node.target._schema.is_mutable or node.target.namespace not in ("aten", "prims"):
        raise Unsupported("it has an effect outside the graph")
    _check_saved_values(node)
    _node_entry(node)
    leaves = [leaf for leaf in pytree.tree_leaves(value_of(node)) if leaf is not None]
    results = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    if len(results) < len(leaves) and "dropout_p" not in _parameters(node):  # attention repeats its lengths
        raise Unsupported("it returns a number to Python")
    tensors = results + [value for value in map(value_of, node.all_input_nodes) if isinstance(value, torch.Tensor)]
    for tensor in tensors:
        if tensor.layout != torch.strided or tensor.is_neg():
            raise Unsupported("a tensor is sparse or lazily negated")
        _type_text(tensor, range(tensor.dim()))
    is_padded = bool(seed_names(node))  # a bias's gradient, for the sake of CUDA's own kernel
    if not is_view(node) and not is_padded and any(memory_order(result) is None for result in results):
        raise Unsupported("its result is not dense")
    devices = {tensor.device for tensor in tensors}
    if len(devices) != 1 or next(iter(devices)).type not in ("cpu", "cuda"):
        raise Unsupported("its tensors are not all on the CPU or on one CUDA device")
    return devices.pop()


def permutation_of(node: Any) -> list[int] | None:
    """Tensors cross a partition's edge in their memory order, which saves copies and keeps eager's strides."""
    order = memory_order(value_of(node))
    return order if order and order != sorted(order) else None


def _floats_for(nodes: Sequence[Any], found: dict[Any, None]) -> dict[Any, None]:
    """Each after its operands."""
    for operand in (operand for node in nodes for operand in node.all_input_nodes):
        if operand not in found and _is_computed_float(operand):
            _floats_for([operand], found)[operand] = None
    return found


def graph_text(symbols: Mapping[Any, Any], inputs: Sequence[Any], nodes: Sequence[Any], outputs: Sequence[Any]) -> str:
    """`symbols` has a SymInt for each symbol. They are the first inputs."""
    types = {str(symbol): "int" for symbol in symbols}
    entries, results = [], []
    for node in inputs:
        order = permutation_of(node)
        name = f"{node.name}__stored" if order else node.name
        types[name] = _type_text(value_of(node), order or range(value_of(node).dim()))
        if order:
            entries.append({"name": node.name, "target": "aten.permute", "args": [name, inverse(order)]})
    if any(map(draws, nodes)):
        types[_POSITION] = "int64[]"
        entries.append({"target": "fxc.draw_from", "args": [_POSITION]})
    entries += map(_node_entry, _floats_for(nodes, {}))
    entries += (_node_entry(node) | {"type": _recorded_type(value_of(node))} for node in nodes)
    for node in outputs:
        order = permutation_of(node)
        results.append(f"{node.name}__stored" if order else node.name)
        if order:
            entries.append({"name": results[-1], "target": "aten.permute", "args": [node.name, order]})
    limits = {str(symbol): symbol_limits(size) for symbol, size in symbols.items()}
    header = {"fxc_graph": 1, "default_dtype": dtype_name(torch.get_default_dtype())}
    return json.dumps(header | {"symbols": limits, "inputs": types, "nodes": entries, "outputs": results})
