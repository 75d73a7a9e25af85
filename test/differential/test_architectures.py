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
