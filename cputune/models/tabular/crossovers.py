"""Timing an ensemble's engines at several numbers of rows, and finding where each is quickest."""

import math
import time
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

SIZES = (1, 4, 16, 64, 256, 1024, 4096)
# Past this size, an engine's time is proportional to the rows.
MOST_ROWS, MOST_CELLS = 16_384, 2**22
# Each size is timed for this long, and at least this often after one call to warm up.
TIMING_S, FEWEST_CALLS = 0.008, 2
# The best of this many passes over the sizes counts, so that one stall makes no crossover.
PASSES = 2
# An engine must be this much quicker to replace a simpler one, or one with fewer threads.
# Generated rows take other branches than real ones, so a smaller lead may not hold.
MARGIN = 1.1

Key = tuple[str, int]
"""A backend's name and its threads."""
Times = Mapping[int, float]
"""Seconds for a call, by its number of rows."""


def sizes_for(called: Iterable[int], width: int) -> list[int]:
    """The usual sizes, with the smallest and the largest that the workload has."""
    most, own = max(min(MOST_ROWS, MOST_CELLS // width), 1), sorted(called)
    return sorted({min(size, most) for size in (*SIZES, *own[:1], *own[-1:])})


def timed(call: Callable[[Any], object], rows: Any, sizes: Collection[int]) -> dict[int, float]:
    """The lower quartile of the calls, which each get other rows so that no branch is learnt."""
    found = dict.fromkeys(sizes, math.inf)
    with warnings.catch_warnings(action="ignore"):
        for size in [*sizes] * PASSES:
            taken: list[float] = []
            while len(taken) <= FEWEST_CALLS or sum(taken) < TIMING_S:
                batch = rows[(first := len(taken) * size % (len(rows) - size + 1)) : first + size]
                started = time.perf_counter()
                call(batch)
                taken.append(time.perf_counter() - started)
            found[size] = min(found[size], float(np.quantile(taken[1:], 0.25, method="lower")))
    return found


def quickest(times: Mapping[Key, Times]) -> list[tuple[int, str, int]]:
    """Each engine to use, after the fewest rows that it takes. `times` has the simplest first.

    Between two measured sizes, an engine's time is taken to be linear in the rows.
    """
    keys, largest = list(times), max(max(each) for each in times.values())
    counts = np.arange(1, largest + 1)
    curves = np.array([np.interp(counts, [*each], [*each.values()]) for each in times.values()])
    chosen = (curves <= MARGIN * curves.min(axis=0)).argmax(axis=0)
    changes = np.flatnonzero(np.diff(chosen, prepend=-1)).tolist()
    return [(place + 1, *keys[int(chosen[place])]) for place in changes]
