"""The two plain charts that most lessons use."""

from collections.abc import Mapping, Sequence

import altair as alt

from cputune.charts import style
from cputune.course.evidence import Evidence
from cputune.units import duration

DASHES = [[1, 0], [7, 5], [2, 3], [9, 3, 2, 3]]


def bars(
    heading: alt.TitleParams, values: Mapping[str, tuple[float, str]], *, ratios: bool = False
) -> list[alt.LayerChart]:
    """A bar and its figure for each name; no chart if there is no value."""
    if not values:
        return []
    data = [{"name": name, "value": v, "text": text} for name, (v, text) in values.items()]
    base = style.source(data).encode(y=style.by_name())
    bar = base.mark_bar(height=14, cornerRadiusEnd=3, stroke=style.BLUE, fillOpacity=style.PALE)
    axis = alt.Axis(labelExpr=style.TIMES, tickCount=5) if ratios else None
    layers = [
        bar.encode(x=alt.X("value:Q", axis=axis, title=None)),
        style.figures(base, "text", style.ROW_WIDTH + 10, fontWeight="bold"),
    ]
    if ratios:
        layers.append(style.unity(x="one:Q"))
    height = 24 * len(data)
    return [alt.LayerChart(layer=layers, title=heading, width=style.ROW_WIDTH, height=height)]


def durations(
    seconds: Mapping[str, float],
    heading: str = "Time per call (shorter is better)",
    remark: str = style.UNCONFIRMED,
) -> list[alt.LayerChart]:
    values = {name: (each, duration(each)) for name, each in seconds.items()}
    return bars(style.title(heading, remark), values)


def call_times(evidence: Evidence) -> list[alt.LayerChart]:
    axes = style.varying([row.configuration for row in evidence.rows])
    times = {
        style.brief(evidence.summary, row.configuration, axes) or row.label: evidence.seconds(row)
        for row in evidence.rows
    }
    return durations(times)


def curves(
    heading: alt.TitleParams,
    lines: Mapping[str, Sequence[tuple[float, float]]],
    x: alt.X,
    y: alt.Y,
) -> alt.LayerChart:
    """Lines over the fields x and y. Dashes keep one visible when it lies on another."""
    data = [{"name": name, "x": a, "y": b} for name, line in lines.items() for a, b in line]
    legend = alt.Legend(title=None, symbolType="stroke", symbolSize=400)
    colours = alt.Scale(domain=list(lines), range=style.PALETTE)
    layer = (
        style.source(data)
        .mark_line(strokeWidth=2, aria=False)
        .encode(
            x=x,
            y=y,
            color=alt.Color("name:N", scale=colours, legend=legend),
            strokeDash=alt.StrokeDash("name:N", scale=alt.Scale(domain=list(lines), range=DASHES)),
        )
    )
    return alt.LayerChart(layer=[layer], title=heading, width=style.WIDTH - 40, height=240)
