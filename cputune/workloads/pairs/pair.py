"""Two versions of a workload as one, for ct.versus and ct.check."""

import io
import pickle
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from cputune.errors import InputError
from cputune.settings.axis import Axis, Configuration
from cputune.settings.launch import Options
from cputune.settings.runtimes import Runtime
from cputune.workloads.base import Workload
from cputune.workloads.job import Job

VERSION = Axis("version", ("old", "new"), "Which of the two versions runs.", lesson=1)


@dataclass(frozen=True, slots=True)
class WorkerHost:
    """Where a worker runs, beyond its launch. Nothing of this is stored."""

    python: str | None = None
    """Another environment's interpreter."""
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Side:
    """It is unpickled only in its own workers, so that neither imports for the other."""

    pickled: bytes
    digest: str
    host: WorkerHost = field(default_factory=WorkerHost)

    @classmethod
    def of(cls, workload: Workload, host: WorkerHost | None = None) -> "Side":
        # These are imported late, as a worker in another Python may lack what they need.
        from cputune.workloads.command.workload import Command
        from cputune.workloads.data.pickling import dump
        from cputune.workloads.service.workload import ONLY_SWEPT, Service

        if isinstance(workload, Service):
            raise InputError(f"{ONLY_SWEPT}, with baseline= for the settings to compare against.")
        if isinstance(workload, Command):
            workload = workload.showing_output()
        dump(workload, file := io.BytesIO())
        return cls(file.getvalue(), workload.digest(), host or WorkerHost())

    def load(self) -> Workload:
        workload: Workload = pickle.loads(self.pickled)
        return workload


class Pair(Workload):
    kind = "versus"
    runs_users_code = True
    axes: tuple[Axis, ...] = (VERSION,)

    def __init__(self, old: Side, new: Side, like: Workload, name: str) -> None:
        self._old, self._new = old, new
        self.name, self.program, self.warms_up = name, like.program, like.warms_up

    def is_new(self, options: Options) -> bool:
        return bool(options.get(VERSION.name) == "new")

    def side(self, options: Options) -> Side:
        return self._new if self.is_new(options) else self._old

    def prepare(self, options: Options) -> Job:
        workload = self.side(options).load()
        workload.is_version = True
        return workload.prepare({})

    def complete(self, configuration: Configuration) -> Configuration:
        return {VERSION.name: "old", **configuration}

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return []

    def digest(self) -> str:
        return f"{self._old.digest}:{self._new.digest}"
