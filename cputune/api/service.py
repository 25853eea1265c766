"""ct.service."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from cputune.api.result import Result, load
from cputune.disk import AnyPath
from cputune.errors import InputError
from cputune.export.choice import Choice
from cputune.export.snippet import python_files, python_module
from cputune.models.backends import BATCH
from cputune.records.header import BASELINE
from cputune.records.load import LIMIT
from cputune.records.summary import Row, Summary
from cputune.settings.axes import LAUNCH_AXES
from cputune.settings.axis import Value
from cputune.settings.launch import Launch
from cputune.settings.limits import amount
from cputune.workloads.command.programs import has_placeholder
from cputune.workloads.command.workload import command
from cputune.workloads.interfaces import Convertible
from cputune.workloads.kinds import saved_class
from cputune.workloads.service.endpoint import checked_endpoint
from cputune.workloads.service.model import (
    UNCHANGED,
    ModelRow,
    ServedModel,
    shortlist,
    takes_model_itself,
)
from cputune.workloads.service.workload import PORT, WORKER_COUNT, Service

# Beyond this a request's own timeout would outlast any budget.
MAX_LIMIT_S = 60.0


def _model_settings(row: Row) -> dict[str, Value]:
    """Its options, less those that the server's layout and its requests decide."""
    others = {*LAUNCH_AXES, BATCH.name}
    told = row.launches[0].options.items()
    return {axis: v for axis, v in told if v and axis in row.configuration.keys() - others}


def _model_row(summary: Summary, row: Row) -> ModelRow:
    """With the snippet that the row exports, less its variables and its mask."""
    settings, header = _model_settings(row), summary.header
    bare = replace(summary, header=replace(header, baseline_variables={}))
    choice = Choice(bare, replace(row, launches=(Launch(options=settings),)))
    snippet = python_module(choice)
    if not settings and takes_model_itself(header.workload):
        snippet += UNCHANGED
    facts, is_lossy = row.readback.facts if row.readback else {}, header.candidates[row.index].lossy
    return ModelRow(settings, facts, is_lossy, snippet, python_files(choice))


def _served(model: object) -> ServedModel:
    result = load(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(result, Result):
        raise InputError(
            f"model is a {type(model).__name__}; give the result of its sweep, or that file."
        )
    summary, header = result.stored_summary, result.stored_summary.header
    if not issubclass(saved_class(header.workload), Convertible):
        raise InputError(
            f"the sweep of {header.workload.name} had no model; give one of ct.torch_module, "
            "ct.onnx_model or a function that is passed a model."
        )
    fastest: dict[frozenset[object], Row] = {}
    baseline = summary.rows[BASELINE]
    for row in summary.ranked():
        if row.status != "ok" or row.same_as is not None:
            continue
        if not (settings := _model_settings(row)):  # The model as it is ranks by its best row.
            fastest.setdefault(frozenset(), baseline)
        elif header.candidates[row.index].changes_model:
            fastest.setdefault(frozenset(settings.items()), row)
    fastest.setdefault(frozenset(), baseline)
    rows = list(fastest.values())
    # The best exact rows are kept too, for a sweep that has no floor by which to judge the others.
    exact = [row for row in rows if not header.candidates[row.index].lossy]
    kept = [each for part in (rows, exact) for each in shortlist([*map(_model_settings, part)])]
    served = (_model_row(summary, r) for r in rows if r is baseline or _model_settings(r) in kept)
    return ServedModel(header.workload, header.quality, tuple(served))


def service(
    argv: Sequence[str | os.PathLike[str]],
    *,
    p99: float | str,
    path: str = "/",
    json: object = None,
    data: bytes | str | Sequence[bytes | str] | None = None,
    headers: Mapping[str, str] | None = None,
    method: str | None = None,
    ready: str | None = None,
    workers: int | None = None,
    model: Result | AnyPath | None = None,
) -> Service:
    """Your own HTTP server. A sweep finds the highest rate at which its p99 limit holds.

    argv:    the command that starts it, with `{port}` where the port goes and `{workers}` where
             the worker count goes. Without `{workers}`, the count is set as WEB_CONCURRENCY.
    p99:     the limit, in seconds or as text such as "150ms".
    json:    a list of payloads, which requests take in turn; or one that is not a list.
    data:    raw bodies, in place of `json`.
    method:  by default POST if there is a body, and else GET.
    ready:   a path that answers GET with a status of 2xx once the server is ready.
    workers: how many you run today, which is the baseline; by default 1.
    model:   the result of a model's sweep, or its file. Its best rows are swept with the layouts.
             The server's code has `import tuned` and calls `tuned.tune(model)`.
    """
    words = command(argv).argv
    if not has_placeholder(words, PORT):
        raise InputError(
            "the command has no {port}; put it where the server takes its port, as in "
            "--bind 127.0.0.1:{port}. cputune chooses one for each start."
        )
    if (limit_s := amount(LIMIT, p99)) > MAX_LIMIT_S:
        raise InputError(
            f"p99={p99!r} is over {MAX_LIMIT_S:.0f} seconds; give seconds, such as 0.15, or text "
            'such as "150ms".'
        )
    count = None if workers is None else int(WORKER_COUNT.checked(workers))
    endpoint = checked_endpoint(method, path, headers, json, data, ready)
    return Service(words, endpoint, limit_s, count, None if model is None else _served(model))
