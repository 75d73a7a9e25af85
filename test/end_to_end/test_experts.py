"""Grouped matmuls, and matmuls that pick their matrices by data."""

import numpy as np
import pytest
from arrays import types_of
from cuda_launches import launches
from graphs import graph
from harness import DRIVER, fxc, random_tensor, write_graph

EXPERTS, N, K = 8, 128, 64
STEPS = ["matrices = transpose w, 1, 2", "y = _grouped_mm x, matrices, ends"]


def whole(*shape, dtype=np.float32):
    return random_tensor(*shape).round().astype(dtype)


def routed(counts, dtype=np.float32, spare=0):
    return {"x": whole(sum(counts) + spare, K, dtype=dtype), "ends": np.cumsum(counts, dtype=np.int32)}


def grouped(x, w, ends):
    result = np.zeros((len(x), w.shape[1]), x.dtype)
    for matrix, start, end in zip(w, [0, *ends], ends, strict=False):
        result[start:end] = np.float32(x[start:end]) @ np.float32(matrix.T)
    return result


def bytes_read(model, inputs):
    return 32 * sum(launch["global_load_sectors"] for launch in launches(model, inputs))


def experts(compile_text, dtype, **options):
    weights = {"w": whole(EXPERTS, N, K, dtype=dtype)}
    inputs = {"x": f"f{8 * weights['w'].itemsize}[n, {K}]", "ends": f"i32[{EXPERTS}]"}
    text = graph(inputs, *STEPS, weights=types_of(weights), symbols={"n": {"min": 0}})
    return compile_text(text, weights, **options), weights["w"]


def test_groups_of_any_length_with_no_wait(compile_graph):
    model, w = experts(compile_graph, np.float32)
    lengths = [[0] * 8, [0, 1, 0, 0, 0, 0, 1, 0], [3, 0, 1, 9, 0, 2, 4, 0], [0, 0, 0, 0, 0, 0, 0, 150], [29, 17] * 4]
    sets = [*map(routed, lengths), routed([2, 0, 5, 0, 0, 0, 0, 0], spare=4)]
    model.check(sets, lambda x, ends: grouped(x, w, ends), rtol=0, atol=0)
    for device in model.devices:
        assert not model.describe(device)["waits"]
        assert "never fall" in model.refusal(routed([9, -5, 1, 1, 1, 1, 1, 1]), device)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_only_the_chosen_experts_are_read(compile_cuda, monkeypatch, architecture):
    if architecture == "sm_90a" and not DRIVER:
        monkeypatch.setenv("PTXSIM_ARCH", "90")
    model, w = experts(compile_cuda, np.float16, flags=["--arch", architecture])
    token, prompt = routed([0, 1, 0, 0, 0, 0, 1, 0], np.float16), routed([0, 0, 0, 250, 0, 0, 0, 91], np.float16)
    model.check([token, prompt], lambda x, ends: grouped(x, w, ends), rtol=0, atol=0)
    assert bytes_read(model, token) < 2.5 * w[0].nbytes
    (product,) = (launch for launch in launches(model, prompt) if "matmul" in launch["kernel"])
    assert ("wgmma" in product["kernel"]) == (architecture == "sm_90a")
    if architecture == "sm_80":
        blocks = 4 + 2  # of 64 rows, and of the 13 that are launched
        assert product["mma_instructions"] <= blocks * 64 * N * K // 2048


def test_other_forms_and_matrices_that_are_inputs(compile_graph):
    inputs = {"x": whole(21, 16), "w": whole(3, 24, 16), "ends": np.int32([12, 12, 21]), "picks": np.int64([2, 0, -1])}
    steps = [
        "matrices = transpose w, 1, 2",
        "transformers.grouped_mm_fallback x, matrices, ends",
        "columns = t x",
        "_grouped_mm w, columns, ends",
        "_grouped_mm columns, x, ends",
        "chosen = index matrices, [picks]",
        "rows = view x, [3, 7, 16]",
        "bmm rows, chosen",
    ]

    def expected(x, w, ends, picks):
        squares = np.stack([part.T @ part for part in np.split(x, ends[:-1])])
        return grouped(x, w, ends), grouped(x, w, ends).T, squares, x.reshape(3, 7, 16) @ w[picks].transpose(0, 2, 1)

    model = compile_graph(graph(types_of(inputs), *steps))
    model.check([inputs], expected, rtol=0, atol=0)
    assert "index out of range" in model.refusal(inputs | {"picks": np.int64([0, 3, 0])})


def test_a_computed_stack_is_not_stored_for_a_few_picks(compile_graph):
    inputs = {"x": whole(2, 16, 16), "w": whole(99, 16, 16), "picks": np.int64([98, 4])}
    steps = ["stack = neg w", "chosen = index stack, [picks]", "y = bmm x, chosen"]
    model = compile_graph(graph(types_of(inputs), *steps), devices=["cuda"])
    model.check([inputs], lambda x, w, picks: x @ -w[picks], rtol=0, atol=0)
    assert bytes_read(model, inputs) < inputs["w"].nbytes / 4


def test_tiles_that_are_not_multiplied_still_store(compile_graph):
    """So many rows with so short a K would be stored straight from the registers."""
    inputs = {"x": whole(2, 4096, 8), "w": whole(2, 8, 64), "counts": np.int64([100, 0]).reshape(2, 1, 1)}
    steps = ["rows = arange 4096", "column = view rows, [4096, 1]", "used = lt column, counts", "y = bmm x, w"]
    model = compile_graph(graph(types_of(inputs), *steps, "z = where used, y, 7.0"), devices=["cpu"])
    model.check([inputs], lambda x, w, counts: np.where(np.arange(4096)[:, None] < counts, x @ w, np.float32(7)))


@pytest.mark.parametrize(("tokens", "counts"), [(1, [1]), ("n", [1, 40])])
def test_rows_that_a_router_makes_zero_are_skipped(compile_graph, tokens, counts):
    """Zero times an infinite weight is still NaN."""
    w = whole(EXPERTS, 4 * N, K)
    w[5, 3, 2] = np.inf
    steps = [
        f"none = new_full x, [{EXPERTS}, {tokens}, 1], -.inf",
        "logits = scatter none, 0, picks, 0.0",
        "scores = sigmoid logits",
        "routed = mul x, scores",
        "matrices = transpose w, 1, 2",
        "y = bmm routed, matrices",
    ]
    inputs = {"x": f"f32[{tokens}, {K}]", "picks": f"i64[1, {tokens}, 1]"}
    model = compile_graph(graph(inputs, *steps, weights=types_of({"w": w})), {"w": w})

    def expected(x, picks):
        with np.errstate(invalid="ignore"):
            return np.einsum("etk,enk->etn", x / 2 * (np.arange(EXPERTS)[:, None, None] == picks), w)

    sets = [{"x": whole(n, K), "picks": np.arange(n).reshape(1, n, 1) ** 2 % 7} for n in counts]
    model.check(sets, expected, rtol=0, atol=0)
    if "cuda" in model.devices:
        assert bytes_read(model, sets[0]) < 3.5 * w[0].nbytes  # the chosen one, and the one that is not finite


@pytest.mark.parametrize(
    "steps",
    [
        ["h = index_add none, 1, places, x"],
        ["some = index_copy none, 1, places, x", "h = add some, x"],
    ],
)
def test_other_scatters_leave_a_matmul_alone(tmp_path, steps):
    """Neither a graph network's sums nor a residual stream has rows of zeros."""
    weights = {"w": whole(2, 8, 8)}
    steps = ["none = zeros_like x", *steps, "y = bmm h, w"]
    text = graph({"x": "f32[2, 9, 8]", "places": "i64[9]"}, *steps, weights=types_of(weights))
    words = ["compile", write_graph(tmp_path, text, weights), "--emit", "ir", "-o", "-", "--dump-after", "sparse-rows"]
    dump = fxc(*words).stderr
    assert "matmul" in dump and "gather" not in dump
