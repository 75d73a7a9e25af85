"""A library takes a module's state_dict as it is saved, and never runs on stale or ambiguous values."""

import json
import shutil

import numpy as np
import pytest
from arrays import save_tensors
from harness import ROOT, Model, execute, fxc, write_graph

GRAPH = """
    inputs: {x: "f32[2]"}
    weights:
      embed: f32[2]
      head: {type: "f32[2]", data: embed}
      bias: f32[2]
      steps: i64[]
      unused: f32[3]
      table: {type: "f32[2]", persistent: false}
      cache: {type: "f32[2048]", persistent: false}
    nodes:
      - {name: scaled, target: aten.mul, args: [x, head]}
      - {name: shifted, target: aten.add, args: [scaled, bias]}
      - {name: y, target: aten.add, args: [shifted, table]}
      - {target: aten.add_, args: [cache, 1]}
      - {name: total, target: aten.sum, args: [cache]}
    outputs: [y, total]
"""
X = {"x": np.float32([1, 2])}
COMPILED = {"embed": np.float32([1, 1]), "bias": np.float32([0, 0]), "steps": np.int64(0), "unused": np.zeros(3, "f")}
COMPILED |= {"table": np.float32([100, 200]), "cache": np.zeros(2048, "f")}
TUNED = {"embed": np.float32([3, 4]), "head": np.float32([3, 4]), "bias": np.float32([10, 20])}
TUNED |= {"steps": np.int64(7), "unused": np.ones(3, "f")}
ANSWER = [113, 228]
INDEX = "model.safetensors.index.json"


def without(tensors, *names):
    return {name: tensor for name, tensor in tensors.items() if name not in names}


def answer(model, weights):
    (results,) = model.run([X], flags=["--weights", weights])
    assert results["output_1"] == 2048
    return results["output_0"].tolist()


def refusal(model, weights):
    return model._run([X], "cpu", False, ["--weights", weights], 1)[0].stderr


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model.compile(write_graph(tmp_path_factory.mktemp("model"), GRAPH, COMPILED), devices=["cpu"])


@pytest.mark.parametrize("lacking", [(), ("embed",), ("head",), ("steps", "unused")])
def test_a_state_dict_swaps_in(model, tmp_path, lacking):
    assert answer(model, save_tensors(tmp_path / "tuned", without(TUNED, *lacking))) == ANSWER


def test_a_constant_that_the_file_has_is_used(model, tmp_path):
    assert answer(model, save_tensors(tmp_path / "tuned", TUNED | {"table": np.float32([0, 0])})) == [13, 28]


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (without(TUNED, "bias"), "'bias' is missing"),
        (without(TUNED, "embed", "head"), "'embed' is missing"),
        (TUNED | {"head": np.float32([3, 5])}, "it ties 'head' to another weight, 'embed', and the two differ"),
        (TUNED | {"deeper": np.float32([1])}, "it has no weight 'deeper'"),
        (TUNED | {"unused": np.float32([1])}, "'unused' should be f32[3], and is F32[1]"),
    ],
)
def test_what_does_not_fit_is_refused(model, tmp_path, tensors, message):
    assert message in refusal(model, save_tensors(tmp_path / "tuned", tensors))


def test_constants_outlast_convert_and_the_external_file(model, tmp_path):
    fxc("convert", model.source, "-o", tmp_path / "m.graph")
    external = Model.compile(tmp_path / "m.graph", ["--weights=external"], ["cpu"])
    save_tensors(tmp_path / "m.weights", TUNED)
    assert external.run([X])[0]["output_0"].tolist() == ANSWER


def test_a_stub_keeps_constants_too(model, tmp_path):
    fxc(
        "compile",
        model.source,
        "--target=cpu",
        "--cpu=native",
        "--emit=stub",
        "--weights=external",
        "-o",
        tmp_path / "m.c",
    )
    words = np.pad(COMPILED["table"], (0, 14)).view(np.int64)
    assert f"kept_constants[] = {{\n    /* 0 */ {', '.join(map(str, words))},\n}}" in (tmp_path / "m.c").read_text()
    execute("cc", "-fsyntax-only", "-Wall", "-Werror", "m.c", cwd=tmp_path)


def test_a_constant_that_is_tied_to_a_trained_weight_is_not_kept(tmp_path):
    text = GRAPH.replace('"f32[2]", persistent', '"f32[2]", data: unread, persistent')
    text = text.replace("unused: f32[3]", "unread: f32[2]")
    model = Model.compile(write_graph(tmp_path, text, COMPILED | {"unread": np.float32([5, 5])}), devices=["cpu"])
    tuned = without(TUNED, "unused")
    assert "'unread' is missing" in refusal(model, save_tensors(tmp_path / "tuned", tuned))
    assert answer(model, save_tensors(tmp_path / "tuned", tuned | {"unread": np.float32([1, 1])})) == [14, 29]


def test_a_constant_that_is_a_view_of_a_trained_weight_is_not_kept(tmp_path):
    text = GRAPH.replace('"f32[2]", persistent', '"f32[2]", data: unused, offset: 1, persistent')
    model = Model.compile(write_graph(tmp_path, text, COMPILED), devices=["cpu"])
    assert "'table' is missing" in refusal(model, save_tensors(tmp_path / "tuned", TUNED))


def test_external_weights_keep_no_huge_constant(tmp_path):
    count = (4 << 20) + 1
    text = f'weights: {{big: {{type: "f32[{count}]", persistent: false}}}}\n'
    text += "nodes: [{name: y, target: aten.amax, args: [big]}]\noutputs: [y]"
    source = write_graph(tmp_path, text, {"big": np.ones(count, "f")})
    model = Model.compile(source, ["--weights=external"], ["cpu"])
    assert model.library.stat().st_size < count  # a quarter of the constant, and room for a sanitised runtime
    save_tensors(tmp_path / "model.weights", {})
    assert "the constant 'big' is missing, and a library with external weights keeps only 16 MiB" in model.refusal({})


def test_a_quantized_library_refuses_floats(tmp_path):
    text = 'inputs: {x: "f32[1, 256]"}\nweights: {w: "f32[256, 256]", tied: {type: "f32[256, 256]", data: w}}\n'
    text += "nodes: [{name: y, target: aten.linear, args: [x, w]}]\noutputs: [y]"
    weight = np.ones((256, 256), "f")
    model = Model.compile(write_graph(tmp_path, text, {"w": weight}), ["--quantize=int8"], ["cpu"])
    for name in ("w", "tied"):
        message = refusal(model, save_tensors(tmp_path / "tuned", {name: weight}))
        assert f"it has no weight '{name}'; the library was quantized, so it takes no float checkpoint" in message


# ---- Shards ----

SHARDS = {"one": without(TUNED, "head", "bias"), "two": {"head": TUNED["head"], "bias": TUNED["bias"]}}
PLACES = {name: shard for shard, tensors in SHARDS.items() for name in tensors}


def sharded(folder, shards=SHARDS, places=PLACES):
    """With links to the files, as in the Hub's cache."""
    (folder / "snapshot").mkdir()
    (folder / "blob").write_text(json.dumps({"metadata": {"total_size": 44}, "weight_map": places}, indent=2))
    (folder / "snapshot" / INDEX).symlink_to("../blob")
    for name, tensors in shards.items():
        (folder / "snapshot" / name).symlink_to(save_tensors(folder / f"blob_{name}", tensors))
    return folder / "snapshot"


def test_shards_load_by_their_index_or_folder(model, tmp_path):
    folder = sharded(tmp_path)
    assert answer(model, folder) == answer(model, folder / INDEX) == ANSWER
    save_tensors(folder / "model.safetensors", TUNED)
    assert "has both model.safetensors and" in refusal(model, folder)
    (folder / INDEX).unlink()
    assert answer(model, f"{folder}/") == ANSWER


@pytest.mark.parametrize(
    ("shards", "places", "message"),
    [
        (without(SHARDS, "two"), PLACES, "two: cannot read the weights: No such file"),
        (SHARDS | {"two": without(SHARDS["two"], "head")}, PLACES, "two: it lacks 'head', which the index puts there"),
        (SHARDS | {"one": TUNED}, PLACES, "which the index puts in two"),
        (SHARDS, without(PLACES, "head"), "two: it has 'head', which the index does not list"),
        (SHARDS, without(PLACES, "head", "bias"), "'bias' is missing"),
        (SHARDS | {"two": SHARDS["two"] | {"head": np.float32([0, 0])}}, PLACES, "the two differ"),
        (SHARDS, PLACES | {"bias": "../blob_two"}, "puts 'bias' in '../blob_two', which is no file beside it"),
        (SHARDS, PLACES | {"deeper": "two"}, "it has no weight 'deeper'"),
        (SHARDS, [], "the index is not valid JSON at byte"),
    ],
)
def test_shards_that_disagree_are_refused(model, tmp_path, shards, places, message):
    assert message in refusal(model, sharded(tmp_path, shards, places))


def test_a_result_does_not_replace_a_shard(model, tmp_path):
    folder, given = sharded(tmp_path), save_tensors(tmp_path / "in", X)
    done = fxc("run", model.library, "--weights", folder, "-i", given, "--output", folder / "two", status=None)
    assert done.returncode and "the weights" in done.stderr
    assert answer(model, folder) == ANSWER


# ---- Archives ----


def test_an_archive_says_what_is_no_part_of_the_state_dict(tmp_path):
    fxc("convert", shutil.copy(ROOT / "test/fixtures/pt2/in_place.pt2", tmp_path), "-o", tmp_path / "m.graph")
    (line,) = [line for line in (tmp_path / "m.graph").read_text().splitlines() if "persistent: false" in line]
    assert "key: total" in line


@pytest.mark.needs_torch
@pytest.mark.loads_library
def test_state_dicts_of_modules(tmp_path):
    import fxc as package
    import torch

    class Net(torch.nn.Module):
        def __init__(self, is_turned):
            super().__init__()
            self.first, self.second, self.unused = (torch.nn.Linear(4, 4) for _ in range(3))
            self.norm, self.second.weight = torch.nn.BatchNorm1d(4), self.first.weight
            self.register_buffer("table", torch.arange(4.0), persistent=False)
            self.mixer = self.first.weight.detach().t() if is_turned else torch.eye(4)
            self.low, self.high = torch.arange(8.0).chunk(2)

        def other(self, x):
            return self.second(x) + self.table + self.low + torch.tensor([2.0])

        def forward(self, x):
            return self.norm(self.first(x)) @ self.mixer * self.table + self.high + torch.tensor([0.5])

    def swapped(tuned):
        tensors = {name: tensor.numpy() for name, tensor in tuned.state_dict().items() if name != "first.weight"}
        library = package.compile(tmp_path / "m.pt2", tmp_path / "m.so", target="cpu", cpu="native")
        return package.load(library, weights=save_tensors(tmp_path / "tuned", tensors))

    x, module, tuned = torch.randn(2, 4), Net(False).eval(), Net(False).eval()
    package.export({"all": module, "other": module.other}, {"all": x, "other": x}, tmp_path / "m.pt2")
    model = swapped(tuned)
    torch.testing.assert_close((model["all"](x), model["other"](x)), (tuned(x), tuned.other(x)))

    torch.export.save(torch.export.export(Net(True).eval(), (x,)), tmp_path / "m.pt2")
    with pytest.raises(package.LoadError, match="'mixer' is missing"):
        swapped(Net(True))

    fresh = Net(False).eval()
    fresh.high = fresh.norm.weight.detach()  # all ones
    torch.export.save(torch.export.export(fresh, (x,)), tmp_path / "m.pt2")
    with pytest.raises(package.LoadError, match="'high' is missing"):
        swapped(tuned)


@pytest.mark.needs_torch
@pytest.mark.loads_library
@pytest.mark.parametrize(
    ("held", "missing"),
    [("listed", "lifted_tensor_0"), ("row", "lifted_tensor_0"), ("codes", "turned"), ("literal", None), ("ids", None)],
)
def test_a_view_is_never_stale_however_it_is_held(tmp_path, held, missing):
    import fxc as package
    import torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w, self.bias = torch.nn.Parameter(torch.randn(2, 2)), torch.nn.Parameter(torch.zeros(2))
            self.register_buffer("codes", torch.tensor([[1, 2], [3, 4]], dtype=torch.int8))
            self.turned, self.ids, listed, row = self.codes.t(), torch.zeros(1).long(), [self.w], self.w.detach()[1]
            self.term = {
                "listed": lambda: listed[0],
                "row": lambda: row,
                "codes": lambda: self.turned,
                "literal": lambda: torch.tensor([0.0, 0.0]),  # these two have the bytes of the bias
                "ids": lambda: self.ids,
            }[held]

        def forward(self, x):
            return x @ self.w + self.bias + self.term()

    x, module = torch.randn(2, 2), Net().requires_grad_(False)
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "m.pt2")
    library = package.compile(tmp_path / "m.pt2", tmp_path / "m.so", target="cpu", cpu="native")
    tuned = save_tensors(tmp_path / "tuned", {k: tensor.add_(1).numpy() for k, tensor in module.state_dict().items()})
    if missing:
        with pytest.raises(package.LoadError, match=f"'{missing}' is missing"):
            package.load(library, weights=tuned)
    else:
        torch.testing.assert_close(package.load(library, weights=tuned)(x), module(x))
