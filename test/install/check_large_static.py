"""A static library with more weights than 32 bits reach. It needs 10 GB of disk."""

import json
import shutil

import linked
import numpy as np
import pytest
from graphs import graph, node
from harness import fxc, write_graph
from levels import ON_X86, ClientModel

COUNT = (1 << 30) + 1000


@pytest.mark.skipif(not ON_X86, reason="only x86-64 has a place for large data")
def test_weights_of_more_than_4_gib(tmp_path):
    text = graph({"at": "i64[2]"}, node(None, "index_select", "table", 0, "at"), weights={"table": f"i32[{COUNT}]"})
    source = write_graph(tmp_path, text + "\nweights_file: table.safetensors\n")
    header = (
        json.dumps({"table": {"dtype": "I32", "shape": [COUNT], "data_offsets": [0, 4 * COUNT]}}).encode().ljust(120)
    )
    try:
        with (tmp_path / "table.safetensors").open("wb") as file:
            file.write(np.int64(len(header)).tobytes() + header + np.int32(7).tobytes())
            file.seek(4 * (COUNT - 2), 1)
            file.write(np.int32(9).tobytes())
        words = ["compile", source, "-o", tmp_path / "m.a", "--target", "cpu", "--cpu"]
        assert "--weights external" in fxc(*words, "armv8-a", status=1).stderr
        fxc(*words, "x86-64")
        client = linked.compile_client(
            ["cc"], tmp_path / "client", "-Dfxc_entry=fxc_entry_m", tmp_path / "m.a", *linked.LIBRARIES
        )
        (results,) = ClientModel(source, client, ("cpu",), [client], "x86-64").run([{"at": np.int64([0, COUNT - 1])}])
        assert results["output_0"].tolist() == [7, 9]
    finally:
        shutil.rmtree(tmp_path)
