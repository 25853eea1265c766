"""A flag on against off, such as packed against unpacked, with all else equal."""

import altair as alt

from cputune.charts import marks, style
from cputune.charts.labels import folded
from cputune.charts.style import ROW_WIDTH
from cputune.records.summary import Row, Summary
from cputune.settings.axes import PACKED
from cputune.units import counted

MAX_PAIRS = 16


def twins(summary: Summary, axis: str) -> list[tuple[Row, Row]]:
    """Rows with the flag off and on that agree on every other axis, best first."""
    groups: dict[frozenset[object], dict[object, Row]] = {}
    for row in style.measured(summary):
        groups.setdefault(row.apart_from(axis), {})[row.configuration.get(axis)] = row
    return [(g[False], g[True]) for g in groups.values() if False in g and True in g]


def pairs(summary: Summary, axis: str) -> alt.LayerChart:
    off, on = style.setting(summary, axis, False), style.setting(summary, axis, True)
    heading = f"{on.capitalize()} against {off}"
    if not (found := twins(summary, axis)):
        return style.message(heading, f"Sweep {axis}=[False, True] to see this.")
    shown = found[:MAX_PAIRS]
    differing = style.varying([row.configuration for row, _ in shown])
    lines, points = [], []
    for before, after in shown:
        others = style.brief(summary, after.configuration, differing, [row for row, _ in shown])
        name = folded(f"{others}  [{before.index}, {after.index}]")
        start, end = before.speedup or 1, after.speedup or 1
        calls = after.payoff_calls if axis == PACKED.name else None
        payoff = f"pays off in {counted(calls, 'call')}" if calls else ""
        ratio = f"{end / start:.2f}x"
        lines.append({"name": name, "speedup": start, "end": end, "ratio": ratio, "note": payoff})
        points += [
            {"name": name, "speedup": gain, "form": form, "about": style.describe(summary, row)}
            for row, gain, form in ((before, start, off), (after, end, on))
        ]
    x = alt.X(
        "speedup:Q",
        title=f"speedup over {style.unit_row(summary)}",
        axis=alt.Axis(labelExpr=style.TIMES, tickCount=6),
    )
    base = style.source(lines).encode(y=style.by_name())
    colour, shape = marks.series("form:N", [off, on], [style.ORANGE, style.BLUE], orient="top")
    layers = [
        base.mark_rule(color=style.GREY, strokeWidth=2, opacity=0.6, aria=False).encode(
            x=x, x2="end:Q"
        ),
        style.unity(x="one:Q"),
        style.source(points)
        .mark_point(size=90, strokeWidth=2, opacity=1)
        .encode(x=x, y=style.by_name(), color=colour, shape=shape, description="about:N"),
        style.figures(base, "ratio", ROW_WIDTH + 14, fontWeight="bold"),
        style.figures(base, "note", ROW_WIDTH + 60, opacity=0.7),
    ]
    title = style.title(
        heading,
        f"Each line joins two rows that differ in this alone; the figure is {on} over {off}.",
        style.UNCONFIRMED + style.more(len(shown), len(found), "pairs"),
    )
    return alt.LayerChart(layer=layers, title=title, width=ROW_WIDTH, height=26 * len(shown))
