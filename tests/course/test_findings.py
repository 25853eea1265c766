"""What the lessons say about races whose truth is known, because they are simulated."""

import random
from dataclasses import replace
from itertools import count

import pytest

import cputune as ct
from cputune.api.result import Result
from cputune.bundled import bundled
from cputune.course import affinity, packing, runtimes, serving, threads, timings
from cputune.course.evidence import Contrast
from cputune.course.finding import Finding
from cputune.engine.workers.contract import WorkerFailure
from cputune.records.entries import Added, Readback
from tests.charts.support import data
from tests.simulation import simulate


def raced(axis, seconds, **readback):
    result = simulate({axis: list(seconds)}, lambda c: seconds.get(c.get(axis), 1e-3))
    run = result.run
    run.entries = [replace(e, **readback) if isinstance(e, Readback) else e for e in run.entries]
    return Result(run)


@pytest.mark.parametrize(
    ("contrast", "words"),
    [
        (Contrast(2.0, 4, 4), "A was 2.00x as fast as B"),
        (Contrast(0.25, 0, 2), "A took 4.00x as long as B"),
        (Contrast(1.03, 30, 30), "no clear difference"),
        (Contrast(1.0, 0, 9, same=True), "timed as one"),
        (Contrast(1.2, 5, 10), "cannot tell that from noise"),
        (Contrast(3.0, 1, 1), "do not settle it"),
        (Contrast(3.0, 2, 4), "do not settle it"),
        (Contrast(0.85, 2, 2), "do not settle it"),
        (Contrast(1.3, 2, 2), "A was 1.30x as fast"),
        (Contrast(3.0, 3, 4), "A was 3.00x as fast"),
    ],
)
def test_a_difference_is_claimed_only_if_large_and_steady(contrast, words):
    assert words in contrast.told("A", "B")


@pytest.mark.parametrize(
    ("on_four_s", "words"),
    [(4e-3, "as if 20% of the work"), (2e-3, "reaches the ideal"), (20e-3, "2.00x as long")],
)
def test_scaling_is_explained_according_to_what_happened(on_four_s, words):
    said = repr(threads.scaling(raced("threads", {1: 10e-3, 4: on_four_s})))
    assert words in said
    assert ("ideal" in said) == (on_four_s < 10e-3)


def test_a_lesson_quotes_the_figures_of_the_frame():
    result = ct.load(bundled("data") / "recorded" / "large-product.jsonl")
    seconds = result.frame.set_index("threads").seconds
    found = threads.scaling(result)
    assert f"was {seconds[1] / seconds[2]:.2f}x as fast" in repr(found)
    assert [bar["value"] for bar in data(found.charts[0], "value")] == [seconds[1], seconds[2]]


def test_a_race_on_cpu_time_is_still_told_in_time_on_the_clock():
    result = ct.load(bundled("data") / "recorded" / "waiting.jsonl")
    seconds = result.frame.set_index("wait").seconds
    assert f"{seconds['sleep'] / seconds['spin']:.2f}x as fast" in repr(runtimes.waiting(result))


def test_rows_that_the_search_added_are_no_part_of_a_lesson():
    run = raced("threads", {1: 10e-3, 4: 4e-3}).run
    run.add(Added(replace(run.candidates[1], configuration={"threads": 3})))
    assert len(Result(run).summary.rows) == 4
    assert "threads=3" not in repr(threads.scaling(Result(run)))


def test_break_even_is_the_packing_time_over_the_saving():
    result = raced("packed", {False: 400e-6, True: 100e-6}, pack_s=1000e-6)
    assert "after call 4." in repr(packing.break_even(result))
    assert "more than a whole unpacked call" in repr(packing.break_even(result))


def test_packing_that_saves_nothing_has_no_break_even():
    result = raced("packed", {False: 400e-6, True: 400e-6}, pack_s=1000e-6)
    assert "no break-even point" in repr(packing.break_even(result))


@pytest.mark.parametrize(("first_s", "words"), [(6e-3, "60x slower"), (1e-4, "did not show")])
def test_a_first_call_is_called_slow_only_if_it_was(first_s, words):
    result = raced("threads", {1: 1e-4, 2: 3e-4}, first_call_s=first_s)
    assert words in repr(timings.first_call(result))


@pytest.mark.parametrize(
    "tell",
    [
        timings.first_call,
        timings.thread_settings,
        threads.scaling,
        threads.oversubscription,
        affinity.pinning,
        affinity.masks,
        packing.break_even,
        runtimes.waiting,
        lambda result: runtimes.against_first(result, "threads"),
    ],
)
def test_a_race_with_no_survivor_gives_the_reason(tell):
    crash = WorkerFailure("failed", "it <crashed>")
    assert "it &lt;crashed&gt;" in tell(raced("threads", {1: crash, 2: crash}))._repr_html_()


def test_a_finding_with_nothing_to_say_says_so():
    assert "Too little was measured" in repr(Finding([]))


def test_drift_fools_timing_in_turn_but_not_interleaving():
    def drifting():
        ticks = count()
        return lambda: 1 - 0.003 * next(ticks)

    assert timings.in_turn(drifting()) > 1.25
    assert timings.interleaved(drifting(), random.Random(0)) < 1.02


def test_a_steady_machine_is_told_that_the_trap_did_not_show():
    assert "did not show" in repr(timings.contests([(1.01, 1.0), (1.02, 1.0)]))
    fooled = repr(timings.contests([(1.2, 1.0), (1.02, 1.0)]))
    assert "One after another, 1 of 2" in fooled
    assert "did not" not in fooled


def test_one_row_that_leads_on_both_is_no_trade_off():
    assert "No trade-off showed" in repr(serving.trade_off(raced("threads", {1: 5e-4})))
    assert "Most answers: instances=2" in repr(serving.trade_off(raced("instances", {2: 1.2e-3})))
