"""A sweep's progress and result in a terminal."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

from cputune.api.result import Result
from cputune.api.update import Update
from cputune.present import table

SHOWN_ROWS = 40


@contextmanager
def progress_bar() -> Iterator[Callable[[Update], None]]:
    """It draws on stderr, and only when called, so never during a slice."""
    console = Console(stderr=True)
    columns = (BarColumn(20), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    stages: set[str] = set()
    with Progress(*columns, console=console, auto_refresh=False, transient=True) as bar:
        task = bar.add_task("", total=1)

        def show(update: Update) -> None:
            bar.update(task, completed=update.fraction, description=update.message, refresh=True)
            if not console.is_terminal and update.stage not in {*stages, "done"}:
                console.print(update.message, markup=False, highlight=False, soft_wrap=True)
            stages.add(update.stage)

        yield show


def print_table(result: Result) -> None:
    console, summary = Console(markup=False, highlight=False, emoji=False), result.summary
    if not console.is_terminal:
        print(table.text(summary, SHOWN_ROWS))
        return
    grid = Table(*table.HEADINGS, box=None, header_style="bold")
    for column in grid.columns[2:5]:
        column.no_wrap = True
    rows = table.leading_rows(summary, SHOWN_ROWS)
    for row in rows:
        style = "bold green" if row is summary.winner else "" if row.confirmed else "dim"
        grid.add_row(*table.cells(row), style=style)
    console.print(f"{summary.header.workload.name} on {result.machine}\n")
    console.print(grid)
    if hidden := len(summary.rows) - len(rows):
        console.print(f"... and {hidden} more; --json shows them all")
    console.print("", *summary.remarks, sep="\n")
    console.print(str(result.verdict), style="bold", soft_wrap=True)


def as_json(result: Result) -> str:
    summary, verdict = result.summary, result.verdict
    figures = ("outcome", "improved", "speedup", "low", "high")
    return json.dumps(
        {
            "workload": summary.header.workload.name,
            "machine": str(result.machine),
            "objective": summary.header.objective,
            "verdict": {name: getattr(verdict, name) for name in figures} | {"text": str(verdict)},
            "best": result.best,
            "rows": [
                {"configuration": row.configuration, **table.columns(row)} for row in summary.rows
            ],
        },
        indent=1,
    )
