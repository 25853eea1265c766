"""ct.service: what to start, what to send it, and which layouts are worth trying."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.load import LIMIT, SERVICE, WORKERS
from cputune.settings.allocators import installed_allocators
from cputune.settings.axes import ALLOCATOR, INSTANCES, THREADS, WAIT
from cputune.settings.axis import Axis
from cputune.settings.launch import Options
from cputune.settings.limits import amount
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
from cputune.workloads.job import Job
from cputune.workloads.service.endpoint import Endpoint, checked_endpoint

PORT = "port"
WORKERS_VARIABLE = "WEB_CONCURRENCY"
WORKER_COUNT = Axis(WORKERS, kind="count")
# Beyond this a request's own timeout would outlast any budget.
MAX_LIMIT_S = 60.0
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


class Service(Workload):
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

    def __init__(
        self, argv: list[str], endpoint: Endpoint, limit_s: float, workers: int | None
    ) -> None:
        self.argv, self.endpoint, self.limit_s, self.workers = argv, endpoint, limit_s, workers
        # Arguments, paths, headers and bodies may hold secrets, so a result keeps none of them.
        runs_module = argv[1:2] == ["-m"] and argv[2:] and argv[2].isidentifier()
        self.name = argv[2] if runs_module else command(argv).name
        self.program = f"the service {self.name}"
        count = "" if workers is None else f", workers={workers}"
        self.code = f"ct.service(argv, p99={limit_s!r}{count}, **request)"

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

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        has_pools = any(RUNTIMES[name].thread_variables for name in RUNTIMES.keys() & loaded)
        layouts = [(count, threads if has_pools else None) for count, threads in _layouts(machine)]
        baseline = self.params_in({})[WORKERS], None
        return [{WORKERS: [w], THREADS.name: [t]} for w, t in layouts if (w, t) != baseline]

    def variations(self, loaded: Collection[str], threads: int | None) -> list[Grid]:
        """What to try on top of the best layout, which has this many threads."""
        spins = threads != 1 and any(RUNTIMES[name].wait for name in RUNTIMES.keys() & loaded)
        waiting: list[Grid] = [{WAIT.name: ["sleep"]}] if spins else []
        return [*waiting, {ALLOCATOR.name: installed_allocators()}]

    def prepare(self, options: Options) -> Job:
        from cputune.workloads.service.job import ServiceJob
        from cputune.workloads.service.server import Server, free_port

        port = free_port()
        server = Server(filled(self.argv, self.params_in(options) | {PORT: port}), port)
        return ServiceJob(server, self.endpoint, self.limit_s, self.spare_cpus, self.spare_cores)

    def parameters(self) -> dict[str, Any]:
        return {LIMIT: self.limit_s}

    def digest(self) -> str:
        """With the module of an argument such as app:app. Without headers, as tokens change."""
        from cputune.workloads.data.pickling import digest_of

        modules = [word.partition(":")[0].replace(".", "/") for word in self.argv if ":" in word]
        program = command([*self.argv, *(f"{module}.py" for module in modules)])
        return digest_of((program.digest(), self.endpoint.method, self.endpoint.bodies))


def service(
    argv: Sequence[str | os.PathLike[str]],
    *,
    p99: float | str,
    path: str = "/",
    json: object = None,
    data: bytes | str | Sequence[bytes | str] | None = None,
    headers: Mapping[str, str] | None = None,
    method: str | None = None,
    ready: str | None = None,
    workers: int | None = None,
) -> Service:
    """Your own HTTP server. A sweep finds the highest rate at which its p99 limit holds.

    argv:    the command that starts it, with `{port}` where the port goes and `{workers}` where
             the worker count goes. Without `{workers}`, the count is set as WEB_CONCURRENCY.
    p99:     the limit, in seconds or as text such as "150ms".
    json:    a list of payloads, which requests take in turn; or one that is not a list.
    data:    raw bodies, in place of `json`.
    method:  by default POST if there is a body, and else GET.
    ready:   a path that answers GET with a status of 2xx once the server is ready.
    workers: how many you run today, which is the baseline; by default 1.
    """
    words = command(argv).argv
    if not has_placeholder(words, PORT):
        raise InputError(
            "the command has no {port}; put it where the server takes its port, as in "
            "--bind 127.0.0.1:{port}. cputune chooses one for each start."
        )
    if (limit_s := amount(LIMIT, p99)) > MAX_LIMIT_S:
        raise InputError(
            f"p99={p99!r} is over {MAX_LIMIT_S:.0f} seconds; give seconds, such as 0.15, or text "
            'such as "150ms".'
        )
    count = None if workers is None else int(WORKER_COUNT.checked(workers))
    endpoint = checked_endpoint(method, path, headers, json, data, ready)
    return Service(words, endpoint, limit_s, count)
