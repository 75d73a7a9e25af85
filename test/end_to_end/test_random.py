"""Random numbers: their distributions, their seeding, and their agreement between targets."""

import ctypes
import os

import fxc
import numpy as np
import pytest
from harness import SIMULATOR, Model, assert_close, write_graph

DRAWS = """
    inputs:
      x: f32[n, 256]
    nodes:
      - {name: uniform, target: aten.rand_like, args: [x]}
      - {name: normal, target: aten.randn, args: [[n, 256]]}
      - {name: dice, target: aten.randint, args: [1, 7, [n, 256]]}
      - {name: [dropped, mask], target: aten.native_dropout, args: [x, 0.25, true]}
      - {name: half, target: aten.rand_like, args: [x], kwargs: {dtype: f16}}
      - {name: waits, target: aten.exponential, args: [x, 4.0]}
      - {name: alpha, target: aten.alpha_dropout, args: [normal, 0.2, true]}
    outputs: [uniform, normal, dice, dropped, mask, half, waits, alpha]
"""
ONES = {"x": np.ones((256, 256), np.float32)}


def correlation(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def test_distributions_seeds_and_targets(compile_graph):
    model = compile_graph(DRAWS)
    first, second = model.run([ONES, ONES])
    uniform, normal, dice, dropped, mask, half, waits, alpha = (first[f"output_{k}"] for k in range(8))
    assert_close(np.array([uniform.mean(), uniform.var() * 12]), np.array([0.5, 1]), atol=0.015)
    assert 0 <= uniform.min() and uniform.max() < 1 and half.max() < 1
    for unit in (normal, alpha):
        assert_close(np.array([unit.mean(), unit.var()]), np.array([0.0, 1]), atol=0.02)
    assert_close(np.bincount(dice.ravel()) / dice.size, np.array([0] + [1 / 6] * 6), atol=0.01)
    assert abs(mask.mean() - 0.75) < 0.01 and abs(waits.mean() - 0.25) < 0.01
    assert_close(dropped, mask / 0.75)

    reseeded = model.run([ONES], flags=["--seed", "1"])[0]
    for other in (second["output_0"], reseeded["output_0"], np.roll(uniform, 1), np.roll(uniform, 256), mask):
        assert correlation(uniform, other) < 0.02
    model.check([ONES, ONES], [first, second])


def test_a_loop_draws_the_same_whether_or_not_it_is_unrolled(compile_graph):
    text = """
        inputs:
          x: f32[3]
        nodes:
          - name: [last, draws]
            target: repeat
            args: [4, x]
            body:
              inputs: [step, total]
              nodes:
                - {name: draw, target: aten.rand_like, args: [x]}
                - {name: next, target: aten.add, args: [total, draw]}
              outputs: [next, draw]
          - {name: after, target: aten.rand_like, args: [x]}
        outputs: [last, draws, after]
    """
    sets = [{"x": np.zeros(3, np.float32)}] * 2
    unrolled = compile_graph(text, devices=["cpu"]).run(sets)
    draws = np.concatenate([run[name].ravel() for run in unrolled for name in ("output_1", "output_2")])
    assert len(set(draws)) == 30
    compile_graph(text, flags=["--max-loop-unroll-nodes", "0"]).check(sets, unrolled, rtol=0, atol=0)


def test_dropout_costs_no_launch(compile_graph):
    text = """
        inputs: {x: "f16[512, 64, 768]", residual: "f16[512, 64, 768]"}
        weights: {first: "f16[768, 768]", second: "f16[2048, 768]", bias: "f16[768]"}
        nodes:
          - {name: projected, target: aten.linear, args: [x, first, bias]}
          - {name: dropped, target: aten.dropout, args: [projected, 0.1, true]}
          - {name: summed, target: aten.add, args: [dropped, residual]}
          - {name: normal, target: aten.layer_norm, args: [summed, [768], bias, bias]}
          - {name: out, target: aten.linear, args: [normal, second]}
        outputs: [out]
    """
    shapes = {"first": (768, 768), "second": (2048, 768), "bias": (768,)}
    model = compile_graph(text, {name: np.zeros(shape, np.float16) for name, shape in shapes.items()}, devices=["cuda"])
    assert model.describe("cuda")["launches"] == 3


# ---- Where the numbers start ----

ZEROS = np.zeros(4)


@pytest.fixture(scope="module")
def sampler(tmp_path_factory):
    text = 'inputs: {x: "f64[4]"}\nnodes: [{name: y, target: aten.rand_like, args: [x]}]\noutputs: [y]'
    return Model.compile(write_graph(tmp_path_factory.mktemp("sampler"), text))


@pytest.fixture
def load(sampler, monkeypatch):
    ctypes.CDLL(str(SIMULATOR / "libcuda.so.1"))  # for the runtime's dlopen to find
    monkeypatch.delenv("FXC_SEED", raising=False)
    return lambda device="cpu": fxc.load(sampler.library, device)


def draw(model):
    return model(ZEROS).tobytes()


def in_child(function):
    """The bytes that the function gives in a forked child."""
    reader, writer = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(writer, function())
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        result = pipe.read()
    os.waitpid(child, 0)
    assert len(result) == ZEROS.nbytes
    return result


@pytest.mark.loads_library
def test_an_instance_draws_its_own_numbers_until_it_is_seeded(load, device):
    models, draws = [load(device), load(device)], set()
    for model in models * 2:
        draws.add(draw(model))
        model.reset_state()
    assert len(draws) == 4

    for model in models:
        model.seed(5)
    first = draw(models[0])
    assert draw(models[1]) == first != draw(models[0])
    models[0].reset_state()
    assert draw(models[0]) == first


@pytest.mark.loads_library
def test_a_forked_child_draws_its_own_numbers_unless_they_were_chosen(load):
    model = load()
    draws = [in_child(lambda: draw(model)) for _ in range(2)] + [in_child(lambda: in_child(lambda: draw(model)))]
    assert len({*draws, draw(model)}) == 4

    position = model.get_state("fxc.generator")
    following = draw(model)
    assert in_child(lambda: model.set_state("fxc.generator", position) or draw(model)) == following
    model.set_state("fxc.generator", position)
    assert in_child(lambda: draw(model)) == following
    model.reset_state()
    assert in_child(lambda: draw(model)) != draw(model)

    model.seed(5)
    for _ in range(2):
        assert in_child(lambda: draw(model)) == draw(model)
        model.reset_state()


@pytest.mark.loads_library
@pytest.mark.parametrize("seed", [0, 7, 2**64 - 1])
def test_the_variable_seeds_every_instance(load, monkeypatch, device, seed):
    by_call = load(device)
    by_call.seed(seed)
    monkeypatch.setenv("FXC_SEED", str(seed))
    model = load(device)
    assert draw(model) == draw(by_call)
    if device == "cpu":
        assert in_child(lambda: draw(model)) == draw(by_call)
    monkeypatch.setenv("FXC_SEED", "")
    assert draw(load(device)) != draw(load(device))


@pytest.mark.loads_library
@pytest.mark.parametrize("text", ["seven", "-1", "1.5", "7 ", str(2**64)])
def test_a_bad_variable_is_refused(load, monkeypatch, text):
    monkeypatch.setenv("FXC_SEED", text)
    with pytest.raises(fxc.Error, match=f"FXC_SEED must be a whole number from 0 to {2**64 - 1}, not '{text}'"):
        load()


@pytest.mark.loads_library
def test_the_command_has_the_seed_zero(sampler, load):
    model = load()
    model.seed(0)
    assert sampler.run([{"x": ZEROS}])[0]["output_0"].tobytes() == draw(model)
