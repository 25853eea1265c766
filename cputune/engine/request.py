"""The arguments of a sweep, checked before any worker starts."""

import copy
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, get_args

from cputune.analysis.quality import FLOORS, Floor, Quality
from cputune.envfile.baseline import Baseline, BaselineArgument, read_baseline
from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.header import Objective, Question
from cputune.records.profile import TimeProfile
from cputune.settings.axes import AXES, LAUNCH_AXES
from cputune.settings.axis import Axis, Configuration
from cputune.settings.limits import checked_limits
from cputune.settings.params import Param, checked_param
from cputune.settings.space import Grid, listed, named_grid
from cputune.workloads.base import Workload
from cputune.workloads.function.workload import Function
from cputune.workloads.interfaces import Graded
from cputune.workloads.service.workload import Service

Params = Mapping[str, Iterable[object]]
# Models read these from a configuration, so nothing else may go by their names.
_MODEL_AXES = {"backend", "precision", "channels_last"}
_RESERVED = {*AXES, *_MODEL_AXES, "env"}


@dataclass(frozen=True, slots=True)
class Request:
    workload: Workload
    machine: Machine
    grid: Grid
    """The axes and parameters that were named."""
    chooses: bool
    """Whether cputune's own choice of configurations is swept too."""
    question: Question
    objective: Objective
    budget_s: float
    timeout_s: float | None
    gap_s: float
    tolerance: float | None
    quality: Quality | None
    items: float | str | None
    """Items in one call: a number, or the name of a parameter."""
    limits: dict[str, float]
    at_least: float | None
    seed: int
    baseline: Baseline
    arguments: dict[str, Any]
    """The keywords of `sweep` that repeat it, but for `params` and `quality`."""
    profile: TimeProfile | None = None
    """The baseline's, once a sweep has taken it. It orders and prunes cputune's own choice."""

    @property
    def axes(self) -> tuple[Axis, ...]:
        graded = {param.axis for param in self._graded_params}
        axes = _axes_of(self.workload)
        return tuple(replace(a, changes_output=False) if a.name in graded else a for a in axes)

    @property
    def _graded_params(self) -> list[Param]:
        """A floor holds for every parameter but one that counts items, and so sets the input."""
        return [p for p in self.workload.params if self.quality and p.name != self.items]

    def is_lossy(self, configuration: Configuration) -> bool:
        """Whether a floor on quality, if there is one, judges the row in place of the tolerance."""
        changed = any(p.literal(configuration) != p.baseline for p in self._graded_params)
        workload = self.workload
        return changed or (isinstance(workload, Graded) and workload.is_lossy(configuration))


def _axes_of(workload: Workload) -> tuple[Axis, ...]:
    by_design = workload.params_change_output
    own = (replace(param.as_axis(), changes_output=by_design) for param in workload.params)
    return (*workload.axes, *own)


def with_quality(workload: Workload, has_params: bool = False) -> Workload:
    """The workload to sweep under a floor on quality."""
    if isinstance(workload, Graded):
        return workload.with_quality()
    if not isinstance(workload, Function):
        raise InputError(f"{workload.name} has no lower precision to try; leave quality= out.")
    if not has_params:  # With parameters, the floor judges those.
        raise InputError(
            f"{workload.name} is given no PyTorch module, so it has no lower precision to try; "
            "pass the model as an argument or return it from setup=, or leave quality= out."
        )
    return workload


def checked_number(name: str, value: object, *, zero: bool = False) -> float:
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if 0 < number < math.inf or (zero and number == 0):
        return number
    raise InputError(
        f"{name}={value!r} is not valid; use a number {'from' if zero else 'above'} 0."
    )


def checked_workload(workload: object) -> Workload:
    if not isinstance(workload, Workload):
        raise InputError(
            f"a {type(workload).__name__} is not a workload; wrap it in ct.function, "
            "ct.onnx_model, ct.torch_module or ct.command."
        )
    names = [axis.name for axis in workload.axes]
    for axis in workload.axes:
        if names.count(axis.name) > 1 or LAUNCH_AXES.get(axis.name, axis) != axis:
            raise InputError(
                f"{workload.name} declares an axis {axis.name}, and that name is taken; rename it."
            )
    return workload


def _param(workload: Workload, name: object, values: object) -> Param:
    if not (isinstance(name, str) and name.isidentifier()):
        raise InputError(f"params names {name!r}; use a Python identifier.")
    taken = name in _RESERVED or any(axis.name == name for axis in workload.axes)
    axis = f"{name}_param" if taken else name
    return checked_param(name, axis, listed(name, values), workload.param_default(name))


def with_params(workload: Workload, params: object, machine: Machine) -> Workload:
    """A copy of the workload that knows which of its parameters are swept."""
    if not isinstance(params, Mapping | None):
        raise InputError(f'params={params!r} is not valid; write params={{"name": [4, 8]}}.')
    own = workload.default_params(machine) if isinstance(workload, Service) else {}
    given = {**own, **(params or {})}
    twin = copy.copy(workload)
    twin.params = tuple(_param(workload, name, values) for name, values in given.items())
    for param in twin.params:
        if param.axis != param.name and param.axis in given:
            raise InputError(f"params names {param.name} and its axis {param.axis}; rename one.")
    return twin if given else workload


def _items(items: object, workload: Workload) -> float | str | None:
    if not isinstance(items, str):
        return None if items is None else checked_number("items", items)
    for param in workload.params:
        if param.name == items:
            for value in (*param.as_axis().values, param.baseline_value):
                checked_number(f"as items, {items}", value)
            return items
    raise InputError(f"items={items!r} names none of params=; give one of those, or a number.")


def check_request(
    workload: object,
    machine: Machine,
    axes: Mapping[str, object],
    *,
    question: Question = "sweep",
    params: Params | None = None,
    auto: bool = False,
    objective: Objective | None = None,
    items: float | str | None = None,
    limits: Mapping[str, float | str] | None = None,
    quality: Quality | None = None,
    at_least: float | None = None,
    baseline: BaselineArgument = None,
    budget: float | None = None,
    timeout: float | None = None,
    gap: float = 0.0,
    tolerance: float | None = None,
    seed: int = 0,
) -> Request:
    work = checked_workload(workload)
    objective = work.default_objective if objective is None else objective
    if objective not in get_args(Objective):
        known = ", ".join(get_args(Objective))
        raise InputError(f"objective={objective!r} is not valid; use one of {known}.")
    if not isinstance(seed, Integral):
        raise InputError(f"seed={seed!r} is not valid; use a whole number.")
    if not isinstance(auto, bool):
        raise InputError(f"auto={auto!r} is not valid; use True or False.")
    if quality is not None:
        if not callable(quality) or quality in FLOORS.values():
            raise InputError(f"quality={quality!r} is not valid; write quality=ct.cosine(0.999).")
        work = with_quality(work, bool(params))
        if isinstance(work, Graded):
            work.measure = quality.name if isinstance(quality, Floor) else ""
    work = with_params(work.for_objective(objective), params, machine)
    declared = {axis.name for axis in work.axes}
    named = {p.axis: p.as_axis().values for p in work.params if p.name in (params or {})}
    for name in named.keys() & axes.keys():
        raise InputError(f"{name} is given twice; keep it under params= alone.")
    grid = named_grid({**named, **axes}, _axes_of(work), machine)
    variables = grid.keys() - {axis.name for axis in _axes_of(work)}
    for name in variables & _MODEL_AXES:
        raise InputError(f"env names {name}, which is one of cputune's axes; rename the variable.")
    swept = {name: list(values) for name, values in grid.items() if name in variables}
    current = read_baseline(baseline, swept)
    budget_s = checked_number("budget", work.default_budget_s if budget is None else budget)
    gap_s, limits_given = checked_number("gap", gap, zero=True), checked_limits(limits)
    timeout_s = None if timeout is None else checked_number("timeout", timeout)
    tolerance = None if tolerance is None else checked_number("tolerance", tolerance, zero=True)
    at_least = None if at_least is None else checked_number("at_least", at_least)
    items = _items(items, work)
    options = {
        "env": (swept, {}),
        "auto": (auto, False),
        "objective": (objective, work.default_objective),
        "items": (items, None),
        "limits": (limits_given, {}),
        "at_least": (at_least, None),
        "baseline": (None if baseline is None else current.variables, None),
        "gap": (gap_s, 0),
        "tolerance": (tolerance, None),
        "budget": (budget_s, work.default_budget_s),
        "timeout": (timeout_s, None),
        "seed": (int(seed), 0),
    }
    arguments: dict[str, Any] = {n: list(v) for n, v in grid.items() if n in declared}
    arguments |= {name: value for name, (value, default) in options.items() if value != default}
    return Request(
        workload=work,
        machine=machine,
        grid=grid,
        chooses=auto or not grid,
        question=question,
        objective=objective,
        budget_s=budget_s,
        timeout_s=timeout_s,
        gap_s=gap_s,
        tolerance=tolerance,
        quality=quality,
        items=items,
        limits=limits_given,
        at_least=at_least,
        seed=int(seed),
        baseline=current,
        arguments=arguments,
    )
