"""The files that the manual's commands name. fxc tells a model's kind from its content, so where a page needs a model
that no stored archive has, model.pt2 holds a .graph."""

import shutil

import numpy as np
from arrays import save_tensors, types_of
from graphs import graph, typed
from harness import ROOT, fxc
from pages import code

ARCHIVES = ROOT / "test" / "fixtures" / "pt2"
X = np.float32([1, 2, 3, 4])
README_WEIGHTS = {"w": np.float32([[1, 0, 0, 0], [0, 1, 0, 0]])}


def write_model(path, inputs, *steps, weights=None):
    file = weights and save_tensors(path.with_name(f"{path.name}.weights"), weights).name
    path.write_text(graph(inputs, *steps, weights=types_of(weights or {}), weights_file=file))


def usual(folder):
    """Three forms of one model, x + 0.5, with inputs and results, an op library, and the graphs that pages show."""
    write_model(folder / "model.graph", {"x": "f32[batch]"}, "y0 = add x, w", weights={"w": np.float32(0.5)})
    fxc("compile", folder / "model.graph", "-o", folder / "model.so")
    shutil.copy(ARCHIVES / "baked.pt2", folder / "model.pt2")
    for name in ("in", "first", "second"):
        save_tensors(folder / f"{name}.safetensors", {"x": X})
    save_tensors(folder / "out.safetensors", {"output_0": X + np.float32(0.5)})
    op_library(folder)
    digits(folder)
    architecture(folder)


def entry_points(folder):
    shutil.copy(ARCHIVES / "entries.pt2", folder / "memory.pt2")
    for name in ("facts", "question"):
        save_tensors(folder / f"{name}.safetensors", {"x": np.ones((1, 256), np.float32)})


def op_library(folder):
    """The library and the C sources of the page on custom ops, and the bodies that they name."""
    page = "docs/reference/custom-ops.md"
    gate = "y1 = sigmoid y0", "y2 = mul x, y1"
    write_model(folder / "swish.graph", {"x": "f32[n]", "beta": "f32[]"}, "y0 = mul x, beta", *gate)
    write_model(folder / "my_gelu.graph", {"x": "f32[n]"}, "y0 = mul x, 1.702", *gate)
    for name, dtype in (("fast_norm", "f32"), ("fast_norm_f32", "f32"), ("fast_norm_f16", "f16")):
        inputs = typed(dtype, {"x": ("n", 768), "weight": (768,), "bias": (768,)})
        write_model(folder / f"{name}.pt2", inputs, "y0 = layer_norm x, [768], weight, bias")
    (folder / "ops.yaml").write_text(code(page, "yaml")[0])
    for name in ("swish", "moving_sum"):
        (source,) = (text for text in code(page, "c") if f" {name}(" in text)
        (folder / f"{name}.c").write_text(source)


def digits(folder):
    """The guide's model, its library and its caller, with a display that shows 7, other weights, and a wrong graph."""
    for name in ("digits.graph", "digits.safetensors"):
        shutil.copy(ROOT / "docs" / "examples" / name, folder)
    fxc("compile", "digits.graph", "-o", "digits.so", "--cpu", "native", cwd=folder)
    shutil.copy(folder / "digits.safetensors", folder / "tuned.safetensors")
    save_tensors(folder / "displays.safetensors", {"segments": np.float32([[1, 1, 1, 0, 0, 0, 0]])})
    save_tensors(folder / "expected.safetensors", {"output_0": np.int64([7])})
    (folder / "wrong.graph").write_text((folder / "digits.graph").read_text().replace("[batch, 7]", "[batch, 8]"))
    (folder / "display.c").write_text(code("docs/guide/call.md", "c")[0])


def architecture(folder):
    """Each graph of that page starts with a comment that names its file."""
    for text in code("docs/architecture.md", "yaml"):
        (folder / text.split()[1]).write_text(text)
    save_tensors(folder / "layer.safetensors", {"w": np.ones((16, 16), np.float32)})


def readme(folder):
    nodes = "y0 = linear input, w", "y1 = softmax y0, 1"
    write_model(folder / "model.pt2", {"input": "f32[n, 4]"}, *nodes, weights=README_WEIGHTS)
    (folder / "main.c").write_text(code("README.md", "c")[0])


def calling_a_body(folder):
    write_model(folder / "model.pt2", {"x": "f32[2, 768]", "w": "f32[768]"}, "y0 = demo.fast_norm x, w, w")


def calling_gelu(folder):
    write_model(folder / "model.pt2", {"x": "f32[8]"}, "y0 = gelu x")


def calling_c(folder):
    write_model(
        folder / "model.pt2",
        {"x": "f32[8]", "total": "f32[]"},
        "y0 = demo.swish x",
        "y1 = demo.moving_sum y0, total, 3",
    )


def failing(folder):
    """Its indices are out of range."""
    nodes = "y0 = to.dtype x, i64", "y1 = add y0, 4", "y2 = index_select x, 0, y1", "y3 = exp y2"
    write_model(folder / "model.pt2", {"x": "f32[4]"}, *nodes)


def rebuilt(folder):
    """The demo's model, compiled once and then changed."""
    text = (ROOT / "docs" / "examples" / "digits.graph").read_text()
    shutil.copy(ROOT / "docs" / "examples" / "digits.safetensors", folder)
    (folder / "model.graph").write_text(text.replace("aten.softmax", "aten.log_softmax"))
    fxc("compile", "model.graph", "-o", "model.so", "--target", "cuda", "--cache-dir", "cache", cwd=folder)
    (folder / "model.graph").write_text(text)


def configured(folder):
    (folder / "fxc.yaml").write_text(code("docs/reference/command.md", "yaml")[0])
