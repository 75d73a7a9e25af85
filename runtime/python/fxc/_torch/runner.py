"""Calls a partition's library. Unlike Model's call it takes only PyTorch's tensors, and so does far less each time."""

import operator
from collections.abc import Callable, Sequence
from ctypes import Array, byref, c_int32, c_int64, c_size_t, c_uint64, sizeof
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch._C._dynamo import guards

from fxc import _abi
from fxc._arrays import Framework, Layout, adopt, dense_strides, framework_of, kind_of
from fxc._model import Model
from fxc._stream import current_stream
from fxc._torch.sizes import inverse
from fxc._torch.workspace import Host

Order = list[int] | None  # of a tensor's dimensions in memory; None if it is row-major

_MOST_PLANS = 1024
_WORDS = sizeof(_abi.Tensor) // sizeof(c_uint64)  # the first is the address


def _matcher(tensors: Sequence[Any]) -> Callable[..., bool]:
    """Tells in one call whether others have these types, devices, sizes and strides."""
    if len(set(map(id, tensors))) < len(tensors):  # PyTorch's check fails for a tensor that it is given twice
        each = [_matcher([tensor]) for tensor in tensors]
        return lambda *others: all(map(operator.call, each, others))
    check: Callable[..., bool] = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
    return check


def _fresh_position(device: Any) -> Any:
    """From the device's own generator, which follows torch.manual_seed and moves on in each replay of a capture."""
    return torch.randint(2**62, (), device=device)


def _in_order(items: Sequence[int], order: Order) -> tuple[int, ...]:
    return tuple(items[d] for d in order) if order else tuple(items)


def _allocator(framework: Framework, stored: Layout, order: Order) -> Callable[[], Any]:
    back = order and inverse(order)
    shape, strides = _in_order(stored.shape, back), _in_order(dense_strides(stored.shape), back)
    if stored.device[0] == _abi.CPU:  # skips the dispatcher, as Inductor does
        return partial(guards._empty_strided_cpu, shape, strides, getattr(torch, stored.dtype))
    return framework.allocator(Layout(stored.dtype, shape, strides, stored.device))


def _words_of(tensors: Array[_abi.Tensor]) -> Array[c_uint64]:
    return (c_uint64 * (_WORDS * len(tensors))).from_buffer(tensors)


@dataclass(slots=True)
class _Plan:
    """What stays the same between calls whose tensors differ only in their addresses and contents."""

    matches: Callable[..., bool]
    cells: list[c_int64]  # hold the symbols' values
    copied: list[int]  # the inputs that are not dense in their order
    address: Callable[[Any], int]
    inputs: Array[c_uint64]
    outputs: Array[c_uint64]
    allocators: list[Callable[[], Any]]
    workspace_bytes: int
    allocate_workspace: Callable[[], Any] | None  # on a GPU
    run: Callable[..., int]  # takes the stream and the error


class Runner:
    """Takes the symbols' values and then the input tensors, and returns a list of tensors."""

    def __init__(
        self, model: Model, host: Host, device: Any, inputs: Sequence[Order], outputs: Sequence[Order], draws: bool
    ) -> None:
        self._model, self._owner, self._host, self._device = model, model._owner, host, device
        self._input_orders, self._output_orders, self._draws = [*inputs, *[None] * draws], outputs, draws
        self._symbol_count = len(model.inputs) - len(self._input_orders)
        self._addresses = slice(_WORDS * self._symbol_count, None, _WORDS)
        variants = model.describe()["variants"]
        self._must_wait = any(variant["device"] == "cuda" and variant["has_checks"] for variant in variants)
        self._plans: dict[tuple[int, ...], _Plan] = {}

    def run(self, arguments: tuple[Any, ...]) -> list[Any]:
        owner, gpu = self._owner, self._owner.gpu
        sizes = arguments[: self._symbol_count]
        tensors: Sequence[Any] = arguments[self._symbol_count :]
        if self._draws:
            tensors = (*tensors, _fresh_position(self._device))
        with owner.lock:
            plan = self._plans.get(sizes)
            if plan is None or not plan.matches(*tensors):
                plan = self._plan(sizes, tensors)
            if plan.copied:
                tensors = self._dense(tensors, plan.copied)
            if self._model._mutated:
                self._model._announce_writes((*sizes, *tensors))
            results = [allocate() for allocate in plan.allocators]
            plan.inputs[self._addresses] = [*map(plan.address, tensors)]
            plan.outputs[::_WORDS] = [*map(plan.address, results)]
            workspace = None
            if plan.allocate_workspace:  # PyTorch's allocator hands it on to the stream's later work
                memory = plan.allocate_workspace()
                self._lend((plan.address(memory), plan.workspace_bytes))
            elif plan.workspace_bytes:
                workspace = self._host.take(plan.workspace_bytes)
                self._lend((workspace.address, workspace.bytes))
            try:
                status = plan.run(None if gpu is None else current_stream(gpu), owner.error)
                if status or owner.callbacks.raised:
                    owner.check(status)
            except BaseException:  # a signal may come before the check, and must leave nothing for the next call
                owner.callbacks.raised.clear()
                raise
            if workspace:
                self._host.idle.append(workspace)
        if self._must_wait:  # a GPU clamps a bad index, and nobody else would ask whether it did
            self._model.synchronize()
        return results

    def _lend(self, workspace: tuple[int, int]) -> None:
        owner = self._owner
        if workspace != owner.workspace:
            owner.workspace = None
            owner.check(self._model._api.lend_workspace(owner.handle, *workspace, owner.error))
            owner.workspace = workspace

    def _dense(self, tensors: Sequence[Any], places: Sequence[int]) -> list[Any]:
        """PyTorch's copy draws on its allocator, and the library's would stay."""
        dense = list(tensors)
        for place in places:
            order = self._input_orders[place]
            dense[place] = (dense[place].permute(order) if order else dense[place]).contiguous()
        return dense

    def _plan(self, sizes: tuple[int, ...], tensors: Sequence[Any]) -> _Plan:
        model, owner, api = self._model, self._owner, self._model._api
        kinds = [kind_of(adopt(tensor)) for tensor in tensors]
        cells, layouts, copied = [c_int64(size) for size in sizes], [], []
        for place, (kind, tensor, order) in enumerate(zip(kinds, tensors, self._input_orders, strict=True)):
            given = kind.layout(tensor)
            shape, strides = _in_order(given.shape, order), _in_order(given.strides or (), order)
            if any(a != b and size > 1 for a, b, size in zip(strides, dense_strides(shape), shape, strict=True)):
                copied.append(place)
            layouts.append(Layout(given.dtype, shape, None, given.device))
        described = [*(Layout("int64", ()).describe() for _ in cells), *(layout.describe() for layout in layouts)]
        for scalar, cell in zip(described, cells, strict=False):
            scalar.data = kind_of(cell).address(cell)
        inputs, outputs = (_abi.Tensor * len(described))(*described), (_abi.Tensor * len(model.outputs))()
        ports, needed = (inputs, c_int32(len(inputs)), outputs, c_int32(len(outputs))), c_size_t()
        owner.check(api.infer_outputs(owner.handle, *ports, owner.error))
        owner.check(api.workspace_bytes(owner.handle, *ports[:2], byref(needed), owner.error))

        framework = framework_of(kinds)
        device = (_abi.CPU, 0) if owner.gpu is None else (_abi.CUDA, owner.gpu)
        allocators = []
        for index, (info, order) in enumerate(zip(model.outputs, self._output_orders, strict=True)):
            stored = Layout(info.dtype, outputs[index].shape[: outputs[index].ndim], None, device)
            outputs[index] = stored.describe()  # the instance's own shapes last only until it infers again
            allocators.append(_allocator(framework, stored, order))
        on_gpu = needed.value and owner.gpu is not None

        if len(self._plans) == _MOST_PLANS:
            del self._plans[next(iter(self._plans))]
        plan = self._plans[sizes] = _Plan(
            _matcher(tensors),
            cells,
            copied,
            framework.address,
            _words_of(inputs),
            _words_of(outputs),
            allocators,
            needed.value,
            framework.allocator(Layout("uint8", [needed.value], None, device)) if on_gpu else None,
            partial(api.run, owner.handle, *ports),
        )
        return plan
