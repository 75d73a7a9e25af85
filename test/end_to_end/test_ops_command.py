"""`fxc ops`, and the manual's table that is made from it."""

import re

from harness import ROOT, fxc, write_graph


def listed_targets():
    return [line.split()[0] for line in fxc("ops").stdout.splitlines()]


def test_no_overload_has_two_rows():
    targets = listed_targets()
    assert {"aten.add.Tensor", "prims.add.default", "operator.add"} <= set(targets)
    assert sorted(set(targets)) == targets


def test_the_manual_lists_no_op_that_the_compiler_lacks():
    table = (ROOT / "docs" / "reference" / "ops.md").read_text().split("| Family | Ops |")[1]
    documented = set(re.findall(r"`([^`]+)`", table))
    assert "aten.nonzero" in documented
    assert documented - {".".join(target.split(".")[:2]) for target in listed_targets()} == set()


def test_a_model_s_ops_are_counted_and_judged(tmp_path):
    text = """
        inputs: {x: "f32[4]"}
        nodes:
          - {name: a, target: aten.relu, args: [x]}
          - {name: b, target: aten.relu, args: [a]}
          - {name: c, target: LAST, args: [b]}
        outputs: [c]
        """
    done = fxc("ops", write_graph(tmp_path, text.replace("LAST", "aten.exp_")))
    assert done.stdout.split() == ["aten.relu", "2", "supported", "aten.exp_", "1", "supported"]
    done = fxc("ops", write_graph(tmp_path, text.replace("LAST", "aten._sparse_sum")), status=1)
    assert done.stdout.split()[3:] == ["aten._sparse_sum", "1", "unsupported"]
    assert "1 of the model's 2 ops is not supported" in done.stderr


def test_complex_tensors_of_half_precision_are_refused_by_name(tmp_path):
    source = write_graph(tmp_path, 'inputs: {x: "complex32[4]"}\nnodes: []\noutputs: [x]\n')
    assert "complex32" in fxc("ops", source, status=1).stderr
