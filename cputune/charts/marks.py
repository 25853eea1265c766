"""Layers and encodings that several views draw in the same way."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, cast

import altair as alt

from cputune.charts import style
from cputune.records.summary import Row, Summary

HOLLOW = "Solid: confirmed. Hollow: not confirmed."
# Labels closer than this share of the height would overlap.
LABEL_GAP = 0.05

Kinds = Mapping[str, tuple[str, str]]
"""The colour and the shape of each kind of point."""


def number_axis(ticks: int, number_format: str = ",~r") -> alt.Axis:
    return alt.Axis(tickCount=ticks, format=number_format, labelOverlap="greedy", labelSeparation=8)


def bars(base: alt.Chart, x: alt.X, *, pale: float = 0.22, **mark: Any) -> alt.Chart:
    """A bar in each datum's `colour`, which is pale unless the datum is `confirmed`."""
    layer = base.mark_bar(height=14, strokeWidth=1, **mark).encode(
        x=x,
        fill=alt.Fill("colour:N", scale=None),
        stroke=alt.Stroke("colour:N", scale=None),
        fillOpacity=alt.condition("datum.confirmed", alt.value(1), alt.value(pale)),
    )
    return cast(alt.Chart, layer)


def intervals(base: alt.Chart, **channels: Any) -> list[alt.Chart]:
    """A line from `low` to `high`, with an arrowhead where the interval is `cut` short."""
    line = base.transform_filter("isValid(datum.low)").mark_rule(
        color=style.INK, strokeWidth=1.5, aria=False
    )
    head = base.transform_filter("datum.cut").mark_point(
        shape="triangle-right", size=40, filled=True, color=style.INK, aria=False
    )
    return [line.encode(x="low:Q", x2="high:Q", **channels), head.encode(x="high:Q", **channels)]


def point(summary: Summary, row: Row, kind: str, names: Mapping[int, str]) -> style.Datum:
    """What a row's point and its label need, apart from their place."""
    return {
        "kind": kind,
        "confirmed": row.confirmed,
        "name": names.get(row.index, ""),
        "about": style.describe(summary, row),
    }


def points(
    data: Iterable[style.Datum], kinds: Kinds, legend_at: Any = "top", **channels: Any
) -> alt.Chart:
    """A point of each datum's `kind`, which is hollow unless the datum is `confirmed`."""
    colours, shapes = (
        alt.Scale(domain=list(kinds), range=each) for each in zip(*kinds.values(), strict=True)
    )
    layer = style.source(data).mark_point(size=100, filled=True, opacity=1, strokeWidth=1.5)
    layer = layer.encode(
        color=alt.Color("kind:N", scale=colours, legend=alt.Legend(title=None, orient=legend_at)),
        stroke=alt.Stroke("kind:N", scale=colours),
        shape=alt.Shape("kind:N", scale=shapes),
        fillOpacity=alt.condition("datum.confirmed", alt.value(1), alt.value(0.12)),
        **channels,
    )
    return cast(alt.Chart, layer)


def leader_lines(named: alt.Chart, width: int, colour: str) -> alt.Chart:
    """A dotted line from each point to its label, which stands right of the plot."""
    rule = named.mark_rule(color=colour, strokeDash=[1, 3], aria=False)
    return cast(alt.Chart, rule.encode(x2=alt.value(width + 4)))


def labelled(rows: Iterable[Row], height: Callable[[Row], float], top: float) -> list[Row]:
    """Those of `rows`, taken in order, whose labels have room on an axis that ends at `top`."""
    found: list[Row] = []
    for row in rows:
        if all(abs(height(row) - height(other)) > LABEL_GAP * top for other in found):
            found.append(row)
    return found


def series(
    field: str, names: list[str], palette: list[str] = style.PALETTE, **legend: Any
) -> tuple[alt.Color, alt.Shape]:
    """A colour and a shape for each of `names`, with their legend by default below the plot."""
    colours = alt.Scale(domain=names, range=palette)
    legend = {"title": None, "orient": "bottom", **legend}
    return (
        alt.Color(field, scale=colours, legend=alt.Legend(**legend)),
        alt.Shape(field, scale=alt.Scale(domain=names, range=style.SHAPES)),
    )
