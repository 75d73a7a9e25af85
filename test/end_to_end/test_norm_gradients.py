"""What the norms' backward passes store and save. test_ops_nn.py has their values."""

import re

import pytest
from graphs import graph, typed
from harness import fxc, random_tensors, write_graph

SHAPES = {"g": [4, 8, 256], "x": [4, 8, 256], "w": [8], "gain": [256], "group": [4, 2], "row": [4, 8, 1]}
ALL = "[true, true, true]"


@pytest.mark.parametrize(
    "step",
    [
        f"a, b, c = native_group_norm_backward g, x, group, group, w, 4, 8, 256, 2, {ALL}",
        f"a, b, c = native_layer_norm_backward g, x, [256], row, row, gain, gain, {ALL}",
        f"a, b, c = native_batch_norm_backward g, x, w, null, null, w, w, true, 0.1, {ALL}",
        "a, b = _fused_rms_norm_backward g, x, [256], row, gain, [true, true]",
    ],
    ids=["group", "layer", "batch", "rms"],
)
def test_the_normalised_input_is_never_stored(tmp_path, step):
    source = write_graph(tmp_path, graph(typed("f32", SHAPES), step))
    program = fxc("compile", source, "--target", "cpu", "-o", tmp_path / "model.so", "--dump-after", "bufferize")
    program = program.stdout + program.stderr
    assert all(int(size) < 256 for size in re.findall(r"f32\[(\d+)\] temporary", program))
    assert program.count("f32[8192] output") == 1


def test_a_group_norm_s_gradient_runs_a_few_groups_at_a_time(compile_graph, tmp_path):
    shapes = {"g": [3, 64, 2048], "x": [3, 64, 2048], "w": [64], "mean": [3, 16], "inverse": [3, 16]}
    text = graph(
        typed("f32", shapes),
        "slope = tanh_backward g, x",
        f"a, b, c = native_group_norm_backward slope, x, mean, inverse, w, 3, 64, 2048, 16, {ALL}",
    )
    model = compile_graph(text, devices=["cpu"])
    dump = fxc("compile", model.source, "--target", "cpu", "-o", tmp_path / "again.so", "--dump-after", "bands")
    assert "parallel loop" in dump.stdout + dump.stderr

    def expected(g, x, w, mean, inverse):
        slope, inverse = g * (1 - x.astype(float) ** 2), inverse[..., None]
        normal = (x.reshape(3, 16, -1) - mean[..., None].astype(float)) * inverse
        scaled = (slope * w[:, None]).reshape(normal.shape)
        of_x = inverse * (scaled - scaled.mean(2, keepdims=True) - normal * (scaled * normal).mean(2, keepdims=True))
        return of_x.reshape(x.shape), (slope * normal.reshape(x.shape)).sum((0, 2)), slope.sum((0, 2))

    model.check([random_tensors("f32", shapes)], expected, atol=1e-3)


@pytest.mark.needs_torch
@pytest.mark.loads_library
@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile_saves_no_norm_s_result_for_an_activation(dynamic):
    import torch
    from fxc._torch.backend import backend
    from torch import nn

    torch.compiler.reset()
    torch.manual_seed(0)
    layers = [nn.GroupNorm(2, 6), nn.SiLU(), nn.BatchNorm2d(6), nn.Hardswish(), nn.LayerNorm(5, bias=False), nn.GELU()]
    model = nn.Sequential(*layers, nn.GroupNorm(3, 6, affine=False), nn.Mish()).double()
    for parameter in model.parameters():
        nn.init.normal_(parameter)
    x, saved = torch.randn(3, 6, 4, 5).to(torch.float64, memory_format=torch.channels_last).requires_grad_(), []
    run = torch.compile(model, backend=backend, dynamic=dynamic, options={"allow_eager": False})
    run(x)
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda same: same):
        y = run(x)
    assert sum(tensor.numel() == x.numel() for tensor in saved) == 4  # the norms' inputs
    leaves, gradient = [x, *model.parameters()], torch.randn_like(y)
    ours, theirs = (torch.autograd.grad(result, leaves, gradient) for result in (y, model(x)))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.needs_torch
@pytest.mark.loads_library
def test_a_maximum_s_gradient_finds_a_norm_s_result_as_it_was():
    import torch
    from fxc._torch.backend import backend
    from torch import nn

    torch.compiler.reset()
    torch.manual_seed(0)
    norms = nn.ModuleList([nn.LayerNorm(37), nn.GroupNorm(2, 6), nn.BatchNorm1d(6)])
    for parameter in norms.parameters():
        nn.init.normal_(parameter)

    def pooled(x):
        return sum(norm(x).amax(2).sum() + norm(x).norm(torch.inf, 1).sum() for norm in norms)

    x = torch.randn(4, 6, 37, requires_grad=True)
    ours, theirs = (torch.autograd.grad(run(x), x) for run in (torch.compile(pooled, backend=backend), pooled))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
