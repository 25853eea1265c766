"""The real workers of one sweep, from launch to clean-up."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

import psutil

from cputune.engine.workers.contract import Budget, Order, Worker, WorkerFailure
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.loading import Loader
from cputune.engine.workers.other_python import lending_folder, own_path
from cputune.engine.workers.process import DESCRIPTORS_PER_PROCESS, Process, new_interpreter
from cputune.engine.workers.templates import Template, Templates
from cputune.errors import CputuneError
from cputune.hardware.detect import free_memory
from cputune.hardware.load import outside_load
from cputune.hardware.machine import Machine
from cputune.records.replies import Setup
from cputune.settings.launch import Launch
from cputune.settings.runtimes import PYTORCH
from cputune.settings.telemetry import OPT_OUTS
from cputune.settings.variables import BINDING_VARIABLES
from cputune.worker import watchdog
from cputune.workloads.base import Workload
from cputune.workloads.data import pickling
from cputune.workloads.job import INSTANCE_VARIABLE, SCRATCH_VARIABLE
from cputune.workloads.pairs.pair import Pair, WorkerHost

# Past this, starting workers side by side is limited by the disk rather than the CPUs.
MAX_WIDTH = 8
SPARE_DESCRIPTORS = 32
TEARDOWN_S = 10.0
HOLDING = (
    "other workers were alive and suspended, and set-up cannot finish if it waits for a lock, "
    "a port or a file that one of them holds"
)


class ProcessLauncher:
    """Use it in a `with` block: on the way out, no process or file of the sweep is left."""

    def __init__(
        self, workload: Workload, machine: Machine, environment: Mapping[str, str], budget: Budget
    ) -> None:
        self._workload, self._machine, self._budget = workload, machine, budget
        self._environment = environment
        self.width = max(1, min(int(machine.capacity), MAX_WIDTH))
        self._live: set[ProcessWorker] = set()
        self._footprint = 1
        self._templates = Templates(self._start_template, machine)
        self._loader = Loader(self._spawn, self.room, self._templates, budget, self.width)

    def __enter__(self) -> Self:
        self._scratch = Path(tempfile.mkdtemp(prefix="cputune-"))
        self._import_log = self._scratch / "imports"
        sweep = [str(os.getpid()), SCRATCH_VARIABLE, str(self._scratch)]
        self._watchdog = subprocess.Popen(
            [sys.executable, "-P", watchdog.__file__, *sweep],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            with (self._scratch / "workload").open("wb") as file:
                pickling.dump(self._workload, file)
        except BaseException as error:
            self.__exit__()
            if isinstance(error, OSError):
                raise CputuneError(
                    f"cannot write to {self._scratch.parent}: {error.strerror}; "
                    "make room there, or set TMPDIR."
                ) from None
            raise
        self._memory = free_memory() // 2
        spare = resource.getrlimit(resource.RLIMIT_NOFILE)[0] - SPARE_DESCRIPTORS
        self._most_processes = (spare - psutil.Process().num_fds()) // DESCRIPTORS_PER_PROCESS
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.end(list(self._live))
            self._templates.close()
        finally:
            watchdog.clean_up(SCRATCH_VARIABLE, str(self._scratch))
            self._watchdog.kill()
            self._watchdog.wait()

    def room(self) -> int:
        live = sum(len(worker.processes) for worker in self._live) + len(self._templates)
        return min(self._memory // self._footprint, self._most_processes) - live

    def outside_load(self) -> float:
        return outside_load(self._machine)

    def _host(self, launch: Launch) -> WorkerHost:
        workload = self._workload
        return workload.side(launch.options).host if isinstance(workload, Pair) else WorkerHost()

    def _environment_of(self, launch: Launch) -> dict[str, str]:
        own = {**self._host(launch).variables, **launch.variables}
        return {**OPT_OUTS, **self._environment, **own, SCRATCH_VARIABLE: str(self._scratch)}

    def _setup(self, launch: Launch) -> Setup:
        machine, is_other = self._machine, bool(self._host(launch).python)
        return Setup(
            workload=str(self._scratch / "workload"),
            path=own_path() if is_other else list(sys.path),
            other_python=is_other,
            # Always a mask: this thread's own may have been narrowed by an OpenMP runtime.
            cpus=list(launch.cpus or machine.cpus) if machine.can_pin else [],
            binds=bool(launch.cpus and BINDING_VARIABLES & launch.variables.keys()),
            options=launch.options,
            under_quota=bool(machine.quota),
        )

    def _start_template(self, launch: Launch) -> Template:
        setup = replace(self._setup(launch), import_log=str(self._import_log))
        return Template(self._environment_of(launch), setup)

    @property
    def imports_are_costly(self) -> bool:
        return self._templates.imports_are_costly

    def expect(self, launches: Iterable[Launch]) -> None:
        self._templates.expect(launches)

    def stop_forking(self) -> None:
        self._templates.are_allowed = False

    def _process(self, launch: Launch, instance: int, may_fork: bool) -> Process:
        """Raises OSError."""
        own = {INSTANCE_VARIABLE: str(instance)}
        if may_fork and (template := self._templates.ready_for(launch)):
            with suppress(ChildProcessError):
                return Process(template.fork(launch.variables | own), template.ready)
        python = self._host(launch).python
        home = lending_folder(self._scratch) if python else None
        return Process(new_interpreter(self._environment_of(launch) | own, python, home))

    def _spawn(self, order: Order, request: str = "prepare") -> ProcessWorker:
        worker = ProcessWorker(self._budget, self._scratch, self._workload.suspends, self._machine)
        self._live.add(worker)
        for instance, launch in enumerate(order.launches):
            try:
                worker.processes.append(self._process(launch, instance, order.may_fork))
            except OSError as error:
                worker.refusal = f"the worker could not be started: {error.strerror}"
                break
            import_log = str(self._import_log) if order.logs_imports else ""
            worker.processes[-1].ask(request, replace(self._setup(launch), import_log=import_log))
        return worker

    def convert(self, order: Order, is_timed: bool, ahead: Sequence[Order] = ()) -> None:
        # A pool that takes every CPU spins against templates, and against any other program.
        threads = max(int(min(self._machine.capacity, self._machine.cores)) // 2, 1)
        variables = {} if is_timed else dict.fromkeys(PYTORCH.thread_variables, str(threads))
        launch = Launch(variables, options=order.launches[0].options)
        order = order._replace(launches=(launch,))
        spawn = partial(self._spawn, request="prepare_conversion")
        worker = self._loader.convert(order, spawn, None if is_timed else ahead)
        self.end([worker])
        try:
            worker.check()
        except WorkerFailure as failure:
            if not (worker.is_fork and failure.status in ("failed", "timeout")):
                raise self._explained(failure) from None
            self.convert(order._replace(may_fork=False), is_timed)

    def _explained(self, failure: WorkerFailure) -> WorkerFailure:
        if failure.status == "timeout" and self._live and self._workload.suspends:
            failure.reason += f"; {HOLDING}"
        return failure

    def start_first(self, order: Order, for_templates: bool) -> ProcessWorker | WorkerFailure:
        """The baseline's first worker. Templates import what it does, as it goes."""
        # Outside Linux, system libraries break in a fork.
        self._templates.are_allowed = for_templates and sys.platform == "linux"
        self._import_log.touch()
        (worker,) = self.start([order._replace(logs_imports=self._templates.are_allowed)])
        if isinstance(worker, ProcessWorker):
            self._templates.loaded = worker.readbacks[0].runtimes
        return worker

    def start(
        self, orders: Sequence[Order], ahead: Sequence[Order] = ()
    ) -> list[ProcessWorker | WorkerFailure]:
        """Workers load side by side. Each then makes its first call alone."""
        started, early = self._budget.now(), set(self._loader.early)
        workers = self._loader.load(orders, ahead)
        start_s = self._budget.now() - started
        for worker in workers:
            worker.suspend()
        results: list[ProcessWorker | WorkerFailure] = []
        for order, worker in zip(orders, workers, strict=True):
            try:
                worker.warm(order, start_s, self._workload.warms_up)
                self._footprint = max([self._footprint, *(r.peak_bytes for r in worker.readbacks)])
                results.append(worker)
            except WorkerFailure as failure:
                self.end([worker])
                if worker in early and failure.status == "failed":
                    results += self.start([order])  # It may not have survived its long wait.
                    continue
                failure.of_fork = worker.is_fork
                results.append(self._explained(failure))
        return results

    def end(self, workers: Iterable[Worker]) -> None:
        ending = self._live & set(workers)
        processes = [process for worker in ending for process in worker.processes]
        trees = [process.tree() for process in processes]
        # A teardown may need the worker's helpers, so they are resumed and end after it.
        tearing_down = [process for process in processes if process.has_teardown]
        for process in tearing_down:
            process.terminate()
        for process in tearing_down:
            process.wait_for_teardown(TEARDOWN_S)
        watchdog.end_all([member for tree in trees for member in tree])
        for process in processes:
            process.close()
        self._live -= ending
