"""A profile in words, as a table and as HTML."""

from typing import TYPE_CHECKING

from markupsafe import Markup

from cputune.analysis.findings import crowded_out, findings
from cputune.hardware.machine import Machine
from cputune.present.fragments import finding_lines, joined, note
from cputune.records.profile import Gap, TimeProfile
from cputune.units import counted, duration

if TYPE_CHECKING:
    import pandas as pd

SHOWN_LINES, SHOWN_OPERATORS = 8, 6
NO_FINDING = "No finding: none of the usual causes of lost time stands out."
_GAPS: dict[Gap, str] = {
    "not-linux": "the profiler, py-spy, can read stacks without root only on Linux",
    "not-installed": "the profiler is missing (pip install py-spy)",
    "refused": "the profiler, py-spy, could not read the worker, as happens where ptrace is "
    "forbidden or with a Python that is newer than py-spy",
    "too-few-samples": "too few stacks were seen, as happens in processes that end quickly or "
    "that ptrace may not read",
}
_COLUMNS = ("file", "line", "function", "library", "callee", "share", "python", "native", "waiting")


def headline(profile: TimeProfile, machine: Machine) -> str:
    cpus = counted(len(machine.cpus), "CPU")
    return f"{profile.in_words()}; {profile.busy_cores:.1f} of {cpus} busy."


def basis(profile: TimeProfile, machine: Machine) -> str:
    """What was watched, and what could not be seen."""
    calls = "the first call" if profile.includes_first_call else counted(profile.calls, "call")
    text = f"From {calls} in {duration(profile.seconds)}."
    if not profile.calls:
        text = f"From only the first {duration(profile.seconds)} of a call; raise budget= for more."
    if lost := crowded_out(profile, machine):
        text += f" Other programs took {lost:.0%} of the CPU time that it wanted, which skews this."
    if profile.gap:
        unknown = "Lines, and Python's share," if profile.python is None else "Lines"
        text += f" {unknown} are not known: {_GAPS[profile.gap]}."
    return text


def _listed(shares: dict[str, float]) -> str:
    shown = [(name, share) for name, share in shares.items() if share >= 0.005][:SHOWN_OPERATORS]
    return ", ".join(f"{name} {share:.0%}" for name, share in shown)


def _details(profile: TimeProfile) -> list[str]:
    named = {"Operators": _listed(profile.operators), "Inside runtimes": _listed(profile.pools)}
    return [f"{name}: {text}." for name, text in named.items() if text]


def _printable(line: str) -> str:
    """Names may come from someone else's file, and must not steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in line)


def text(name: str, profile: TimeProfile, machine: Machine) -> str:
    sites = [site for site in profile.sites[:SHOWN_LINES] if site.share >= 0.005]
    table = [
        f"{site.share:5.0%}  {site.python:6.0%}  {site.native:6.0%}  {site.waiting:7.0%}  {site}"
        for site in sites
    ]
    causes = [f"{n}. {each}" for n, each in enumerate(findings(profile, machine), start=1)]
    blocks = [
        [f"{name} on {machine}", headline(profile, machine)],
        ["share  python  native  waiting  line", *table] if table else [],
        _details(profile),
        causes or [NO_FINDING],
        [basis(profile, machine)],
    ]
    return "\n\n".join("\n".join(map(_printable, block)) for block in blocks if block)


def frame(profile: TimeProfile) -> "pd.DataFrame":
    import pandas as pd

    rows = [[getattr(site, column) for column in _COLUMNS] for site in profile.sites]
    return pd.DataFrame(rows, columns=list(_COLUMNS))


def html(name: str, profile: TimeProfile, machine: Machine) -> Markup:
    return Markup(
        '<div class="ct-verdict"><div>{}<div class="ct-sentence">{}</div>{}{}</div></div>'
    ).format(
        note(f"{name} on {machine}."),
        headline(profile, machine),
        finding_lines(findings(profile, machine)) or Markup("<div>{}</div>").format(NO_FINDING),
        joined(map(note, [*_details(profile), basis(profile, machine)])),
    )
