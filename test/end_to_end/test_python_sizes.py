"""At a size of 1, which PyTorch does not trace, a library from fxc.export is right or refuses."""

import logging

import fxc
import pytest

torch = pytest.importorskip("torch")

from python_cases import Net, export_and_load  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]

attend = nn.functional.scaled_dot_product_attention
SHAPES = [(1, 1), (1, 4), (5, 1), (3, 2)]
ROW, COLUMN, BOTH = [(1, 1), (1, 4)], [(1, 1), (5, 1)], [(1, 1)]


def checked(x):
    torch._check(x.shape[1] > 1)
    return x + 1


def inner_branch(x):
    return torch.cond(x.sum() < 1e9, lambda x: x * 2 if x.shape[0] > 1 else x * 3, lambda x: x + 1, (x,))


def without_gradients(x):
    with torch.no_grad():
        return x * (2 if x.shape[1] > 1 else 3)


# A function of a matrix with free sizes, and which of SHAPES its library refuses.
FUNCTIONS = {
    "greater": (lambda x: x * 2 if x.shape[0] > 1 else x, ROW),
    "equal": (lambda x: x if x.size(1) == 1 else x - x.mean(1, keepdim=True), COLUMN),
    "truth": (lambda x: x + 1 if x.shape[0] - 1 else x, ROW),
    "product": (lambda x: x + 1 if x.numel() != 1 else x, BOTH),
    "second_test": (lambda x: -x if x.shape[0] == 1 and x.shape[1] == 1 else x + 0, BOTH),
    "second_test_is_no_fact": (lambda x: -x if x.shape[0] == 1 and x.shape[1] == 4 else x + 0, ROW),
    "empty_rest": (lambda x: x + 1 if x[1:].numel() > 0 else x, ROW),
    "quotient": (lambda x: x + 1 if x.shape[1] // 2 else x, COLUMN),
    "float": (lambda x: x + 1 if x.shape[1] / 2 > 0.75 else x, COLUMN),
    "constant": (lambda x: x + torch.tensor(1.0 if x.shape[0] > 1 else 2.0), ROW),
    "result": (lambda x: (x + 1, 7 if x.shape[0] > 1 else 8), ROW),
    "check": (checked, COLUMN),
    "inner_branch": (inner_branch, ROW),
    "no_grad": (without_gradients, COLUMN),
    "slice": (lambda x: x[:2].sum(0) / x[:2].shape[0], ROW),
    "squeeze": (lambda x: x.squeeze(1) + 1, COLUMN),
    "positive": (lambda x: x + 1 if x.shape[0] > 0 and x.numel() else x, []),
    "maximum": (lambda x: x / max(x.shape[0] - 1, 1) + min(x.shape[1], 2), []),
    "same_graph": (lambda x: x + 1 if x.shape[0] > 1 or x.dim() == 2 else x, []),
    "idle_view": (lambda x: (x[:, -1:] if x.shape[1] > 1 else x) + 1, []),
    "cond": (lambda x: torch.cond(x.shape[0] > 1, lambda x: x * 2, lambda x: x * 3, (x,)), []),
    "false_comparison": (lambda x: attend(x[None], x[None], x[None], is_causal=x.shape[1] > 1 and x.dim() == 3), []),
    "self_attention": (lambda x: attend(x[None], x[None], x[None], is_causal=bool(x.shape[0] > 1)), []),
}


def refused_shapes(call, expect, shapes=SHAPES):
    refused = []
    for shape in shapes:
        x = torch.randn(shape)
        try:
            result = call(x)
        except fxc.InputError:
            refused.append(shape)
        else:
            torch.testing.assert_close(result, expect(x))
    return refused


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_size_of_one_is_right_or_refused(name, tmp_path):
    function, refused = FUNCTIONS[name]
    model = export_and_load(tmp_path, Net(lambda m, x: function(x)), torch.randn(3, 6), free={"x": [0, 1]})
    assert refused_shapes(model, function) == refused


@pytest.mark.parametrize("rows", [Dim("rows"), Dim("rows", min=1, max=9), Dim.AUTO, Dim("fewer", min=2, max=9) - 1])
def test_with_dynamic_shapes(rows, tmp_path, caplog):
    caplog.set_level(logging.INFO, "fxc")
    function = FUNCTIONS["greater"][0]
    model = export_and_load(tmp_path, Net(lambda m, x: function(x)), torch.randn(3, 4), dynamic_shapes=({0: rows},))
    assert refused_shapes(model, function, [(1, 4), (2, 4)]) == [(1, 4)]
    assert "test_python_sizes.py:" in caplog.text


@pytest.mark.parametrize(
    "function, refused",
    [
        (lambda x: x.mean(0) if x.shape[0] > 0 else x.sum(0), [(0, 4)]),
        (lambda x: x.mean(0) if x.numel() else x.sum(0), [(0, 4)]),
        (lambda x: x.sum(0) + x[:1].shape[0], [(0, 4)]),
        (lambda x: x.sum(0) / max(x.shape[0], 1), [(0, 4)]),
        (lambda x: x.sum(0) * abs(x.shape[0] - 1), [(0, 4)]),
        (lambda x: x.sum(0) * max(0, x.shape[0]) * min(x.shape[0], 8), []),
        (lambda x: x.sum(0) if x.shape[0] >= 0 else x, []),
    ],
)
def test_a_size_of_zero_is_right_or_refused(function, refused, tmp_path):
    module = Net(lambda m, x: function(x))
    model = export_and_load(tmp_path, module, torch.randn(3, 4), dynamic_shapes=({0: Dim("rows")},))
    assert refused_shapes(model, function, [(0, 4), (2, 4)]) == refused


def test_a_query_of_one_among_many_keys(tmp_path):
    def forward(m, x):
        return attend(x["q"], x["k"], x["k"], is_causal=bool(x["q"].shape[1] > 1))

    example = {"q": torch.randn(2, 6, 8), "k": torch.randn(2, 7, 8)}
    model = export_and_load(tmp_path, Net(forward), example, free={"x": [1]})
    with pytest.raises(fxc.InputError, match=r"x_q.size\(1\) >= 2"):
        model({"q": torch.randn(2, 1, 8), "k": torch.randn(2, 9, 8)})
    single = {"q": torch.randn(2, 3, 8), "k": torch.randn(2, 1, 8)}
    torch.testing.assert_close(model(single), forward(None, single))


class Halved(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x + 1)
    backward = staticmethod(lambda ctx, gradient: gradient / 2 if gradient.shape[1] > 1 else gradient)


@pytest.mark.parametrize(
    "function, refused", [(Halved.apply, COLUMN), *(FUNCTIONS[name] for name in ("greater", "squeeze", "same_graph"))]
)
def test_with_backward(function, refused, tmp_path):
    module = Net(lambda m, x: function(m.w * x).square().mean(), w=nn.Parameter(torch.tensor(1.5)))
    step = export_and_load(tmp_path, module, torch.randn(3, 6), free={"x": [0, 1]}, backward=True)

    def gradient(x):
        return torch.autograd.grad(module(x), module.w)[0]

    assert refused_shapes(lambda x: step(x, {"w": module.w})[1]["w"], gradient) == refused


def test_pytorchs_own_layers(tmp_path):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
    model = export_and_load(tmp_path, layer, torch.randn(3, 5, 8), free={"src": [0, 1]})
    assert refused_shapes(model, layer, [(*shape, 8) for shape in SHAPES]) == []
    norm = nn.BatchNorm1d(3).requires_grad_(False)  # in training, eager raises for one value in a channel
    model = export_and_load(tmp_path, norm, torch.randn(4, 3, 5), free={"input": [0, 2]})
    assert refused_shapes(model, norm, [(1, 3, 1), (1, 3, 4), (5, 3, 1)]) == [(1, 3, 1)]


def test_few_boxes_from_nms_are_right_or_refused(tmp_path):
    nms = pytest.importorskip("torchvision.ops").nms
    apart = torch.arange(3.0)[:, None] + torch.tensor([0, 0, 1, 1])
    same = apart[[0, 0, 0]]

    def counted(_, x):
        return x.new_ones(nms(x, x[:, 0], 0.5)[:2].shape[0])

    def tested(_, x):
        return x[nms(x, x[:, 0], -1.0)] + (1 if nms(x, x[:, 0], 0.5).shape[0] > 1 else 2)

    model = export_and_load(tmp_path, Net(counted).eval(), apart)
    assert [len(model(x)) for x in (apart, same)] == [2, 1]
    (tmp_path / "tested").mkdir()
    with pytest.warns(fxc.ExportWarning, match="fewer than 2 boxes"):
        model = export_and_load(tmp_path / "tested", Net(tested).eval(), apart)
    torch.testing.assert_close(model(apart), apart[2:] + 1)  # the other nms may keep one
    with pytest.raises(fxc.Error, match="traced only for 2 or more"):
        model(same)
