"""The text of print_readable() and of PyTorch's graph logs compiles as it is. The samples follow PyTorch 2.13."""

import re

import numpy as np
import pytest
from harness import Model, fxc, random_tensor

READABLE = """\
class GraphModule(torch.nn.Module):
    def forward(self, arg0_1: "Sym(s77)", arg1_1: "f32[s77, 2, 4]", mask: "b8[4]", baked):
        # File: model.py:9 in forward, code: return x.view(-1, 4)
        mul: "Sym(2*s77)" = arg0_1 * 2;  arg0_1 = None
        view: "f32[2*s77, 4]" = torch.ops.aten.view.default(arg1_1, [mul, -1]);  arg1_1 = mul = None

        full: "f32[]" = torch.ops.aten.full.default([], -inf, dtype = torch.float32, device = device(type='cpu'))
        where: "f32[2*s77, 4]" = torch.ops.aten.where.self(mask, view, full);  mask = view = full = None
        max_1 = torch.ops.aten.max.dim(where, 1);  where = None
        getitem: "f32[2*s77]" = max_1[0];  max_1 = None
        return (getitem,)
"""
NESTED_ARGUMENTS = """\
class GraphModule(torch.nn.Module):
    def forward(self, pair, flag):
        pair_0: "f32[s3, 4]"; pair_1: "f32[s3, 4]";

        pair_0, pair_1, flag, = fx_pytree.tree_flatten_spec(([pair, flag], {}), self._in_spec)
        scale_weight: "f32[4]" = self.scale.weight
        _guards_fn = self._guards_fn(pair_0, pair_1, flag);  flag = _guards_fn = None
        mul: "f32[s3, 4]" = torch.ops.aten.mul.Tensor(pair_0, scale_weight);  pair_0 = scale_weight = None
        scale_weight_1: "f32[4]" = self.scale.weight
        sub: "f32[s3, 4]" = torch.ops.aten.sub.Tensor(pair_1, scale_weight_1);  pair_1 = scale_weight_1 = None
        return pytree.tree_unflatten((mul, sub), self._out_spec)
"""
CONTROL_FLOW = """\
class GraphModule(torch.nn.Module):
    def forward(self, x: "f32[2, 3]", count: "i64[]"):
        gt: "b8[]" = torch.ops.aten.gt.Scalar(count, 0)
        true_graph_0 = self.true_graph_0
        false_graph_0 = self.false_graph_0
        cond = torch.ops.higher_order.cond(gt, true_graph_0, false_graph_0, (x,));  gt = x = None
        getitem: "f32[2, 3]" = cond[0];  cond = None
        test_0 = self.test_0
        body_0 = self.body_0
        while_loop = torch.ops.higher_order.while_loop(test_0, body_0, (count, getitem), ());  count = None
        getitem_2: "f32[2, 3]" = while_loop[1];  while_loop = None
        return (getitem_2,)

    class true_graph_0(torch.nn.Module):
        def forward(self, x: "f32[2, 3]"):
            submod_3 = self.false_graph_0
            neg = torch.ops.higher_order.wrap_with_set_grad_enabled(False, submod_3, x);  submod_3 = None
            getitem: "f32[2, 3]" = neg[0];  neg = None
            return (getitem,)

        class false_graph_0(torch.nn.Module):
            def forward(self, x: "f32[2, 3]"):
                neg: "f32[2, 3]" = torch.ops.aten.neg.default(x);  x = None
                return (neg,)

    class false_graph_0(torch.nn.Module):
        def forward(self, x: "f32[2, 3]"):
            cos: "f32[2, 3]" = torch.ops.aten.cos.default(x);  x = None
            return (cos,)

    class test_0(torch.nn.Module):
        def forward(self, arg0_1: "i64[]", arg1_1: "f32[2, 3]"):
            lt: "b8[]" = torch.ops.aten.lt.Scalar(arg0_1, 3);  arg0_1 = None
            return lt

    class body_0(torch.nn.Module):
        def forward(self, arg0_1: "i64[]", arg1_1: "f32[2, 3]"):
            add: "i64[]" = torch.ops.aten.add.Tensor(arg0_1, 1);  arg0_1 = None
            mul: "f32[2, 3]" = torch.ops.aten.mul.Tensor(arg1_1, 2);  arg1_1 = None
            return (add, mul)
"""
RANGES = """\
ExportedProgram:
    class GraphModule(torch.nn.Module):
        def forward(self, x: "f32[s77, s27]", y: "f32[2*s27 + 1]"):
            # File: model.py:6 in forward, code: return x + 1 if x.shape[0] > 16 else x - 1, y
            add: "f32[s77, s27]" = torch.ops.aten.add.Tensor(x, 1);  x = None
            return (add, y)

Range constraints: {u0: VR[-int_oo, int_oo], s77: VR[17, int_oo], s27: VR[2, 9], 2*s27 + 1: VR[1, 17]}
"""


def prefixed(pattern):
    return lambda text: "".join(pattern.format(k) + line for k, line in enumerate(text.splitlines(keepends=True)))


WAYS_TO_PASTE = {
    "no_quotes": lambda text: text.replace('"', ""),
    "strides_and_devices": lambda text: text.replace(']"', '][4, 1]cuda:0"'),
    "colours": lambda text: re.sub(r"f32|None|#.*", "\033[2m\033[34m\\g<0>\033[0m", text),
    "log": prefixed("[rank0]:I0101 10:00:00.{} 14 torch/graph_capture.py:411] [0/0] [__aot_graphs]  "),
    "time_stamps": prefixed("2025-01-01T10:00:00.{:07}Z "),
    "quoted_in_a_reply": prefixed("> "),
    "in_a_report": lambda text: f"This fails:\n\n```python\n{text}```\nThanks.\n",
    "exported_program": lambda text: f"ExportedProgram:\n{prefixed('    ')(text)}\nGraph signature:\n    # inputs\n",
    "from_a_web_page": lambda text: text.replace("  ", "\u00a0 "),
    "carriage_returns": lambda text: text.replace("\n", "\r"),
    "from_windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
}


def saved(folder, text):
    (folder / "graph.txt").write_bytes(text.encode())
    return folder / "graph.txt"


def test_a_readable_graph(tmp_path):
    x, mask = random_tensor(3, 2, 4), np.array([True, False, True, False])
    inputs = {"arg0_1": np.int64(3), "arg1_1": x, "mask": mask}
    Model.compile(saved(tmp_path, READABLE), devices=["cpu"]).check([inputs], [x.reshape(6, 4)[:, mask].max(1)])


def test_nested_arguments_and_attributes_become_inputs(tmp_path):
    first, second, weight = random_tensor(3, 4), random_tensor(3, 4, seed=1), random_tensor(4)
    model = Model.compile(saved(tmp_path, NESTED_ARGUMENTS), devices=["cpu"])
    model.check([{"pair_0": first, "pair_1": second, "scale_weight": weight}], [(first * weight, second - weight)])


def test_branches_and_loops(tmp_path):
    x = random_tensor(2, 3)
    model = Model.compile(saved(tmp_path, CONTROL_FLOW), devices=["cpu"])
    model.check([{"x": x, "count": np.int64(count)} for count in (0, 2)], [8 * np.cos(x), -2 * x])


def test_the_ranges_of_an_exported_program_are_guards(tmp_path):
    model = Model.compile(saved(tmp_path, RANGES), devices=["cpu"])

    def inputs(rows, columns):
        return {"x": random_tensor(rows, columns), "y": random_tensor(2 * columns + 1)}

    model.check([inputs(17, 1), inputs(40, 8)], lambda x, y: (x + 1, y))
    assert "17" in model.refusal(inputs(16, 2))
    assert "17" in model.refusal(inputs(20, 9))


def test_printed_strides_decide_what_as_strided_sees(tmp_path):
    text = """\
def forward(self, x: "f32[s0, 1, s1][s1, 7, 1]cpu"):
    as_strided: "f32[1][1]cpu" = torch.ops.aten.as_strided.default(x, [1], [1], 1)
    return (as_strided,)
"""
    x = random_tensor(2, 1, 3)
    Model.compile(saved(tmp_path, text), devices=["cpu"]).check([{"x": x}], [x[0, :, 1]])
    transposed = saved(tmp_path, text.replace("[s1, 7, 1]", "[1, 7, s0]"))
    Model.compile(transposed, devices=["cpu"]).check([{"x": x}], [x[1, :, 0]])


def test_a_write_that_strides_would_decide_needs_them(tmp_path):
    text = """\
def forward(self, x: "f32[2, 3]"):
    y: "f32[2, 3][1, 2]cpu" = torch.ops.aten.neg.default(x)
    flat: "f32[6]" = torch.ops.aten.flatten.using_ints(y)
    relu_: "f32[6]" = torch.ops.aten.relu_.default(flat)
    return (y,)
"""
    x = random_tensor(2, 3)
    Model.compile(saved(tmp_path, text), devices=["cpu"]).check([{"x": x}], [-x])
    bare = saved(tmp_path, text.replace("[1, 2]cpu", ""))
    assert "whether 'flat' made a copy" in fxc("compile", bare, "-o", tmp_path / "bare.so", status=1).stderr


@pytest.mark.parametrize("way", WAYS_TO_PASTE)
def test_ways_to_paste(tmp_path, way):
    for text in (READABLE, NESTED_ARGUMENTS, CONTROL_FLOW, RANGES):
        clean, pasted = (fxc("convert", saved(tmp_path, t), "-o", "-").stdout for t in (text, WAYS_TO_PASTE[way](text)))
        if way == "strides_and_devices":
            clean, pasted = (re.sub(r" contiguous| strides\[.*?\]", "", t) for t in (clean, pasted))
        assert pasted == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (READABLE + READABLE, ":12: error: another graph follows"),
        (READABLE.partition("baked):")[2], "without the line 'def forward('"),
        (READABLE.partition("return (")[0], ":11: error: the printed graph ends before its 'return'"),
        (READABLE.replace("* 2", "* baked"), ":4: error: input 'baked' has no type"),
        (READABLE.replace("torch.ops.aten.max.dim(where, ", "where.max("), ":9: error: 'where.max' is no ATen op"),
        (READABLE.replace("max_1 = torch", "view = torch"), ":9: error: the name 'view' is repeated"),
        (READABLE.replace("device = ", "dtype = "), ":7: error: the keyword 'dtype' is repeated"),
        (CONTROL_FLOW.partition("    class body_0")[0], ":9: error: 'self.body_0' is neither a tensor with a type"),
        (CONTROL_FLOW.replace("(test_0, body_0,", "(test_0, test_0,"), ":10: error: 'while_loop' is not supported"),
        (CONTROL_FLOW.replace("wrap_with_set_grad_enabled", "wrap_with_autocast"), ":17: error: autocast depends on"),
        (RANGES.replace("VR[17, int_oo]", "VR[many, 20]"), ":8: error: 'many' is no bound for s77"),
        (RANGES.partition("[2, 9]")[0], ":8: error: cannot read the printed graph: expected a range such as"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_a_refusal_names_the_line_and_the_cause(tmp_path, text, message):
    assert message in fxc("convert", saved(tmp_path, text), "-o", "-", status=1).stderr
