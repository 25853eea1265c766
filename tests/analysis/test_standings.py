import math
import random

import pytest

from cputune.analysis.costs import ProcessCost, plain_cost, process_costs
from cputune.analysis.standings import standings_of
from cputune.records.entries import Slice, Timing
from tests.simulation import HOSTILE, QUIET, simulate


def process(cost):
    return ProcessCost(math.log(cost), math.log(cost), slices=10, scatter=0)


def test_drift_between_rounds_cancels_also_for_a_worker_that_left_early():
    slices = [
        Slice(candidate, "race", 0, number, Timing(1, cost * 2**number, 1))
        for candidate, cost, rounds in [(0, 4, 8), (1, 1, 8), (2, 8, 4)]
        for number in range(rounds)
    ]
    found = standings_of([process_costs(slices, "latency")])
    assert [found.estimate(index).speedup for index in (1, 2)] == pytest.approx([4, 0.5])


def test_a_stall_counts_in_full_at_every_stage():
    steady = [Slice(0, "race", 0, number, Timing(10, 10, 10)) for number in range(4)]
    stalled = [Slice(1, "race", 0, n, Timing(10, s, s)) for n, s in enumerate([10, 10, 50, 10])]
    costs = process_costs(steady + stalled, "latency")
    assert math.exp(costs[1].mean - costs[0].mean) == pytest.approx(2)
    assert costs[1].typical == pytest.approx(costs[0].typical)
    assert plain_cost(stalled, "latency") == 2


def test_a_heat_without_the_baseline_is_tied_in_through_its_rows():
    race = {0: process(4), 1: process(2)}
    on_a_slower_machine = {1: process(20), 2: process(10)}
    assert standings_of([race, on_a_slower_machine]).estimate(2).speedup == pytest.approx(4)


def test_the_bias_between_processes_is_learnt_and_is_in_a_single_process_interval():
    rng = random.Random(0)
    heats = [{i: process(math.exp(rng.gauss(0, 0.1))) for i in range(4)} for _ in range(50)]
    found = standings_of([*heats, {0: process(1), 9: process(1)}])
    assert found.bias == pytest.approx(0.1, rel=0.15)
    assert math.log(found.estimate(9).high) == pytest.approx(1.96 * 0.1, rel=0.2)


@pytest.mark.parametrize("objective", ["latency", "throughput", "cpu", "p99"])
def test_time_rate_and_speedup_agree_in_every_row(objective):
    costs = {"a": 1e-5, "b": 1.02e-5, "c": 4e-5, "d": 9e-5}
    result = simulate(
        {"ARM": list(costs)}, lambda c: costs.get(c.get("ARM"), 8e-5), HOSTILE, objective=objective
    )
    summary, frame = result.summary, result.frame
    values = [summary.value(row) for row in summary.rows]
    gains = [v / values[0] if objective == "throughput" else values[0] / v for v in values]
    assert gains == pytest.approx(list(frame.speedup))
    assert list(frame.seconds * frame.throughput) == pytest.approx([1] * 5)
    assert summary.winner.speedup == result.verdict.speedup


def test_a_rate_is_shown_as_a_rate():
    result = simulate({"ARM": ["a"]}, lambda c: 0.02, objective="throughput")
    assert result.summary.figure(result.summary.rows[1]) == "50.0/s"


@pytest.mark.slow
def test_intervals_of_unconfirmed_rows_cover_the_truth():
    truth = {arm: 1 + number / 4 for number, arm in enumerate("abcdefgh")}
    rows = [
        row
        for seed in range(30)
        for row in simulate(
            {"ARM": list(truth)}, lambda c: 1e-3 / truth.get(c.get("ARM"), 1), QUIET, seed=seed
        ).summary.rows[1:]
        if row.processes == 1
    ]
    covered = [row.low <= truth[row.configuration["ARM"]] <= row.high for row in rows]
    assert len(covered) > 100
    assert sum(covered) >= 0.9 * len(covered)
