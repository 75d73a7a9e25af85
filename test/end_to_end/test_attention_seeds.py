"""torch.compile on attention with dropout, whose backward op must draw the mask that its forward op drew. A kernel on
the CPU, with PyTorch's random numbers, stands in for CUDA's."""

import pytest

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]

KERNEL = "_scaled_dot_product_efficient_attention"


@pytest.fixture
def eager_calls():
    """The stand-in is right for queries of zeros and 32 keys."""
    import torch

    calls = []

    def weights(q, seed, p):
        keep = torch.rand(*q.shape[:3], 32, generator=torch.Generator().manual_seed(int(seed))) >= p
        return keep / (32 * (1 - p))

    def laid_out(x):
        return x.transpose(1, 2).contiguous().transpose(1, 2)

    def forward(q, _k, v, _bias, _saves, p):
        calls.append("forward")
        seed = torch.randint(2**62, ())
        return laid_out(weights(q, seed, p) @ v), torch.zeros(q.shape[:3]), seed, torch.tensor(0)

    def backward(gradient, q, k, _v, _bias, _y, _normalizer, seed, _offset, p, _wanted):
        calls.append("backward")
        return *map(laid_out, (q * 0, k * 0, weights(q, seed, p).mT @ gradient)), None

    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(KERNEL, forward, "CPU")
        library.impl(f"{KERNEL}_backward", backward, "CPU")
        yield calls


@pytest.mark.parametrize("way", ["plain", "checkpointed", "returned"])
def test_one_side_runs_both_ops(eager_calls, way):
    """With the identity for values and gradient, the output is the weights, and the values' gradient is their
    transpose."""
    import torch
    from fxc._torch.backend import backend
    from torch.utils.checkpoint import checkpoint

    aten, eye, q = torch.ops.aten, torch.eye(32)[None, None], torch.zeros(1, 1, 32, 32)

    def attend(v):
        results = getattr(aten, KERNEL)(q, q, v, None, True, 0.5)
        return results if way == "returned" else results[0]

    def checkpointed(v):
        return checkpoint(attend, v, use_reentrant=False)

    v = eye.clone().requires_grad_(way != "returned")
    y = torch.compile(checkpointed if way == "checkpointed" else attend, backend=backend, fullgraph=True)(v)
    if way == "returned":
        y, *saved = y
        of_v = getattr(aten, f"{KERNEL}_backward")(eye, q, q, v, None, y, *saved, 0.5, [True] * 3 + [False])[2]
    else:
        (of_v,) = torch.autograd.grad(y, v, eye)
    assert 400 < y.count_nonzero() < 624
    torch.testing.assert_close(of_v.mT, y)
    assert set(eager_calls) == (set() if way == "plain" else {"forward", "backward"})


def test_a_seed_from_outside_the_graph_is_checked(eager_calls):
    import fxc
    import torch
    from fxc._torch.backend import backend

    aten, q = torch.ops.aten, torch.zeros(1, 1, 32, 32)
    saved = getattr(aten, KERNEL)(q, q, q, None, True, 0.5)

    def backward(*saved):
        return getattr(aten, f"{KERNEL}_backward")(q, q, q, q, None, *saved, 0.5, [True] * 3 + [False])[2]

    with pytest.raises(fxc.InputError, match="not drawn by fxc"):
        torch.compile(backward, backend=backend, fullgraph=True)(*saved)
    assert eager_calls == ["forward"]
