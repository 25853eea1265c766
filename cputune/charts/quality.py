"""What a lower precision buys in speed, and what it costs in agreement with the baseline."""

import altair as alt

from cputune.charts import style
from cputune.records.summary import Row, Summary

HEADING = "Speed against quality"
MAX_POINTS, WIDTH, HEIGHT = 300, 420, 280
# Labels closer than this share of the height would overlap.
LABEL_GAP = 0.05
FULL, MEETS, UNDER = "full precision", "meets the floor", "under the floor: not timed"
KINDS = {
    FULL: (style.GREY, "square"),
    MEETS: (style.BLUE, "circle"),
    UNDER: (style.ORANGE, "triangle-down"),
}


def graded(summary: Summary) -> list[Row]:
    return [row for row in summary.ranked() if row.quality is not None and row.same_as is None]


def quality(summary: Summary) -> alt.LayerChart:
    record, lossy = summary.header.quality, graded(summary)
    if not (record and record.floor and lossy):
        return style.message(HEADING, "Sweep a model with quality=ct.cosine(0.999) to see this.")
    floor = record.floor

    def agreement(row: Row) -> float:
        return 1.0 if row.quality is None else row.quality

    def kind(row: Row) -> str:
        return FULL if row.quality is None else MEETS if row.quality >= floor else UNDER

    placed = [
        row
        for row in summary.ranked()
        if row.same_as is None and (row.speedup or kind(row) == UNDER)
    ]
    rows = [r for n, r in enumerate(placed) if n < MAX_POINTS or r.baseline or not r.speedup]
    top = 1.1 * max(row.speedup or 1 for row in rows)
    labelled: list[Row] = []
    for row in sorted(rows, key=lambda row: not (row is summary.winner or row.baseline)):
        gaps = (abs((other.speedup or 0) - (row.speedup or 0)) for other in labelled)
        if row.speedup and min(gaps, default=top) > LABEL_GAP * top:
            labelled.append(row)
    under = sorted((row for row in rows if not row.speedup), key=agreement, reverse=True)
    names = style.row_names(summary, [*labelled, *under])
    if under[1:]:
        names[under[0].index] += f" and {len(under) - 1} more"

    def datum(row: Row) -> style.Datum:
        return {
            "quality": agreement(row),
            "speedup": row.speedup or 0,
            "kind": kind(row),
            "confirmed": row.confirmed,
            "name": names.get(row.index, ""),
            "about": style.describe(summary, row),
        }

    least = min(floor, *map(agreement, rows))
    margin = 0.06 * ((1 - least) or 0.001)
    x = alt.X(
        "quality:Q",
        title=f"{record.quantity} (1 is the same output)",
        scale=alt.Scale(domain=[least - margin, 1 + margin], nice=False),
        axis=alt.Axis(tickCount=5, format="~f", labelOverlap="greedy", labelSeparation=8),
    )
    y = alt.Y(
        "speedup:Q",
        title=f"speedup over {style.unit_row(summary)}",
        scale=alt.Scale(domain=[-0.04 * top, top], nice=False),
        axis=alt.Axis(tickCount=6, labelExpr=f"datum.value ? {style.TIMES} : 'not timed'"),
    )
    colours, shapes = (
        alt.Scale(domain=list(KINDS), range=r) for r in zip(*KINDS.values(), strict=True)
    )
    named = style.source(map(datum, [*labelled, *under[:1]])).encode(x=x, y=y)
    limit = style.source([{"quality": floor, "text": f"floor {floor:g}"}]).encode(x=x)
    layers = [
        named.mark_rule(color=style.GREY, strokeDash=[1, 3], aria=False).encode(
            x2=alt.value(WIDTH + 4)
        ),
        limit.mark_rule(color=style.ORANGE, strokeDash=[4, 3], aria=False),
        limit.mark_text(color=style.INK, dy=-7, aria=False).encode(y=alt.value(0), text="text:N"),
        style.source(map(datum, reversed(rows)))
        .mark_point(size=100, filled=True, opacity=1, strokeWidth=1.5)
        .encode(
            x=x,
            y=y,
            color=alt.Color(
                "kind:N", scale=colours, legend=alt.Legend(title=None, orient="bottom")
            ),
            stroke=alt.Stroke("kind:N", scale=colours),
            shape=alt.Shape("kind:N", scale=shapes),
            fillOpacity=alt.condition("datum.confirmed", alt.value(1), alt.value(0.12)),
            description="about:N",
        ),
        style.figures(named, "name", WIDTH + 8),
    ]
    heading = style.title(
        HEADING,
        "Up is faster, and right is closer to the baseline. Rows at full precision stand at 1.",
        "Solid: confirmed. Hollow: not confirmed." + style.more(len(rows), len(placed), "rows"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=HEIGHT)
