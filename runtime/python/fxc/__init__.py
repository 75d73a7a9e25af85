"""Exports PyTorch modules, compiles them, and calls the results. Only `export` needs PyTorch.

>>> fxc.export(module, (images,), "model.pt2", free={"images": [0]})
>>> model = fxc.load(fxc.compile("model.pt2", "model.so"), device="cpu", threads=2)
>>> logits = model(images)
"""

from fxc._command import compile
from fxc._errors import CancelledError, CompileError, Error, ExportWarning, InputError, LoadError
from fxc._export import export
from fxc._model import Model, TensorInfo, load
from fxc._pool import ThreadPool

__all__ = [
    "CancelledError",
    "CompileError",
    "Error",
    "ExportWarning",
    "InputError",
    "LoadError",
    "Model",
    "TensorInfo",
    "ThreadPool",
    "compile",
    "export",
    "load",
]
__version__ = "0.1.0"
