"""Finding and running the fxc command."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from fxc._errors import CompileError, Error

_REFUSED, _WRONG_USAGE = 1, 2
_PACKAGE = Path(__file__).resolve().parent
_BUNDLED = _PACKAGE / "bin" / "fxc"


def find_command() -> str:
    """The one that was installed or built with this package comes before any on PATH."""
    if chosen := os.environ.get("FXC_COMMAND"):
        return chosen
    candidates = [_BUNDLED]
    if _PACKAGE.parts[-3:-1] == ("runtime", "python"):
        candidates.append(_PACKAGE.parents[2] / "build" / "fxc")
    for candidate in [*map(str, candidates), "fxc"]:
        if found := shutil.which(candidate):
            return found
    raise Error("the fxc command is not on PATH; install it, or set FXC_COMMAND to its path")


def run(*words: str) -> str:
    """Returns standard output, and passes warnings on."""
    command = find_command()
    try:
        done = subprocess.run([command, *words], capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise Error(f"cannot run {command}: {error.strerror}") from None
    if done.returncode:
        exception = CompileError if done.returncode in (_REFUSED, _WRONG_USAGE) else Error
        raise exception(done.stderr.strip() or f"{command} ended with status {done.returncode}")
    sys.stderr.write(done.stderr)
    return done.stdout


def compile(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    target: str | Sequence[str] | None = None,
    arch: str | Sequence[str] | None = None,
    cpu: str | Sequence[str] | None = None,
    sizes: Mapping[str, int | tuple[int, int, int]] | None = None,
    entries: str | Sequence[str] = (),
    share_state: bool | None = None,
    quantize: str | None = None,
    keep_float: str | Sequence[str] | None = None,
    flags: Sequence[str | os.PathLike[str]] = (),
) -> Path:
    """Runs `fxc compile` on a .pt2 or .graph file, and returns the output's path.

    A size is a constant, or (minimum, typical, maximum). `entries` picks some of an archive's models, and
    `share_state` makes their state of one name one tensor. `quantize` is "int8" or "int4", for all large matrices but
    those whose names match a pattern in `keep_float`. `flags` are further words for the command line.
    """
    if not isinstance(model, str | os.PathLike):
        raise TypeError(f"model must be a path, not {type(model).__name__}; fxc.export writes a module to a file")
    if isinstance(flags, str):
        raise TypeError(f"flags must be a list of words, such as {flags.split()}")
    words = [f"--output={os.fspath(output)}", *(os.fspath(flag) for flag in flags)]
    settings = {"target": target, "arch": arch, "cpu": cpu, "quantize": quantize, "keep-float": keep_float or None}
    for name, value in settings.items():
        if value is not None:
            words.append(f"--{name}={value if isinstance(value, str) else ','.join(value)}")
    for name, size in (sizes or {}).items():
        words.append(f"--size={name}={':'.join(map(str, size)) if isinstance(size, Sequence) else size}")
    words += [f"--model={name}" for name in ([entries] if isinstance(entries, str) else entries)]
    if share_state is not None:
        words.append(f"--share-state={share_state:d}")
    run("compile", *words, "--", os.fspath(model))
    return Path(output)


def main() -> None:
    """The wheel's `fxc`. The command would inherit the signals that Python ignores."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(_BUNDLED, sys.argv)
