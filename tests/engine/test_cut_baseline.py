"""A first call that runs far too many threads does not use up the budget."""

import os
import sys

import pytest

import cputune as ct
from cputune.worker import interrupt
from tests.real import cell, race_only

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# Hashing releases the interpreter's lock, so each thread wants a CPU.
JOB = """
import hashlib, os, threading, time
def work():
    import numpy
    is_fixed = os.environ.get("OPENBLAS_NUM_THREADS") == "1"
    end = time.monotonic() + ({fixed_s} if is_fixed else {seconds})
    def spin(data=bytes(2**20)):
        while time.monotonic() < end:
            hashlib.sha256(data)
    count = 0 if is_fixed else {per_cpu} * len(os.sched_getaffinity(0))
    try:
        for _ in range(count):
            threading.Thread(target=spin, daemon=True).start()
        spin()
    finally:
        end = 0
    return 42
"""


@pytest.fixture
def job(monkeypatch):
    """Its first call is cut after 1.8 s. One thread makes it take `fixed_s`."""
    monkeypatch.setattr("cputune.engine.calls.baseline.CUT_SHARE", 0.015)
    monkeypatch.setattr("cputune.engine.calls.baseline.LONG_FIRST_SHARE", 0.005)
    monkeypatch.setattr("cputune.engine.calls.bench.REPEAT_SHARE", 0.005)
    monkeypatch.setattr("cputune.settings.defaults.installed_allocators", list)

    def make(seconds=3600, per_cpu=3, fixed_s=0.02):
        return ct.function(cell(JOB.format(**locals()))["work"])

    return make


@pytest.mark.long
def test_a_crowded_call_that_never_ends_still_gets_a_confirmed_gain(job):
    result = ct.sweep(job())
    assert result.verdict.improved
    assert result.best["threads"] == 1
    assert not result.verdict.output_checked
    assert result.verdict.noted("baseline-stopped")


@pytest.mark.long
def test_the_answer_is_never_keep_for_a_baseline_that_was_not_timed_to_its_end(job, monkeypatch):
    monkeypatch.setattr("cputune.engine.calls.long_calls.LEAST_LOST_S", 0)
    verdict = ct.sweep(job(fixed_s=3600)).verdict
    assert verdict.outcome == "inconclusive"
    assert verdict.noted("none-usable")
    assert verdict.resume_budget > 120


@pytest.mark.long
def test_a_sweep_whose_baseline_was_cut_can_be_resumed(job):
    stopped = race_only(job())
    assert not stopped.verdict.improved
    result = stopped.resume()
    assert result.best["threads"] == 1
    assert len(result.verdict.noted("output-not-checked")) == 1


@pytest.mark.long
@pytest.mark.parametrize(("per_cpu", "axes"), [(0, {}), (3, {"threads": [1]})])
def test_a_call_that_is_only_long_or_has_named_rows_runs_to_its_end(job, per_cpu, axes):
    result = race_only(job(seconds=2.2, per_cpu=per_cpu), **axes)
    assert result.verdict.output_checked


@pytest.mark.slow
def test_a_call_that_outlasts_the_budget_is_advised_a_larger_one(job):
    verdict = ct.sweep(job(per_cpu=0), budget=1).verdict
    assert verdict.noted("baseline-too-slow")
    assert "resume(budget=5)" in str(verdict)
    assert "only 0" not in str(verdict)


def test_a_call_counts_as_cut_whatever_its_code_makes_of_the_interruption(monkeypatch):
    handlers = {}
    monkeypatch.setattr("signal.signal", handlers.__setitem__)
    with interrupt.Interruptible() as block:
        try:
            handlers[interrupt.SIGNAL]()
        except BaseException as error:
            raise OSError(os.strerror(4)) from error
    assert block.has_fired
    with interrupt.Interruptible() as finished:
        pass
    handlers[interrupt.SIGNAL]()
    assert not finished.has_fired
