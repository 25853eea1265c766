"""The arguments of a sweep, checked before any worker starts."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import Any, get_args

from cputune.disk import AnyPath, read_bytes
from cputune.envfile import parse as envfile
from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.header import Objective
from cputune.settings import syntax
from cputune.settings.space import Grid, named_grid
from cputune.settings.variables import TUNING_VARIABLES
from cputune.workloads.base import Workload

DEFAULT_BUDGET_S = 120.0

Baseline = AnyPath | Mapping[str, object] | None


@dataclass(frozen=True, slots=True)
class Request:
    workload: Workload
    machine: Machine
    grid: Grid
    """Empty if no axis was named."""
    objective: Objective
    budget_s: float
    timeout_s: float | None
    gap_s: float
    tolerance: float | None
    seed: int
    environment: dict[str, str]
    """The baseline worker's whole environment. It may hold secrets, and is never stored."""
    baseline_variables: dict[str, str]
    baseline_source: str
    arguments: dict[str, Any]


def _number(name: str, value: object, *, zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if 0 < number < math.inf or (zero and number == 0):
        return number
    raise InputError(
        f"{name}={value!r} is not valid; use a number {'from' if zero else 'above'} 0."
    )


def _file_variables(path: AnyPath, wanted: frozenset[str]) -> dict[str, str]:
    """The `wanted` variables of an env file. They are stored, so none may hold another's value."""
    found, faults = envfile.read(
        envfile.decode(read_bytes(path, envfile.MAX_ENV_BYTES), path), wanted
    )
    for name, cause in faults:
        raise InputError(f"{path}: {cause}; write {name}=value on a line of its own.")
    last = {assignment.name: assignment for assignment in found}
    for name, each in last.items():
        if each.borrowed and not syntax.is_plain_setting(name, each.value):
            raise InputError(
                f"{path}: line {each.line} takes {name} from another variable, which is unset or "
                "may hold a secret; write the value itself."
            )
        if each.value and (words := syntax.expected(name, each.value)):
            raise InputError(f"{path}: {name} on line {each.line} is not valid; use {words}.")
    return {name: each.value for name, each in last.items()}


def read_baseline(baseline: Baseline, wanted: frozenset[str]) -> tuple[dict[str, str], str]:
    """The baseline's environment, and its source in words.

    Only tuning variables are taken from a file: production's credentials stay out of a sweep.
    """
    if baseline is None:
        return dict(os.environ), "the inherited environment"
    if isinstance(baseline, Mapping):
        if unknown := baseline.keys() - wanted:
            raise InputError(
                f"baseline names {min(map(str, unknown))}, which is neither a tuning variable nor "
                'swept under env=; give variables such as {"OMP_NUM_THREADS": "4"}.'
            )
        given = {name: str(value) for name, value in baseline.items()}
        source = "the variables given" if given else "the libraries' defaults"
    elif isinstance(baseline, str | os.PathLike):
        given, source = _file_variables(baseline, wanted), f"the settings in {Path(baseline).name}"
    else:
        raise InputError(f"baseline={baseline!r} is not valid; give an env file's path or a dict.")
    others = {name: value for name, value in os.environ.items() if name not in wanted}
    return others | {name: value for name, value in given.items() if name in wanted}, source


def check_request(
    workload: object,
    machine: Machine,
    axes: Mapping[str, object],
    *,
    objective: Objective,
    baseline: Baseline,
    budget: float,
    timeout: float | None,
    gap: float,
    tolerance: float | None,
    seed: int,
) -> Request:
    if not isinstance(workload, Workload):
        raise InputError(
            f"a {type(workload).__name__} is not a workload; wrap it in ct.function, "
            "ct.onnx_model, ct.torch_module or ct.command."
        )
    if objective not in get_args(Objective):
        known = ", ".join(get_args(Objective))
        raise InputError(f"objective={objective!r} is not valid; use one of {known}.")
    if not isinstance(seed, Integral):
        raise InputError(f"seed={seed!r} is not valid; use a whole number.")
    grid = named_grid(axes, workload.axes, machine)
    declared = {axis.name for axis in workload.axes}
    swept = {name: list(values) for name, values in grid.items() if name not in declared}
    wanted = TUNING_VARIABLES | swept.keys()
    environment, source = read_baseline(baseline, frozenset(wanted))
    variables = {name: environment[name] for name in sorted(wanted & environment.keys())}
    budget_s, gap_s = _number("budget", budget), _number("gap", gap, zero=True)
    timeout_s = None if timeout is None else _number("timeout", timeout)
    tolerance = None if tolerance is None else _number("tolerance", tolerance, zero=True)
    options = {
        "env": (swept, {}),
        "objective": (objective, "latency"),
        "baseline": (None if baseline is None else variables, None),
        "gap": (gap_s, 0),
        "tolerance": (tolerance, None),
        "budget": (budget_s, DEFAULT_BUDGET_S),
        "timeout": (timeout_s, None),
        "seed": (int(seed), 0),
    }
    arguments: dict[str, Any] = {name: list(v) for name, v in grid.items() if name in declared}
    arguments |= {name: value for name, (value, default) in options.items() if value != default}
    return Request(
        workload.for_objective(objective),
        machine,
        grid,
        objective,
        budget_s,
        timeout_s,
        gap_s,
        tolerance,
        int(seed),
        environment,
        variables,
        source,
        arguments,
    )
