"""ct.sweep."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, overload

from cputune.analysis.quality import Quality
from cputune.api.compare import Comparison, named
from cputune.api.result import Result
from cputune.api.update import Update
from cputune.disk import AnyPath, replaceable
from cputune.engine.request import Params, check_request, checked_number
from cputune.engine.session import Session
from cputune.envfile.baseline import BaselineArgument
from cputune.errors import CputuneError, InputError
from cputune.hardware.detect import machine
from cputune.present.progress import display
from cputune.records import file
from cputune.records.header import Objective
from cputune.workloads.base import Workload


def _save_paths(save: AnyPath | None, count: int, overwrite: bool) -> list[Path | None]:
    """One file, or with a `count` of workloads in a list, one numbered file each."""
    if save is None:
        return [None] * (count or 1)
    path = Path(save)
    if not path.name:
        raise InputError(f"save={save!r} names no file; give a name such as run.jsonl.")
    names = [path.with_stem(f"{path.stem}-{n + 1}") for n in range(count)] if count else [path]
    return [replaceable(name, file.untouched, overwrite) for name in names]


@overload
def sweep(
    workload: Workload,
    *,
    params: Params | None = None,
    auto: bool = False,
    objective: Objective | None = None,
    items: float | str | None = None,
    limits: Mapping[str, float | str] | None = None,
    quality: Quality | None = None,
    baseline: BaselineArgument = None,
    budget: float | None = None,
    save: AnyPath | None = None,
    overwrite: bool = False,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[Update], None] | None = None,
    stop: Event | None = None,
    **axes: object,
) -> Result: ...
@overload
def sweep(workload: Sequence[Workload], **options: Any) -> Comparison: ...
def sweep(
    workload: Workload | Sequence[Workload],
    *,
    params: Params | None = None,
    auto: bool = False,
    objective: Objective | None = None,
    items: float | str | None = None,
    limits: Mapping[str, float | str] | None = None,
    quality: Quality | None = None,
    baseline: BaselineArgument = None,
    budget: float | None = None,
    save: AnyPath | None = None,
    overwrite: bool = False,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[Update], None] | None = None,
    stop: Event | None = None,
    **axes: object,
) -> Result | Comparison:
    """Race configurations of a workload, and confirm the best against the baseline.

    Name axes as keywords, such as `threads=[1, 2]` or `env={"NAME": ["a", "b"]}`; with none,
    it sweeps what suits the workload and the machine. A list of workloads shares the budget
    and gives a Comparison, whose `failures` names any that could not be swept. Ctrl-C
    returns what was measured so far.

    params:    values for your own keywords, or for `{name}` in a command; each is an axis.
    auto:      also try cputune's own choice of settings, beside the axes that are named.
    objective: "latency" (the default), "p99", "throughput" or "cpu".
    items:     items in one call, or the parameter that says; costs are then per item.
    limits:    such as {"p99": 0.15, "memory": "2GB"}; a row that breaks one cannot win.
    quality:   a floor such as ct.cosine(0.999), which lets a model try lower precisions.
    baseline:  an env file or a dict of tuning variables, in place of the inherited ones.
    budget:    seconds at most, start-up included: 120, or 300 for a service.
    save:      a result file, written as measurements arrive; the same sweep resumes it.
    overwrite: start afresh, whatever `save` holds.
    timeout:   seconds that set-up or one call may take; by default it follows the baseline's.
    gap:       idle seconds between calls.
    tolerance: the relative error allowed in the output; by default it follows the dtype.
    seed:      fixes the order of slices and of the search.
    progress:  called with an Update between slices, in place of the line of progress.
    stop:      set it from another thread to end the sweep.
    """
    several = list(workload) if isinstance(workload, list | tuple) else None
    if several == []:
        raise InputError("the list of workloads is empty; give at least one.")
    here = machine()
    requests = [
        check_request(
            each,
            here,
            axes,
            params=params,
            auto=auto,
            objective=objective,
            items=items,
            limits=limits,
            quality=quality,
            baseline=baseline,
            budget=budget,
            timeout=timeout,
            gap=gap,
            tolerance=tolerance,
            seed=seed,
        )
        for each in several or [workload]
    ]
    paths = _save_paths(save, len(several or ()), overwrite)
    results: list[Result] = []
    failures: dict[str, CputuneError] = {}
    left_s = requests[0].budget_s

    def stopped() -> bool:
        interrupted = bool(results) and results[-1].verdict.outcome == "unconfirmed"
        return interrupted or bool(stop and stop.is_set())

    for number, (request, path) in enumerate(zip(requests, paths, strict=True)):
        share = replace(request, budget_s=max(left_s, 1e-3) / (len(requests) - number))
        session = Session(share, path, overwrite, stopped)
        try:
            results.append(run_session(session, progress))
        except CputuneError as error:
            name = request.workload.name
            failures[f"{name} ({number + 1})" if name in failures else name] = error
            if len(failures) == len(requests):
                raise
        left_s -= session.spent_s
    return named(results, failures) if several else results[0]


def run_session(session: Session, progress: Callable[[Update], None] | None) -> Result:
    """Tell `progress` how it goes or, without one, show a line."""

    def so_far() -> Result | None:
        return Result(session.run.snapshot()) if session.run else None

    def resume(
        budget: float | None, progress: Callable[[Update], None] | None, stop: Event | None
    ) -> Result:
        budget_s = None if budget is None else checked_number("budget", budget)
        return run_session(session.continued(run, budget_s, (stop or Event()).is_set), progress)

    if progress:
        run = session.sweep(lambda at: progress(Update(at.stage, at.message, at.fraction, so_far)))
    else:
        with display() as show:
            run = session.sweep(show)
    return Result(run, resume)
