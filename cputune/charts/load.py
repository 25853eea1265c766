"""A service's p99 against the rate of requests, for each layout, with the limit."""

import altair as alt

from cputune.charts import marks, style
from cputune.charts.labels import one_line
from cputune.records.load import LIMIT, Trial
from cputune.records.summary import Row, Summary
from cputune.units import counted, duration, rate, size

HEADING = "Latency under load"
MAX_LINES = len(style.PALETTE)
# A line joins the means of trials whose rates are within this factor of each other.
NEARBY = 1.15


def tried(summary: Summary) -> list[Row]:
    """The rows that had a trial: the baseline, then the best first."""
    rows = [row for row in summary.ranked() if row.trials and row.same_as is None]
    return sorted(rows, key=lambda row: not row.baseline)


def _curve(trials: tuple[Trial, ...]) -> list[tuple[float, float]]:
    groups: list[list[Trial]] = []
    for trial in sorted(trials, key=lambda trial: trial.rate):
        if not groups or trial.rate > NEARBY * groups[-1][0].rate:
            groups.append([])
        groups[-1].append(trial)
    points = []
    for group in groups:
        requests = sum(trial.requests for trial in group)
        mean_rate = sum(trial.rate * trial.requests for trial in group) / requests
        points.append((mean_rate, sum(t.p99_s * t.requests for t in group) / requests))
    return points


def _name(summary: Summary, row: Row) -> str:
    settings = style.brief(summary, row.configuration, row.configuration)
    holds = f"holds {rate(row.throughput)}" if row.throughput else "no rate shown to hold"
    memory = f", {size(row.readback.peak_bytes)}" if row.readback else ""
    facts = f"{holds}{memory}{', over limit' if row.status == 'over-limit' else ''}"
    return f"{'baseline · ' if row.baseline else ''}{settings}  [{row.index}]: {facts}"


def load(summary: Summary) -> alt.LayerChart:
    if not (found := tried(summary)):
        return style.message(HEADING, "Sweep a ct.service that can meet its limit to see this.")
    rows, limit_s = found[:MAX_LINES], float(summary.header.workload.parameters[LIMIT])
    unit_s, unit = style.time_unit(limit_s)
    names = [_name(summary, row) for row in rows]
    named = list(zip(names, rows, strict=True))
    trials = style.source(
        {
            "name": name,
            "rate": trial.rate,
            "p99": trial.p99_s / unit_s,
            "about": f"Row {row.index}: {one_line(row.label)}. p99 {duration(trial.p99_s)} "
            f"at {rate(trial.rate)}, from {counted(trial.requests, 'request')}",
        }
        for name, row in named
        for trial in row.trials
    )
    curves = style.source(
        {"name": name, "rate": mean_rate, "p99": p99_s / unit_s}
        for name, row in named
        for mean_rate, p99_s in _curve(row.trials)
    )
    tails = [limit_s / unit_s, *(t.p99_s / unit_s for row in rows for t in row.trials)]
    low, high = min(tails) / 1.3, max(tails) * 1.3
    ticks = [tick for tick in style.LOG_TICKS if low <= tick <= high]
    x = alt.X("rate:Q", title="requests a second", axis=alt.Axis(tickCount=8))
    y = alt.Y(
        "p99:Q",
        title=f"p99 ({unit})",
        scale=alt.Scale(type="log", domain=[low, high], nice=False),
        axis=alt.Axis(values=ticks, format=",~f"),
    )
    colour, shape = marks.series("name:N", names, direction="vertical", labelLimit=0)
    limit = style.source([{"p99": limit_s / unit_s}]).encode(y=y)
    layers = [
        limit.mark_rule(color=style.INK, opacity=0.7, strokeDash=[6, 4], aria=False),
        limit.mark_text(
            text=f"limit: {duration(limit_s)}", align="left", dy=-8, color=style.INK, aria=False
        ).encode(x=alt.value(6)),
        curves.mark_line(aria=False).encode(x=x, y=y, color=colour),
        trials.mark_point(size=50, filled=True, opacity=0.75).encode(
            x=x, y=y, color=colour, shape=shape, description="about:N"
        ),
    ]
    heading = style.title(
        HEADING,
        "Points are trials, and lines join their means. Memory is that of the whole server.",
        style.more(len(rows), len(found), "configurations").strip(),
    )
    return alt.LayerChart(layer=layers, title=heading, width=style.WIDTH + 120, height=280)
