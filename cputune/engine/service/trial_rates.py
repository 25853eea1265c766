"""The rate of a server's next trial, and how to share the time. Pure functions of the run."""

import math
from statistics import median

from scipy.special import stdtrit

from cputune.analysis import capacity
from cputune.analysis.service_levels import by_candidate, levels, limit_of
from cputune.records.load import Probe, Trial
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS

# A server gets a trial at each of these shares of its expected rate. The first shows that the
# limit holds, and the second where it stops holding. A row that keeps missing gets lower ones.
AIMS, LOWER_AIMS = (0.85, 1.0), (0.6, 0.85)
RECENT_TRIALS = 3
MAX_PAIRS = 8


def _expected_rate(run: Run, probe: Probe, trials: list[Trial], usual: float) -> float:
    """The machine's speed drifts, so this server's own forecast counts, as trials corrected it."""
    limit_s, gaps = limit_of(run), []
    forecasts = {each.heat: capacity.forecast(each, limit_s) or usual for each in run.all(Probe)}
    for trial in trials[-RECENT_TRIALS:]:
        gap = math.log(trial.capacity / forecasts[trial.heat])
        gaps.append(max(gap, gap / 2) if capacity.was_too_slow(trial) else gap)
    return forecasts[probe.heat] * math.exp(median(gaps or [0.0]))


def aim(run: Run, probe: Probe, step: int) -> float:
    """The rate of the probed server's next trial; 0 if no rate can hold."""
    if (level := levels(run).get(probe.candidate)) is None:
        return 0.0
    trials = by_candidate(run, Trial).get(probe.candidate, [])
    slower = sorted(trials, key=lambda trial: trial.rate)[: len(trials) // 2]
    keeps_missing = not capacity.hold_together(slower) and capacity.highest_held(trials) is None
    expected = _expected_rate(run, probe, trials, math.exp(level.log_rate))
    return expected * (LOWER_AIMS if keeps_missing else AIMS)[step]


def pair_count(run: Run, rows: list[int], left_s: float, starts_s: float) -> int:
    """The count that should give the narrowest interval. More pairs leave each fewer requests."""
    rates = [math.exp(level.log_rate) for row, level in levels(run).items() if row in rows]

    def width(count: int) -> float:
        if not rates or (load_s := (left_s / count - starts_s) / len(rates)) <= 0:
            return math.inf
        noise = (capacity.USUAL_SPREAD**2 + capacity.TRIAL_VARIANCE / (r * load_s) for r in rates)
        # A rate is reported only once enough requests have held, so those come first.
        has_enough = count * load_s * min(rates) >= 2 * capacity.FEWEST_REQUESTS
        spread = math.sqrt(sum(noise) / count) if has_enough else math.inf
        return float(stdtrit(count - 1, 0.975)) * spread

    return min(range(MIN_PAIRS, MAX_PAIRS + 1), key=width)
