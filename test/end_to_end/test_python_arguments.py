"""A model from fxc.export binds its arguments as the module does, or refuses the call."""

import fxc
import pytest

torch = pytest.importorskip("torch")

from python_cases import export_and_load  # noqa: E402
from torch import nn  # noqa: E402

pytestmark = [pytest.mark.needs_torch, pytest.mark.loads_library]

X, GAIN, SHIFT = torch.tensor([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])


def call(*arguments, **keywords):
    return arguments, keywords


def affine(self, x, gain=None, shift=None):
    return x * (1 if gain is None else gain) + (0 if shift is None else shift)


def keyword_only(self, x, *, gain, shift=SHIFT, power=1):
    return (x * gain + shift) ** power


def heat(self, x, temperature=1.0, axes=(0,), activation=torch.sin):
    return activation(x / temperature).sum(axes)


def required(self, x, factor, shift):
    return x * factor + shift


def rest(self, x, *terms, **options):
    return (x + sum(terms)) * options.get("gain", 1) / options.get("temperature", 1.0)


def repeated(self, x, count=3):
    return x.repeat(count)


# A forward method; the export's call; calls that must be right; and calls that must be refused.
CASES = {
    "keywords_out_of_order": (
        affine,
        call(X, shift=SHIFT, gain=GAIN),
        [call(X, GAIN, SHIFT), call(X, GAIN, shift=SHIFT)],
        [call(X), call(X, GAIN), call(X, shift=SHIFT)],
    ),
    "skipped": (
        affine,
        call(X, shift=SHIFT),
        [call(X, shift=GAIN), call(X, None, GAIN), call(X, gain=None, shift=GAIN)],
        [call(X, GAIN), call(X, GAIN, SHIFT), call(X, gain=GAIN), call(X)],
    ),
    "keyword_only": (
        keyword_only,
        call(X, power=2, shift=GAIN, gain=GAIN),
        [call(X, gain=SHIFT, shift=GAIN, power=2)],
        [call(X, gain=GAIN, shift=SHIFT), call(X, gain=GAIN, power=2), call(X, GAIN, SHIFT, 2)],
    ),
    "other_than_the_default": (
        heat,
        call(X, 2.0),
        [call(X, 2.0), call(X, temperature=2.0, axes=(0,))],
        [call(X), call(x=X), call(X, 1.0), call(X, 2.0, ()), call(X, 2.0, (0,), torch.cos)],
    ),
    "the_default": (heat, call(X, axes=(0,)), [call(X), call(X, 1.0), call(X, 1.0, (0,))], [call(X, (0,))]),
    "rest": (
        rest,
        call(X, SHIFT, 2.0, temperature=3.0, gain=GAIN),
        [call(X, GAIN, 2.0, gain=SHIFT, temperature=3.0)],
        [call(X, SHIFT, 2.0, gain=GAIN), call(X, SHIFT, gain=GAIN, temperature=3.0), call(X, SHIFT, GAIN)],
    ),
    "options": (rest, call(X, gain=GAIN), [call(X, gain=SHIFT)], [call(X, GAIN), call(X)]),
}


def module_of(forward):
    return type("Module", (nn.Module,), {"forward": forward})()


@pytest.mark.parametrize("name", CASES)
def test_a_call_is_the_modules_or_is_refused(name, tmp_path):
    forward, (example, keywords), right, refused = CASES[name]
    module = module_of(forward)
    model = export_and_load(tmp_path, module, example, keywords=keywords)
    for arguments, keywords in right:
        torch.testing.assert_close(model(*arguments, **keywords), module(*arguments, **keywords))
    for arguments, keywords in refused:
        with pytest.raises((TypeError, fxc.InputError)):
            model(*arguments, **keywords)


def test_flat_inputs_are_in_the_signatures_order(tmp_path):
    model = export_and_load(tmp_path, module_of(keyword_only), X, keywords={"shift": SHIFT, "gain": GAIN})
    assert [info.name for info in model.inputs] == ["x", "gain", "shift"]
    torch.testing.assert_close(model(X, GAIN, SHIFT), X * GAIN + SHIFT)


def test_a_constant_without_a_default_may_be_left_out(tmp_path):
    model = export_and_load(tmp_path, module_of(required), (X, 2.0, SHIFT))
    torch.testing.assert_close([model(X, SHIFT), model(X, shift=SHIFT)], [X * 2 + SHIFT] * 2)


def test_a_free_integer_takes_its_default(tmp_path):
    model = export_and_load(tmp_path, module_of(repeated), (X, 5), dynamic_shapes=(None, torch.export.Dim.DYNAMIC))
    torch.testing.assert_close([model(X), model(X, 4)], [X.repeat(3), X.repeat(4)])


def test_parameters_come_after_the_arguments_that_a_call_passes(tmp_path):
    module = module_of(lambda self, x, gain=None, shift=None: affine(self, x * self.w, gain, shift).sum())
    module.w = nn.Parameter(torch.ones(2))
    step = export_and_load(tmp_path, module, X, keywords={"shift": SHIFT}, backward=True)
    parameters = {"w": module.w}
    results = [step(X, parameters, shift=SHIFT), step(X, None, SHIFT, parameters), step(X, SHIFT, module.w)]
    results.append(step(X, shift=SHIFT, parameters=parameters))
    torch.testing.assert_close(results, [(module(X, shift=SHIFT), {"w": X})] * 4)
    with pytest.raises(fxc.InputError, match="input 'gain': the export fixed it at None, got an array"):
        step(X, GAIN, SHIFT, parameters)
