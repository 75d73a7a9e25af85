"""A library with several entry points. make_fixtures.py has the models of entries.pt2."""

import json
import re
import shlex
import types
import zipfile

import numpy as np
import pytest
from arrays import load_tensors, safetensors, save_tensors
from harness import FXC, ROOT, RUNTIME, SANITIZED, SIMULATOR, assert_close, execute, fxc, random_tensor
from test_c_api import SANITIZERS, build_client, driver_totals

ARCHIVE = ROOT / "test" / "fixtures" / "pt2" / "entries.pt2"
W = (np.arange(256 * 256, dtype=np.float32).reshape(256, 256) % 13 - 6) / 64
X, Y = random_tensor(3, 256), random_tensor(40, 256)


def build(library, names, *flags, archive=ARCHIVE, **options):
    done = fxc("compile", archive, "-o", library, *(f"--model={name}" for name in names.split()), *flags, **options)
    return done.stderr if options else library


def run_words(library, calls):
    words = []
    for k, (entry, x) in enumerate(calls):
        given = [] if x is None else ["--input", save_tensors(library.with_name(f"in_{k}"), {"x": x})]
        words += ["--entry", entry, *given, "--output", library.with_name(f"out_{k}")]
    return words


def run(library, calls, *flags):
    fxc("run", library, *flags, *run_words(library, calls))
    return [load_tensors(library.with_name(f"out_{k}"))["output_0"] for k in range(len(calls))]


def check(library, calls, expected, *flags):
    for k, (got, wanted) in enumerate(zip(run(library, calls, *flags), expected, strict=True)):
        assert_close(got, np.float32(wanted), atol=1e-3, label=f"call {k}")


def described(library):
    return {each["entry"]: each for each in json.loads(fxc("inspect", library, "--json").stdout)["entries"]}


def deep(x, w=W):
    return np.maximum(np.maximum(x @ w.T, 0) @ w.T, 0) @ w.T


@pytest.fixture(scope="module")
def memory(tmp_path_factory):
    return build(tmp_path_factory.mktemp("memory") / "memory.so", "remember answer forget tied", "--share-state")


@pytest.fixture(scope="module")
def products(tmp_path_factory):
    return build(tmp_path_factory.mktemp("products") / "products.so", "deep renamed", "--weights=external")


def test_a_static_library_has_each_entry_point(tmp_path):
    library = build(tmp_path / "both.a", "deep renamed")
    (tmp_path / "main.c").write_text("""
        #include <stdio.h>
        #include "both.h"
        int main(void) { return puts(fxc_entry_both_renamed(FXC_API_VERSION)->entry_name()) < 0; }
    """)
    flags = ["-lm", "-ldl", "-pthread", *["-fsanitize=address,undefined"] * SANITIZED]
    execute("cc", "main.c", library, *flags, "-o", "main", cwd=tmp_path)
    assert execute(tmp_path / "main").stdout == "renamed\n"


# ---- State ----


@pytest.mark.parametrize("flags", [[], ["--checking"]])
def test_shared_state_is_one_tensor(memory, device, flags):
    known = (Y @ W.T).sum(0)
    calls = [("answer", X), ("remember", Y), ("answer", X), ("tied", X), ("forget", None), ("answer", Y)]
    expected = [0 * X, known.sum(), X @ W.T * known, X * known, 0, 0 * Y]
    check(memory, calls, expected, "--device", device, *flags)


def test_state_is_apart_unless_sharing_is_asked_for(tmp_path, device):
    library, known = tmp_path / "apart.so", (X @ W.T).sum()
    note = build(library, "remember answer forget", status=0)
    assert "note: the model 'answer' will not see what 'remember' writes to 'known'; give --share-state" in note
    calls = [("remember", X), ("answer", X), ("forget", None), ("remember", X)]
    check(library, calls, [known, 0 * X, 0, 2 * known], "--device", device)
    assert build(library, "remember answer forget", "--share-state=0", status=0) == ""


@pytest.mark.parametrize(
    "name, reason",
    [
        ("scalar", "it is f32[256] in the model 'remember', and f32[1] in 'scalar'"),
        ("started", "it starts with other values in the model 'started' than in 'remember'"),
        ("part", "the model 'part' uses part of its memory as 'head'"),
    ],
)
def test_state_that_disagrees_is_refused(tmp_path, name, reason):
    message = build(tmp_path / "m.so", f"remember {name}", "--share-state", status=1)
    assert f"cannot share the state 'known': {reason}" in message
    assert not list(tmp_path.iterdir())


def test_a_name_that_export_made_up_is_not_shared(tmp_path):
    """Both "listed" and "literal" have a lifted_tensor_0, which in the first is also the buffer."""
    library = build(tmp_path / "m.so", "listed literal tied", "--share-state", "--target=cpu")
    check(library, [("listed", X), ("literal", Y), ("tied", Y)], [X[0].sum(), Y, Y * X[0]])
    assert "register the tensor as a buffer" in build(library, "nameless literal", "--share-state", status=1)


def test_entry_points_draw_from_one_stream(tmp_path, device):
    library = build(tmp_path / "m.so", "draw redraw")
    first, second = run(library, [("draw", X), ("redraw", X)], "--device", device)
    assert not np.array_equal(first, second)
    np.testing.assert_array_equal(run(library, [("redraw", X), ("draw", X)], "--device", device), [first, second])


# ---- Weights, memory and kernels ----


def test_equal_weights_are_stored_once_and_others_apart(tmp_path, device):
    library = build(tmp_path / "m.so", "deep renamed other started", "--weights=external")
    assert set(load_tensors(tmp_path / "m.weights")) == {"fxc_common:deep/w", "other/w", "known"}
    calls = [("other", X), ("renamed", X), ("started", Y), ("deep", X)]
    check(library, calls, [2 * X @ W.T, X @ W.T, Y @ W.T, deep(X)], "--device", device)


def test_weights_that_were_equal_can_be_swapped_for_different_ones(products, device):
    swapped = save_tensors(products.with_name("swapped"), {"w": -W, "twin": 3 * W})
    check(products, [("deep", X), ("renamed", X)], [deep(X, -W), 3 * X @ W.T], "--device", device, "--weights", swapped)


def test_an_edit_to_one_of_two_equal_weights_leaves_the_other(products):
    file = products.with_suffix(".weights")
    header = file.read_bytes()[8:].decode("latin-1")
    metadata = json.JSONDecoder().raw_decode(header)[0]["__metadata__"]
    edited = products.with_name("edited")
    edited.write_bytes(safetensors(load_tensors(file) | {"w": -W}, metadata))
    check(products, [("deep", X), ("renamed", X)], [deep(X, -W), X @ W.T], "--device=cpu", "--weights", edited)


def test_the_gpu_holds_equal_weights_once(products, tmp_path):
    def peak(*flags):
        words = ["run", products, "--device=cuda", *flags, *run_words(products, [("deep", X), ("renamed", X)])]
        return driver_totals(tmp_path, FXC, *words)[0]["peak_device_bytes"]

    apart = save_tensors(tmp_path / "apart", {"w": W, "twin": 3 * W})
    assert peak("--weights", apart) - peak() >= W.nbytes


def test_equal_packed_weights_are_made_once(products):
    first, second = (next(v for v in each["variants"] if v["device"] == "cpu") for each in described(products).values())
    assert first["shared_bytes"] == 0
    assert second["shared_bytes"] == second["prepared_bytes"] >= W.nbytes
    assert "of which earlier entry points hold" in fxc("inspect", products).stdout


def test_an_entry_point_survives_anothers_growth_of_the_arena(tmp_path, device):
    library, large = build(tmp_path / "m.so", "deep remember"), random_tensor(1500, 256)
    results = run(library, [("deep", X), ("remember", large), ("deep", X), ("deep", Y)], "--device", device)
    assert_close(np.concatenate([results[0], *results[2:]]), deep(np.concatenate([X, X, Y])), atol=1e-3)


def test_equal_kernels_are_compiled_once(tmp_path):
    def kernels(names):
        return re.findall(r"\.entry (\w+)", fxc("compile", ARCHIVE, *names, "--emit=ptx", "-o-").stdout)

    assert kernels(["--model=swish", "--model=swish-too"]) == kernels(["--model=swish"])
    assert len(set(kernels(["--model=swish", "--model=swish_too"]))) == 2 * len(kernels(["--model=swish"]))


# ---- The command ----


def test_every_model_of_an_archive_is_an_entry_point(tmp_path):
    library = build(tmp_path / "m.so", "", "--target=cpu", archive=ARCHIVE.with_name("several.pt2"))
    assert list(described(library)) == ["stateful", "guarded"]
    assert re.findall("entry point: (.*)", fxc("inspect", library).stdout) == ["stateful", "guarded"]
    assert json.loads(fxc("inspect", library, "--json", "--entry=guarded").stdout) == described(library)["guarded"]


def test_names_that_c_would_confuse_stay_apart(tmp_path):
    library = build(tmp_path / "m.so", "swish-too swish_too swish-too", "--target=cpu")
    swish = X / (1 + np.exp(-X))
    check(library, [("swish-too", X), ("swish_too", X)], [swish, swish + 1])
    assert {"fxc_entry_m", "fxc_entry_m_swish_too", "fxc_entry_m_swish_too_1"} < set(
        execute("nm", "-D", library).stdout.split()
    )
    uses = '#include "m.h"\nFxcEntry *all[FXC_M_SWISH_TOO_1_INPUT_COUNT + 1] = {fxc_entry_m, fxc_entry_m_swish_too_1};'
    execute("cc", "-fsyntax-only", "-Werror", "-xc", "-", input=uses, cwd=tmp_path)


def test_an_unknown_model_is_refused(tmp_path):
    assert "no model 'anser'; it holds 'remember', 'answer', " in build(tmp_path / "m.so", "remember anser", status=1)


def test_a_size_is_for_every_model_or_for_one(tmp_path):
    library = build(tmp_path / "m.so", "deep other forget", "--size=deep/x.0=1", "--size=x.1=256", "--target=cpu")
    assert re.findall(r"x: (.*)", fxc("inspect", library).stdout) == ["f32[1, 256]", "f32[x_0, 256]"]
    assert "--size y.0: there is no such symbol" in build(library, "deep other", "--size=y.0=1", status=1)
    assert "in the model 'other'" in build(library, "forget other", "--size=x.1=3", status=1)


@pytest.mark.parametrize(
    "words, status, message",
    [
        ("-i in -o out", 2, "several entry points; name one with --entry"),
        ("-i in -o out --entry answer", 2, "--entry answer must come before its --input"),
        ("--entry answer --entry tied -i in -o out", 2, "--entry answer must come before its --input"),
        ("--entry answer -i in -o out --entry anser -i in -o out", 1, "no entry point 'anser'; it has 'remember', "),
        ("--entry answer -i in -i in --entry tied -o out -o out", 2, "--entry tied has no --input"),
        ("--entry forget -o out --entry answer -i in -i in -o out", 2, "--entry forget has no --input"),
        ("--entry forget -o out --entry answer -o out", 2, "each --output needs an --input"),
        ("--entry forget -o out --entry answer -i in -o in", 1, "the input"),
    ],
)
def test_a_wrong_list_of_calls_runs_nothing(memory, tmp_path, words, status, message):
    save_tensors(tmp_path / "in", {"x": X})
    assert message in fxc("run", memory, *words.split(), cwd=tmp_path, status=status).stderr
    assert not (tmp_path / "out").exists()


def test_check_and_bench_take_an_entry(products, tmp_path):
    files = ["-i", save_tensors(tmp_path / "in", {"x": X}), "-e", save_tensors(tmp_path / "e", {"output_0": X @ W.T})]
    fxc("check", products, "--atol=1e-3", "--entry=renamed", *files)
    fxc("check", products, "--atol=1e-3", "--entry=deep", *files, status=1)
    bench = ["bench", products, "--device=cpu", "--runs=1", "--trace", tmp_path / "trace"]
    assert "relu" in fxc(*bench, "--entry=deep").stdout and "relu" not in fxc(*bench, "--entry=renamed").stdout
    assert "name one with --entry" in fxc(*bench, status=2).stderr


@pytest.mark.parametrize("words", [["explain"], ["convert", "-om"], ["tune", "-om"], ["minify", "-om"]])
def test_a_command_for_one_model_asks_for_one(tmp_path, words):
    assert "pick one with --model: 'remember', " in fxc(*words, ARCHIVE, cwd=tmp_path, status=1).stderr
    assert "takes one --model" in fxc(*words, ARCHIVE, "--model=deep", "--model=other", cwd=tmp_path, status=2).stderr


def test_ops_and_ir_cover_each_model():
    names = ["--model=deep", "--model=swish"]
    assert re.search(r"model deep:.*relu.*model swish:.*sigmoid", fxc("ops", ARCHIVE, *names).stdout, re.DOTALL)
    assert re.findall("entry point (.*)", fxc("compile", ARCHIVE, *names, "--emit=ir", "-o-").stdout) == [
        "deep",
        "swish",
    ]


def edited_archive(path, edit):
    with zipfile.ZipFile(ARCHIVE) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in source.namelist():
            archive.writestr(*edit(name, source.read(name)))
    return path


def test_a_models_name_stays_text(tmp_path):
    name = '*/ "??/ %s'
    archive = edited_archive(tmp_path / "a.pt2", lambda entry, data: (entry.replace("/other", f"/{name}"), data))
    fxc("compile", archive, "-o", tmp_path / "m.so", "--model=deep", "--model", name, "--target=cpu")
    check(tmp_path / "m.so", [(name, X)], [2 * X @ W.T])
    execute("cc", "-fsyntax-only", "-Werror", "-xc", tmp_path / "m.h")


@pytest.mark.parametrize(
    "kind, source, more, devices",
    [
        ("elementwise", "float halve(float self) { return self / 2; }", "", ["cpu", "cuda"]),
        (
            "external",
            """#include "fxc_op.h"
            int halve(const FxcOpCall *call) {
                for (int k = 0; k < call->inputs->shape[0] * 256; k++)
                    ((float *)call->outputs->data)[k] = ((float *)call->inputs->data)[k] / 2;
                return 0;
            }""",
            ", inputs: {self: 'f32[n, 256]'}, outputs: ['f32[n, 256]']",
            ["cpu"],
        ),
    ],
    ids=["elementwise", "external"],
)
def test_entry_points_share_a_custom_op(tmp_path, kind, source, more, devices):
    archive = edited_archive(
        tmp_path / "a.pt2", lambda entry, data: (entry, data.replace(b"ops.aten.sigmoid.", b"ops.demo.halve."))
    )
    (tmp_path / "halve.c").write_text(source)
    (tmp_path / "ops.yaml").write_text(f"fxc_ops: 1\nops:\n  demo::halve: {{{kind}: halve.c{more}}}\n")
    flags = ["--ops", tmp_path / "ops.yaml", "--target", ",".join(devices)]
    library = build(tmp_path / "m.so", "swish swish_too", *flags, archive=archive)
    for device in devices:
        check(library, [("swish", X), ("swish_too", X)], [X * X / 2, X * X / 2 + 1], "--device", device)


def test_a_stub_has_them_all(tmp_path, device):
    stub = build(tmp_path / "m.c", "remember answer renamed", "--share-state", "--emit=stub")
    command = shlex.split(re.search(r"^//\s+(cc .*)$", stub.read_text(), re.MULTILINE).group(1))
    execute(
        *(RUNTIME if "*" in word else word for word in command), *SANITIZERS, "-O0", "-Wall", "-Werror", cwd=tmp_path
    )
    known = (X @ W.T).sum(0)
    calls = [("remember", X), ("answer", X), ("renamed", X)]
    check(tmp_path / "m.so", calls, [known.sum(), X @ W.T * known, X @ W.T], "--device", device)


# ---- C and Python ----


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("client")
    library = build(folder / "entries.so", "store fetch remember answer", "--share-state")
    return build_client(folder, "entries", library, SIMULATOR / "libcuda.so.1")


@pytest.mark.parametrize("checking", [0, 1])
def test_the_c_api(client, device, checking):
    execute(client, "turns", device, env={"FXC_CHECK": checking})


def test_a_failure_in_queued_work_spoils_only_the_state_that_it_had(client):
    execute(client, "queue", "cuda")


@pytest.mark.loads_library
def test_python(tmp_path):
    import fxc as package

    library = package.compile(
        ARCHIVE, tmp_path / "m.so", target="cpu", cpu="native", entries=["remember", "answer"], share_state=True
    )
    model = package.load(library)
    assert model.entries == ("remember", "answer") and model.describe()["entries"][1] == model["answer"].describe()
    model["remember"](X)
    known = model["answer"].get_state("known")
    assert isinstance(known, np.ndarray)  # as in the latest call, whether or not PyTorch is loaded
    assert_close(known, (X @ W.T).sum(0), atol=1e-3)
    model["remember"].set_state("known", np.ones(256, np.float32))
    assert_close(model["answer"](x=X), X @ W.T, atol=1e-3)
    with pytest.raises(TypeError, match=r"remember\(x\), answer\(x\); pick one"):
        model(X)
    with pytest.raises(KeyError, match="no entry point 'anser'"):
        model["anser"]
    model.reset_state()
    answer = model["answer"]
    del model
    assert not answer(X).any()
    answer.close()
    with pytest.raises(package.Error, match="closed"):
        answer(X)


@pytest.mark.loads_library
@pytest.mark.needs_torch
@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_export_takes_methods_by_name(tmp_path):
    import fxc as package
    import torch

    class Notes(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.project, self.total = torch.nn.Linear(4, 4), torch.nn.Buffer(torch.zeros(4))
            self.calls, self.latest = torch.zeros(()), torch.zeros(())
            self.holder = types.SimpleNamespace(total=self.total)
            self.register_forward_hook(lambda _module, _inputs, result: 2 * result)

        def forward(self, x):
            return self.project(x) + self.holder.total

        def add(self, x, *, scale):
            self.total += self(x).sum(0) * scale
            self.latest = x
            return {"total": self.total.sum() + self.calls.add_(1)}

    module, x = Notes().requires_grad_(False), torch.randn(5, 4)
    modules, examples = {"read": module, "add": module.add}, {"read": x, "add": (x[:2],)}
    options = {"keywords": {"add": {"scale": 2}}, "free": {"add": {"x": [0]}}}
    archive = package.export(modules, examples, tmp_path / "m.pt2", **options)
    model = package.load(package.compile(archive, tmp_path / "m.so", target="cpu", cpu="native", share_state=True))
    assert [[info.name for info in model[name].state] for name in modules] == [["total"], ["total", "calls"]]
    assert type(module.latest) is torch.Tensor
    for _ in range(2):
        torch.testing.assert_close(model["add"](x, scale=2), module.add(x, scale=2))
        torch.testing.assert_close(model["read"](x), module(x))
    with pytest.raises(ValueError, match="free: there is no entry point 'x'"):
        package.export(modules, examples, archive, free={"x": [0]})
    with pytest.raises(ValueError, match="nothing for the entry point 'add'"):
        package.export(modules, {"read": x}, archive)


@pytest.mark.loads_library
@pytest.mark.needs_torch
def test_export_knows_a_tensor_under_every_name(tmp_path):
    import fxc as package
    import torch

    class Inner(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.plain = torch.nn.Parameter(torch.zeros(4), requires_grad=False), torch.zeros(4)
            self.listed, self.head = [self.weight], self.plain[:2]

        def forward(self, x):
            self.weight.add_(x)
            self.plain.sub_(2 * x)
            return self.listed[0] + 1

        def part(self):
            return self.head + 1

    class Outer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = Inner()

        def forward(self):
            return self.inner.listed[0] * self.inner.plain

    def compiled(modules, examples):
        archive = package.export(modules, examples, tmp_path / "m.pt2")
        return package.load(package.compile(archive, tmp_path / "m.so", target="cpu", cpu="native", share_state=True))

    outer, x = Outer(), torch.arange(4.0)
    torch.testing.assert_close(compiled(outer.inner, x)(x), x + 1)
    model = compiled({"write": outer.inner, "read": outer}, {"write": x, "read": ()})
    model["write"](x)
    assert_close(np.asarray(model["read"]()), (-2 * x * x).numpy())
    assert [info.name for info in model["write"].state] == ["weight", "plain"]
    assert_close(np.asarray(model["read"].get_state("inner.plain")), (-2 * x).numpy())
    with pytest.raises(package.Error, match="the model 'part' uses part of its memory as 'head'"):
        compiled({"write": outer.inner, "part": outer.inner.part}, {"write": x, "part": ()})
