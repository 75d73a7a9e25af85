"""Complex tensors and Fourier transforms, against NumPy."""

import numpy as np
import pytest
from arrays import save_tensors, types_of
from graphs import graph
from harness import (
    DEVICES,
    PYTHON_PATH,
    Model,
    assert_close,
    fxc,
    python_that_loads_libraries,
    random_tensor,
    write_graph,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_complex(*shape, dtype=np.complex64, seed=0):
    return (random_tensor(*shape, seed=2 * seed) + 1j * random_tensor(*shape, seed=2 * seed + 1)).astype(dtype)


def single(array):
    array = np.asarray(array)
    return array.astype({"c": np.complex64, "f": np.float32}.get(array.dtype.kind, array.dtype))


@pytest.fixture
def check(compile_graph):
    """Compiles the calls as one graph. A named call is a mere step, and each other one has its expected result."""

    def run(inputs, table, devices=DEVICES, **tolerances):
        model = compile_graph(graph(types_of(inputs), *table), devices=devices)
        model.check([inputs], [[single(result) for result in table.values() if result is not None]], **tolerances)

    return run


def test_arithmetic_and_functions(check):
    """Both sides of each branch cut, and magnitudes whose squares leave the range of f32."""
    cuts = [complex(x, y) for x in (-2, 2) for y in (0.0, -0.0)] + [complex(x, 2) for x in (0.0, -0.0)]
    z = np.concatenate([random_complex(6), single([*cuts, 1e-6 + 1e-7j])])
    far = single([3e30 + 4e30j, -3e-30 + 4e-30j])
    x = random_tensor(len(z))
    check(
        {"z": z, "far": far, "x": x},
        {
            "w = polar x, x": None,
            "mul z, w": z * x * np.exp(1j * x),
            "sub x, z; alpha: {complex: [0, 2]}": x - 2j * z,
            "div {complex: [1.5, -1]}, z": (1.5 - 1j) / z,
            "abs far": abs(far),
            "div far, far": [1 + 0j, 1],
            "angle z": np.angle(z),
            "pow z, 2": z**2,
            "ne z, 2": z != 2,
            **{
                f"{name} z": getattr(np, name)(z.astype(complex)) for name in ("sqrt", "log", "expm1", "tanh", "arccos")
            },
        },
        atol=0,
    )


def test_movement_products_and_reductions(check):
    z, w, x = random_complex(3, 4), random_complex(4, 3, seed=1), random_tensor(3, 4)
    index = np.array([2, 0, 2])
    check(
        {"z": z, "w": w, "x": x, "index": index},
        {
            "h = mH w": None,
            "cat [z, x, h], 1": np.concatenate([z, x, w.conj().T], 1),
            "index z, [index]": z[index],
            "constant_pad_nd z, [1, 0], {complex: [1, 2]}": np.pad(z, [(0, 0), (1, 0)], constant_values=1 + 2j),
            "positive = gt x, 0": None,
            "where positive, h, 3": np.where(x > 0, w.conj().T, 3),
            "matmul z, w": z @ w,
            "linalg_vecdot z, h": (z.conj() * w.conj().T).sum(1),
            "mean z, [0]": z.mean(0),
            "var z, [1]": z.var(1, ddof=1),
            "prod z, 1": z.prod(1),
            "linalg_vector_norm z": np.linalg.norm(z),
            "to z, f32": z.real,
            "as_strided z, [2, 2], [1, 5], 1": z.ravel()[[[1, 6], [2, 7]]],
            "ones [2]; dtype: c64": np.ones(2, complex),
            "dropout z, 0.5, false": z,
            "top = slice z, 0, 0, 1": None,
            "pad_sequence [z, top], true, 2.0": [z, [z[0], [2] * 4, [2] * 4]],
            "loaded = clone z": None,
            "fill_diagonal_ loaded, {complex: [0, 1]}": np.where(np.eye(3, 4), 1j, z),
            "wrapped = clone w": None,
            "fill_diagonal_ wrapped, 2, true": np.where(np.eye(4, 3), 2, w),
        },
    )


def test_solves_and_functions_of_matrices(check):
    """In the last solve, a batch of four and a matrix of two rows must not be taken for four vectors."""
    a, v, row = random_complex(4, 2, 2) + 2 * np.eye(2, dtype=np.float32), random_complex(4, 2), random_complex(1, 2)
    wide, singular = random_complex(2, 4), single([[1j, 0], [0, 0]])
    inverse, (values, vectors) = np.linalg.inv(a), np.linalg.eig(a.astype(complex))
    check(
        {"a": a, "v": v, "row": row, "wide": wide, "singular": singular},
        {
            "linalg_inv a": inverse,
            "attempt = linalg_inv_ex singular": None,
            "operator.getitem attempt, 1": np.int32(2),
            "linalg_matrix_exp a": vectors * np.exp(values)[:, None] @ np.linalg.inv(vectors),
            "linalg_solve a, v": (inverse @ v[..., None])[..., 0],
            "linalg_solve a, row; left: false": row @ inverse,
            "linalg_solve a, wide": inverse @ wide,
        },
        atol=1e-4,
    )


def test_views_share_memory_with_inputs_and_state(compile_graph):
    text = graph(
        {"z": "c128[n]"},
        "mirror = conj z",
        "height = imag mirror",
        "lifted = add_ height, 1",
        "pairs = view_as_real z",
        "again = view_as_complex pairs",
        "sum_of_all = sum again",
        "spun = mul_ total, turn",
        "grown = add_ total, sum_of_all",
        outputs=["mirror", "total"],
        weights={"turn": "c64[2]", "total": "c128[2]"},
    )
    turn, total = random_complex(2), random_complex(2, dtype=np.complex128, seed=1)
    model = compile_graph(text, weights={"turn": turn, "total": total})
    inputs, expected = [{"z": random_complex(n, dtype=np.complex128)} for n in (3, 18)], []
    for z in (given["z"] - 1j for given in inputs):
        total = total * turn + z.sum()
        expected.append({"output_0": z.conj(), "output_1": total, "z": z})
    model.check(inputs, expected, rtol=1e-13, atol=0)
    assert "expected c128, got f64" in model.refusal({"z": np.zeros(3)})


def test_loops_and_branches_after_convert(tmp_path, compile_graph):
    text = """
        inputs: {z: "c64[n, 2]", start: "c64[2]", flag: "bool[]"}
        nodes:
          - name: [last, all]
            target: scan
            args: [[start], [z]]
            body:
              inputs: [carry, row]
              nodes:
                - {name: turned, target: aten.mul, args: [carry, {complex: [0.5, -0.25]}]}
                - {name: next, target: aten.add, args: [turned, row]}
              outputs: [next, next]
          - name: chosen
            target: cond
            args: [flag]
            then: {nodes: [{name: y, target: aten.conj, args: [last]}], outputs: [y]}
            else: {nodes: [], outputs: [start]}
        outputs: [all, chosen]
    """
    fxc("convert", write_graph(tmp_path / "given", text), "-o", tmp_path / "converted.graph")

    def expected(z, start, flag):
        rows = [start]
        for row in z:
            rows.append(single(rows[-1] * (0.5 - 0.25j) + row))
        return np.array(rows[1:]), rows[-1].conj() if flag else start

    inputs = [{"z": random_complex(3, 2), "start": random_complex(2), "flag": np.array(flag)} for flag in (True, False)]
    compile_graph((tmp_path / "converted.graph").read_text()).check(inputs, expected)


def test_complex_numbers_in_a_printed_graph(tmp_path):
    (tmp_path / "model.py").write_text(
        "class GraphModule(torch.nn.Module):\n"
        '    def forward(self, z: "c64[3]"):\n'
        '        add: "c64[3]" = torch.ops.aten.add.Tensor(z, (1.5-2e-01j), alpha = -1j)\n'
        "        return (add,)\n"
    )
    model = Model.compile(tmp_path / "model.py", devices=["cpu"])
    model.check([{"z": random_complex(3)}], lambda z: single(z - 1j * (1.5 - 0.2j)))


def test_check_holds_an_error_against_the_magnitude(tmp_path, compile_graph):
    library = compile_graph(graph({"z": "c64[2]"}, "clone z"), devices=["cpu"]).library
    given = save_tensors(tmp_path / "given.safetensors", {"z": single([1j, 1000])})
    for second, status, words in (
        (1000 + 0.01j, 0, "matches"),
        (1000 + 1j, 1, "at [1]: got 1000+0j, expected 1000+1j"),
    ):
        wanted = save_tensors(tmp_path / "wanted.safetensors", {"output_0": single([1j, second])})
        done = fxc("check", library, "--input", given, "--expected", wanted, status=status)
        assert words in done.stdout + done.stderr


def test_python_takes_strided_complex_arrays(compile_graph):
    library = compile_graph(graph({"z": "c128[n, 2]"}, "mul z, z"), devices=["cpu"]).library
    program = (
        "import sys, fxc, numpy\n"
        "z = (numpy.arange(12).reshape(2, 6) + 1j)[:, ::2].T\n"
        "numpy.testing.assert_array_equal(fxc.load(sys.argv[1])(z), z * z, strict=True)"
    )
    python_that_loads_libraries("-c", program, library, env={"PYTHONPATH": PYTHON_PATH})


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("relu z", "(aten.relu): is not supported for complex numbers"),
        ("add x, x; alpha: {complex: [0, 1]}", "(aten.add): is not supported for complex numbers"),
        ("linalg_matrix_norm z, 2", "(aten.linalg_matrix_norm): is not supported for complex numbers"),
        ("dropout z, 0.5, true", "(aten.dropout): is not supported for complex numbers"),
        ("mul_ x, z", "a result of type c64 cannot be stored in a tensor of type f32"),
        ("fft_rfft z", "needs a real tensor, got c64"),
        ("fft_fft z, 0", "a transform needs at least one point"),
        ("view_as_complex x", "needs a last dimension of size 2, got 3"),
    ],
)
def test_refusals(tmp_path, step, message):
    source = write_graph(tmp_path, graph({"z": "c64[3, 3]", "x": "f32[3, 3]"}, step))
    assert message in fxc("compile", source, "--emit", "ir", "-o", "-", status=1).stderr


def test_transforms_of_constant_lengths(check):
    """One stage, two with the twiddle factors apart and in the matrices, and a prime that is too large for a radix."""
    x, z = random_tensor(75, 64), random_complex(2, 67)
    check(
        {"x": x, "z": z},
        {
            "fft_rfft x, 70, 0, ortho": np.fft.rfft(x, 70, 0, "ortho"),
            "fft_ifft z": np.fft.ifft(z),
            "fft_irfft2 z, [3, 90]": np.fft.irfft2(z, (3, 90)),
            "_fft_r2c x, [1], 2, false": np.fft.fft(x, norm="forward"),
        },
        atol=2e-6,
    )


def test_transforms_of_many_rows(check):
    """The angle tells whether the first and the middle frequency are exactly real, also where a chirp found them."""
    x = random_tensor(48, 134) - 1
    even, chirped = np.fft.rfft(x, 70), np.fft.rfft(x)
    check(
        {"x": x},
        {
            "fft_rfft x, 70, 1, ortho": even / np.sqrt(70),
            "even = fft_rfft x, 70": None,
            "even_ends = slice even, 1, 0, 36, 35": None,
            "angle even_ends": np.pi * (even[:, ::35].real < 0),
            "chirped = fft_rfft x": None,
            "chirped_ends = slice chirped, 1, 0, 68, 67": None,
            "angle chirped_ends": np.pi * (chirped[:, ::67].real < 0),
        },
        atol=2e-6,
    )


def test_a_long_transform_is_accurate(compile_graph):
    x = random_tensor(36000, dtype=np.float64)
    model = compile_graph(graph({"x": "f64[36000]"}, "fft_rfft x"), devices=["cpu"])
    assert_close(model.run([{"x": x}])[0]["output_0"], np.fft.rfft(x), rtol=0, atol=1e-12)


def test_transform_of_a_free_length(compile_graph):
    model = compile_graph(graph({"z": "c64[2, n]"}, "fft_fft z"))
    model.check([{"z": random_complex(2, n)} for n in (1, 2, 16, 37)], lambda z: single(np.fft.fft(z)))


def test_short_time_transform_and_its_inverse(compile_graph):
    text = graph(
        {"x": "f32[n]", "window": "f32[12]"},
        "spectra = stft.center x, 16, 4, 12, window; return_complex: true",
        "signal = istft spectra, 16, 4, 12, window",
        outputs=["spectra", "signal"],
    )

    def expected(x, window):
        frames = np.lib.stride_tricks.sliding_window_view(np.pad(x, 8, "reflect"), 16)[::4]
        return single(np.fft.rfft(frames * np.pad(window, 2)).T), x[: len(x) // 4 * 4]

    model = compile_graph(text)
    model.check([{"x": random_tensor(n), "window": single(np.hamming(12))} for n in (9, 50)], expected)
    assert "add up to zero" in model.refusal({"x": random_tensor(20), "window": np.zeros(12, np.float32)})
