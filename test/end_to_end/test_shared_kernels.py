"""Kernels with one canonical key are scheduled once. Any difference that matters must keep them apart."""

import re

import numpy as np
import pytest
from arrays import TYPES, cast, types_of, wide
from dumps import compile_with_dumps, kernels
from graphs import graph, typed
from harness import Model, random_tensor, random_tensors, write_graph
from references import attention, written


def functions(program):
    """For each kernel, the names of the functions that it launches."""
    return [tuple(re.findall(r"launch (\w+)", kernel)) for kernel in kernels(program)]


def assert_all_apart(dumps, count):
    for dump in dumps.values():
        assert len(set(functions(dump))) == len(functions(dump)) == count, dump


def test_equal_layers_have_the_keys_of_one(tmp_path):
    """The cache gets an entry for each key and for each function."""

    def entries(depth):
        weights = random_tensors("f32", {f"w{k}": (24, 24) for k in range(depth)})
        steps = [step for k in range(depth) for step in (f"m{k} = mm h{k}, w{k}", f"h{k + 1} = cumsum m{k}, 1")]
        text = graph({"h0": "f32[n, 24]"}, *steps, weights=types_of(weights))
        cache = tmp_path / str(depth) / "cache"
        model = Model.compile(write_graph(cache.parent, text, weights), ["--cache-dir", cache])
        h = x = random_tensor(5, 24)
        for w in weights.values():
            h = (wide(h)[0] @ w).cumsum(1)
        model.check([{"h0": x}], [h], atol=1e-5 * abs(h).max())
        return len(list(cache.glob("v1/" + "?" * 64)))

    assert entries(1) == entries(7) > 4


def test_constants_keep_kernels_apart(tmp_path):
    factors = {"f32": [2.0, 2 + 2**-22, 0.0, -0.0], "f64": [1.5, 1.5 + 2**-52]}
    factors["i64"] = [3, 3 + 2**32, 3 - 2**63]
    cases = {f"x_{dtype}_{k}": (dtype, factor) for dtype in factors for k, factor in enumerate(factors[dtype])}
    inputs = {name: np.arange(1, 8).astype(TYPES[dtype]) for name, (dtype, _) in cases.items()}
    steps = [f"mul {name}, {factor}" for name, (_, factor) in cases.items()]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps))
    assert_all_apart(dumps, len(cases))
    expected = [(x * x.dtype.type(cases[name][1])).tobytes() for name, x in inputs.items()]
    for device in dumps:  # by their bits, for the sign of zero
        (results,) = model.run([inputs], device)
        assert [results[f"output_{k}"].tobytes() for k in range(len(cases))] == expected


def test_types_of_one_width_keep_kernels_apart(tmp_path):
    bits = np.array([0x3C00, 0x4049, 0x4100, 0xC000, 0xC249] * 4, np.uint16)
    inputs = {f"x_{dtype}": bits.view(TYPES[dtype]) for dtype in ("i8", "u8", "i16", "u16", "f16", "bf16")}
    inputs = {name: x[:20] for name, x in inputs.items()}
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *(f"to {name}, f32" for name in inputs)))
    assert_all_apart(dumps, len(inputs))
    model.check([inputs], [[cast(x, np.float32) for x in inputs.values()]], rtol=0, atol=0)


def test_ops_and_the_order_of_operands_keep_kernels_apart(tmp_path):
    inputs = random_tensors("f32", dict.fromkeys("abcdefg", (8, 8)))
    steps = ["p = relu a", "sub p, a", "q = relu b", "sub b, q", "amax c, [1]", "amin d, [1]", "amax e, [0]"]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps, "tril f", "tril g, 1"))
    assert_all_apart(dumps, 7)

    def reference(a, b, c, d, e, f, g):
        return np.maximum(a, 0) - a, b - np.maximum(b, 0), c.max(1), d.min(1), e.max(0), np.tril(f), np.tril(g, 1)

    model.check([inputs], reference)


def test_strides_keep_kernels_apart(tmp_path):
    views = {"a": (16, 1), "b": (17, 1), "c": (16, 2), "d": (1, 16), "e": (0, 1)}
    inputs = random_tensors("f32", dict.fromkeys(views, (256,)))
    steps = [f"v{name} = as_strided {name}, [8, 8], {list(strides)}" for name, strides in views.items()]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps, *(f"neg v{name}" for name in views)))
    assert_all_apart(dumps, len(views))
    rows, columns = np.ogrid[:8, :8]
    model.check([inputs], [[-inputs[name][rows * down + columns * across] for name, (down, across) in views.items()]])


@pytest.mark.parametrize(("dtype", "order"), [("f32", 1), ("f16", -1), ("i8", 1)])
def test_slices_share_only_where_they_are_aligned_alike(tmp_path, dtype, order):
    """The simulator refuses a misaligned vector."""
    starts = [0, 16, 32, 8, 4, 2, 1, 17][::order]
    inputs = {f"x{start}": cast(random_tensor(96, seed=start) * 9, TYPES[dtype]) for start in starts}
    steps = [f"s{start} = slice x{start}, 0, {start}, {start + 64}" for start in starts]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps, *(f"neg s{s}" for s in starts)))
    on_gpu = dict(zip(starts, functions(dumps["cuda"]), strict=True))
    assert on_gpu[0] == on_gpu[16] == on_gpu[32] != on_gpu[1] == on_gpu[17]
    model.check([inputs], [[-inputs[f"x{start}"][start : start + 64] for start in starts]])


def test_writes_to_slices_keep_their_own_places_and_alignments(tmp_path):
    starts = [0, 16, 5, 21]
    inputs = random_tensors("f32", {f"x{start}": (96,) for start in starts})
    steps = [step for s in starts for step in (f"s{s} = slice x{s}, 0, {s}, {s + 64}", f"neg_ s{s}")]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps, outputs=""))
    assert len(set(functions(dumps["cuda"]))) == 2
    places = [slice(start, start + 64) for start in starts]
    model.check(
        [inputs], [{name: written(x, at, -x[at]) for (name, x), at in zip(inputs.items(), places, strict=True)}]
    )


def test_what_is_known_of_a_size_serves_only_that_size(tmp_path):
    """Each fact spares code that the free size needs: a tail, a loop over the row, or the empty case."""
    sizes = ["fours", "short", "long", "free"]
    symbols = {"short": {"max": 8}, "long": {"min": 512}, "free": {"min": 0}}
    inputs = typed("f32", {f"x_{size}": (3, size) for size in sizes})
    text = graph(inputs, *(f"sum x_{size}, [1]" for size in sizes), symbols=symbols, guards=["fours % 4 == 0"])
    model, dumps = compile_with_dumps(tmp_path, text)
    assert_all_apart({"cuda": dumps["cuda"]}, len(sizes))
    lengths = [{"fours": 8, "short": 7, "long": 513, "free": free} for free in (0, 7, 4099)]
    sets = [random_tensors("f32", {f"x_{size}": (3, length[size]) for size in sizes}) for length in lengths]
    model.check(sets, lambda **inputs: [wide(x)[0].sum(1) for x in inputs.values()], atol=1e-4)


def test_shared_launches_take_each_kernels_own_sizes(tmp_path):
    shapes = {"a": ("m", "n"), "b": ("n", "m"), "c": ("n", "n"), "d": ("m", "m")}
    model, dumps = compile_with_dumps(tmp_path, graph(typed("f32", shapes), *(f"cumsum {x}, 1" for x in shapes)))
    for dump in dumps.values():
        a, b, c, d = functions(dump)
        assert a == b and c == d
    sizes = [{"m": 3, "n": 70}, {"m": 33, "n": 1}]
    sets = [random_tensors("f32", {x: [size[s] for s in shape] for x, shape in shapes.items()}) for size in sizes]
    model.check(sets, lambda **inputs: [wide(x)[0].cumsum(1) for x in inputs.values()])


def test_one_tensor_read_twice_is_not_two_tensors(tmp_path):
    inputs = random_tensors("f32", dict.fromkeys("abcde", (20, 20)))
    steps = ["mm a, a", "mm b, c", "mm e, d"]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps))
    same, first, second = functions(dumps["cuda"])
    assert same != first == second
    model.check([inputs], lambda a, b, c, d, e: (a @ a, b @ c, e @ d))


def test_shared_kernels_with_partial_sums_each_have_their_own(tmp_path):
    shapes = {"a": ("m",), "b": ("n",)}
    symbols = {size: {"typical": 100000} for size in "mn"}
    model, dumps = compile_with_dumps(tmp_path, graph(typed("f32", shapes), "sum a", "sum b", symbols=symbols))
    first, second = kernels(dumps["cuda"])
    assert len(set(functions(dumps["cuda"]))) == 1
    own = [set(re.findall(r"\bb\d+", kernel)) for kernel in (first, second)]
    assert len(own[0]) == len(own[1]) > 2 and not own[0] & own[1]
    sets = [random_tensors("f32", {"a": (m,), "b": (n,)}) for m, n in ((3, 70001), (70001, 20000))]
    model.check(sets, lambda a, b: [x.sum() for x in wide(a, b)], atol=1e-2)


def test_attention_with_and_without_a_range_of_k(tmp_path):
    options = {"a": "", "b": "; is_causal: true", "c": "; is_causal: true, scale: 0.5"}
    inputs = random_tensors("f32", dict.fromkeys(options, (1, 1, 70, 8)))
    steps = [f"scaled_dot_product_attention {x}, {x}, {x}{option}" for x, option in options.items()]
    model, _ = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps))

    def reference(a, b, c):
        return attention(a, a, a), attention(b, b, b, is_causal=True), attention(c, c, c, is_causal=True, scale=0.5)

    model.check([inputs], reference)


def test_a_shared_check_names_the_node_that_failed(tmp_path):
    inputs = {"a": random_tensor(9, 4), "b": random_tensor(9, 4, seed=1), "i": np.array([0, 8]), "j": np.array([3, 1])}
    text = graph(types_of(inputs), "first = embedding a, i", "second = embedding b, j", outputs="first, second")
    model, dumps = compile_with_dumps(tmp_path, text)
    model.check([inputs], lambda a, b, i, j: (a[i], b[j]))
    for device, dump in dumps.items():
        assert len(functions(dump)) == 2 and len(set(functions(dump))) == 1
        for index, name, other in [("i", "first", "second"), ("j", "second", "first")]:
            message = model.refusal(inputs | {index: np.array([0, 9])}, device)
            assert f"'{name}'" in message and f"'{other}'" not in message


def test_a_guest_is_part_of_its_hosts_key(tmp_path):
    inputs = random_tensors("f32", dict.fromkeys("abc", (40,))) | {"i": np.array(5), "j": np.array(5)}
    steps = ["neg a", "add i, 1", "neg b", "add j, 2", "neg c"]
    model, dumps = compile_with_dumps(tmp_path, graph(types_of(inputs), *steps))
    assert dumps["cuda"].count("and once:") == 2
    assert_all_apart({"cuda": dumps["cuda"]}, 3)
    model.check([inputs], lambda a, b, c, i, j: (-a, i + 1, -b, j + 2, -c))
