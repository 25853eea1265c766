"""What the controls offer on this machine, what they refuse, and what a sweep would cost."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import get_args

from cputune.engine.calls.pace import FRESH_ROUNDS, Pace
from cputune.engine.candidates import first_candidates
from cputune.engine.request import Request
from cputune.engine.workers.launcher import MAX_WIDTH
from cputune.errors import CputuneError
from cputune.hardware.machine import Machine
from cputune.hardware.placement import MODES
from cputune.records.entries import Stage
from cputune.records.header import Objective
from cputune.records.load import SERVICE
from cputune.settings.axis import Axis, Value
from cputune.settings.launch import resolve
from cputune.settings.runtimes import RUNTIMES
from cputune.settings.space import thread_counts
from cputune.units import counted
from cputune.workloads.base import Workload

# For the estimate only: a worker that imports NumPy and one library, and a race of middling length.
TYPICAL_START_S, TYPICAL_ROUNDS, TYPICAL_PAIRS = 0.6, 12, 6
# Resolving more than this at every click would make the controls lag.
MAX_RESOLVED = 1000


def offered(axis: Axis, machine: Machine) -> Sequence[Value]:
    by_kind: dict[str, Sequence[Value]] = {
        "count": axis.values or thread_counts(machine),
        "affinity": ("none", *sorted(MODES, key=lambda mode: mode != "cores")),
        "choice": axis.values,
    }
    return by_kind[axis.kind]


def objectives(workload: Workload | type[Workload]) -> list[str]:
    """Those that the workload accepts. If it accepts none, the cause lies elsewhere."""
    if workload.kind == SERVICE:
        return [workload.default_objective]
    accepted = []
    for objective in get_args(Objective):
        with suppress(CputuneError):
            if isinstance(workload, Workload):
                workload.for_objective(objective)
            accepted.append(objective)
    return accepted or list(get_args(Objective))


def refusal(
    workload: Workload, machine: Machine, axis: str, value: Value, backends: Sequence[Value]
) -> str:
    """Why this value would be unsupported with every one of the backends; empty if it is not.

    What a program loads is unknown until it runs, so every runtime gets the benefit of the doubt.
    """
    other_mode = axis == "affinity" and value in MODES.keys() - {"cores"} and machine.can_pin
    if other_mode and machine.order(str(value)) == machine.order("cores"):
        return "the same as cores here."
    reasons = []
    contexts: list[Mapping[str, Value]] = [{"backend": backend} for backend in backends]
    for context in contexts or [{}]:
        try:
            configuration = workload.complete({**context, axis: value})
            runtimes = workload.runtimes(configuration, RUNTIMES)
            resolve(configuration, runtimes, workload.options, machine, {}, workload.axes)
        except CputuneError as error:
            reasons.append(str(error))
        else:
            return ""
    return reasons[0]


def estimate(request: Request) -> str:
    """How many configurations there are, and about how long they take."""
    limit = f"{request.budget_s:g} s"
    if not request.grid:
        return f"cputune chooses the configurations; {limit} at most."
    count = math.prod(map(len, request.grid.values()))
    text = counted(count, "configuration")
    if request.chooses:
        return f"{text}, then cputune's own choice; {limit} at most."
    if request.workload.kind == SERVICE:
        return f"{text}; {limit} at most."
    searched = f"{text}: as many as fit in {limit} are tried, the most promising first."
    if count > MAX_RESOLVED:
        return searched
    baseline, *others = first_candidates(request, RUNTIMES)
    challengers = [each for each in others if each.same_as is None and not each.unsupported]
    if unsupported := sum(bool(each.unsupported) for each in others):
        text += f" ({unsupported} unsupported)"
    pace = Pace(request.machine, request.budget_s, request.objective, request.gap_s)

    def slices_s(stage: Stage) -> list[float]:
        return [
            pace.duration_s(0, pace.slice_spec(0, each, stage)) for each in (baseline, *challengers)
        ]

    width = max(1, min(int(request.machine.capacity), MAX_WIDTH))
    starts = 1 + math.ceil(len(challengers) / width) + TYPICAL_PAIRS * math.ceil(2 / width)
    seconds = TYPICAL_START_S * starts + TYPICAL_ROUNDS * sum(slices_s("race"))
    seconds += TYPICAL_PAIRS * FRESH_ROUNDS * 2 * min(slices_s("confirm"))
    if seconds > request.budget_s:
        return searched
    return f"{text}, about {5 * math.ceil(seconds / 5)} s if calls and imports are quick."
