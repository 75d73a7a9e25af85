"""fxc.export(backward=True) gives the gradients that eager PyTorch does, or refuses."""

import fxc
import pytest

torch = pytest.importorskip("torch")

from python_cases import Net, export_and_load  # noqa: E402
from torch import nn  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]


class StraightThrough(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.round())
    backward = staticmethod(lambda ctx, gradient: gradient)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x, scale):
        return x.view_as(x), x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(output[1])

    @staticmethod
    def backward(ctx, first, second):
        return -ctx.scale * first + second * ctx.saved_tensors[0] * torch.tensor([1.0, 2.0, 3.0]), None


def clipped(m, y):
    y.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
    return y


def against_teacher(mode):
    def middle(m, y):
        with mode():
            target = m.layer(y) * 2
        return y - target.clone()

    return middle


def under_enable_grad(m, y):
    with torch.no_grad():
        still = y * 3
        with torch.enable_grad():
            moving = y * 2
    return moving + still


def hooked(register):
    def middle(m, y):
        return m.layer(y)

    middle.prepare = register
    return middle


def counted(m, y):
    m.count = m.count + 1
    return y * m.count + m.table


def rounded_data(m, y):
    y.data.round_()
    y.register_hook(lambda gradient: gradient.data.clone().clamp_(-2, 2))
    return y


def masked(m, y):
    chosen = y[y > 0]
    torch._check(chosen.shape[0] >= 1)
    return chosen * chosen[0]


MIDDLES = {
    "straight_through": lambda m, y: StraightThrough.apply(y),
    "two_results": lambda m, y: sum(Reversed.apply(y, 0.5)),
    "tensor_hook": clipped,
    "parameter_hook": hooked(lambda m: m.layer.weight.register_hook(lambda gradient: gradient * m.table)),
    "module_hook": hooked(lambda m: m.layer.register_full_backward_hook(lambda _, inputs, __: (inputs[0] * 3,))),
    "module_pre_hook": hooked(lambda m: m.layer.register_full_backward_pre_hook(lambda _, out: (out[0].tanh(),))),
    "weight_norm": hooked(lambda m: nn.utils.parametrizations.weight_norm(m.layer)),
    "inference_mode": against_teacher(torch.inference_mode),
    "no_grad": against_teacher(torch.no_grad),
    "enable_grad": under_enable_grad,
    "convolution": lambda m, y: y * torch.conv1d(y.detach()[:, None], m.w[None, None])[:, 0],
    "data": lambda m, y: y * y.data,
    "written_data": rounded_data,
    "checkpoint": lambda m, y: checkpoint(lambda y: m.norm(m.layer(y)), y, use_reentrant=False),
    "reentrant_checkpoint": lambda m, y: checkpoint(lambda y: m.norm(m.layer(y)), y, use_reentrant=True),
    "buffers_and_constants": counted,
    "sizes_from_data": masked,
    "cond": lambda m, y: torch.cond(y.sum() > 0, lambda y: y.sin(), lambda y: y.cos(), (y,)),
}


def make(middle):
    torch.manual_seed(0)
    parts = {"w": nn.Parameter(torch.tensor([1.3, 2.6, -3.2])), "layer": nn.Linear(3, 3), "norm": nn.BatchNorm1d(3)}
    parts |= {"count": nn.Buffer(torch.ones(())), "table": torch.tensor([1.0, 0.0, 2.0])}
    module = Net(lambda m, x: (middle(m, m.w * x) + 0.25).pow(3).sum(), **parts)
    getattr(middle, "prepare", id)(module)
    return module


@pytest.mark.parametrize("name", MIDDLES)
def test_gradients_are_eagers(name, tmp_path):
    module = make(MIDDLES[name])
    step = export_and_load(tmp_path, module, torch.randn(4, 3), free={"x": [0]}, backward=True)
    parameters = dict(module.named_parameters())
    assert all(parameter.grad is None for parameter in parameters.values())
    for x in (torch.randn(5, 3), torch.randn(6, 3)):
        loss, gradients = step(x, parameters)
        module.zero_grad()
        expected = module(x)
        expected.backward()
        wanted = {name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in parameters.items()}
        torch.testing.assert_close((loss, gradients), (expected, wanted), rtol=1e-4, atol=1e-4)
    for info in step.state:
        torch.testing.assert_close(step.get_state(info.name), module.get_buffer(info.name))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_callers_mode_does_not_matter(mode, tmp_path):
    module, x = make(clipped), torch.ones(1, 3)
    with mode():
        step = export_and_load(tmp_path, module, x, backward=True)
    module(x).backward()
    torch.testing.assert_close(step(x, dict(module.named_parameters()))[1]["w"], module.w.grad)


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_a_checkpoint_keeps_its_dropout_mask(use_reentrant, tmp_path):
    def forward(m, x):
        y = checkpoint(lambda y: nn.functional.dropout(y, 0.5), m.w * x, use_reentrant=use_reentrant)
        m.count += 1
        return y.sum(), y

    module, x = Net(forward, w=nn.Parameter(torch.ones(256)), count=nn.Buffer(torch.zeros(()))), torch.ones(256)
    (_, y), gradients = export_and_load(tmp_path, module, x, backward=True)(x, {"w": module.w})
    assert set(y.tolist()) == {0, 2} and gradients["w"].equal(y)


def test_another_tensor_keeps_its_gradient(tmp_path):
    other = torch.ones(3, requires_grad=True)
    module, x = make(lambda m, y: y * other), torch.ones(3)
    step = export_and_load(tmp_path, module, x, backward=True)
    assert other.grad is None
    module(x).backward()
    torch.testing.assert_close(step(x, dict(module.named_parameters()))[1]["w"], module.w.grad)


def rewound(m, y):
    with torch.random.fork_rng():
        noise = torch.rand_like(y)
    return y * (noise - torch.rand_like(y))


def recomputed(function, reentrant):
    return lambda m, y: torch.dropout(checkpoint(lambda y: function(m, y).sin(), y, use_reentrant=reentrant), 0.5, True)


def listed(m, y):
    return y * m.listed[0]


listed.prepare = lambda m: setattr(m, "listed", [m.w])


def assigned_data(m, y):
    y.data = y.round()
    return y


def branching_hook(m, y):
    y.register_hook(lambda gradient: gradient if gradient.norm() < 1 else gradient / 2)
    return y


@pytest.mark.parametrize(
    "middle, message",
    [
        (hooked(lambda m: m.w.register_post_accumulate_grad_hook(lambda w: None)), "parameter 'w' has a hook"),
        (rewound, "set_rng_state"),
        (recomputed(lambda m, y: m.norm(y), reentrant=False), "updates a buffer"),
        (recomputed(counted, reentrant=True), "updates a buffer"),
        (listed, "parameter 'w' is used through a list"),
        (assigned_data, "assigns to a tensor's .data"),
        (lambda m, y: torch.autograd.grad(m.layer(y).sin().sum(), y, create_graph=True)[0], "cannot trace the module"),
        (branching_hook, "cannot trace the backward pass"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused(middle, message, tmp_path):
    with pytest.raises(fxc.Error, match=message):
        fxc.export(make(middle), torch.ones(2, 3), tmp_path / "model.pt2", backward=True)
    assert not list(tmp_path.iterdir())
