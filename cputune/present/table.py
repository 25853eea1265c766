"""A summary as a DataFrame and as text."""

from typing import TYPE_CHECKING, Any

from cputune.records.summary import Row, Summary
from cputune.units import duration

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = {"baseline": "bool", "confirmed": "bool", "payoff_calls": "Int64", "same_as": "Int64"}
_TEXT_COLUMNS = ("status", "reason", "implementation", "fusions")


def columns(row: Row) -> dict[str, Any]:
    """Everything in the frame but the axes, as JSON values."""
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
        "p99_seconds": row.p99_seconds,
        "cpu_seconds": row.cpu_seconds,
        "gflops": row.gflops,
        "first_call_seconds": readback and readback.first_call_s,
        "pack_seconds": readback and readback.pack_s,
        "payoff_calls": row.payoff_calls,
        "peak_bytes": readback and readback.peak_bytes,
        "implementation": facts.get("implementation", ""),
        "fusions": facts.get("fusions", ""),
        "same_as": row.same_as,
    }


def frame(summary: Summary) -> "pd.DataFrame":
    import pandas as pd

    table = pd.DataFrame([columns(row) for row in summary.rows])
    table = table.astype(
        {c: _DTYPES.get(str(c), "float64") for c in table if c not in _TEXT_COLUMNS}
    )
    for position, axis in enumerate(summary.axes):
        values = pd.Series([row.configuration.get(axis) for row in summary.rows], dtype=object)
        # Nullable types keep counts whole and flags boolean beside the baseline's blanks.
        typed = values if str in map(type, values) else values.convert_dtypes()
        table.insert(position, f"${axis}" if axis in table else axis, typed)
    return table


HEADINGS = ("row", "configuration", "time", "speedup", "95% interval", "basis")


def cells(row: Row) -> tuple[str, ...]:
    """A row under HEADINGS."""
    if row.seconds is None:
        return str(row.index), row.label, "", "", "", f"{row.status}: {row.reason}"
    return (
        str(row.index),
        row.label,
        duration(row.seconds),
        f"{row.speedup:.2f}x",
        "" if row.low is None or row.baseline else f"{row.low:.2f}-{row.high:.2f}",
        "confirmed" if row.confirmed else "one process",
    )


def leading_rows(summary: Summary, most: int) -> list[Row]:
    """The best `most` rows, and always the baseline."""
    return [row for rank, row in enumerate(summary.ranked()) if rank < most or row.baseline]


def text(summary: Summary, most: int = 20) -> str:
    rows = leading_rows(summary, most)
    lines = [HEADINGS, *(tuple(" ".join(cell.split()) for cell in cells(row)) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    if hidden := len(summary.rows) - len(rows):
        table.append(f"... and {hidden} more in .frame")
    header = summary.header
    title = f"{header.workload.name} on {header.machine}"
    return "\n".join([title, str(summary.verdict), *summary.remarks, "", *table])
