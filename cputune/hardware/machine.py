"""A machine as plain data."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle, islice

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.cpulist import format_cpus, parse_cpus
from cputune.hardware.placement import MODES, Cpu
from cputune.units import counted


@dataclass(frozen=True, repr=False)
class Machine:
    """The CPUs that a process may use, and its limits. Counts are over those CPUs."""

    model: str
    topology: tuple[Cpu, ...]
    online: int
    """Logical CPUs in the whole machine, usable or not."""
    system: str = "linux"
    can_pin: bool = True
    quota: float | None = None
    """The cgroup's CPU limit, in CPUs."""
    quota_period_s: float | None = None
    memory_limit: int | None = None
    """The cgroup's memory limit, in bytes."""
    l3_bytes: int | None = None
    """The size of all last-level caches together."""

    @cached_property
    def cpus(self) -> tuple[int, ...]:
        return tuple(cpu.id for cpu in self.topology)

    @property
    def performance_cpus(self) -> tuple[int, ...]:
        """The CPUs of the fastest kind of core: all of them unless the chip is hybrid."""
        return tuple(cpu.id for cpu in self.topology if cpu.fast)

    @cached_property
    def cores(self) -> int:
        return self._count("core")

    @property
    def sockets(self) -> int:
        return self._count("socket")

    @property
    def numa_nodes(self) -> int:
        return self._count("node") or 1

    @property
    def l3_domains(self) -> int:
        return self._count("l3")

    @property
    def capacity(self) -> float:
        """How many CPUs' worth of time there is: the usable CPUs, or the quota if smaller."""
        return min(len(self.cpus), self.quota or math.inf)

    def _count(self, level: str) -> int:
        return len({getattr(cpu, level) for cpu in self.topology} - {None})

    @cached_property
    def _orders(self) -> dict[str, tuple[int, ...]]:
        return {mode: tuple(cpu.id for cpu in sort(self.topology)) for mode, sort in MODES.items()}

    def order(self, affinity: str) -> tuple[int, ...]:
        """Every CPU that a mode or a CPU list may use, in the order that threads take them."""
        if affinity in MODES:
            return self._orders[affinity]
        if not affinity.strip()[:1].isdigit():
            raise InputError(
                f'affinity "{affinity}" is unknown; use none, {", ".join(MODES)} '
                'or a CPU list such as "0-3,8".'
            )
        listed = parse_cpus(affinity)
        if outside := set(listed) - set(self.cpus):
            raise InputError(
                f'affinity "{affinity}" names {"CPUs" if len(outside) > 1 else "CPU"} '
                f"{format_cpus(outside)}, which this process may not use "
                f"(allowed: {format_cpus(self.cpus)})."
            )
        return listed

    def placement(self, affinity: str, threads: int | None = None) -> tuple[int, ...]:
        """CPU ids, one per thread, in thread order; empty for "none".

        More threads than CPUs start again from the first CPU. Without `threads`, "cores"
        gives one CPU per core and the other modes give all of theirs.
        """
        if threads is not None and threads < 1:
            raise InputError(f"threads={threads} is not a thread count; use 1 or more.")
        if affinity == "none":
            return ()
        order = self.order(affinity)
        if not self.can_pin:
            raise UnsupportedError(f'pinning is unsupported on {self.system}; use affinity "none".')
        count = threads or (self.cores if affinity == "cores" else len(order))
        return tuple(islice(cycle(order), count))

    def __str__(self) -> str:
        quota = f", quota {self.quota:g} CPUs" if self.quota else ""
        cores = counted(self.cores, "core")
        return f"{self.model}, {cores}, CPUs {format_cpus(self.cpus)}{quota}"

    def __repr__(self) -> str:
        hybrid = self.performance_cpus != self.cpus
        lines = {
            "Model": self.model,
            "Usable CPUs": f"{format_cpus(self.cpus)} ({len(self.cpus)} of {self.online})",
            "Cores": self.cores,
            "Sockets": self.sockets,
            "NUMA nodes": self.numa_nodes,
            "L3 domains": self.l3_domains,
            "Fast CPUs": format_cpus(self.performance_cpus) if hybrid else "all alike",
            "CPU quota": f"{self.quota:g} CPUs" if self.quota else "none",
            "Memory limit": f"{self.memory_limit / 2**30:.1f} GiB" if self.memory_limit else "none",
            "Pinning": "supported" if self.can_pin else f"unsupported on {self.system}",
        }
        return "\n".join(f"{name:<14}{value}" for name, value in lines.items())
