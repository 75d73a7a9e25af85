"""fxc.export, fxc.compile and nested calls."""

import json
from collections import namedtuple

import fxc
import harness
import numpy as np
import pytest
from harness import write_graph

pytestmark = pytest.mark.loads_library

CALL = {
    "fxc_python_call": 1,
    "arguments": [["pair", ["dict", [["a", ["tensor", 0]], ["b", ["list", [["tensor", 1]]]]]]], ["k", ["constant", 2]]],
    "result": ["dict", [["sum", ["tensor", 0]], ["rest", ["tuple", [["constant", None], ["integer", 1]]]]]],
}
NESTED = f"""
    python_call: '{json.dumps(CALL)}'
    inputs:
      a: f32[n]
      b: f32[n]
    nodes:
      - {{name: sum, target: aten.add, args: [a, b]}}
    outputs: [sum, null, n]
"""
A, B = np.float32([1, 2, 3]), np.float32([10, 20, 30])


def build(source, **options):
    return fxc.compile(source, source.with_suffix(".so"), target="cpu", cpu="native", **options)


@pytest.fixture(scope="module")
def nested(tmp_path_factory):
    source = write_graph(tmp_path_factory.mktemp("nested"), NESTED)
    harness.fxc("convert", source, "-o", source.with_name("converted.graph"))
    return build(source.with_name("converted.graph"), sizes={"n": (1, 3, 4)})


def test_nested_and_flat_arguments_give_a_nested_result(nested):
    model, pair = fxc.load(nested), {"b": [B], "a": A}
    for result in (model(pair), model(pair, 2), model(k=2, pair=pair), model(A, B)):
        assert (result["sum"].tolist(), result["rest"]) == ([11, 22, 33], (None, 3))
    assert [each.tolist() for each in fxc.load(nested, flat=True)(A, B)] == [[11, 22, 33], 3]


@pytest.mark.parametrize(
    "arguments, exception, message",
    [
        (({"a": A},), TypeError, r"input 'pair': expected the keys \['a', 'b'\], got the keys \['a'\]"),
        (({"a": A, "b": [B, B]},), TypeError, "input 'pair.b': expected a list of 1 items, got 2 items"),
        (({"a": A, "b": [B]}, 3), fxc.InputError, "input 'k': the export fixed it at 2, got 3"),
        ((), TypeError, "missing: pair"),
        ((np.tile(A, 2), np.tile(B, 2)), fxc.InputError, "expected at most 4, got 6"),
    ],
)
def test_wrong_nesting_is_named(nested, arguments, exception, message):
    with pytest.raises(exception, match=message):
        fxc.load(nested)(*arguments)


def test_compile_raises_the_compilers_message(tmp_path):
    with pytest.raises(fxc.CompileError, match="aten.no_such_op"):
        build(write_graph(tmp_path, NESTED.replace("aten.add", "aten.no_such_op")))
    with pytest.raises(fxc.CompileError, match="--no-such-flag"):
        build(write_graph(tmp_path, NESTED), flags=["--no-such-flag"])


@pytest.mark.needs_torch
def test_export_keeps_the_modules_own_call(tmp_path):
    import torch

    record = namedtuple("Record", "low high")
    torch.utils._pytree._register_namedtuple(record, serialized_type_name="test.Record")

    class Module(torch.nn.Module):
        def forward(self, batch, scale, *, Shift):
            x = (batch["x"] - batch["pair"][0]) * scale + batch["pair"][1] + Shift
            return {"x": [x], "none": None, "limits": record(x.amin(0), x.amax(0)), "rows": x.shape[0], "seven": 7}

    same, path = torch.randn(4, 3), tmp_path / "model.pt2"
    example = ({"x": same, "pair": (same, torch.randn(3))}, 0.5)
    with pytest.raises(ValueError, match="no input 'y'; the tensors are batch.x, batch.pair.0, batch.pair.1, Shift"):
        fxc.export(Module(), example, path, keywords={"Shift": same}, free={"y": [0]})
    free = {"batch.x": [0], "batch.pair.0": [0], "Shift": [-2]}
    model = fxc.load(build(fxc.export(Module(), example, path, keywords={"Shift": same}, free=free)))
    for rows in (1, 6):
        batch, shift = {"x": torch.randn(rows, 3), "pair": (torch.randn(rows, 3), torch.randn(3))}, torch.randn(rows, 3)
        result = model(batch, 0.5, Shift=shift)
        torch.testing.assert_close(result, Module()(batch, 0.5, Shift=shift))
        assert result["limits"]._fields == ("low", "high")


@pytest.mark.needs_torch
def test_export_of_the_joint_graph(tmp_path):
    import torch
    from torch import nn

    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 4))
            self.layers[3].weight = self.layers[0].weight
            self.layers[4].requires_grad_(False)
            self.unused = nn.Parameter(torch.ones(2))

        def forward(self, x, t):  # t is also the name of an op in the graph
            logits = self.layers(x if x.shape[0] < 50 else -x)
            return nn.functional.cross_entropy(logits, t), logits

    def batch(rows):
        return torch.randn(rows, 4), torch.randint(4, (rows,))

    torch.manual_seed(0)
    module = Module()
    path = fxc.export(module, batch(4), tmp_path / "joint.pt2", free={"x": [0], "t": [0]}, backward=True)
    model = fxc.load(build(path))
    parameters = {name: tensor for name, tensor in module.named_parameters() if tensor.requires_grad}
    for inputs in (batch(9), batch(5)):
        result, gradients = model(*inputs, parameters)
        expected = module(*inputs)
        wanted = torch.autograd.grad(expected[0], list(parameters.values()), materialize_grads=True)
        torch.testing.assert_close((result, gradients), (expected, dict(zip(parameters, wanted, strict=True))))
        for name, gradient in gradients.items():
            parameters[name].data -= 0.1 * gradient
    torch.testing.assert_close(model.get_state("layers.1.running_var"), module.layers[1].running_var)
    with pytest.raises(fxc.InputError, match="49"):
        model(*batch(60), parameters)
    with pytest.raises(ValueError, match="first result must be a 0-d loss"):
        fxc.export(module.layers, torch.randn(3, 4), path, backward=True)


@pytest.mark.needs_torch
def test_a_lazy_conjugate_is_not_saved_as_its_memory(tmp_path):
    import torch

    layer = torch.nn.Linear(2, 2, bias=False, dtype=torch.complex64)
    layer.weight = torch.nn.Parameter(layer.weight.detach().conj())
    with pytest.raises(ValueError, match="'weight' is a lazy conjugate"):
        fxc.export(layer, torch.ones(2, dtype=torch.complex64), tmp_path / "model.pt2")
