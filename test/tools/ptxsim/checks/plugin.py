"""A pytest plugin that gives every check a fresh context."""

import numpy as np
import pytest
from simulator import close_context, open_context


@pytest.fixture
def architecture(request, monkeypatch):
    value = getattr(request, "param", 80)
    monkeypatch.setenv("PTXSIM_ARCH", str(value))
    return value


@pytest.fixture(autouse=True)
def context(architecture):
    open_context()
    yield
    close_context()


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("PTXSIM_REPORT", str(tmp_path / "report.jsonl"))
    return tmp_path / "report.jsonl"
