"""A verdict in words: a headline, a line for each remark, and what to do next."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from cputune.records.header import BASELINE, Objective
from cputune.records.remarks import CAUSES, Remark, by_importance, sentence
from cputune.records.terms import Terms
from cputune.settings.axes import label

if TYPE_CHECKING:
    from cputune.records.verdict import Verdict

MAX_HEADLINE = 160

_BETTER: dict[Objective, str] = {
    "latency": "faster than",
    "p99": "faster at the 99th percentile than",
    "throughput": "the throughput of",
    "cpu": "less CPU time per call than",
}
_OPENINGS = {
    "keep": "Keep your current settings",
    "inconclusive": "The {} was inconclusive",
    "unconfirmed": "The {} is unconfirmed",
    "none-fits": "Nothing stays within the limits",
    "faster": "Faster",
    "slower": "Slower",
    "same": "The same within 5%",
    "wrong": "Wrong",
}
# More time does not help a sweep that has one of these remarks.
_OBSTACLES = ("cut-short", "none-measured", "no-rate")


def _sweep_finding(verdict: "Verdict") -> str:
    """What the best alternative did, with {} where its settings go."""
    if (found := verdict.estimate) is None:
        return ""
    gain = f"{found.speedup:.2f}x"
    if verdict.baseline_breaks:
        speed = "" if verdict.zero_baseline else f", at {gain} their speed ({found.interval})"
        if verdict.improved:
            return f"Your current settings break a limit. The best that fits is {{}}{speed}"
        return f"your settings break a limit, and {{}} may fit{speed}"
    if verdict.improved:
        if verdict.noted("baseline-stopped"):  # Its calls would have taken longer still.
            gain, found = f"At least {gain}", replace(found, high=math.inf)
        return f"{gain} {_BETTER[verdict.objective]} your current settings ({found.interval}): {{}}"
    if verdict.outcome == "keep":
        return f"the best alternative was {gain} ({found.interval})"
    if verdict.pairs:
        basis = found.interval
    else:
        basis = "in one process" if found.processes == 1 else f"in {found.processes} processes"
    if verdict.leader is not None:
        return f"{{}} leads at {gain} ({basis}), but that is not confirmed"
    return f"the best alternative ({{}}) was {gain} ({basis})"


def _duel_finding(verdict: "Verdict") -> str:
    new, old = ("the new version", "the old")
    if verdict.question == "check":
        new, old = ("the shipped file", "no tuning")
    if verdict.outcome == "wrong":
        is_over = verdict.noted("new-over-limit")
        return f"{new} {'breaks a limit' if is_over else 'fails, or computes another answer'}"
    if (found := verdict.estimate) is None or not verdict.pairs:
        return ""
    text = f"{new} runs at {found.speedup:.2f}x the speed of {old} ({found.interval})"
    if verdict.at_least and (verdict.passed or verdict.failed):
        met = "which meets" if verdict.passed else "short of"
        text += f", {met} the {verdict.at_least:g}x asked for"
    return text


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: max(most - 3, 0)].rstrip(", ") + "..."


def _split(verdict: "Verdict") -> tuple[str, list[Remark]]:
    """The headline, and the remarks that it leaves to be said."""
    is_sweep, notes = verdict.question == "sweep", by_importance(verdict.notes)
    finding = _sweep_finding(verdict) if is_sweep else _duel_finding(verdict)
    opening = _OPENINGS.get(verdict.outcome, "").format("sweep" if is_sweep else "comparison")
    if verdict.baseline_breaks:
        notes.insert(0, Remark("text", {"text": verdict.baseline_breaks}, BASELINE))
    if not finding and (cause := next((n for n in notes if n.kind in CAUSES), None)):
        whole = sentence(f"{opening}: {cause}")
        if len(whole) <= MAX_HEADLINE:
            return whole, [note for note in notes if note is not cause]
    frame, settings = ": ".join(filter(None, [opening, finding])), label(verdict.configuration)
    shown = _shortened(settings, MAX_HEADLINE - len(frame.format("")) - len("."))
    if shown != settings and "{}" in frame:
        notes.insert(0, Remark("settings", {"settings": settings}))
    return _shortened(sentence(frame.format(shown)), MAX_HEADLINE), notes


def headline(verdict: "Verdict") -> str:
    return _split(verdict)[0]


def other_remarks(verdict: "Verdict") -> list[Remark]:
    """Those that the headline does not state, the most important first."""
    return _split(verdict)[1]


def remark_lines(verdict: "Verdict") -> list[str]:
    """A remark on the best row says "these settings" only if the verdict recommends that row."""
    whose = "these settings" if verdict.improved else "the best alternative"
    if verdict.question != "sweep":
        whose = "the shipped file" if verdict.question == "check" else "the new version"
    lines = []
    for note in other_remarks(verdict):
        said = f"with {whose}, {replace(note, row=None)}" if note.row else str(note)
        lines.append(f"{sentence(said)} {note.remedy}".rstrip())
    return lines


def _after_duel(verdict: "Verdict") -> str:
    is_check = verdict.question == "check"
    if verdict.passed and is_check:
        if verdict.outcome == "faster":
            return "keep the shipped file"
        return "the shipped file does no harm, so it can stay, though no gain was shown"
    if verdict.passed:
        unchecked = "" if verdict.output_checked else ", once you have compared its output yourself"
        if verdict.outcome == "faster":
            return f"use the new version{unchecked}"
        return f"the new version is no slower, so you can use it{unchecked}"
    if verdict.failed:
        if is_check:
            return "sweep again on this machine, and replace the shipped file"
        fault = "is fixed" if verdict.outcome == "wrong" else "is faster"
        return f"keep the old version until the new one {fault}"
    if verdict.noted("too-noisy"):
        return "compare them again on a quieter machine"
    if verdict.budget_needed:
        return f"compare them again with budget={verdict.budget_needed:.0f}"
    if verdict.outcome == "unconfirmed":
        return "compare them again, and let it finish"
    return "deal with the cause above, and compare them again"


def _use(verdict: "Verdict", terms: Terms, row: int | None) -> str:
    steps = [terms.export(verdict.export_as, row)] if verdict.export_as else []
    if verdict.own_params:
        steps.append(f"pass {verdict.own_params} in your own code")
    return ", and ".join(steps)


def _after_sweep(verdict: "Verdict", terms: Terms) -> str:
    go_on = terms.go_on(verdict.resume_budget, verdict.budget_needed)
    has_untried = verdict.tried < verdict.total
    if verdict.improved:
        more = f". To look for a better one, {go_on}" if verdict.budget_needed else ""
        return _use(verdict, terms, None) + more
    if verdict.outcome == "none-fits":
        return "loosen the limits, or try a lighter workload or a larger machine"
    if verdict.outcome == "keep":
        if has_untried or verdict.budget_needed:
            return f"change nothing or, to finish the search, {go_on}"
        if verdict.noted("finding"):
            return "these settings do not help, so follow the advice from the profile"
        if verdict.noted("none-usable") or verdict.noted("all-over-limit"):
            return "change nothing. The table of rows says why each alternative is out"
        return "change nothing. To go faster, change the code or sweep other settings"
    if verdict.noted("baseline-too-slow"):
        return go_on
    if not verdict.budget_needed and any(map(verdict.noted, _OBSTACLES)):
        return "deal with the cause above, and sweep again"
    if verdict.noted("too-noisy"):
        go_on = "sweep again on a quieter machine"
    if verdict.leader is not None:
        use = _use(verdict, terms, verdict.leader)
        return f"to confirm it, {go_on}. To use it unconfirmed, {use}"
    return f"change nothing yet. For an answer, {go_on}"


def next_step(verdict: "Verdict", terms: Terms) -> str:
    step = _after_sweep(verdict, terms) if verdict.question == "sweep" else _after_duel(verdict)
    return sentence(f"Next: {step}")
