"""Each engine of a tree ensemble against the number of rows, with the drop-in's choice."""

import ast
from typing import Any

import altair as alt

from cputune.charts import marks, style
from cputune.models.tabular.facts import ENGINES_FACT, TIMES_FACT
from cputune.records.summary import Summary

HEADING = "Engines by number of rows"
ORIGINAL = "original"


def timed(summary: Summary) -> dict[str, str] | None:
    """The facts of the winner if its engines were timed, or else of the first such row."""
    rows = filter(None, (summary.winner, *summary.rows))
    found = (row.readback.facts for row in rows if row.readback)
    return next((facts for facts in found if facts.keys() >= {TIMES_FACT, ENGINES_FACT}), None)


def _points(curves: list[Any], route: list[Any]) -> list[dict[str, Any]]:
    """An engine that was timed with one thread and with all has its better time at each size."""
    original = dict(next(times for name, _, times in curves if name == ORIGINAL))
    best: dict[tuple[str, int], float] = {}
    for name, _, times in curves:
        for rows, microseconds in times:
            best[name, rows] = min(best.get((name, rows), microseconds), microseconds)
    return [
        {
            "name": style.short(name),
            "rows": rows,
            "speedup": original[rows] / microseconds,
            "picked": name == [picked for first, picked, _ in route if first <= rows][-1],
            "about": f"{style.short(name)} on {rows:,} rows: {microseconds:,g} µs",
        }
        for (name, rows), microseconds in best.items()
    ]


def engines(summary: Summary) -> alt.LayerChart:
    if not (facts := timed(summary)):
        return style.message(HEADING, "Sweep a function that calls a tree ensemble to see this.")
    (model, curves), *others = ast.literal_eval(facts[TIMES_FACT])
    route = next(m["engines"] for m in ast.literal_eval(facts[ENGINES_FACT]) if m["engines"])
    points = _points(curves, route)
    y_scale, ticks = style.ratio_scale(point["speedup"] for point in points)
    x_axis = alt.Axis(
        values=sorted({p["rows"] for p in points}), format=",d", labelOverlap="greedy"
    )
    x = alt.X("rows:Q", scale=alt.Scale(type="log", nice=False, padding=24), axis=x_axis)
    y_axis = alt.Axis(labelExpr=style.TIMES, values=ticks)
    y = alt.Y("speedup:Q", scale=y_scale, axis=y_axis, title="speedup over the original")
    colour, shape = marks.series("name:N", list(dict.fromkeys(point["name"] for point in points)))
    base = style.source(points).encode(x=x.title("rows in a call"), y=y)
    layers = [
        base.mark_line(aria=False).encode(color=colour),
        base.mark_point(size=60, strokeWidth=2, opacity=1).encode(
            color=colour, shape=shape, description="about:N"
        ),
        base.transform_filter("datum.picked").mark_point(
            size=320, color=style.INK, strokeWidth=1.5, opacity=1, aria=False
        ),
    ]
    heading = style.title(
        HEADING,
        f"The trees of {model}, on generated rows. Ringed: the engine that the drop-in picks.",
        style.UNCONFIRMED + style.more(1, len(others) + 1, "models"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=style.WIDTH + 120, height=280)
