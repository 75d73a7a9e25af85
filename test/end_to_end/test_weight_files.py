"""A library takes only weights that are meant for it, and a file that fxc writes holds only the weights' elements."""

import numpy as np
import pytest
from arrays import load_tensors, save_tensors
from harness import Model, fxc, write_graph

GRAPH = 'inputs: {x: "f32[n]"}\nweights: {w: "f32[1]"}\nnodes: [{name: y, target: OP, args: [x, w]}]\noutputs: [y]\n'
X = np.float32([10])


@pytest.fixture
def build(tmp_path):
    def library(name, w, op="aten.mul", flags=(), status=0):
        source = write_graph(tmp_path / "source", GRAPH.replace("OP", op), {"w": np.float32([w])})
        (tmp_path / name).parent.mkdir(exist_ok=True)
        done = fxc(
            "compile", source, "-o", tmp_path / name, "--target=cpu", "--weights=external", *flags, status=status
        )
        return done.stderr if status else tmp_path / name

    return library


def answer(library, *flags):
    return Model(None, library, ("cpu",)).run([{"x": X}], flags=flags)[0]["output_0"].item()


def refusal(library):
    return Model(None, library, ("cpu",)).refusal({"x": X})


def test_each_output_has_its_own_weights(build):
    names = ["libm.so", "libm.so.1", "libm.so.2", "libm.bin"]
    assert [answer(library) for library in [build(name, k) for k, name in enumerate(names)]] == [0, 10, 20, 30]


@pytest.mark.parametrize(("name", "flags"), [("m", []), ("m.c", ["--emit=stub"])])
def test_an_output_does_not_replace_the_weights_of_another(build, name, flags):
    library = build("m.so", 2)
    assert "these are the weights of m.so" in build(name, 3, flags=flags, status=1)
    assert answer(library) == 20
    build(name, 2, flags=flags)


def test_the_weights_of_a_library_that_now_embeds_them_are_replaced(tmp_path, build):
    build("m.so", 2)
    library = build("m.so", 2, flags=["--weights=embed"])
    assert (answer(build("m", 3)), answer(library)) == (30, 20)


def test_a_renamed_library_passes_over_another_graphs_weights(tmp_path, build):
    renamed = build("a.so", 2).replace(build("b.so", 3, "aten.add"))
    assert answer(renamed) == 20
    (tmp_path / "a.weights").unlink()
    assert "b.weights: these weights do not belong to this model: they were written for another graph" in refusal(
        renamed
    )
    assert answer(renamed, "--weights", tmp_path / "b.weights") == 30


def test_a_moved_library_refuses_another_graphs_weights(build):
    assert "another graph" in refusal(build("a/m.so", 2).replace(build("b/m.so", 3, "aten.add")))


def test_an_ops_body_belongs_to_the_graph(tmp_path, build):
    def with_body(name, op):
        text = f'inputs: {{a: "f32[n]", b: "f32[1]"}}\nnodes: [{{name: y, target: {op}, args: [a, b]}}]\noutputs: [y]'
        return build(name, 2, "demo.f", ["--op", f"demo::f={write_graph(tmp_path / op, text)}"])

    assert "another graph" in refusal(with_body("a/m.so", "aten.add").replace(with_body("b/m.so", "aten.mul")))


@pytest.mark.parametrize(("key", "record"), [("default_dtype: f64", ""), ("", ", type: 'bf16[1, 1]'")])
def test_the_types_belong_to_the_graph(tmp_path, key, record):
    def library(name, key="", record=", type: 'f32[1, 1]'"):
        text = f"""
            {key}
            inputs: {{x: "f32[1]"}}
            weights: {{w: "f32[1, 1]"}}
            nodes:
              - {{name: square, target: aten.mm, args: [w, w]{record}}}
              - {{name: y, target: aten.mul, args: [x, square]}}
            outputs: [y]
        """
        source = write_graph(tmp_path / name, text, {"w": np.float32([[2]])})
        fxc("compile", source, "-o", source.with_name("m.so"), "--target=cpu", "--weights=external")
        return source.with_name("m.so")

    other = library("b", key, record) if record else library("b", key)
    assert "another graph" in refusal(library("a").replace(other))


def test_a_renamed_library_refuses_another_builds_weights(tmp_path, build):
    old = build("m.so", 2).rename(tmp_path / "old.so")
    new = build("m.so", 3)
    assert "m.weights: these weights do not belong" in refusal(old)
    build("other.so", 4)
    renamed = new.replace(tmp_path / "other.so")
    assert answer(renamed) == 30
    (tmp_path / "m.weights").unlink()
    assert "other.weights: these weights do not belong" in refusal(renamed)


def test_a_renamed_library_prefers_its_own_weights_to_a_checkpoint(tmp_path, build):
    save_tensors(tmp_path / "b.weights", {"w": np.float32([7])})
    assert answer(build("a.so", 2).rename(tmp_path / "b.so")) == 20


def test_weights_are_swapped_also_behind_a_link_or_a_new_name(tmp_path, build):
    library = build("libm.so.1", 2)
    (tmp_path / "libm.so").symlink_to(library.name)
    build("tuned/libm.so.1", 3, flags=["--size", "n=1"])
    (tmp_path / "tuned" / "libm.so.1.weights").replace(tmp_path / "libm.so.1.weights")
    assert answer(library) == answer(tmp_path / "libm.so") == 30
    save_tensors(tmp_path / "renamed.weights", {"w": np.float32([5])})
    assert answer(library.rename(tmp_path / "renamed.so")) == 50


# ---- fxc convert ----

STORED = np.arange(1, 25, dtype=np.float32)
VIEWS = {  # shape, strides and offset
    "column": ([4], [6], 1),
    "tied": ([4], [6], 1),
    "corner": ([2, 2], [1, 6], 3),
    "repeated": ([3, 2], [0, 7], 14),
    "windows": ([2, 2], [1, 1], 15),
}


def convert(folder, weights, rest, stored):
    text = "weights:\n" + "".join(f"  {name}: {entry}\n" for name, entry in weights.items()) + rest
    fxc("convert", write_graph(folder, text, {"all": stored}), "-o", folder / "converted.graph")
    return folder / "converted.graph", load_tensors(folder / "converted.graph.safetensors")


def test_convert_keeps_only_the_elements_of_views(tmp_path):
    weights = {
        name: f'{{type: "f32{shape}", data: all, strides: {strides}, offset: {offset}}}'
        for name, (shape, strides, offset) in VIEWS.items()
    }
    expected = [
        np.lib.stride_tricks.as_strided(STORED[offset:], shape, [4 * stride for stride in strides])
        for shape, strides, offset in VIEWS.values()
    ]
    graph, stored = convert(tmp_path, weights, f"outputs: [{', '.join(VIEWS)}]\n", STORED)
    (values,) = stored.values()
    assert set(values) == {0, *np.concatenate([view.ravel() for view in expected])}
    assert "strides: [1, 6]" in graph.read_text()
    Model.compile(graph, devices=["cpu"]).check([{}], [expected])


def test_strided_state_stays_tied_through_convert(tmp_path):
    weights = dict.fromkeys("ab", '{type: "f32[3]", data: all, strides: [2]}')
    graph, _ = convert(tmp_path, weights, "nodes: [{target: aten.add_, args: [a, 1]}]\noutputs: [b]\n", STORED)
    Model.compile(graph, devices=["cpu"]).check([{}, {}], [STORED[:6:2] + 1, STORED[:6:2] + 2])


@pytest.mark.parametrize("strides", [[0, 1], [1, 1]])
def test_state_whose_elements_share_memory_is_refused(tmp_path, strides):
    weights = {"a": f'{{type: "f32[2, 2]", data: all, strides: {strides}}}'}
    nodes = "nodes: [{name: row, target: aten.select, args: [a, 0, 0]}, {target: aten.add_, args: [row, 1]}]\n"
    graph, _ = convert(tmp_path, weights, nodes + "outputs: [a]\n", STORED)
    assert "writes 'a', whose elements share memory" in fxc("compile", graph, "--emit=ir", "-o-", status=1).stderr


def test_weights_of_two_types_still_share_their_bytes(tmp_path):
    weights = {
        "a": '{type: "i16[2]", data: all, offset: 1, strides: [2]}',
        "b": '{type: "f32[2]", data: all, offset: 1}',
    }
    stored = np.arange(1, 17, dtype=np.uint8)
    graph, converted = convert(tmp_path, weights, "outputs: [a, b]\n", stored)
    assert [list(values) for values in converted.values()] == [[0, 0, *range(3, 13)]]
    Model.compile(graph, devices=["cpu"]).check(
        [{}], [(stored.view(np.int16)[1:4:2], stored.view(np.float32)[1:3])], atol=0
    )
    graph, _ = convert(tmp_path, weights, "nodes: [{target: aten.add_, args: [b, 1]}]\noutputs: [a]\n", stored)
    assert "in elements of another size" in fxc("compile", graph, "--emit=ir", "-o-", status=1).stderr
