"""The estimator, against queues that are simulated here one request at a time."""

import heapq
import math
import random
from statistics import NormalDist, fmean

import pytest

from cputune.analysis import capacity
from cputune.records.load import Probe, Trial
from cputune.workloads.service.traffic import Traffic, poisson_arrivals

LIMIT_S = 0.1


def latencies(arrivals_s, workers, service_s):
    free, found = [0.0] * workers, []
    for due in arrivals_s:
        done = max(due, free[0]) + service_s()
        heapq.heapreplace(free, done)
        found.append(done - due)
    return found


def share_late(rate, workers, service_s, requests=40_000):
    took = latencies(poisson_arrivals(rate, requests, seed=99), workers, service_s)
    return sum(s > LIMIT_S for s in took) / requests


def trial(rate, requests, misses, heat=0, estimate=None):
    return Trial(1, "confirm", heat, rate, requests, misses, 0.05, estimate or rate)


@pytest.mark.parametrize("service_s", [0.04, 0.02, 0.005])
def test_one_percent_are_late_at_the_rate_of_the_reference_queue(service_s):
    rate = capacity.queue_rate(service_s, LIMIT_S - service_s)
    late = [share_late(rate * factor, 1, lambda: service_s) for factor in (0.93, 1.07)]
    assert late[0] < 0.01 < late[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workers", "varies", "least"), [(1, 0, 0.8), (4, 0, 0.8), (2, 0.5, 0.7), (1, 1, 0.6)]
)
def test_the_reported_rate_holds_and_is_near_the_highest_that_does(workers, varies, least):
    draw = random.Random(0)

    def service_s():
        return 0.015 * (1 - varies + varies * draw.expovariate(1))

    probe = Probe(1, "confirm", 0, 50, 0, 0.015 * (1 - 0.3 * varies), 0.0, workers / 0.015)
    aim, trials = capacity.forecast(probe, LIMIT_S), []
    for number in range(10):
        rate = aim * (1.0 if number % 2 else 0.8)
        due = poisson_arrivals(rate, 400, number)
        took = latencies(due, workers, service_s)
        found = capacity.trial_capacity(rate, due, capacity.p99(took), probe, LIMIT_S)
        trials.append(trial(rate, 400, sum(s > LIMIT_S for s in took), number // 2, found))
        aim = sum(t.capacity for t in trials) / len(trials)
    reported = capacity.supported_rate(trials)
    assert share_late(reported, workers, service_s) < 0.01
    assert share_late(reported / least, workers, service_s) > 0.01


def test_no_rate_is_reported_from_too_few_requests_or_from_trials_that_missed():
    assert capacity.supported_rate([trial(10, 100, 0), trial(12, 100, 0)]) is None
    assert capacity.supported_rate([trial(10, 100, 1), trial(12, 900, 20)]) is None


def test_one_bad_spell_at_the_lowest_rate_does_not_hide_the_trials_that_held():
    trials = [trial(10, 100, 20), trial(12, 200, 0), trial(14, 200, 0), trial(16, 200, 9)]
    assert capacity.highest_held(trials) == 14


def test_a_trial_that_was_far_too_slow_does_not_lower_a_servers_estimate():
    trials = [trial(10, 400, 0, estimate=10 * capacity.REACH), trial(30, 400, 0, estimate=32)]
    assert math.exp(capacity.log_capacity(trials)) == pytest.approx(32)


def test_one_server_that_met_a_stall_does_not_halve_the_reported_rate():
    estimates = (60, 62, 25, 64, 58, 61)
    trials = [trial(60, 400, 0, heat, estimate) for heat, estimate in enumerate(estimates)]
    assert 50 < capacity.supported_rate(trials) < 58


@pytest.mark.parametrize("servers", [3, 5, 8])
def test_a_fresh_server_holds_the_reported_rate_19_times_in_20(servers):
    draw, fresh, holding = random.Random(0), NormalDist(math.log(100), 0.1), []
    for _ in range(1500):
        estimates = [draw.lognormvariate(fresh.mean, fresh.stdev) for _ in range(servers)]
        trials = [trial(1000, 400, 0, heat, estimate) for heat, estimate in enumerate(estimates)]
        bound = capacity.supported_rate(trials) / capacity.HEADROOM
        holding.append(1 - fresh.cdf(math.log(bound)))
    assert 0.945 < fmean(holding) < 0.965  # the simulation's own error is about 0.003


def test_no_rate_is_reported_above_the_highest_that_held():
    assert capacity.supported_rate([trial(10, 400, 0, 0, 50), trial(30, 400, 9, 1, 50)]) == 10


def test_one_stall_does_not_show_that_no_rate_holds_but_steady_misses_do():
    def probe(misses):
        return Probe(1, "race", 0, 100, misses, 0.01, 0.0, 100.0)

    assert not capacity.misses_alone([probe(1)], LIMIT_S)
    assert capacity.misses_alone([probe(10)], LIMIT_S)


def test_rivals_get_one_pattern_of_arrivals_whatever_their_rate():
    slow, fast = poisson_arrivals(10, 2000, seed=1), poisson_arrivals(40, 2000, seed=1)
    assert slow == pytest.approx([4 * due for due in fast])
    assert slow[-1] == pytest.approx(200, rel=0.1)


def test_overload_and_shed_load_are_no_stalls_but_an_idle_servers_error_is():
    due = poisson_arrivals(150, 300, seed=1)
    took = latencies(due, 1, lambda: 0.015)  # half as slow again as it was probed
    shed = ["status 503" if seconds > 1 else "" for seconds in took]
    assert sum(map(bool, shed)) > 50
    assert Traffic(due, took, shed).unqueued_misses(LIMIT_S, 0.01) == 0
    assert Traffic([0, 1], [0.01, 0.01], ["", "status 500"]).unqueued_misses(LIMIT_S, 0.01) == 1
