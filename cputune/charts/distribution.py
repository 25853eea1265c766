"""How single calls vary: the mean hides a long tail."""

import altair as alt

from cputune.charts import marks, style
from cputune.charts.style import ROW_WIDTH
from cputune.records.summary import Summary

HEADING = "Times of single calls"
MAX_ROWS, MAX_DOTS = 12, 40


def distribution(summary: Summary) -> alt.LayerChart:
    sampled = [row for row in summary.ranked() if row.call_seconds and row.call_seconds[0] > 0]
    if not (rows := [row for n, row in enumerate(sampled) if n < MAX_ROWS or row.baseline]):
        return style.message(HEADING, "No call has been timed.")
    names = style.row_names(summary, rows)
    fastest = min(row.call_seconds[0] for row in rows)
    slowest = max(row.call_seconds[-1] for row in rows)
    unit_s, unit = style.time_unit(fastest)
    boxes, dots = [], []
    for row in rows:
        times = row.call_seconds
        lower, median, upper = (times[len(times) * quarter // 4] for quarter in (1, 2, 3))
        is_over = row.status == "over-limit"
        colour = style.GREY if row.baseline or is_over else style.BLUE
        own = {"name": names[row.index], "colour": colour}
        boxes.append(
            {
                **own,
                "time": lower / unit_s,
                "median": median / unit_s,
                "upper": upper / unit_s,
                "figure": summary.figure(row),
                "tag": "over limit" if is_over else "",
                "confirmed": row.confirmed,
                "about": style.describe(summary, row),
            }
        )
        # Counting from the end keeps the slowest call.
        dots += [{**own, "time": t / unit_s} for t in times[:: -(len(times) // MAX_DOTS + 1)]]
    scale = alt.Scale(
        type="log" if slowest > 4 * fastest else "linear",
        domain=[fastest / unit_s / 1.05, slowest / unit_s * 1.05],
        nice=False,
    )
    x = alt.X("time:Q", scale=scale, axis=marks.number_axis(6), title=f"{unit} per call")
    base = style.source(boxes).encode(y=style.by_name())
    layers = [
        style.targets(base, ROW_WIDTH + 64),
        style.source(dots)
        .mark_circle(size=14, opacity=0.5, aria=False)
        .encode(x=x, y=style.by_name(), fill=alt.Fill("colour:N", scale=None)),
        marks.bars(base, x, aria=False).encode(x2="upper:Q"),
        base.mark_tick(color=style.INK, thickness=2, size=18, opacity=1, aria=False).encode(
            x="median:Q"
        ),
        style.figures(base, "figure", ROW_WIDTH + 10, fontWeight="bold"),
        style.figures(base, "tag", ROW_WIDTH + 80, fontStyle="italic"),
    ]
    heading = style.title(
        HEADING,
        "Dots: a sample of calls. Box: the middle half. Tick: the median.",
        f"Figure: the {summary.quantity} over all calls, stalls included.",
        style.SHADES + style.more(len(rows), len(sampled), "rows"),
        style.OVER_LIMIT if any(box["tag"] for box in boxes) else "",
    )
    height = style.rows_height(names.values(), 26)
    return alt.LayerChart(layer=layers, title=heading, width=ROW_WIDTH, height=height)
