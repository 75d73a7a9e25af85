"""Small workloads that are only checked: every kernel form in every float type, and what a simulator may miss."""

from collections.abc import Callable
from dataclasses import replace
from fnmatch import fnmatch

from gpu_bundle.graph import FLOATS, DType, Value, Workload
from gpu_bundle.workloads import bert_layer, dense, llama_layer, normalize, resnet18, timed_workloads


def pointwise(w: Workload) -> list[Value]:
    w.sizes = [{"rows": 64}, {"rows": 1}, {"rows": 37}]
    x, y = w.input("rows", 72), w.input(72)
    picked = w.call("where", w.call("gt", x, y), w.call("mul", x, y), w.call("relu", x))
    return [picked, w.call("contiguous", w.call("transpose", x, 0, 1)), w.call("cat", [x, picked], 1)]


def rows(w: Workload) -> list[Value]:
    w.sizes = [{"width": 256}, {"width": 3}, {"width": 5001}]
    x, images = w.input(9, "width"), w.input(2, 8, 9, 7)
    return [
        w.call("softmax", x, 1),
        w.call("argmax", x, 1),
        normalize(w, w.input(33, 200), 200),
        w.call("group_norm", images, 4),
        w.call("max_pool2d", images, [3, 3], [2, 2], [1, 1]),
    ]


def long_sums(w: Workload) -> list[Value]:
    x = w.input(1500, 40, mean=0.25)
    return [w.call("sum", x, [0]), w.call("mean", x, [0, 1], True), w.call("amax", x, [0])]


def scan(w: Workload) -> list[Value]:
    x = w.input(5, 1300)
    return [w.call("cumsum", x, 1), w.call("cumsum", x, 0)]


def indexing(w: Workload) -> list[Value]:
    table, places = w.input(50, 24), w.input(40, 24, dtype="i64", spread=50)
    gathered = w.call("embedding", table, w.input(3, 7, dtype="i64", spread=50))
    return [gathered, w.call("scatter_add", table, 0, places, w.input(40, 24))]


def products(w: Workload) -> list[Value]:
    w.sizes = [{"rows": 128}, {"rows": 1}, {"rows": 75}]
    return [
        w.call("relu", dense(w, w.input("rows", 96), 96, 136)),
        w.call("bmm", w.input(3, 33, 47), w.input(3, 47, 29)),
        w.call("mm", w.input(16, 2048), w.input(2048, 32)),
    ]


def convolutions(w: Workload) -> list[Value]:
    x = w.input(2, 16, 13, 11)
    return [
        w.call("conv2d", x, w.weight(24, 16, 3, 3), w.weight(24), [2, 1], [1, 1]),
        w.call("conv2d", x, w.weight(16, 1, 3, 3), None, [1, 1], [1, 1], groups=16),
    ]


def attention(w: Workload) -> list[Value]:
    w.sizes = [{"keys": 128}, {"keys": 77}]
    q, k, v = (w.input(1, 2, "keys", 64) for _ in range(3))
    target = "scaled_dot_product_attention"
    return [
        w.call(target, q, k, v, is_causal=True),
        w.call(target, q, k, v, w.input(1, 1, 1, "keys")),
        w.call(target, w.input(1, 4, 1, 64), k, v, enable_gqa=True),
    ]


def split_k(w: Workload) -> list[Value]:
    """Many blocks meet in each launch. The launches share their counters, and the memory of their partial sums, so a
    block that reads a stale one is wrong."""
    w.sizes, w.calls = [{"rows": 5}, {"rows": 20}], 2
    x = w.input("rows", 2048)
    gated = w.call("mul", w.call("relu", dense(w, x, 2048, 72, False)), dense(w, x, 2048, 72, False))
    return [gated, *(w.call("mm", x, w.input(2048, columns)) for columns in (200, 33))]


def decoding(w: Workload) -> list[Value]:
    """A norm inside a matrix-vector launch, two caches in one scatter, and attention split along its keys."""
    w.sizes, w.calls, w.is_deep = [{"tokens": 1}, {"tokens": 3}], 2, True
    slots, target = 1400, "scaled_dot_product_attention"
    at = w.input("tokens", dtype="i64", mean=800, spread=300)
    x = normalize(w, w.input("tokens", 192), 192)
    q, k, v = (
        w.call("transpose", w.call("reshape", dense(w, x, 192, 64 * heads), [1, -1, heads, 64]), 1, 2)
        for heads in (6, 2, 2)
    )
    keys, values = (w.call("index_copy_", w.weight(1, 2, slots, 64, spread=1), 2, at, rows) for rows in (k, v))
    past = w.call("lt", w.call("arange", slots), w.call("reshape", at, [-1, 1]))
    return [w.call(target, q, keys, values, past, enable_gqa=True), w.call(target, q, keys, values, enable_gqa=True)]


def integers(w: Workload) -> list[Value]:
    outputs = []
    for dtype in ("u8", "i8", "i16", "i32", "i64"):
        x, y = (w.input(7, 45, dtype=dtype, spread=120) for _ in range(2))
        wrapped = w.call("bitwise_xor", w.call("mul", x, y), x)
        outputs += [wrapped, w.call("sum", wrapped, [1]), w.call("to", wrapped, DType("f32"))]
    flags = w.input(7, 45, dtype="bool", spread=2)
    return [*outputs, w.call("cumsum", flags, 1), w.call("gt", x, y)]


def quantized(w: Workload) -> list[Value]:
    """4-bit codes unpacked for the matrix-vector form and for a tile, and bytes on the tensor cores."""
    w.sizes = [{"rows": 1}, {"rows": 19}]
    codes = w.call("to", w.call("bitwise_and", w.weight(72, 5, 32, dtype="u8", spread=256), 15), DType(w.dtype))
    weight = w.call("reshape", w.call("mul", w.call("sub", codes, 8), w.weight(72, 5, 1, spread=0.02)), [72, 160])
    a, b = (w.input(*shape, dtype="i8", mean=-128, spread=256) for shape in (("rows", 80), (80, 40)))
    return [w.call("linear", w.input("rows", 160), weight), w.call("_int_mm", a, b)]


def tf32(w: Workload) -> list[Value]:
    """The reference rounds the operands too, so the tolerance is that of f32. A matmul of one row would round none."""
    outputs = products(w)
    w.tf32, w.sizes = True, [{"rows": 128}, {"rows": 2}, {"rows": 75}]
    return [*outputs, w.call("conv2d", w.input(2, 16, 13, 11), w.weight(24, 16, 3, 3), None, [2, 1], [1, 1])]


def state(w: Workload) -> list[Value]:
    w.calls = 3
    x, total, cache = w.input(1, 72), w.weight(1, 72), w.weight(40, 72)
    w.call("add_", total, x)
    w.call("index_copy_", cache, 0, w.input(1, dtype="i64", spread=40), total)
    return [w.call("linear", x, cache)]


def bad_index(w: Workload) -> list[Value]:
    table = w.input(50, 24)
    return [
        w.call("embedding", table, w.index(3, 7, size=50)),
        w.call("gather", table, 1, w.index(50, 5, size=24)),
        w.call("scatter_add", table, 0, w.index(9, 24, size=50), w.input(9, 24)),
    ]


def dropout(w: Workload) -> list[Value]:
    w.sizes, w.calls = [{"rows": 64}, {"rows": 37}], 2
    x = w.input("rows", 96)
    return [w.call("dropout", x, 0.25, True), w.call("dropout", dense(w, x, 96, 40), 0.5, True)]


def control_flow(w: Workload) -> list[Value]:
    """Both branches of a cond are taken, and the data decides a loop's trips."""
    x = w.input(9, 40, mean=1, spread=0.1)

    def compare(op: str, y: Value, bound: float) -> Value:
        return w.call(op, w.call("amax", y, [0, 1]), bound)

    branches = {"then": lambda y: w.call("softmax", y, 1), "else": lambda y: w.call("cumsum", y, 0)}
    loop = {"test": lambda y: compare("lt", y, 100), "body": lambda y: w.call("add", y, w.call("mean", y, [0], True))}
    return [
        *(w.control("cond", (compare(op, x, 0), x), branches) for op in ("gt", "lt")),
        w.control("while_loop", ([x], []), loop),
    ]


def negated_extremes(w: Workload) -> list[Value]:
    """For sm_90, ptxas can drop a negation before a chain of minima or maxima, also one that it found by unrolling."""
    outputs = []
    for width in (3, 8, 45):
        x = w.input(256, width, mean=-100, spread=200)
        steps = w.call("to", w.call("arange", -1, width - 1), DType(w.dtype))
        for terms in (w.call("neg", x), w.call("sub", steps, x), w.call("mul", steps, x)):
            outputs += [w.call("amin", terms, [1]), w.call("amax", terms, [1])]
    return outputs


def lowest_negated(w: Workload) -> list[Value]:
    """ptxas can widen the 16-bit negation of -32768 to +32768."""
    x = w.input(7, 45, mean=-32768, spread=3)
    wrapped = [w.call("neg", x), w.call("abs", x), w.call("sub", w.input(7, 45, spread=2), x)]
    return [y for each in wrapped for y in (w.call("to", each, DType("i32")), w.call("gt", each, 0))]


def wgmma_products(w: Workload) -> list[Value]:
    """Tiny, ragged, unaligned, and so large that blocks take several of the largest tiles."""
    sizes = [(130, 136, 200), (33, 32, 32), (2, 8, 8), (130, 67, 75), (2100, 2312, 328)]
    w.sizes = [{"m": m, "n": n, "k": k} for m, n, k in sizes]
    x, across = w.input("m", "k"), w.input("k", "m")
    return [
        w.call("relu", w.call("linear", x, w.input("n", "k"), w.input("n"))),
        w.call("mm", x, w.input("k", "n")),
        w.call("mm", w.call("transpose", across, 0, 1), w.input("k", 72)),
    ]


def wgmma_tf32(w: Workload) -> list[Value]:
    w.tf32, w.sizes = True, [{"m": 130}, {"m": 2}]
    x = w.input(2, 16, 13, 11)
    return [dense(w, w.input("m", 200), 200, 136), w.call("conv2d", x, w.weight(40, 16, 3, 3), None, [1, 1], [1, 1])]


def wgmma_bytes(w: Workload) -> list[Value]:
    w.sizes = [{"m": 130}, {"m": 3}]
    a, b = (w.input(*shape, dtype="i8", mean=-128, spread=256) for shape in (("m", 400), (400, 136)))
    return [w.call("_int_mm", a, b)]


def wgmma_convolutions(w: Workload) -> list[Value]:
    w.sizes = [{"side": 23}, {"side": 1}]
    return [
        w.call("conv2d", w.input(2, channels, "side", 11), w.weight(72, channels, 3, 3), w.weight(72), [1, 1], [1, 1])
        for channels in (3, 64)
    ]


def wgmma_attention(w: Workload) -> list[Value]:
    w.sizes, outputs = [{"keys": 333}, {"keys": 64}, {"keys": 5}], []
    for head in (64, 80, 128, 256):
        q, k, v = (w.input(1, heads, "keys", head) for heads in (4, 2, 2))
        outputs.append(w.call("scaled_dot_product_attention", q, k, v, is_causal=head != 80, enable_gqa=True))
    return outputs


def _case(build: Callable[[Workload], list[Value]], dtype: str) -> Workload:
    workload = Workload(f"{build.__name__}_{dtype}", dtype)
    return workload.returning(*build(workload))


def wgmma_workloads() -> list[Workload]:
    forms = (wgmma_products, wgmma_convolutions, wgmma_attention)
    workloads = [_case(form, dtype) for form in forms for dtype in ("f16", "bf16")]
    workloads += [_case(wgmma_tf32, "f32"), _case(wgmma_bytes, "i8")]
    return [replace(workload, compares_variants=True) for workload in workloads]


def small_workloads() -> list[Workload]:
    forms = (pointwise, rows, long_sums, scan, indexing, products, convolutions, attention)
    return [
        *(_case(form, dtype) for form in forms for dtype in FLOATS),
        *(_case(form, dtype) for form in (split_k, decoding) for dtype in ("bf16", "f32")),
        _case(integers, "i64"),
        *(_case(quantized, dtype) for dtype in ("f16", "bf16")),
        *(_case(form, "f32") for form in (tf32, state, bad_index, dropout, control_flow)),
        *(_case(negated_extremes, dtype) for dtype in ("i16", "i32")),
        _case(lowest_negated, "i16"),
        *wgmma_workloads(),
        bert_layer("small_bert_layer", 2, 24, 128, "case"),
        llama_layer("small_llama_layer", 2, 24, 192, "case"),
        resnet18("small_resnet18", 2, 32, 8, "case"),
    ]


def select(patterns: list[str]) -> list[Workload]:
    """Those whose name or kind matches a shell pattern, or all of them for none."""
    everything = small_workloads() + timed_workloads()

    def matches(workload: Workload, pattern: str) -> bool:
        return fnmatch(workload.name, pattern) or workload.kind == pattern

    for pattern in patterns:
        if not any(matches(workload, pattern) for workload in everything):
            raise ValueError(f"no workload matches '{pattern}'; there are: {', '.join(w.name for w in everything)}")
    return [w for w in everything if not patterns or any(matches(w, pattern) for pattern in patterns)]
