"""ct.check: does the file that is shipped still deliver?"""

import re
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
from cputune.envfile.shipped import shipped_variables
from cputune.errors import BaselineError
from cputune.hardware.detect import machine
from cputune.records.header import Objective
from cputune.workloads.base import Workload
from cputune.workloads.pair import VERSION
from cputune.workloads.shipped import Shipped, Snippet

_OBJECTIVE = re.compile(rb"^#.*\(objective:[\s#]*(latency|p99|throughput|cpu)\)", re.MULTILINE)
_PROCESSES = re.compile(rb"^#: Assumes (\d{1,4}) processes side by side(, on CPUs)?", re.MULTILINE)
_NEEDS_PARAMS = b"your own parameters ("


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
    variables, tuned = (
        (snippet.at_launch, set(snippet.tuned)) if snippet else shipped_variables(source, file)
    )
    stated: Any = found[1].decode() if (found := _OBJECTIVE.search(source)) else "latency"
    inner = checked_workload(workload).for_objective(objective or stated)
    shipped = Shipped(inner, path.name, variables, snippet)
    shipped.code = f"{path.name!r}, {inner.code}"
    axes: dict[str, object] = {VERSION.name: "new"}
    measured = snippet.measured if snippet else {}
    if snippet and snippet.processes > 1:
        axes |= {"instances": snippet.processes, "affinity": "none"}  # each pins itself
    elif not snippet and (layout := _PROCESSES.search(source)):
        axes |= {"instances": int(layout[1]), "affinity": None if layout[2] else "none"}
    if quality is None and measured.get("quality"):
        quality = parsed_floor(str(measured["quality"]))
    request = check_request(
        shipped,
        machine(),
        axes,
        question="check",
        params={name: [value] for name, value in snippet.params.items()} if snippet else None,
        items=measured.get("items"),
        objective=objective or stated,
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
    untuned = {n: v for n, v in request.baseline.environment.items() if n not in tuned}
    request = replace(request, baseline=replace(request.baseline, environment=untuned))
    try:
        return run_session(Session(request, None, False, (stop or Event()).is_set), progress)
    except BaselineError as error:
        if not snippet and _NEEDS_PARAMS in source:
            error.add_note("An env file carries no params. Fill them in, or check the snippet.")
        raise
