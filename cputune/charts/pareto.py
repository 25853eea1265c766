"""Latency against throughput, and the rows that nothing beats on both."""

from collections.abc import Iterable

import altair as alt

from cputune.charts import style
from cputune.records.summary import Row, Summary

HEADING = "Latency against throughput"
FEW_POINTS, MAX_POINTS, WIDTH = 6, 300, 440
# Labels closer than this share of the height would overlap.
LABEL_GAP = 0.05
KINDS = {"on the front": style.BLUE, "beaten on both": style.ORANGE, "baseline": style.GREY}
OVER_LIMIT = "over a limit"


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
    labelled = best[-1:]
    for row in [*reversed(best), *(rows if len(rows) <= FEW_POINTS else ())]:
        gaps = (abs((other.throughput or 0) - (row.throughput or 0)) for other in labelled)
        if min(gaps, default=top) > LABEL_GAP * top:
            labelled.append(row)
    names = style.row_names(summary, labelled)
    unit_s, unit = style.time_unit(quickest_s)

    def datum(row: Row) -> style.Datum:
        kind = "on the front" if row.index in leading else "beaten on both"
        kind = kind if row.status == "ok" else OVER_LIMIT
        return {
            "latency": (row.seconds or 0) / unit_s,
            "throughput": row.throughput,
            "kind": "baseline" if row.baseline else kind,
            "confirmed": row.confirmed,
            "name": names.get(row.index, ""),
            "about": style.describe(summary, row),
        }

    wide = max(row.seconds or 0 for row in rows) > 8 * quickest_s
    x = alt.X(
        "latency:Q",
        title=f"{unit} per {style.per(summary)} (lower is better)",
        scale=alt.Scale(type="log" if wide else "linear", zero=False, nice=False, padding=24),
        axis=alt.Axis(tickCount=7, format=",~r", labelOverlap="greedy", labelSeparation=8),
    )
    y = alt.Y(
        "throughput:Q",
        title=f"{style.per(summary)}s per second, all instances",
        scale=alt.Scale(domain=[0, top], nice=False),
        axis=alt.Axis(tickCount=6),
    )
    kinds = KINDS | ({OVER_LIMIT: style.PALETTE[3]} if any(r.status != "ok" for r in rows) else {})
    colours = alt.Scale(domain=list(kinds), range=list(kinds.values()))
    shapes = alt.Scale(domain=list(kinds), range=["diamond", "circle", "square", "cross"])
    edge = style.source(map(datum, best)).encode(x=x, y=y)
    named = style.source(map(datum, labelled)).encode(x=x, y=y)
    layers = [
        named.mark_rule(color=style.BLUE, strokeDash=[1, 3], aria=False).encode(
            x2=alt.value(WIDTH + 4)
        ),
        edge.mark_line(color=style.BLUE, interpolate="step-after", opacity=0.6, aria=False),
        style.source(map(datum, reversed(rows)))
        .mark_point(size=100, filled=True, opacity=1, strokeWidth=1.5)
        .encode(
            x=x,
            y=y,
            color=alt.Color("kind:N", scale=colours, legend=alt.Legend(title=None, orient="top")),
            stroke=alt.Stroke("kind:N", scale=colours),
            shape=alt.Shape("kind:N", scale=shapes),
            fillOpacity=alt.condition("datum.confirmed", alt.value(1), alt.value(0.12)),
            description="about:N",
        ),
        style.figures(named, "name", WIDTH + 8),
    ]
    several = any(len(row.launches) > 1 for row in rows)
    hint = "With one instance the two go together: sweep instances to see a trade-off."
    heading = style.title(
        HEADING,
        "The Pareto front joins the rows that nothing beats on both.",
        "Solid: confirmed. Hollow: not confirmed." + style.more(len(rows), len(measured), "rows"),
        "" if several else hint,
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=300)
