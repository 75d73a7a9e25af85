"""A loaded model, and its instances, each of which serves all its entry points."""

import os
import threading
import weakref
from ctypes import addressof, byref, c_void_p, sizeof
from typing import Any

from fxc import _abi
from fxc._arrays import Framework
from fxc._callbacks import Callbacks
from fxc._errors import Error
from fxc._library import Library
from fxc._pool import PoolHandle, ThreadPool, thread_count

_instances: "weakref.WeakSet[Instance]" = weakref.WeakSet()


def _recover_from_fork() -> None:
    """In the child of a fork, no thread is left to release a lock. The library repairs a call that was cut off."""
    for instance in _instances:
        instance.lock, instance.lifetime_lock = threading.Lock(), threading.RLock()
        instance.callbacks.restart()


os.register_at_fork(after_in_child=_recover_from_fork)


def _release_model(library: Library, model: c_void_p) -> None:
    library.api.release_model(model)


class LoadedModel:
    """The prepared weights, which are freed when the last instance lets go of them."""

    def __init__(self, library: Library, options: _abi.ModelOptions) -> None:
        self.library, self.handle = library, c_void_p()
        weakref.finalize(self, _release_model, library, self.handle).atexit = False
        message = _abi.Message()
        if status := library.api.load_model(byref(options), byref(self.handle), byref(message)):
            raise message.exception(status)


def _destroy_instance(model: LoadedModel, instance: c_void_p, _pool: PoolHandle | None) -> None:
    """The arguments keep the weights, the threads and the code of both until now."""
    model.library.api.destroy_instance(instance)


class Instance:
    def __init__(self, model: LoadedModel, threads: int, pool: ThreadPool | None) -> None:
        library, api = model.library, model.library.api
        self.path, self.entries = library.path, library.entries
        self.message = _abi.Message()
        self.error = c_void_p(addressof(self.message))
        self.handle = c_void_p()
        self._model: LoadedModel | None = model
        self._threads, self._pool = threads, pool
        shared = pool._handle_for(library) if pool else None
        self.release = weakref.finalize(self, _destroy_instance, model, self.handle, shared)
        self.release.atexit = False  # a daemon thread may still be inside a call
        self.lock = threading.Lock()
        self.lifetime_lock = threading.RLock()  # for `cancel`, which cannot wait for a call, and may interrupt `close`
        self.call_plans: list[dict[Any, Any]] = []  # of each entry point; they must go before the library does
        self.workspace: tuple[int, int] | None = None  # the address and bytes that it was last lent
        self.latest_framework: Framework | None = None
        self.callbacks = Callbacks()
        _instances.add(self)

        options = _abi.InstanceOptions(sizeof(_abi.InstanceOptions), threads, print=self.callbacks.print)
        if shared:
            options.pool = shared.address
        if api.has("cancel"):
            options.should_cancel = self.callbacks.should_cancel
        self.check(api.create_instance(model.handle, byref(options), byref(self.handle), self.error))
        device = api.model_device(model.handle)
        self.gpu: int | None = device.id if device.type == _abi.CUDA else None
        self.variant: str = api.model_variant(model.handle).decode()

    def sibling(self, threads: int | None, pool: ThreadPool | None) -> "Instance":
        model = self._model
        if model is None:
            raise Error("the model is closed")
        if threads is None and pool is None:
            return Instance(model, self._threads, self._pool)
        return Instance(model, thread_count(threads, pool), pool)

    def cancel(self) -> None:
        with self.lifetime_lock:
            if model := self._model:
                model.library.require("cancel", "cancel a call")
                model.library.api.cancel(self.handle)

    def close(self) -> None:
        with self.lifetime_lock:
            self._model = self._pool = None
        self.release()

    def check(self, status: int) -> None:
        if raised := self.callbacks.raised:
            first = raised[0]
            if status:
                first.add_note(f"fxc: {self.message.exception(status)}")
            raise first
        if status:
            raise self.message.exception(status)
