"""The highest rate at which a server holds its p99 limit, from short trials near that rate.

The p99 of a few hundred requests mostly shows how bunched their arrivals happened to be. So
each trial's own arrivals are replayed through a reference queue, one server with a fixed
service time, and that time is set so that the queue has the p99 that was seen. Queueing theory
then gives that queue's rate in the long run. The queue only bridges the step from the rate
tried to the rate sought, and no rate is reported above one at which the real server held.
"""

import math
from collections.abc import Sequence
from statistics import fmean, median, stdev

import numpy as np
import scipy  # scipy.optimize loads on first use, which spares other sweeps a fifth of a second.
from scipy.special import bdtrc, lambertw, stdtrit

from cputune.records.load import MISS_SHARE, Probe, Trial

# With no miss among this many requests, the limit is shown to hold at 95% confidence.
FEWEST_REQUESTS = 300
# A trial says little about rates that are further than this factor from its own.
REACH = 1.6
# The saturated rate is itself measured, and may be this much too low.
SATURATION_ERROR = 1.05
# A reported rate is one that a fresh server would hold this often...
HOLDS_SHARE = 0.95
# ...times this, since at its very limit a run holds only half the time.
HEADROOM = 0.98
# Assumed for the logarithm of one server's estimate until several have been measured.
USUAL_SPREAD = 0.15
# The variance of the logarithm of a trial's estimate, times its requests.
TRIAL_VARIANCE = 4.0
# Among this many servers, one that is far below the others is left out as having met a stall.
# That happens by chance with this probability, which comes out of the bound's own 5%.
ENOUGH_FOR_OUTLIER, OUTLIER_RISK = 5, 0.005
UNLIKELY = 0.001
# Erlang's series loses its digits beyond this many service times, where its tail is exact enough.
SERIES_TERMS = 8
LEAST_LOAD, MOST_LOAD = 1e-4, 0.999


def _share_waiting(longer_than: float, load: float) -> float:
    """In an M/D/1 queue that is busy for `load` of the time. The wait is in service times."""
    if longer_than <= SERIES_TERMS:
        steps = [load * (k - longer_than) for k in range(int(longer_than) + 1)]
        terms = (step**k / math.factorial(k) * math.exp(-step) for k, step in enumerate(steps))
        return 1 - (1 - load) * math.fsum(terms)
    decay = -float(lambertw(-load * math.exp(-load), -1).real) - load
    return (1 - load) / (load + decay - 1) * math.exp(-decay * longer_than)


def queue_rate(service_s: float, slack_s: float) -> float:
    """The rate at which 1% of requests wait longer than `slack_s` in the reference queue."""
    if slack_s <= 0:
        return 0.0

    def excess(load: float) -> float:
        return _share_waiting(slack_s / service_s, load) - MISS_SHARE

    load = (
        MOST_LOAD
        if excess(MOST_LOAD) <= 0
        else scipy.optimize.brentq(excess, LEAST_LOAD, MOST_LOAD)
    )
    return float(load) / service_s


def forecast(probe: Probe, limit_s: float) -> float:
    """What the cheap measure suggests. It knows nothing of stalls, so it is never reported."""
    return queue_rate(1 / probe.saturated, limit_s - probe.alone_s)


def p99(latencies_s: "Sequence[float] | np.ndarray") -> float:
    """The least latency that no more than 1% of the requests exceed."""
    return float(np.quantile(latencies_s, 1 - MISS_SHARE, method="inverted_cdf"))


def trial_capacity(
    rate: float, due_s: Sequence[float], seen_p99_s: float, probe: Probe, limit_s: float
) -> float:
    """A tail longer than the probe foretells may come from slower service, or from delays that
    hold up no other request. Either reading alone is too low on average, so the higher counts.
    """
    due, order = np.asarray(due_s), np.arange(len(due_s))

    def unexplained_s(service_s: float) -> float:
        backlog = order * service_s - due
        return seen_p99_s - probe.alone_s - p99(backlog - np.minimum.accumulate(backlog))

    probed_s, slack_s = 1 / probe.saturated, limit_s - probe.alone_s
    shortest_s, longest_s = probed_s / SATURATION_ERROR, 1e3 / rate + seen_p99_s
    if unexplained_s(shortest_s) <= 0:
        service_s = shortest_s
    elif unexplained_s(longest_s) >= 0:  # too few requests for any of them to queue
        return rate if seen_p99_s <= limit_s else rate / REACH
    else:
        service_s = scipy.optimize.brentq(unexplained_s, shortest_s, longest_s)
    found = max(
        queue_rate(service_s, slack_s), queue_rate(probed_s, slack_s - unexplained_s(probed_s))
    )
    return min(max(found, rate / REACH**2), rate * REACH)


def was_too_slow(trial: Trial) -> bool:
    """Whether the trial's rate was so low that its estimate is only a lower bound."""
    return trial.capacity >= trial.rate * REACH


def log_capacity(trials: Sequence[Trial]) -> float:
    """From one server's trials, each weighted by its requests."""
    fastest = max(trials, key=lambda trial: trial.rate)
    telling = [trial for trial in trials if trial is fastest or not was_too_slow(trial)]
    return fmean([math.log(t.capacity) for t in telling], [t.requests for t in telling])


def by_server(trials: Sequence[Trial]) -> list[list[Trial]]:
    servers: dict[int, list[Trial]] = {}
    for trial in trials:
        servers.setdefault(trial.heat, []).append(trial)
    return list(servers.values())


def hold_together(trials: Sequence[Trial]) -> bool:
    return sum(t.misses for t in trials) <= MISS_SHARE * sum(t.requests for t in trials)


def unqueued_share(trials: Sequence[Trial]) -> float:
    """Of requests that would miss at any rate. Trials that were far too fast do not tell."""
    fastest = REACH * median([trial.rate for trial in trials] or [0.0])
    usual = [trial for trial in trials if trial.rate <= fastest]
    return sum(t.unqueued for t in usual) / max(sum(t.requests for t in usual), 1)


def stalls(trials: Sequence[Trial]) -> bool:
    """Whether so many requests miss with no queue to explain it that no rate can hold."""
    return unqueued_share(trials) > MISS_SHARE


def why_no_rate(trials: Sequence[Trial]) -> str:
    requests = sum(trial.requests for trial in trials)
    if stalls(trials):
        share = unqueued_share(trials)
        return f"about {share:.1%} of requests stalled or failed with no queue to explain it"
    if requests < FEWEST_REQUESTS:
        return f"its trials had {requests} of the {FEWEST_REQUESTS} requests that are needed"
    return f"{sum(trial.misses for trial in trials)} of {requests} requests missed the limit"


def highest_held(trials: Sequence[Trial]) -> float | None:
    """The rate of the fastest trial that held, once enough requests show that some rate does.

    Those are the slowest trials together or, since one bad spell of the machine can spoil these,
    any trials of neighbouring rates without a single miss.
    """
    if stalls(trials):  # short trials often fall between two stalls
        return None
    requests = misses = unbroken = 0
    for trial in sorted(trials, key=lambda trial: trial.rate):
        requests, misses = requests + trial.requests, misses + trial.misses
        unbroken = 0 if trial.misses else unbroken + trial.requests
        if (requests if misses <= MISS_SHARE * requests else unbroken) >= FEWEST_REQUESTS:
            return max(trial.rate for trial in trials if trial.held)
    return None


def _prediction_bound(logs: Sequence[float], share: float) -> float:
    """Student's one-sided prediction bound: one more sample is above it with this probability."""
    count = len(logs)
    spread, freedom = (stdev(logs), count - 1) if count > 2 else (USUAL_SPREAD, 30)
    return fmean(logs) - float(stdtrit(freedom, share)) * spread * math.sqrt(1 + 1 / count)


def supported_rate(trials: Sequence[Trial], unbiased: Sequence[Trial] = ()) -> float | None:
    """The rate to report for one configuration; None if no rate was shown to hold.

    The `unbiased` trials, if any, give the estimate: those made after the row was chosen.
    """
    if (held := highest_held(trials)) is None:
        return None
    lowest, *others = logs = sorted(map(log_capacity, by_server(unbiased or trials)))
    # One stall ruins a short trial, where a long run would absorb it. This is Grubbs's test.
    is_testable = len(logs) >= ENOUGH_FOR_OUTLIER
    if is_testable and lowest < _prediction_bound(others, 1 - OUTLIER_RISK / len(logs)):
        logs = others
    return min(HEADROOM * math.exp(_prediction_bound(logs, HOLDS_SHARE + OUTLIER_RISK)), held)


def misses_alone(probes: Sequence[Probe], limit_s: float) -> bool:
    """Whether requests miss the limit even with no other in their way, so that no rate holds."""
    requests, misses = sum(p.requests for p in probes), sum(p.misses for p in probes)
    if not misses:
        return False
    usually = all(probe.alone_s >= limit_s for probe in probes)
    return usually or float(bdtrc(misses - 1, requests, MISS_SHARE)) < UNLIKELY
