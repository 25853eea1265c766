"""Long calls, busy neighbours and budgets that run out, on simulated machines."""

import itertools
from collections import Counter
from dataclasses import replace

import pytest

from cputune.engine.workers.contract import Deadline
from cputune.records.entries import Resumed, Slice
from cputune.records.header import Conversion
from cputune.records.verdict import Estimate
from tests.simulation import QUIET, Noise, simulate, simulated_header

ROWS = [{"ARM": list("abcdefghij")}]


def arms(baseline, **seconds):
    return lambda configuration: seconds.get(configuration.get("ARM"), baseline)


@pytest.mark.parametrize("call_s", [5, 10, 14])
def test_a_long_job_confirms_a_large_gain_among_its_first_rows(call_s):
    verdict = simulate(ROWS, arms(call_s, c=call_s / 3), QUIET).verdict
    assert (verdict.outcome, verdict.configuration) == ("improved", {"ARM": "c"})


def test_a_job_too_long_to_confirm_is_told_so_at_once_and_gets_a_leader():
    result = simulate(ROWS, arms(30, b=10))
    assert result.reports[0].stage == "planning"
    assert "One call takes 30 s" in result.reports[0].message
    assert (result.verdict.outcome, result.verdict.leader) == ("inconclusive", 2)
    assert "ARM=b leads at 3.00x" in str(result.verdict)
    assert "not confirmed" in str(result.verdict)
    assert 'to_python("tuned.py", row=2)' in str(result.verdict)
    assert "So far 3.00x with ARM=b" in result.reports[-1].message
    assert result.best == {}


def test_a_very_large_gain_is_confirmed_without_waiting_for_the_baseline():
    verdict = simulate(ROWS, arms(30, a=2)).verdict
    assert verdict.improved
    assert 3 <= round(verdict.speedup) < 15
    assert verdict.noted("baseline-stopped")


def test_rows_that_are_clearly_slower_give_keep_without_time_for_pairs():
    assert simulate({"ARM": ["a"]}, arms(20, a=27)).verdict.outcome == "keep"


def test_the_likeliest_row_runs_first_and_before_any_change_to_it():
    space = [{"backend": ["mkl"], "packed": [True]}, {"backend": ["onednn", "numpy"]}]
    result = simulate(space, arms(5), later=[{"wait": "sleep"}], budget=60)
    assert [order.candidate for order in result.launcher.started][1:4] == [1, 2, 3]


@pytest.mark.parametrize(("gain", "outcome", "pairs"), [(1.02, "keep", 0), (1.1, "improved", 4)])
def test_a_profile_that_expects_no_gain_spares_only_a_tie_its_confirmation(
    monkeypatch, gain, outcome, pairs
):
    monkeypatch.setattr("cputune.engine.selection.experiment.Experiment.expects_no_gain", True)
    verdict = simulate(ROWS, arms(0.2, c=0.2 / gain)).verdict
    assert (verdict.outcome, verdict.pairs) == (outcome, pairs)


def test_no_leader_is_named_for_a_near_tie():
    assert simulate(ROWS, arms(30, b=29.5)).verdict.leader is None


def test_a_call_that_has_lost_is_stopped():
    result = simulate({"ARM": ["a", "b"]}, arms(3, a=1000, b=1))
    assert list(result.frame.status) == ["ok", "too-slow", "ok"]
    assert result.best == {"ARM": "b"}
    assert result.launcher.now < 40


@pytest.mark.parametrize(("excused", "stopped_at"), [(0.0, 2), (0.5, 4)])
def test_time_that_other_programs_took_does_not_make_a_call_lose(excused, stopped_at):
    deadline = Deadline(30, "a call", lost_after_s=2, excused=lambda: excused)
    assert deadline.failure(stopped_at - 0.1) is None
    assert deadline.failure(stopped_at + 0.1).status == "too-slow"


def swept_engine(crowded_s):
    """A sweep of a backend that is the fastest on one thread, and takes `crowded_s` on two."""
    header = simulated_header([{"backend": ["engine"]}])
    baseline, engine = header.candidates
    rows = baseline, replace(engine, conversion=Conversion("engine"))

    def truth(configuration):
        if "backend" not in configuration:
            return 0.9
        return 0.3 if configuration.get("threads") == 1 else crowded_s

    later = [{"threads": 1}, {"threads": 2}]
    return simulate(replace(header, candidates=rows), truth, later=later)


@pytest.mark.parametrize("crowded_s", [1.2, 60])
def test_a_backend_that_loses_on_every_cpu_is_tried_on_fewer(crowded_s):
    assert swept_engine(crowded_s).best == {"backend": "engine", "threads": 1}


@pytest.mark.parametrize(("busy", "threads"), [(0.0, None), (1.0, 1)])
def test_on_a_busy_machine_a_backend_starts_with_fewer_threads(monkeypatch, busy, threads):
    monkeypatch.setattr("tests.simulation.SimulatedLauncher.outside_load", lambda _: busy)
    result = swept_engine(0.6)
    first = result.run.candidates[result.launcher.started[1].candidate]
    assert first.configuration.get("threads") == threads


def test_when_every_row_has_lost_the_answer_is_keep():
    assert simulate({"ARM": ["a", "b"]}, arms(3, a=60, b=60)).verdict.outcome == "keep"


def test_an_erratic_baseline_is_cut_short_and_its_gain_is_not_overstated():
    baseline_s = itertools.chain([6], itertools.repeat(200))
    result = simulate({"ARM": ["a"]}, lambda c: 1.0 if c else next(baseline_s))
    verdict = result.verdict
    assert "with calls stopped early" in str(result)
    assert verdict.improved
    assert 6 <= round(verdict.speedup) <= 200
    assert verdict.headline.startswith("At least ")
    assert " or more): " in verdict.headline
    assert verdict.noted("baseline-stopped")


@pytest.mark.parametrize("first_s", [12, 16, 20, 24, 28])
def test_one_erratic_call_in_confirmation_leaves_time_for_the_next_pair(first_s):
    baseline_s = itertools.chain([first_s], itertools.repeat(200))
    assert simulate({"ARM": ["a"]}, lambda c: 1.0 if c else next(baseline_s)).verdict.improved


def test_an_erratic_baseline_is_cut_short_after_a_resume_too():
    first = simulate({"ARM": ["a"]}, arms(6, a=1), stop_at=14.5)
    assert first.verdict.leader == 1
    first.run.add(Resumed("later", keeps_pairs=True))
    baseline_s = itertools.chain([6], itertools.repeat(200))
    second = simulate({"ARM": ["a"]}, lambda c: 1.0 if c else next(baseline_s), run=first.run)
    assert second.verdict.improved
    assert second.verdict.noted("baseline-stopped")


def test_a_near_tie_is_not_confirmed_while_rows_that_fit_are_untried():
    result = simulate(ROWS, arms(1e-3, a=0.98e-3, j=0.3e-3), start_s=9)
    assert result.best == {"ARM": "j"}


def test_a_change_that_adds_nothing_does_not_ride_along():
    def truth(configuration):
        return 1e-3 if configuration.get("backend") else 3e-3

    later = [{"allocator": "jemalloc"}, {"wait": "sleep"}]
    sweeps = (
        simulate([{"backend": ["mkl"]}], truth, QUIET, later=later, seed=s) for s in range(10)
    )
    assert sum(result.best == {"backend": "mkl"} for result in sweeps) >= 9


def test_disturbed_slices_are_repeated_and_the_verdict_says_so():
    noise = Noise(bursts_per_s=2, burst_s=0.02, burst_factor=3, bursts_show=True)
    result = simulate({"ARM": list("abcd")}, arms(2e-3, c=1e-3), noise)
    stages = Counter(piece.stage for piece in result.run.all(Slice))
    assert result.verdict.speedup == pytest.approx(2)
    assert result.verdict.noted("disturbed")[0].data["repeated"] == stages["repeated"] > 0


def test_going_on_keeps_the_pairs_that_there_are():
    first = simulate({"ARM": ["a"]}, arms(2e-3, a=1.8e-3), budget=8, start_s=2)
    assert (first.verdict.outcome, first.verdict.pairs) == ("inconclusive", 1)
    first.run.add(Resumed("later", keeps_pairs=True))
    second = simulate({"ARM": ["a"]}, arms(2e-3, a=1.8e-3), start_s=2, run=first.run)
    assert (second.verdict.outcome, second.verdict.pairs) == ("improved", 4)
    assert sum(order.candidate for order in second.launcher.started) == 3


@pytest.mark.parametrize(
    ("low", "high", "text"),
    [
        (1.55, 1.7, "1.55-1.70"),
        (2.5, 40, "2.50 or more"),
        (0.01, 0.4, "0.40 or less"),
        (0.01, 443.95, "too wide to tell"),
    ],
)
def test_of_a_very_wide_interval_only_the_telling_end_is_shown(low, high, text):
    assert Estimate(2, low, high).interval == f"95% interval {text}"
