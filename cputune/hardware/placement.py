"""The order in which each affinity mode hands CPUs to threads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import attrgetter


@dataclass(frozen=True, slots=True)
class Cpu:
    """One logical CPU. A core and an L3 are named by their lowest CPU, as sysfs ids repeat."""

    id: int
    core: int
    socket: int = 0
    node: int | None = None
    l3: int | None = None
    fast: bool = True


def grouped(cpus: Sequence[Cpu], *levels: str) -> list[list[Cpu]]:
    """The CPUs that share each of `levels`, such as "core", in the order given."""
    groups: dict[object, list[Cpu]] = {}
    for cpu in cpus:
        groups.setdefault(attrgetter(*levels)(cpu), []).append(cpu)
    return list(groups.values())


def _in_turn(groups: Iterable[Sequence[Cpu]]) -> list[Cpu]:
    return [cpu for turn in zip_longest(*groups) for cpu in turn if cpu is not None]


def _compact(cpus: Sequence[Cpu]) -> list[Cpu]:
    def distance(cpu: Cpu) -> tuple[int, ...]:
        return cpu.socket, cpu.node or 0, cpu.l3 or 0, not cpu.fast, cpu.core, cpu.id

    return sorted(cpus, key=distance)


def _cores(cpus: Sequence[Cpu]) -> list[Cpu]:
    return _in_turn(grouped(_compact(cpus), "core"))


def _spread(cpus: Sequence[Cpu]) -> list[Cpu]:
    def across(members: Sequence[Cpu], *levels: str) -> list[Cpu]:
        if not levels:
            return list(members)
        return _in_turn(across(group, *levels[1:]) for group in grouped(members, levels[0]))

    return _in_turn(grouped(across(_cores(cpus), "socket", "node", "l3"), "core"))


def _performance(cpus: Sequence[Cpu]) -> list[Cpu]:
    return _cores([cpu for cpu in cpus if cpu.fast])


MODES: dict[str, Callable[[Sequence[Cpu]], list[Cpu]]] = {
    "compact": _compact,
    "cores": _cores,
    "spread": _spread,
    "performance": _performance,
}
