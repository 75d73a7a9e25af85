"""What a library calls during a run. Python runs its signal handlers there, and so Ctrl-C reaches a long call."""

import itertools
import threading
from collections.abc import Callable, Generator
from functools import partial
from typing import Any

from fxc import _abi

_GO_ON, _CANCEL, _STOP_ASKING = 0, 1, -1


def _catching(function: Callable[[Any], int], raised: list[BaseException]) -> Generator[int, Any, None]:
    """ctypes drops a callback's exception, and a pending signal raises one as a function starts, before any `try`.
    A generator resumes inside its `try`. The outer one is for a second signal, which is handled after the first."""
    answer = _GO_ON
    while True:
        try:
            for _ in itertools.count():
                try:
                    for _ in itertools.count():  # Python 3.11 raises outside the `try` at the turn of a `while True`
                        answer = function((yield answer))
                except GeneratorExit:
                    return
                except BaseException as error:
                    answer = _CANCEL
                    raised.append(error)
        except BaseException as error:
            raised.append(error)


class _Callback:
    """Calling it resumes the generator, with no Python function in between. The library keeps its address."""

    __slots__ = ("__call__",)
    __call__: Callable[[Any], int]

    def start(self, function: Callable[[Any], int], raised: list[BaseException]) -> None:
        generator = _catching(function, raised)
        next(generator)
        self.__call__ = generator.send


def _print(text: bytes) -> int:
    print(text.decode(errors="replace"))
    return _GO_ON


def _should_cancel(raised: list[BaseException], _context: None) -> int:
    """Only the main thread handles signals, so no other need wait for the GIL again."""
    if raised:
        return _CANCEL
    return _GO_ON if threading.get_ident() == threading.main_thread().ident else _STOP_ASKING


class Callbacks:
    """Those of one instance. The call must raise what they add to `raised`, and empty it."""

    def __init__(self) -> None:
        self.raised: list[BaseException] = []
        self._print, self._should_cancel = _Callback(), _Callback()
        self.restart()
        self.print, self.should_cancel = _abi.PrintFunction(self._print), _abi.CancelPoll(self._should_cancel)

    def restart(self) -> None:
        """A generator that a fork cut off counts as running for ever."""
        self.raised.clear()
        self._print.start(_print, self.raised)
        self._should_cancel.start(partial(_should_cancel, self.raised), self.raised)
