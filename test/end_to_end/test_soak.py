"""Long use: calls on eight threads, loads and unloads, and forks amid calls. `make soak` runs these at full length."""

import json
import os
import time

import pytest
from harness import SANITIZED, execute
from test_c_api import build_client, compile_to, driver_totals
from test_serving import ENDLESS, ZERO

FULL = bool(os.environ.get("SOAK"))
CALLS, LOADS, FORKS = (100_000, 1000, 200) if FULL else (500, 10, 10)
SIMULATED_SHARE = 10  # the simulator gets one in so many of the calls and forks
HOUR = 3600
WATCH = ("-g", "-fsanitize=thread")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_to(tmp_path_factory.mktemp("soak") / "counter.so", flags=("--weights", "external"))


@pytest.fixture(scope="module")
def client(library):
    return build_client(library.parent, "soak", "-ldl")


def share(count, device):
    return count if device == "cpu" else count // SIMULATED_SHARE


def growth(client, library, device, scenario, count):
    """What the process came to hold after it was warm."""
    start = time.monotonic()
    # glibc counts a block in a thread's cache as being in use.
    settings = {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    totals, printed = driver_totals(
        library.parent, client, library, device, scenario, count, env=settings, timeout=HOUR
    )
    assert device == "cpu" or totals["leaks"] == totals["errors"] == 0
    warm, end = map(json.loads, printed.splitlines())
    grown = {name: end[name] - warm[name] for name in end}
    print(f"\n{count} {scenario} on {device} in {time.monotonic() - start:.0f} s: from {warm}, grew by {grown}")
    return grown


@pytest.mark.parametrize("scenario", ["calls", "loads"])
def test_nothing_grows(client, library, device, scenario):
    grown = growth(client, library, device, scenario, LOADS if scenario == "loads" else share(CALLS, device))
    assert grown["files"] == 0
    if SANITIZED:  # ASan holds freed memory back, and finds leaks itself
        return
    assert grown["resident_bytes"] < 2**20
    if device == "cpu":  # the simulator remembers every handle
        assert grown["heap_bytes"] == grown["mappings"] == 0


@pytest.mark.skipif(SANITIZED, reason="a child could inherit a lock of ASan's allocator")
def test_forks_amid_calls(client, library, device):
    assert growth(client, library, device, "forks", share(FORKS, device))["files"] == 0


def watched_library(output, *model):
    """ThreadSanitizer sees its runtime. Its kernels are not instrumented."""
    stub = compile_to(output.with_suffix(".c"), *model, flags=("--emit", "stub"))
    sources = [stub, *output.parent.glob("*.kernels.o"), *output.parent.glob("fxc_runtime/*.c")]
    execute("cc", "-O1", "-shared", "-fPIC", *WATCH, *sources, "-o", output, "-lm", "-pthread", cwd=output.parent)
    return output


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """A client and a library."""
    folder = tmp_path_factory.mktemp("watched")
    return build_client(folder, "soak", *WATCH, "-ldl"), watched_library(folder / "counter.so")


@pytest.mark.skipif(not FULL or SANITIZED, reason="'make soak' runs ThreadSanitizer")
def test_a_shared_pool_and_cancelling_do_not_race(watched, tmp_path):
    endless = watched_library(tmp_path / "endless.so", ENDLESS, {"calls": ZERO})
    assert execute(build_client(tmp_path, "serving", *WATCH, "-ldl"), watched[1], endless).stderr == ""


@pytest.mark.skipif(not FULL or SANITIZED, reason="'make soak' runs ThreadSanitizer")
def test_calls_do_not_race(watched, device):
    assert execute(*watched, device, "calls", share(CALLS, device), timeout=HOUR).stderr == ""
