"""Tells a call's statement of its own duration or rate from a figure that is part of its answer.

Repeating the baseline does not reveal these: a rounded duration can be the same in all of its
runs, and differ in a faster version. So the figures are held against the measured times.
"""

import re
from typing import NamedTuple

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "millis": 1e-3, "milliseconds": 1e-3}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
# These come without a unit in seconds and in milliseconds alike.
_SECONDS_WITHOUT_UNIT = {"took": 1e-3, "elapsed": 1e-3, "latency": 1e-3}
_SECONDS_WITHOUT_UNIT |= dict.fromkeys(("time", "duration", "runtime"), 1.0)
# A label made only of these words speaks of the call itself, as "done in" and "wall_time" do.
_OWN_LABELS = {*_SECONDS, *_SECONDS_WITHOUT_UNIT, "in", "total", "wall", "real"}
# A number or a clock's reading, then a progress bar's time left or a unit.
_FIGURE = re.compile(r"((?:\d+:){0,2}\d+(?:\.(\d+))?)(?:<[\d:?]+)?([A-Za-zµ/]*)\.?")
_RATE = re.compile(r"(/|per[ _]?)s(ec(ond)?)?\b|\b[fqrt]ps\b", re.IGNORECASE)
# A rate may be this many times off what the measured times suggest, as those are single calls.
RATE_NOISE = 1.5


class Took(NamedTuple):
    """How long the calls behind two outputs took."""

    expected_s: float = 0.0
    got_s: float = 0.0


def _words(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-zµ]+|[A-Z]+", text)]


def _value(figure: str) -> float:
    return sum(float(part) * 60.0**rank for rank, part in enumerate(reversed(figure.split(":"))))


def _rate_follows(old: float, new: float, took: Took) -> bool:
    """A rate that leaves out start-up changes by more than the whole call does."""
    if not (old and took.got_s):
        return False
    speedup = took.expected_s / took.got_s
    low, high = sorted((speedup, speedup**3))
    return low / RATE_NOISE <= new / old <= high * RATE_NOISE


def _duration_follows(old_s: float, new_s: float, step_s: float, took: Took) -> bool:
    """Each is at least half of its call, or they differ by as much as the calls do."""
    if old_s + step_s >= took.expected_s / 2 and new_s + step_s >= took.got_s / 2:
        return True
    saved_s = took.expected_s - took.got_s
    return abs(old_s - new_s - saved_s) <= step_s + abs(saved_s) / 10


def is_own_time(label: str, expected: str, got: str, after: str, took: Took) -> bool:
    """Whether two figures, between `label` and the words `after`, state their calls' speed."""
    a, b = _FIGURE.fullmatch(expected), _FIGURE.fullmatch(got)
    if not (a and b):
        return False
    old, new, unit = _value(a[1]), _value(b[1]), a[3] or after
    if _RATE.search(f"{label} {unit}"):
        return _rate_follows(old, new, took)
    words = _words(label) + _words(unit)[:1]
    scales = [1.0] if ":" in a[1] else [_SECONDS[word] for word in words if word in _SECONDS]
    scales = scales or [_SECONDS_WITHOUT_UNIT[w] for w in words if w in _SECONDS_WITHOUT_UNIT]
    if not scales:
        return False
    old_s, new_s = old * scales[-1], new * _SECONDS.get(b[3], scales[-1])
    step_s = scales[-1] / 10 ** max(len(a[2] or ""), len(b[2] or ""))  # of the last digit
    if old_s - step_s > 2 * took.expected_s or new_s - step_s > 2 * took.got_s:
        return False
    is_named = bool(label) and _OWN_LABELS.issuperset(_words(label))
    return is_named or _duration_follows(old_s, new_s, step_s, took)
