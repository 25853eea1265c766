"""The `cputune` command. Each subcommand imports what it needs, so that start-up stays quick."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

import cputune as ct
from cputune.shell.tune import tune

app = typer.Typer(
    help="Find, explain and export the fastest CPU settings for numerical Python code.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals could show the environment.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(tune)

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def lab(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("cputune-notebooks"),
    copy_only: Annotated[bool, typer.Option("--copy-only", help="Do not start it.")] = False,
) -> None:
    """Copy the tuner and the lessons to DIR, and open them in JupyterLab."""
    from cputune.shell.lab import copy_notebooks, start_jupyterlab

    for line in copy_notebooks(folder):
        typer.echo(line)
    if not copy_only:
        start_jupyterlab(folder)


@app.command()
def machine(
    root: Annotated[Path | None, typer.Option(help="A copy of /sys and /proc to read.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show this machine's CPUs, limits and placements."""
    import msgspec

    from cputune.hardware.placement import MODES

    found = ct.machine(root)
    orders = {mode: found.order(mode) for mode in MODES if found.can_pin}
    if as_json:
        counts = ("cpus", "cores", "sockets", "numa_nodes", "l3_domains", "performance_cpus")
        fields = {name: getattr(found, name) for name in counts} | msgspec.to_builtins(found)
        typer.echo(json.dumps({**fields, "placements": orders}))
        return
    typer.echo(repr(found))
    for mode, order in orders.items():
        typer.echo(f"{mode:<14}{' '.join(map(str, order))}")


@app.command()
def report(
    result: Annotated[Path, typer.Argument(help="A saved result.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, RESULT with .html.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace any file.")] = False,
) -> None:
    """Write a saved result as one self-contained page."""
    typer.echo(ct.load(result).to_html(output or result.with_suffix(".html"), overwrite=overwrite))


@app.command()
def doctor(
    file: Annotated[Path | None, typer.Argument(help="By default, this environment.")] = None,
) -> None:
    """Explain what is wrong with an env file. The exit status is 1 if anything is."""
    findings = ct.doctor(file)
    typer.echo(str(findings))
    raise typer.Exit(1 if findings else 0)


def main() -> None:
    try:
        if sys.platform == "win32":
            ct.machine()  # says to use WSL, before a POSIX-only import fails
        app()
    except ct.CputuneError as error:
        typer.echo(f"cputune: {error}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
