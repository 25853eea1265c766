"""What each axis did, from pairs of rows that differ in that axis alone."""

import math
from collections.abc import Sequence
from statistics import geometric_mean

from cputune.records.summary import Effect, Row
from cputune.settings.axis import Value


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
        ratios: dict[tuple[Value, Value | None, str | None], list[float]] = {}
        for others, group in groups.items():
            reference = next(value for value in values if value in group)
            backend = dict(others).get("backend")
            for value, row in group.items():
                if value is not None and value != reference:
                    ratio = (row.speedup or 1) / (group[reference].speedup or 1)
                    key = (value, reference, None if backend is None else str(backend))
                    ratios.setdefault(key, []).append(ratio)
        found += [
            Effect(axis, *key, geometric_mean(each), min(each), max(each), len(each))
            for key, each in ratios.items()
        ]
    return tuple(sorted(found, key=lambda effect: -abs(math.log(effect.speedup))))
