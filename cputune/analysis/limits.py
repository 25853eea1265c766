"""Which rows break a limit, by everything that was measured of them."""

import math
from collections.abc import Sequence
from itertools import chain

from scipy.special import bdtrc

from cputune.analysis import service
from cputune.records.entries import ZERO_RATE_S, Slice, Timing, Writing
from cputune.records.load import MISS_SHARE, Probe
from cputune.records.run import Run
from cputune.records.verdict import MIN_PAIRS
from cputune.settings.limits import FIRST_TOKEN, TOKEN_RATE
from cputune.units import duration, size

ZERO_RATE = "the rate is 0"
TAIL_CALLS = 300
"""With this many calls, three may be slower than the 99th percentile."""
# With fewer, a row is put out only if so many misses would be this unlikely within the limit.
UNLIKELY = 0.01


def pooled_p99(timings: Sequence[Timing]) -> float | None:
    """From the slowest calls of each slice."""
    slowest = sorted((seconds for t in timings for seconds in t.tail_s), reverse=True)
    allowed = int(MISS_SHARE * sum(timing.calls for timing in timings))
    return slowest[min(allowed, len(slowest) - 1)] if slowest else None


def _breaks_p99(slices: Sequence[Slice], limit_s: float) -> float | None:
    timings = [piece.timing for piece in slices]
    if (p99_s := pooled_p99(timings)) is None or p99_s <= limit_s:
        return None
    calls = sum(timing.calls for timing in timings)
    pairs = len({piece.heat for piece in slices if piece.stage == "confirm"})
    if calls >= TAIL_CALLS or pairs >= MIN_PAIRS:
        return p99_s
    misses = sum(seconds > limit_s for timing in timings for seconds in timing.tail_s)
    chance = bdtrc(misses - 1, calls, MISS_SHARE)  # of at least this many misses
    return p99_s if chance < UNLIKELY else None


def zero_rates(run: Run) -> set[int]:
    """The commands that printed a rate of 0, and the servers that hold no rate."""
    if run.is_service:
        return service.zero_rates(run)
    slices = chain.from_iterable(run.scored().values())
    return {piece.candidate for piece in slices if piece.timing.elapsed_s >= ZERO_RATE_S}


def _mean_call_s(slices: Sequence[Slice]) -> float:
    timings = [piece.timing for piece in slices]
    return sum(timing.elapsed_s for timing in timings) / sum(timing.calls for timing in timings)


def _broken(slices: Sequence[Slice], peak_bytes: int, limits: dict[str, float]) -> list[str]:
    found = []
    if peak_bytes > limits.get("memory", math.inf):
        found.append(f"memory {size(peak_bytes)} is over the limit of {size(limits['memory'])}")
    if "latency" in limits and (call_s := _mean_call_s(slices)) > (limit_s := limits["latency"]):
        found.append(f"latency {duration(call_s)} is over the limit of {duration(limit_s)}")
    if "p99" in limits and (p99_s := _breaks_p99(slices, limits["p99"])):
        found.append(f"p99 {duration(p99_s)} is over the limit of {duration(limits['p99'])}")
    return found


def _broken_in_writing(
    slices: Sequence[Slice], writing: Writing | None, limits: dict[str, float]
) -> list[str]:
    if not (writing and slices):
        return ["it generates no text"] if limits.keys() & {FIRST_TOKEN, TOKEN_RATE} else []
    found = []
    call_s = _mean_call_s(slices)
    first_s, rate = writing.first_within(call_s), writing.tokens / call_s
    if first_s > (limit_s := limits.get(FIRST_TOKEN, math.inf)):
        first = duration(first_s)
        found.append(f"the first token's {first} is over the limit of {duration(limit_s)}")
    if rate < (least := limits.get(TOKEN_RATE, 0)):
        found.append(f"{rate:,.1f} tokens a second is under the limit of {least:,g}")
    return found


def broken_limits(run: Run) -> dict[int, str]:
    """By candidate, in words. A rate of 0 counts as a broken limit too."""
    readbacks, slices, found = run.readbacks(), run.scored(), {}
    for index in {*slices, *(probe.candidate for probe in run.all(Probe))}:
        peak_bytes = readbacks[index].peak_bytes if index in readbacks else 0
        writing = readbacks[index].writing if index in readbacks else None
        own, limits = slices.get(index, ()), run.header.limits
        if reasons := _broken(own, peak_bytes, limits) + _broken_in_writing(own, writing, limits):
            found[index] = "; ".join(reasons)
    return found | dict.fromkeys(zero_rates(run), ZERO_RATE)
