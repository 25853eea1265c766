"""Timing a few functions against each other in the notebook's own process."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median

from threadpoolctl import threadpool_limits

from cputune.course import drawing
from cputune.course.evidence import Contrast
from cputune.course.finding import Finding
from cputune.errors import InputError
from cputune.worker.timing import back_to_back

ROUNDS, SLICE_S = 12, 0.02


@dataclass(frozen=True, repr=False)
class Timed(Finding):
    seconds: Mapping[str, float] = field(default_factory=dict)
    """The median time of a call, by name."""


def mean_call_s(call: Callable[[], object], slice_s: float) -> float:
    stamps = back_to_back(call, slice_s, 1)
    return (stamps[-1] - stamps[0]) / (len(stamps) - 1)


def _slice_s(call: Callable[[], object]) -> float:
    call()
    return mean_call_s(call, SLICE_S)


def take_turns(calls: Mapping[str, Callable[[], object]]) -> Timed:
    """Each function against the first, on one thread, in shuffled rounds."""
    if len(calls) < 2 or not all(map(callable, calls.values())):
        raise InputError(
            'give two or more functions by name, as in {"a": lambda: np.sort(a), ...}.'
        )
    names, shuffler = list(calls), random.Random(0)
    with threadpool_limits(1):
        rounds = [
            {name: _slice_s(calls[name]) for name in shuffler.sample(names, len(names))}
            for _ in range(ROUNDS)
        ]
    seconds = {name: median(times[name] for times in rounds) for name in names}
    first, sentences = names[0], []
    for name in names[1:]:
        ahead = sum(times[name] < times[first] for times in rounds)
        contrast = Contrast(seconds[first] / seconds[name], ahead, ROUNDS)
        sentences.append(contrast.told(f"“{name}”", f"“{first}”"))
    bars = drawing.durations(seconds, remark="Timed in turns, on one thread.")
    return Timed(sentences, bars, seconds=seconds)
