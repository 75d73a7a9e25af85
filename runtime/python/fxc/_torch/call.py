"""Records how a module is called, in the form that fxc._nesting reads."""

import dataclasses
import inspect
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from torch.export import graph_signature
from torch.utils import _pytree as pytree

from fxc._nesting import VERSION, Form

_PLAIN = (type(None), bool, int, float, str)
_LEAVES = ("tensor", "integer", "constant", "float")


def in_signature_order(signature: inspect.Signature, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The order of the keywords becomes that of the library's inputs."""
    return {name: keywords[name] for name in signature.parameters if name in keywords} | dict(keywords)


class _Leaf:
    def __init__(self, argument: Any, place: int) -> None:
        self.form: Form
        if isinstance(argument, graph_signature.ConstantArgument):
            value = argument.value
            self.form = ["float", repr(value)] if isinstance(value, float) else ["constant", value]
        else:
            self.form = ["integer" if isinstance(argument, graph_signature.SymIntArgument) else "tensor", place]


def _form(value: Any) -> Form:
    if isinstance(value, _Leaf):
        return value.form
    if value is None:
        return ["constant", None]
    if isinstance(value, Mapping):
        if odd := [key for key in value if not isinstance(key, str | int)]:
            raise TypeError(f"the keys of a dictionary must be strings or integers, not {odd[0]!r}")
        return ["dict", [[key, _form(item)] for key, item in value.items()]]
    names = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else None
    if names := names or getattr(value, "_fields", None):
        return ["fields", [[name, _form(getattr(value, name))] for name in names]]
    if isinstance(value, tuple | list):
        return ["tuple" if isinstance(value, tuple) else "list", [_form(item) for item in value]]
    raise TypeError(f"{type(value).__name__} is not a tuple, a list, a dictionary or a dataclass of tensors")


def _nested_leaves(specifications: Sequence[Any], tree: Any, is_input: bool) -> Any:
    """A library has no input for any constant, and no output for None."""
    leaves, place = [], 0
    for specification in specifications:
        if specification.kind.name in ("USER_INPUT", "USER_OUTPUT"):
            leaves.append(_Leaf(specification.arg, place))
            kind, content = leaves[-1].form
            place += kind in ("tensor", "integer") or not (is_input or content is None)
    return pytree.tree_unflatten(leaves, tree)


def _is_constant(form: Form) -> bool:
    kind, content = form
    if kind in _LEAVES:
        return kind in ("constant", "float")
    return all(_is_constant(item[1] if kind in ("dict", "fields") else item) for item in content)


def _default_form(default: Any) -> Form | None:
    """None for what a record cannot hold, such as a tensor or a function."""
    if all(type(leaf) in _PLAIN for leaf in pytree.tree_leaves(default)):
        with suppress(TypeError):
            return _form(pytree.tree_map(lambda leaf: _Leaf(graph_signature.ConstantArgument("", leaf), 0), default))
    return None


def _defaults(signature: inspect.Signature, arguments: Mapping[str, Form]) -> dict[str, Form]:
    """The arguments that a call may leave out. A constant that the module requires can mean only itself."""
    defaults = {}
    for name, parameter in signature.parameters.items():
        exported = arguments.get(name)
        if parameter.default is parameter.empty:
            is_named = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if is_named and exported and _is_constant(exported):
                defaults[name] = exported
        elif form := _default_form(parameter.default):
            is_free = exported and exported[0] == "integer" and type(parameter.default) is int
            if is_free or not exported or repr(exported) == repr(form):
                defaults[name] = form
    return defaults


def _is_own_call(signature: inspect.Signature, forms: Sequence[Form | None], count: int) -> bool:
    """Whether the module could take `count` arrays in a row, which must then not be read as the flat inputs."""
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return all(form is None or form[0] in _LEAVES or _is_constant(form) for form in forms[:count])


def call_record(program: Any, signature: inspect.Signature, last: str | None) -> str | None:
    """`last` is an argument that follows the module's own. None if a flat call does the same."""
    graph, call = program.graph_signature, program.module_call_graph[0].signature
    by_place, keywords = _nested_leaves(graph.input_specs, call.in_spec, is_input=True)
    named = [*zip(call.forward_arg_names, by_place, strict=False), *keywords.items()]
    arguments = {name: _form(value) for name, value in named}
    result = _form(_nested_leaves(graph.output_specs, call.out_spec, is_input=False))

    declared = [name for name, each in signature.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
    positional = declared + call.forward_arg_names[len(declared) : len(by_place)]  # the items of *rest
    inputs = [each.arg for each in graph.input_specs if each.kind.name == "USER_INPUT"]
    count = sum(not isinstance(each, graph_signature.ConstantArgument) for each in inputs)
    takes_flat = bool(last) or not _is_own_call(signature, [arguments.get(name) for name in positional], count)

    results = result[1] if result[0] == "tuple" and len(result[1]) != 1 else [result]
    if (
        list(arguments.items()) == [(name, ["tensor", k]) for k, name in enumerate(graph.user_inputs)]
        and (takes_flat or positional[:count] == list(arguments))
        and all(kind == "tensor" for kind, _ in results)
    ):
        return None
    defaults = _defaults(signature, arguments)
    arguments |= {name: form for name, form in defaults.items() if name not in arguments}
    binding = {"positional": positional, "last": last, "defaults": defaults, "takes_flat": takes_flat}
    return json.dumps({"fxc_python_call": VERSION, "arguments": list(arguments.items()), "result": result} | binding)
