"""A whole sweep, shown in the words that the first lesson explains."""

from cputune.api.result import Result
from cputune.charts import style
from cputune.course import drawing
from cputune.course.finding import Aside, Finding
from cputune.records.summary import Row
from cputune.records.verdict import interval_text

# Lessons 8 and 9 prepare the reader for these remarks. Others can use any term of the course.
TAUGHT_REMARKS = ("lower-precision", "generator-shared", "generator-ceiling", "generator-late")


def _speedup(row: Row) -> str:
    text = f"{row.speedup:.2f}x"
    if row.baseline:
        return text
    if row.low and row.high:
        text += f" ({interval_text(row.low, row.high)})"
    return f"{text}, confirmed" if row.confirmed else text


def outcome(result: Result) -> Finding:
    """The verdict's first line, and a bar for each row."""
    verdict, rows = result.verdict, result.summary.rows
    sentences: list[str] = [Aside(verdict.headline)]
    if verdict.outcome in ("inconclusive", "unconfirmed"):
        sentences.append("The result's resume() goes on measuring, and returns a new result.")
    sentences += [Aside(f"Note: {n}.") for n in verdict.notes if n.kind in TAUGHT_REMARKS]
    sentences += [Aside(f"Left out: {r.label} ({r.reason})") for r in rows if r.status != "ok"]
    values = {
        f"row {row.index}: {'baseline' if row.baseline else row.label}": (
            row.speedup,
            _speedup(row),
        )
        for row in rows
        if row.status == "ok" and row.speedup and not verdict.zero_baseline
    }
    heading = style.title(
        "Speedup over the baseline",
        "95% intervals are in brackets. Figures marked confirmed come from the confirmation.",
    )
    return Finding(sentences, drawing.bars(heading, values, ratios=True), [result])
