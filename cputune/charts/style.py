"""What the views share: colours, labels and a few recurring marks.

Text and rules are drawn in `currentColor` and pale fills by opacity, so one picture suits a
light page and a dark one.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import altair as alt

from cputune.charts.labels import MAX_LABEL, folded, one_line, short_among, telling
from cputune.charts.labels import short as short
from cputune.records.summary import Effect, Row, Summary
from cputune.records.verdict import interval_text
from cputune.settings.axis import Configuration, Value
from cputune.units import counted

# Okabe and Ito's colour-blind safe hues, with a blue that also stands out on black.
BLUE, ORANGE, GREY = "#2b7fd4", "#e08b00", "#8b9098"
PALETTE = [BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
SHAPES = ["circle", "square", "diamond", "triangle-up", "triangle-down", "cross"]
INK = "currentColor"
PALE = 0.3

# With its labels, a chart fits a notebook cell in a 1280 px window.
WIDTH, ROW_WIDTH, ROW_HEIGHT = 520, 310, 22
# An interval from two or three rounds can be so wide that it would flatten every bar.
MAX_INTERVAL_REACH = 1.35
MAX_VALUE, LINE_HEIGHT, FOLDED_ROW_HEIGHT = 36, 12, 29

SHADES = "Solid: confirmed in fresh processes. Pale: not confirmed."
OVER_LIMIT = "Over limit: it breaks a limit, so it cannot win."
UNCONFIRMED = "Figures other than a verdict's are not confirmed in fresh processes."
LOG_TICKS = [step * 10.0**power for power in range(-4, 7) for step in (1, 2, 5)]
TIMES = "format(datum.value, ',~f') + 'x'"

Datum = Mapping[str, Any]


def distinct(names: list[str]) -> list[str]:
    """Names that came out alike get their position added."""
    return [name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]


def per(summary: Summary) -> str:
    """What the times and rates count."""
    return "item" if summary.header.per_item else "call"


def unit_row(summary: Summary) -> str:
    """The row that stands at 1x."""
    no_rate = summary.verdict.zero_baseline
    return "the slowest row that has a rate" if no_rate else "the baseline"


def value_text(summary: Summary, axis: str, value: Value, most: int = MAX_VALUE) -> str:
    """A long value is shortened, but never so that it looks like another value of its axis."""
    return short_among(value, (row.configuration.get(axis) for row in summary.rows), most)


def setting(summary: Summary, axis: str, value: Value) -> str:
    """In the axis's own words, if it has any."""
    if isinstance(value, bool) and (words := summary.axis(axis).words):
        return words[value]
    text = value_text(summary, axis, value)
    return text if axis == "backend" else f"{one_line(axis)}={text}"


def varying(configurations: Sequence[Configuration]) -> set[str]:
    """The axes on which these configurations are not all alike."""
    axes = {axis for configuration in configurations for axis in configuration}
    return {axis for axis in axes if len({c.get(axis) for c in configurations}) > 1}


def brief(
    summary: Summary,
    configuration: Configuration,
    axes: Collection[str],
    among: Sequence[Row] = (),
    most: int = MAX_LABEL,
) -> str:
    """A configuration by the given axes alone. It stays unlike `among`, by default every row."""

    def settings(of: Configuration) -> list[str]:
        return [setting(summary, axis, value) for axis, value in of.items() if axis in axes]

    own = settings(configuration)
    if len(whole := " · ".join(own)) <= most:
        return whole
    return telling(own, [settings(row.configuration) for row in among or summary.rows], most)


def row_names(summary: Summary, rows: Sequence[Row]) -> dict[int, str]:
    """Labels that leave out what all challengers share. The row's number keeps each unique."""
    axes = varying([row.configuration for row in summary.rows[1:]])

    def name(row: Row) -> str:
        own = "" if row.baseline else brief(summary, row.configuration, axes, rows)
        return folded(f"{own or short(row.label)}  [{row.index}]")

    return {row.index: name(row) for row in rows}


def change(summary: Summary, effect: Effect, *, backend: bool) -> str:
    """Such as "packed vs unpacked" or "threads=2 vs 1"."""
    before = (
        "your setting"
        if effect.reference is None
        else value_text(summary, effect.axis, effect.reference)
    )
    if summary.axis(effect.axis).words and effect.reference is not None:
        before = setting(summary, effect.axis, effect.reference)
    where = f" ({effect.backend})" if backend and effect.backend else ""
    return one_line(f"{setting(summary, effect.axis, effect.value)} vs {before}{where}")


def describe(summary: Summary, row: Row) -> str:
    """A mark's text for screen readers and tooltips. The dashboard reads the row's number here."""
    if row.seconds is None:
        found = f"{summary.status(row)}: {row.reason}"
    else:
        is_known = row.low and row.high and not row.baseline
        interval = f" ({interval_text(row.low or 0, row.high or 0)})" if is_known else ""
        basis = "confirmed" if row.confirmed else counted(row.processes, "process", "processes")
        figure = summary.figure(row) or "not shown"
        found = f"{row.speedup:.2f}x{interval}, {summary.quantity} {figure}, {basis}"
        if row.status != "ok":
            found += f", {summary.status(row)}: {row.reason}"
        if row.quality is not None and (floor := summary.header.quality):
            found += f", {floor.describe(row.quality, met=True)}"
    return f"Row {row.index}: {one_line(row.label)}. {short(found, 300)}"


def measured(summary: Summary) -> list[Row]:
    """The challengers that have figures and could win: the winner, then from best to worst."""
    return [r for r in summary.ranked() if r.speedup and r.status == "ok" and not r.baseline]


def time_unit(seconds: float) -> tuple[float, str]:
    """The unit that suits this time, and how many seconds it is."""
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "µs"))
    return next((unit for unit in units if seconds >= unit[0]), (1e-9, "ns"))


def source(data: Iterable[Datum]) -> alt.Chart:
    """Plain inline values, which no data transformer of the user's will touch."""
    return alt.Chart({"values": list(data)})


def title(text: str, *lines: str) -> alt.TitleParams:
    return alt.TitleParams(text, subtitle=[short(line, 140) for line in lines if line])


def more(shown: int, total: int, what: str) -> str:
    return f" Showing {shown} of {total:,} {what}." if total > shown else ""


def by_name() -> alt.Y:
    """A line for each datum's `name`, in the order given."""
    axis = alt.Axis(
        ticks=False,
        domain=False,
        labelPadding=8,
        labelLimit=0,
        labelExpr="split(datum.value, '\\n')",
        labelLineHeight=LINE_HEIGHT,
        labelOffset=alt.ExprRef(f"indexof(datum.value, '\\n') < 0 ? 0 : {-LINE_HEIGHT / 2}"),
    )
    return alt.Y("name:N", sort=None, title=None, axis=axis)


def rows_height(names: Collection[str], each: int = ROW_HEIGHT) -> int:
    """The height of a chart with these lines, which is greater if a name takes two."""
    return len(names) * (FOLDED_ROW_HEIGHT if any("\n" in name for name in names) else each)


def ratio_scale(values: Iterable[float]) -> tuple[alt.Scale, list[float]]:
    """A log scale that includes 1x, and round ticks for it."""
    known = [1.0, *values]
    low, high = min(known) / 1.08, max(known) * 1.08
    ticks = [round(0.5 + step / 10, 1) for step in range(16)]
    if high / low > 1.9:
        ticks = [0.25, 0.33, 0.5, 0.67, 1, 1.5, 2, 3, 4, 6]
    if high / low > 6:
        ticks = LOG_TICKS
    scale = alt.Scale(type="log", domain=[low, high], nice=False)
    return scale, [tick for tick in ticks if low <= tick <= high]


def unity(**channel: Any) -> alt.Chart:
    """The dashed line at 1x; give `x="one:Q"` or `y="one:Q"`."""
    rule = source([{"one": 1}]).mark_rule(color=INK, opacity=0.6, strokeDash=[4, 3], aria=False)
    return cast(alt.Chart, rule.encode(**channel))


def figures(base: alt.Chart, field: str, x: int, **style: Any) -> alt.Chart:
    """A column of text to the right of the plot."""
    text = base.mark_text(align="left", aria=False, color=INK, lineBreak="\n", **style)
    return cast(alt.Chart, text.encode(x=alt.value(x), text=f"{field}:N"))


def targets(base: alt.Chart, width: int) -> alt.Chart:
    """An invisible band over each line, which carries its description and takes clicks."""
    band = base.mark_rect(color=BLUE, fillOpacity=0, cornerRadius=3)
    return cast(alt.Chart, band.encode(x=alt.value(0), x2=alt.value(width), description="about:N"))


def message(heading: str, text: str) -> alt.LayerChart:
    """What a view shows when it has nothing to draw."""
    words = source([{"text": text}]).mark_text(align="left", color=INK, opacity=0.7, fontSize=13)
    layer = words.encode(x=alt.value(0), text="text:N")
    return alt.LayerChart(layer=[layer], title=title(heading), width=WIDTH, height=40)
