"""The scheduler on simulated machines."""

from collections import Counter

import pytest

from cputune.engine.workers.contract import WorkerFailure
from cputune.records.entries import Resumed, Slice
from tests.simulation import HOSTILE, QUIET, Noise, fake_machine, simulate, simulated_header

EIGHT = simulated_header({"ARM": list("abcdefgh")})


def planted(gain):
    return lambda configuration: 1e-3 / (gain if configuration.get("ARM") == "e" else 1)


@pytest.mark.slow
def test_identical_configurations_claim_no_gain_and_intervals_cover_the_truth():
    verdicts = [simulate(EIGHT, planted(1), HOSTILE, seed=s, budget=30).verdict for s in range(100)]
    assert sum(verdict.improved for verdict in verdicts) <= 1
    assert sum(verdict.low <= 1 <= verdict.high for verdict in verdicts) >= 93


@pytest.mark.slow
def test_a_planted_gain_of_six_percent_is_found():
    found = [simulate(EIGHT, planted(1.06), QUIET, seed=seed).best for seed in range(20)]
    assert found.count({"ARM": "e"}) >= 18


def test_a_large_gain_takes_fewer_processes_than_a_small_one():
    large, small = (simulate(EIGHT, planted(gain), QUIET).verdict for gain in (2, 1.05))
    assert large.estimate.samples == 2
    assert small.estimate.samples > 4
    assert large.low < 2 < large.high


def test_no_gain_on_a_quiet_machine_says_keep():
    result = simulate(EIGHT, planted(1), QUIET)
    assert str(result.verdict).startswith("Keep your current settings: the best alternative was")
    assert result.best == {}


@pytest.mark.parametrize(
    ("bias", "budget", "help_"), [(0.08, 10, "budget="), (0.4, 600, "quieter machine")]
)
def test_too_much_noise_is_inconclusive_and_says_what_would_help(bias, budget, help_):
    verdict = simulate(EIGHT, planted(1), Noise(bias=bias), budget=budget, seed=1).verdict
    assert verdict.outcome == "inconclusive"
    assert help_ in str(verdict)
    assert "keep" not in str(verdict).lower()


def test_only_the_survivor_and_the_baseline_are_confirmed_and_losers_leave_early():
    result = simulate(EIGHT, planted(2), Noise(jitter=0.05))
    assert list(result.frame.query("confirmed").index) == [0, 5]
    rounds = Counter(s.candidate for s in result.run.all(Slice) if s.stage == "race")
    assert rounds[1] == 2


def test_rows_that_trail_the_baseline_leave_the_race_although_they_tie_with_each_other():
    result = simulate(EIGHT, lambda c: 2e-3 if c else 1e-3, Noise(jitter=0.05))
    rounds = Counter(s.candidate for s in result.run.all(Slice) if s.stage == "race")
    assert result.verdict.outcome == "keep"
    assert sorted(rounds.values())[-3] == 2


def test_noisy_slices_get_more_rounds_only_where_the_answer_is_close():
    def rounds_in_a_pair(cost):
        result = simulate({"ARM": ["a"]}, lambda c: cost if c else 1e-3, Noise(jitter=0.2))
        slices = [s for s in result.run.all(Slice) if s.stage == "confirm" and s.candidate]
        return len(slices) / result.verdict.estimate.samples

    assert rounds_in_a_pair(1.3e-3) < rounds_in_a_pair(0.95e-3) / 2


def test_among_ties_fewer_changes_then_fewer_cpus_win():
    grid = {"threads": [4, 2], "affinity": ["cores", "none"]}
    result = simulate(grid, lambda c: 1e-3 * (1 - 0.001 * c["threads"]) if c else 2e-3)
    assert result.best == {"threads": 2, "affinity": "none"}


def test_the_budget_keeps_room_for_confirmation_and_marks_the_rest_not_run():
    grid = {"ARM": list(range(100))}
    result = simulate(grid, lambda c: 1e-3 if c else 2e-3, budget=20, start_s=1)
    assert result.verdict.improved
    assert result.launcher.now <= 20
    assert set(result.frame.status) == {"ok", "not-run"}


def test_slow_calls_get_fewer_rounds_so_that_more_configurations_are_reached():
    result = simulate({"ARM": list("abcde")}, lambda c: 2.0 if c.get("ARM") == "e" else 3.0)
    assert set(result.frame.status) == {"ok"}
    assert result.best == {"ARM": "e"}


def test_keep_admits_that_some_configurations_were_not_tried():
    verdict = simulate({"ARM": list(range(100))}, planted(1), budget=20, start_s=1).verdict
    assert verdict.outcome == "keep"
    assert "of 100 configurations were tried" in str(verdict)


def test_a_certain_gain_with_a_wide_interval_gets_more_pairs():
    assert simulate(EIGHT, planted(10), Noise(bias=0.5), budget=240).verdict.pairs == 8


def test_a_budget_too_small_to_confirm_is_inconclusive():
    result = simulate(EIGHT, planted(2), budget=2.5, start_s=1)
    assert result.verdict.outcome == "inconclusive"
    assert not result.frame.confirmed.any()


def test_workers_that_do_not_fit_race_in_heats():
    result = simulate({"ARM": list("abcdefghijkl")}, planted(1.5), QUIET, most_processes=4)
    assert result.launcher.peak_processes == 4
    assert result.best == {"ARM": "e"}
    assert set(result.frame.status) == {"ok"}


def test_a_finalist_that_crashes_makes_way_for_the_next():
    starts = Counter()

    def truth(configuration):
        starts[arm := configuration.get("ARM")] += 1
        if arm == "a" and starts[arm] > 1:
            return WorkerFailure("failed", "crashed")
        return {"a": 1e-3, "b": 2e-3}.get(arm, 4e-3)

    result = simulate(EIGHT, truth)
    assert result.best == {"ARM": "b"}
    assert result.frame.status[1] == "failed"


def test_a_lucky_leader_does_not_hide_a_real_gain():
    starts = Counter()

    def truth(configuration):
        starts[arm := configuration.get("ARM")] += 1
        return 1e-3 / (1.18 if (arm, starts[arm]) == ("a", 1) else 1.1 if arm == "e" else 1)

    assert simulate(EIGHT, truth).best == {"ARM": "e"}


def test_a_baseline_that_fails_late_loses_no_measurement():
    starts = Counter()

    def truth(configuration):
        starts[arm := configuration.get("ARM")] += 1
        return WorkerFailure("failed", "refused") if (arm, starts[arm]) == (None, 3) else 1e-3

    result = simulate(EIGHT, truth)
    assert result.verdict.outcome == "inconclusive"
    assert "refused" in str(result.verdict)
    assert result.frame.seconds.notna().all()


def test_instances_that_do_not_fit_are_not_started():
    result = simulate({"instances": [4, 2]}, planted(1), most_processes=4)
    assert list(result.frame.status) == ["ok", "not-run", "ok"]
    assert result.launcher.peak_processes <= 4


def test_a_resumed_sweep_retries_what_timed_out():
    hung = WorkerFailure("timeout", "hung")
    first = simulate(EIGHT, lambda c: hung if c.get("ARM") == "e" else 1e-3)
    first.run.add(Resumed("later"))
    assert simulate(EIGHT, planted(2), run=first.run).best == {"ARM": "e"}


def test_under_a_quota_slices_outlast_the_borrowed_time():
    def two_threads(spec):  # 1.5x while the quota lasts, 0.7x in the long run
        return 1e-3 / (1.5 if spec.seconds < 0.3 else 0.7)

    machine = fake_machine(2, quota=0.5, quota_period_s=0.1)
    truth = lambda c: 1e-3 if c.get("threads") == 1 else two_threads  # noqa: E731
    result = simulate({"threads": [1, 2]}, truth, machine=machine)
    assert result.best == {"threads": 1}


def test_oversubscribed_instances_run_until_they_settle():
    def crowded(spec):
        return 1e-3 / (0.8 if spec.seconds < 1 else 0.2)

    grid = {"instances": [2], "threads": [2], "affinity": ["none"]}
    options = {"machine": fake_machine(2), "objective": "throughput"}
    verdict = simulate(grid, lambda c: crowded if c else 1e-3, **options).verdict
    assert (verdict.outcome, verdict.speedup) == ("keep", pytest.approx(0.4))


def test_a_stopped_sweep_resumes_without_racing_again_and_confirms_afresh():
    stopped = simulate(EIGHT, planted(2), stop_at=3.2)
    assert stopped.verdict.outcome == "unconfirmed"
    assert not stopped.frame.confirmed.any()
    assert stopped.run.heats("confirm")
    stopped.run.add(Resumed("later"))
    resumed = simulate(EIGHT, planted(2), run=stopped.run)
    assert {order.candidate for order in resumed.launcher.started} == {0, 5}
    assert resumed.verdict.estimate.samples == len(resumed.run.heats("confirm")) == 2


def test_effects_compare_rows_that_differ_in_one_axis_within_a_backend():
    def truth(c):
        return 1e-3 / (3 if c.get("packed") and c["backend"] == "mkl" else 1) / c.get("threads", 1)

    grid = {"backend": ["mkl", "onednn"], "threads": [1, 2], "packed": [True, False]}
    effects = {(e.axis, e.backend): e for e in simulate(grid, truth).effects}
    assert effects["packed", "mkl"].speedup == pytest.approx(3)
    assert effects["packed", "onednn"].speedup == pytest.approx(1)
    assert (effects["threads", "mkl"].speedup, effects["threads", "mkl"].pairs) == (
        pytest.approx(2),
        2,
    )
