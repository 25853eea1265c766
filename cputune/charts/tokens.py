"""How soon each row writes its first token, and how fast it writes them all."""

import altair as alt

from cputune.charts import marks, style
from cputune.records.summary import Row, Summary

HEADING = "First token against tokens per second"
MAX_POINTS, WIDTH, HEIGHT = 300, 420, 280
KINDS = {
    "baseline": (style.GREY, "square"),
    "alternative": (style.BLUE, "circle"),
    "over a limit": (style.ORANGE, "cross"),
}


def writers(summary: Summary) -> list[Row]:
    return [row for row in summary.ranked() if row.tokens_per_second and row.same_as is None]


def tokens(summary: Summary) -> alt.LayerChart:
    if not (measured := writers(summary)):
        return style.message(HEADING, "Sweep a function that calls a model's generate to see this.")
    rows = [row for rank, row in enumerate(measured) if rank < MAX_POINTS or row.baseline]
    top = 1.1 * max(row.tokens_per_second or 0 for row in rows)
    wanted = sorted(rows, key=lambda row: not (row is summary.winner or row.baseline))
    labelled = marks.labelled(wanted, lambda row: row.tokens_per_second or 0, top)
    names = style.row_names(summary, labelled)
    unit_s, unit = style.time_unit(min(row.first_token_seconds or 0 for row in rows))

    def datum(row: Row) -> style.Datum:
        kind = "alternative" if row.status == "ok" else "over a limit"
        return {
            "first": (row.first_token_seconds or 0) / unit_s,
            "rate": row.tokens_per_second,
            **marks.point(summary, row, "baseline" if row.baseline else kind, names),
        }

    x = alt.X("first:Q", title=f"{unit} to the first token", axis=marks.number_axis(6))
    y = alt.Y(
        "rate:Q",
        title="tokens per second",
        scale=alt.Scale(domain=[0, top], nice=False),
        axis=alt.Axis(tickCount=6),
    )
    named = style.source(map(datum, labelled)).encode(x=x, y=y)
    used = {datum(row)["kind"] for row in rows}
    kinds = {kind: look for kind, look in KINDS.items() if kind in used}
    layers = [
        marks.leader_lines(named, WIDTH, style.GREY),
        marks.points(map(datum, reversed(rows)), kinds, "bottom", x=x, y=y, description="about:N"),
        style.figures(named, "name", WIDTH + 8),
    ]
    heading = style.title(
        HEADING,
        "Left starts sooner, and up writes faster. The rate counts the whole call.",
        marks.HOLLOW + style.more(len(rows), len(measured), "rows"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=HEIGHT)
