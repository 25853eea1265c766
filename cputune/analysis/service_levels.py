"""How a service's configurations rank, from both measures. None of this is a reported rate.

The cheap measure is precise but errs by some factor, which trials reveal. Rows that differ only
in their allocator queue alike, so they share that factor.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, median
from typing import TypeVar

from cputune.analysis import capacity
from cputune.records.load import LIMIT, Probe, Trial
from cputune.records.run import Run
from cputune.settings.axes import ALLOCATOR

# In the logarithm of a rate: the error of one probe, and of the forecast made from it.
PROBE_ERROR, FORECAST_ERROR = 0.05, 0.12

Measure = TypeVar("Measure", Probe, Trial)
Family = frozenset[tuple[str, object]]


@dataclass(frozen=True, slots=True)
class Level:
    log_rate: float
    family: Family
    own_variance: float
    family_variance: float


def limit_of(run: Run) -> float:
    return float(run.header.workload.parameters[LIMIT])


def by_candidate(run: Run, kind: type[Measure]) -> dict[int, list[Measure]]:
    found: dict[int, list[Measure]] = defaultdict(list)
    for measure in run.all(kind):
        found[measure.candidate].append(measure)
    return found


def reported_rate(run: Run, index: int) -> float | None:
    trials = [trial for trial in run.all(Trial) if trial.candidate == index]
    # No choice among rows has biased the trials of confirmation.
    unbiased = [t for t in run.latest(Trial) if t.candidate == index and t.stage == "confirm"]
    return capacity.supported_rate(trials, unbiased)


def _forecast(probes: Iterable[Probe], limit_s: float) -> float | None:
    rates = [rate for probe in probes if (rate := capacity.forecast(probe, limit_s))]
    return fmean(map(math.log, rates)) if rates else None


def levels(run: Run) -> dict[int, Level]:
    """For each row that was probed and that may hold the limit at some rate."""
    probes, trials, limit_s = by_candidate(run, Probe), by_candidate(run, Trial), limit_of(run)
    forecasts = {
        index: forecast
        for index, own in probes.items()
        if not capacity.misses_alone(own, limit_s)
        and (forecast := _forecast(own, limit_s)) is not None
    }
    family: dict[int, Family] = {}
    gaps: dict[Family, list[tuple[float, float]]] = {}
    for index, forecast in forecasts.items():
        settings = run.candidates[index].configuration.items()
        family[index] = frozenset(item for item in settings if item[0] != ALLOCATOR.name)
        for server in capacity.by_server(trials.get(index, [])):
            requests = sum(trial.requests for trial in server)
            variance = PROBE_ERROR**2 + capacity.TRIAL_VARIANCE / requests
            gap = capacity.log_capacity(server) - forecast
            gaps.setdefault(family[index], []).append((gap, 1 / variance))
    seen = {
        key: (fmean([gap for gap, _ in own], [w for _, w in own]), 1 / sum(w for _, w in own))
        for key, own in gaps.items()
    }
    usual = median(gap for gap, _ in seen.values()) if seen else 0.0
    found = {}
    for index, forecast in forecasts.items():
        gap, variance = seen.get(family[index], (usual, math.inf))
        # Where trials are far from the forecast, the forecast is what is wrong.
        prior = max(FORECAST_ERROR**2, (gap - usual) ** 2 - variance)
        trust = prior / (prior + variance)
        found[index] = Level(
            forecast + usual + trust * (gap - usual),
            family[index],
            PROBE_ERROR**2 / len(probes[index]),
            prior * (1 - trust),
        )
    return found
