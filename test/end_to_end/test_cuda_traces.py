"""Graphs as PyTorch traces them on a GPU, which fake tensors give without one, on the simulator against the CPU's
eager results. test_ops_cuda.py has the same ops without PyTorch."""

import contextlib
import ctypes
import operator

import fxc
import pytest
from harness import SIMULATOR

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]


@pytest.fixture
def torch(monkeypatch):
    """Partitions for a GPU take and give tensors in host memory."""
    import torch
    from fxc._torch import partition
    from fxc._torch.sizes import inverse

    class HostRunner:
        def __init__(self, model, _host, _device, inputs, outputs, draws):
            self.model, self.inputs, self.outputs, self.draws = model, inputs, outputs, draws

        def run(self, arguments):
            count = len(arguments) - len(self.inputs)
            given = [x.permute(o) if o else x for x, o in zip(arguments[count:], self.inputs, strict=True)]
            results = self.model(*arguments[:count], *given, *[torch.randint(2**62, ())] * self.draws)
            results = results if type(results) is tuple else [results]
            return [y.permute(inverse(o)) if o else y for y, o in zip(results, self.outputs, strict=True)]

    ctypes.CDLL(str(SIMULATOR / "libcuda.so.1"))
    monkeypatch.setattr(partition, "Runner", HostRunner)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: (8, 0))
    torch.manual_seed(0)
    return torch


def traced_on_cuda(torch, function, *inputs):
    from torch._dispatch.python import enable_python_dispatcher
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    fake_mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
    with fake_mode, enable_python_dispatcher(), torch.no_grad():
        fakes = [torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device="cuda:0") for x in inputs]
        return make_fx(torch.func.functionalize(function), tracing_mode="fake")(*fakes)


def whole(graph):
    """As one partition, which also gives all that the graph's ops save, since a backward graph would need that."""
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options

    output = graph.graph.output_node()
    parts = graph.graph.find_nodes(op="call_function", target=operator.getitem)
    count = len(output.args[0])
    output.args = ([*output.args[0], *(part for part in parts if hasattr(part.meta.get("val"), "dtype"))],)
    graph.graph.set_codegen(type(graph.graph)()._codegen)
    split = _Splitter(graph, Options(allow_eager=False)).split()
    assert split.code.count("fxc_partition(") == 1
    return lambda *inputs: split(*inputs)[:count]


def assert_near(torch, got, expected, tolerance):
    for ours, theirs in zip(got, expected, strict=True):
        torch.testing.assert_close(ours.float(), theirs.float(), rtol=tolerance, atol=tolerance)


def common_modules(nn):
    frozen = nn.BatchNorm1d(4).eval()
    nn.init.uniform_(frozen.running_mean), nn.init.uniform_(frozen.running_var, 0.5, 2)
    norms = [nn.LayerNorm(6), nn.LayerNorm(6, elementwise_affine=False), nn.RMSNorm(6), nn.GroupNorm(2, 4), frozen]
    norms += [nn.BatchNorm1d(4, track_running_stats=False), nn.InstanceNorm1d(4, affine=True)]
    weighted = [nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)), nn.Conv1d(4, 4, 3, padding=1, groups=2)]
    return nn.ModuleList([*norms, *weighted, nn.LogSigmoid(), nn.LogSoftmax(1), nn.PReLU(4), nn.GELU()])


@pytest.mark.parametrize("dtype, tolerance", [("float32", 1e-4), ("bfloat16", 0.1)])
def test_common_modules_train_in_one_partition(torch, dtype, tolerance):
    from torch.fx.experimental.proxy_tensor import make_fx

    modules = common_modules(torch.nn).to(getattr(torch, dtype))
    modules.forward = lambda x: [module(x) for module in modules]
    state = modules.state_dict(keep_vars=True)

    def step(x, gradient, *tensors):
        results = torch.func.functional_call(modules, dict(zip(state, tensors, strict=True)), x)
        trained = [tensor for tensor in tensors if tensor.requires_grad]
        return [*results, *torch.autograd.grad(results, [x, *trained], [gradient] * len(results))]

    x, gradient = torch.randn(2, 3, 4, 6, dtype=getattr(torch, dtype)).unbind()
    inputs = [x.clone().requires_grad_(), gradient, *state.values()]
    joint = make_fx(step, tracing_mode="fake")(*inputs)  # autograd takes no fake CUDA tensors without CUDA
    for node in joint.graph.nodes:
        if "device" in node.kwargs:
            node.update_kwarg("device", torch.device("cuda:0"))
    joint.recompile()
    run = whole(traced_on_cuda(torch, joint, *inputs))
    assert_near(torch, run(*(each.detach() for each in inputs)), step(*inputs), tolerance)


def attention_step(aten, kernel, causal, p=0.0):
    def flash(q, k, v, _bias, g):
        y, normalizer, *lengths, seed, offset, _ = aten._scaled_dot_product_flash_attention(q, k, v, p, causal)
        backward = aten._scaled_dot_product_flash_attention_backward
        return [y, *backward(g, q, k, v, y, normalizer, *lengths, p, causal, seed, offset)]

    def efficient(q, k, v, bias, g):
        y, *saved = aten._scaled_dot_product_efficient_attention(q, k, v, bias, True, p, causal)
        backward = aten._scaled_dot_product_efficient_attention_backward
        return [y, *backward(g, q, k, v, bias, y, *saved, p, [True] * 4, causal)]

    def cudnn(q, k, v, bias, g):
        y, normalizer, *lengths, seed, offset, _ = aten._scaled_dot_product_cudnn_attention(
            q, k, v, bias, True, p, causal
        )
        backward = aten._scaled_dot_product_cudnn_attention_backward
        return [y, *backward(g, q, k, v, y, normalizer, seed, offset, bias, *lengths, p, causal)]

    def inner_flash(q, k, v, _bias, g):
        g, *operands = (aten.transpose(x, 1, 2) for x in (g, q, k, v))
        shared = (None, None, q.shape[2], k.shape[2], p, causal)
        y, normalizer, seed, offset, _ = aten._flash_attention_forward(*operands, *shared, False)
        gradients = aten._flash_attention_backward(g, *operands, y, normalizer, *shared, seed, offset)
        return [aten.transpose(x, 1, 2) for x in (y, *gradients)]

    def inner_efficient(q, k, v, bias, g):
        g, *operands = (aten.transpose(x, 1, 2) for x in (g, q, k, v))
        forward, backward = aten._efficient_attention_forward, aten._efficient_attention_backward
        y, normalizer, seed, offset, *lengths = forward(*operands, bias, *[None] * 4, p, int(causal), True)
        *of, of_bias = backward(
            g, *operands, bias, y, None, None, *lengths, normalizer, p, seed, offset, int(causal), True
        )
        return [*(aten.transpose(x, 1, 2) for x in (y, *of)), of_bias]

    return {step.__name__: step for step in (flash, efficient, cudnn, inner_flash, inner_efficient)}[kernel]


KERNELS = ["flash", "efficient", "cudnn", "inner_flash", "inner_efficient"]


@pytest.mark.parametrize("kernel", KERNELS)
def test_attention(torch, kernel):
    q, g = (torch.randn(2, 5, 2, 8).half().transpose(1, 2) for _ in range(2))
    k, v, bias = torch.randn(2, 2, 7, 8).half(), torch.randn(2, 2, 7, 8).half(), torch.randn(2, 2, 5, 7).half()
    run = whole(traced_on_cuda(torch, attention_step(torch.ops.aten, kernel, True), q, k, v, bias, g))
    got = run(q, k, v, bias, g)

    leaves = [x.float().requires_grad_() for x in (q, k, v, bias)]
    hidden = torch.full((5, 7), -torch.inf).triu(3 if "flash" in kernel else 1)
    y = torch.nn.functional.scaled_dot_product_attention(*leaves[:3], hidden + leaves[3] * ("flash" not in kernel))
    assert_near(torch, got, [y, *torch.autograd.grad(y, leaves, g.float())][: len(got)], 0.01)
    assert got[0].stride() == q.stride()


@pytest.mark.parametrize("kernel", ["flash", "efficient"])
def test_attention_at_a_free_length(torch, kernel):
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    def operands(length, device):
        return [torch.randn(1, 2, length, width, dtype=torch.half, device=device) for width in (8, 8, 8, length, 8)]

    fake_mode = torch._subclasses.FakeTensorMode(shape_env=ShapeEnv())
    (length,) = fake_mode.from_tensor(torch.empty(37), static_shapes=False).shape
    with fake_mode, torch._dispatch.python.enable_python_dispatcher():
        graph = make_fx(attention_step(torch.ops.aten, kernel, False))(*operands(length, "cuda:0"))
    run = _Splitter(graph, Options(allow_eager=False)).split()
    for length in (5, 37, 64):
        *inputs, gradient = operands(length, "cpu")
        got, leaves = run(*inputs, gradient), [x.float().requires_grad_() for x in inputs]
        y = torch.nn.functional.scaled_dot_product_attention(*leaves[:3], leaves[3] * (kernel != "flash"))
        assert_near(torch, got, [y, *torch.autograd.grad(y, leaves, gradient.float())][: len(got)], 0.02)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("refused", [False, True])
def test_attention_s_backward_drops_what_its_forward_did(torch, monkeypatch, kernel, refused):
    """With the identity for values and gradient, the output is the weights, and the values' gradient is their
    transpose. The two ops stay fxc's when the rest of their partition does not."""
    from fxc._torch import partition
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options

    step = attention_step(torch.ops.aten, kernel, False, 0.5)

    def function(x, *inputs):
        return [*step(*inputs), torch.ops.aten.neg(x)]

    def compile_some(text, *rest):
        if refused and "aten.neg" in text:
            raise fxc.CompileError("no negation today")
        return compile_any(text, *rest)

    compile_any = partition._compile
    monkeypatch.setattr(partition, "_compile", compile_some)

    eye = torch.eye(8).half().expand(1, 2, 8, 8).contiguous()
    inputs = [
        torch.ones(3),
        torch.randn_like(eye),
        torch.randn_like(eye),
        eye,
        eye * 0,
        eye,
    ]
    run = _Splitter(traced_on_cuda(torch, function, *inputs), Options()).split()
    with pytest.warns(UserWarning, match="fxc refused") if refused else contextlib.nullcontext():
        weights, _, _, of_values, *_ = run(*inputs)
    assert 32 < (weights == 0).sum() < 96
    assert_near(torch, [of_values.mT], [weights], 0.002)
    assert not run(*inputs)[0].equal(weights)


def test_what_only_cuda_can_do_costs_no_other_node(torch):
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options

    aten = torch.ops.aten

    def function(packed, ends, h, w):
        y = aten._flash_attention_forward(packed, packed, packed, ends, ends, 2, 2, 0.5, False, False)[0]
        ran = aten._cudnn_rnn(y, [w, w], 2, w, h, None, 1, 8, 0, 1, False, 0.0, True, False, [], None)[0]
        return [aten.neg(ran)]

    packed, h, w = (torch.zeros(shape, dtype=torch.half) for shape in [(4, 1, 8), (1, 1, 8), (8, 8)])
    graph = traced_on_cuda(torch, function, packed, torch.tensor([0, 2, 4], dtype=torch.int32), h, w)
    code = _Splitter(graph, Options()).split().code
    assert "aten._flash_attention_forward" in code and "aten._cudnn_rnn" in code and "aten.neg" not in code


def test_cells_and_wide_products(torch):
    aten = torch.ops.aten

    def function(gates, recalled, state, bias, g, x):
        hidden, memory, saved = aten._thnn_fused_lstm_cell(gates, recalled, state, bias, bias)
        of = aten._thnn_fused_lstm_cell_backward_impl(g, g, state, memory, saved, True)
        batch = aten.unsqueeze(x, 0)
        return [hidden, memory, *of, aten.mm.dtype(x, x, torch.float32), aten.bmm.dtype(batch, batch, torch.float32)]

    inputs = [*map(torch.randn, [(3, 8), (3, 8), (3, 2), (8,), (3, 2)]), torch.randn(4, 4).bfloat16()]
    gates, recalled, state, bias = (each.clone().requires_grad_() for each in inputs[:4])
    new = torch.lstm_cell(gates + recalled, (state, state), torch.eye(8), torch.zeros(8, 2), bias, bias.detach())
    square = inputs[5].float() @ inputs[5].float()
    expected = [*new, *torch.autograd.grad(new, (gates, state, bias), [inputs[4]] * 2), square, square[None]]
    assert_near(torch, whole(traced_on_cuda(torch, function, *inputs))(*inputs), expected, 1e-5)
