"""A loaded library with one instance of its model, which all its entry points use."""

import os
import threading
import weakref
from ctypes import addressof, byref, c_void_p, sizeof
from typing import Any

from fxc import _abi
from fxc._arrays import Framework
from fxc._errors import Error
from fxc._library import Library

_instances: "weakref.WeakSet[Instance]" = weakref.WeakSet()


def _renew_locks() -> None:
    """In the child of a fork, no thread is left to release a lock. The library repairs a call that was cut off."""
    for instance in _instances:
        instance.lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_locks)


@_abi.PrintFunction  # type: ignore[untyped-decorator]
def _print(text: bytes, _context: int | None) -> None:
    print(text.decode(errors="replace"))


def _release(library: Library, model: c_void_p, instance: c_void_p) -> None:
    library.api.destroy_instance(instance)
    library.api.release_model(model)
    library.unload()


class Instance:
    def __init__(self, path: str, library: Library, options: _abi.ModelOptions) -> None:
        api = library.api
        self.path, self.entries = path, library.entries
        self.message = _abi.Message()
        self.error = c_void_p(addressof(self.message))
        self.handle, model = c_void_p(), c_void_p()
        self.release = weakref.finalize(self, _release, library, model, self.handle)
        self.release.atexit = False  # a daemon thread may still be inside a call
        self.lock = threading.Lock()
        self.call_plans: list[dict[Any, Any]] = []  # of each entry point; they must go before the library does
        self.latest_framework: Framework | None = None
        _instances.add(self)
        try:
            self.check(api.load_model(byref(options), byref(model), self.error))
            instance_options = _abi.InstanceOptions(sizeof(_abi.InstanceOptions), print=_print)
            self.check(api.create_instance(model, byref(instance_options), byref(self.handle), self.error))
        except Error:
            self.release()
            raise
        device = api.model_device(model)
        self.gpu: int | None = device.id if device.type == _abi.CUDA else None
        self.variant: str = api.model_variant(model).decode()

    def check(self, status: int) -> None:
        if status:
            raise self.message.exception(status)
