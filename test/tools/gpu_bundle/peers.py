"""The same workloads in PyTorch: eager, which calls cuBLAS and cuDNN, and Inductor."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import fxc
import torch
import torch._inductor.config
from torch.nn.attention import SDPBackend, sdpa_kernel

from gpu_bundle.graph import FLOATS, DType, Tensor, Value, Workload
from gpu_bundle.reference import difference
from gpu_bundle.runner import LONG_NAMES, weights_file
from gpu_bundle.timing import Effort


def to_torch(tensor: Tensor, device: str) -> Any:
    return torch.from_numpy(tensor.values.copy()).to(device, getattr(torch, LONG_NAMES[tensor.dtype]))


def from_torch(results: Any) -> list[Tensor]:
    tensors = []
    for result in results if isinstance(results, tuple) else [results]:
        dtype = next(short for short, long in LONG_NAMES.items() if result.dtype == getattr(torch, long))
        tensors.append(Tensor.rounded((result.double() if dtype in FLOATS else result).cpu().numpy(), dtype))
    return tensors


def build_module(workload: Workload, device: str) -> Any:
    """Convolution weights are channels-last, which makes cuDNN use that layout throughout."""
    root, graph = torch.nn.Module(), torch.fx.Graph()
    nodes = {name: graph.placeholder(str(name)) for name in workload.inputs}
    for name, tensor in workload.generate(workload.weights).items():
        weight = to_torch(tensor, device)
        weight = weight.contiguous(memory_format=torch.channels_last) if weight.ndim == 4 else weight
        root.register_parameter(str(name), torch.nn.Parameter(weight, requires_grad=False))
        nodes[name] = graph.create_node("get_attr", str(name))

    def resolve(argument: Any) -> Any:
        if isinstance(argument, list):
            return [resolve(item) for item in argument]
        if isinstance(argument, DType):
            return getattr(torch, LONG_NAMES[argument])
        return nodes[argument] if isinstance(argument, Value) else argument

    for node in workload.nodes:
        target = getattr(torch.ops.aten, node.target)
        keywords = node.keywords | ({"device": torch.device(device)} if node.target == "arange" else {})
        nodes[node.name] = graph.call_function(target, tuple(map(resolve, node.arguments)), keywords)
    graph.output(tuple(nodes[name] for name in workload.outputs))
    return torch.fx.GraphModule(root, graph)


def time_calls(function: Callable[..., Any], sets: list[list[Any]], effort: Effort, captured: bool) -> float:
    """In microseconds. Only calls on a GPU can be captured."""
    wait = torch.get_device_module(sets[0][0].device).synchronize

    def run_round() -> list[Any]:
        return [function(*inputs) for inputs in sets]  # held, so that outputs do not share memory either

    def call_round() -> None:
        for inputs in sets:
            torch.compiler.cudagraph_mark_step_begin()
            function(*inputs)

    call_round()
    wait()
    if not captured:
        return effort.microseconds(call_round, wait, len(sets))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run_round()
    return effort.microseconds(graph.replay, wait, len(sets))


def measurements(
    workload: Workload, library: Path, effort: Effort, device: str
) -> Iterator[tuple[str, Callable[[], float]]]:
    """Each is a function, so that the caller can report one that fails and go on to the next."""
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    module, given = build_module(workload, device), workload.generate(workload.inputs)
    inputs = [[to_torch(tensor, device) for tensor in given.values()]]
    call_bytes = sum(tensor.nbytes for tensor in (*inputs[0], *module(*inputs[0])))
    inputs += [[tensor.clone() for tensor in inputs[0]] for _ in range(effort.sets(call_bytes) - 1)]

    def inductor(own_graphs: bool) -> float:
        torch.compiler.reset()
        with torch._inductor.config.patch({"freezing": True, "triton.cudagraphs": own_graphs}):
            return time_calls(torch.compile(module, fullgraph=True, dynamic=False), inputs, effort, not own_graphs)

    def attention_by(backend: Any) -> float:
        with sdpa_kernel(backend):
            return time_calls(module, inputs, effort, True)

    def python_package() -> float:
        with (
            weights_file(workload.generate(workload.weights)) as path,
            fxc.load(library, "cuda", weights=path) as model,
        ):
            if problem := difference(workload, from_torch(model(*inputs[0])), from_torch(module(*inputs[0]))):
                raise RuntimeError(f"against eager PyTorch, {problem}")
            return time_calls(model, inputs, effort, False)

    if device == "cuda":
        yield "eager", partial(time_calls, module, inputs, effort, True)
        yield "inductor", partial(inductor, False)
        if workload.kind == "memory":  # the driver's copy may go through a copy engine, which can be the slower way
            yield "copy_kernel", partial(time_calls, torch.neg, inputs, effort, True)
        for name in ("flash", "cudnn", "efficient") if workload.kind == "attention" else ():
            yield name, partial(attention_by, getattr(SDPBackend, f"{name.upper()}_ATTENTION"))
        if workload.kind == "model":
            yield "inductor_called", partial(inductor, True)
    if workload.kind == "model" or device != "cuda":
        yield "eager_called", partial(time_calls, module, inputs, effort, False)
        yield "fxc_load_called", python_package
