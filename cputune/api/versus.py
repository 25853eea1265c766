"""ct.versus: is a rewrite, or an upgrade, faster and still right?"""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Event

from cputune.api.result import Result
from cputune.api.sweep import run_session
from cputune.api.update import Update
from cputune.disk import AnyPath
from cputune.engine.request import check_request, checked_workload
from cputune.engine.session import Session
from cputune.errors import InputError
from cputune.hardware.detect import machine
from cputune.records.header import Objective
from cputune.workloads.base import Workload
from cputune.workloads.pairs.pair import VERSION, Pair, Side, WorkerHost

_IS_RECENT = "import sys; sys.exit(sys.version_info < (3, 11))"


def _host(python: AnyPath) -> WorkerHost:
    """`python` is an interpreter, or the folder of an environment."""
    given = os.path.expanduser(python)
    found = shutil.which(os.path.join(given, "bin", "python")) or shutil.which(given)
    if not found:
        raise InputError(f"{python} is not a Python interpreter or environment; give its path.")
    if subprocess.run([found, "-c", _IS_RECENT], capture_output=True, check=False).returncode:
        raise InputError(f"{python} is not Python 3.11 or later, which a worker needs.")
    path = Path(found).absolute()  # not resolved: an environment's interpreter is a link
    return WorkerHost(str(path), {"PATH": f"{path.parent}{os.pathsep}{os.environ.get('PATH', '')}"})


def versus(
    old: Workload,
    new: Workload | None = None,
    *,
    python: Sequence[AnyPath] | None = None,
    objective: Objective = "latency",
    at_least: float | None = None,
    budget: float | None = None,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
    progress: Callable[[Update], None] | None = None,
    stop: Event | None = None,
) -> Result:
    """Time two workloads in pairs of fresh processes, and compare their outputs.

    The verdict's outcome is "faster", "slower", "same" (within 5%) or "wrong", and
    `result.passed` is true unless `new` is slower or wrong, or that could not be told.

    python:   two Python environments, for `old` and for `new`, which may then be left out.
    at_least: the speedup that `new` must reach to pass.
    The other options are those of `sweep`.
    """
    if python is not None and (isinstance(python, str | os.PathLike) or len(python) != 2):
        raise InputError("python= takes two environments; write python=(old_env, new_env).")
    if new is None and python is None:
        raise InputError("there is nothing to compare with; give a second workload, or python=.")
    first = checked_workload(old).for_objective(objective)
    second = first if new is None else checked_workload(new).for_objective(objective)
    if first.warms_up != second.warms_up:
        raise InputError(
            "a command is timed with its start-up and a call is not; compare two of one kind."
        )
    hosts = [_host(each) for each in python] if python else [None, None]
    name = f"{second.name} against {first.name}"
    if second.name == first.name:
        name = f"{first.name}, new against old"
    if python:
        name = f"{second.name} in {Path(python[1]).name} against {Path(python[0]).name}"
    pair = Pair(Side.of(first, hosts[0]), Side.of(second, hosts[1]), first, name)
    pair.code = f"{first.code}, {second.code}"
    request = check_request(
        pair,
        machine(),
        {VERSION.name: "new"},
        question="versus",
        objective=objective,
        at_least=at_least,
        budget=budget,
        timeout=timeout,
        gap=gap,
        tolerance=tolerance,
        seed=seed,
    )
    return run_session(Session(request, None, False, (stop or Event()).is_set), progress)
