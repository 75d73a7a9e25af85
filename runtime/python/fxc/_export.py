"""fxc.export, which imports PyTorch only when it is called."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fxc._errors import Error


def export(
    module: Any,
    example: Any,
    path: str | os.PathLike[str],
    *,
    keywords: Mapping[str, Any] | None = None,
    free: Mapping[str, Sequence[int]] | None = None,
    dynamic_shapes: Any = None,
    backward: bool = False,
) -> Path:
    """Traces a torch.nn.Module, writes it as a .pt2 archive, and returns the path.

    `example` is a tuple of positional arguments, or the only one. `free` lists the dimensions that may vary, by an
    argument's name or a path into it: {"x": [0], "batch.mask": [0, 1]}. `dynamic_shapes` is torch.export's finer way to
    say that. With `backward`, the graph also takes `parameters`, and returns (result, gradients).
    """
    if not importlib.util.find_spec("torch"):
        raise Error("fxc.export needs PyTorch")
    from fxc._torch.archive import write_archive

    arguments = example if type(example) is tuple else (example,)
    write_archive(module, arguments, keywords or {}, free or {}, dynamic_shapes, backward, Path(path))
    return Path(path)
