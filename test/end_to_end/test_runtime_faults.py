"""Each request for memory and each call of the driver fails in turn. clients/faults.c checks what a failure leaves."""

import json
import os
import re

import pytest
from harness import RUNTIME, SANITIZED, SIMULATOR, execute
from test_c_api import CLIENTS, COUNTER, build_client, compile_to, driver_totals

# The same function, with an index check, a size that depends on data, and a print.
EVENTFUL = COUNTER.replace(
    "    outputs: [out]",
    """\
      - {name: places, target: aten.nonzero, args: [x]}
      - {name: columns, target: aten.select, args: [places, 1, 1]}
      - {name: found, target: aten.embedding, args: [w, columns]}
      - {name: total, target: aten.sum, args: [found]}
      - {target: print, args: ["{}", total]}
    outputs: [out]""",
)
MEMORY, UNAVAILABLE, FAULT = 6, 4, 3
STRIDE = 1 if os.environ.get("SOAK") else 7  # for the longer rounds


@pytest.fixture(scope="module", params=["plain", "eventful"])
def client(request, tmp_path_factory):
    """The program, and its last arguments. A plan that waits cannot be captured."""
    text, words = {"plain": (COUNTER, ["captures"]), "eventful": (EVENTFUL, [])}[request.param]
    folder = tmp_path_factory.mktemp("faults")
    stub = compile_to(folder / "counter.c", text, flags=("--emit", "stub", "--weights", "external"))
    wrapped = re.findall(r"^(?:REFUSABLE|WRAP)\([^,]+, (\w+)", (CLIENTS / "allocator.c").read_text(), re.MULTILINE)
    files = [CLIENTS / "allocator.c", stub, *folder.glob("*.kernels.o"), RUNTIME]
    flags = [*(f"-Wl,--wrap={name}" for name in wrapped), "-Wno-missing-field-initializers", "-lm", "-ldl"]
    return build_client(folder, "faults", *files, SIMULATOR / "libcuda.so.1", *flags), words


def statuses(printed):
    return [int(line.split()[0]) for line in printed.splitlines()]


def test_each_request_for_memory_may_fail(client, device):
    program, words = client
    totals, printed = driver_totals(program.parent, program, device, "memory", *words)
    print(f"\n{len(statuses(printed))} failures")
    assert len(statuses(printed)) > 30
    assert set(statuses(printed)) == {MEMORY}
    assert device == "cpu" or totals["leaks"] == totals["errors"] == 0


def test_a_full_gpu_is_out_of_memory(client):
    assert statuses(execute(client[0], "cuda", "driver", env={"PTXSIM_MEMORY": 1000}).stdout) == [MEMORY]


def fail_each_call(client, mode, status, stride):
    """Gives the driver's function that failed, what the client printed, and how many objects were left."""
    program, words = client
    report = program.parent / "report.jsonl"
    totals, printed = driver_totals(program.parent, program, "cuda", mode, *words, env={"PTXSIM_FAIL_CALL": 0})
    assert (printed, totals["leaks"], totals["errors"]) == ("", 0, 0)
    print(f"\n{totals['driver_calls']} calls")
    for call in range(1, totals["driver_calls"] + 1, stride):
        report.write_text("")
        settings = {"PTXSIM_FAIL_CALL": call, "PTXSIM_FAIL_STATUS": status, "PTXSIM_REPORT": report}
        done = execute(program, "cuda", mode, *words, env=settings)
        leaks = sum(json.loads(line).get("leaks", 0) for line in report.read_text().splitlines())
        yield re.search(r"(cu\w+): failing as", done.stderr)[1], done.stdout, leaks


def test_each_driver_call_may_fail(client):
    seen = set()
    is_quick = "captures" in client[1] and not SANITIZED
    for function, printed, leaks in fail_each_call(client, "driver", 999, 1 if is_quick else STRIDE):
        seen.update(statuses(printed))
        assert not printed or f"{function.removesuffix('_v2')} failed with CUDA_ERROR_UNKNOWN" in printed
        # The driver may refuse to take an object back, or to enter the context for that. Neither has a status.
        assert not leaks or (not printed and re.search("Free|Destroy|Unload|Release|CtxPush|CtxPop", function)), printed
    assert seen - {UNAVAILABLE} == {FAULT}  # no GPU, when cuInit fails


def test_a_lost_context_is_reported_by_every_later_call(client):
    outcomes = [printed for _, printed, _ in fail_each_call(client, "lost", 700, STRIDE)]
    assert sum("CUDA_ERROR_ILLEGAL_ADDRESS" in printed for printed in outcomes) > len(outcomes) / 2
