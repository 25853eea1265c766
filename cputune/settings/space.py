"""Sets of configurations: those the user names, and the pieces that defaults are made of."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice, product

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.settings.axes import AXES
from cputune.settings.axis import Axis, Configuration, Value
from cputune.settings.variables import is_name

# Each configuration is resolved and becomes a row, even if a search never starts it.
MAX_CONFIGURATIONS = 20_000

Grid = Mapping[str, Sequence[Value | None]]
"""Values for each axis. None leaves the axis as the baseline has it."""


def listed(name: str, given: object) -> list[object]:
    """The values given for an axis. One value needs no list."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return [given]
    values = list(islice(given, MAX_CONFIGURATIONS + 1))
    if not values:
        raise InputError(f"{name}=[] has no values; give at least one, or leave {name} out.")
    return values


def _variable_value(name: str, value: object) -> Value:
    if hasattr(value, "dtype") and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, str | int | float) and "\0" not in str(value):
        return value if value == value and value not in (math.inf, -math.inf) else str(value)
    raise InputError(f"env {name}={value!r} is not valid; use text or a number.")


def named_grid(named: Mapping[str, object], declared: Collection[Axis], machine: Machine) -> Grid:
    """Check the axes given to a sweep. Each variable under `env` becomes an axis of its own."""
    axes = {name: given for name, given in named.items() if given is not None}
    variables = axes.pop("env", {})
    applicable = {axis.name: axis for axis in declared}
    for name in axes:
        if name not in applicable:
            close = get_close_matches(name, applicable, n=1)
            hint = f"did you mean {close[0]}? " if close and name not in AXES else ""
            fault = "does not apply to this workload" if name in AXES else "is not an axis"
            raise InputError(f"{name} {fault}; {hint}use {', '.join(applicable)} or env.")
    if not isinstance(variables, Mapping):
        raise InputError(f'env={variables!r} is not valid; write env={{"NAME": ["a", "b"]}}.')
    for name in variables:
        if not is_name(name) or name in AXES or name in applicable:
            raise InputError(
                f"env {name!r} cannot be swept; use a name of letters, digits and _ "
                "that is not also an axis."
            )
    given = {name: listed(name, values) for name, values in {**axes, **variables}.items()}
    if (size := math.prod(map(len, given.values()))) > MAX_CONFIGURATIONS:
        raise InputError(
            f"these axes make at least {size:,} configurations and the limit is "
            f"{MAX_CONFIGURATIONS:,}; sweep fewer axes or values."
        )

    def checked(name: str, value: object) -> Value | None:
        if value is None:
            return None
        if name in applicable:
            return applicable[name].checked(value, machine)
        return _variable_value(name, value)

    return {
        name: list(dict.fromkeys(checked(name, value) for value in values))
        for name, values in given.items()
    }


def configurations(grids: Iterable[Grid]) -> list[Configuration]:
    return [
        {axis: value for axis, value in zip(grid, values, strict=True) if value is not None}
        for grid in grids
        for values in product(*grid.values())
    ]


def thread_counts(machine: Machine) -> list[int]:
    """Counts worth trying: powers of two and the machine's own steps, within the quota."""
    most = math.ceil(machine.capacity)
    fast_cores = len({cpu.core for cpu in machine.topology if cpu.fast})
    steps = {machine.cores // parts for parts in (1, machine.sockets, machine.numa_nodes)}
    powers = {2**exponent for exponent in range(most.bit_length())}
    counts = {most, int(machine.capacity), fast_cores} | steps | powers
    return sorted(count for count in counts if 1 <= count <= most)


def affinity_modes(machine: Machine) -> list[str]:
    """The pinning modes that differ from each other on this machine."""
    if not machine.can_pin or len(machine.cpus) == 1:
        return []
    modes: dict[tuple[int, ...], str] = {}
    for mode in ("cores", "compact", "spread", "performance"):
        modes.setdefault(machine.order(mode), mode)
    return list(modes.values())


def layouts(machine: Machine) -> list[tuple[int, int]]:
    """The ways to fill the machine, as processes and the threads of each, the likeliest first.

    Numerical code gains little from a core's second CPU, so the cores are filled first.
    """
    counts = thread_counts(machine)
    cores, most = min(machine.cores, counts[-1]), counts[-1]
    by_core = [(cores // threads, threads) for threads in counts if threads <= cores]
    by_cpu = [(most // threads, threads) for threads in counts]
    return list(dict.fromkeys([by_core[0], by_cpu[0], *by_core, *by_cpu]))


def instance_grids(machine: Machine) -> list[Grid]:
    """Ways to divide the machine among several processes, for throughput."""
    return [
        {"instances": [count], "threads": [threads]}
        for count, threads in layouts(machine)
        if count > 1
    ]
