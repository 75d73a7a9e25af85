"""One instance of a compiled model, as a Python callable."""

import json
import operator
import os
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int32, c_int64, sizeof
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn, Self

from fxc import _abi
from fxc._arrays import KINDS, Borrowed, Framework, Layout, adopt, framework_of
from fxc._errors import Error, InputError
from fxc._instance import Instance, LoadedModel
from fxc._library import Library
from fxc._nesting import Nesting
from fxc._pool import ThreadPool, thread_count
from fxc._stream import current_stream, wait_for_current_stream

_MOST_CALL_PLANS = 1024
_DEVICE_TYPES = {"auto": _abi.AUTO, "cpu": _abi.CPU, "cuda": _abi.CUDA}


@dataclass(frozen=True)
class TensorInfo:
    """An input, an output or a piece of state. A size that is not constant is an expression, such as "2*batch"."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]
    mutated: bool
    scalar: bool


@dataclass(slots=True)
class _CallPlan:
    """What stays the same between calls whose inputs differ only in their addresses and contents."""

    framework: Framework
    device: tuple[int, int]  # of the results
    inputs: list[tuple[_abi.Tensor, Callable[[Any], int]]]
    outputs: list[tuple[_abi.Tensor, Callable[[], Any] | None]]  # no allocator where the sizes depend on data
    has_late_sizes: bool
    borrows_device_memory: bool  # whose owner may reuse it, on any stream, once the call has returned
    run: Callable[..., int]  # takes the stream and the error


def _tensor_infos(api: _abi.Api, role: int) -> tuple[TensorInfo, ...]:
    infos = (api.tensor_info(role, index).contents for index in range(api.tensor_count(role)))
    return tuple(
        TensorInfo(
            name=info.name.decode(),
            dtype=_abi.TYPE_NAMES[info.dtype.code, info.dtype.bits],
            shape=tuple(info.shape[d] if info.shape[d] >= 0 else info.shape_text[d].decode() for d in range(info.ndim)),
            mutated=bool(info.flags & _abi.MUTATED),
            scalar=bool(info.flags & _abi.SCALAR),
        )
        for info in infos
    )


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except (InputError, TypeError) as error:
        raise type(error)(f"{subject}: {error}") from None


def _integer_cell(value: Any) -> c_int64:
    integer = operator.index(value)
    if c_int64(integer).value != integer:
        raise InputError(f"{integer} does not fit in 64 bits")
    return c_int64(integer)


def _describe(array: Any) -> _abi.Tensor:
    kind = KINDS[type(array)]
    tensor = kind.layout(array).describe()
    tensor.data = kind.address(array)
    return tensor


def _layout_on(device: tuple[int, int], tensor: _abi.Tensor) -> Layout:
    return Layout(_abi.TYPE_NAMES[tensor.dtype.code, tensor.dtype.bits], tensor.shape[: tensor.ndim], None, device)


class Model:
    """What `load` returns. Calls from several threads take turns; to run in parallel, give each a `new_instance`."""

    __module__ = "fxc"

    __iter__ = None  # which __getitem__ would otherwise stand in for

    def __init__(self, owner: Instance, entry: str) -> None:
        self._owner = owner
        self._api = api = owner.entries[entry]
        self._instance, self._error, self._check, self._gpu = owner.handle, owner.error, owner.check, owner.gpu
        self._raised = owner.callbacks.raised
        self._plans: dict[tuple[Hashable, ...], _CallPlan] = {}
        owner.call_plans.append(self._plans)
        self._entry = entry
        self.path, self.variant = owner.path, owner.variant
        self.device: str = "cpu" if owner.gpu is None else f"cuda:{owner.gpu}"
        self.entries: tuple[str, ...] = (entry,)
        self.inputs = _tensor_infos(api, _abi.INPUT)
        self.outputs = _tensor_infos(api, _abi.OUTPUT)
        self.state = _tensor_infos(api, _abi.STATE)
        self._mutated = [index for index, info in enumerate(self.inputs) if info.mutated]
        # No count of arguments equals -1, so integer arguments always go through _bind.
        self._plain_count = -1 if any(info.scalar for info in self.inputs) else len(self.inputs)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Takes the inputs in order or by name. Returns the one output, or a tuple of them."""
        if keywords or len(arguments) != self._plain_count:
            arguments = self._bind(arguments, keywords)
        try:
            key = tuple([KINDS[type(argument)].key(argument) for argument in arguments])
        except KeyError:
            arguments = self._bind(arguments, {})
            key = tuple([KINDS[type(argument)].key(argument) for argument in arguments])

        with self._owner.lock:
            plan = self._plans.get(key) or self._plan_call(key, arguments)
            for (tensor, address), argument in zip(plan.inputs, arguments):  # noqa: B905 (strict= is slower)
                tensor.data = address(argument)
            if self._mutated:
                self._announce_writes(arguments)
            framework = self._owner.latest_framework = plan.framework
            results = []
            for tensor, allocate in plan.outputs:
                result = None
                if allocate:
                    result = allocate()
                    tensor.data = framework.address(result)
                results.append(result)
            try:
                status = plan.run(None if self._gpu is None else current_stream(self._gpu), self._error)
                if status or self._raised:
                    self._check(status)
            except BaseException:  # a signal may come before the check, and must leave nothing for the next call
                self._raised.clear()
                raise
            if plan.borrows_device_memory:
                self._check(self._api.synchronize(self._instance, self._error))
            if plan.has_late_sizes:
                results = [self._fetch(plan, k) if result is None else result for k, result in enumerate(results)]
        return results[0] if len(results) == 1 else tuple(results)

    def __getitem__(self, entry: str) -> "Model":
        """One entry point. It has this model's weights and state, and closing either closes both."""
        if entry != self._entry:
            self._refuse_entry(entry)
        return self

    def new_instance(self, threads: int | None = None, *, pool: ThreadPool | None = None) -> "Model":
        """A model like this one over the same copy of the weights, with fresh state and working memory of its own.

        Unless `threads` or `pool` is given, it shares this one's pool, or else has as many threads as this one.
        """
        return _entry_model(self._owner.sibling(threads, pool), self._entry, not isinstance(self, _NestedModel))

    def cancel(self) -> None:
        """Makes the call that another thread is in raise CancelledError. Does nothing between calls."""
        self._owner.cancel()

    def get_state(self, name: str) -> Any:
        """A copy in host memory, of the kind of array that the latest call returned."""
        index = self._state_index(name)
        info = self.state[index]
        framework = self._owner.latest_framework or framework_of([])
        array = adopt(framework.allocator(Layout(info.dtype, [int(size) for size in info.shape]))())
        with self._idle():
            self._check(self._api.get_state(self._instance, index, byref(_describe(array)), self._error))
        return array

    def set_state(self, name: str, value: Any) -> None:
        index = self._state_index(name)
        with _about(f"state '{name}'"):
            array = adopt(value)
            tensor = _describe(array)
        with self._idle():
            self._check(self._api.set_state(self._instance, index, byref(tensor), self._error))

    def reset_state(self) -> None:
        """Gives all state the values that it had in the weights."""
        with self._idle():
            self._check(self._api.reset_state(self._instance, self._error))

    def seed(self, seed: int) -> None:
        """Restarts the random numbers. A model starts from fresh entropy, unless FXC_SEED is set."""
        with self._idle():
            self._check(self._api.seed(self._instance, seed, self._error))

    def synchronize(self) -> None:
        """Waits for work that is queued on the GPU, and raises InputError if a check failed in it."""
        with self._idle():
            self._check(self._api.synchronize(self._instance, self._error))

    def describe(self) -> dict[str, Any]:
        """The library's guards, kernels and memory, as `fxc inspect --json` prints them."""
        with self._open():
            description: dict[str, Any] = json.loads(self._api.describe())
        return description

    def close(self) -> None:
        """Frees the model now, and not when it is collected. Results stay valid."""
        with self._owner.lock:
            for plans in self._owner.call_plans:
                plans.clear()
            self._owner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("an fxc.Model cannot be copied or pickled; call its new_instance, or fxc.load again")

    def __repr__(self) -> str:
        return f"<fxc.Model {self.path!r} on {self.device}: {self._signature()}>"

    def _signature(self) -> str:
        return f"({', '.join(info.name for info in self.inputs)})"

    def _refuse_entry(self, entry: str) -> NoReturn:
        raise KeyError(f"the model has no entry point {entry!r}; it has {list(self.entries)}")

    def _require_open(self) -> None:
        if not self._owner.release.alive:
            raise Error("the model is closed")

    @contextmanager
    def _open(self) -> Iterator[None]:
        with self._owner.lock:
            self._require_open()
            yield

    @contextmanager
    def _idle(self) -> Iterator[None]:
        with self._open():
            if self._gpu is not None:
                wait_for_current_stream(self._gpu)
            yield

    def _state_index(self, name: str) -> int:
        names = [info.name for info in self.state]
        if name not in names:
            raise KeyError(f"the model has no state {name!r}; its state is {names}")
        return names.index(name)

    def _bind(self, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        """The inputs in order, each of a type in KINDS."""
        if keywords or len(arguments) != len(self.inputs):
            names = [info.name for info in self.inputs[len(arguments) :]]
            if len(arguments) > len(self.inputs):
                raise TypeError(f"the model takes {self._signature()}, but got {len(arguments)} inputs")
            if surplus := [name for name in keywords if name not in names]:
                raise TypeError(f"the model takes {self._signature()}; {surplus[0]!r} is unknown or given twice")
            if missing := [name for name in names if name not in keywords]:
                raise TypeError(f"the model takes {self._signature()}; missing: {', '.join(missing)}")
            arguments = [*arguments, *(keywords[name] for name in names)]
        bound = []
        for info, argument in zip(self.inputs, arguments, strict=True):
            if info.scalar or type(argument) not in KINDS:
                with _about(f"input '{info.name}'"):
                    is_integer = info.scalar and not isinstance(argument, c_int64)
                    argument = _integer_cell(argument) if is_integer else adopt(argument)
            bound.append(argument)
        return tuple(bound)

    def _plan_call(self, key: tuple[Hashable, ...], arguments: Sequence[Any]) -> _CallPlan:
        self._require_open()
        kinds = [KINDS[type(argument)] for argument in arguments]
        described = []
        for info, argument in zip(self.inputs, arguments, strict=True):
            with _about(f"input '{info.name}'"):
                described.append(_describe(argument))
        inputs, outputs = (_abi.Tensor * len(described))(*described), (_abi.Tensor * len(self.outputs))()
        tensors = (inputs, c_int32(len(inputs)), outputs, c_int32(len(outputs)))
        self._check(self._api.infer_outputs(self._instance, *tensors, self._error))

        framework = framework_of(kinds)
        devices = [(t.device.type, t.device.id) for t, kind in zip(described, kinds, strict=True) if kind is framework]
        device = max(devices, default=(_abi.CPU, 0))
        layouts = [_layout_on(device, output) for output in outputs]
        allocators = [None if -1 in layout.shape else framework.allocator(layout) for layout in layouts]
        for index, layout in enumerate(layouts):
            outputs[index] = layout.describe()  # the instance's own shapes last only until it infers again

        if len(self._plans) == _MOST_CALL_PLANS:
            del self._plans[next(iter(self._plans))]
        plan = self._plans[key] = _CallPlan(
            framework,
            device,
            [(tensor, kind.address) for tensor, kind in zip(inputs, kinds, strict=True)],
            list(zip(outputs, allocators, strict=True)),
            None in allocators,
            any(type(each) is Borrowed and each.layout.device[0] == _abi.CUDA for each in arguments),
            partial(self._api.run, self._instance, *tensors),
        )
        return plan

    def _announce_writes(self, arguments: Sequence[Any]) -> None:
        for index in self._mutated:
            kind = KINDS[type(arguments[index])]
            if not kind.is_writable(arguments[index]):
                raise InputError(f"input '{self.inputs[index].name}': the model writes it, but the array is read-only")
            kind.note_write(arguments[index])

    def _fetch(self, plan: _CallPlan, index: int) -> Any:
        """An output whose sizes were not known before the run."""
        provided = _abi.Tensor()
        self._check(self._api.get_output(self._instance, index, byref(provided), self._error))
        result = adopt(plan.framework.allocator(_layout_on(plan.device, provided))())
        if self._gpu is not None:  # memory from PyTorch's allocator is free only for the current stream's later work
            wait_for_current_stream(self._gpu)
        self._check(self._api.copy_output(self._instance, index, byref(_describe(result)), self._error))
        return result


class _NestedModel(Model):
    """A class of its own, so that flat calls pay nothing for it."""

    def __init__(self, owner: Instance, entry: str) -> None:
        super().__init__(owner, entry)
        self._nesting = Nesting(self.describe()["python_call"])
        self._scalars = [info.scalar for info in self.inputs]

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._nesting.nest(super().__call__(*self._nesting.flatten(arguments, keywords, self._scalars)))


def _entry_model(owner: Instance, entry: str, flat: bool) -> Model:
    is_nested = not flat and b'"python_call":' in owner.entries[entry].describe()
    return (_NestedModel if is_nested else Model)(owner, entry)


class _SeveralEntries(Model):
    """Tensors belong to an entry point, so this has none of its own."""

    def __init__(self, owner: Instance, flat: bool) -> None:
        self._models = {entry: _entry_model(owner, entry, flat) for entry in owner.entries}
        super().__init__(owner, next(iter(self._models)))
        self._flat = flat
        self.entries = tuple(self._models)
        self.inputs = self.outputs = self.state = ()

    def __getitem__(self, entry: str) -> Model:
        if entry not in self._models:
            self._refuse_entry(entry)
        return self._models[entry]

    def __call__(self, /, *_arguments: Any, **_keywords: Any) -> NoReturn:
        self._ask_for_entry()

    def new_instance(self, threads: int | None = None, *, pool: ThreadPool | None = None) -> Model:
        return _SeveralEntries(self._owner.sibling(threads, pool), self._flat)

    def describe(self) -> dict[str, Any]:
        return {"fxc_description": 1, "entries": [model.describe() for model in self._models.values()]}

    def _signature(self) -> str:
        return ", ".join(entry + model._signature() for entry, model in self._models.items())

    def _state_index(self, name: str) -> NoReturn:
        self._ask_for_entry()

    def _ask_for_entry(self) -> NoReturn:
        raise TypeError(f"the model has the entry points {self._signature()}; pick one, as in model[{self._entry!r}]")


def has_late_outputs(model: Model) -> bool:
    infos = (model._api.tensor_info(_abi.OUTPUT, index).contents for index in range(len(model.outputs)))
    return any(info.flags & _abi.LATE_SIZES for info in infos)


def load(
    path: str | os.PathLike[str],
    device: str = "cpu",
    threads: int | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    variant: str | None = None,
    checking: bool = False,
    flat: bool = False,
    pool: ThreadPool | None = None,
) -> Model:
    """Loads a library that `fxc compile` wrote.

    `device` is "cpu", "cuda", "cuda:N" or "auto"; only "auto" falls back. `threads` defaults to FXC_THREADS, else to
    the processors that the process may use. `weights` names external weights that are not beside the library. `flat`
    ignores the nesting that `export` recorded. `pool`, in place of `threads`, shares threads with other models.
    """
    parts = re.fullmatch(r"(auto|cpu|cuda)(?::(\d{1,6}))?", str(device))
    if not parts:
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'auto', not {device!r}")
    count = thread_count(threads, pool)
    options = _abi.ModelOptions(
        struct_size=sizeof(_abi.ModelOptions),
        device_type=_DEVICE_TYPES[parts[1]],
        device_id=int(parts[2] or 0),
        variant=None if variant is None else variant.encode(),
        weights_path=None if weights is None else os.fsencode(weights),
        threads=(pool.threads or 0) if pool else count,
        checking=checking,
    )
    owner = Instance(LoadedModel(Library(os.fspath(path)), options), count, pool)
    first, *others = owner.entries
    return _SeveralEntries(owner, flat) if others else _entry_model(owner, first, flat)
