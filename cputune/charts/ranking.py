"""Every configuration against the baseline, best first."""

import altair as alt

from cputune.charts import style
from cputune.charts.style import BLUE, GREY, INK, ORANGE, ROW_WIDTH
from cputune.records.summary import Row, Summary

MAX_MEASURED, MAX_FAILED = 20, 5
HEADING = "Speedup over the baseline"


def _shown(summary: Summary) -> list[Row]:
    ranked = summary.ranked()
    measured = [row for row in ranked if row.speedup]
    failed = [row for row in ranked if row.status not in ("ok", "not-run")]
    failed.sort(key=lambda row: row.status == "unsupported")
    leading = [r for n, r in enumerate(measured) if n < MAX_MEASURED or r.baseline or r.confirmed]
    waiting = [row for row in ranked if row.status == "not-run"]
    return leading + failed[:MAX_FAILED] + waiting[: max(MAX_MEASURED - len(leading), 0)]


def _problem(row: Row) -> str:
    text = row.reason if row.status == "not-run" else f"{row.status}: {row.reason}"
    return style.short(text, 76)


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
            "colour": GREY if row.baseline else BLUE if (row.speedup or 1) >= 1 else ORANGE,
            "gain": f"{row.speedup:.2f}x" if row.speedup else "",
            "figure": summary.figure(row),
            "problem": "" if row.speedup else _problem(row),
        }
        for row in rows
    ]
    bars = sum(bool(row.speedup) for row in rows)
    base = style.source(data).encode(y=style.by_name())
    measured = base.transform_filter("isValid(datum.speedup)")
    scale = alt.Scale(domain=[0, end], nice=False)
    axis = alt.Axis(labelExpr=style.TIMES, tickCount=6)
    sureness = alt.condition("datum.confirmed", alt.value(1), alt.value(0.45))
    layers = [
        style.targets(base, ROW_WIDTH + 128),
        measured.mark_bar(height=14, cornerRadiusEnd=3, strokeWidth=1, aria=False).encode(
            x=alt.X("speedup:Q", scale=scale, axis=axis, title=None),
            fill=alt.Fill("colour:N", scale=None),
            stroke=alt.Stroke("colour:N", scale=None),
            fillOpacity=alt.condition("datum.confirmed", alt.value(1), alt.value(0.22)),
        ),
        base.transform_filter("isValid(datum.low)")
        .mark_rule(color=INK, strokeWidth=1.5, aria=False)
        .encode(x="low:Q", x2="high:Q", opacity=sureness),
        style.arrowheads(base).encode(opacity=sureness),
        style.unity(x="one:Q", y=alt.value(0), y2=alt.value(style.ROW_HEIGHT * bars)),
        style.figures(base, "gain", ROW_WIDTH + 10, fontWeight="bold"),
        style.figures(base, "figure", ROW_WIDTH + 64, opacity=0.7),
        base.mark_text(align="left", color=INK, fontStyle="italic", opacity=0.8, aria=False).encode(
            x=alt.value(4), text="problem:N"
        ),
    ]
    heading = style.title(
        HEADING,
        f"{style.SHADES} Lines: 95% intervals.",
        f"Figures: speedup and {summary.quantity}."
        + style.more(len(rows), len(summary.rows), "rows"),
    )
    return alt.LayerChart(
        layer=layers, title=heading, width=ROW_WIDTH, height=style.ROW_HEIGHT * len(rows)
    )
