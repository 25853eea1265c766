"""One row has one figure: every view shows what the frame holds."""

import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

import cputune as ct
from cputune.charts.views import VIEWS
from cputune.records.header import AxisRecord
from cputune.units import duration, rate
from tests.charts.support import GRID, data, truth
from tests.simulation import QUIET, simulate

RELEASED = Path(__file__).parents[1] / "released" / "0.1.0"
QUANTITIES = {
    "latency": ("seconds", duration),
    "p99": ("p99_seconds", duration),
    "throughput": ("throughput", rate),
    "cpu": ("cpu_seconds", duration),
}
each_objective = pytest.mark.parametrize("objective", QUANTITIES)
pytestmark = pytest.mark.slow


@cache
def noisy(objective):
    """With noise, a row's figures in the race and in confirmation differ."""
    return simulate(GRID, truth, QUIET, objective=objective)


def marks(result, view):
    """Each mark that stands for a row, with that row of the frame."""
    frame = result.frame
    found = data(result.chart(view), "about")
    assert found, view
    return [(mark, frame.loc[int(re.match(r"Row (\d+):", mark["about"])[1])]) for mark in found]


def figure(objective, row):
    column, spelt = QUANTITIES[objective]
    return spelt(row[column])


@each_objective
def test_every_tooltip_has_the_frames_speedup_and_the_objectives_quantity(objective):
    result = noisy(objective)
    for view in {"pareto", *result.views} - {"effects", "machine"}:
        for mark, row in marks(result, view):
            assert f". {row.speedup:.2f}x" in mark["about"], view
            assert f" {figure(objective, row)}, " in mark["about"], view
            assert row.baseline or f"({row.low:.2f}-{row.high:.2f})" in mark["about"], view


@each_objective
def test_every_mark_stands_where_the_frame_says(objective):
    result = noisy(objective)
    for view in ("ranking", "scaling", "packing", "fusion"):
        assert all(mark["speedup"] == row.speedup for mark, row in marks(result, view)), view
    for view in ("ranking", "distribution"):
        assert all(mark["figure"] == figure(objective, row) for mark, row in marks(result, view))
    assert all(mark["text"] == f"{row.speedup:.2f}x" for mark, row in marks(result, "heatmap"))
    for mark, row in marks(result, "pareto"):
        assert mark["throughput"] == row.throughput
        assert mark["latency"] == pytest.approx(row.seconds * 1e6)


def test_every_view_shows_the_winner_at_the_verdicts_figure():
    result = simulate(GRID | {"affinity": ["none"]}, truth, QUIET)
    winner, gain = result.summary.winner.index, f"{result.verdict.speedup:.2f}x"
    assert marks(result, "ranking")[0][1].name == winner
    for view in ("ranking", "scaling", "heatmap", "packing", "fusion"):
        (about,) = {mark["about"] for mark, row in marks(result, view) if row.name == winner}
        assert gain in about


def test_a_rate_is_shown_as_a_rate_and_mixed_objectives_as_times():
    fifty = simulate({"threads": [2]}, lambda c: 0.01 if c else 0.02, objective="throughput")
    assert [mark["figure"] for mark, _ in marks(fifty, "ranking")] == ["100/s", "50.0/s"]
    alike = ct.compare({"a": fifty, "b": fifty}).chart("time")
    assert [line["text"] for line in data(alike, "text")] == ["50.0/s → 100/s"] * 2
    mixed = ct.compare({"a": fifty, "b": ct.load(RELEASED / "keep.jsonl")}).chart("time")
    assert data(mixed, "text")[0]["text"] == "20 ms → 10 ms"


def test_an_outside_axis_is_drawn_in_its_own_words():
    summary = simulate({"packed": [False, True]}, truth).summary
    rows = [replace(r, configuration={"tiled": r.index == 2}) for r in summary.rows[1:]]
    summary = replace(
        summary,
        header=replace(summary.header, axes={"tiled": AxisRecord("", ("whole", "in tiles"), 7)}),
        rows=(summary.rows[0], *rows),
        effects=(replace(summary.effects[0], axis="tiled", value=True, reference=False),),
    )
    assert data(VIEWS["effects"].draw(summary), "gain")[0]["name"] == "in tiles vs whole"
    assert data(VIEWS["ranking"].draw(summary), "gain")[0]["name"] == "in tiles  [2]"
