"""What the simulator and ptxas count in the tuned kernels. None of this is a timing."""

import re

import numpy as np
import pytest
from cuda_launches import kinds, launches
from graphs import graph, typed
from harness import execute, random_tensor, random_tensors

pytestmark = pytest.mark.sweep

HEADS = (1, 8, 1024, 64)
WORKLOADS = {
    "matmul": ({"a": (1024, 1024), "b": (1024, 1024)}, "y = mm a, b"),
    "linear": ({"a": (512, 768), "b": (3072, 768)}, "y = linear a, b"),
    "attention": ({"q": HEADS, "k": HEADS, "v": HEADS}, "y = scaled_dot_product_attention q, k, v; is_causal: true"),
    "softmax": ({"x": (4096, 1024)}, "y = softmax x, 1"),
    "layer_norm": ({"x": (4096, 1024), "gain": (1024,), "bias": (1024,)}, "y = layer_norm x, [1024], gain, bias"),
    "bias": ({"x": (256, 1024), "z": (256, 1024)}, "y = add x, z"),
    "transpose": ({"x": (256, 512)}, "y = t x"),
    "convolution": ({"x": (8, 32, 24, 24), "w": (64, 32, 3, 3)}, "y = conv2d x, w, null, [1], [1]"),
}


@pytest.fixture
def workload(compile_cuda):
    def compile_workload(name, dtype="bf16"):
        shapes, node = WORKLOADS[name]
        return compile_cuda(graph(typed(dtype, shapes), node)), random_tensors(dtype, shapes)

    return compile_workload


def sector_efficiency(launch):
    moved = launch["global_load_bytes"] + launch["global_store_bytes"]
    return moved / (32 * (launch["global_load_sectors"] + launch["global_store_sectors"]))


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "bias", "transpose"])
def test_memory_bound_kernels_move_each_byte_once(workload, name):
    model, inputs = workload(name)
    (launch,) = launches(model, inputs)
    least = sum(tensor.nbytes for tensor in inputs.values()) + inputs["x"].nbytes
    assert launch["global_load_bytes"] + launch["global_store_bytes"] <= 1.05 * least
    assert sector_efficiency(launch) >= 0.95


@pytest.mark.parametrize(
    ("name", "most_mma", "instructions_per_mma"),
    [("matmul", 1024**3 / 2048, 2.3), ("attention", 0.6 * 2 * 8 * 1024**2 * 64 / 2048, 6.2)],
)
def test_tensor_core_kernels_have_lean_loops(workload, name, most_mma, instructions_per_mma):
    (launch,) = launches(*workload(name))
    assert 0 < launch["mma_instructions"] <= most_mma
    assert launch["warp_instructions"] <= instructions_per_mma * launch["mma_instructions"]
    assert launch["bank_conflicts"] == 0 and sector_efficiency(launch) >= 0.95


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_convolutions_meet_no_bank_twice(workload, dtype):
    launch = launches(*workload("convolution", dtype))[-1]
    assert "matmul" in launch["kernel"] and launch["bank_conflicts"] == 0


def test_epilogues_leave_one_kernel_between_two_products(compile_cuda):
    shapes = {"w1": (768, 768), "b": (768,), "w2": (256, 768)}
    nodes = ["p = linear x, w1, b", "r = add p, x", "n = layer_norm r, [768], b, b", "y = linear n, w2"]
    text = graph(typed("f16", {"x": ("m", 768)}), *nodes, weights=typed("f16", shapes))
    model = compile_cuda(text, random_tensors("f16", shapes))
    assert kinds(model, random_tensors("f16", {"x": (21, 768)})) == ["matmul", "rows", "matmul"]


@pytest.mark.needs_ptxas
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize("name", WORKLOADS)
def test_ptxas_needs_no_spills(workload, tmp_path, name, architecture):
    (tmp_path / "kernels.ptx").write_text(workload(name)[0].emit("ptx", "--arch", architecture))
    log = execute("ptxas", "-v", "-arch", architecture, tmp_path / "kernels.ptx", "-o", tmp_path / "kernels.cubin")
    assert set(re.findall(r"(\d+) bytes spill", log.stderr)) == {"0"}


@pytest.mark.needs_ptxas
def test_three_blocks_of_a_layer_norm_fit_a_multiprocessor(workload, tmp_path):
    ptx = workload("layer_norm")[0].emit("ptx", "--arch", "sm_80")
    (tmp_path / "kernels.ptx").write_text(ptx)
    log = execute("ptxas", "-v", "-arch", "sm_80", tmp_path / "kernels.ptx", "-o", tmp_path / "kernels.cubin").stderr
    (registers,), (threads,) = re.findall(r"Used (\d+) registers", log), re.findall(r"ntid (\d+)", ptx)
    assert 3 * int(threads) * int(registers) <= 65536


@pytest.mark.parametrize("dtype, name", [(np.float16, "f16"), (np.float32, "f32")])
def test_a_gated_layer_is_one_kernel(compile_graph, dtype, name):
    text = f"""
        symbols: {{rows: {{typical: 1024}}}}
        inputs: {{x: "{name}[rows, 72]"}}
        weights: {{first: "{name}[136, 72]", second: "{name}[72, 136]"}}
        nodes:
          - {{name: gate, target: aten.linear, args: [x, first]}}
          - {{name: open, target: aten.relu, args: [gate]}}
          - {{name: up, target: aten.mm, args: [x, second]}}
          - {{name: gated, target: aten.mul, args: [open, up]}}
        outputs: [gated]
    """
    first, second = (np.round(random_tensor(*shape)).astype(dtype) for shape in ((136, 72), (72, 136)))
    model = compile_graph(text, {"first": first, "second": second}, devices=["cuda"])
    assert model.describe("cuda")["launches"] == 1
    sets = [{"x": np.round(random_tensor(rows, 72)).astype(dtype)} for rows in (1, 203)]
    model.check(sets, lambda x: np.maximum(x @ first.T, 0) * (x @ second), rtol=0, atol=0)
