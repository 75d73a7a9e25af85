"""Tensor maps: the driver's rules for them, and the boxes that they move."""

import re

import numpy as np
import pytest
from simulator import call, download, empty_map, launch, load, result_of, status_of, tensor_map, upload

pytestmark = pytest.mark.parametrize("architecture", [90], indirect=True)


def copier(size, source, target, place=0):
    """Loads a box, and stores it both through the second map and as the bytes that shared memory holds."""
    rank, source, target = len(source), *(", ".join(map(str, corner[::-1])) for corner in (source, target))
    return load(f""".version 8.0
.target sm_90
.address_size 64
.visible .entry test(.param .u64 raw, .param .align 64 .b8 from[128], .param .align 64 .b8 to[128]) {{
    .reg .pred %p; .reg .b64 %d<4>; .shared .align 1024 .b8 box[{size + place}]; .shared .b64 full;
    ld.param.u64 %d0, [raw]; cvta.param.u64 %d1, from; cvta.param.u64 %d2, to; prefetch.tensormap [%d1];
    mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 %d3, [full], {size};
    cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes
        [box + {place}], [%d1, {{{source}}}], [full];
    again: mbarrier.test_wait.shared.b64 %p, [full], %d3; @!%p bra again;
    cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group [%d2, {{{target}}}], [box + {place}];
    cp.async.bulk.global.shared::cta.bulk_group [%d0], [box + {place}], {size};
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;
}}""")


@pytest.mark.parametrize("swizzle", range(4))
@pytest.mark.parametrize("rank", range(1, 6))
def test_boxes_are_filled_with_zeros_and_clipped(rank, swizzle, random):
    dtype = [np.uint8, np.uint16, np.uint32, np.uint64][(rank + swizzle) % 4]
    piece = 16 // np.dtype(dtype).itemsize
    row = piece << swizzle if swizzle else 3 * piece
    box, source, target = (2, 3, 4, 8, row)[-rank:], (1, -1, 2, -2, -piece)[-rank:], (1, 0, 3, 1, piece)[-rank:]
    # Rows end inside a piece, short of their stride.
    whole = random.integers(1, 255, (2, 3, 5, 7, row)[-rank:]).astype(dtype)
    inputs, outputs = whole[..., : row - piece - 1], whole[..., :-1]
    first, second, raw = upload(whole), upload(whole), upload(np.zeros(box, dtype))
    maps = tensor_map(first, inputs, box, swizzle), tensor_map(second, outputs, box, swizzle)
    launch(copier(np.zeros(box, dtype).nbytes, source, target), raw, *maps, threads=1)

    places, expected = np.indices(box).reshape(rank, -1).T, np.zeros(box, dtype)
    inside = ((places + source >= 0) & (places + source < inputs.shape)).all(1)
    expected[tuple(places[inside].T)] = inputs[tuple((places + source)[inside].T)]
    address = np.arange(expected.nbytes)
    image = download(raw, address.astype(np.uint8))[address ^ (address >> 3 & ((16 << swizzle) - 16))]
    np.testing.assert_array_equal(image.view(dtype).reshape(box), expected)
    inside = (places + target < outputs.shape).all(1)
    outputs[tuple((places + target)[inside].T)] = expected[tuple(places[inside].T)]
    np.testing.assert_array_equal(download(second, whole), whole)


def test_element_strides_skip_rows():
    values, picked = np.arange(36, dtype=np.uint32).reshape(9, 4), np.zeros((3, 4), np.uint32)
    result = upload(picked)
    maps = tensor_map(upload(values), values, (7, 4), steps=(3, 1)), tensor_map(result, picked, (3, 4))
    launch(copier(48, (1, 0), (0, 0)), upload(picked), *maps, threads=1)
    np.testing.assert_array_equal(download(result, picked), values[1::3])


def test_a_graph_takes_a_replaced_address():
    values = np.arange(8, dtype=np.uint32).reshape(2, 4)
    kernel, raw, source = copier(16, (0,), (0,)), np.array([upload(values[0])], np.uint64), empty_map()
    source[:] = np.frombuffer(tensor_map(upload(values[0]), values[0], (4,)), np.uint8)
    target = np.array(tensor_map(upload(values[0]), values[0], (4,)))
    pointers = np.array([array.ctypes.data for array in (raw, source, target)], np.uint64)
    sizes = np.array([1, 1, 1, 1, 1, 1, 0, 0], np.uint32).view(np.uint64)
    description = np.array([kernel, *sizes.tolist(), pointers.ctypes.data, 0, 0, 0], np.uint64)
    graph = result_of("cuGraphCreate", 0)
    node = result_of("cuGraphAddKernelNode_v2", graph, 0, 0, description)
    executable = result_of("cuGraphInstantiateWithFlags", graph, 0)
    call("cuTensorMapReplaceAddress", source, upload(values[1]))
    for expected in values:  # the node keeps its copy of the map until it is updated
        call("cuGraphLaunch", executable, 0)
        np.testing.assert_array_equal(download(int(raw[0]), expected), expected)
        call("cuGraphExecKernelNodeSetParams_v2", executable, node, description)
    assert status_of("cuTensorMapReplaceAddress", source, 4104) == 1
    assert status_of("cuTensorMapReplaceAddress", empty_map(), 4096) == 1


@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        ({}, 0, ""),
        ({"map": 32}, 1, "aligned to 64"),
        ({"address": 4104}, 1, "aligned to 16"),
        ({"rank": 0}, 1, "rank 0"),
        ({"rank": 6}, 1, "rank 6"),
        ({"sizes": [64, 0]}, 1, "axis 1: the size 0"),
        ({"sizes": [2**32 + 1, 8]}, 1, "axis 0: the size"),
        ({"strides": [136]}, 1, "the stride 136"),
        ({"strides": [2**40]}, 1, "below 2^40"),
        ({"box": [64, 257]}, 1, "side 257"),
        ({"box": [60, 8]}, 1, "rows of 120 bytes"),
        ({"steps": [1, 9]}, 1, "element stride 9"),
        ({"swizzle": 2}, 1, "exceed the swizzle"),
        ({"type": 16}, 1, "unknown type"),
        ({"type": 12}, 801, "not simulated"),
        ({"fill": 1}, 801, "not simulated"),
        ({"box": [32, 8]}, 801, "not simulated"),
    ],
)
def test_the_rules_of_encoding(change, status, message, capfd):
    room = np.zeros(256, np.uint8)
    given = {"map": 0, "type": 6, "rank": 2, "address": 4096, "sizes": [64, 8], "strides": [128], "box": [64, 8]}
    given |= {"steps": [1, 1], "interleave": 0, "swizzle": 3, "promotion": 0, "fill": 0} | change
    given["map"] += room.ctypes.data + -room.ctypes.data % 64
    for name, dtype in [("sizes", np.uint64), ("strides", np.uint64), ("box", np.uint32), ("steps", np.uint32)]:
        given[name] = np.array(given[name], dtype)
    assert status_of("cuTensorMapEncodeTiled", *given.values()) == status
    assert message in capfd.readouterr().err


@pytest.mark.parametrize(
    ("source", "target", "place", "rows", "status", "message"),
    [
        ((0, 1), (0, 0), 0, 4, 716, "starts 4 bytes into a row"),
        ((0, 0), (0, 0), 64, 4, 716, "multiple of 128"),
        ((0, 0), (-1, 0), 0, 4, 715, "negative index"),
        ((0,), (0,), 0, 4, 715, "has rank 2"),
        ((0, 0), (0, 0), 0, 3, 700, "offset 48 in an allocation of 48 bytes.*out of bounds"),
        ((0, 0), (0, 0), 0, 0, 715, "has not been encoded"),
    ],
)
def test_bad_copies(source, target, place, rows, status, message, capfd):
    values = np.ones((4, 4), np.uint32)
    first = tensor_map(upload(values[:rows]), values, (4, 4)) if rows else np.void(bytes(128))
    second = tensor_map(upload(values), values, (4, 4))
    launch(copier(64, source, target, place), upload(values), first, second, threads=1)
    assert status_of("cuCtxSynchronize") == status
    assert re.search(rf"thread \(0,0,0\): .*{message}", capfd.readouterr().err)
