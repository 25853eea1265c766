import pytest

from cputune.engine.workers.activity import busiest


def test_a_thread_that_only_waited_to_be_woken_did_not_work():
    before = (0.0, {1: (5.0, 1.0), 2: (0.0, 0.0)})
    woken = (0.03, {1: (5.015, 1.015), 2: (0.00002, 0.012)})
    sharing_one_cpu = (0.03, {1: (5.015, 1.015), 2: (0.015, 0.015)})
    assert busiest([before, woken]) == pytest.approx(1)
    assert busiest([before, sharing_one_cpu]) == pytest.approx(2)


def test_a_parallel_phase_shows_beside_a_long_serial_one():
    serial = [(t / 10, {1: (t / 10, 0.0)}) for t in range(10)]
    assert busiest([*serial, (1.1, {1: (1.1, 0.0), 2: (0.2, 0.0)})]) == pytest.approx(2)
