import os
import time

import pytest

import cputune as ct
from cputune.engine.workers.activity import busiest
from cputune.engine.workers.contract import Budget, Order
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.records.entries import Timing
from cputune.settings.launch import Launch


def test_a_thread_that_only_waited_to_be_woken_did_not_work():
    before = (0.0, {1: (5.0, 1.0), 2: (0.0, 0.0)})
    woken = (0.03, {1: (5.015, 1.015), 2: (0.00002, 0.012)})
    sharing_one_cpu = (0.03, {1: (5.015, 1.015), 2: (0.015, 0.015)})
    assert busiest([before, woken]) == pytest.approx(1)
    assert busiest([before, sharing_one_cpu]) == pytest.approx(2)


def test_a_parallel_phase_shows_beside_a_long_serial_one():
    serial = [(t / 10, {1: (t / 10, 0.0)}) for t in range(10)]
    assert busiest([*serial, (1.1, {1: (1.1, 0.0), 2: (0.2, 0.0)})]) == pytest.approx(2)


@pytest.mark.slow
def test_without_proc_threads_that_only_spin_after_loading_are_not_counted(monkeypatch):
    cpu_s = iter([0.06, 0.03])  # for 0.03 s of calls: two threads at first, and then one
    monkeypatch.setattr("cputune.engine.workers.activity.thread_clocks", lambda pid: {})
    monkeypatch.setattr(ProcessWorker, "_take", lambda *_: Timing(1, 0.03, 0.03, next(cpu_s)))
    budget = Budget(60, time.monotonic)
    with ProcessLauncher(ct.function(list), ct.machine(), os.environ, budget) as launcher:
        (worker,) = launcher.start([Order(0, (Launch(),), read_back=True, watch=1)])
    assert worker.readbacks[0].busy_threads == 1
