"""`cputune profile`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

import cputune as ct
from cputune.shell import options as o
from cputune.shell import terms
from cputune.shell.cell import Cell


def profile(
    context: typer.Context,
    workload: Annotated[list[str], typer.Argument(metavar="WORKLOAD | -- COMMAND...")],
    budget: Annotated[float | None, o.option("Seconds to watch for; by default 10.")] = None,
    baseline: Annotated[Path | None, o.option("An env file with today's settings.")] = None,
    as_json: o.AsJson = False,
    *,
    extras: dict[str, Any],
) -> None:
    """Show where a workload's time goes: file.py:function, model.onnx, or a command after --."""
    import msgspec

    from cputune.shell import arguments

    cell: Cell | None = context.obj
    if cell:
        subject = cell.workload(workload, extras, ())
    else:
        subject = arguments.workload(workload, arguments.after_dashes(workload), **extras)
    found = ct.profile(subject, budget=budget, baseline=baseline)
    if cell:
        cell.outcome = found
    if as_json:
        fields = {"workload": found.name, "shares": found.shares, "findings": found.findings}
        typer.echo(json.dumps(msgspec.to_builtins(fields | {"record": found.record}), indent=1))
    elif not cell:
        typer.echo(terms.translated(repr(found), {"--budget"}))
