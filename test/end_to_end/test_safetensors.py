"""The rules of the safetensors format, for a graph's weights."""

import struct

import pytest
from arrays import load_tensors
from harness import fxc, write_graph

GRAPH = "inputs: {}\nweights_file: w.safetensors\nweights: {a: 'i8[2]'}\nnodes: []\noutputs: [a]\n"
FIRST = '"a":{"dtype":"I8","shape":[2],"data_offsets":[0,2]}'


def beside(dtype, shape, start, end):
    return f'{{"b":{{"dtype":"{dtype}","shape":{shape},"data_offsets":[{start},{end}]}},{FIRST}}}'


def convert(folder, header, data, status, length=None):
    with open(folder / "w.safetensors", "wb") as file:
        file.write(struct.pack("<Q", length or len(header)) + header.encode())
        file.truncate(8 + (length or len(header)))
        file.seek(0, 2)
        file.write(bytes(range(1, 1 + data)))
    return fxc("convert", write_graph(folder, GRAPH), "-o", folder / "out.graph", status=status).stderr


@pytest.mark.parametrize(
    ("header", "data"),
    [
        (f"{{{FIRST}}}\n\t ", 2),
        (f'{{"__metadata__":null,{FIRST}}}', 2),
        (f'{{"__metadata__":{{"a":"b"}},{FIRST}}}', 2),
        (f"{{{FIRST}}}".replace('"a"', r'"\u0061"'), 2),
        (beside("F64", [], 2, 10), 10),
        (beside("F32", [3, 0], 0, 0), 2),
    ],
)
def test_what_the_format_allows(tmp_path, header, data):
    convert(tmp_path, header, data, 0)
    assert load_tensors(tmp_path / "out.graph.safetensors")["a"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("header", "data", "words"),
    [
        (beside("I8", [2], 1, 3), 3, "tensor 'b' does not start where the one before it ends: they overlap"),
        (beside("I8", [2], 3, 5), 5, "tensor 'b' does not start where the one before it ends: there is a gap"),
        (beside("I8", [2], 2, 4), 6, "2 bytes follow the last tensor"),
        (beside("I8", [4], 2, 6), 4, "tensor 'b': the file is cut short: 2 bytes are missing"),
        (beside("I16", [2], 2, 4), 4, "tensor 'b': its shape needs 4 bytes, but it has 2"),
        (beside("I8", [2], 4, 2), 4, "tensor 'b': its data_offsets are in the wrong order"),
        (beside("I8", [-1], 2, 2), 2, "tensor 'b': a size is negative"),
        (beside("I8", [2**32, 2**32], 2, 2), 2, "tensor 'b': its size does not fit in 64 bits"),
        (beside("I8", [1] * 33, 2, 3), 3, "tensor 'b': it has 33 dimensions"),
        (beside("F8_E8M0", [1], 2, 3), 3, "tensor 'b': the element type F8_E8M0 is not supported"),
        (f"{{{FIRST},{FIRST}}}", 2, "tensor 'a': the name is repeated"),
        (f"{{{FIRST}}}".replace('"shape"', '"dtype":"U8","shape"'), 2, "tensor 'a': one of its fields is repeated"),
        (f"{{{FIRST}}}\0", 2, "not valid JSON"),
    ],
)
def test_what_it_forbids(tmp_path, header, data, words):
    assert words in convert(tmp_path, header, data, 1)


def test_the_limit_on_the_header(tmp_path):
    assert "the limit is 100000000" in convert(tmp_path, "{", 0, 1, length=100_000_001)
