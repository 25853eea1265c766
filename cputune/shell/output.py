"""A sweep's result in a terminal, and its exports."""

import json
import math
import shlex
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table

from cputune import disk
from cputune.api.result import Result
from cputune.errors import CputuneError, InputError
from cputune.export import formats
from cputune.present import table
from cputune.present.errors import error_text
from cputune.records.terms import EXPORT_FILES, PLAIN, Terms
from cputune.widgets import history

SHOWN_ROWS = 40
_MORE = "--json shows them all"
# These exports describe the sweep, and carry no settings.
_DESCRIPTIONS = ("html", "code")
_VERDICT_FIELDS = (
    *("outcome", "improved", "speedup", "low", "high", "pairs", "tried", "total", "rivals"),
    *("budget_needed", "env_file_failed", "output_checked", "baseline_breaks", "leader"),
)

Exports = Sequence[tuple[str, Path]]
"""Each has a format's name and a path."""


def check_targets(exports: Exports, save: Path | None, overwrite: bool) -> None:
    """Find out now, not after the sweep, that an export cannot be written."""
    targets = [formats.check_target(name, path, overwrite) for name, path in exports]
    if save:
        targets.append(disk.writable(save))
    for target in targets:
        if targets.count(target) > 1:
            raise InputError(f"two outputs name {target}; give each its own file.")


def exported(
    result: Result,
    name: str,
    path: Path,
    row: int | None,
    overwrite: bool,
    options: Mapping[str, object],
) -> str:
    """Write one export, and say what was done."""
    if written := formats.write(name, result.stored_summary, path, row, overwrite, **options):
        if formats.find(name).of_row and row is None and not result.stored_summary.winner:
            return f"wrote {written} with your current settings, as the sweep has no winner"
        return f"wrote {written}"
    return f"cputune: {formats.left_alone(path)}"


def export_all(result: Result, exports: Exports, overwrite: bool) -> tuple[list[str], bool]:
    """What was done, and whether any failed. A failure does not stop the others."""
    if result.verdict.outcome == "unconfirmed":
        return [
            f"cputune: the sweep was stopped, so {p} is not written." for _, p in exports
        ], False
    lines, failed = [], False
    for name, path in exports:
        try:
            lines.append(exported(result, name, path, None, overwrite, {}))
        except Exception as error:  # another package's format may raise anything
            lines.append(f"cputune: {path} is not written: {error_text(error)}")
            failed = True
    return lines, failed


@dataclass(frozen=True)
class ShellTerms(Terms):
    """Exporting and going on both need a result file, or else another sweep."""

    saved: Path | None
    exported: Exports = ()
    """What the command itself has exported."""

    def export(self, name: str, row: int | None) -> str:
        if row is None and self.exported:
            return f"use {' and '.join(str(path) for _, path in self.exported)}"
        if not self.saved:
            return f"to export it, add `--export {name}={EXPORT_FILES[name]}` to the same command"
        words = ["cputune", "export", str(self.saved), name, EXPORT_FILES[name]]
        chosen = "" if row is None else f" --row {row}"
        return f"export it with `{shlex.join(words)}{chosen}`"

    def go_on(self, more_s: float | None, total_s: float | None) -> str:
        if not self.saved:
            return super().go_on(more_s, total_s)
        budget = f" --budget {math.ceil(more_s)}" if more_s else ""
        return f"repeat the command with `--save {shlex.quote(str(self.saved))}{budget}`"


def way_on(result: Result, save: Path | None, exported: Exports = ()) -> Terms:
    """Saves a sweep that has only an unconfirmed leader, so that its work is not lost."""
    if not save and result.verdict.leader is not None:
        with suppress(OSError, CputuneError):
            name = result.run.header.workload.name
            save = result.save(history.new_file(Path(history.DEFAULT_FOLDER), name))
    if not save and result.verdict.leader is not None:
        return PLAIN
    return ShellTerms(save, [(name, path) for name, path in exported if name not in _DESCRIPTIONS])


def print_table(result: Result, worded: Callable[[str], str], terms: Terms = PLAIN) -> None:
    """`worded` puts cputune's advice in the shell's terms."""
    console, summary = Console(markup=False, highlight=False, emoji=False), result.summary
    if not console.is_terminal:
        print(table.text(summary, SHOWN_ROWS, _MORE, worded, terms), flush=True)
        return
    grid = Table(*table.headings(summary), box=None, header_style="bold")
    for column in grid.columns[2:5]:
        column.no_wrap = True
    rows = table.leading_rows(summary, SHOWN_ROWS)
    for row in rows:
        style = "bold green" if row is summary.winner else "" if row.confirmed else "dim"
        grid.add_row(*table.cells(summary, row, worded), style=style)
    console.print(f"{summary.header.workload.name} on {result.machine}\n")
    console.print(grid)
    console.print(*map(worded, table.left_out(summary, rows, _MORE)), "", sep="\n")
    headline, *remarks, step = summary.verdict.lines(terms)
    console.print(worded(headline), style="bold", soft_wrap=True)
    for line in (*remarks, *table.baseline_remarks(summary), step):
        console.print(worded(line), soft_wrap=True)


def print_json(result: Result, worded: Callable[[str], str], terms: Terms = PLAIN) -> None:
    summary = result.stored_summary
    verdict = {name: getattr(summary.verdict, name) for name in _VERDICT_FIELDS}
    verdict = {name: None if value == math.inf else value for name, value in verdict.items()}
    if summary.header.question != "sweep":
        verdict |= {"passed": summary.verdict.passed, "failed": summary.verdict.failed}
    rows = [
        {"configuration": row.configuration, **table.columns(row), "reason": worded(row.reason)}
        for row in summary.rows
    ]
    lines = [worded(line) for line in summary.verdict.lines(terms)]
    shown = {
        "workload": summary.header.workload.name,
        "machine": str(result.machine),
        "objective": summary.header.objective,
        "verdict": verdict | {"headline": lines[0], "text": "\n".join(lines)},
        "best": result.best,
        "rows": rows,
    }
    print(json.dumps(shown, indent=1), flush=True)
