"""A decoder with a static cache on the simulated GPU: its answers, and what one token costs."""

import json
import re

import numpy as np
import pytest
from arrays import TYPES, types_of, wide
from cuda_launches import bytes_moved, kinds, launches
from graphs import graph, typed
from harness import BUILD, PYTHON_PATH, execute, python_that_loads_libraries, random_tensor, random_tensors
from references import attention
from test_failed_runs import make_calls

WIDTH, HEAD, HEADS, SHARED_HEADS, HIDDEN, WORDS, LAYERS = 192, 32, 6, 2, 256, 1024, 3
MATRICES = {
    "wq": (WIDTH, WIDTH),
    "wk": (SHARED_HEADS * HEAD, WIDTH),
    "wv": (SHARED_HEADS * HEAD, WIDTH),
    "wo": (WIDTH, WIDTH),
    "wg": (HIDDEN, WIDTH),
    "wu": (HIDDEN, WIDTH),
    "wd": (WIDTH, HIDDEN),
}
LAYER = """
    a$ = rms_norm x$, [192], gain, 1.0e-5
    qs$ = linear a$, wq$
    ks$ = linear a$, wk$
    vs$ = linear a$, wv$
    qh$ = view qs$, [1, -1, 6, 32]
    kh$ = view ks$, [1, -1, 2, 32]
    vh$ = view vs$, [1, -1, 2, 32]
    q$ = transpose qh$, 1, 2
    k$ = transpose kh$, 1, 2
    v$ = transpose vh$, 1, 2
    qr$ = roll q$, [16], [3]
    kr$ = roll k$, [16], [3]
    qt$ = addcmul q$, qr$, turn
    kt$ = addcmul k$, kr$, turn
    keys_after$ = index_copy_ keys$, 2, at, kt$
    values_after$ = index_copy_ values$, 2, at, v$
    filled_after$ = copy_ filled$, last
    heads$ = scaled_dot_product_attention qt$, keys$, values$, mask; enable_gqa: true
    rows$ = transpose heads$, 1, 2
    joined$ = reshape rows$, [1, -1, 192]
    o$ = linear joined$, wo$
    y$ = add x$, o$
    b$ = rms_norm y$, [192], gain, 1.0e-5
    g$ = linear b$, wg$
    s$ = silu g$
    u$ = linear b$, wu$
    h$ = mul s$, u$
    d$ = linear h$, wd$
    x# = add y$, d$
"""


def decoder_weights(dtype, slots):
    weights = {"words": random_tensor(WORDS, WIDTH), "gain": 1 + random_tensor(WIDTH) / 8}
    for layer in range(LAYERS):
        for seed, (name, shape) in enumerate(MATRICES.items(), 10 * layer):
            weights[f"{name}{layer}"] = random_tensor(*shape, seed=seed) / np.sqrt(shape[1])
        weights |= {f"{name}{layer}": np.zeros((1, SHARED_HEADS, slots, HEAD)) for name in ("keys", "values")}
    counters = {f"filled{layer}": np.zeros(1, np.int64) for layer in range(LAYERS)}
    return {name: weight.astype(TYPES[dtype]) for name, weight in weights.items()} | counters


def compile_decoder(compile_cuda, dtype="f32", slots=64, length="n"):
    """Exported at 4 tokens, unless their number is fixed. The first and last weights are tied."""
    nodes = ["x0 = embedding words, ids", f"slots = arange {slots}", "column = unsqueeze at, 1"]
    nodes += ["mask = le slots, column", "latest = slice at, 0, -1", "last = add latest, 1"]
    for layer in range(LAYERS):
        nodes += map(str.strip, LAYER.replace("$", str(layer)).replace("#", str(layer + 1)).strip().splitlines())
    nodes += [f"end = slice x{LAYERS}, 1, -1", "logits = linear end, words"]
    inputs = {"ids": f"i64[1, {length}]", "at": f"i64[{length}]", "turn": f"{dtype}[{length}, {HEAD}]"}
    symbols = {"n": f"{{max: {slots}, typical: 4}}"} if length == "n" else {}
    weights = decoder_weights(dtype, slots)
    return compile_cuda(graph(inputs, *nodes, weights=types_of(weights), symbols=symbols), weights), weights


def tokens(first, count, dtype="f32"):
    at = np.arange(first, first + count)
    return {"ids": at[None] * 37 % WORDS, "at": at, "turn": np.cos(at[:, None] + np.arange(HEAD)).astype(TYPES[dtype])}


def reference(weights):
    w = {name: weight.astype(np.float64) for name, weight in weights.items()}

    def norm(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w["gain"]

    def step(ids, at, turn):
        x = w["words"][ids]
        for i in range(LAYERS):
            q, k, v = ((norm(x) @ w[f"w{name}{i}"].T).reshape(1, len(at), -1, HEAD).swapaxes(1, 2) for name in "qkv")
            q, k = (t + np.roll(t, HEAD // 2, 3) * wide(turn)[0] for t in (q, k))
            keys, values = w[f"keys{i}"], w[f"values{i}"]
            keys[:, :, at], values[:, :, at] = k, v
            heads = attention(q, keys, values, np.arange(keys.shape[2]) <= at[:, None])
            x = x + heads.swapaxes(1, 2).reshape(x.shape) @ w[f"wo{i}"].T
            gate = norm(x) @ w[f"wg{i}"].T
            x = x + (gate / (1 + np.exp(-gate)) * (norm(x) @ w[f"wu{i}"].T)) @ w[f"wd{i}"].T
        return x[:, -1:] @ w["words"].T

    return step


@pytest.mark.parametrize(("dtype", "tolerance"), [("f32", 5e-4), ("f16", 0.25)])
def test_a_prompt_and_then_tokens(compile_cuda, dtype, tolerance):
    """The logits have a deviation of about 30."""
    model, weights = compile_decoder(compile_cuda, dtype, 600)
    steps = [tokens(first, count, dtype) for first, count in ((0, 21), (21, 1), (22, 2), (24, 1), (599, 1))]
    model.check(steps, reference(weights), atol=tolerance)


@pytest.mark.parametrize("length", ["n", 1])
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_a_token_takes_six_kernels_a_layer(compile_cuda, dtype, length):
    model, _ = compile_decoder(compile_cuda, dtype, 2048, length)
    launched = kinds(model, tokens(1500, 1, dtype))
    second, third = (place for place, kind in enumerate(launched) if kind == "attention" and place > 6)
    assert third - second <= 6 and launched[second:third].count("matvec") == 4


def test_a_token_reads_each_weight_once_whatever_the_slots(compile_cuda):
    moved = []
    for slots in (256, 8192):
        model, weights = compile_decoder(compile_cuda, slots=slots)
        moved.append(sum(map(bytes_moved, launches(model, tokens(16, 1)))))
    # Each block reads the token's row, and the norm's gain, beside its few columns.
    assert moved[1] <= 1.01 * moved[0] <= 1.6 * sum(w.nbytes for name, w in weights.items() if name.startswith("w"))


@pytest.mark.needs_ptxas
@pytest.mark.parametrize("dtype", ["f32", "bf16"])
@pytest.mark.sweep
def test_no_form_spills(compile_cuda, tmp_path, dtype):
    (tmp_path / "kernels.ptx").write_text(compile_decoder(compile_cuda, dtype, 2048)[0].emit("ptx", "--arch", "sm_80"))
    log = execute("ptxas", "-v", "-arch", "sm_80", tmp_path / "kernels.ptx", "-o", tmp_path / "kernels.cubin")
    assert set(re.findall(r"(\d+) bytes spill", log.stderr)) == {"0"}


STEPS = """
import sys
import fxc
from cuda_torch import Torch

torch = sys.modules["torch"] = Torch()
fxc._arrays.KINDS[torch.Tensor] = fxc._arrays.Torch(torch)
model = fxc.load(sys.argv[1], "cuda")
inputs = [torch.tensor([[5]], "int64"), torch.tensor([16], "int64"), torch.tensor([[1] * 32])]
for _ in range(int(sys.argv[2])):
    model(*inputs)
"""


def test_a_token_is_one_graph_launch_with_no_wait(compile_cuda, tmp_path):
    model, weights = compile_decoder(compile_cuda)

    def totals(steps):
        report = tmp_path / f"{steps}.jsonl"
        variables = {"PTXSIM_REPORT": report, "PYTHONPATH": PYTHON_PATH, "FXC_BUILD": BUILD}
        python_that_loads_libraries("-c", STEPS, model.library, steps, env=variables)
        return json.loads(report.read_text().splitlines()[-1])

    few, more = totals(2), totals(7)
    grown = {name: more[name] - few[name] for name in few if name != "event"}
    assert grown["graph_launches"] == 5
    unchanged = ["graph_instantiations", "synchronizations", "device_to_device_bytes", "device_to_host_bytes"]
    assert [grown[name] for name in unchanged] == [0] * len(unchanged)
    merged = sum(w.nbytes for name, w in weights.items() if name[:2] in ("wq", "wk", "wv"))
    assert few["peak_device_bytes"] < sum(w.nbytes for w in weights.values()) + merged + weights["words"].nbytes / 2


def test_two_caches_share_a_launch_and_survive_a_bad_position(compile_cuda):
    weights = {name: np.zeros((2, 4, 40), np.float32) for name in ("keys", "values")}
    nodes = ["a = index_copy_ keys, 1, at, k", "b = index_copy_ values, 1, at, v", "y = add keys, values"]
    inputs = typed("f32", {"k": (2, "n", 40), "v": (2, "n", 40)}) | {"at": "i64[n]"}
    model = compile_cuda(graph(inputs, *nodes, weights=types_of(weights)), weights)
    repeated, outside = (
        random_tensors("f32", {"k": (2, len(at), 40), "v": (2, len(at), 40)}) | {"at": np.array(at)}
        for at in ([3, 1, 3], [4])
    )
    weights["keys"][:, [1, 3]], weights["values"][:, [1, 3]] = repeated["k"][:, 1:], repeated["v"][:, 1:]
    messages, states = make_calls(model, "cuda", repeated, outside)
    assert not messages[0] and "out of range" in messages[1]
    assert states == ({name: cache.tolist() for name, cache in weights.items()},) * 2
    assert kinds(model, repeated) == ["scatter", "pointwise"]


def test_copies_of_counters_keep_their_order(compile_cuda):
    weights = {name: np.array([k]) for k, name in enumerate(("a", "b", "c", "d"))}
    nodes = ["y = neg x", "old = clone a", "p = copy_ a, b", "q = copy_ b, old", "r = copy_ c, a", "s = copy_ d, c"]
    model = compile_cuda(graph({"x": "f32[40]"}, *nodes, outputs="y", weights=types_of(weights)), weights)
    _, states = make_calls(model, "cuda", *[random_tensors("f32", {"x": (40,)})] * 2)
    assert states == ({"a": [1], "b": [0], "c": [1], "d": [1]}, {"a": [0], "b": [1], "c": [0], "d": [0]})
