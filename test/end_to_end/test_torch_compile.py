"""torch.compile(backend="fxc"). Whole networks are in test/differential/backend.py."""

import copy
import logging
import re
from types import SimpleNamespace

import fxc
import graphs
import pytest
from harness import SIMULATOR, write_graph

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]


@pytest.fixture
def torch(caplog):
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)
    caplog.set_level(logging.INFO, "fxc")
    return torch


def compiled(torch, function, dynamic=False, **options):
    from fxc._torch.backend import backend

    return torch.compile(function, backend=backend, dynamic=dynamic, fullgraph=True, options=options)


def test_training_at_any_batch_compiles_each_direction_once(torch, caplog):
    nn = torch.nn
    theirs = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.GELU(), nn.Linear(6, 2))
    ours = copy.deepcopy(theirs)
    run = compiled(torch, ours, dynamic=True, allow_eager=False)
    for rows in (7, 9, 16):
        x = torch.randn(rows, 5)
        for forward in (theirs, run):
            forward(x).square().mean().backward()
        torch.testing.assert_close([p.grad for p in ours.parameters()], [p.grad for p in theirs.parameters()])
        torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    assert caplog.text.count("compiled a partition") == 2


def test_unsupported_nodes_run_in_eager_between_partitions(torch, caplog):
    def function(x):
        first, second = (x.sin() + 1).chunk(2)
        return torch.ormqr(first, first[0], first) * second.sum()

    x = torch.randn(6, 3)
    torch.testing.assert_close(compiled(torch, function)(x), function(x))
    assert (caplog.text.count("left to eager"), caplog.text.count("compiled a partition")) == (1, 2)
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"aten.ormqr.default\) is left to eager PyTorch: 'fxc ops' does not"):
        compiled(torch, function, allow_eager=False)(x)


def test_strides_aliases_and_writes_are_eagers(torch):
    def function(x, counter):
        counter.add_(1)
        y = x * 2
        return y, y[1], x.t().view(-1) + counter, y.as_strided((2, 2), (1, 3), 1) + 1

    x, counters = torch.randn(4, 3).t(), (torch.zeros(()), torch.zeros(()))
    results = compiled(torch, function)(x, counters[0])
    torch.testing.assert_close(results, function(x, counters[1]), check_stride=True)
    assert results[0][1].data_ptr() == results[1].data_ptr()
    assert counters[0] == 1


def test_sizes_that_depend_on_data(torch):
    def function(x):
        return x[x > 0].exp().cumsum(0)

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        run = compiled(torch, function)
        for x in (torch.randn(9), -torch.ones(9), torch.ones(9)):
            torch.testing.assert_close(run(x), function(x))


def test_numbers_made_from_free_sizes(torch, caplog):
    def function(x, count):
        doubled = torch.cat([x, x])
        return doubled * count / (x.shape[0] / 2) ** 0.5, doubled.shape[0] / 4

    run = compiled(torch, function, dynamic=True, allow_eager=False)
    for arguments in ((torch.randn(4), 3), (torch.randn(7), 9)):
        torch.testing.assert_close(run(*arguments), function(*arguments))
    assert caplog.text.count("compiled a partition") == 1


def test_manual_seed_decides_dropout(torch):
    run, x = compiled(torch, torch.nn.Dropout(0.5), allow_eager=False), torch.ones(256, requires_grad=True)
    torch.manual_seed(1)
    first, second = run(x), run(x)
    torch.manual_seed(1)
    assert run(x).equal(first) and not second.equal(first)
    assert torch.autograd.grad(second.sum(), x)[0].equal(second)


def test_a_refused_partition_runs_in_eager_with_a_warning(torch):
    def function(x):
        return x.t().sin() + 1

    x = torch.randn(3, 4)
    with pytest.warns(UserWarning, match="fxc refused a partition"):
        assert compiled(torch, function, flags=["--cpu=no-such-level"])(x).equal(function(x))


def test_partitions_share_threads_and_temporaries(torch):
    from fxc._torch.workspace import host_with

    def function(x):
        for _ in range(2):
            x = torch.linalg.eigvalsh(((x @ x).tanh() @ x).softmax(0)).diag()
        return x

    host, x = host_with(torch.get_num_threads()), torch.randn(48, 48) / 4
    torch.testing.assert_close(compiled(torch, function)(x), function(x))
    assert len(host.idle) == 1 and host.pool._handles


def test_a_partition_follows_strides_that_were_not_traced(torch):
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.randn(3, 4)
    run = _Splitter(make_fx(lambda x: x.exp(), tracing_mode="fake")(x.t()), Options(allow_eager=False)).split()
    for given in (x.t(), x.t().contiguous(), torch.randn(4, 6)[:, ::2], x.t()):
        torch.testing.assert_close(run(given), given.exp())
    with pytest.raises(fxc.InputError, match="f64"):
        run(x.t().double())


def test_a_call_repeats_no_planning_and_makes_no_needless_view(torch, monkeypatch):
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options
    from fxc._torch.runner import Runner
    from torch.fx.experimental.proxy_tensor import make_fx

    def function(x, y):
        return (x @ y).t().unsqueeze(0)

    x, plans, plan = torch.randn(3, 3), [], Runner._plan
    monkeypatch.setattr(Runner, "_plan", lambda *arguments: plans.append(1) or plan(*arguments))
    run = _Splitter(make_fx(function, tracing_mode="fake")(x, x + 1), Options(allow_eager=False)).split()
    for y in (x, x, x + 1):
        torch.testing.assert_close(run(x, y), function(x, y))
    assert run(x, x).stride()[1:] == (1, 3)
    assert len(plans) == 1 and "aten" not in run.code


def test_the_backward_graph_frees_what_was_saved_as_it_goes(torch):
    import weakref

    from fxc._torch.backend import _boxed

    graph = torch.fx.Graph()
    doubled = graph.call_function(torch.mul, (graph.placeholder("saved"), 2))
    graph.output(graph.call_function(is_gone, (graph.placeholder("reference"), doubled)))
    inputs = [torch.ones(3)]
    inputs.append(weakref.ref(inputs[0]))
    assert _boxed(torch.fx.GraphModule({}, graph))(inputs)


def is_gone(reference, _after):
    return reference() is None


@pytest.mark.parametrize(
    "capability, arch", [((8, 0), 80), ((9, 0), 90), ((10, 3), 100), ((11, 0), 100), ((12, 1), 120)]
)
def test_the_newest_architecture_that_a_card_runs(torch, monkeypatch, capability, arch):
    from fxc._torch import partition

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: capability)
    assert partition._target_flags(torch.device("cuda", 0)) == ["--target=cuda", f"--arch=sm_{arch}"]


def test_every_plain_architecture_can_be_chosen(torch, tmp_path):
    from fxc._torch import partition

    source = write_graph(tmp_path, graphs.graph({"x": "f32[2]"}, "neg x"))
    with pytest.raises(fxc.CompileError) as refusal:
        fxc.compile(source, tmp_path / "model.so", flags=["--target=cuda", "--arch=sm_1"])
    assert tuple(map(int, re.findall(r"sm_(\d\d+)\b", str(refusal.value)))) == partition.ARCHITECTURES


def test_modes(torch):
    from fxc._torch.backend import backend

    x = torch.arange(4.0)
    for mode in ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"):
        torch.compiler.reset()
        assert torch.compile(lambda x: x * 2 + 1, backend=backend, mode=mode)(x).tolist() == [1, 3, 5, 7]
    with pytest.raises(Exception, match="no mode 'fastest'; it has default, reduce-overhead"):
        torch.compile(lambda x: x - 1, backend=backend, mode="fastest")(x)


def shapes(tensors):
    return [tensor.shape for tensor in tensors]


@pytest.fixture
def gpu(torch, monkeypatch):
    """PyTorch's fake CUDA tensors make the graph, and the simulator's memory runs it."""
    import cuda_torch
    from fxc import _arrays
    from fxc._torch import partition, runner

    stand_in = cuda_torch.Torch()
    framework = _arrays.Torch(stand_in)
    monkeypatch.setitem(_arrays.KINDS, cuda_torch.Tensor, framework)
    monkeypatch.setattr(_arrays, "_framework", lambda _name: framework)
    monkeypatch.setattr("fxc._stream.sys", SimpleNamespace(modules={"torch": stand_in}))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: (8, 0))
    monkeypatch.setattr(partition, "_models", {})
    monkeypatch.setattr(runner, "_matcher", lambda planned: lambda *given: shapes(given) == shapes(planned))
    yield stand_in
    for model in partition._models.values():  # while their stream lives
        model.close()
    stand_in.close()


def on_gpu(torch, function, *types, **options):
    from fxc._torch.backend import _Splitter
    from fxc._torch.partition import Options
    from torch.fx.experimental.proxy_tensor import make_fx

    with torch._subclasses.FakeTensorMode():
        graph = make_fx(function)(*(torch.empty(3, dtype=dtype, device="cuda:0") for dtype in types))
    return _Splitter(graph, Options(allow_eager=False, **options)).split()


def test_a_bad_index_on_a_gpu_is_reported(torch, gpu):
    run = on_gpu(torch, lambda x, index: torch.index_select(x, 0, index), torch.float32, torch.int64)
    x = gpu.tensor([1, 2, 3])
    with pytest.raises(fxc.InputError, match="out of range"):
        run(x, gpu.tensor([0, 3, 1], "int64"))
    assert run(x, gpu.tensor([2, 2, 0], "int64")).read(gpu.stream) == [3, 3, 1]


def test_autotune_compiles_with_what_it_measured(torch, gpu, monkeypatch):
    from fxc._torch import partition

    flags, compile_file = [], fxc.compile
    monkeypatch.setenv("LD_LIBRARY_PATH", str(SIMULATOR))
    monkeypatch.setattr(
        partition.fxc, "compile", lambda *paths, **how: flags.extend(how["flags"]) or compile_file(*paths, **how)
    )
    run = on_gpu(torch, lambda x: torch.ops.aten.mul(x, 2), torch.float32, autotune=True)
    assert run(gpu.tensor([1, 2, 3])).read(gpu.stream) == [2, 4, 6]
    assert any(flag.startswith("--tuning=") for flag in flags)


def test_a_partition_without_checks_does_not_wait(torch, gpu):
    run = on_gpu(torch, lambda x: torch.ops.aten.mul(x, 2), torch.float32)
    run(gpu.tensor([0, 0, 0]))
    x = gpu.later([1, 2, 3], gpu.stream)
    result = run(x)
    assert (x.read(gpu.other), result.read(gpu.stream)) == ([0, 0, 0], [2, 4, 6])


def test_dropout_on_a_gpu_does_not_wait_and_can_be_captured(torch, gpu, monkeypatch):
    from fxc._torch import runner

    def function(x):
        kept = torch.ops.aten.native_dropout(torch.ops.aten.repeat(x, [64]), 0.5, True)[0]
        return torch.ops.aten.cumsum(kept, 0)

    position, run = gpu.tensor(1, "int64"), on_gpu(torch, function, torch.float32)
    monkeypatch.setattr(runner, "_fresh_position", lambda _device: position)
    first = run(gpu.tensor([1, 1, 1])).read(gpu.stream)
    assert {b - a for a, b in zip(first, first[1:], strict=False)} == {0, 2}
    x = gpu.later([1, 1, 1], gpu.stream)
    result = run(x)
    assert (x.read(gpu.other), result.read(gpu.stream)) == ([0, 0, 0], first)

    gpu.cache += [gpu.tensor([0] * 4096), gpu.tensor([0] * 192)]  # for a workspace, and for the result
    with gpu.capture() as replay:
        result = run(x)
    gpu.cache.clear()
    position.copy_later(gpu.tensor(1 << 40, "int64"), gpu.stream)
    replay()
    assert first != result.read(gpu.stream) == run(x).read(gpu.stream)


def test_a_partition_without_inputs_returns_tensors_on_its_gpu(torch, gpu):
    result = on_gpu(torch, lambda: torch.ops.aten.arange(3, device=torch.device("cuda:0")))()
    assert (result.device.type, result.read(gpu.stream)) == ("cuda", [0, 1, 2])
