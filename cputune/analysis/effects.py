"""What each axis did, from pairs of rows that differ in that axis alone."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from statistics import geometric_mean

from cputune.records.header import BASELINE
from cputune.records.summary import Effect, Row
from cputune.settings.axis import Value

Pair = tuple[Row, Row]
"""A row, and the one that it is compared with."""


def _margin(row: Row) -> float | None:
    """Half the width of the row's interval, on a logarithmic scale."""
    if BASELINE in (row.index, row.same_as):
        return 0.0
    return math.log(row.high / row.low) / 2 if row.low and row.high else None


def _effect(
    axis: str, value: Value, reference: Value | None, backend: str | None, pairs: list[Pair]
) -> Effect:
    """Rows that share their measurements count once, so that they do not narrow the interval."""
    distinct = {
        tuple(row.index if row.same_as is None else row.same_as for row in pair): pair
        for pair in pairs
    }
    ratios = [(row.speedup or 1) / (other.speedup or 1) for row, other in pairs]
    speedup, rows = geometric_mean(ratios), list(chain.from_iterable(distinct.values()))
    found = Effect(axis, value, reference, backend, speedup, min(ratios), max(ratios), len(pairs))
    margins = [margin for row in rows if (margin := _margin(row)) is not None]
    if len(margins) < len(rows):
        return found
    factor = math.exp(math.hypot(*margins) / len(distinct))
    is_repeated = len(distinct) > 1 or all(row.processes > 1 or row.baseline for row in rows)
    return replace(found, low=speedup / factor, high=speedup * factor, is_repeated=is_repeated)


def effects(rows: Sequence[Row]) -> tuple[Effect, ...]:
    measured = [row for row in rows[1:] if row.status == "ok" and row.speedup]
    found = []
    for axis in dict.fromkeys(axis for row in measured for axis in row.configuration):
        # The reference is the baseline's value, or else the lowest or first one.
        values = list(dict.fromkeys(row.configuration.get(axis) for row in measured))
        values.sort(key=lambda v: (v is not None, 0 if isinstance(v, str) else v or 0))
        values.insert(0, rows[0].configuration.get(axis))
        groups: dict[frozenset[tuple[str, Value]], dict[Value | None, Row]] = {}
        for row in [*measured, *rows[:1]] if axis != "backend" else measured:
            others = row.apart_from(axis)
            if row.speedup:
                groups.setdefault(others, {}).setdefault(row.configuration.get(axis), row)
        pairs: dict[tuple[Value, Value | None, str | None], list[Pair]] = {}
        for others, group in groups.items():
            reference = next(value for value in values if value in group)
            backend = dict(others).get("backend")
            for value, row in group.items():
                if value is not None and value != reference:
                    key = (value, reference, None if backend is None else str(backend))
                    pairs.setdefault(key, []).append((row, group[reference]))
        found += [_effect(axis, *key, each) for key, each in pairs.items()]
    return tuple(sorted(found, key=lambda effect: -abs(math.log(effect.speedup))))
