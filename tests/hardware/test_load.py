from itertools import count

import pytest

from cputune.hardware import load
from cputune.records.entries import Resumed
from tests.simulation import fake_machine, simulate


@pytest.mark.parametrize(
    ("busy_percent", "quota", "found"),
    [
        ([100, 50, 0, 0, 100], None, 1.5),
        ([50, 0, 0, 0, 100], None, 0),
        ([100, 100, 0, 0, 0], 1.0, 0),
    ],
)
def test_load_counts_on_usable_cpus_and_only_if_it_leaves_too_little(
    monkeypatch, busy_percent, quota, found
):
    reads = count()

    def stat(path):
        n = next(reads)
        lines = (
            f"cpu{cpu} {n * b} 0 0 {n * (100 - b)} 0 0 0 0 0 0"
            for cpu, b in enumerate(busy_percent)
        )
        return "\n".join(["cpu  9 9 9 9 9 9 9 9 0 0", *lines])

    monkeypatch.setattr(load, "read", stat)
    monkeypatch.setattr(load, "LOOKS_S", (0, 0))
    assert load.outside_load(fake_machine(4, quota=quota)) == found


def test_the_verdict_and_the_export_say_that_the_machine_was_busy(monkeypatch):
    monkeypatch.setattr("tests.simulation.SimulatedLauncher.outside_load", lambda launcher: 1.5)
    result = simulate({"threads": [1]}, lambda c: 1e-3 if c else 2e-3)
    for text in (str(result.verdict), result.to_env()):
        assert "other programs kept 1.5 of 4 CPUs busy" in text


def test_a_resumed_sweep_says_once_that_the_machine_was_busy(monkeypatch):
    loads, grid = iter([1.5, 2.5]), {"threads": [1]}
    monkeypatch.setattr(
        "tests.simulation.SimulatedLauncher.outside_load", lambda launcher: next(loads)
    )
    run = simulate(grid, lambda c: 1e-3).run
    run.add(Resumed("later"))
    simulate(grid, lambda c: 1e-3, run=run)
    assert [(r.kind, r.data["busy"]) for r in run.remarks(None)] == [("busy-machine", 1.5)]
