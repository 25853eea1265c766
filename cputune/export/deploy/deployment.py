"""What a row comes to in a target that keeps only some of it, and the header that says so."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cputune.export.choice import Choice, one_line
from cputune.hardware.cpulist import format_cpus
from cputune.settings import allocators
from cputune.settings.params import PARAMS
from cputune.settings.runtimes import RUNTIMES, STANDARD_OPENMP
from cputune.settings.variables import BINDING_VARIABLES

TITLE = "Exported by cputune"
MEASURED_CPUS = "CPUs measured: "
WORKERS_VARIABLE = "WEB_CONCURRENCY"
# What each allocator's Debian package installs. The loader finds these on any architecture.
_SONAMES = {"tcmalloc": "libtcmalloc_minimal.so.4", "jemalloc": "libjemalloc.so.2"}


def workers_note(count: int) -> str:
    return (
        f"gunicorn and uvicorn take their worker count from {WORKERS_VARIABLE}, unless "
        f"they are given one. Start {count} of any other program yourself."
    )


@dataclass(frozen=True)
class Deployment:
    choice: Choice
    masks: Literal["none", "shared", "each"]
    """What the target keeps: no CPU numbers, one mask for all processes, or one for each."""
    image: bool = False
    """Whether it runs in a container, where this machine's paths mean nothing."""

    def __post_init__(self) -> None:
        self.choice.refuse_values(str.isprintable, "a deployment file")

    @property
    def workers(self) -> int:
        return self.choice.server_workers or len(self.choice.launches)

    @property
    def sets_workers(self) -> bool:
        """One bare process says nothing about how many workers a server should have."""
        asked = "instances" in self.choice.row.configuration
        return bool(self.choice.server_workers) or self.workers > 1 or asked

    @property
    def mask(self) -> list[int]:
        """The CPUs of all processes together; empty if they had no mask."""
        return sorted({int(cpu) for launch in self.choice.launches for cpu in launch.cpus})

    @property
    def cpus(self) -> float:
        """How many CPUs' worth of time the row had."""
        capacity = self.choice.summary.header.machine.capacity
        return round(min(len(self.mask) or capacity, capacity), 3)

    @property
    def keeps_pinning(self) -> bool:
        if self.masks == "shared":
            return len({frozenset(launch.cpus) for launch in self.choice.launches}) == 1
        return self.masks == "each"

    @cached_property
    def _measured(self) -> list[dict[str, str]]:
        return [self.choice.variables(launch) for launch in self.choice.launches]

    def _why_dropped(self, name: str, value: str) -> str | None:
        binds = name in BINDING_VARIABLES and value.lower() not in ("false", "none")
        if binds and not self.keeps_pinning:
            return "it would bind processes to CPUs that are not their own"
        if self.masks != "each" and any(other.get(name) != value for other in self._measured):
            return "it differs between processes"
        return None

    @cached_property
    def _dropped(self) -> dict[str, str]:
        pairs = (pair for variables in self._measured for pair in variables.items())
        return {name: why for name, value in pairs if (why := self._why_dropped(name, value))}

    @cached_property
    def _pool_sizes(self) -> dict[str, str]:
        """A pool with no count takes one thread for each CPU in sight, whatever the limit."""
        row, header, launch = self.choice.row, self.choice.summary.header, self.choice.launches[0]
        whole_host = not self.image and len(header.machine.cpus) == header.machine.online
        if self.keeps_pinning and (self.mask or whole_host):
            return {}
        seen = row.readback.threads if row.readback else {}
        usual = launch.options.get("threads") or len(set(launch.cpus) or header.machine.cpus)
        sizes: dict[str, str] = {}
        for name in header.candidates[row.index].runtimes:
            # It stands in where no pool was seen. Only a command can end before one shows.
            if name == STANDARD_OPENMP.name and header.workload.kind != "command":
                continue
            variables = RUNTIMES[name].thread_variables if name in RUNTIMES else ()
            if variables and self._measured[0].keys().isdisjoint(variables):
                sizes.setdefault(variables[0], str(int(seen.get(name) or usual)))
        return sizes

    @property
    def _preloads(self) -> list[str]:
        return allocators.preloaded(self._measured[0].get("LD_PRELOAD", ""))

    @property
    def packages(self) -> list[str]:
        """The Debian packages of the preloaded allocators."""
        names = filter(None, map(allocators.allocator_in, self._preloads))
        return sorted({allocators.ALLOCATORS[name][1] for name in names})

    def variables_of(self, process: int) -> dict[str, str]:
        kept = {n: v for n, v in self._measured[process].items() if n not in self._dropped}
        if self.image and self.packages and "LD_PRELOAD" in kept:
            kept["LD_PRELOAD"] = ":".join(
                _SONAMES.get(allocators.allocator_in(library) or "", library)
                for library in self._preloads
            )
        return dict(sorted((kept | self._pool_sizes).items()))

    @property
    def variables(self) -> dict[str, str]:
        """For a target that has only a variable to carry the worker count."""
        count = {WORKERS_VARIABLE: str(self.workers)} if self.sets_workers else {}
        return self.variables_of(0) | count

    @property
    def _options(self) -> dict[str, object]:
        """What the library was told, less what the mask or a variable tells it as well."""
        options = dict(self.choice.launches[0].options)
        carried = {"cpus", PARAMS, "workers"} if self.choice.server_workers else {"cpus", PARAMS}
        used = self.choice.summary.header.candidates[self.choice.row.index].runtimes
        names = [name for r in used if r in RUNTIMES for name in RUNTIMES[r].thread_variables]
        if str(options.get("threads")) in map(self.variables_of(0).get, names):
            carried.add("threads")
        return {name: value for name, value in options.items() if name not in carried}

    def _left_out(self) -> list[str]:
        launch, parts = self.choice.launches[0], []
        if options := ", ".join(f"{name}={value}" for name, value in self._options.items()):
            parts.append(f"library options ({options})")
        if self.choice.own_params:
            parts.append(f"your own parameters ({self.choice.own_params})")
        if self.mask and not self.keeps_pinning:
            masks = " | ".join(format_cpus(each.cpus) for each in self.choice.launches)
            parts.append(f"the pinning of each process (CPUs {masks})")
        elif launch.options.get("cpus"):
            parts.append("the library's own pinning of its threads")
        return parts + [f"{name} ({why})" for name, why in self._dropped.items()]

    def _gain(self) -> str:
        choice, verdict = self.choice, self.choice.summary.verdict
        program, launch = choice.summary.header.workload.program, choice.launches[0]
        if choice.is_winner and (cause := verdict.env_file_failed) and launch.options:
            return f"Do not use this file alone: {program} failed without its options ({cause})."
        start = f"Gain of these settings, for {program} on that machine"
        # A server has no options but its arguments; any other library was told by a call.
        if not self._left_out() and (self.choice.server_workers or not launch.options):
            return f"{start}: {choice.gain()}."
        as_env_file = (
            len(choice.launches) == 1
            and not (self._dropped or self._pool_sizes or self.choice.server_workers)
            and (not self.mask or self.masks == "none")
        )
        if choice.is_winner and as_env_file and (alone := verdict.variables_alone):
            return f"{start}: {alone.speedup:.2f}x ({alone.interval})."
        return "Gain of this file alone: not measured, as the sweep ran with more than it holds."

    def _remarks(self) -> list[str]:
        remarks = []
        if self._pool_sizes:
            names = ", ".join(self._pool_sizes)
            remarks.append(f"Added {names}, to keep the measured pool size where more CPUs show.")
        if len(self.choice.launches) > 1:
            remarks.append("The processes were measured on bare calls, with no server in front.")
        if self.packages:
            where = "in the image" if self.image else "on the host"
            remarks.append(
                f"LD_PRELOAD needs its library {where} (on Debian and Ubuntu: "
                f"{' '.join(self.packages)}); without it the usual allocator runs."
            )
        return remarks

    def workers_note(self) -> list[str]:
        return [workers_note(self.workers)] if self.sets_workers else []

    def header(self, usage: str, *notes: str, left_out: tuple[str, ...] = ()) -> str:
        """Comment lines. The first two, where readers look for directives, hold no user's text."""
        missing = "; ".join([*self._left_out(), *left_out]) or "nothing"
        lines = [
            TITLE,
            f"{MEASURED_CPUS}{self.cpus:g}",
            usage,
            *self.choice.provenance(),
            self._gain(),
            f"Leaves out: {missing}.",
            *self.choice.params_advice(),
            *self._remarks(),
            *notes,
        ]
        if self._options:
            lines.append("The Python snippet (to_python) applies the library options.")
        return "".join(f"# {one_line(line)}\n" for line in lines)

    def quota_note(self) -> list[str]:
        """For a target that enforces `cpus` as a share of time."""
        if self.choice.summary.header.machine.quota == self.cpus:
            return []
        if self.mask and self.masks != "none":
            return []
        return ["The CPU limit is a quota of time, which the sweep did not run under."]
