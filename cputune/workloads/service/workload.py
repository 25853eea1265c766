"""A service: what to start, what to send it, and which layouts are worth trying."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.load import LIMIT, MODEL, SERVICE, WORKERS
from cputune.settings.allocators import installed_allocators
from cputune.settings.axes import ALLOCATOR, INSTANCES, THREADS, WAIT
from cputune.settings.axis import Axis, Configuration
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT
from cputune.settings.runtimes import RUNTIMES
from cputune.settings.space import Grid, layouts
from cputune.workloads.base import Workload
from cputune.workloads.command.programs import (
    check_on_path,
    check_placeholder,
    filled,
    has_placeholder,
)
from cputune.workloads.command.workload import command
from cputune.workloads.interfaces import Graded
from cputune.workloads.job import Job
from cputune.workloads.service.endpoint import Endpoint
from cputune.workloads.service.model import UNCHANGED, ServedModel, model_of

PORT = "port"
WORKERS_VARIABLE = "WEB_CONCURRENCY"
WORKER_COUNT = Axis(WORKERS, kind="count")
ONLY_SWEPT = (
    "a service's figure is the highest rate at which its p99 limit holds, which neither "
    "ct.versus, ct.check nor another objective measures; use ct.sweep"
)


def _layouts(machine: Machine) -> list[tuple[int, int | None]]:
    """Workers and threads: each way to fill the CPUs, and then what people usually run."""
    most = math.ceil(machine.capacity)
    full = layouts(machine)
    if most == machine.online == machine.cores > 1:  # the libraries' default, so the baseline
        full.remove((1, most))
    return [*full, (2 * most + 1, None), (most, None), (1, 1)]


class Service(Workload, Graded):
    kind = SERVICE
    axes = tuple(axis for axis in Workload.axes if axis is not INSTANCES)
    warms_up = False
    suspends = False
    default_budget_s = 300.0
    default_objective = "throughput"
    spare_cpus: tuple[int, ...] = ()
    """The load generator's own, if there are enough. A sweep sets this on its own copy."""
    spare_cores = 0
    """The cores that those belong to. The generator runs a process on each."""
    is_graded = False
    """Whether a floor on quality allows the model's rows of lower precision."""

    def __init__(
        self,
        argv: list[str],
        endpoint: Endpoint,
        limit_s: float,
        workers: int | None,
        model: ServedModel | None,
    ) -> None:
        self.argv, self.endpoint, self.limit_s, self.workers = argv, endpoint, limit_s, workers
        # Arguments, paths, headers and bodies may hold secrets, so a result keeps none of them.
        runs_module = argv[1:2] == ["-m"] and argv[2:] and argv[2].isidentifier()
        self.name = argv[2] if runs_module else command(argv).name
        self.program = f"the service {self.name}"
        count = "" if workers is None else f", workers={workers}"
        given = ", model=model_result" if model else ""
        self.code = f"ct.service(argv, p99={limit_s!r}{count}{given}, **request)"
        self.model, self.axes = model, (*self.axes, *(model.axes() if model else ()))

    @property
    def takes_count(self) -> bool:
        """Whether the command has a place for the worker count. If not, a variable carries it."""
        return has_placeholder(self.argv, WORKERS)

    @classmethod
    def from_text(cls, text: str) -> Workload:
        raise InputError("a service needs its command; write cputune tune --service.")

    def for_objective(self, objective: str) -> "Service":
        check_on_path(self.argv[0])
        if objective != self.default_objective:
            raise InputError(f"{ONLY_SWEPT}, and leave objective out.")
        return self

    def with_quality(self) -> "Service":
        if not self.model:
            raise InputError(
                "a service has a lower precision only with model=; leave quality= out."
            )
        twin = copy.copy(self)
        twin.is_graded = True
        return twin

    def is_lossy(self, configuration: Configuration) -> bool:
        return bool(self.model and (row := self.model.row(configuration)) and row.is_lossy)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        return self.model.options(configuration) if self.model else {}

    def param_default(self, name: str) -> object:
        if name == PORT:
            raise InputError("cputune chooses the port; leave it out of params=.")
        if name == WORKERS:
            return NO_DEFAULT if self.workers is None else self.workers
        check_placeholder(self.argv, name)
        return NO_DEFAULT

    def default_params(self, machine: Machine) -> Mapping[str, Sequence[object]]:
        """The parameters that its own `default_space` sweeps."""
        return {WORKERS: sorted({workers for workers, _ in _layouts(machine)})}

    def layouts(self, machine: Machine) -> list[Grid]:
        """The ways to fill the CPUs, the likeliest first."""
        return [{WORKERS: [w], THREADS.name: [t]} for w, t in layouts(machine)]

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        """A model's rows start in the likeliest layout, and the best gets the other layouts."""
        if self.model and any(rows := self.model.best(self.is_graded)):
            first = self.layouts(machine)[0]
            return [{**first, **{axis: [value] for axis, value in row.items()}} for row in rows]
        has_pools = any(RUNTIMES[name].thread_variables for name in RUNTIMES.keys() & loaded)
        usual = [(count, threads if has_pools else None) for count, threads in _layouts(machine)]
        baseline = self.params_in({})[WORKERS], None
        return [{WORKERS: [w], THREADS.name: [t]} for w, t in usual if (w, t) != baseline]

    def variations(self, loaded: Collection[str], threads: int | None) -> list[Grid]:
        """What to try on top of the best layout, which has this many threads."""
        spins = threads != 1 and any(RUNTIMES[name].wait for name in RUNTIMES.keys() & loaded)
        waiting: list[Grid] = [{WAIT.name: ["sleep"]}] if spins else []
        return [*waiting, {ALLOCATOR.name: installed_allocators()}]

    def prepare(self, options: Options) -> Job:
        from cputune.workloads.service.job import ServiceJob
        from cputune.workloads.service.server import Server, free_port

        port, params = free_port(), self.params_in(options)
        supplied = self.model.supply(options, params) if self.model else None
        variables = supplied.variables if supplied else {}
        server = Server(filled(self.argv, params | {PORT: port}), port, variables)
        spare = self.spare_cpus, self.spare_cores
        return ServiceJob(server, self.endpoint, self.limit_s, *spare, supplied)

    def parameters(self) -> dict[str, Any]:
        return {LIMIT: self.limit_s} | (self.model.parameters() if self.model else {})

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        if MODEL not in parameters:
            return ""
        model = model_of(parameters, options)
        return model[0].snippet(model[1], options) if model else UNCHANGED

    @staticmethod
    def snippet_files(parameters: dict[str, Any], options: Options) -> dict[str, Path | bytes]:
        model = model_of(parameters, options) if MODEL in parameters else None
        return model[0].snippet_files(model[1], options) if model else {}

    def digest(self) -> str:
        """With the module of an argument such as app:app. Without headers, as tokens change."""
        from cputune.workloads.data.pickling import digest_of

        modules = [word.partition(":")[0].replace(".", "/") for word in self.argv if ":" in word]
        program = command([*self.argv, *(f"{module}.py" for module in modules)])
        parts = program.digest(), self.endpoint.method, self.endpoint.bodies
        return digest_of((*parts, self.model.workload.digest) if self.model else parts)
