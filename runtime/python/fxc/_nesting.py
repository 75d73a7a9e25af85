"""The nested form of a call, as fxc.export records it and a library's description returns it.

    {"fxc_python_call": 1, "arguments": [[NAME, FORM], ...], "result": FORM,
     "positional": [NAME, ...], "last": NAME or null, "defaults": {NAME: FORM, ...}, "takes_flat": true or false}

A form is [KIND, CONTENT]: "tensor" or "integer" with a place among the flat inputs or outputs; "constant" with its
value, or "float" with its text; "tuple" or "list" with forms; "dict" or "fields" with [KEY, FORM] pairs.

The second line is optional, and says how the module binds its arguments: their names by place, one that comes after
however many of those a call passes, the values of those that it leaves out, and whether it may pass the flat inputs.
"""

import json
from collections import namedtuple
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from fxc._errors import InputError, LoadError

VERSION = 1
ARCHIVE_ENTRY = "fxc_python_call.json"
ARCHIVE_ENTRY_OF_MODEL = "fxc_python_call/{}.json"

_CONSTANTS = ("constant", "float")

Form = Sequence[Any]


@cache
def _record_type(names: tuple[str, ...]) -> Any:
    return namedtuple("Result", names, rename=True)


def _build(form: Form, flat: Sequence[Any]) -> Any:
    match form:
        case "tensor", place:
            return flat[place]
        case "integer", place:
            return int(flat[place])
        case "constant", value:
            return value
        case "float", text:
            return float(text)
        case "tuple", items:
            return tuple([_build(item, flat) for item in items])
        case "list", items:
            return [_build(item, flat) for item in items]
        case "dict", pairs:
            return {key: _build(item, flat) for key, item in pairs}
        case "fields", pairs:
            return _record_type(tuple(key for key, _ in pairs))(*(_build(item, flat) for _, item in pairs))
    raise LoadError(f"the library's python_call is malformed at {form!r}")


def _gather(form: Form, value: Any, where: str, flat: list[Any]) -> None:
    kind, content = form
    if kind in ("tensor", "integer"):
        flat[content] = value
    elif kind in _CONSTANTS:
        fixed = _build(form, ())
        if repr(value) != repr(fixed):
            got = "an array" if _is_array(value) else repr(value)
            raise InputError(f"input '{where}': the export fixed it at {fixed!r}, got {got}")
    elif kind in ("tuple", "list"):
        if not isinstance(value, tuple | list) or len(value) != len(content):
            got = f"{len(value)} items" if isinstance(value, tuple | list) else type(value).__name__
            raise TypeError(f"input '{where}': expected a {kind} of {len(content)} items, got {got}")
        for index, item in enumerate(content):
            _gather(item, value[index], f"{where}.{index}", flat)
    else:
        keys = [key for key, _ in content]
        if kind == "fields" and all(hasattr(value, key) for key in keys):
            value = {key: getattr(value, key) for key in keys}
        if not isinstance(value, Mapping) or set(value) != set(keys):
            got = f"the keys {list(value)}" if isinstance(value, Mapping) else type(value).__name__
            raise TypeError(f"input '{where}': expected the keys {keys}, got {got}")
        for key, item in content:
            _gather(item, value[key], f"{where}.{key}", flat)


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "dtype")


class Nesting:
    def __init__(self, text: str) -> None:
        try:
            record = json.loads(text)
            if (version := record["fxc_python_call"]) != VERSION:
                raise LoadError(f"the library's python_call has version {version}, and this package reads {VERSION}")
            self._arguments: dict[str, Form] = dict(record["arguments"])
            self._result: Form = record["result"]
            self._positional = list(record.get("positional", self._arguments))
            self._last: str | None = record.get("last")
            constants = {name: form for name, form in self._arguments.items() if form[0] in _CONSTANTS}
            self._defaults = {name: _build(form, ()) for name, form in dict(record.get("defaults", constants)).items()}
            self._takes_flat = record.get("takes_flat", True)
        except (ValueError, LookupError, TypeError) as error:
            raise LoadError(f"the library's python_call is malformed: {error!r}") from None

    def flatten(self, arguments: Sequence[Any], keywords: Mapping[str, Any], scalars: Sequence[bool]) -> Sequence[Any]:
        """`scalars` says which of the flat inputs are integers. Arguments that are flat already pass through."""
        if self._takes_flat and not keywords and len(arguments) == len(scalars):
            pairs = zip(arguments, scalars, strict=True)
            if all(_is_array(value) or (is_scalar and type(value) is int) for value, is_scalar in pairs):
                return arguments
        given = self._bind(arguments, keywords)
        flat: list[Any] = [None] * len(scalars)
        for name, form in self._arguments.items():
            if name in given:
                _gather(form, given[name], name, flat)
            elif name in self._defaults:
                _gather(form, self._defaults[name], name, flat)
            else:
                fixed = f", which the export fixed at {_build(form, ())!r}" if form[0] in _CONSTANTS else ""
                raise TypeError(f"{self._takes()}; missing: {name}{fixed}")
        return flat

    def _takes(self) -> str:
        names = [name for name in self._arguments if name not in self._positional and name != self._last]
        last = [self._last] if self._last else []
        return f"the model takes ({', '.join([*self._positional, *last, *(f'{name}=...' for name in names)])})"

    def _bind(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        names = self._positional
        if self._last and self._last not in keywords and arguments:
            names = [*names[: len(arguments) - 1], self._last]
        if len(arguments) > len(names):
            raise TypeError(f"{self._takes()}, but got {len(arguments)} positional inputs")
        given = dict(zip(names, arguments, strict=False))
        if surplus := [name for name in keywords if name in given or name not in self._arguments]:
            raise TypeError(f"{self._takes()}; {surplus[0]!r} is unknown or given twice")
        if unexported := [name for name in given if name not in self._arguments]:
            raise TypeError(f"{self._takes()}; the export did not pass {unexported[0]!r}, so a call cannot")
        return given | dict(keywords)

    def nest(self, results: Any) -> Any:
        return _build(self._result, results if type(results) is tuple else (results,))
