"""The workloads that are timed, written op for op as the usual PyTorch modules export them."""

from gpu_bundle.graph import DType, Value, Workload

HEAD = 64


def matmul(rows: int, depth: int, columns: int) -> Workload:
    w = Workload(f"matmul_{rows}x{depth}x{columns}", "bf16", "matmul", 2 * rows * depth * columns)
    return w.returning(w.call("mm", w.input(rows, depth), w.input(depth, columns)))


def causal_attention(name: str, heads: int, tokens: int, head: int) -> Workload:
    w = Workload(name, "bf16", "attention", flops=2 * heads * tokens * tokens * head)
    q, k, v = (w.input(1, heads, tokens, head) for _ in range(3))
    return w.returning(w.call("scaled_dot_product_attention", q, k, v, is_causal=True))


def softmax(rows: int, width: int) -> Workload:
    w = Workload(f"softmax_{rows}x{width}", "bf16", "memory")
    return w.returning(w.call("softmax", w.input(rows, width), 1))


def normalize(w: Workload, x: Value, width: int) -> Value:
    return w.call("layer_norm", x, [width], w.weight(width, mean=1, spread=0.1), w.weight(width, spread=0.1))


def layer_norm(rows: int, width: int) -> Workload:
    w = Workload(f"layer_norm_{rows}x{width}", "bf16", "memory")
    return w.returning(normalize(w, w.input(rows, width), width))


def dense(w: Workload, x: Value, inputs: int, outputs: int, bias: bool = True) -> Value:
    return w.call("linear", x, w.weight(outputs, inputs), *([w.weight(outputs, spread=0.1)] if bias else []))


def _split_heads(w: Workload, x: Value, batch: int, tokens: int) -> Value:
    return w.call("transpose", w.call("reshape", x, [batch, tokens, -1, HEAD]), 1, 2)


def _join_heads(w: Workload, x: Value, batch: int, tokens: int) -> Value:
    return w.call("reshape", w.call("transpose", x, 1, 2), [batch, tokens, -1])


def bert_layer(name: str, batch: int, tokens: int, width: int, kind: str = "model") -> Workload:
    w = Workload(name, "bf16", kind, is_deep=True)
    x, mask = w.input(batch, tokens, width), w.input(batch, 1, 1, tokens)
    q, k, v = (_split_heads(w, dense(w, x, width, width), batch, tokens) for _ in range(3))
    context = _join_heads(w, w.call("scaled_dot_product_attention", q, k, v, mask), batch, tokens)
    x = normalize(w, w.call("add", dense(w, context, width, width), x), width)
    hidden = w.call("gelu", dense(w, x, width, 4 * width))
    return w.returning(normalize(w, w.call("add", dense(w, hidden, 4 * width, width), x), width))


def llama_layer(name: str, batch: int, tokens: int, width: int, kind: str = "model") -> Workload:
    """Three query heads share each key head, and the gated layer is 8/3 as wide as the model."""
    w = Workload(name, "bf16", kind, is_deep=True)
    x, cosine, sine = w.input(batch, tokens, width), *(w.input(1, 1, tokens, HEAD, spread=0.7) for _ in range(2))

    def rms_norm(x: Value) -> Value:
        wide = w.call("to", x, DType("f32"))
        scale = w.call("rsqrt", w.call("add", w.call("mean", w.call("pow", wide, 2), [-1], True), 1e-5))
        normal = w.call("to", w.call("mul", wide, scale), DType(w.dtype))
        return w.call("mul", w.weight(width, mean=1, spread=0.1), normal)

    def rotate(x: Value) -> Value:
        low, high = w.call("slice", x, 3, 0, HEAD // 2), w.call("slice", x, 3, HEAD // 2, HEAD)
        turned = w.call("cat", [w.call("neg", high), low], 3)
        return w.call("add", w.call("mul", x, cosine), w.call("mul", turned, sine))

    normal, shared, hidden = rms_norm(x), width // 3, width * 8 // 3
    q, k, v = (_split_heads(w, dense(w, normal, width, n, False), batch, tokens) for n in (width, shared, shared))
    context = w.call("scaled_dot_product_attention", rotate(q), rotate(k), v, is_causal=True, enable_gqa=True)
    x = w.call("add", x, dense(w, _join_heads(w, context, batch, tokens), width, width, False))
    normal = rms_norm(x)
    gate = w.call("silu", dense(w, normal, width, hidden, False))
    gated = w.call("mul", gate, dense(w, normal, width, hidden, False))
    return w.returning(w.call("add", x, dense(w, gated, hidden, width, False)))


def resnet18(name: str, batch: int, side: int, width: int, kind: str = "model") -> Workload:
    w = Workload(name, "bf16", kind, is_deep=True)

    def convolve(x: Value, inputs: int, outputs: int, size: int, stride: int) -> Value:
        y = w.call("conv2d", x, w.weight(outputs, inputs, size, size), None, [stride] * 2, [size // 2] * 2)
        gain, bias, mean, variance = (w.weight(outputs, mean=middle, spread=0.1) for middle in (1, 0, 0, 1))
        return w.call("batch_norm", y, gain, bias, mean, variance, False, 0.1, 1e-5, True)

    x = w.call("relu", convolve(w.input(batch, 3, side, side), 3, width, 7, 2))
    x, inputs = w.call("max_pool2d", x, [3, 3], [2, 2], [1, 1]), width
    for outputs in (width * factor for factor in (1, 1, 2, 2, 4, 4, 8, 8)):
        stride = outputs // inputs
        y = convolve(w.call("relu", convolve(x, inputs, outputs, 3, stride)), outputs, outputs, 3, 1)
        shortcut = x if stride == 1 else convolve(x, inputs, outputs, 1, stride)
        x, inputs = w.call("relu", w.call("add", y, shortcut)), outputs
    return w.returning(dense(w, w.call("mean", x, [2, 3]), inputs, 1000))


def timed_workloads() -> list[Workload]:
    return [
        matmul(1024, 1024, 1024),
        matmul(512, 768, 3072),
        matmul(4096, 4096, 4096),
        causal_attention("attention", 8, 1024, 64),
        causal_attention("attention_16x4096x128", 16, 4096, 128),
        softmax(4096, 1024),
        layer_norm(4096, 1024),
        layer_norm(8, 1024),  # all latency
        bert_layer("bert_layer", 8, 128, 768),
        llama_layer("llama_layer", 8, 128, 576),
        resnet18("resnet18", 16, 224, 64),
    ]
