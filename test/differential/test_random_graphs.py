"""How random_graphs.py counts what goes wrong."""

from argparse import Namespace

import pytest
from harness import Model

pytestmark = pytest.mark.needs_torch


def kinds(seeds, text, eager=None):
    from random_graphs import check

    return [outcome.kind for outcome in check(seeds, "native", Namespace(text=text, eager=eager))]


def test_a_run_that_ends_in_an_error_is_no_refusal(monkeypatch):
    assert kinds([0], text=False) == ["agreed"]
    monkeypatch.setenv("PTXSIM_ARCH", "0")
    assert kinds([0], text=False) == ["failed"]


def test_a_wrong_run_gets_no_second_try(monkeypatch):
    run, faults = Model.run, [AssertionError("a race")]

    def wrong_once(*arguments, **keywords):
        if faults:
            raise faults.pop()
        return run(*arguments, **keywords)

    monkeypatch.setattr(Model, "run", wrong_once)
    assert kinds([0], text=True, eager="cpu") == ["failed"]


def test_a_graph_that_the_device_cannot_evaluate_is_counted_apart():
    assert kinds([0], text=True, eager="cpu") == ["agreed"]
    assert kinds([0], text=True, eager="meta") == ["agreed with the host only"]
