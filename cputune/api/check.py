"""ct.check: does the file that is shipped still deliver?"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from cputune import disk
from cputune.analysis.quality import Quality, parsed_floor
from cputune.api.result import Result
from cputune.api.sweep import run_session
from cputune.api.update import Update
from cputune.disk import AnyPath
from cputune.engine.request import check_request, checked_workload
from cputune.engine.session import Session
from cputune.envfile.parse import MAX_ENV_BYTES
from cputune.envfile.shipped import TunedFor, read_shipped
from cputune.errors import BaselineError
from cputune.hardware.detect import machine
from cputune.records.header import Objective
from cputune.workloads.base import Workload
from cputune.workloads.pairs.pair import VERSION
from cputune.workloads.pairs.shipped import Shipped, Snippet


def check(
    file: AnyPath,
    workload: Workload,
    *,
    at_least: float | None = None,
    objective: Objective | None = None,
    quality: Quality | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[Update], None] | None = None,
    stop: Event | None = None,
) -> Result:
    """Measure an env file or a snippet (a .py file), as it is, against no tuning.

    `result.passed` is true unless it is slower or wrong, falls short of the speedup
    `at_least`, or that could not be told. `objective` and `quality` are by default those
    that the file was tuned for. The other options are those of `sweep`.
    """
    source, path = disk.read_bytes(file, MAX_ENV_BYTES), Path(file).expanduser()
    snippet = Snippet.read(path, source) if path.suffix == ".py" else None
    measured = snippet.measured if snippet else {}
    if snippet:  # Each process of a snippet pins itself.
        stated = measured.get("objective") or TunedFor.in_comments(source).objective
        tuned_for = TunedFor(stated, snippet.processes)
        variables, tuning = snippet.at_launch, set(snippet.tuned)
    else:
        variables, tuning, tuned_for = read_shipped(source, file)
    judged_on: Any = objective or tuned_for.objective or "latency"
    inner = checked_workload(workload).for_objective(judged_on)
    shipped = Shipped(inner, path.name, variables, tuning, snippet)
    shipped.code = f"{path.name!r}, {inner.code}"
    axes: dict[str, object] = {VERSION.name: "new"}
    if tuned_for.processes > 1:
        axes |= {"instances": tuned_for.processes, "affinity": None if tuned_for.pinned else "none"}
    if quality is None and measured.get("quality"):
        quality = parsed_floor(str(measured["quality"]))
    request = check_request(
        shipped,
        machine(),
        axes,
        question="check",
        params={name: [value] for name, value in snippet.params.items()} if snippet else None,
        items=measured.get("items"),
        objective=judged_on,
        baseline={},
        at_least=at_least,
        quality=quality,
        budget=budget,
        timeout=timeout,
        gap=gap,
        tolerance=tolerance,
        seed=seed,
    )
    # A variable that a sweep chose is tuning too, even where this process has inherited it.
    untuned = {n: v for n, v in request.baseline.environment.items() if n not in tuning}
    request = replace(request, baseline=replace(request.baseline, environment=untuned))
    try:
        result = run_session(Session(request, None, False, (stop or Event()).is_set), progress)
    except BaselineError as error:
        if not snippet:
            error.add_note(
                "An env file carries no params. If the workload needs some, check the snippet."
            )
        raise
    if result.verdict.outcome == "slower" and not (objective or tuned_for.objective):
        warnings.warn(
            f"cputune: {path.name} does not say what it was tuned for, so it was judged on "
            "latency; if it serves another objective, pass objective=.",
            stacklevel=2,
        )
    return result
