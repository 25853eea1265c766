"""Every configuration against the baseline, best first."""

import altair as alt

from cputune.charts import marks, style
from cputune.charts.style import BLUE, GREY, INK, ORANGE, ROW_WIDTH
from cputune.records.summary import Row, Summary

MAX_MEASURED, MAX_FAILED, MAX_UNTRIED = 20, 5, 3
# A play-off does not try to separate rows that are this close.
TIED_WITHIN = 0.03
TAGS_X = ROW_WIDTH + 130


def _leads(summary: Summary, row: Row) -> str:
    """Either "winner", or "tied" for a row that could not be told from the winner."""
    if not (winner := summary.winner):
        return ""
    if row is winner:
        return "winner"
    tied = {row.index, row.same_as} & {winner.index, *summary.verdict.rivals}
    close = abs((row.speedup or 0) / (winner.speedup or 1) - 1) <= TIED_WITHIN
    return "tied" if (tied or close) and row.status == "ok" and not row.baseline else ""


def _colour(row: Row) -> str:
    if row.baseline or row.status != "ok":
        return GREY
    return BLUE if round(row.speedup or 1, 2) >= 1 else ORANGE


def _shown(summary: Summary) -> list[Row]:
    ranked = sorted(summary.ranked(), key=lambda row: not _leads(summary, row))
    measured = [row for row in ranked if row.speedup]
    failed = [row for row in ranked if not row.speedup and row.status != "not-run"]
    failed.sort(key=lambda row: (not row.baseline, row.status == "unsupported"))
    leading = [r for n, r in enumerate(measured) if n < MAX_MEASURED or r.baseline or r.confirmed]
    waiting = [row for row in ranked if row.status == "not-run"]
    # During a sweep they hold the places of bars to come, so that the chart does not jump.
    room = MAX_MEASURED - len(leading) if summary.verdict.outcome == "unconfirmed" else MAX_UNTRIED
    return leading + failed[:MAX_FAILED] + waiting[: max(room, 0)]


def _problem(summary: Summary, row: Row) -> str:
    text = row.reason if row.status == "not-run" else f"{summary.status(row)}: {row.reason}"
    return style.short(text, 86)


def ranking(summary: Summary) -> alt.LayerChart:
    rows = _shown(summary)
    names = style.row_names(summary, rows)
    best = max(row.speedup or 1 for row in rows)
    reach = min(max(row.high or 1 for row in rows), best * style.MAX_INTERVAL_REACH)
    end = 1.03 * max(reach, best, 1)
    data = [
        {
            "name": names[row.index],
            "about": style.describe(summary, row),
            "speedup": row.speedup,
            "low": None if row.baseline else row.low,
            "high": row.high and min(row.high, end),
            "cut": (row.high or 0) > end,
            "confirmed": row.confirmed,
            "colour": _colour(row),
            "tag": "over limit" if row.status == "over-limit" else _leads(summary, row),
            "gain": f"{row.speedup:.2f}x" if row.speedup else "",
            "figure": summary.figure(row),
            "problem": "" if row.speedup else _problem(summary, row),
        }
        for row in rows
    ]
    bars = sum(bool(row.speedup) for row in rows)
    tags = {datum["tag"] for datum in data} - {""}
    is_any_over = any(row.status == "over-limit" for row in rows)
    height = style.rows_height(names.values())
    base = style.source(data).encode(y=style.by_name())
    measured = base.transform_filter("isValid(datum.speedup)")
    axis = alt.Axis(labelExpr=style.TIMES, tickCount=6)
    x = alt.X("speedup:Q", scale=alt.Scale(domain=[0, end], nice=False), axis=axis, title=None)
    sureness = alt.condition("datum.confirmed", alt.value(1), alt.value(0.45))
    layers = [
        style.targets(base, TAGS_X + (56 if tags else 0)),
        marks.bars(measured, x, cornerRadiusEnd=3, aria=False),
        *marks.intervals(base, opacity=sureness),
        style.unity(x="one:Q", y=alt.value(0), y2=alt.value(height * bars / len(rows))),
        style.figures(base, "gain", ROW_WIDTH + 10, fontWeight="bold"),
        style.figures(base, "figure", ROW_WIDTH + 60, opacity=0.7),
        style.figures(base, "tag", TAGS_X, fontStyle="italic"),
        base.mark_text(align="left", color=INK, fontStyle="italic", opacity=0.8, aria=False).encode(
            x=alt.value(4), text="problem:N"
        ),
    ]
    heading = style.title(
        f"Speedup over {style.unit_row(summary)}",
        f"{style.SHADES} Lines: 95% intervals.",
        f"Figures: speedup and {summary.quantity}."
        + style.more(len(rows), len(summary.rows), "rows"),
        "Tied: within 3% of the winner, or not shown to be slower." if "tied" in tags else "",
        style.OVER_LIMIT if is_any_over else "",
    )
    return alt.LayerChart(layer=layers, title=heading, width=ROW_WIDTH, height=height)
