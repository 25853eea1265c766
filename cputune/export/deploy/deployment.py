"""The variables, workers and CPUs that a deployment format writes for a row, and its header."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from cputune.export.choice import Choice, one_line, shared
from cputune.export.claim import Claim
from cputune.export.deploy import demand
from cputune.export.snippet import has_folder
from cputune.records.load import MODULE
from cputune.settings import allocators
from cputune.settings.variables import BINDING_VARIABLES, version_notes

MEASURED_CPUS = "CPUs measured: "
WORKERS_VARIABLE = "WEB_CONCURRENCY"
SNIPPET, SNIPPET_FOLDER = f"{MODULE}.py", f"{MODULE}_files"
_UNMEASURED = "Gain of this file alone: not measured, as the sweep ran with more than it holds."
# What each allocator's Debian package installs. The loader finds these on any architecture.
_SONAMES = {"tcmalloc": "libtcmalloc_minimal.so.4", "jemalloc": "libjemalloc.so.2"}


def workers_note(count: int) -> str:
    return (
        f"gunicorn and uvicorn take their worker count from {WORKERS_VARIABLE}, unless they have "
        "one on their command line, in GUNICORN_CMD_ARGS, in UVICORN_WORKERS or as workers in "
        f"gunicorn.conf.py. Start {count} of any other program yourself."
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
        """False for a sweep of one process, which says nothing about a server's worker count."""
        asked = "instances" in self.choice.row.configuration
        return bool(self.choice.server_workers) or self.workers > 1 or asked

    @property
    def mask(self) -> list[int]:
        """The CPUs of all processes together; empty if they had no mask."""
        return sorted({int(cpu) for launch in self.choice.launches for cpu in launch.cpus})

    @cached_property
    def cpus(self) -> float:
        return demand.cpus_used(self.choice)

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
        if self.masks != "each" and name not in shared(self._measured):
            return "it differs between processes"
        return None

    @cached_property
    def _dropped(self) -> dict[str, str]:
        pairs = (pair for variables in self._measured for pair in variables.items())
        return {name: why for name, value in pairs if (why := self._why_dropped(name, value))}

    @cached_property
    def _pools(self) -> tuple[dict[str, str], list[str]]:
        """Thread counts to add, since a pool without one sizes itself by the CPUs that show."""
        machine = self.choice.summary.header.machine
        whole_host = not self.image and len(machine.cpus) == machine.online
        if self.keeps_pinning and (self.mask or whole_host):
            return {}, []
        return demand.pool_sizes(self.choice)

    @property
    def ships_folder(self) -> bool:
        return self.choice.serves_model and has_folder(self.choice)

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
        return dict(sorted((kept | self._pools[0]).items()))

    @property
    def variables(self) -> dict[str, str]:
        """The first process's variables, with the worker count as one more."""
        count = {WORKERS_VARIABLE: str(self.workers)} if self.sets_workers else {}
        return self.variables_of(0) | count

    def _remarks(self) -> list[str]:
        (added, unsized), remarks = self._pools, version_notes(self.variables)
        if added:
            names = ", ".join(added)
            remarks.append(f"Added {names}, to keep the measured pool size where more CPUs show.")
        if unsized:
            remarks.append(
                f"The pool size of {' and '.join(unsized)} was not measured, so it grows with the "
                "CPUs that show. To fix it, sweep threads and export that row."
            )
        if self.choice.serves_model:
            remarks.append(f"The server must be able to import the {SNIPPET} of this same export.")
        if self.ships_folder:
            remarks.append(
                f"{SNIPPET} needs {SNIPPET_FOLDER}/ beside it, and the packages in "
                f"{SNIPPET_FOLDER}/requirements.txt."
            )
        if len(self.choice.launches) > 1:
            remarks.append("The processes were measured on bare calls, with no server in front.")
        if self.packages:
            where = "in the image" if self.image else "on the host"
            remarks.append(
                f"LD_PRELOAD needs its library {where} (on Debian and Ubuntu: "
                f"{' '.join(self.packages)}); without it the usual allocator runs."
            )
        return remarks

    @property
    def image_contents(self) -> tuple[str, ...]:
        """What the image needs, and a format that only runs an image therefore leaves out."""
        needs = [SNIPPET] if self.choice.serves_model else []
        needs += [f"{SNIPPET_FOLDER}/", "its requirements"] if self.ships_folder else []
        needs += self.packages
        where = 'which the "dockerfile" export puts in the image'
        return (f"{', '.join(needs)} ({where})",) if needs else ()

    def workers_note(self) -> list[str]:
        return [workers_note(self.workers)] if self.sets_workers else []

    def header(self, usage: str, *notes: str, left_out: tuple[str, ...] = ()) -> str:
        """Comment lines. Docker takes directives from the first, so they hold no user's text."""
        claim = Claim(
            self.choice,
            self.variables_of(0),
            self.keeps_pinning,
            True,
            self._dropped,
            self.choice.serves_model,
        )
        program = self.choice.summary.header.workload.program
        lines = [
            "Exported by cputune",
            f"{MEASURED_CPUS}{self.cpus:g}",
            usage,
            *self.choice.provenance(),
            claim.gain(f"Gain of these settings, for {program} on that machine", _UNMEASURED),
            f"Leaves out: {'; '.join([*claim.left_out(), *left_out]) or 'nothing'}.",
            *claim.advice(),
            *self._remarks(),
            *notes,
        ]
        return "".join(f"# {one_line(line)}\n" for line in lines)

    def quota_note(self) -> list[str]:
        """A warning for a format that limits CPU time, unless the sweep ran under that limit."""
        if self.choice.summary.header.machine.quota == self.cpus:
            return []
        if 0 < len(self.mask) <= self.cpus and self.masks != "none":
            return []
        return ["The CPU limit is a quota of time, which the sweep did not run under."]
