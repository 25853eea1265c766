"""Configurations that a sweep thinks of on its way. Pure functions of the figures."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from cputune.engine.checks.applied import excess_threads
from cputune.engine.selection.policy import WITHIN
from cputune.hardware.machine import Machine
from cputune.records.entries import Readback
from cputune.records.header import BASELINE, Candidate
from cputune.settings.allocators import allocator_in, preloaded
from cputune.settings.axes import AFFINITY, ALLOCATOR, BIND, RULE, THREADS
from cputune.settings.axis import Configuration, Value
from cputune.settings.launch import most_threads
from cputune.settings.runtimes import RUNTIMES, STANDARD_OPENMP, is_ignored
from cputune.settings.variables import BINDING_VARIABLES, THREAD_VARIABLES

# A change that lost less than this by itself may still pay beside another.
HARMLESS = -0.1


def with_fewer_threads(
    backends: Sequence[Configuration], changes: Sequence[Configuration]
) -> list[Configuration]:
    """A row for each backend, with the second highest thread count that `changes` would try.

    Beside another program, a pool that spins on every CPU can make the fastest backend the slowest.
    """
    counts = sorted({int(each[THREADS.name]) for each in changes if each.keys() == {THREADS.name}})
    return [{**backend, THREADS.name: count} for backend in backends for count in counts[-2:-1]]


def spells_out(change: Configuration, seen: Readback) -> bool:
    """Whether the change only names the thread count that every pool of a row has already."""
    is_count = change.keys() == {THREADS.name} and not seen.children
    return is_count and set(seen.threads.values()) == {change[THREADS.name]}


def combinations(
    gains: Mapping[int, float],
    candidates: Sequence[Candidate],
    start: float,
    least_gain: float,
    library_axis: str | None,
) -> list[Configuration]:
    """The leader with the changes of each row that gained `least_gain` over `start`, best first."""
    plain = [index for index in gains if RULE.name not in candidates[index].configuration]
    ranked = sorted(plain, key=lambda index: -gains[index])
    if not ranked or gains[ranked[0]] < start + WITHIN:
        return []
    best, unchanged = candidates[ranked[0]].configuration, candidates[BASELINE].configuration
    kept = {a: v for a, v in best.items() if a == library_axis and v != unchanged.get(a)}
    changes = [
        {a: v for a, v in candidates[index].configuration.items() if v != unchanged.get(a)}
        for index in ranked
        if gains[index] >= start + least_gain
    ]
    return [best | change | kept for change in changes[1:]]


def without_idle_changes(
    configuration: Configuration, launch_key: Callable[[Configuration], str]
) -> Configuration:
    """The configuration without the settings that its launch ignores.

    For example, `packed` does nothing once another backend runs the model.
    """
    whole = launch_key(configuration)
    for axis in list(configuration):
        rest = {name: value for name, value in configuration.items() if name != axis}
        if launch_key(rest) == whole:
            configuration = rest
    return configuration


def named_again(
    gains: Mapping[int, float],
    candidates: Sequence[Candidate],
    start: float,
    library_axis: str | None,
) -> list[Configuration]:
    """Each named row, best first, under all the other settings that did no harm.

    Those can change the order: a large batch that loses to page faults wins with another
    allocator, which does nothing for a small one.
    """
    ranked = sorted(gains, key=lambda index: -gains[index])
    harmless = [
        candidates[index].configuration
        for index in ranked
        if gains[index] >= start - WITHIN and RULE.name not in candidates[index].configuration
    ]
    settings: dict[str, Value] = {}
    for configuration in reversed(harmless):
        if not library_axis or configuration.get(library_axis) == harmless[0].get(library_axis):
            settings |= configuration
    named = [candidates[i].configuration for i in ranked if candidates[i].origin == "named"]
    return [settings | configuration for configuration in named]


def thread_limits(
    candidates: Sequence[Candidate], readbacks: Mapping[int, Readback]
) -> Iterator[Configuration]:
    """For a program that picks its own OpenMP count, the limit that it cannot override."""
    for index, readback in readbacks.items():
        candidate = candidates[index]
        runtimes = [RUNTIMES[name] for name in readback.runtimes if name in RUNTIMES]
        on_openmp = any(r.family == "omp" and r is not STANDARD_OPENMP for r in runtimes)
        safe = not any(runtime.needs_full_team for runtime in runtimes)
        if on_openmp and safe and excess_threads(candidate, readback):
            yield {
                "OMP_THREAD_LIMIT": candidate.configuration[THREADS.name]
            } | candidate.configuration


def _mask_alone(candidate: Candidate, machine: Machine) -> list[Configuration]:
    launch, configuration = candidate.launches[0], candidate.configuration
    pins_threads = BINDING_VARIABLES & launch.variables.keys() or "cpus" in launch.options
    if not (launch.cpus and pins_threads and AFFINITY.name in configuration):
        return []
    if BIND.name in configuration:
        return []
    if len(candidate.launches) == 1 and set(launch.cpus) == set(machine.cpus):
        return [{axis: value for axis, value in configuration.items() if axis != AFFINITY.name}]
    counted = {} if most_threads(configuration) else {THREADS.name: len(launch.cpus)}
    return [{**counted, **configuration, BIND.name: False}]


def _parts_of_rule(candidate: Candidate, loaded: Collection[str]) -> list[Configuration]:
    """The variables that a loaded runtime reads: each alone, all but each, and all."""
    rest = {axis: value for axis, value in candidate.configuration.items() if axis != RULE.name}
    parts: dict[str, dict[str, Value]] = {}
    for name, value in candidate.launches[0].variables.items():
        if name == "LD_PRELOAD":
            allocator = next(filter(None, map(allocator_in, preloaded(value))), "system")
            parts[name] = {ALLOCATOR.name: allocator}
        elif name in THREAD_VARIABLES and value.isdecimal():
            parts[THREADS.name] = {THREADS.name: int(value)}
        elif not is_ignored(name, loaded):
            parts[name] = {name: value}
    choices = [[name] for name in parts] + [[n for n in parts if n != name] for name in parts]
    return [
        {axis: value for name in names for axis, value in parts[name].items()} | rest
        for names in [*choices, list(parts)]
        if names
    ]


def reductions(
    candidate: Candidate, loaded: Collection[str], machine: Machine
) -> list[Configuration]:
    """Rows with only some of this one's changes, which win unless they are shown to be slower.

    A rule of thumb sets variables that do not matter. Threads pinned one by one can end up on
    one CPU under another order of imports, which a mask alone cannot.
    """
    if RULE.name in candidate.configuration:
        return _parts_of_rule(candidate, loaded)
    return _mask_alone(candidate, machine)
