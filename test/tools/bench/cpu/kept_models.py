"""Keeps exported models between runs, since exporting takes longer than timing."""

import hashlib
import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
import workloads


def kept(build: Path, name: str, write: Callable[..., None], *arguments: Any) -> Path:
    """The file that write(path, *arguments) makes. It is made again when a library or a source of models changes."""
    sources = [Path(inspect.getfile(each)).read_text() for each in (write, workloads)]
    recipe = repr([*sources, torch.__version__, transformers.__version__])
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    folder = build / "bench-models" / name
    path = folder / f"{Path(name).stem}-{digest}{Path(name).suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        for stale in folder.glob(f"*{path.suffix}"):
            stale.unlink()
        with tempfile.TemporaryDirectory(dir=folder) as scratch:  # an interrupted export must not count as one
            write(Path(scratch, name), *arguments)
            Path(scratch, name).rename(path)
    return path
