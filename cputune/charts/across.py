"""Several sweeps side by side: of different workloads, or on different machines."""

import math
from collections import Counter
from collections.abc import Mapping

import altair as alt

from cputune.charts import marks, style
from cputune.charts.labels import short_among
from cputune.records.summary import Row, Summary
from cputune.units import duration

Runs = Mapping[str, Summary]

ROW_WIDTH = 300
MAX_LINES = len(style.PALETTE)
KINDS = {"baseline": (style.GREY, "square"), "winner": (style.BLUE, "circle")}
SEPARATE = "Separate runs, not a paired comparison: each has its own baseline."


def _names(runs: Runs, most: int = 44) -> list[str]:
    return style.distinct([short_among(name, runs, most) for name in runs])


def speedups(runs: Runs) -> alt.LayerChart:
    """Each run's verdict."""
    finite = [s.verdict for s in runs.values() if s.verdict.speedup != math.inf]
    best = max((verdict.speedup or 1 for verdict in finite), default=1)
    reach = style.MAX_INTERVAL_REACH * best
    end = 1.03 * max(1, best, *(min(verdict.high or 1, reach) for verdict in finite))
    data: list[style.Datum] = []
    for name, summary in zip(_names(runs), runs.values(), strict=True):
        verdict = summary.verdict
        row = None if verdict.candidate is None else summary.rows[verdict.candidate]
        differing = style.varying([each.configuration for each in summary.rows[1:]])
        winner = style.brief(
            summary, verdict.configuration, differing or verdict.configuration, most=52
        )
        note = winner if verdict.outcome == "improved" else verdict.outcome
        if verdict.speedup == math.inf:
            data.append({"name": name, "gain": "", "note": f"{note}, from a rate of 0"})
            continue
        data.append(
            {
                "name": name,
                "speedup": verdict.speedup,
                "low": verdict.low,
                "high": verdict.high and min(verdict.high, end),
                "cut": (verdict.high or 0) > end,
                "confirmed": bool(row and row.confirmed),
                "colour": style.BLUE if verdict.improved else style.GREY,
                "gain": f"{verdict.speedup:.2f}x" if verdict.speedup else "",
                "note": note,
            }
        )
    base = style.source(data).encode(y=style.by_name())
    axis = alt.Axis(labelExpr=style.TIMES, tickCount=5)
    x = alt.X("speedup:Q", scale=alt.Scale(domain=[0, end]), axis=axis, title=None)
    layers = [
        style.figures(base, "gain", ROW_WIDTH + 10, fontWeight="bold"),
        style.figures(base, "note", ROW_WIDTH + 58, opacity=0.7),
        marks.bars(base.transform_filter("isValid(datum.speedup)"), x, cornerRadiusEnd=3),
        *marks.intervals(base),
        style.unity(x="one:Q"),
    ]
    heading = style.title(
        "The best challenger of each run",
        "Blue: improved. Solid: confirmed. Pale: not confirmed. Lines: 95% intervals.",
        SEPARATE,
    )
    return alt.LayerChart(layer=layers, title=heading, width=ROW_WIDTH, height=26 * len(runs))


def times(runs: Runs) -> alt.LayerChart:
    """The objective's quantity before and after tuning, which is what differs between machines.

    Runs with different objectives have only the time per call in common.
    """
    first = next(iter(runs.values()))
    alike = len({summary.header.objective for summary in runs.values()}) == 1
    per = " or ".join(sorted({style.per(summary) for summary in runs.values()}))
    if alike and first.header.objective == "p99":
        per = "call"
    is_rate = alike and first.header.objective == "throughput"
    quantity = first.quantity if alike else "time"
    heading = f"{quantity[0].upper()}{quantity[1:]} before and after tuning"

    def value(summary: Summary, row: Row) -> float:
        return (summary.value(row) if alike else row.seconds) or 0

    def figure(summary: Summary, row: Row) -> str:
        return summary.figure(row) if alike else duration(value(summary, row))

    shown = {
        name: (
            summary,
            [row for row in (summary.rows[0], summary.winner) if row and value(summary, row)],
        )
        for name, summary in zip(_names(runs), runs.values(), strict=True)
    }
    if not (known := [value(summary, row) for summary, rows in shown.values() for row in rows]):
        return style.message(heading, "Nothing has been measured.")
    step, unit = (1.0, "") if is_rate else style.time_unit(min(known))
    lines: list[style.Datum] = []
    points: list[style.Datum] = []
    for name, (summary, rows) in shown.items():
        if not rows:
            lines.append({"name": name, "text": "not measured"})
            continue
        ends = [value(summary, row) / step for row in rows]
        text = " → ".join(figure(summary, row) for row in rows)
        text = text if rows[0].baseline else f"no rate → {text}"
        lines.append({"name": name, "value": ends[0], "end": ends[-1], "text": text})
        points += [
            {
                "name": name,
                "value": end,
                "kind": "baseline" if row.baseline else "winner",
                "confirmed": row.confirmed,
            }
            for end, row in zip(ends, rows, strict=True)
        ]
    wide = max(known) > 8 * min(known)
    x = alt.X(
        "value:Q",
        title=f"{per}s per second" if is_rate else f"{unit} per {per}",
        scale=alt.Scale(type="log", nice=False, padding=14) if wide else alt.Scale(zero=True),
        axis=marks.number_axis(5),
    )
    base = style.source(lines).encode(y=style.by_name())
    layers = [
        style.figures(base, "text", style.ROW_WIDTH + 12),
        base.transform_filter("isValid(datum.value)")
        .mark_rule(color=style.GREY, strokeWidth=2, opacity=0.6, aria=False)
        .encode(x=x, x2="end:Q"),
        marks.points(points, KINDS, x=x, y=style.by_name()),
    ]
    title = style.title(heading, marks.HOLLOW, SEPARATE)
    return alt.LayerChart(layer=layers, title=title, width=style.ROW_WIDTH, height=26 * len(runs))


def trends(runs: Runs, axis: str | None = None) -> alt.LayerChart:
    """What one axis did in each run; with None, the changes that did most anywhere."""
    heading = f"What {style.short(axis or 'each change')} did in each run"
    found = [
        (name, summary, effect)
        for name, summary in zip(_names(runs, 32), runs.values(), strict=True)
        for effect in summary.effects
        if axis in (None, effect.axis)
    ]
    if not found:
        return style.message(heading, "No two measured rows differ in that alone.")
    several = len({effect.backend for *_, effect in found} - {None}) > 1
    named = [(name, style.change(summary, e, backend=several), e) for name, summary, e in found]
    named.sort(key=lambda each: -max(each[2].speedup, 1 / each[2].speedup))
    changes = Counter(change for _, change, _ in named)
    shown = [change for change, _ in changes.most_common(MAX_LINES)]  # ties go to the larger
    named = [each for each in named if each[1] in shown]
    data = [
        {"run": name, "change": change, "speedup": e.speedup, "least": e.least, "most": e.most}
        for name, change, e in named
    ]
    scale, ticks = style.ratio_scale(end for *_, e in named for end in (e.least, e.most))
    names, width = _names(runs, 32), style.WIDTH + 140
    crowded = 6.5 * max(map(len, names)) > width / len(names)
    x = alt.X(
        "run:N",
        title=None,
        scale=alt.Scale(type="point", domain=names, padding=0.5),
        axis=alt.Axis(labelAngle=-30 if crowded else 0, labelLimit=0),
    )
    y_axis = alt.Axis(values=ticks, labelExpr=style.TIMES)
    y = alt.Y("speedup:Q", scale=scale, axis=y_axis, title="speedup from the change")
    colour, shape = marks.series("change:N", shown, columns=2, columnPadding=20, symbolOpacity=1)
    base = style.source(data).encode(x=x)
    layers = [
        base.mark_line(aria=False).encode(y=y, color=colour),
        base.mark_rule(opacity=0.35, strokeWidth=4, aria=False).encode(
            y="least:Q", y2="most:Q", color=colour
        ),
        style.unity(y="one:Q"),
        base.mark_point(size=80, strokeWidth=2, opacity=1).encode(y=y, color=colour, shape=shape),
    ]
    title = style.title(
        heading,
        "A change pays where it is above 1x. Bands: the range over pairs of rows.",
        style.UNCONFIRMED + style.more(len(shown), len(changes), "changes"),
    )
    return alt.LayerChart(layer=layers, title=title, width=width, height=240)
