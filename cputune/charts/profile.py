"""Where the time goes, and which threads keep the cores busy."""

from collections.abc import Mapping

import altair as alt

from cputune.charts import style
from cputune.charts.labels import short_among
from cputune.charts.style import BLUE, GREY, ORANGE, PALETTE, ROW_WIDTH, WIDTH
from cputune.hardware.machine import Machine
from cputune.records.profile import Group, TimeProfile
from cputune.records.summary import Summary

HEADING, CORES_HEADING = "Where the time goes", "What the cores are doing"
MAX_LINES, MAX_OPERATORS, LEAST_SHARE = 7, 5, 0.01
_STATES = {
    "python": ("Running Python", ORANGE),
    "native": ("Running native code", BLUE),
    "running": ("Running", PALETTE[2]),
    "waiting": ("Waiting", GREY),
}
_GROUPS: dict[Group, tuple[str, str]] = {
    "caller": ("The calling thread", BLUE),
    "python": ("Other Python threads", ORANGE),
    "pools": ("Native thread pools", PALETTE[2]),
    "children": ("Child processes", PALETTE[3]),
}

Profiles = Mapping[str, TimeProfile]
"""By what each is of, such as "Before" and "After". A profile on its own has the name ""."""


def before_and_after(summary: Summary) -> Profiles:
    before, winner = summary.rows[0].profile, summary.winner
    if before and winner and winner.profile:
        return {"Before tuning": before, "After tuning": winner.profile}
    return {"Your current settings": before} if before else {}


def _bars(name: str, profile: TimeProfile) -> list[tuple[str, dict[str, float], bool]]:
    """Each bar's label and shares, and whether it stands for the whole call."""
    bars = [(name or "The whole call", profile.shares, True)]
    for site in profile.sites[:MAX_LINES]:
        called = f" → {site.callee or site.library}" if site.library else ""
        place = short_among(site.place, (each.place for each in profile.sites), 40)
        label = f"{place}{style.short(called, 40)}"
        shares = {"python": site.python, "native": site.native, "waiting": site.waiting}
        bars.append((label, shares, False))
    for operator, share in list(profile.operators.items())[:MAX_OPERATORS]:
        bars.append((f"operator {style.short(operator, 40)}", {"native": share}, False))
    return [bar for bar in bars if sum(bar[1].values()) >= LEAST_SHARE]


def _colours(field: str, kinds: list[tuple[str, str]]) -> alt.Color:
    scale = alt.Scale(domain=[name for name, _ in kinds], range=[colour for _, colour in kinds])
    return alt.Color(field, scale=scale, legend=alt.Legend(title=None, orient="bottom"))


def time_chart(profiles: Profiles, lengths: Mapping[str, float] | None = None) -> alt.LayerChart:
    """`lengths` scales each profile's bars, so that a faster call is drawn shorter."""
    if not profiles:
        return style.message(HEADING, "This sweep took no profile; use ct.profile.")
    pieces, totals = list[style.Datum](), list[style.Datum]()
    for name, profile in profiles.items():
        length = (lengths or {}).get(name, 1.0)
        for label, shares, is_whole in _bars(name, profile):
            label += " " * sum(total["name"].rstrip() == label for total in totals)
            end = 0.0
            for state, share in shares.items():
                start, end = end, end + share * length
                piece = {"name": label, "start": start, "end": end, "state": _STATES[state][0]}
                pieces.append({**piece, "size": 20 if is_whole else 11})
            totals.append({"name": label, "end": end, "figure": f"{end:.0%}"})
    states = [kind for kind in _STATES.values() if any(p["state"] == kind[0] for p in pieces)]
    wholes = [name or "The whole call" for name in profiles]
    is_whole_label = " || ".join(f"datum.value == {name!r}" for name in wholes)
    weight = alt.ExprRef(f"{is_whole_label} ? 'bold' : 'normal'")
    axis = alt.Axis(ticks=False, domain=False, labelPadding=8, labelLimit=0, labelFontWeight=weight)
    y = alt.Y("name:N", sort=[total["name"] for total in totals], title=None, axis=axis)
    is_scaled = any(length != 1 for name, length in (lengths or {}).items() if name in profiles)
    of = "the time before tuning" if is_scaled else "the time"
    scale = alt.Scale(domain=[0, max(1, *(total["end"] for total in totals))], nice=False)
    x = alt.X(
        "start:Q", scale=scale, axis=alt.Axis(format="%", tickCount=5), title=f"Share of {of}"
    )
    bars = style.source(pieces).mark_bar(aria=False)
    size = alt.Size("size:Q", scale=None)
    layers = [
        bars.encode(x=x, x2="end:Q", y=y, size=size, color=_colours("state:N", states)),
        style.figures(style.source(totals).encode(y=y), "figure", ROW_WIDTH + 10),
    ]
    heading = style.title(
        HEADING,
        "A thick bar is the whole call. Thin bars are its costliest lines, with what they call.",
        "Thread settings speed up only native code, which is the compiled part of a library.",
    )
    return alt.LayerChart(layer=layers, title=heading, width=ROW_WIDTH, height=26 * len(totals))


def cores_chart(profiles: Profiles, machine: Machine) -> alt.LayerChart:
    """The profiles' timelines, one after the other."""
    steps, names, start = list[style.Datum](), list[style.Datum](), 0.0
    top = machine.capacity
    for name, profile in profiles.items():
        threads, began = profile.threads, start
        groups = [group for group in _GROUPS if group in threads.timeline]
        for counts in zip(*(threads.timeline[group] for group in groups), strict=False):
            high = 0.0
            for group, count in zip(groups, counts, strict=True):
                low, high = high, high + count
                span = {"start": start, "end": start + threads.step_s, "low": low, "high": high}
                steps.append({**span, "group": _GROUPS[group][0]})
            start, top = start + threads.step_s, max(top, high)
        busy = f"{profile.busy_cores:.1f} cores busy"
        names.append({"start": began, "text": f"{name}: {busy}" if name else busy})
        start *= 1.05
    if not steps:
        return style.message(CORES_HEADING, "No thread was seen at work. Only Linux shows them.")
    shown = [kind for kind in _GROUPS.values() if any(step["group"] == kind[0] for step in steps)]
    x = alt.X("start:Q", title="Seconds under the profiler", axis=alt.Axis(grid=False, tickCount=8))
    y = alt.Y(
        "low:Q",
        scale=alt.Scale(domain=[0, 1.2 * top], nice=False),
        axis=alt.Axis(tickMinStep=1, format="~r"),
        title="Threads that want a CPU",
    )
    limit = style.source([{"low": machine.capacity, "text": f"CPUs: {machine.capacity:g}"}])
    areas = style.source(steps).mark_rect(aria=False)
    labels = style.source(names).mark_text(align="left", baseline="top", dx=4, fontWeight="bold")
    layers = [
        areas.encode(x=x, x2="end:Q", y=y, y2="high:Q", color=_colours("group:N", shown)),
        limit.mark_rule(color=style.INK, strokeDash=[4, 3], aria=False).encode(y="low:Q"),
        style.figures(limit.encode(y="low:Q"), "text", WIDTH + 6),
        labels.encode(x="start:Q", y=alt.value(2), text="text:N"),
    ]
    heading = style.title(
        CORES_HEADING,
        "Below the dashed line, CPUs stand idle. Above it, threads queue for a CPU.",
        "A thread that spins while it waits for work counts as wanting one.",
    )
    return alt.LayerChart(layer=layers, title=heading, width=WIDTH, height=200)


def time_view(summary: Summary) -> alt.LayerChart:
    winner, is_time = summary.winner, summary.header.objective == "latency"
    speedup = winner.speedup if winner and is_time else None
    return time_chart(before_and_after(summary), {"After tuning": 1 / (speedup or 1)})


def cores_view(summary: Summary) -> alt.LayerChart:
    return cores_chart(before_and_after(summary), summary.header.machine)
