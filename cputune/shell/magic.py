"""`%%cputune`, which runs `cputune tune` or `cputune profile` on a notebook's cell."""

import argparse
import shlex
from typing import Any

import typer

import cputune as ct
from cputune.present.errors import error_text
from cputune.shell import terms
from cputune.shell.cell import Cell
from cputune.shell.options import OF_WORKLOADS, with_groups
from cputune.shell.profile import profile
from cputune.shell.tune import declared_axes, with_axes

HELP = """Sweep this cell in worker processes, with the notebook's variables.

%%cputune [--profile] [-v NAME] [the options of cputune tune]

The cell's last expression is its output, which every configuration must reproduce. The cell does
not run in the notebook, so it sets no variable there.

--profile           Only show where the time goes.
-v, --var NAME      Keep the Result, or the Profile, in this variable.
--param NAME=A,B    Sweep a variable of the notebook that the cell reads.
--help              List the other options, such as --threads 1,2 and --budget 60.
"""


def _own_options(line: str) -> tuple[argparse.Namespace, list[str]]:
    """The magic's own options, and the words that are left for the subcommand."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--profile", action="store_true")
    parser.add_argument("-v", "--var")
    try:
        own, rest = parser.parse_known_args(shlex.split(line, comments=True))
    except (argparse.ArgumentError, ValueError) as error:
        raise ct.InputError(f"{error}; see %%cputune?") from None
    if own.var is not None and not own.var.isidentifier():
        raise ct.InputError(f'--var "{own.var}" is not a name for a variable.')
    return own, rest


def _run(words: list[str], cell: Cell, *, only_looks: bool) -> None:
    app = typer.Typer(add_completion=False, rich_markup_mode=None)
    subcommand = with_groups(profile, extras=OF_WORKLOADS) if only_looks else None
    app.command(help=HELP)(subcommand or with_axes(declared_axes([])))
    command = typer.main.get_command(app)
    try:
        command.main([*words, "cell"], "%%cputune", standalone_mode=False, obj=cell)
    except ct.CputuneError as error:
        message, newline, rest = error_text(error).partition("\n")  # the rest is not cputune's
        options = {option for each in command.params for option in each.opts}
        raise ct.CputuneError(terms.translated(message, options) + newline + rest) from None
    except Exception as error:
        if not hasattr(error, "format_message"):  # Click's errors, wherever Typer keeps them
            raise
        raise ct.InputError(error.format_message()) from None


def register(shell: Any) -> None:
    from IPython.core.error import UsageError

    def cputune(line: str, source: str) -> object:
        cell = Cell(shell.transform_cell(source), shell.user_ns)
        try:
            own, words = _own_options(line)
            _run(words, cell, only_looks=own.profile)
        except ct.CputuneError as error:
            raise UsageError(str(error)) from None  # IPython shows this without a traceback.
        if own.var and cell.outcome is not None:
            shell.user_ns[own.var] = cell.outcome
        return cell.outcome

    cputune.__doc__ = HELP
    shell.register_magic_function(cputune, magic_kind="cell")
