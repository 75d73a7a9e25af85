"""fxc.export, which imports PyTorch only when it is called."""

import importlib.util
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fxc._errors import Error


def _check_names(modules: Mapping[str, Any], parameters: Mapping[str, Any]) -> None:
    if not modules:
        raise ValueError("module is an empty dictionary")
    for name in modules:
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(f"{name!r} cannot name an entry point; use letters, digits, '_', '.' and '-'")
    for parameter, value in parameters.items():
        if not isinstance(value, Mapping):
            raise TypeError(f"{parameter} must be a dictionary with the names of the entry points, as module is")
        if unknown := [name for name in value if name not in modules]:
            raise ValueError(f"{parameter}: there is no entry point {unknown[0]!r}; they are {list(modules)}")
    if missing := [name for name in modules if name not in parameters["example"]]:
        raise ValueError(f"example has nothing for the entry point {missing[0]!r}")


def export(
    module: Any,
    example: Any,
    path: str | os.PathLike[str],
    *,
    keywords: Mapping[str, Any] | None = None,
    free: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    backward: bool | Mapping[str, bool] = False,
) -> Path:
    """Traces a torch.nn.Module or a method of one, writes it as a .pt2 archive, and returns the path.

    `example` is a tuple of positional arguments, or the only one. `free` lists the dimensions that may vary, by an
    argument's name or a path into it: {"x": [0], "batch.mask": [0, 1]}. `dynamic_shapes` is torch.export's finer way to
    say that. With `backward`, the graph also takes `parameters`, and returns (result, gradients).

    For several entry points, `module` is a dictionary of them by name, and so is each other parameter but `path`.
    """
    if not importlib.util.find_spec("torch"):
        raise Error("fxc.export needs PyTorch")
    import torch

    if torch.__version__ < "2.9.0a0":  # which compares as a version
        raise Error(
            f"fxc.export needs PyTorch 2.9 or later, not {torch.__version__}, whose archives lose guards on sizes; "
            "upgrade it, or use torch.export.save"
        )
    from fxc._torch.archive import save, trace_entry

    if not isinstance(module, Mapping):
        entry = trace_entry(
            module, example, keywords=keywords, free=free, dynamic_shapes=dynamic_shapes, backward=bool(backward)
        )
        save({"model": entry}, Path(path))
        return Path(path)
    given = {"keywords": keywords, "free": free, "dynamic_shapes": dynamic_shapes, "backward": backward}
    parameters: dict[str, Any] = {"example": example} | {key: value for key, value in given.items() if value}
    _check_names(module, parameters)
    entries = {}
    for name, each in module.items():
        try:
            entries[name] = trace_entry(
                each, **{key: value[name] for key, value in parameters.items() if name in value}
            )
        except Exception as error:
            error.add_note(f"in the entry point {name!r}")
            raise
    save(entries, Path(path))
    return Path(path)
