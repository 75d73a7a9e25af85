"""torch.compile(backend="fxc"). Whole networks are in test/differential/backend.py."""

import copy
import logging
from types import SimpleNamespace

import fxc
import pytest
from harness import SIMULATOR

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
        return torch.linalg.svdvals(first) * second.sum()

    x = torch.randn(6, 3)
    torch.testing.assert_close(compiled(torch, function)(x), function(x))
    assert (caplog.text.count("left to eager"), caplog.text.count("compiled a partition")) == (1, 2)
    torch.compiler.reset()
    with pytest.raises(Exception, match=r"aten._linalg_svd.default\) is left to eager PyTorch: 'fxc ops' does not"):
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
    def function(image):
        return torch.nn.functional.interpolate(image, (6, 6), mode="bilinear", antialias=True) + 1

    image = torch.randint(200, (1, 3, 4, 4), dtype=torch.uint8)
    with pytest.warns(UserWarning, match="fxc refused a partition"):
        assert compiled(torch, function)(image).equal(function(image))


def test_modes(torch):
    from fxc._torch.backend import backend

    x = torch.arange(4.0)
    for mode in ("default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"):
        torch.compiler.reset()
        assert torch.compile(lambda x: x * 2 + 1, backend=backend, mode=mode)(x).tolist() == [1, 3, 5, 7]
    with pytest.raises(Exception, match="no mode 'fastest'; it has default, reduce-overhead"):
        torch.compile(lambda x: x - 1, backend=backend, mode="fastest")(x)


@pytest.fixture
def gpu(torch, monkeypatch):
    """PyTorch's fake CUDA tensors make the graph, and the simulator's memory runs it."""
    import cuda_torch
    from fxc import _arrays
    from fxc._torch import partition

    stand_in = cuda_torch.Torch()
    framework = _arrays.Torch(stand_in)
    monkeypatch.setitem(_arrays.KINDS, cuda_torch.Tensor, framework)
    monkeypatch.setattr(_arrays, "_framework", lambda _name: framework)
    monkeypatch.setattr("fxc._stream.sys", SimpleNamespace(modules={"torch": stand_in}))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _device: (8, 0))
    monkeypatch.setattr(partition, "_models", {})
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


def test_a_partition_without_inputs_returns_tensors_on_its_gpu(torch, gpu):
    result = on_gpu(torch, lambda: torch.ops.aten.arange(3, device=torch.device("cuda:0")))()
    assert (result.device.type, result.read(gpu.stream)) == ("cuda", [0, 1, 2])
