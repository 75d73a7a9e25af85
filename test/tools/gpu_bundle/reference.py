"""The expected outputs: the workloads' ATen ops in NumPy, each rounded to its type as eager PyTorch rounds."""

from collections.abc import Callable
from typing import Any

import numpy as np
from arrays import Array, to_tf32
from references import attention, convolve, gelu, sigmoid, softmax, standardized, windows, written

from gpu_bundle.graph import FLOATS, GENERATOR, Nested, Node, Tensor, Value, Workload

# A unit in the last place for the 16-bit types; the others leave room for sums in another order.
_UNITS = {"bf16": 2**-7, "f16": 2**-10, "f32": 2e-5, "f64": 1e-12}
_UNITS_ALLOWED, _UNITS_ALLOWED_WHEN_DEEP = 2, 8


def _conv2d(x: Array, w: Array, bias: Array | None, stride: list[int], padding: list[int], groups: int = 1) -> Any:
    y = convolve(x, w, stride, padding, groups=groups)
    return y if bias is None else y + bias[:, None, None]


def _batch_norm(x: Array, gain: Array, bias: Array, mean: Array, variance: Array, *options: Any) -> Any:
    _training, _momentum, epsilon, _cudnn = options
    return ((x.transpose(0, 2, 3, 1) - mean) / np.sqrt(variance + epsilon) * gain + bias).transpose(0, 3, 1, 2)


def _attention(*operands: Array, is_causal: bool = False, enable_gqa: bool = False) -> Any:
    q, k, v, *mask = operands
    if mask:
        return attention(*operands, is_causal=is_causal)
    group = q.shape[1] // k.shape[1]  # one head at a time, since the scores of all may take gigabytes
    heads = [
        attention(q[:, [h]], k[:, [h // group]], v[:, [h // group]], is_causal=is_causal) for h in range(q.shape[1])
    ]
    return np.concatenate(heads, 1)


def _linear(x: Array, w: Array, bias: Array | float = 0) -> Any:
    return (x.reshape(-1, x.shape[-1]) @ w.T + bias).reshape(*x.shape[:-1], -1)


def _scatter_add(x: Array, axis: int, index: Array, source: Array) -> Array:
    places = list(np.indices(index.shape))
    places[axis] = index
    return written(x, tuple(places), source, np.add)


def _index_copy(x: Array, axis: int, index: Array, source: Array) -> Array:
    return written(x.swapaxes(0, axis), index, source.swapaxes(0, axis)).swapaxes(0, axis)


def _dropout(x: Array, probability: float, _train: bool, position: Array) -> Any:
    """fxc's own stream: SplitMix64 of each position after this one."""
    bits = position.astype(np.uint64) + np.arange(1, x.size + 1, dtype=np.uint64)
    for factor, shift in ((0x9E3779B97F4A7C15, 30), (0xBF58476D1CE4E5B9, 27), (0x94D049BB133111EB, 31)):
        bits *= np.uint64(factor)
        bits ^= bits >> np.uint64(shift)
    kept = (bits >> np.uint64(40)).reshape(x.shape) / 2**24 < 1 - probability
    return x * kept / (1 - probability)


_PRODUCTS = ("bmm", "conv2d", "linear", "mm")
OPS: dict[str, Callable[..., Any]] = {
    "_int_mm": lambda a, b: a.astype(np.int32) @ b.astype(np.int32),
    "abs": np.abs,
    "add": np.add,
    "add_": np.add,
    "amax": lambda x, axes: x.max(tuple(axes)),
    "amin": lambda x, axes: x.min(tuple(axes)),
    "arange": np.arange,
    "argmax": np.argmax,
    "batch_norm": _batch_norm,
    "bitwise_and": np.bitwise_and,
    "bitwise_xor": np.bitwise_xor,
    "bmm": np.matmul,
    "cat": np.concatenate,
    "contiguous": np.asarray,
    "conv2d": _conv2d,
    "cumsum": np.cumsum,
    "dropout": _dropout,
    "embedding": lambda table, index: table[index],
    "gather": lambda x, axis, index: np.take_along_axis(x, index, axis),
    "gelu": gelu,
    "group_norm": lambda x, groups: standardized(x.reshape(len(x), groups, -1)).reshape(x.shape),
    "gt": np.greater,
    "index_copy_": _index_copy,
    "layer_norm": lambda x, _shape, gain, bias: standardized(x) * gain + bias,
    "linear": _linear,
    "lt": np.less,
    "max_pool2d": lambda x, size, stride, padding: windows(x, size, stride, padding, fill=-np.inf).max((4, 5)),
    "mean": lambda x, axes, keep=False: x.mean(tuple(axes), keepdims=keep),
    "mm": np.matmul,
    "mul": np.multiply,
    "neg": np.negative,
    "pow": np.power,
    "relu": lambda x: np.maximum(x, 0),
    "reshape": np.reshape,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "scaled_dot_product_attention": _attention,
    "scatter_add": _scatter_add,
    "silu": lambda x: x * sigmoid(x),
    "slice": lambda x, axis, start, end: np.take(x, range(start, end), axis),
    "softmax": softmax,
    "sub": np.subtract,
    "sum": lambda x, axes: x.sum(tuple(axes), np.float64 if x.dtype.kind == "f" else np.int64),
    "tanh": np.tanh,
    "to": lambda x, _dtype: x,
    "transpose": np.swapaxes,
    "where": np.where,
}


def _call(workload: Workload, node: Node, tensors: dict[Value, Tensor]) -> Tensor:
    """The float operands of an op all have one type, which its result has too if it is a float."""
    float_types = []

    def resolve(argument: Any) -> Any:
        if isinstance(argument, list):
            return [resolve(item) for item in argument]
        if not isinstance(argument, Value):
            return argument
        if tensors[argument].dtype in FLOATS:
            float_types.append(tensors[argument].dtype)
        return tensors[argument].values

    arguments = list(map(resolve, node.arguments))
    if workload.tf32 and node.target in _PRODUCTS:
        arguments[:2] = map(to_tf32, arguments[:2])
    if node.target == "dropout":
        arguments.append(tensors[GENERATOR].values)
        tensors[GENERATOR] = Tensor.rounded(arguments[-1] + arguments[0].size, "i64")
    result = np.asarray(OPS[node.target](*arguments, **node.keywords))
    if node.target == "to":
        return Tensor.rounded(result, node.arguments[1])
    if result.dtype.kind == "f":
        return Tensor.rounded(result, float_types[0])
    return Tensor.rounded(result, "bool" if result.dtype == bool else f"{result.dtype.kind}{8 * result.itemsize}")


def _run(workload: Workload, nodes: list[Node], tensors: dict[Value, Tensor]) -> None:
    def enter(graph: Nested, value: Tensor) -> Tensor:
        tensors[graph.input] = value
        _run(workload, graph.nodes, tensors)
        return tensors[graph.output]

    for node in nodes:
        if node.target == "cond":
            predicate, operand = (tensors[name] for name in node.arguments)
            result = enter(node.nested["then" if predicate.values else "else"], operand)
        elif node.target == "while_loop":
            result = tensors[node.arguments[0][0]]
            while enter(node.nested["test"], result).values:
                result = enter(node.nested["body"], result)
        else:
            result = _call(workload, node, tensors)
        tensors[node.name] = result
        if node.target.endswith("_"):
            tensors[node.arguments[0]] = result


def evaluate(workload: Workload, given: dict[Value, Tensor]) -> list[Tensor]:
    """The outputs of one call. `given` is left with the new values of the state."""
    tensors = dict(given)
    _run(workload, workload.nodes, tensors)
    given.update({name: tensors[name] for name in given})
    return [tensors[name] for name in workload.outputs]


def difference(workload: Workload, results: list[Tensor], expected: list[Tensor]) -> str | None:
    """Says where the first wrong result is most wrong. A float may be off by a few units of its own size plus the
    tensor's root mean square, since a sum that cancels keeps the error of its terms. A row of causal attention has
    its own, which falls as it sees more keys."""
    for index, ((got, got_type), (wanted, dtype)) in enumerate(zip(results, expected, strict=True)):
        if (got_type, got.shape) != (dtype, wanted.shape):
            return f"output {index} is {got_type}{list(got.shape)}, expected {dtype}{list(wanted.shape)}"
        excess = (got != wanted).astype(np.float32)
        if dtype in FLOATS:
            units = _UNITS_ALLOWED_WHEN_DEEP if workload.is_deep else _UNITS_ALLOWED
            squares = np.mean(np.square(wanted), -1 if workload.kind == "attention" else None, keepdims=True)
            allowed = units * _UNITS[dtype] * (np.abs(wanted) + np.sqrt(squares))
            excess = np.nan_to_num(np.abs(got - wanted) - allowed, nan=np.inf)
        if wrong := np.count_nonzero(excess > 0):
            place = np.unravel_index(excess.argmax(), excess.shape)
            return (
                f"output {index} differs in {wrong} of {wanted.size} elements, most at {[int(i) for i in place]}: "
                f"got {got[place]}, expected {wanted[place]}"
            )
    return None
