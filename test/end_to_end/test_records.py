"""Each node has the type, shape and strides that PyTorch recorded for it, and those decide what aliases."""

import numpy as np
import pytest
from arrays import BFLOAT16, from_bfloat16, to_bfloat16
from harness import Model, fxc, random_tensor, write_graph

WRITE_THROUGH_FLATTEN = """
    inputs: {x: "f32[2, 3]"}
    nodes:
      - {name: y, target: aten.neg, args: [x], type: "f32[2, 3] LAYOUT"}
      - {name: flat, target: aten.flatten, args: [y]}
      - {target: aten.relu_, args: [flat]}
    outputs: [y, flat]
"""


def relu(x):
    return np.maximum(x, 0)


def refusal(folder, text, *flags):
    return fxc("compile", write_graph(folder, text), "--emit=ir", "-o-", *flags, status=1).stderr


def converted(model):
    path = model.source.with_name("converted.graph")
    fxc("convert", model.source, "-o", path)
    return Model.compile(path, devices=["cpu"])


@pytest.mark.parametrize(("layout", "aliases"), [("contiguous", True), ("dim_order[1, 0]", False)])
def test_the_record_decides_whether_flatten_aliases(compile_graph, layout, aliases):
    model = compile_graph(WRITE_THROUGH_FLATTEN.replace("LAYOUT", layout))
    x = random_tensor(2, 3)
    for form in (model, converted(model)):
        form.check([{"x": x}], [(relu(-x) if aliases else -x, relu(-x).ravel())])


def test_a_write_that_depends_on_unrecorded_strides_is_refused(tmp_path, compile_graph):
    text = WRITE_THROUGH_FLATTEN.replace("LAYOUT", "strides[?, ?]")
    assert "whether 'flat' made a copy" in refusal(tmp_path, text)
    x = random_tensor(2, 3)
    compile_graph(text.replace("[y, flat]", "[flat]")).check([{"x": x}], [relu(-x).ravel()])


def test_channels_last_weights_make_flatten_copy_without_a_record(compile_graph):
    text = """
        inputs: {x: "f32[1, 2, 2, 2]", w: "f32[3, 2, 1, 1] strides[2, 1, 2, 2]"}
        nodes:
          - {name: y, target: aten.conv2d, args: [x, w]}
          - {name: flat, target: aten.flatten, args: [y, 1]}
          - {target: aten.relu_, args: [flat]}
        outputs: [y, flat]
    """
    x, w = random_tensor(1, 2, 2, 2), random_tensor(3, 2, 1, 1)
    y = np.einsum("nchw,ocij->nohw", x, w)
    compile_graph(text).check([{"x": x, "w": w}], [(y, relu(y).reshape(1, -1))])


UNRECORDED = """
    inputs: {x: "f32[3, 3]", i: "i64[3]"}
    nodes:
      - {name: t, target: aten.t, args: [x]}
      - {name: made, target: NODE}
      - {name: y, target: aten.neg, args: [made]}
      - {name: flat, target: aten.flatten, args: [y]}
      - {target: aten.relu_, args: [flat]}
    outputs: [y]
"""


@pytest.mark.parametrize(
    "node",
    [
        'aten.einsum, args: ["ij,jk->ki", [x, x]]',
        "aten.linalg_solve, args: [x, x]",
        "aten.scaled_dot_product_attention, args: [t, t, t]",
        "aten.index, args: [t, [null, i]]",
        "aten.diff, args: [t]",
    ],
)
def test_a_write_that_shows_an_unknown_layout_is_refused(tmp_path, node):
    text = UNRECORDED.replace("NODE", node)
    message = refusal(tmp_path, text)
    assert "node 'flat'" in message and "whether 'flat' made a copy" in message
    unseen = write_graph(tmp_path / "unseen", text.replace("outputs: [y]", "outputs: [flat]"))
    assert "maximum" in fxc("compile", unseen, "--emit=ir", "-o-").stdout


def test_a_product_is_row_major_whatever_its_operands(compile_graph):
    x = random_tensor(3, 3)
    model = compile_graph(UNRECORDED.replace("NODE", "aten.mm, args: [t, t]"))
    model.check([{"x": x, "i": np.arange(3)}], [relu(-x.T @ x.T)])


def test_a_transposed_example_is_copied_and_the_callers_tensor_stays(compile_graph):
    text = """
        inputs: {x: "f32[2, 3] dim_order[1, 0]"}
        nodes:
          - {name: y, target: aten.contiguous, args: [x]}
          - {target: aten.relu_, args: [y]}
        outputs: [y]
    """
    x = random_tensor(2, 3)
    compile_graph(text).check([{"x": x}], [relu(x)])


@pytest.mark.parametrize("call", ["aten.contiguous, args: [t]", "aten.reshape, args: [t, [-1]]"])
def test_at_a_free_size_of_one_a_transpose_is_contiguous(compile_graph, call):
    text = f"""
        inputs: {{x: "f32[n, 3]"}}
        nodes:
          - {{name: y, target: aten.neg, args: [x]}}
          - {{name: t, target: aten.t, args: [y]}}
          - {{name: c, target: {call}}}
          - {{target: aten.relu_, args: [c]}}
          - {{name: before, target: aten.clone, args: [y]}}
          - {{target: aten.add_, args: [y, 1]}}
          - {{name: after, target: aten.flatten, args: [c]}}
        outputs: [before, after]
    """
    one, two = random_tensor(1, 3), random_tensor(2, 3)
    expected = [(relu(-one), relu(-one).ravel() + 1), (-two, relu(-two).T.ravel())]
    compile_graph(text).check([{"x": one}, {"x": two}], expected)


def test_to_a_memory_format_copies_a_tensor_in_another(compile_graph):
    text = """
        inputs: {x: "f32[2, 3, 2, 2]"}
        nodes:
          - {name: y, target: aten.neg, args: [x]}
          - {name: z, target: aten.to.dtype_layout, args: [y], kwargs: {memory_format: channels_last}}
          - {target: aten.relu_, args: [z]}
        outputs: [y, z]
    """
    x = random_tensor(2, 3, 2, 2)
    compile_graph(text).check([{"x": x}], [(-x, relu(-x))])


def test_as_strided_sees_the_recorded_memory(compile_graph):
    text = """
        inputs: {x: "f32[2, 3]"}
        nodes:
          - {name: y, target: aten.neg, args: [x], type: "f32[2, 3] dim_order[1, 0]"}
          - {name: z, target: aten.as_strided, args: [y, [6], [1]]}
        outputs: [z]
    """
    x = random_tensor(2, 3)
    compile_graph(text).check([{"x": x}], [-x.T.ravel()])


@pytest.mark.loads_library
def test_an_input_whose_memory_is_seen_must_lie_as_the_example_did(compile_graph):
    import fxc as package

    text = """
        inputs: {x: "f32[2, 2]"}
        nodes: [{name: y, target: aten.as_strided, args: [x, [4], [1]]}]
        outputs: [y]
    """
    model, x = package.load(compile_graph(text, devices=["cpu"]).library), random_tensor(2, 2)
    np.testing.assert_array_equal(model(x), x.ravel())
    with pytest.raises(package.InputError, match="how this input lies in memory"):
        model(x.T)


@pytest.mark.loads_library
def test_an_argument_keeps_the_examples_order_and_has_gaps_only_where_it_had(compile_graph):
    import fxc as package

    text = """
        inputs: {x: "f32[3, 4] strides[8, 2]"}
        nodes:
          - {name: y, target: aten.reshape, args: [x, [-1]]}
          - {target: aten.add_, args: [y, 1]}
        outputs: [y]
    """
    model = package.load(compile_graph(text, devices=["cpu"]).library)
    for x in (np.zeros((3, 8), np.float32)[:, ::2], np.zeros((3, 4), np.float32)):
        model(x)
        assert (x == 1).all()
    for x in (np.zeros((4, 3), np.float32).T, np.zeros((3, 8), np.float32)[:, :4]):
        with pytest.raises(package.InputError, match="how this input lies in memory"):
            model(x)


@pytest.mark.parametrize(
    ("record", "said"), [("f16[n, 3]", "f16[n, 3]"), ("f32[n, 4]", "f32[n, 4]"), ("f32[n]", "f32[n]")]
)
def test_another_type_or_shape_is_refused(tmp_path, record, said):
    text = (
        f'inputs: {{x: "f32[n, 3]"}}\nnodes: [{{name: y, target: aten.neg, args: [x], type: "{record}"}}]\noutputs: [y]'
    )
    message = refusal(tmp_path, text)
    assert "node 'y'" in message and f"gives f32[n, 3], but the recorded type is {said}" in message


@pytest.mark.parametrize(("key", "record"), [("default_dtype: f64", ""), ("", ", type: 'f64[3]'")])
def test_the_default_type_also_serves_earlier_comparisons(compile_graph, key, record):
    text = f"""
        {key}
        inputs: {{x: "i64[3]"}}
        nodes:
          - {{name: above, target: aten.gt, args: [x, 16777216.5]}}
          - {{name: third, target: aten.div, args: [x, 3]{record}}}
        outputs: [above, third]
    """
    x, model = np.int64([1, 2**24, 2**24 + 1]), compile_graph(text)
    for form in (model, converted(model)):
        form.check([{"x": x}], [(x > 16777216.5, x / 3)], rtol=1e-15, atol=0)


def test_an_export_made_under_autocast_multiplies_in_its_type(compile_graph):
    text = """
        inputs: {x: "f32[2, 8]", w: "f32[8, 3]"}
        nodes: [{name: y, target: aten.mm, args: [x, w], type: "bf16[2, 3]"}]
        outputs: [y]
    """
    x, w = random_tensor(2, 8), random_tensor(8, 3)
    expected = to_bfloat16(from_bfloat16(to_bfloat16(x)) @ from_bfloat16(to_bfloat16(w)))
    assert expected.dtype == BFLOAT16
    compile_graph(text).check([{"x": x, "w": w}], [expected])


def test_autocast_widens_linear_algebra(tmp_path, compile_graph):
    text = """
        inputs: {x: "f32[2, 2]"}
        nodes:
          - {name: square, target: aten.mm, args: [x, x], type: "bf16[2, 2]"}
          - {name: y, target: NODE}
        outputs: [y]
    """
    x = np.float32([[2, 1], [0, 3]])
    model = compile_graph(text.replace("NODE", 'aten.linalg_inv, args: [square], type: "f32[2, 2]"'))
    model.check([{"x": x}], [np.linalg.inv(x @ x)])
    power = text.replace("NODE", 'aten.matrix_power, args: [x, 3], type: "bf16[2, 2]"')
    assert "not supported under autocast" in refusal(tmp_path, power)


@pytest.mark.parametrize("node", ["aten.sum, args: [a, [0], true]", "aten.to, args: [a, f64]"])
def test_an_op_body_must_give_the_recorded_type(tmp_path, node):
    body = write_graph(
        tmp_path / "body", f'inputs: {{a: "f32[4]"}}\nnodes: [{{name: b, target: {node}}}]\noutputs: [b]'
    )
    text = 'inputs: {x: "f32[4]"}\nnodes: [{name: y, target: demo.f, args: [x], type: "f32[4]"}]\noutputs: [y]'
    assert "but the recorded type is f32[4]" in refusal(tmp_path, text, "--op", f"demo::f={body}")
