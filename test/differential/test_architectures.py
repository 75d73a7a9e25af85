"""That the comparison of architectures would notice a fault."""

import pytest

pytestmark = pytest.mark.needs_torch


def test_results_are_judged_by_their_own_magnitude():
    import torch
    from zoo.comparing import first_fault

    wanted = torch.tensor([1e-6, -2e-6, -torch.inf, -3e38])
    off = wanted * torch.tensor([1.001, 1, 1, 1])
    assert first_fault([wanted * (1 + 1e-6)], [wanted], None) is None
    assert "1 of 4 differ" in first_fault([off], [wanted], [wanted.double()])
    assert "1 of 4 differ" in first_fault([wanted.clamp(min=-3e38)], [wanted], None)
    assert "1 of 4 differ" in first_fault([wanted * torch.tensor([1, torch.nan, 1, 1])], [wanted], [wanted.double()])
    assert first_fault([off], [wanted], [off.double()]) is None  # eager's f32 is the one that is off


def test_neither_masks_nor_a_distant_f64_excuse_a_wrong_result():
    import torch
    from zoo.comparing import first_fault

    for mask in (torch.tensor([0, -3e38]), torch.tensor([1e9, -torch.inf])):
        assert first_fault([mask], [mask], [mask.double()]) is None
        assert "differ" in first_fault([torch.zeros(2)], [mask], [mask.double()])
    wanted = torch.tensor([1.0, 2.0])
    assert "2 of 2 differ" in first_fault([-wanted], [wanted], [wanted.double().flip(0)])


def test_a_new_compiler_is_compared_anew(tmp_path, monkeypatch):
    import os
    from argparse import Namespace

    monkeypatch.setattr(os, "environ", os.environ.copy())  # the script sets some
    import architectures

    (tmp_path / "timm.x").mkdir()
    architectures.record(tmp_path / "timm.x/export.json", {"status": "exported"})
    options = Namespace(cache=tmp_path, names=["*"], device="cpu", again=[])
    for compiler, outcome, kept in [("old", "right", "right"), ("old", "wrong", "right"), ("new", "wrong", "wrong")]:
        monkeypatch.setattr(architectures, "compiler_digest", lambda compiler=compiler: compiler)
        monkeypatch.setattr(architectures, "compare", lambda *_, outcome=outcome: {"status": outcome})
        architectures.compare_all(options)
        assert architectures.recorded(tmp_path / "timm.x/cpu.json")["status"] == kept


def test_no_branch_is_left_dead():
    import torch
    from torch import nn
    from zoo.networks import CallByPlace, build, calibrate

    def make():
        network = nn.Sequential(nn.Linear(200, 200), nn.BatchNorm1d(200))
        for parameter in network.parameters():
            nn.init.zeros_(parameter)
        return network

    torch.manual_seed(0)
    call = CallByPlace(build(make), lambda: {"x": torch.randn(8, 200)})
    calibrate(call)
    assert 0.3 < call(*call.inputs())[0].std(0).mean() < 1
    assert call.network[1].running_mean.std() > 0.05
