"""Which of a service's rows leads, and which may still beat it. Pure functions of the run."""

import math

from cputune.analysis.layouts import levels
from cputune.analysis.service import broken_limits
from cputune.engine.policy import KEEP_BELOW, SURE, WITHIN
from cputune.records.header import BASELINE
from cputune.records.load import WORKERS, Probe
from cputune.records.run import Run


def usable(run: Run) -> list[int]:
    """The rows that were measured and may win, the baseline among them."""
    out = run.failures().keys() | broken_limits(run).keys()
    return [index for index in levels(run) if index not in out]


def untried(run: Run) -> list[int]:
    started = {probe.candidate for probe in run.all(Probe)} | run.failures().keys()
    return [index for index in run.challengers() if index not in started]


def leader(run: Run, rows: list[int]) -> int | None:
    """The highest rate or, among rows that cannot be told from it, the plainest."""
    if not rows:
        return None
    found, settings = levels(run), {index: run.candidates[index].configuration for index in rows}
    top = max(rows, key=lambda index: found[index].log_rate)

    def ties(index: int) -> bool:
        is_part = settings[index].items() <= settings[top].items()
        allowed = found[top].error(found[index]) if is_part else WITHIN
        return found[top].log_rate - found[index].log_rate <= min(allowed, 2 * WITHIN)

    return min(
        filter(ties, rows),
        key=lambda i: (len(settings[i]), settings[i][WORKERS], -found[i].log_rate),
    )


def best_challenger(run: Run) -> int | None:
    return leader(run, [index for index in usable(run) if index != BASELINE])


def rivals(run: Run, chosen: int) -> list[int]:
    """Rows that may yet beat both `chosen` and the baseline, the likeliest first."""
    found, rows = levels(run), usable(run)
    margins = {chosen: WITHIN, BASELINE: math.log(KEEP_BELOW)}
    chances = {
        index: min(
            (found[index].log_rate - found[other].log_rate - margin)
            / found[index].error(found[other])
            for other, margin in margins.items()
            if other in rows
        )
        for index in rows
        if index not in margins and chosen in rows
    }
    return sorted((i for i in chances if chances[i] > -SURE), key=lambda i: -chances[i])
