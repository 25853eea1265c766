"""`cputune tune`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any, cast

import typer

import cputune as ct
from cputune.settings.axis import Axis
from cputune.settings.typed import literal, variable_values
from cputune.shell import options as o
from cputune.shell import terms
from cputune.shell.cell import Cell
from cputune.shell.guard import INTERRUPTED

_AXIS_PREFIX = "axis_"
_EXAMPLES = {"count": "1,2", "affinity": "none,cores,0-3"}


def tune(
    context: typer.Context,
    workload: Annotated[list[str], typer.Argument(metavar="WORKLOAD | -- COMMAND...")],
    axis: Annotated[o.Values, o.option("NAME=A,B sweeps any axis of the workload.")] = None,
    env: Annotated[o.Values, o.option("NAME=A,B sweeps any variable.")] = None,
    param: Annotated[
        o.Values, o.option("NAME=A,B sweeps a keyword, or {NAME} in a command.")
    ] = None,
    auto: Annotated[bool, o.option("Also try cputune's own choice.", "--auto")] = False,
    objective: o.Objective = None,
    items: Annotated[str | None, o.option("Items in one call, or the --param that says.")] = None,
    limit: Annotated[o.Values, o.option("Such as p99=150ms or memory=2GB.")] = None,
    quality: o.Quality = None,
    baseline: Annotated[Path | None, o.option("An env file with today's settings.")] = None,
    *,
    measuring: dict[str, Any],
    extras: dict[str, Any],
    service: Annotated[bool, o.option("The command starts a server.", "--service")] = False,
    p99: Annotated[str | None, o.option("Services: the limit, such as 150ms.")] = None,
    path: Annotated[str | None, o.option("Services: the path that gets the requests.")] = None,
    request: Annotated[o.Values, o.option("Services: a JSON payload, or @FILE.")] = None,
    data: Annotated[o.Values, o.option("Services: a raw body, or @FILE.")] = None,
    header: Annotated[o.Values, o.option('Services: "Name: value".')] = None,
    method: Annotated[str | None, o.option("Services: by default GET, or POST.")] = None,
    ready: Annotated[str | None, o.option("Services: a path that shows it is ready.")] = None,
    model: Annotated[Path | None, o.option("Services: a saved sweep of its model.")] = None,
    current_workers: Annotated[int | None, o.option("Services: the baseline's count.")] = None,
    export: Annotated[o.Values, o.option("NAME=PATH writes the winner in that format.")] = None,
    env_file: Annotated[Path | None, o.option("The same as --export env=PATH.")] = None,
    python: Annotated[Path | None, o.option("The same as --export python=PATH.")] = None,
    save: Annotated[Path | None, o.option("Write measurements here; run again to resume.")] = None,
    overwrite: o.Overwrite = False,
    as_json: o.AsJson = False,
    by_axis: dict[str, o.Values],
) -> None:
    """Sweep a workload: gemm:MxNxK, fc:BATCHxINxOUT, rnn:BATCHxHIDDENxSTEPS, model.onnx,
    file.py:function, another package's KIND or KIND:TEXT, or a command after --.
    """
    from cputune.present.progress import display
    from cputune.shell import arguments, output
    from cputune.shell.service import service as served_workload

    variables: dict[str, list[str]] = {}
    for name, values in arguments.assignments("--env", env or []):
        variables.setdefault(name, []).extend(variable_values(name, values))
    cell: Cell | None = context.obj
    is_command = not cell and arguments.after_dashes(workload)
    served: dict[str, Any] = {"p99": p99, "path": path, "request": request, "data": data}
    served |= {"header": header, "method": method, "ready": ready, "model": model}
    params = arguments.params(param or [], is_command)
    if cell:
        subject = cell.workload(workload, {**extras, **served, "service": service}, params)
    elif service and is_command:
        arguments.only("a service", {name: value for name, value in extras.items() if value})
        subject = served_workload(workload, workers=current_workers, **served)
    elif service:
        raise ct.InputError("--service needs the command that starts the server; put it after --.")
    else:
        served["current-workers"] = current_workers
        subject = arguments.workload(workload, is_command, **extras, **served)
    typed = [
        (name.removeprefix(_AXIS_PREFIX), text)
        for name in context.params  # It has the order in which they were typed.
        for text in by_axis.get(name) or ()
    ]
    axes: Any = arguments.axes(subject, typed + arguments.assignments("--axis", axis or []))
    exports = [(name, path) for name, path in (("env", env_file), ("python", python)) if path]
    exports += [(name, Path(to)) for name, to in arguments.assignments("--export", export or [])]
    output.check_targets(exports, save, overwrite)
    with display(log_stages=True) as progress:
        result = ct.sweep(
            subject,
            objective=cast(Any, objective),  # the sweep checks it
            params=params,
            auto=auto,
            items=None if items is None else literal(items),
            limits=dict(arguments.assignments("--limit", limit or [])),
            quality=o.quality(quality),
            baseline=baseline,
            save=save,
            overwrite=overwrite,
            progress=progress,
            env=variables,
            **measuring,
            **axes,
        )
    # Files come first, as a closed pipe ends the printing.
    lines, failed = output.export_all(result, exports, overwrite)
    advised = {terms.flag(name) for name in context.params if name not in result.summary.axes}
    print_result = output.print_json if as_json else output.print_table
    if cell:
        cell.outcome = result
    if as_json or not cell:
        way_on = output.way_on(result, save, () if failed else exports)
        print_result(result, lambda text: terms.translated(text, advised), way_on)
    for line in lines:
        print(terms.translated(line, advised), file=sys.stderr)
    if result.verdict.outcome == "unconfirmed":
        raise typer.Exit(INTERRUPTED)
    raise typer.Exit(2 if failed else 0)


def declared_axes(words: Sequence[str]) -> list[Axis]:
    """Every kind's axes. A kind that fails to load matters only if `words` name it."""
    from cputune.workloads import kinds

    named = {word.partition(":")[0] for word in takewhile(lambda word: word != "--", words)}
    found: dict[str, Axis] = {}
    for kind in sorted(kinds.kinds(), key=lambda kind: kind not in named):
        try:
            axes = kinds.workload_class(kind).axes
        except ct.CputuneError:
            if kind in named:
                raise
            continue
        found |= {axis.name: axis for axis in axes if axis.name not in found}
    return list(found.values())


def with_axes(axes: Sequence[Axis]) -> Callable[..., None]:
    """`tune` with an option for each axis. One named like another option is left to --axis."""
    shared = partial(o.with_groups, tune, measuring=o.MEASURING, extras=o.OF_WORKLOADS)
    taken = {*inspect.signature(shared(by_axis=[])).parameters, "json", "help"}
    by_axis = []
    for axis in axes:
        if axis.name not in taken:
            values = ",".join(map(str, axis.values)) or _EXAMPLES.get(axis.kind)
            option = typer.Option(terms.flag(axis.name), help=axis.help, metavar=values)
            by_axis.append(o.parameter(_AXIS_PREFIX + axis.name, o.Values, option))
    return shared(by_axis=by_axis)
