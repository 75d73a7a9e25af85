"""What fxc.export warns of."""

import contextlib
import warnings

import fxc
import pytest

torch = pytest.importorskip("torch")

from python_cases import Net  # noqa: E402
from torch import nn  # noqa: E402
from torch.export import Dim  # noqa: E402

pytestmark = pytest.mark.needs_torch


def warned(folder, module, example, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fxc.export(module, example, folder / "model.pt2", **options)
    ours = [each for each in caught if each.category is fxc.ExportWarning]
    assert all(each.filename == __file__ for each in ours)
    return "\n".join(str(each.message) for each in ours)


def test_training_mode(tmp_path):
    module, x = Net(lambda m, x: m.drop(m.linear(x)).sum(), linear=nn.Linear(4, 4), drop=nn.Dropout()), torch.ones(4)
    assert warned(tmp_path, module, x).startswith("the module is in training mode")
    assert not warned(tmp_path, module, x, backward=True)
    assert not warned(tmp_path, module.eval(), x)
    module.drop.train()
    assert warned(tmp_path, module, x).startswith("the submodule 'drop' is in training mode")


def test_an_exported_module_has_no_mode(tmp_path):
    """Its flag is set, and its `eval` raises."""
    x = torch.ones(4)
    assert not warned(tmp_path, torch.export.export(nn.Sequential(nn.Linear(4, 4)).eval(), (x,)).module(), x)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x + 1 if x.shape[0] > 4 else x, {"free": {"x": [0]}}, "x.size(0) > 4; the library refuses 4"),
        (lambda x: x + 1 if x.shape[0] < 100 else x, {"free": {"x": [0, 1]}}, "x.size(0) < 100"),
        (lambda x: x + 1 if x.shape[0] // 2 == 4 else x, {"free": {"x": [0]}}, "x.size(0) was to be free"),
        (lambda x: x.reshape(4, -1, 6), {"free": {"x": [0]}}, "== 0; the library refuses 7"),
        (lambda x: x + 1 if x.shape[0] > 1 else x, {"free": {"x": [0]}}, "== 1: the test at"),
        (
            lambda x: x + torch.ones(6),
            {"dynamic_shapes": [[Dim.AUTO, Dim.AUTO]]},
            "x.size(1) was to be free, but the trace pins",
        ),
    ],
)
def test_a_free_size_that_guards_narrow(tmp_path, function, options, message):
    [found] = warned(tmp_path, Net(lambda _, x: function(x)).eval(), torch.ones(8, 6), **options).splitlines()
    assert message in found


def test_sizes_that_stay_as_free_as_asked(tmp_path):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    keywords = {"src_key_padding_mask": torch.zeros(3, 5)}
    free = {"src": [0, 1], "src_key_padding_mask": [0, 1]}
    assert not warned(tmp_path, layer, torch.ones(3, 5, 16), keywords=keywords, free=free)
    bounded, shapes = Net(lambda _, x: x + 1 if x.shape[0] > 4 else x).eval(), {"x": [Dim("n", min=5), Dim.STATIC]}
    assert not warned(tmp_path, bounded, torch.ones(8, 6), dynamic_shapes=shapes)


@pytest.mark.parametrize("release, is_refused", [("2.8.0", True), ("2.9.0a0+git", False), ("2.10.0+cu128", False)])
def test_a_pytorch_that_loses_guards_is_refused(release, is_refused, monkeypatch, tmp_path):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion(release))
    with pytest.raises(fxc.Error, match="2.9 or later") if is_refused else contextlib.nullcontext():
        fxc.export(torch.nn.ReLU().eval(), torch.ones(2), tmp_path / "model.pt2")
    assert (tmp_path / "model.pt2").exists() != is_refused
