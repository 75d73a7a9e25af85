"""The files that the manual's commands name. fxc tells a model's kind from its content, so where a page needs a model
that no stored archive has, model.pt2 holds a .graph."""

import shutil

import numpy as np
from harness import ROOT, fxc, save_tensors
from pages import code

ARCHIVES = ROOT / "test" / "fixtures" / "pt2"
X = np.float32([1, 2, 3, 4])
README_WEIGHTS = {"w": np.float32([[1, 0, 0, 0], [0, 1, 0, 0]])}


def write_model(path, inputs, *nodes, weights=None):
    """Each node is a target and its arguments, in which `y` is the previous result. The last result is the output."""
    names = [f"y{k}" for k in range(len(nodes))]
    text = "inputs:\n" + "".join(f"  {line}\n" for line in inputs)
    if weights:
        text += "weights:\n" + "".join(f"  {name}: f32{list(value.shape)}\n" for name, value in weights.items())
    text += "nodes:\n"
    for k, (target, *arguments) in enumerate(nodes):
        words = ", ".join(names[k - 1] if word == "y" else str(word) for word in arguments)
        text += f"  - {{name: {names[k]}, target: {target}, args: [{words}]}}\n"
    if weights:
        text += f"weights_file: {save_tensors(path.with_name(f'{path.name}.weights'), weights).name}\n"
    path.write_text(f"fxc_graph: 1\n{text}outputs: [{names[-1]}]\n")


def usual(folder):
    """Three forms of one model, x + 0.5, with inputs and results, and an op library."""
    write_model(folder / "model.graph", ["x: f32[batch]"], ("aten.add", "x", "w"), weights={"w": np.float32(0.5)})
    fxc("compile", folder / "model.graph", "-o", folder / "model.so")
    shutil.copy(ARCHIVES / "baked.pt2", folder / "model.pt2")
    for name in ("in", "first", "second"):
        save_tensors(folder / f"{name}.safetensors", {"x": X})
    save_tensors(folder / "out.safetensors", {"output_0": X + np.float32(0.5)})
    op_library(folder)


def op_library(folder):
    """The library and the C sources of the page on custom ops, and the bodies that they name."""
    page = "docs/custom-ops.md"
    gate = [("aten.mul", "x", "beta"), ("aten.sigmoid", "y"), ("aten.mul", "x", "y")]
    write_model(folder / "swish.graph", ["x: f32[n]", "beta: f32[]"], *gate)
    write_model(folder / "my_gelu.graph", ["x: f32[n]"], ("aten.mul", "x", 1.702), *gate[1:])
    for name, dtype in (("fast_norm", "f32"), ("fast_norm_f32", "f32"), ("fast_norm_f16", "f16")):
        inputs = [f"x: {dtype}[n, 768]", f"weight: {dtype}[768]", f"bias: {dtype}[768]"]
        write_model(folder / f"{name}.pt2", inputs, ("aten.layer_norm", "x", [768], "weight", "bias"))
    (folder / "ops.yaml").write_text(code(page, "yaml")[0])
    for name, text in zip(("swish.c", "moving_sum.c"), code(page, "c"), strict=True):
        (folder / name).write_text(text)


def readme(folder):
    nodes = ("aten.linear", "input", "w"), ("aten.softmax", "y", 1)
    write_model(folder / "model.pt2", ["input: f32[n, 4]"], *nodes, weights=README_WEIGHTS)
    (folder / "main.c").write_text(code("README.md", "c")[0])


def calling_a_body(folder):
    write_model(folder / "model.pt2", ["x: f32[2, 768]", "w: f32[768]"], ("demo.fast_norm", "x", "w", "w"))


def calling_gelu(folder):
    write_model(folder / "model.pt2", ["x: f32[8]"], ("aten.gelu", "x"))


def calling_c(folder):
    write_model(
        folder / "model.pt2", ["x: f32[8]", "total: f32[]"], ("demo.swish", "x"), ("demo.moving_sum", "y", "total", 3)
    )


def failing(folder):
    """Its indices are out of range."""
    nodes = ("aten.to.dtype", "x", "i64"), ("aten.add", "y", 4), ("aten.index_select", "x", 0, "y"), ("aten.exp", "y")
    write_model(folder / "model.pt2", ["x: f32[4]"], *nodes)


def rebuilt(folder):
    """The demo's model, compiled once and then changed."""
    text = (ROOT / "docs" / "examples" / "digits.graph").read_text()
    shutil.copy(ROOT / "docs" / "examples" / "digits.safetensors", folder)
    (folder / "model.graph").write_text(text.replace("aten.softmax", "aten.log_softmax"))
    fxc("compile", "model.graph", "-o", "model.so", "--target", "cuda", "--cache-dir", "cache", cwd=folder)
    (folder / "model.graph").write_text(text)


def configured(folder):
    (folder / "fxc.yaml").write_text(code("docs/command.md", "yaml")[0])
