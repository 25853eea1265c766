"""The `cputune` command. Each subcommand imports what it needs, so that start-up stays quick."""

import codecs
import io
import json
import sys
import warnings
from pathlib import Path
from typing import Annotated

import typer

import cputune as ct
from cputune.present.errors import error_text
from cputune.shell import terms
from cputune.shell.guard import check, versus
from cputune.shell.lab import DEFAULT_FOLDER, copy_notebooks, start_jupyterlab
from cputune.shell.options import (
    MEASURING,
    OF_PROGRAMS,
    OF_WORKLOADS,
    AsJson,
    Overwrite,
    with_groups,
)
from cputune.shell.profile import profile
from cputune.shell.tune import declared_axes, with_axes

app = typer.Typer(
    help="Find, explain and export the fastest CPU settings for numerical Python code.",
    no_args_is_help=True,
    add_completion=False,
    # A traceback with locals could show the environment.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

app.command("profile")(with_groups(profile, extras=OF_WORKLOADS))
app.command("versus")(with_groups(versus, measuring=MEASURING, extras=OF_PROGRAMS))
app.command("check")(with_groups(check, measuring=MEASURING, extras=OF_WORKLOADS))

OTHER_PYTHON = (
    "cputune: it ran in {}. If your packages are in another Python, install cputune there and "
    "run it as python -m cputune."
)

Saved = Annotated[Path, typer.Argument(help="A saved result.")]


@app.command()
def lab(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = DEFAULT_FOLDER,
    copy_only: Annotated[bool, typer.Option("--copy-only", help="Do not start it.")] = False,
) -> None:
    """Copy the tuner and the lessons to DIR, and open them in JupyterLab."""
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
    result: Saved,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="By default, RESULT with .html.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a saved result as one self-contained page."""
    typer.echo(ct.load(result).to_html(output or result.with_suffix(".html"), overwrite=overwrite))


@app.command()
def export(
    result: Saved,
    name: Annotated[str, typer.Argument(help="A format, such as env, python or html.")],
    path: Annotated[Path | None, typer.Argument(help="By default, it is printed.")] = None,
    row: Annotated[int | None, typer.Option(help="This row, in place of the winner.")] = None,
    instance: Annotated[int | None, typer.Option(help="One of several processes.")] = None,
    option: Annotated[list[str] | None, typer.Option(help="NAME=TEXT, for the format.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Export a saved result's winner."""
    from cputune.export import formats
    from cputune.shell import arguments, output

    loaded = ct.load(result)
    options: dict[str, object] = dict(arguments.assignments("--option", option or []))
    if instance is not None:
        options["instance"] = instance
    if path is None:  # as bytes, since it is a file's content and may have a checksum
        text = formats.text(name, loaded.stored_summary, row, **options)
        typer.echo(text.encode(errors="replace"), nl=False)
    else:
        typer.echo(output.exported(loaded, name, path, row, overwrite, options), err=True)


@app.command()
def doctor(
    file: Annotated[Path | None, typer.Argument(help="By default, this environment.")] = None,
    cpus: Annotated[int | None, typer.Option(help="The CPUs of the machine it is for.")] = None,
) -> None:
    """Explain what is wrong with an env file, a Dockerfile, a Compose or Kubernetes file, a
    systemd unit, a job script or a gunicorn configuration. The exit status is 1 if anything is.
    """
    findings = ct.doctor(file, cpus=cpus)
    typer.echo(str(findings))
    raise typer.Exit(1 if findings else 0)


def _spelt_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].replace("µ", "u").replace("…", ".")
    return text.encode("ascii", "backslashreplace").decode(), error.end


def main() -> None:
    codecs.register_error("cputune", _spelt_out)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="cputune")
    warnings.formatwarning = lambda message, *_, **__: (
        f"cputune: {terms.translated(str(message).removeprefix('cputune: '), _options())}\n"
    )
    try:
        ct.require_posix()
        # Listing the axes imports every kind of workload, which only `tune` needs.
        axes = declared_axes(sys.argv[2:]) if sys.argv[1:2] == ["tune"] else []
        app.command("tune")(with_axes(axes))
        app(prog_name="cputune")
    except ct.CputuneError as error:
        message, newline, rest = error_text(error).partition("\n")  # the rest is not cputune's
        print(f"cputune: {terms.translated(message, _options())}{newline}{rest}", file=sys.stderr)
        if _is_about_an_import(error):
            print(OTHER_PYTHON.format(sys.executable), file=sys.stderr)
        sys.exit(2)


def _is_about_an_import(error: ct.CputuneError) -> bool:
    """A worker's exception arrives only as its traceback, which names its class."""
    names = (ImportError.__name__, ModuleNotFoundError.__name__)
    return isinstance(error.__cause__, ImportError) or any(name in str(error) for name in names)


def _options() -> set[str]:
    """Those of the subcommand that is running."""
    commands = typer.main.get_group(app).commands
    running = [commands[word] for word in sys.argv[1:2] if word in commands]
    return {option for command in running for each in command.params for option in each.opts}


if __name__ == "__main__":
    main()
