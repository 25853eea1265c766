"""What more threads bring, against what they would if nothing were shared."""

import altair as alt

from cputune.charts import marks, style
from cputune.records.summary import Row, Summary
from cputune.settings.axes import BLAS_THREADS, OMP_THREADS, THREADS

HEADING = "Thread scaling"
THREAD_AXES = (THREADS.name, OMP_THREADS.name, BLAS_THREADS.name)
MAX_LINES = len(style.PALETTE)
# Beyond this spread of counts, linear axes would crowd the small ones into a corner.
LOG_SPREAD = 8


def lines(summary: Summary) -> tuple[str, list[list[Row]]]:
    """A thread axis, and the sets of rows that differ in it alone, best first."""
    for axis in THREAD_AXES:
        groups: dict[frozenset[object], list[Row]] = {}
        for row in style.measured(summary):
            if axis in row.configuration:
                groups.setdefault(row.apart_from(axis), []).append(row)
        if found := [rows for rows in groups.values() if len(rows) > 1]:
            return axis, found
    return THREAD_AXES[0], []


def scaling(summary: Summary) -> alt.LayerChart:
    axis, found = lines(summary)
    if not found:
        return style.message(HEADING, "Sweep two or more thread counts to see this.")
    shown = found[:MAX_LINES]
    differing = style.varying([rows[0].configuration for rows in shown]) - {axis}
    names = [style.brief(summary, rows[0].configuration, differing) or "measured" for rows in shown]
    names = style.distinct(names)
    points = [
        (name, int(row.configuration[axis]), row.speedup or 1, row)
        for name, rows in zip(names, shown, strict=True)
        for row in rows
    ]
    counts = sorted({count for _, count, _, _ in points})
    first, start = min((count, gain) for name, count, gain, _ in points if name == names[0])
    ideal = [{"count": n, "speedup": start * n / first} for n in (first, counts[-1])]
    x_scale, y_scale = alt.Scale(zero=False, nice=False, padding=24), alt.Scale(zero=True)
    y_axis = alt.Axis(labelExpr=style.TIMES, tickCount=6)
    if counts[-1] > LOG_SPREAD * counts[0]:
        x_scale = alt.Scale(type="log", nice=False, padding=24)
        y_scale, ticks = style.ratio_scale([ideal[1]["speedup"], *(p[2] for p in points)])
        y_axis = alt.Axis(labelExpr=style.TIMES, values=ticks)
    x_axis = alt.Axis(values=counts, format="d", labelOverlap="greedy", labelSeparation=4)
    x = alt.X("count:Q", scale=x_scale, axis=x_axis, title=axis)
    y = alt.Y(
        "speedup:Q", scale=y_scale, axis=y_axis, title=f"speedup over {style.unit_row(summary)}"
    )
    base = style.source(
        {"name": name, "count": count, "speedup": gain, "about": style.describe(summary, row)}
        for name, count, gain, row in points
    )
    colour, shape = marks.series("name:N", names, columns=2, columnPadding=20)
    guide = style.source(ideal).encode(x=x, y=y)
    layers = [
        guide.mark_line(color=style.GREY, strokeDash=[6, 4], aria=False),
        guide.transform_filter(f"datum.count == {counts[-1]}").mark_text(
            text="ideal", align="left", dx=6, color=style.GREY, aria=False
        ),
        base.mark_line(aria=False).encode(x=x, y=y, color=colour),
        base.mark_point(size=80, strokeWidth=2, opacity=1).encode(
            x=x, y=y, color=colour, shape=shape, description="about:N"
        ),
    ]
    heading = style.title(
        HEADING,
        "Ideal: the best line, if twice the threads made it twice as fast.",
        style.UNCONFIRMED + style.more(len(shown), len(found), "lines"),
    )
    return alt.LayerChart(layer=layers, title=heading, width=style.WIDTH + 120, height=280)
