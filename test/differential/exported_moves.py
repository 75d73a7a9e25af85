"""The further steps of a graph that is exported: those whose meaning depends on strides or on the default type, and
ops that each have a rule of their own for the strides of their result."""

import contextlib
import math
from collections.abc import Iterator

import torch
from generator import HALVES, RUNS, Graph, Size, Unsuitable, Value
from layouts import is_dense, memory_order
from moves import MOVES, WIDE, Move, index_into, is_exact, is_finite, partner, sums_stay_exact

OPS: list[Move] = []
FINITE = range(-12, 13)
FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def op(function: Move) -> Move:
    OPS.append(function)
    return function


def fixed(*sizes: int) -> list[Size]:
    return [(size,) * RUNS for size in sizes]


def is_fixed(*sizes: Size) -> bool:
    return all(len(set(size)) == 1 for size in sizes)


def is_tame(x: Value) -> bool:
    """No op here cancels or magnifies enough of such a value to need a wider tolerance."""
    fits = x.dtype in WIDE and is_exact(x) and sums_stay_exact(x) and is_finite(x)
    return fits and all(run.numel() and run.abs().max() <= 8 for run in x.runs)


def operand(g: Graph, *ranks: int, channels: bool = False) -> Value:
    """A tame value, old or new. With `channels`, its second size is fixed, as a layer's weights need."""
    for x in reversed(g.values[-4:] if g.random.random() < 0.7 else []):
        if x.rank in ranks and (not channels or is_fixed(x.shape[1])) and is_tame(x):
            return x
    sizes = [g.random.choice([1, 2, 3, 4, 4, 6, 8, *g.symbols, *g.symbols]) for _ in range(g.random.choice(ranks))]
    if channels:
        sizes[1] = g.random.choice([1, 2, 4, 4, 6, 16])
    if math.prod(max(g.symbols.get(size, [size])) for size in sizes) > 4000:
        raise Unsuitable
    return g.add_input(sizes, torch.float32 if g.random.random() < 0.9 else torch.float64, FINITE)


def memory_format(g: Graph, x: Value) -> torch.memory_format:
    return g.random.choice([torch.contiguous_format, FORMATS.get(x.rank, torch.contiguous_format)])


# ---- Ops ----


@op
def einsum(g: Graph) -> Value:
    x = operand(g, 2, 3, 4)
    left = list("abcd"[: x.rank])
    sizes = dict(zip([*left, "z"], [*x.shape, *fixed(g.random.choice([1, 3, 8]))], strict=True))
    right = g.random.sample(list(sizes), g.random.choice([1, 2, 2, 3]))
    kept = [letter for letter in sizes if letter in left + right and g.random.random() < 0.75]
    g.random.shuffle(kept)
    y = g.input_like([sizes[letter] for letter in right], x.dtype, FINITE)
    return g.call("einsum", f"{''.join(left)},{''.join(right)}->{''.join(kept)}", [x, y])


@op
def linear(g: Graph) -> Value:
    x, columns = operand(g, 2, 3, 4), fixed(g.random.choice([1, 3, 16]))
    bias = g.input_like(columns, x.dtype, FINITE) if g.random.random() < 0.5 else None
    return g.call("linear", x, g.input_like([*columns, x.shape[-1]], x.dtype, FINITE), bias)


@op
def attention(g: Graph) -> Value:
    query = operand(g, 3, 4, 4)
    if not is_fixed(query.shape[-1]):
        raise Unsuitable
    key, value = (query if g.random.random() < 0.6 else g.input_like(query.shape, query.dtype, FINITE) for _ in "kv")
    if key.shape != query.shape or value.shape != query.shape:
        raise Unsuitable
    return g.call("scaled_dot_product_attention", query, key, value, is_causal=g.random.random() < 0.3, exact=False)


@op
def convolution(g: Graph) -> Value:
    x, side = operand(g, 3, 4, 4, 4, 5, channels=True), g.random.choice([1, 3])
    channels, spatial, transposed = x.shape[1][0], x.rank - 2, g.random.random() < 0.25
    groups = g.random.choice([1, 1, channels])
    made = g.random.choice([1, 3, 8]) if groups == 1 else channels
    leading = [channels, made // groups] if transposed else [made, channels // groups]
    weight = g.add_input([*leading, *[side] * spatial], x.dtype, FINITE)
    steps, padding = [g.random.choice([1, 2])] * spatial, [side // 2] * spatial
    if transposed:
        return g.call(f"conv_transpose{spatial}d", x, weight, None, steps, padding, [0] * spatial, groups)
    # Winograd's transforms round.
    return g.call(f"conv{spatial}d", x, weight, None, steps, padding, [1] * spatial, groups, exact=side == 1)


@op
def pooling(g: Graph) -> Value:
    x, kind = operand(g, 3, 4, 4, 5), g.random.randrange(4)
    spatial = 3 if x.rank == 5 else 2
    window = [[3] * spatial, [g.random.choice([1, 2])] * spatial, [1] * spatial]
    if kind == 0:
        return g.call(f"max_pool{spatial}d", x, *window)
    if kind == 1:
        return g.call(f"max_pool{spatial}d_with_indices", x, *window, item=g.random.randrange(2))
    if kind == 2:
        return g.call(f"avg_pool{spatial}d", x, *window, exact=False)
    return g.call(f"adaptive_avg_pool{spatial}d", x, [g.random.choice([1, 2])] * spatial, exact=False)


@op
def resampling(g: Graph) -> Value:
    x, kind = operand(g, 4, channels=True), g.random.randrange(5)
    if kind == 0:
        return g.call("upsample_nearest2d", x, None, [2.0, 2.0])
    if kind == 1:
        return g.call("upsample_bilinear2d", x, [4, 6], g.random.random() < 0.5, None, exact=False)
    return g.call(("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")[kind - 2], x, 2)


@op
def norm(g: Graph) -> Value:
    x, kind, eps = operand(g, 2, 3, 4, 4, channels=True), g.random.randrange(6), 0.5
    if kind < 2 and is_fixed(x.shape[-1]):
        target, affine = (("layer_norm", [None, None]), ("rms_norm", [None]))[kind]
        return g.call(target, x, [x.shape[-1][0]], *affine, eps, exact=False)
    if kind == 2:
        return g.call("group_norm", x, g.random.choice([1, 2]), None, None, eps, exact=False)
    if kind == 3 and x.rank > 2:
        return g.call("instance_norm", x, None, None, None, None, True, 0.1, eps, False, exact=False)
    if kind == 4:
        return g.call("log_softmax", x, g.axis(x), exact=False)
    statistics = [g.input_like([x.shape[1]], x.dtype, range(1, 9)) for _ in range(2)]
    return g.call("batch_norm", x, None, None, *statistics, False, 0.1, eps, False, exact=False)


@op
def padding(g: Graph) -> Value:
    x, mode = operand(g, 3, 4, 4, 5), g.random.choice(["constant", "reflect", "replicate", "circular"])
    return g.call("pad", x, [g.random.randrange(2) for _ in range(2 * (x.rank - 2))], mode)


@op
def indexing(g: Graph) -> Value:
    x, kind = g.pick(lambda x: x.rank), g.random.randrange(5)
    shape = fixed(*g.random.choice([[1], [4], [2, 3]]))
    if kind == 0 and x.rank == 2:
        return g.call("embedding", x, index_into(g, x, 0, shape))
    axes = {g.axis(x) for _ in range(g.random.choice([1, 1, 2]))}
    indices = [index_into(g, x, axis, shape) if axis in axes else None for axis in range(max(axes) + 1)]
    if kind == 1:
        return g.call("index_put", x, indices, g.add_input([], x.dtype))
    return g.call("index", x, indices)


@op
def along_an_axis(g: Graph) -> Value:
    x, kind = operand(g, 2, 3, 4), g.random.randrange(7)
    axis = g.axis(x)
    if kind == 0:
        return g.call("diff", x, 1, axis)
    if kind == 1:
        return g.call("sort", x, stable=True, dim=axis, descending=g.random.random() < 0.5, item=g.random.randrange(2))
    if kind == 2:
        return g.call("topk", x, g.random.choice([1, 2]), axis, item=0)
    if kind == 3:
        return g.call("cummax", x, axis, item=0)
    if kind == 4:
        op = g.random.choice(["max", "median"])
        if op == "median" and any(run.stride(axis) == 0 for run in x.runs):  # eager then reads its neighbours
            raise Unsuitable
        return g.call(op, x, axis, g.random.random() < 0.5, item=0)
    if kind == 5:
        return g.call("repeat_interleave", x, 2, axis)
    return g.call("var", x, [axis], correction=0, keepdim=g.random.random() < 0.5, exact=False)


@op
def copying(g: Graph) -> Value:
    x, kind = g.pick(lambda x: x.rank > 1), g.random.randrange(8)
    if kind < 2:
        other = g.input_like(x.shape, x.dtype) if g.random.random() < 0.5 else x
        if other.shape != x.shape:
            raise Unsuitable
        return g.call(("cat", "stack")[kind], [x, other], g.axis(x))
    if kind == 2:
        return g.call("repeat", x, [g.random.choice([1, 1, 2]) for _ in range(x.rank)])
    if kind == 3:
        return g.call("clone", x, memory_format=memory_format(g, x))
    if kind == 4:
        return g.call(g.random.choice(["zeros_like", "ones_like", "tril"]), x)
    if kind == 5:
        return g.call("masked_fill", x, partner(g, x, torch.bool), 1)
    if kind == 6:
        return g.call("dropout", x, 0.5, False)
    axis = g.axis(x)
    return g.call("scatter", x, axis, index_into(g, x, axis, x.shape), 1)


# ---- Memory ----


def any_result(g: Graph) -> Value:
    """Of any op, or an input or a weight."""
    if g.random.random() < 0.3:
        return g.pick(lambda x: x.rank > 1)
    result = g.random.choice(OPS if g.random.random() < 0.7 else MOVES)(g)
    assert isinstance(result, Value)
    return result


def alias_or_copy(g: Graph, x: Value) -> Value:
    """Which of the two depends on the strides."""
    kind = g.random.random()
    if kind < 0.4 and x.rank > 1:
        order = memory_order(x.runs[0]) if kind < 0.25 else g.random.sample(range(x.rank), x.rank)
        x = g.call("permute", x, order)
    kind, first = g.random.randrange(6), g.axis(x)
    if kind < 2:
        return g.call("contiguous", x, memory_format=memory_format(g, x))
    if kind == 2:
        return g.call("flatten", x, first, g.random.randrange(first, x.rank))
    if kind == 3:
        return g.call("reshape", x, [-1] if g.random.random() < 0.5 else [g.size(x, first), -1])
    if kind == 4:
        return g.call("flatten", x, g.random.randrange(2))
    chosen = g.random.choice([None, torch.preserve_format, memory_format(g, x), memory_format(g, x)])
    return g.call("to", x, x.dtype, False, g.random.random() < 0.1, chosen)


def change(g: Graph, x: Value) -> Value:
    """None of these jumps, so x need not be exact."""
    if x.dtype == torch.bool:
        return g.call("logical_not_", x)
    return g.call(*g.random.choice([("add_", x, 5), ("mul_", x, 2), ("relu_", x), ("fill_", x, 7)]))


def write_after_reshaping(g: Graph) -> Value:
    x = any_result(g)
    written, seen = x, alias_or_copy(g, x)
    if g.random.random() < 0.75:
        written, seen = seen, written
    change(g, written)
    g.outputs.append(seen)
    return seen


def as_strided(g: Graph) -> Value:
    """Stays on the tensor's own elements, since a library's caller passes no others."""
    x = any_result(g)
    count = min(run.numel() for run in x.runs)
    if not count or not x.rank:
        raise Unsuitable
    if not all(map(is_dense, x.runs)):
        if not is_fixed(*x.shape) or len({run.stride() for run in x.runs}) > 1:
            raise Unsuitable
        seen = g.call("as_strided", x, list(x.runs[0].shape)[::-1], list(x.runs[0].stride())[::-1])
    elif count < 6 or g.random.random() < 0.3:
        flat = g.call("flatten", x)
        seen = g.call("as_strided", x, [g.size(flat, 0)], [1])
    elif g.random.random() < 0.3:
        seen = g.call("clone", g.call("as_strided", x, [min(count - 2, 50), 3], [1, 1]))  # windows that overlap
    else:
        seen = g.call("as_strided", x, [2, count // 3], [1, 3])
    g.outputs.append(seen)
    if g.random.random() < 0.3:
        change(g, seen)
        g.outputs.append(x)
    return seen


# ---- Types ----


def long_sum(g: Graph) -> Value:
    """Every sum is exact in f32, and far past where a 16-bit total would stop growing."""
    dtype, length, kind = g.random.choice(HALVES), g.random.choice([700, 1000, 1531]), g.random.randrange(8)
    width, axis = g.random.choice([1, 3, 8]), g.random.randrange(2)
    x = g.add_input([width, length] if axis else [length, width], dtype, range(5))
    if kind < 2:
        total = g.call(("sum", "cumsum")[kind], x, axis, sums=True)
    elif kind == 2:
        total = g.call("linear", x if axis else g.call("t", x), g.add_input([3, length], dtype, range(5)), sums=True)
    else:
        totals = g.call("clone", g.add_input([width, 2] if axis else [2, width], dtype, range(5)))
        index = g.add_input(list(x.runs[0].shape) if kind < 5 else [length], torch.int64, range(2))
        target, *arguments = {
            3: ("scatter_add", axis, index, x),
            4: ("scatter_reduce", axis, index, x, "sum"),
            5: ("index_add", axis, index, x),
        }.get(kind, ("index_put", [None] * axis + [index], x, True))
        total = g.call(target + g.random.choice(["", "_"]), totals, *arguments, sums=True)
    g.outputs.append(total)
    return total


def default_type(g: Graph) -> Value:
    """The result has the default type."""
    x, kind = (
        g.random_input(g.random.choice([1, 2]), g.random.choice([torch.int64, torch.int32])),
        g.random.randrange(8),
    )
    sizes = [g.size(x, axis) for axis in range(x.rank)]
    if kind == 0:
        made = g.call(g.random.choice(["ones", "zeros"]), sizes)
    elif kind == 1:
        made = g.call("full", sizes, 0.75)
    elif kind == 2:
        made = g.call("arange", -1, 2, 0.25)
    elif kind == 3:
        made = g.call("where", g.call("gt", x, 0), 0.5, -1.0)
    elif kind == 4 and torch.get_default_dtype() in WIDE:
        made = g.call(g.random.choice(["sigmoid", "cos"]), x, exact=False)
    else:
        made = g.call(*g.random.choice([("div", x, 4), ("mul", x, 0.25), ("add", x, 0.5), ("clamp", x, -1.5, 2.5)]))
    g.outputs.append(made)
    return made


FURTHER_MOVES: list[Move] = [write_after_reshaping] * 12 + [as_strided] * 3 + [long_sum, default_type]


@contextlib.contextmanager
def default_dtype(dtype: torch.dtype) -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def random_exported_graph(seed: int) -> Graph:
    g = Graph(seed, exported=True)
    g.random_input()
    steps = g.random.randrange(3, 7)
    while steps > 0 or not g.outputs:
        steps -= 1
        with contextlib.suppress(Unsuitable):
            g.random.choice(FURTHER_MOVES if g.random.random() < 0.45 else MOVES)(g)
    g.outputs = list(dict.fromkeys([*g.outputs, g.values[-1]]))
    g.sources, g.nodes = g.needed_for(g.outputs)
    return g
