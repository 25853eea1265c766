"""Lesson 1: first calls, thread settings, and timing one thing after another."""

import random
from collections.abc import Callable
from functools import partial
from statistics import fmean, median

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.evidence import Evidence
from cputune.course.finding import Finding
from cputune.course.turns import mean_call_s
from cputune.units import duration
from cputune.worker.timing import back_to_back

COPIES, ROUNDS, SLICE_S = 6, 15, 0.004
WARM_UP_S = 0.1
WORTH_REPORTING = 1.05
SLOW_START = 2.0


def first_call(result: Result) -> Finding:
    """Each worker's first call, against its calls once warm."""
    evidence = Evidence(result)
    pairs = [
        (row.readback.first_call_s, evidence.seconds(row))
        for row in evidence.rows
        if row.readback and row.readback.first_call_s
    ]
    if not pairs:
        return Finding(evidence.gaps, results=[result])
    first, warm = min(pairs, key=lambda pair: pair[1])
    sentences = [
        f"In a fresh process, the first call took {duration(first)} and a warm call "
        f"{duration(warm)}.",
        f"Timing that one call would have made the library look {first / warm:,.0f}x slower."
        if first > SLOW_START * warm
        else "A slow first call did not show in this run.",
    ]
    times = {"first call": first, "warm call": warm}
    chart = drawing.durations(times, "Time per call", "The same product, in the same process.")
    return Finding(sentences, chart, [result])


def thread_settings(result: Result) -> Finding:
    """The slowest row against the fastest."""
    evidence = Evidence(result)
    sentences = []
    if len(evidence.rows) > 1:
        best, *_, worst = sorted(evidence.rows, key=evidence.seconds)
        slow, fast = evidence.name(worst), evidence.name(best)
        contrast = evidence.contrast(worst, best)
        sentences.append(contrast.told(f"A warm call with {slow}", f"one with {fast}"))
    return Finding([*sentences, *evidence.gaps], drawing.call_times(evidence), [result])


def in_turn(measure: Callable[[], float]) -> float:
    """The best apparent gain over the first copy, when each takes all its slices at once."""
    first, *others = (fmean(measure() for _ in range(ROUNDS)) for _ in range(COPIES))
    return first / min(others)


def interleaved(measure: Callable[[], float], shuffler: random.Random) -> float:
    """The same from as many slices, taken in shuffled rounds and compared within each."""
    rounds = [
        {each: measure() for each in shuffler.sample(range(COPIES), COPIES)} for _ in range(ROUNDS)
    ]
    return max(median(times[0] / times[each] for times in rounds) for each in range(1, COPIES))


def false_winners(call: Callable[[], object], trials: int = 6) -> Finding:
    """Enter one function in a contest six times, and see by how much it beats itself."""
    back_to_back(call, WARM_UP_S, 1)
    measure = partial(mean_call_s, call, SLICE_S)
    shuffler = random.Random(0)
    return contests([(in_turn(measure), interleaved(measure, shuffler)) for _ in range(trials)])


def contests(gains: list[tuple[float, float]]) -> Finding:
    """`gains` has each trial's apparent gain in turn, and interleaved."""
    methods = {
        "One after another": [pair[0] for pair in gains],
        "Interleaved": [pair[1] for pair in gains],
    }
    false = {name: sum(g > WORTH_REPORTING for g in each) for name, each in methods.items()}
    sentences = [
        f"{name}, {false[name]} of {len(each)} contests found a gain of over "
        f"{WORTH_REPORTING - 1:.0%} that does not exist; the largest figure was {max(each):.2f}x."
        for name, each in methods.items()
    ]
    false_in_turn, false_interleaved = false.values()
    if not false_in_turn:
        sentences.append(
            "The trap did not show in this run. Try again while another program is running."
        )
    elif false_interleaved >= false_in_turn:
        sentences.append("Interleaving did not help this time: it cancels only slow drift.")
    values = {
        f"{name.lower()}, contest {trial}": (gain - 1, f"{gain - 1:+z.1%}")
        for name, each in methods.items()
        for trial, gain in enumerate(each, 1)
    }
    heading = style.title(
        "The apparent gain of the best copy over the first",
        "The truth is 0%. A bar to the left is an error too: the first copy beat all the others.",
    )
    return Finding(sentences, drawing.bars(heading, values))
