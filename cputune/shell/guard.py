"""`cputune versus` and `cputune check`, whose exit statuses a CI job can act on."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn, cast

import typer

import cputune as ct
from cputune.shell import options as o
from cputune.shell import terms

if TYPE_CHECKING:
    from cputune.api.result import Result

PASSED, FAILED, COULD_NOT_TELL, INTERRUPTED = 0, 1, 3, 130

AtLeast = Annotated[float | None, o.option("Fail under this speedup.")]
Markdown = Annotated[bool, o.option("Print Markdown, for a pull request.", "--markdown")]


def _one_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise ct.InputError("--json and --markdown both print the result; choose one.")


def _finish(context: typer.Context, result: "Result", as_json: bool, markdown: bool) -> NoReturn:
    from cputune.present.markdown import summary_text
    from cputune.shell import output

    worded = partial(terms.translated, options={terms.flag(name) for name in context.params})
    if markdown:
        print(summary_text(result.stored_summary, worded), flush=True)
    else:
        (output.print_json if as_json else output.print_table)(result, worded)
    verdict = result.verdict
    if verdict.outcome == "unconfirmed":
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(PASSED if verdict.passed else FAILED if verdict.failed else COULD_NOT_TELL)


def versus(
    context: typer.Context,
    old: Annotated[str, typer.Argument(help="file.py:function, model.onnx or a quoted command.")],
    new: Annotated[str, typer.Argument(help="The same kind of thing.")],
    run: Annotated[
        str | None, o.option("One workload; OLD and NEW are then two Python environments.")
    ] = None,
    at_least: AtLeast = None,
    objective: o.Objective = None,
    *,
    measuring: dict[str, Any],
    extras: dict[str, Any],
    as_json: o.AsJson = False,
    markdown: Markdown = False,
) -> None:
    """Say whether NEW is faster than OLD, slower, the same within 5%, or wrong.

    The exit status is 0 if it passes, 1 if it is slower, wrong or under --at-least, 2 for bad
    input and 3 if the budget could not tell.
    """
    from cputune.present.progress import display
    from cputune.shell.arguments import one_word_workload

    _one_format(as_json, markdown)
    subjects = [
        one_word_workload(text, imported=False, **extras) for text in ([run] if run else [old, new])
    ]
    with display(log_stages=True) as progress:
        result = ct.versus(
            *subjects,
            python=(old, new) if run else None,
            objective=cast(Any, objective or "latency"),
            at_least=at_least,
            progress=progress,
            **measuring,
        )
    _finish(context, result, as_json, markdown)


def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="An env file, or a snippet from --python.")],
    workload: Annotated[list[str], typer.Argument(metavar="WORKLOAD | -- COMMAND...")],
    at_least: AtLeast = None,
    objective: o.Objective = None,
    quality: o.Quality = None,
    *,
    measuring: dict[str, Any],
    extras: dict[str, Any],
    as_json: o.AsJson = False,
    markdown: Markdown = False,
) -> None:
    """Measure FILE, as it is shipped, against no tuning.

    The exit status is 0 if it passes, 1 if it is slower, wrong or under --at-least, 2 for bad
    input and 3 if the budget could not tell.
    """
    from cputune.present.progress import display
    from cputune.shell import arguments

    _one_format(as_json, markdown)
    if len(workload) > 1 or arguments.after_dashes(workload):
        subject = arguments.workload(workload, arguments.after_dashes(workload), **extras)
    else:
        subject = arguments.one_word_workload(workload[0], imported=True, **extras)
    with display(log_stages=True) as progress:
        result = ct.check(
            file,
            subject,
            at_least=at_least,
            objective=cast(Any, objective),
            quality=o.quality(quality),
            progress=progress,
            **measuring,
        )
    _finish(context, result, as_json, markdown)
