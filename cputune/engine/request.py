"""The arguments of a sweep, checked before any worker starts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, get_args

from cputune.envfile.baseline import Baseline, BaselineArgument, read_baseline
from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.header import Objective
from cputune.settings.space import Grid, named_grid
from cputune.workloads.base import Workload

DEFAULT_BUDGET_S = 120.0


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
    baseline: Baseline
    arguments: dict[str, Any]
    """The keywords of `sweep` that repeat it."""

    @property
    def chooses(self) -> bool:
        """Whether cputune's own choice of configurations is swept."""
        return not self.grid


def _number(name: str, value: object, *, zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if 0 < number < math.inf or (zero and number == 0):
        return number
    raise InputError(
        f"{name}={value!r} is not valid; use a number {'from' if zero else 'above'} 0."
    )


def check_request(
    workload: object,
    machine: Machine,
    axes: Mapping[str, object],
    *,
    objective: Objective = "latency",
    baseline: BaselineArgument = None,
    budget: float = DEFAULT_BUDGET_S,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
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
    current = read_baseline(baseline, swept)
    budget_s, gap_s = _number("budget", budget), _number("gap", gap, zero=True)
    timeout_s = None if timeout is None else _number("timeout", timeout)
    tolerance = None if tolerance is None else _number("tolerance", tolerance, zero=True)
    options = {
        "env": (swept, {}),
        "objective": (objective, "latency"),
        "baseline": (None if baseline is None else current.variables, None),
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
        current,
        arguments,
    )
