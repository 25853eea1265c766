"""Pieces of HTML that the notebook, the dashboard and the report share.

Every value goes in through Markup.format, which escapes it.
"""

from collections.abc import Iterable, Mapping
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from markupsafe import Markup

from cputune.analysis.findings import findings
from cputune.analysis.why import LESSONS, explain
from cputune.bundled import bundled
from cputune.hardware.cpulist import format_cpus
from cputune.present.table import baseline_remarks, cells, compared_texts, headings, interval
from cputune.records.load import SERVICE
from cputune.records.profile import Finding
from cputune.records.summary import Row, Summary
from cputune.records.terms import DASHBOARD, Terms
from cputune.settings.axes import label
from cputune.units import counted, duration, rate, size

CSS = files("cputune.present").joinpath("fragments.css").read_text(encoding="utf-8")
# MathJax would take the text between two dollar signs for a formula.
CLASSES = "cputune tex2jax_ignore mathjax_ignore"


def joined(parts: Iterable[Markup]) -> Markup:
    return Markup("").join(parts)


def styled(*parts: Markup) -> str:
    """A notebook output that brings its own style."""
    block = Markup('<style>{}</style><div class="{}">{}</div>')
    return str(block.format(Markup(CSS), CLASSES, joined(parts)))


def note(text: str, kind: str = "note") -> Markup:
    return Markup('<div class="ct-{}">{}</div>').format(kind, text) if text else Markup()


def _lesson(number: int, linked: bool) -> Markup:
    name = f"Lesson {number}: {LESSONS[number]}"
    for notebook in bundled("notebooks").glob(f"{number:02}-*.ipynb") if linked else ():
        if Path(notebook.name).is_file():
            return Markup('<a class="ct-lesson" href="{}" target="_blank">{}</a>').format(
                quote(notebook.name), name
            )
    return Markup("See {} (<code>cputune lab</code>).").format(name)


def _badge(summary: Summary) -> tuple[str, str]:
    """A figure, where the outcome rests on one, and a word."""
    found, winner = summary.verdict, summary.winner
    if winner and found.baseline_breaks:  # it wins by fitting, and may well be slower
        return summary.figure(winner), "best that fits"
    figure = f"{found.speedup:.2f}x" if found.improved or found.outcome == "slower" else ""
    word = "falls short" if found.failed and found.outcome in ("faster", "same") else found.outcome
    return figure, word.replace("-", " ")


def _texts(texts: Mapping[str, str]) -> Markup:
    column = Markup('<div><div class="ct-heading">{}</div><pre class="ct-code">{}</pre></div>')
    columns = joined(column.format(name, text) for name, text in texts.items())
    return Markup('<div class="ct-columns">{}</div>').format(columns) if texts else Markup()


def finding_lines(found: Iterable[Finding], heading: str = "Finding") -> Markup:
    line = Markup('<div class="ct-why"><b>{}.</b> {}</div>')
    return joined(line.format(heading, str(finding)) for finding in found)


def _baseline_findings(summary: Summary) -> Markup:
    """Those that the verdict does not already state."""
    profile, stated = summary.rows[0].profile, summary.verdict.noted("finding")
    found = findings(profile, summary.header.machine) if profile else ()
    causes = {note.data["cause"] for note in stated}
    return finding_lines((f for f in found if f.kind not in causes), "With your current settings")


def verdict(summary: Summary, terms: Terms = DASHBOARD, *, linked: bool = True) -> Markup:
    """The verdict and the reasons for it. With `linked`, a lesson in this folder is a link."""
    found, header, reasons = summary.verdict, summary.header, Markup()
    if header.question == "sweep" and found.outcome != "none-fits":
        why = explain(summary)
        reasons = Markup('<div class="ct-why"><b>Why.</b> {} {}</div>')
        reasons = reasons.format(str(why), _lesson(why.lesson, linked))
        reasons += _baseline_findings(summary)
    figure, word = _badge(summary)
    headline, *remarks, step = found.lines(terms)
    return Markup(
        '<div class="ct-verdict ct-{outcome}">'
        '<div class="ct-badge"><b>{figure}</b> <span>{word}</span></div><div>'
        '<div class="ct-note">{workload} on {machine}. Baseline: {program}.</div>'
        '<div class="ct-sentence">{headline}</div>{lines}{step}'
        "{reasons}{remarks}{texts}</div></div>"
    ).format(
        outcome="failed" if found.failed else found.outcome,
        figure=figure,
        word=word,
        workload=header.workload.name,
        machine=str(header.machine),
        program=header.workload.program,
        headline=headline,
        lines=joined(note(line, "remark") for line in remarks),
        step=note(step, "next"),
        reasons=reasons,
        texts=_texts(compared_texts(summary)),
        remarks=joined(map(note, baseline_remarks(summary))),
    )


def facts(pairs: Mapping[str, object]) -> Markup:
    """Names and values; those with no value are left out."""
    item = Markup("<dt>{}</dt><dd>{}</dd>")
    items = joined(item.format(name, value) for name, value in pairs.items() if value)
    return Markup('<dl class="ct-facts">{}</dl>').format(items)


def _measurements(summary: Summary, row: Row) -> dict[str, object]:
    quality, per = summary.header.quality, "item" if summary.header.per_item else "call"
    graded: dict[str, object] = {}
    if quality and quality.floor and row.quality is not None:
        graded["Quality"] = quality.describe(row.quality, met=row.quality >= quality.floor)
    if not row.seconds:
        return graded
    is_service = summary.header.workload.kind == SERVICE
    within = interval(row) and f" (95% interval {interval(row)})"
    rests_on = (
        "confirmed in fresh processes"
        if row.confirmed
        else f"in {counted(row.processes, 'process', 'processes')}, not confirmed"
    )
    if summary.verdict.zero_baseline:
        within = " the slowest row that has a rate"
    return {
        "Speedup": f"{row.speedup:.2f}x{within}, {rests_on}",
        **graded,
        "Objective": summary.header.objective != "latency"
        and summary.figure(row)
        and f"{summary.figure(row)} ({summary.quantity})",
        "Items per call": summary.header.per_item and f"{row.items:g}",
        "Time of a request alone" if is_service else f"Time per {per}": duration(row.seconds)
        + (f", {row.gflops:,.1f} GFLOP/s" if row.gflops else ""),
        "Tokens per second": row.tokens_per_second and f"{row.tokens_per_second:,.1f}",
        "First token": row.first_token_seconds and duration(row.first_token_seconds),
        "99th percentile of calls": row.p99_seconds and duration(row.p99_seconds),
        f"{per.capitalize()}s per second": row.throughput and f"{row.throughput:,.1f}",
        "Safe rate to deploy at": row.safe_rate and rate(row.safe_rate),
        f"CPU time per {per}": row.cpu_seconds and duration(row.cpu_seconds),
        "Per call": row.switches is not None
        and f"{row.switches:,.2f} context switches, {row.faults or 0:,.2f} page faults",
        "Throttled": row.throttled and f"{row.throttled:.2f} s in each second",
    }


def _readback(row: Row) -> dict[str, object]:
    if not (seen := row.readback):
        return {}
    payoff = f", repaid after {row.payoff_calls:,} calls" if row.payoff_calls else ""
    return {
        "Thread pools": ", ".join(f"{name}: {count}" for name, count in seen.threads.items()),
        "CPU masks": "; ".join(
            f"{counted(count, 'thread')} on {mask}" for mask, count in seen.masks.items()
        ),
        "Runtimes": ", ".join(seen.runtimes),
        "Allocator": seen.allocator,
        **{name[:1].upper() + name[1:]: value for name, value in seen.facts.items()},
        "First call": seen.first_call_s and duration(seen.first_call_s),
        "Packing": seen.pack_s and duration(seen.pack_s) + payoff,
        "Peak memory": seen.peak_bytes and size(seen.peak_bytes),
    }


def details(summary: Summary, row: Row) -> Markup:
    """What a row's worker was given and really ran with, or why it failed."""
    variables = {**summary.header.baseline_variables}
    variables |= row.launches[0].variables if row.launches else {}
    given = {
        "Variables": label(variables) or ("none set" if row.launches else ""),
        "Pinned to": " | ".join(format_cpus(one.cpus) for one in row.launches if one.cpus),
    }
    sections = {
        "Measured": _measurements(summary, row),
        "What the worker ran with" if row.readback else "Asked for": given | _readback(row),
    }
    failed = row.status != "ok"
    remark = note(f"{summary.status(row)}: {row.reason}", "error") if failed else note(row.reason)
    if row.detail:
        remark += Markup('<pre class="ct-code">{}</pre>').format(row.detail)
    remark += _texts({"Generated text": row.text} if row.text else {})
    section = Markup('<div><div class="ct-heading">{}</div>{}</div>')
    return Markup('<div class="ct-details">{}<div class="ct-columns">{}</div></div>').format(
        remark,
        joined(section.format(n, facts(f)) for n, f in sections.items() if any(f.values())),
    )


def table(summary: Summary, rows: Iterable[Row]) -> Markup:
    def line(tag: str, texts: Iterable[str]) -> Markup:
        cell = Markup("<{0}>{1}</{0}>")
        return Markup("<tr>{}</tr>").format(joined(cell.format(tag, text) for text in texts))

    head = line("th", (name[:1].upper() + name[1:] for name in headings(summary)))
    whole = Markup('<table class="ct-table"><thead>{}</thead><tbody>{}</tbody></table>')
    return whole.format(head, joined(line("td", cells(summary, row)) for row in rows))
