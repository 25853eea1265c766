import math
import sys

import pytest

import cputune as ct
from cputune.engine.calls.pace import Pace
from cputune.settings.limits import checked_limits
from tests.real import cell
from tests.simulation import fake_machine

DEFINED = cell("""
import itertools, time
def load(mode="slow"):
    return mode, itertools.count(), b"x" * (200_000_000 if mode == "hungry" else 1)
def call(state):
    mode, calls, _ = state
    spike = mode == "spiky" and next(calls) % 20 == 10
    time.sleep(0.08 if spike else {"slow": 0.016, "steady": 0.008}.get(mode, 0.0005))
""")
WORK = ct.function(DEFINED["call"], setup=DEFINED["load"])


def test_limits_are_read_as_people_write_them():
    given = {"p99": "150 ms", "memory": "2GB", "latency": 0.02}
    assert checked_limits(given) == pytest.approx({"p99": 0.15, "memory": 2e9, "latency": 0.02})
    assert checked_limits({"memory": "512Mi"}) == {"memory": 2**29}


@pytest.mark.long
def test_the_best_row_within_the_limits_wins_and_the_others_name_theirs():
    limits = {"p99": 0.06, "memory": "150MB"}
    result = ct.sweep(WORK, params={"mode": ["hungry", "spiky", "steady"]}, limits=limits)
    assert result.best == {"mode": "steady"}
    assert list(result.frame.status) == ["ok", "over-limit", "over-limit", "ok"]
    assert [reason.split()[0] for reason in result.frame.reason[1:3]] == ["memory", "p99"]
    assert result.frame.p99_seconds[2] == pytest.approx(0.08, rel=0.3)


@pytest.mark.slow
def test_a_slower_row_wins_when_the_baseline_breaks_a_limit():
    workload = ct.function(
        DEFINED["call"], setup=cell("s = lambda mode='hungry': load(mode)", DEFINED)["s"]
    )
    result = ct.sweep(workload, params={"mode": ["steady"]}, limits={"memory": "150MB"})
    assert result.best == {"mode": "steady"}
    assert result.verdict.speedup < 1
    assert result.verdict.lines()[1].startswith("With your current settings, memory 2")


@pytest.mark.slow
def test_it_is_a_clear_outcome_when_nothing_fits():
    result = ct.sweep(WORK, params={"mode": ["steady"]}, limits={"memory": "1MB"})
    assert (result.verdict.outcome, result.best) == ("none-fits", {})
    assert set(result.frame.status) == {"over-limit"}
    assert str(result.verdict).startswith("Nothing stays within the limits: every alternative")


@pytest.mark.slow
def test_a_baseline_whose_rate_is_zero_loses_to_the_best_rate():
    command = ct.command([sys.executable, "-Sc", "print('rate', {n})"], metric=r"rate (\S+)")
    result = ct.sweep(command, params={"n": [0, 20, 40]}, objective="throughput")
    assert (result.best, result.verdict.speedup) == ({"n": 40}, math.inf)
    assert list(result.frame.throughput) == pytest.approx([0, 0, 20, 40])
    assert "the rate is 0" in repr(result)
    assert "40.0/s, against a rate of 0" in result.to_python()
    assert "over a limit" in result.to_html()


def test_a_p99_sweep_of_a_24_ms_call_fits_the_default_budget():
    from tests.simulation import simulate

    result = simulate(
        {"ARM": list("abcd")}, lambda c: 0.012 if c.get("ARM") == "c" else 0.024, objective="p99"
    )
    assert (result.best, result.verdict.tried) == ({"ARM": "c"}, 4)
    with pytest.raises(ct.InputError, match=r"p99 takes at least 100 calls .* give budget=\d+"):
        Pace(fake_machine(), 120, "p99", call_s={0: 0.5}).fit_p99()
