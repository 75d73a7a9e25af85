"""A library from fxc.export treats a strided tensor as the module does, or refuses it."""

import fxc
import pytest

torch = pytest.importorskip("torch")

from python_cases import Net, export_and_load  # noqa: E402

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]

LAYOUTS = {
    "dense": lambda rows=3: torch.arange(rows * 4.0).view(rows, 4),
    "gaps": lambda rows=3: torch.arange(rows * 8.0).view(rows, 8)[:, 1:5],
    "steps": lambda rows=3: torch.arange(rows * 8.0).view(rows, 8)[:, ::2],
    "transposed": lambda rows=3: torch.arange(rows * 4.0).view(4, rows).t(),
    "expanded": lambda rows=3: torch.arange(4.0).expand(rows, 4),
}


def written_after(convert):
    return lambda m, x: convert(x).add_(1)


def seen_in_the_operand(m, x):
    doubled = x * 2
    doubled.contiguous().add_(1)
    return doubled


def assert_like_eager(model, module, make):
    ours, eagers = make(), make()
    torch.testing.assert_close((model(ours), ours), (module(eagers), eagers), check_stride=False)


@pytest.mark.parametrize(
    ("layout", "free"), [("gaps", {}), ("gaps", {"x": [0]}), ("steps", {"x": [0]}), ("expanded", {})]
)
def test_contiguous_copies_a_sliced_example(tmp_path, layout, free):
    module = Net(written_after(lambda x: x.contiguous()))
    model = export_and_load(tmp_path, module, LAYOUTS[layout](), free=free)
    for rows in (3, 5) if free else (3,):
        assert_like_eager(model, module, lambda rows=rows: LAYOUTS[layout](rows))


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(("rows", "free"), [(2, [0, 1]), (1, [1])])
def test_a_sliced_example_leaves_its_sizes_free(tmp_path, rows, free, backward):
    module = Net(lambda m, x: m.table(x.contiguous()).flatten(1).relu_().sum(), table=torch.nn.Embedding(9, 2))
    ids = torch.randint(9, (6, 12))
    model = export_and_load(tmp_path, module, ids[1 : 1 + rows, :4], free={"x": free}, backward=backward)
    for x in (ids[: rows**2], ids[:1, :1], ids[:rows, :7]):
        result = model(x, dict(module.named_parameters()))[0] if backward else model(x)
        torch.testing.assert_close(result, module(x))


def test_a_guard_may_name_the_stride_of_a_dimension_of_size_one(tmp_path):
    module = Net(lambda m, x: torch.cat([x.permute(2, 3, 0, 1)] * 2, 3))
    x = torch.randn(2, 8, 2, 6).permute(2, 0, 3, 1)[:, :1, :, 1:]
    model = export_and_load(tmp_path, module, x, free={"x": [3]})
    for given in (x, torch.randn(2, 1, 6, 9)):
        torch.testing.assert_close(model(given), module(given))


def test_as_strided_counts_from_the_examples_storage(tmp_path):
    module, x = Net(lambda m, x: x.as_strided((2,), (1,), 3) * 1), torch.arange(8.0)[2:]
    assert export_and_load(tmp_path, module, x)(x).tolist() == [3, 4]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "function", [written_after(lambda x: x.contiguous()), written_after(lambda x: x.reshape(-1)), seen_in_the_operand]
)
def test_a_write_that_needs_the_examples_layout_refuses_another(tmp_path, function, backward):
    module = Net(lambda m, x: (function(m, x) * m.w).sum(), w=torch.nn.Parameter(torch.ones(())))
    library = export_and_load(tmp_path, module, LAYOUTS["dense"](), backward=backward)
    model = (lambda x: library(x, {"w": module.w})[0]) if backward else library
    assert_like_eager(model, module, LAYOUTS["dense"])
    with pytest.raises(fxc.InputError, match="how this input lies in memory"):
        model(LAYOUTS["transposed"]())


def test_contiguous_without_a_write_takes_any_layout(tmp_path):
    module = Net(lambda m, x: x.contiguous() * 2)
    model = export_and_load(tmp_path, module, LAYOUTS["dense"]())
    for make in LAYOUTS.values():
        assert_like_eager(model, module, make)
