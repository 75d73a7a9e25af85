"""Makes an archive say which tensors share memory, so that a write through one name is seen through the others."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument


def _plain(tensors: dict[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in tensors.items():
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
            yield name, tensor


def _add_buffer(program: Any, name: str, tensor: torch.Tensor, is_persistent: bool) -> None:
    """No node uses it. It follows the model's own weights, since tied ones go by the first name."""
    specs = program.graph_signature.input_specs
    place = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
    with program.graph.inserting_before(next(itertools.islice(program.graph.nodes, place, None))):
        node = program.graph.placeholder("b_alias")
    node.target, node.meta["val"] = node.name, tensor
    specs.insert(place, InputSpec(InputKind.BUFFER, TensorArgument(node.name), name, is_persistent))
    (program.state_dict if is_persistent else program.constants)[name] = tensor


def _exchange_names(programs: Sequence[Any]) -> None:
    """Models meet only in names, so each gets those that the others have for its memory."""
    tensors = [dict(_plain(program.state_dict | program.constants)) for program in programs]
    persistent = {name for program in programs for name in program.state_dict}
    by_storage: dict[Any, dict[str, torch.Tensor]] = defaultdict(dict)
    for own in tensors:
        for name, tensor in own.items():
            if not name.rpartition(".")[2].startswith("lifted_tensor_"):  # numbered anew in each model
                by_storage[tensor.untyped_storage()][name] = tensor
    for program, own in zip(programs, tensors, strict=True):
        for storage in dict.fromkeys(tensor.untyped_storage() for tensor in own.values()):
            for name, tensor in by_storage[storage].items():
                if name not in program.state_dict and name not in program.constants:
                    _add_buffer(program, name, tensor.detach(), name in persistent)


def _join_constants(program: Any) -> None:
    """A weight that the module also reaches another way, as through a list, is a constant too. An archive holds
    constants apart from weights, so this one becomes a buffer."""
    storages = {tensor.untyped_storage() for _, tensor in _plain(program.state_dict)}
    joined = {name for name, tensor in _plain(program.constants) if tensor.untyped_storage() in storages}
    for spec in program.graph_signature.input_specs:
        if spec.target in joined:
            spec.kind, spec.persistent = InputKind.BUFFER, True
            program.state_dict[spec.target] = program.constants.pop(spec.target).detach()


def keep_aliases(programs: Sequence[Any]) -> None:
    _exchange_names(programs)
    for program in programs:
        _join_constants(program)
