"""A pytest plugin that gives every check a fresh context."""

import numpy as np
import pytest
from simulator import call, result_of


@pytest.fixture
def architecture(request, monkeypatch):
    value = getattr(request, "param", 80)
    monkeypatch.setenv("PTXSIM_ARCH", str(value))
    return value


@pytest.fixture(autouse=True)
def context(architecture):
    call("cuInit", 0)
    call("cuCtxSetCurrent", result_of("cuDevicePrimaryCtxRetain", 0))
    yield
    call("cuCtxSetCurrent", 0)
    call("cuDevicePrimaryCtxRelease_v2", 0)
    call("ptxsim_forget_fault")


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSIM_REPORT", str(tmp_path / "report.jsonl"))
    return tmp_path / "report.jsonl"
