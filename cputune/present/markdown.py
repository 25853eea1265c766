"""A result for a pull request."""

import re
from collections.abc import Callable, Iterable

from cputune.present import table
from cputune.records.summary import Summary


def _text(text: str) -> str:
    """Names stay text: no markup, no HTML, and no mention of a person or an issue."""
    plain = re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#]", "\\g<0>&#8203;", plain)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def summary_text(summary: Summary, worded: Callable[[str], str] = str) -> str:
    verdict, header, headings = summary.verdict, summary.header, table.headings(summary)[1:]
    answer = "passed" if verdict.passed else "failed" if verdict.failed else "could not tell"
    if verdict.passed and not verdict.output_checked:
        answer = "is fast enough, output not checked"
    headline, *others = verdict.lines()
    return "\n".join(
        [
            f"### cputune {header.question} {answer}: {_text(header.workload.name)}",
            "",
            _text(worded(headline)),
            "",
            *(f"- {_text(worded(line))}" for line in others),
            "",
            _line(headings),
            "|" + "---|" * len(headings),
            *(_line(table.cells(summary, row, worded)[1:]) for row in summary.rows),
            "",
            f"Measured on {_text(str(header.machine))}.",
        ]
    )
