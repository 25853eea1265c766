"""A summary as a DataFrame and as text."""

import textwrap
from collections.abc import Callable
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from cputune.records.header import BASELINE, quality_text
from cputune.records.remarks import sentence
from cputune.records.summary import Row, Summary
from cputune.records.terms import PYTHON, Terms
from cputune.records.verdict import interval_text
from cputune.units import counted

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = dict.fromkeys(("baseline", "confirmed"), "bool")
_DTYPES |= dict.fromkeys(("processes", "payoff_calls", "same_as"), "Int64")
MAX_DETAIL_CHARS, TEXT_WIDTH = 200, 46
MAX_NAMED_ROWS = 3
_TEXT_COLUMNS = ("status", "reason", "implementation", "fusions")


def columns(row: Row) -> dict[str, Any]:
    """Everything in the frame but the axes and the workload's own text, as JSON values."""
    readback = row.readback
    facts = readback.facts if readback else {}
    return {
        "seconds": row.seconds,
        "speedup": row.speedup,
        "low": row.low,
        "high": row.high,
        "status": row.status,
        "confirmed": row.confirmed,
        "baseline": row.baseline,
        "reason": row.reason,
        "throughput": row.throughput,
        "safe_rate": row.safe_rate,
        "p99_seconds": row.p99_seconds,
        "cpu_seconds": row.cpu_seconds,
        "gflops": row.gflops,
        "first_call_seconds": readback and readback.first_call_s,
        "start_seconds": readback and readback.ready_s,
        "pack_seconds": readback and readback.pack_s,
        "payoff_calls": row.payoff_calls,
        "peak_bytes": readback and readback.peak_bytes,
        "implementation": facts.get("implementation", ""),
        "fusions": facts.get("fusions", ""),
        "same_as": row.same_as,
        "processes": row.processes,
        "items": row.items,
        "quality": row.quality,
        "tokens_per_second": row.tokens_per_second,
        "first_token_seconds": row.first_token_seconds,
    }


def frame(summary: Summary) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame([columns(row) for row in summary.rows])
    table = table.astype(
        {c: _DTYPES.get(str(c), "float64") for c in table if c not in _TEXT_COLUMNS}
    )
    table["message"] = [row.detail for row in summary.rows]
    for position, axis in enumerate(summary.axes):
        values = pd.Series([row.configuration.get(axis) for row in summary.rows], dtype=object)
        # Nullable types keep counts whole and flags boolean beside the baseline's blanks.
        typed = values if str in map(type, values) else values.convert_dtypes()
        table.insert(position, f"${axis}" if axis in table else axis, typed)
    return table


def headings(summary: Summary) -> tuple[str, ...]:
    return "row", "configuration", summary.quantity, "speedup", "95% interval", "basis"


def interval(row: Row) -> str:
    if row.low is None or row.high is None or row.baseline or row.same_as == 0:
        return ""
    return interval_text(row.low, row.high)


def basis(summary: Summary, row: Row) -> str:
    """What a measured row's figures rest on."""
    if row.same_as is not None:
        return f"same as row {row.same_as}"
    if row.status == "over-limit":
        return f"{summary.status(row)}: {row.reason}"
    text = "confirmed" if row.confirmed else counted(row.processes, "process", "processes")
    if row.confirmed and (verdict := summary.verdict).outcome in ("inconclusive", "unconfirmed"):
        pairs = {index: estimate.samples for index, estimate in verdict.finalists.items()}
        text = counted(pairs.get(row.index, max(pairs.values(), default=0)), "pair")
    if row.baseline and summary.verdict.noted("baseline-stopped"):
        text += ", with calls stopped early"
    return text if row.quality is None else f"{text}, quality {quality_text(row.quality)}"


def _last_line(detail: str) -> str:
    """Where a traceback or a program's output says what went wrong."""
    return _printable(detail.strip().rpartition("\n")[2][:MAX_DETAIL_CHARS])


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)


def cells(summary: Summary, row: Row, worded: Callable[[str], str] = str) -> tuple[str, ...]:
    """A row under `headings`. `worded` may put cputune's advice in other terms."""
    if row.seconds is None:
        why = f"{summary.status(row)}: {worded(row.reason)}"
        why += f" ({_last_line(row.detail)})" if row.detail not in row.reason else ""
        return str(row.index), row.label, "", "", "", why
    speedup = f"{row.speedup:.2f}x" if row.speedup else ""
    return (
        str(row.index),
        row.label,
        summary.figure(row),
        speedup,
        interval(row),
        basis(summary, row),
    )


def _is_folded(row: Row) -> bool:
    """Whether it has nothing of its own to show."""
    return not row.baseline and (row.status == "not-run" or row.same_as is not None)


def leading_rows(summary: Summary, most: int) -> list[Row]:
    """The best `most` rows that have something of their own to show, and always the baseline."""
    rows = [row for row in summary.ranked() if not _is_folded(row)]
    return [row for rank, row in enumerate(rows) if rank < most or row.baseline]


def left_out(summary: Summary, shown: list[Row], more: str) -> list[str]:
    """Lines for below a table, on the rows that it lacks. `more` says where to find them."""
    groups: dict[str, list[str]] = {}
    for row in filter(_is_folded, summary.rows):
        first = row if row.same_as is None else summary.rows[row.same_as]
        if row.status == "not-run":
            groups.setdefault(f"Not tried ({first.reason})", []).append(row.label)
        else:
            twin = f"{row.label} (as row {first.index})"
            groups.setdefault("The same as another row", []).append(twin)
    hidden = len(summary.rows) - len(shown) - sum(map(len, groups.values()))
    lines = [f"... and {hidden:,} more; {more}"] if hidden else []
    for heading, names in groups.items():
        others = f"; and {len(names) - MAX_NAMED_ROWS:,} more" if names[MAX_NAMED_ROWS:] else ""
        lines.append(sentence(f"{heading}: {'; '.join(names[:MAX_NAMED_ROWS])}{others}"))
    return lines


def baseline_remarks(summary: Summary) -> list[str]:
    """Those that the verdict does not already state."""
    breaks = summary.verdict.baseline_breaks
    stated = [note.data["why"] for note in summary.verdict.noted("no-rate")]
    whose = "with your current settings, " if breaks else ""
    return [
        sentence(whose + remark)
        for remark in summary.remarks
        if remark != breaks and not any(why in remark for why in stated)
    ]


def compared_texts(summary: Summary) -> dict[str, str]:
    """What the baseline and the best alternative generated, by their labels. No file has this."""
    rows = [summary.rows[index] for index in (BASELINE, summary.verdict.candidate or BASELINE)]
    return {row.label: row.text for row in rows} if all(row.text for row in rows) else {}


def _side_by_side(texts: dict[str, str]) -> list[str]:
    columns = [[name, *textwrap.wrap(_printable(text), TEXT_WIDTH)] for name, text in texts.items()]
    lines = [
        "  | ".join(cell.ljust(TEXT_WIDTH) for cell in line)
        for line in zip_longest(*columns, fillvalue="")
    ]
    return ["", *map(str.rstrip, lines)] if lines else []


def text(
    summary: Summary,
    most: int = 20,
    more: str = ".frame has them all",
    worded: Callable[[str], str] = str,
    terms: Terms = PYTHON,
) -> str:
    rows = leading_rows(summary, most)
    lines = [headings(summary)]
    lines += [tuple(" ".join(c.split()) for c in cells(summary, row, worded)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    table += map(worded, left_out(summary, rows, more))
    header = summary.header
    title = f"{header.workload.name} on {header.machine}"
    *verdict, step = summary.verdict.lines(terms)
    said = map(worded, (*verdict, *baseline_remarks(summary), step))
    return "\n".join([title, *said, "", *table, *_side_by_side(compared_texts(summary))])
