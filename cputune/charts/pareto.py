"""Latency against throughput, and the rows that nothing beats on both."""

from collections.abc import Iterable

import altair as alt

from cputune.charts import marks, style
from cputune.records.summary import Row, Summary

HEADING = "Latency against throughput"
FEW_POINTS, MAX_POINTS, WIDTH = 6, 300, 440
OVER_LIMIT = "over a limit"
KINDS = {
    "on the front": (style.BLUE, "diamond"),
    "beaten on both": (style.ORANGE, "circle"),
    "baseline": (style.GREY, "square"),
}


def front(rows: Iterable[Row]) -> list[Row]:
    """From the lowest latency to the highest throughput."""
    found: list[Row] = []
    for row in sorted(rows, key=lambda row: (row.seconds or 0, -(row.throughput or 0))):
        if not found or (row.throughput or 0) > (found[-1].throughput or 0):
            found.append(row)
    return found


def pareto(summary: Summary) -> alt.LayerChart:
    measured = [r for r in summary.ranked() if r.seconds and r.throughput and r.same_as is None]
    if not measured:
        return style.message(HEADING, "Nothing has been measured.")
    best = front(row for row in measured if row.status == "ok")
    top = 1.08 * max(row.throughput or 1 for row in measured)
    quickest_s = min(row.seconds or 0 for row in measured)
    leading = {row.index for row in best}
    rows = [r for n, r in enumerate(measured) if n < MAX_POINTS or r.baseline or r.index in leading]
    wanted = [*reversed(best), *(rows if len(rows) <= FEW_POINTS else ())]
    labelled = marks.labelled(wanted, lambda row: row.throughput or 0, top)
    names = style.row_names(summary, labelled)
    unit_s, unit = style.time_unit(quickest_s)

    def datum(row: Row) -> style.Datum:
        kind = "on the front" if row.index in leading else "beaten on both"
        kind = kind if row.status == "ok" else OVER_LIMIT
        return {
            "latency": (row.seconds or 0) / unit_s,
            "throughput": row.throughput,
            **marks.point(summary, row, "baseline" if row.baseline else kind, names),
        }

    wide = max(row.seconds or 0 for row in rows) > 8 * quickest_s
    x = alt.X(
        "latency:Q",
        title=f"{unit} per {style.per(summary)} (lower is better)",
        scale=alt.Scale(type="log" if wide else "linear", zero=False, nice=False, padding=24),
        axis=marks.number_axis(7),
    )
    y = alt.Y(
        "throughput:Q",
        title=f"{style.per(summary)}s per second, all instances",
        scale=alt.Scale(domain=[0, top], nice=False),
        axis=alt.Axis(tickCount=6),
    )
    over = {OVER_LIMIT: (style.PALETTE[3], "cross")} if any(r.status != "ok" for r in rows) else {}
    edge = style.source(map(datum, best)).encode(x=x, y=y)
    named = style.source(map(datum, labelled)).encode(x=x, y=y)
    layers = [
        marks.leader_lines(named, WIDTH, style.BLUE),
        edge.mark_line(color=style.BLUE, interpolate="step-after", opacity=0.6, aria=False),
        marks.points(map(datum, reversed(rows)), KINDS | over, x=x, y=y, description="about:N"),
        style.figures(named, "name", WIDTH + 8),
    ]
    several = any(len(row.launches) > 1 for row in rows)
    hint = "With one instance the two go together: sweep instances to see a trade-off."
    heading = style.title(
        HEADING,
        "The Pareto front joins the rows that nothing beats on both.",
        marks.HOLLOW + style.more(len(rows), len(measured), "rows"),
        "" if several else hint,
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=300)
