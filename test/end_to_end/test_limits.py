"""A file at a limit of docs/reference/limits.md is read, and a file past it is refused in little time and memory."""

import os
import resource

import pytest
from graphs import graph, node
from harness import SANITIZED, fxc

HEAD = "fxc_graph: 1\ninputs:\n  x: f32[n]\n"
END = "outputs: [x]\n"


def cap():
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30) if SANITIZED else (5, 5))
    if not SANITIZED:  # ASan reserves terabytes
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


def convert(folder, text, status):
    (folder / "model").write_text(text)
    return fxc("convert", "model", "-o", "out", cwd=folder, status=status, preexec_fn=cap).stderr


def lists(depth):
    return f"{HEAD}outputs: {'[' * (depth - 1)}{']' * (depth - 1)}\n"


def graphs(depth):
    opening = "nodes: [{target: repeat, args: [1], body: {inputs: [i], outputs: [], "
    return f"{{fxc_graph: 1, outputs: [], {opening * depth}{'}}]' * depth}}}"


def merges(depth):
    return f"{HEAD}{END}symbols: {'{<<: ' * depth}{{n: {{min: 2}}}}{'}' * depth}\n"


def rank(count):
    return f"{HEAD}  y: f32[{'1, ' * count}]\n{END}"


def parentheses(depth):
    return f"{HEAD}  y: f32[{'(' * (depth - 1)}n{')' * (depth - 1)}]\n{END}"


def terms(count):
    return f"{HEAD}  y: f32[{' + '.join(f's{k}' for k in range(count))}]\n{END}"


def factors(count):
    return f"{HEAD}  y: f32[{' * '.join('n' * count)}]\n{END}"


def tag_lines(length):
    return f"%TAG ! {'t' * (length - 6)}\n---\n{HEAD}{END}"


def printed_brackets(depth):
    return f"def forward(self):\n  return {'[' * depth}{']' * depth}\n"


def printed_graphs(depth):
    calling = "def forward(self):\n g = self.g\n torch.ops.higher_order.map_impl(g)\n return ()\nclass g():\n"
    return calling * depth + "def forward(self):\n return ()\n"


@pytest.mark.parametrize(
    ("make", "limit", "words"),
    [
        (lists, 512, "nested more than 512 levels deep"),
        (graphs, 64, "nested more than"),
        (merges, 16, "'<<' is nested more than 16 deep"),
        (rank, 32, "more than 32 dimensions"),
        (parentheses, 200, "nested more than 200 levels deep"),
        (terms, 2048, "too many terms"),
        (factors, 64, "too many terms"),
        (tag_lines, 4096, "longer than 4096 bytes"),
        (printed_brackets, 64, "nested more than 64 deep"),
        (printed_graphs, 64, "nested more than 64 deep"),
    ],
)
def test_at_a_limit_just_past_it_and_far_past_it(tmp_path, make, limit, words):
    convert(tmp_path, make(limit), 0)
    for count in (limit + 1, 50000):
        message = convert(tmp_path, make(count), 1)
        assert words in message and message.split(":")[1].isdigit()


def test_aliases_that_double_at_each_level(tmp_path):
    def doubling(levels):
        items = "".join(f"  - &a{k + 1} [*a{k}, *a{k}]\n" for k in range(levels))
        return f"{HEAD}outputs:\n  - &a0 [x, x]\n{items}"

    convert(tmp_path, doubling(14), 0)
    assert "model:24: error: aliases expand to more than 4000000 items" in convert(tmp_path, doubling(60), 1)


def test_aliases_of_a_long_string(tmp_path):
    text = f"{HEAD}outputs: [&a {'w' * 1000000}{', *a' * 100000}]\n"
    assert "aliases expand to more than" in convert(tmp_path, text, 1)


def test_a_power_of_a_sum(tmp_path):
    assert "too many terms" in convert(tmp_path, f"{HEAD}  y: f32[(a + b + c + d + e + f) ** 60]\n{END}", 1)


@pytest.mark.parametrize("name", ["model", "ops"])
def test_text_over_one_gibibyte(tmp_path, name):
    (tmp_path / "model").write_text(HEAD + END)
    (tmp_path / "ops").write_text("fxc_ops: 1\n")
    os.truncate(tmp_path / name, (1 << 30) + 1)  # sparse
    done = fxc(*"compile model --ops ops --emit ir -o out".split(), cwd=tmp_path, status=1, preexec_fn=cap)
    assert f"{name}: error: the file is larger than 1 GiB" in done.stderr


def test_a_node_that_is_part_of_thousands_of_kernels_is_explained_in_little_memory(tmp_path):
    names = [f"v{k}" for k in range(4000)]
    pieces = [f"{name} = mul x, {k}.5" for k, name in enumerate(names)]
    (tmp_path / "model").write_text(graph({"x": "f32[n]"}, *pieces, node("whole", "cat", names)))
    explained = fxc(*"explain model --all --target cpu --cpu native".split(), cwd=tmp_path, preexec_fn=cap).stdout
    assert explained.count("aten.cat") > len(names)
