"""Which configurations to start next, when there is no time to start them all.

A Gaussian process models the log speedup, and expected improvement picks from it.
"""

import math
import random
from collections.abc import Hashable, Mapping

import numpy as np
from scipy.special import ndtr

from cputune.engine.selection.surrogate import Surrogate
from cputune.hardware.machine import Machine
from cputune.records.header import Candidate
from cputune.settings.launch import most_threads

# Gains this far below the best are compressed: how bad a bad one is says little about the top.
KNEE = 2.0
# The model is too sure of itself where settings interact. So until these last tries, its
# uncertainty counts several times over.
CLOSING_TRIES, EXPLORATION = 12, 8.0


def _footprint(candidate: Candidate, machine: Machine) -> tuple[int, int]:
    """The cores and NUMA nodes in use. Speed follows these more than a mode's name."""
    pinned = {cpu for launch in candidate.launches for cpu in launch.cpus}
    used = [cpu for cpu in machine.topology if cpu.id in pinned or not pinned]
    threads = (most_threads(candidate.configuration) or len(used)) * len(candidate.launches)
    nodes = len({(cpu.socket, cpu.node) for cpu in used})
    return min(threads, len({cpu.core for cpu in used})), min(threads, nodes)


class Search:
    def __init__(
        self, candidates: Mapping[int, Candidate], machine: Machine, rng: random.Random
    ) -> None:
        self._indices = list(candidates)
        self._rows = {index: row for row, index in enumerate(self._indices)}
        self._jitter = np.random.default_rng(rng.getrandbits(32)).random(len(candidates))
        configurations = [candidate.configuration for candidate in candidates.values()]
        axes = dict.fromkeys(axis for configuration in configurations for axis in configuration)
        columns: list[list[Hashable]] = [[c.get(axis) for c in configurations] for axis in axes]
        columns += map(
            list, zip(*(_footprint(c, machine) for c in candidates.values()), strict=True)
        )
        varying = [column for column in columns if len(set(column)) > 1]
        self._model = Surrogate(varying or columns[:1])

    def pick(self, gains: Mapping[int, float | None], count: int, left: int) -> list[int]:
        """Up to `count` untried candidates, of the `left` that there is time for.

        `gains` has the log speedups; None is a failure.
        """
        model, rows = self._model, [self._rows[index] for index in gains]
        known = [gain for gain in gains.values() if gain is not None] or [0.0]
        raw = np.array([min(known) if gain is None else gain for gain in gains.values()])
        y = -np.log1p((max(known) - raw) / KNEE)
        informed = len(rows) > 2 and bool(np.ptp(y))
        y = y - y.mean() if informed else np.zeros(len(rows))
        signal = model.fit(rows, y) if informed else 1.0
        model.reset(len(rows) + count)
        for row, value in zip(rows, y, strict=True):
            model.observe(row, value)
        for _ in range(min(count, model.size - len(rows))):
            spread = np.sqrt(signal * model.variance) * (EXPLORATION if left > CLOSING_TRIES else 1)
            z = (model.mean - max(y, default=0.0)) / spread
            promise = spread * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
            promise *= 1 + 1e-3 * self._jitter
            promise[rows] = -1
            rows.append(int(promise.argmax()))
            # As if it came out as predicted, so that the next pick looks elsewhere.
            model.observe(rows[-1], model.mean[rows[-1]])
        return [self._indices[row] for row in rows[len(y) :]]
