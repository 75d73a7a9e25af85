"""The driver's rules, deferred work, graphs and settings."""

import os
import signal
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from simulator import call, download, launch, load, read_report, result_of, status_of, upload, wrap

INCREMENT = wrap("ld.global.u32 %r0, [%mine]; add.u32 %r0, %r0, 1; st.global.u32 [%mine], %r0;")
ZEROS = np.zeros(32, np.uint32)
NON_BLOCKING, PER_THREAD = 1, 2
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


def out():
    return np.zeros(1, np.uint64)


def test_work_waits_for_a_synchronisation():
    stream, host = result_of("cuStreamCreate", NON_BLOCKING), ZEROS.copy()
    data = upload(ZEROS)
    launch(load(INCREMENT), data, stream=stream)
    call("cuMemcpyDtoHAsync_v2", host, data, host.nbytes, stream)
    assert not download(data, ZEROS).any(), "the legacy stream does not wait for a non-blocking one"
    assert not host.any()
    call("cuStreamSynchronize", stream)
    assert (host == 1).all()


def test_the_legacy_stream_waits_for_blocking_streams():
    data = upload(ZEROS)
    launch(load(INCREMENT), data, stream=result_of("cuStreamCreate", 0))
    assert (download(data, ZEROS) == 1).all()


def test_each_thread_has_a_stream_of_its_own():
    data, kernel, context, host = upload(ZEROS), load(INCREMENT), result_of("cuCtxGetCurrent"), ZEROS.copy()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(call, "cuCtxSetCurrent", context).result()
        thread.submit(launch, kernel, data, stream=PER_THREAD).result()
    call("cuMemcpyDtoHAsync_v2", host, data, host.nbytes, PER_THREAD)
    call("cuStreamSynchronize", PER_THREAD)
    assert not host.any()
    assert (download(data, ZEROS) == 1).all(), "the legacy stream waits for it"


def test_freeing_does_not_wait_for_queued_work():
    data = upload(ZEROS)
    launch(load(INCREMENT), data)
    call("cuMemFree_v2", data)
    assert status_of("cuCtxSynchronize") == 700


def test_an_event_orders_only_the_work_before_it():
    first, event = result_of("cuStreamCreate", NON_BLOCKING), result_of("cuEventCreate", 0)
    data, kernel = upload(ZEROS), load(INCREMENT)
    launch(kernel, data, stream=first)
    call("cuEventRecord", event, first)
    launch(kernel, data, stream=first)
    assert status_of("cuEventElapsedTime", out(), event, event) == 600
    call("cuStreamWaitEvent", 0, event, 0)
    assert (download(data, ZEROS) == 1).all()
    assert status_of("cuEventElapsedTime", out(), event, event) == 0


def test_polling_ends():
    stream, event = result_of("cuStreamCreate", NON_BLOCKING), result_of("cuEventCreate", 0)
    data = upload(ZEROS)
    for value, query, handle in [(1, "cuStreamQuery", stream), (2, "cuEventQuery", event)]:
        call("cuMemsetD32Async", data, value, ZEROS.size, stream)
        call("cuEventRecord", event, stream)
        assert [status_of(query, handle) for _ in range(2)] == [600, 0]
        assert (download(data, ZEROS) == value).all()


def test_pageable_memory_is_read_at_once_and_pinned_memory_late():
    data, pinned, pageable = result_of("cuMemAlloc_v2", 8), result_of("cuMemAllocHost_v2", 4), np.ones(1, np.uint32)
    call("cuMemcpyDtoH_v2", pinned, upload(pageable), 4)
    five = upload(5 * pageable)
    stream = result_of("cuStreamCreate", NON_BLOCKING)
    call("cuMemcpyHtoDAsync_v2", data, pageable, 4, stream)
    call("cuMemcpyHtoDAsync_v2", data + 4, pinned, 4, stream)
    pageable[0] = 5
    call("cuMemcpyDtoH_v2", pinned, five, 4)
    call("cuStreamSynchronize", stream)
    assert download(data, ZEROS[:2]).tolist() == [1, 5]


def test_a_graph_runs_when_launched(report):
    stream, data, kernel = result_of("cuStreamCreate", NON_BLOCKING), upload(ZEROS), load(INCREMENT)
    call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    launch(kernel, data, stream=stream)
    assert result_of("cuStreamIsCapturing", stream, position=1) == 1
    graph = result_of("cuStreamEndCapture", stream, position=1)
    executable = result_of("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphDestroy", graph)
    for _ in range(3):
        call("cuGraphLaunch", executable, stream)
    call("cuStreamSynchronize", stream)
    assert (download(data, ZEROS) == 3).all()
    assert [line["kernel"] for line in read_report(report)] == ["test"] * 3


@pytest.mark.parametrize(
    ("status", "offence"),
    [
        (900, lambda stream: status_of("cuMemAlloc_v2", out(), 4)),
        (900, lambda stream: status_of("cuModuleLoadData", out(), INCREMENT.encode())),
        (900, lambda stream: status_of("cuStreamSynchronize", stream)),
        (900, lambda stream: status_of("cuCtxSynchronize")),
        (900, lambda stream: status_of("cuStreamSynchronize", result_of("cuStreamCreate", NON_BLOCKING))),
        (906, lambda stream: status_of("cuStreamSynchronize", 0)),
    ],
)
def test_an_offence_invalidates_a_capture(status, offence):
    stream = result_of("cuStreamCreate", 0)
    call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    assert offence(stream) == status
    assert status_of("cuStreamEndCapture", stream, out()) == 901
    assert status_of("cuStreamSynchronize", stream) == 0


@pytest.mark.parametrize("destroy", ["cuGraphDestroy", "cuGraphExecDestroy"])
@pytest.mark.parametrize(("mode", "statuses"), [(GLOBAL, (900, 901)), (RELAXED, (0, 0))])
def test_destroying_a_graph_invalidates_a_capture_unless_the_thread_is_relaxed(destroy, mode, statuses):
    stream, graph = result_of("cuStreamCreate", NON_BLOCKING), result_of("cuGraphCreate", 0)
    handle = graph if destroy == "cuGraphDestroy" else result_of("cuGraphInstantiateWithFlags", graph, 0)
    exchanged = np.array([mode], np.int32)
    call("cuStreamBeginCapture_v2", stream, GLOBAL)
    call("cuThreadExchangeStreamCaptureMode", exchanged)
    status = status_of(destroy, handle)
    call("cuThreadExchangeStreamCaptureMode", exchanged)
    assert (status, status_of("cuStreamEndCapture", stream, out())) == statuses


def test_a_node_update_changes_only_later_launches():
    kernel, first, second = load(INCREMENT), upload(ZEROS), upload(ZEROS)
    argument = np.array([first], np.uint64)
    pointers = np.array([argument.ctypes.data], np.uint64)

    def node(threads=32):
        sizes = np.array([1, 1, 1, threads, 1, 1, 0, 0], np.uint32).view(np.uint64)
        return np.array([kernel, *sizes.tolist(), pointers.ctypes.data, 0, 0, 0], np.uint64)

    graph = result_of("cuGraphCreate", 0)
    root = result_of("cuGraphAddKernelNode_v2", graph, 0, 0, node())
    executable = result_of("cuGraphInstantiateWithFlags", graph, 0)
    call("cuGraphLaunch", executable, 0)
    argument[0] = second
    call("cuGraphExecKernelNodeSetParams_v2", executable, root, node())
    argument[0] = 0  # the driver has its copy
    call("cuGraphLaunch", executable, 0)
    call("cuGraphLaunch", executable, 0)
    assert (download(first, ZEROS) == 1).all()
    assert (download(second, ZEROS) == 2).all()

    assert status_of("cuGraphAddKernelNode_v2", out(), graph, 0, 0, node()) == 801
    late = result_of("cuGraphAddKernelNode_v2", graph, np.array([root], np.uint64), 1, node())
    assert status_of("cuGraphExecKernelNodeSetParams_v2", executable, late, node()) == 1
    assert status_of("cuGraphExecKernelNodeSetParams_v2", executable, root, node(threads=2048)) == 1
    call("cuGraphDestroy", graph)
    assert status_of("cuGraphExecKernelNodeSetParams_v2", executable, root, node()) == 400


@pytest.mark.parametrize(
    ("machine", "abi", "flags", "status"),
    [(190, 7, 80, 801), (190, 8, 80 << 8, 801), (190, 8, 90 << 8, 209), (62, 0, 0, 200)],
)
def test_a_cubin_is_checked_and_then_refused(machine, abi, flags, status):
    header = struct.pack("<4sB3xB9xH28xI12x", b"\x7fELF", 2, abi, machine, flags)
    assert status_of("cuModuleLoadData", out(), header) == status


def test_contexts_and_captures_belong_to_a_thread():
    stream, context = result_of("cuStreamCreate", NON_BLOCKING), result_of("cuCtxGetCurrent")
    call("cuStreamBeginCapture_v2", stream, THREAD_LOCAL)
    calls = [
        ("cuMemAlloc_v2", out(), 4),
        ("cuCtxPushCurrent_v2", context),
        ("cuMemAlloc_v2", out(), 4),
        ("cuStreamEndCapture", stream, out()),
        ("cuCtxPopCurrent_v2", None),
        ("cuCtxPopCurrent_v2", None),
    ]
    with ThreadPoolExecutor(1) as thread:
        assert list(thread.map(lambda arguments: status_of(*arguments), calls)) == [201, 0, 0, 908, 0, 201]


def launch_status(kernel, grid_y=1, threads=32, shared=0):
    data = out()
    return status_of(
        "cuLaunchKernel", kernel, 1, grid_y, 1, threads, 1, 1, shared, 0, np.array([data.ctypes.data]), None
    )


def test_broken_rules_are_refused_and_explained(capfd):
    data, kernel, stream = upload(ZEROS), load(wrap("")), result_of("cuStreamCreate", 0)
    call("cuStreamDestroy_v2", stream)
    offences = [
        (1, "size is zero", lambda: status_of("cuMemAlloc_v2", out(), 0)),
        (2, "no room", lambda: status_of("cuMemAlloc_v2", out(), 1 << 50)),
        (1, "does not start", lambda: status_of("cuMemFree_v2", data + 4)),
        (1, "out of bounds", lambda: status_of("cuMemcpyHtoD_v2", data + 4, ZEROS, 128)),
        (1, "not a device pointer", lambda: status_of("cuMemcpyDtoD_v2", data, ZEROS, 4)),
        (1, "where a host pointer belongs", lambda: status_of("cuMemcpyHtoD_v2", data, data, 4)),
        (1, "overlap", lambda: status_of("cuMemcpyDtoD_v2", data, data + 4, 8)),
        (1, "grid 1 x 65536", lambda: launch_status(kernel, grid_y=65536)),
        (1, "grid 1 x 0", lambda: launch_status(kernel, grid_y=0)),
        (1, "exceeds 1024 threads", lambda: launch_status(kernel, threads=1025)),
        (
            1,
            "exceeds 64 threads",
            lambda: launch_status(load(wrap("").replace("data)", "data) .maxntid 64")), threads=96),
        ),
        (1, "cuFuncSetAttribute raises", lambda: launch_status(kernel, shared=49153)),
        (400, "not a live stream", lambda: status_of("cuStreamSynchronize", stream)),
        (900, "cannot be captured", lambda: status_of("cuStreamBeginCapture_v2", 0, THREAD_LOCAL)),
        (218, "cannot run on sm_80", lambda: status_of("cuModuleLoadData", out(), wrap("", target=90).encode())),
        (222, "newer", lambda: status_of("cuModuleLoadData", out(), b".version 9.9")),
    ]
    for status, message, offence in offences:
        assert offence() == status, message
        assert message in capfd.readouterr().err
    assert status_of("cuCtxSynchronize") == 0, "none of these is sticky"


@pytest.mark.parametrize(("architecture", "kilobytes"), [(80, 163), (86, 99), (90, 227)], indirect=["architecture"])
def test_the_architecture_sets_the_limits(architecture, kilobytes):
    assert [result_of("cuDeviceGetAttribute", i, 0) for i in (75, 76, 97)] == [
        *divmod(architecture, 10),
        kilobytes * 1024,
    ]
    kernel = load(wrap(""))
    assert status_of("cuFuncSetAttribute", kernel, 8, kilobytes * 1024 + 1) == 1
    call("cuFuncSetAttribute", kernel, 8, kilobytes * 1024)
    assert launch_status(kernel, shared=kilobytes * 1024) == 0


def test_pointer_kinds():
    assert result_of("cuPointerGetAttribute", 2, upload(ZEROS) + 8) == 2
    assert result_of("cuPointerGetAttribute", 2, result_of("cuMemAllocHost_v2", 4)) == 1
    assert status_of("cuPointerGetAttribute", out(), 2, ZEROS) == 1


def test_the_error_log_names_the_line():
    log = np.zeros(200, np.uint8)
    values = np.array([log.ctypes.data, log.size], np.uint64)
    assert status_of("cuModuleLoadDataEx", out(), wrap("what;").encode(), 2, np.int32([5, 6]), values) == 218
    assert log[: values[1]].tobytes() == b"kernel 'test', PTX line 8: unknown instruction 'what'"


def run_process(text, **settings):
    """Makes four driver calls, the last of them the allocation of `data`, and then runs `text`."""
    start = (
        "from simulator import *; call('cuInit', 0); call('cuCtxSetCurrent', result_of('cuDevicePrimaryCtxRetain', 0))"
    )
    script = f"{start}; data = result_of('cuMemAlloc_v2', 4); {text}"
    return subprocess.run([sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True)


def test_the_host_cannot_touch_device_memory():
    process = run_process("ctypes.string_at(data, 4)", ASAN_OPTIONS="handle_segv=0")
    assert process.returncode == -signal.SIGSEGV


def test_a_chosen_call_fails_and_totals_are_reported(report):
    process = run_process("print([status_of('cuMemsetD8_v2', data, 0, 4) for _ in range(3)])", PTXSIM_FAIL_CALL="6")
    assert process.stdout == "[0, 999, 0]\n"
    expected = {"event": "totals", "driver_calls": 7, "allocations": 1, "frees": 0, "leaks": 2, "errors": 1}
    assert expected.items() <= read_report(report)[0].items()


def test_a_chosen_fault_of_a_kernel_is_sticky():
    text = "print([status_of('cuMemsetD8_v2', data, 0, 4) for _ in range(3)])"
    assert run_process(text, PTXSIM_FAIL_CALL="6", PTXSIM_FAIL_STATUS="700").stdout == "[0, 700, 700]\n"


def test_a_fault_outlives_the_context():
    text = """launch(load(wrap("trap;")), data); print(
        status_of("cuCtxSynchronize"), status_of("cuDevicePrimaryCtxRelease_v2", 0),
        status_of("cuDevicePrimaryCtxRetain", np.zeros(1, np.uint64), 0))"""
    assert run_process(text).stdout == "719 0 719\n"


def test_the_child_of_a_fork_has_no_driver():
    text = "child = os.fork(); child and os.wait(); print(status_of('cuInit', 0), status_of('cuCtxSynchronize'))"
    assert run_process(text).stdout == "3 3\n0 0\n"
