""".pt2 archives as people have them: from older releases, zipped again, very large, damaged, or no export at all."""

import io
import json
import pickle
import resource
import struct
import zipfile
import zlib

import numpy as np
import pytest
from arrays import load_tensors
from harness import ROOT, SANITIZED, Model, fxc, random_tensor

FIXTURES = ROOT / "test" / "fixtures" / "pt2"
RELEASES = ["release_2_6", "release_2_7", "release_2_8", "in_place"]
GRAPH = "archive/models/model.json"
WEIGHTS_CONFIG = "archive/data/weights/model_weights_config.json"
TABLE = "archive/data/weights/weight_0"


def entries_of(source):
    with zipfile.ZipFile(source if isinstance(source, io.BytesIO) else FIXTURES / f"{source}.pt2") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(entries, method=zipfile.ZIP_DEFLATED, zip64=False):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, contents in entries.items():
            with archive.open(name, "w", force_zip64=zip64) as entry:
                entry.write(contents)
    return file.getvalue()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pt2"


def converted(path, contents):
    path.write_bytes(contents)
    fxc("convert", path, "-o", path.with_suffix(".graph"))
    return path.with_suffix(".graph").read_text(), path.with_suffix(".graph.safetensors").read_bytes()


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    if not SANITIZED:  # ASan reserves terabytes
        resource.setrlimit(resource.RLIMIT_DATA, (512 << 20, 512 << 20))


def refusal(path, contents=None):
    """Within 10 s of processor time and 512 MiB."""
    if contents is not None:
        path.write_bytes(contents)
    message = fxc("convert", path, "-o", path.with_suffix(".graph"), status=1, preexec_fn=capped).stderr
    assert message.startswith(f"{path}: error: ") and list(path.parent.iterdir()) == [path]
    path.unlink()  # some are large, and pytest keeps its folders
    return message


# ---- Exports ----


def stateful(x):
    weights = np.arange(6.0).reshape(2, 3) + np.arange(12.0, 18.0).reshape(3, 2).T
    return (x * weights.sum(0)).max(1).clip(0.1)[1:]


@pytest.mark.parametrize("name", RELEASES)
def test_each_release_gives_the_same_results(path, name):
    path.write_bytes((FIXTURES / f"{name}.pt2").read_bytes())
    model = Model.compile(path, devices=["cpu"])
    model.check([{"x": random_tensor(3, 3)}, {"x": random_tensor(9, 3)}], stateful)
    assert "input 'x'" in model.refusal({"x": random_tensor(2, 3)})


def test_one_of_several_models(path):
    contents = (FIXTURES / "several.pt2").read_bytes()
    assert "pick one with --model: 'stateful', 'guarded'" in refusal(path, contents)
    path.write_bytes(contents)
    Model.compile(path, ["--model", "stateful"], ["cpu"]).check([{"x": random_tensor(4, 3)}], stateful)


@pytest.mark.parametrize("name", RELEASES)
def test_zipping_again_changes_nothing(path, name):
    expected, entries = converted(path, (FIXTURES / f"{name}.pt2").read_bytes()), entries_of(name)
    from_macos = {"My model/": b""} | {f"My model/{key}": value for key, value in sorted(entries.items())}
    from_macos |= {f"__MACOSX/{key}": b"attributes" for key in from_macos} | {"My model/.DS_Store": b""}
    from_windows = {key.replace("/", "\\"): value for key, value in entries.items()}
    with_comment = zipped(entries, zipfile.ZIP_STORED)[:-2] + b"\x05\0notes"
    for contents in [zipped(entries, zip64=True), zipped(from_macos), zipped(from_windows), with_comment]:
        assert converted(path, contents) == expected


def test_a_constant_is_not_mistaken_for_state_of_the_same_name(path):
    entries = entries_of("in_place")
    expected = converted(path, zipped(entries))
    config = json.loads(entries[WEIGHTS_CONFIG])
    config["config"]["total"] = config["config"]["table"]
    assert converted(path, zipped(entries | {WEIGHTS_CONFIG: json.dumps(config).encode()})) == expected


def test_an_update_takes_its_value_from_the_graph(path):
    entries = entries_of("functional")
    expected = converted(path, zipped(entries))
    program = json.loads(entries[GRAPH])
    (update,) = (spec for spec in program["graph_module"]["signature"]["output_specs"] if "buffer_mutation" in spec)
    update["buffer_mutation"]["arg"]["name"] = "b_total"
    assert converted(path, zipped(entries | {GRAPH: json.dumps(program).encode()})) == expected


@pytest.mark.parametrize("name", ["elsewhere", "turned", "sliced"])
def test_as_strided_sees_the_memory_that_export_saw(path, name):
    graph, x = path.with_suffix(".graph"), random_tensor(3 + (name != "sliced"), 2)
    fxc("convert", FIXTURES / "strided.pt2", "--model", name, "-o", graph)
    first = x[:2, 0] if name == "turned" else x[0]
    Model.compile(graph, devices=["cpu"]).check([{"x": x, "other": x[:3]}], [first + [3, 4] + x[:3].sum()])


def write_zip64(path, entries, holes=None, claims=None):
    """Stores each entry after as many unwritten bytes as `holes` says, without a checksum. An entry in `claims` is
    deflated instead, and claims to inflate to that size."""
    directory = b""
    with open(path, "wb") as file:
        for name, contents in entries.items():
            hole, claim = (holes or {}).get(name, 0), (claims or {}).get(name)
            packed = zlib.compress(contents)[2:-4] if claim else contents
            fields = struct.pack("<HHH8xiiH", 45, 0, 8 if claim else 0, -1, -1, len(name))
            extra = struct.pack("<HHQQQ", 1, 24, claim or hole + len(packed), hole + len(packed), file.tell())
            directory += b"PK\1\2\0\0" + fields + struct.pack("<H10xi", len(extra), -1) + name.encode() + extra
            file.write(b"PK\3\4" + fields + b"\0\0" + name.encode())
            file.seek(hole, io.SEEK_CUR)
            file.write(packed)
        end_of_zip64(file, directory, len(entries))


def end_of_zip64(file, directory, count):
    start = file.tell()
    file.write(directory + b"PK\6\6" + struct.pack("<QHH8xQQQQ", 44, 45, 45, count, count, len(directory), start))
    file.write(b"PK\6\7" + struct.pack("<4xQI", start + len(directory), 1) + b"PK\5\6" + b"\xff" * 16 + b"\0\0")


def test_weights_beyond_4_gib(path):
    entries, hole = entries_of("in_place"), 5 << 30
    expected = converted(path, zipped(entries))
    config = json.loads(entries[WEIGHTS_CONFIG])
    for key in ("table", "tied"):
        config["config"][key]["tensor_meta"]["storage_offset"]["as_int"] = hole // 4
    table = f"archive/data/weights/{config['config']['table']['path_name']}"
    write_zip64(path, entries | {WEIGHTS_CONFIG: json.dumps(config).encode()}, holes={table: hole})
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    fxc("convert", path, "-o", path.with_suffix(".graph"), preexec_fn=capped)
    assert sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before < 2, "seconds: the hole was read"
    path.unlink()
    assert path.with_suffix(".graph").read_text().replace(f", storage_offset: {hole // 4}", "") == expected[0]
    assert load_tensors(path.with_suffix(".graph.safetensors"))["table"].tolist() == [[0, 1, 2], [3, 4, 5]]


# ---- Other files ----


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("torchscript.pt", "a TorchScript file"),
        ("checkpoint.pt", "a torch.save checkpoint"),
        ("old_checkpoint.pt", "an old torch.save checkpoint"),
        ("linear.onnx", "an ONNX model"),
        ("aotinductor.pt2", "an AOTInductor package"),
    ],
)
def test_another_kind_of_model_is_named(path, name, kind):
    message = refusal(path, (FIXTURES / name).read_bytes())
    assert kind in message and "torch.export.save" in message


def test_a_git_lfs_pointer(path):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'5a' * 32}\nsize 11953\n"
    assert "git lfs pull" in refusal(path, pointer.encode())


def test_an_export_inside_another_archive(path):
    assert "unpack it" in refusal(path, zipped({"model.pt2": (FIXTURES / "in_place.pt2").read_bytes()}))


def test_two_exports_in_one_archive(path):
    assert "several exports" in refusal(path, zipped(entries_of("in_place") | entries_of("release_2_8")))


def test_other_compression(path):
    assert "other than deflate" in refusal(path, zipped(entries_of("in_place"), zipfile.ZIP_BZIP2))


# ---- Damage ----


@pytest.mark.parametrize("name", RELEASES)
def test_a_changed_bit_in_a_weight(path, name):
    contents, values = (FIXTURES / f"{name}.pt2").read_bytes(), np.arange(6, dtype=np.float32).tobytes()
    assert "checksum is wrong" in refusal(path, contents.replace(values, b"\1" + values[1:]))


def test_an_archive_that_ends_after_its_pickled_weights(path):
    contents = (FIXTURES / "release_2_7.pt2").read_bytes()
    assert "cut short" in refusal(path, contents[: contents.index(b"PK\5\6") + 22])


def with_pickle(contents):
    entries = entries_of("release_2_7")
    (name,) = (name for name in entries if name.endswith("serialized_state_dict.pt"))
    return zipped(entries | {name: zipped({"archive/data.pkl": contents}, zipfile.ZIP_STORED)}, zipfile.ZIP_STORED)


def test_a_pickle_calls_nothing(path):
    class Call:
        def __reduce__(self):
            return open, (str(path.with_name("made")), "w")

    message = refusal(path, with_pickle(pickle.dumps({"table": Call(), "tied": Call()}, 2)))
    assert "open, not as a plain tensor" in message


# ---- Limits ----


def test_too_many_entries(path):
    with open(path, "wb") as file:
        file.write(b"PK\3\4")
        end_of_zip64(file, (b"PK\1\2" + bytes(42)) * 1_000_001, 1_000_001)
    assert "more than 1000000 entries" in refusal(path)


def test_entries_that_overlap(path):
    contents = zipped(entries_of("in_place") | {"archive/extra/a": bytes(1 << 16)}, zipfile.ZIP_STORED)
    start, end = contents.index(b"PK\1\2"), contents.index(b"PK\5\6")
    last = contents[contents.rindex(b"PK\1\2") : end]
    with open(path, "wb") as file:
        file.write(contents[:start])
        end_of_zip64(file, contents[start:end] + last.replace(b"extra/a", b"extra/b"), 0)
    assert "claim more bytes than it has" in refusal(path)


@pytest.mark.parametrize(
    ("name", "claim", "words"),
    [
        (TABLE, 1 << 60, "inflates to more than this machine's memory or its own size allows"),
        (TABLE, 2 << 30, "inflates to more than this machine's memory or its own size allows"),
        (TABLE, 1 << 20, "cannot be inflated"),
        (GRAPH, 2 << 20, "more than 256 times its size"),
    ],
)
def test_a_false_claim_of_size(path, name, claim, words):
    write_zip64(path, entries_of("in_place"), claims={name: claim})
    assert words in refusal(path)


def test_an_inner_archive_shares_the_limit_on_inflation(path):
    entries = entries_of("release_2_7")
    (name,) = (name for name in entries if name.endswith("serialized_state_dict.pt"))
    write_zip64(path, {"data.pkl": b"}.", "padding": bytes(1 << 20), "data/0": b""}, claims={"data/0": 400 << 20})
    assert "its own size allows" in refusal(path, zipped(entries | {name: path.read_bytes()}))


def test_json_over_1_gib(path):
    write_zip64(path, entries_of("in_place"), holes={GRAPH: 1 << 30})
    assert "larger than 1 GiB" in refusal(path)


def test_json_with_too_many_values(path):
    write_zip64(path, entries_of("in_place") | {GRAPH: b"[" + b"0," * 50_000_000 + b"0]"})
    assert "more than 50000000 values" in refusal(path)


def test_json_that_nests_too_deep(path):
    assert "more than 512 levels" in refusal(path, zipped(entries_of("in_place") | {GRAPH: b"[" * 100_000}))


def test_a_pickle_with_too_many_operations(path):
    assert "more than 4000000 operations" in refusal(path, with_pickle(b"(" * 4_000_001))


def test_a_pickle_over_64_mib(path):
    assert "larger than 64 MiB" in refusal(path, with_pickle(bytes((64 << 20) + 1)))


@pytest.mark.parametrize(
    ("sizes", "words"),
    [([1 << 20, 1 << 20], "more than 16 GiB"), ([1 << 40, 1 << 40], "64 bits"), ([1] * 33, "at most 32")],
)
def test_a_weight_that_expands_too_far(path, sizes, words):
    entries = entries_of("in_place")
    config = json.loads(entries[WEIGHTS_CONFIG])
    layout = {"sizes": [{"as_int": size} for size in sizes], "strides": [{"as_int": 0}] * len(sizes)}
    config["config"]["turned"]["tensor_meta"] |= layout
    message = refusal(path, zipped(entries | {WEIGHTS_CONFIG: json.dumps(config).encode()}))
    assert "weight 'turned'" in message and words in message
