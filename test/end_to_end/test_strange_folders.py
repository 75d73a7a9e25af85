"""Compiling in a folder that someone else made reads and writes nothing outside it, and takes no code from it."""

import os
import re

import numpy as np
import pytest
from arrays import save_tensors
from harness import Model, fxc, write_graph

SCALE = """
    inputs: {x: "f32[2]"}
    weights: {w: "f32[2]"}
    weights_file: FILE
    nodes: [{name: y, target: aten.mul, args: [x, w]}]
    outputs: [y]
"""
CALL = (
    'inputs: {x: "f32[2]"}\nop_bodies: {demo::f: FILE}\nnodes: [{name: y, target: demo.f, args: [x]}]\noutputs: [y]\n'
)
X, W = np.float32([1, 2]), np.float32([3, 5])
COMPILE = ["compile", "model.graph", "-o", "model.so", "--target", "cpu"]


@pytest.fixture
def private(tmp_path):
    """A folder whose name starts like the downloaded one's."""
    return write_graph(tmp_path / "download_private", SCALE.replace("FILE", "weights.safetensors"), {"w": W}).parent


@pytest.fixture
def folder(tmp_path):
    write_graph(tmp_path / "download", SCALE.replace("FILE", "weights.safetensors"), {"w": W})
    return tmp_path / "download"


def assert_scales(folder):
    Model(None, folder / "model.so", ("cpu",)).check([{"x": X}], [X * W])


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


# ---- What a graph names ----


@pytest.mark.parametrize(
    ("text", "name"), [(SCALE, "weights.safetensors"), (CALL, "model.graph")], ids=["data", "body"]
)
@pytest.mark.parametrize("way", ["absolute", "parent", "link", "linked_folder"])
def test_a_graph_reads_outside_only_when_allowed(folder, private, text, name, way):
    (folder / "link").symlink_to(private / name)
    (folder / "inner").symlink_to(private)
    (folder / "weights.safetensors").unlink()
    (folder / "weights.safetensors").symlink_to(private / "weights.safetensors")
    paths = {"absolute": private / name, "parent": f"../{private.name}/{name}", "link": "link"}
    write_graph(folder, text.replace("FILE", str(paths.get(way, f"inner/{name}"))))
    for words in (COMPILE, ["convert", "model.graph", "-o", "copy.graph"]):
        message = fxc(*words, cwd=folder, status=1).stderr
        assert "leads outside the folder of model.graph" in message and "--allow-read" in message
    fxc(*COMPILE, "--allow-read", private, cwd=folder)
    assert_scales(folder)


def test_the_graphs_folder_and_the_current_one_are_open(tmp_path, folder, private):
    fxc("compile", folder / "model.graph", "--emit=ir", "-o-", cwd=private)
    write_graph(folder, SCALE.replace("FILE", f"../{private.name}/weights.safetensors"))
    fxc("compile", folder / "model.graph", "--emit=ir", "-o-", cwd=tmp_path)
    fxc("compile", "model.graph", "--emit=ir", "-o-", cwd=folder, env={"FXC_ALLOW_READ": private})


def test_a_listed_body_opens_no_folder_of_its_own(folder, private):
    """The body's path passes through the private folder, and comes back by a link."""
    (folder / "model.graph").rename(folder / "body.graph")
    (private / "back.graph").symlink_to(folder / "body.graph")
    write_graph(folder, CALL.replace("FILE", str(private / "back.graph")))
    assert "weights.safetensors leads outside" in fxc(*COMPILE, cwd=folder, status=1).stderr


@pytest.mark.parametrize("text", [SCALE, CALL], ids=["data", "body"])
def test_a_pipe_is_refused_at_once(folder, text):
    os.mkfifo(folder / "pipe")
    write_graph(folder, text.replace("FILE", "pipe"))
    assert "pipe is not a regular file" in fxc(*COMPILE, cwd=folder, status=1, timeout=20).stderr


def test_a_reproducer_has_its_bodies_beside_it(tmp_path, folder):
    (folder / "model.graph").rename(folder / "body.graph")
    source = write_graph(folder, CALL.replace("FILE", "body.graph"))
    (tmp_path / "out").mkdir()
    inputs, wrong = save_tensors(tmp_path / "in", {"x": X}), save_tensors(tmp_path / "wrong", {"output_0": X})
    fxc("minify", source, "-o", tmp_path / "out" / "model.graph", "-i", inputs, "-e", wrong, "--target=cpu")
    fxc(*COMPILE, cwd=tmp_path / "out")
    assert_scales(tmp_path / "out")


# ---- Files that are in the way ----


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("fxc.yaml", COMPILE),
        ("model.h", COMPILE),
        ("model.weights", [*COMPILE, "--weights=external"]),
        ("model.d", [*COMPILE, "-MD"]),
        ("copy.graph.safetensors", ["convert", "model.graph", "-o", "copy.graph"]),
    ],
)
def test_a_pipe_under_a_name_that_fxc_chose(folder, name, words):
    os.mkfifo(folder / name)
    assert fxc(*words, cwd=folder, status=1, timeout=20).stderr.startswith(f"{name}: error")


def test_a_stub_is_not_written_through_a_link(folder, private):
    before = snapshot(private)
    (folder / "fxc_runtime").symlink_to(private)
    assert "is a link" in fxc("compile", "model.graph", "--emit=stub", "-o", "model.c", cwd=folder, status=1).stderr
    assert snapshot(private) == before


# ---- fxc.yaml ----


def test_settings_grant_no_folder_and_lie_in_their_own(folder, private):
    (private / "fxc.yaml").write_text("allow-read: /\n")
    assert "there is no setting 'allow-read'" in fxc("config", cwd=private, status=2).stderr
    (folder / "fxc.yaml").symlink_to(private / "fxc.yaml")
    assert "leads outside the current folder" in fxc("config", cwd=folder, status=1).stderr


def reused(folder, user, *flags):
    log = fxc(*COMPILE, "-v", *flags, cwd=folder, env={"XDG_CACHE_HOME": folder.parent / user}).stderr
    return int(re.search(r"(\d+) from the cache", log)[1])


def test_a_cache_that_settings_name_serves_only_its_writer(tmp_path, folder):
    (folder / "fxc.yaml").write_text("cache-dir: kernels\n")
    assert [reused(folder, user) for user in ("author", "author")] == [0, 1]
    assert reused(folder, "reader", "--cache-dir", "kernels") == 1
    assert [reused(folder, user) for user in ("reader", "reader")] == [0, 1]
    assert (tmp_path / "reader" / "fxc" / "secret").stat().st_mode & 0o777 == 0o600
    assert_scales(folder)


@pytest.mark.parametrize("path", ["PRIVATE/new", "../download_private", "absent/../../download_private", "link", "."])
def test_settings_put_no_cache_outside(folder, private, path):
    before = snapshot(private)
    (folder / "link").symlink_to(private)
    (folder / "v1").symlink_to(private)
    (folder / "fxc.yaml").write_text(f"cache-dir: {path.replace('PRIVATE', str(private))}\n")
    assert "fxc.yaml:1: note: cache-dir leads outside" in fxc(*COMPILE, cwd=folder).stderr
    assert snapshot(private) == before


def test_a_ledger_that_is_a_link_is_not_written(folder, private):
    before = snapshot(private)
    (folder / "v1").mkdir()
    os.link(private / "model.graph", folder / "v1" / "ledger")
    (folder / "fxc.yaml").write_text("cache-dir: .\n")
    fxc(*COMPILE, cwd=folder)
    assert snapshot(private) == before


def test_settings_do_not_shrink_the_users_cache(tmp_path, folder):
    entry = tmp_path / "user" / "fxc" / "v1" / ("0" * 64)
    entry.parent.mkdir(parents=True)
    entry.write_bytes(bytes(2 << 20))
    (folder / "fxc.yaml").write_text("cache-size: 1\n")
    reused(folder, "user")
    assert entry.exists()


def test_settings_that_change_results_are_named(folder):
    (folder / "fxc.yaml").write_text("rtol: 10\ntf32: true\nprints: drop\nseed: 7\n")
    notes = fxc(*COMPILE, cwd=folder).stderr
    assert "fxc.yaml:2: note: tf32 is on" in notes and "fxc.yaml:3: note: the model's prints are dropped" in notes
    files = ["-i", save_tensors(folder / "in", {"x": X}), "-e", save_tensors(folder / "wrong", {"output_0": X})]
    done = fxc("check", "model.so", *files, cwd=folder, env={"FXC_ATOL": 0.5})
    assert "matches: f32[2], largest error 8 (rtol 10 from fxc.yaml:1, atol 0.5 from FXC_ATOL)" in done.stdout
    assert "fxc.yaml:4: note: the seed is 7" in done.stderr
    message = fxc("minify", "model.graph", "-o", "small.graph", "--target=cpu", *files, cwd=folder, status=1).stderr
    assert "does not fail with rtol 10 from fxc.yaml:1" in message
    (folder / "ops.yaml").write_text("fxc_ops: 1\nops: {demo::f: {body: model.graph, reference: model.graph}}\n")
    assert "reference with rtol 10 from fxc.yaml:1" in fxc("opcheck", "ops.yaml", "--trials=1", cwd=folder).stdout
