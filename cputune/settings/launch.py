"""The one place where a configuration becomes variables, a mask and options.

Workers and both exports start from the launches made here, so an export applies the
mechanism that was measured.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from typing import Any

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.machine import Machine
from cputune.settings.allocators import preload
from cputune.settings.axes import AXES, LAUNCH_AXES, thread_variable
from cputune.settings.axis import Axis, Configuration, Watched
from cputune.settings.rules import RULES
from cputune.settings.runtimes import MKL, Runtime, Variables
from cputune.settings.variables import BINDING_VARIABLES, with_agreeing

Options = Mapping[str, Any]
"""What the workload's own library is told, as JSON values."""


@dataclass(frozen=True, slots=True)
class Launch:
    """How one process differs from the baseline's."""

    variables: dict[str, str] = field(default_factory=dict)
    cpus: tuple[int, ...] = ()
    """The process mask, in thread order; empty leaves it alone."""
    options: dict[str, Any] = field(default_factory=dict)

    def variables_alone(self) -> "Launch":
        """The part that an env file can carry."""
        return Launch(self.variables)


def _hold_blas(
    runtimes: Sequence[Runtime], machine: Machine, inherited: Variables
) -> dict[str, str]:
    """Keep each BLAS at its count, since without one of its own it follows OMP_NUM_THREADS."""
    held: dict[str, str] = {}
    for runtime in runtimes:
        if runtime.family == "blas":
            counts = (inherited[name] for name in runtime.thread_variables if name in inherited)
            usual = machine.cores if runtime.name == MKL.name else len(machine.cpus)
            held |= thread_variable(runtime, next(counts, usual))
    return held


def _full_teams(library: str, configuration: Configuration, variables: Variables) -> Variables:
    """OpenMP shrinks dynamic teams only on a busy host, so no output check would notice."""
    if variables.get("OMP_DYNAMIC", "").strip().lower() != "true":
        return {}
    if configuration.get("dynamic") or "OMP_DYNAMIC" in configuration:
        raise UnsupportedError(
            f"{library} computes wrong numbers when a busy host gives it fewer threads than it "
            "planned for; use dynamic=False."
        )
    return {"OMP_DYNAMIC": "false"}


def _shares(configuration: Configuration, machine: Machine) -> list[tuple[int, ...]]:
    """The CPUs of each instance, in thread order."""
    instances = int(configuration.get("instances", 1))
    affinity = str(configuration.get("affinity", ""))
    threads = most_threads(configuration)
    if affinity == "none" or (not affinity and (instances == 1 or not machine.can_pin)):
        return [()] * instances
    if instances == 1:
        return [machine.placement(affinity, threads)]
    order = tuple(dict.fromkeys(machine.placement(affinity or "cores", len(machine.cpus))))
    if instances > len(order):
        raise UnsupportedError(
            f"{instances} instances need a CPU each and there are {len(order)}; "
            'use fewer, or affinity "none" to let them share.'
        )
    size = min(len(order) // instances, threads or len(order))
    # Each instance takes neighbouring CPUs, so that it shares no core or cache needlessly.
    used = set(order[: instances * size])
    nearby = [cpu for cpu in machine.order("compact") if cpu in used]
    shares = (set(nearby[i * size : (i + 1) * size]) for i in range(instances))
    return [
        tuple(islice(cycle(cpu for cpu in order if cpu in share), threads or size))
        for share in shares
    ]


def most_threads(configuration: Configuration) -> int | None:
    """The size of the largest pool that the configuration asks for."""
    axes = ("threads", "blas_threads", "omp_threads")
    return max((int(configuration[axis]) for axis in axes if axis in configuration), default=None)


def resolve(
    configuration: Configuration,
    runtimes: Sequence[Runtime],
    options: Callable[[Configuration, tuple[int, ...]], Options],
    machine: Machine,
    inherited: Variables,
    axes: Collection[Axis] = tuple(AXES.values()),
) -> tuple[Launch, ...]:
    """One launch per instance. Raises UnsupportedError if nothing would obey an axis."""
    declared = LAUNCH_AXES | {axis.name: axis for axis in axes}

    def launch(cpus: tuple[int, ...]) -> Launch:
        pinned = cpus if configuration.get("bind", True) else ()
        # A library that is not told a count may start a pool that leaves the mask.
        counted = {"threads": len(cpus), **configuration} if cpus and not pinned else configuration
        watched = Watched(counted)
        told = dict(options(watched, pinned))
        for name in sorted(configuration.keys() & declared.keys() - LAUNCH_AXES.keys()):
            if not (declared[name].effect or watched.was_read(name)):
                raise InputError(f"nothing consumes the axis {name}; read it in options().")
        variables: dict[str, str] = {}
        for name, axis in declared.items():
            if axis.effect and name in configuration:
                parts = [axis.effect(runtime, configuration[name]) for runtime in runtimes]
                if not any(parts) and not watched.was_read(name):
                    names = ", ".join(runtime.name for runtime in runtimes) or "this workload"
                    raise UnsupportedError(f"{name} has no effect on {names}.")
                variables.update(item for part in parts for item in part.items())
        if "omp_threads" in configuration:
            variables = _hold_blas(runtimes, machine, inherited) | variables
        affinity = configuration.get("affinity")
        bound = bool(BINDING_VARIABLES & inherited.keys())
        for runtime in runtimes:
            if pinned and runtime.bind and (affinity or bound):
                variables |= runtime.bind(pinned)
            elif bound and (affinity == "none" or cpus):
                variables |= runtime.unbind
        if "allocator" in configuration:
            variables |= preload(str(configuration["allocator"]), inherited)
        variables |= {name: str(v) for name, v in configuration.items() if name not in declared}
        variables = with_agreeing(variables, inherited)
        if "rule" in configuration:  # applied as its authors would, overridden or not
            variables = {**RULES[str(configuration["rule"])](machine, inherited), **variables}
        if needy := [runtime.name for runtime in runtimes if runtime.needs_full_team]:
            variables |= _full_teams(needy[0], configuration, {**inherited, **variables})
        changed = {name: v for name, v in sorted(variables.items()) if inherited.get(name) != v}
        return Launch(changed, cpus, told)

    return tuple(launch(cpus) for cpus in _shares(configuration, machine))
