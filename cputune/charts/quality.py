"""What a lower precision buys in speed, and what it costs in agreement with the baseline."""

import altair as alt

from cputune.charts import marks, style
from cputune.records.summary import Row, Summary

HEADING = "Speed against quality"
MAX_POINTS, WIDTH, HEIGHT = 300, 420, 280
FULL, MEETS, UNDER = "full precision", "meets the floor", "under the floor: not timed"
KINDS = {
    FULL: (style.GREY, "square"),
    MEETS: (style.BLUE, "circle"),
    UNDER: (style.ORANGE, "triangle-down"),
}
OVER = "over a limit"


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
        if row.status == "over-limit":
            return OVER
        return FULL if row.quality is None else MEETS if row.quality >= floor else UNDER

    placed = [
        row
        for row in summary.ranked()
        if row.same_as is None and (row.speedup or kind(row) == UNDER)
    ]
    rows = [r for n, r in enumerate(placed) if n < MAX_POINTS or r.baseline or not r.speedup]
    top = 1.1 * max(row.speedup or 1 for row in rows)
    wanted = sorted(rows, key=lambda row: not (row is summary.winner or row.baseline))
    labelled = marks.labelled((r for r in wanted if r.speedup), lambda row: row.speedup or 0, top)
    under = sorted((row for row in rows if not row.speedup), key=agreement, reverse=True)
    names = style.row_names(summary, [*labelled, *under])
    if under[1:]:
        names[under[0].index] += f" and {len(under) - 1} more"

    def datum(row: Row) -> style.Datum:
        return {
            "quality": agreement(row),
            "speedup": row.speedup or 0,
            **marks.point(summary, row, kind(row), names),
        }

    least = min(floor, *map(agreement, rows))
    margin = 0.06 * ((1 - least) or 0.001)
    x = alt.X(
        "quality:Q",
        title=f"{record.quantity} (1 is the same output)",
        scale=alt.Scale(domain=[least - margin, 1 + margin], nice=False),
        axis=marks.number_axis(5, "~f"),
    )
    y = alt.Y(
        "speedup:Q",
        title=f"speedup over {style.unit_row(summary)}",
        scale=alt.Scale(domain=[-0.04 * top, top], nice=False),
        axis=alt.Axis(tickCount=6, labelExpr=f"datum.value ? {style.TIMES} : 'not timed'"),
    )
    named = style.source(map(datum, [*labelled, *under[:1]])).encode(x=x, y=y)
    limit = style.source([{"quality": floor, "text": f"floor {floor:g}"}]).encode(x=x)
    over = {OVER: (style.PALETTE[3], "cross")} if OVER in map(kind, rows) else {}
    layers = [
        marks.leader_lines(named, WIDTH, style.GREY),
        limit.mark_rule(color=style.ORANGE, strokeDash=[4, 3], aria=False),
        limit.mark_text(color=style.INK, dy=-7, aria=False).encode(y=alt.value(0), text="text:N"),
        marks.points(
            map(datum, reversed(rows)), KINDS | over, "bottom", x=x, y=y, description="about:N"
        ),
        style.figures(named, "name", WIDTH + 8),
    ]
    heading = style.title(
        HEADING,
        "Up is faster, and right is closer to the baseline. Rows at full precision stand at 1.",
        marks.HOLLOW + style.more(len(rows), len(placed), "rows"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=HEIGHT)
