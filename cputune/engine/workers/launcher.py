"""The real workers of one sweep, from launch to clean-up."""

import math
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import psutil

from cputune.engine.workers.contract import Budget, Order, Worker, WorkerFailure
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.other_python import lending_folder, own_path
from cputune.engine.workers.process import DESCRIPTORS_PER_PROCESS, Process, wait
from cputune.errors import CputuneError
from cputune.hardware.detect import free_memory
from cputune.hardware.load import outside_load
from cputune.hardware.machine import Machine
from cputune.records.replies import Setup
from cputune.settings.launch import Launch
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

    def __enter__(self) -> Self:
        self._scratch = Path(tempfile.mkdtemp(prefix="cputune-"))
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
        finally:
            watchdog.clean_up(SCRATCH_VARIABLE, str(self._scratch))
            self._watchdog.kill()
            self._watchdog.wait()

    def room(self) -> int:
        live = sum(len(worker.processes) for worker in self._live)
        return min(self._memory // self._footprint, self._most_processes) - live

    def outside_load(self) -> float:
        return outside_load(self._machine)

    def _host(self, launch: Launch) -> WorkerHost:
        workload = self._workload
        return workload.side(launch.options).host if isinstance(workload, Pair) else WorkerHost()

    def _spawn(self, order: Order, request: str = "prepare") -> ProcessWorker:
        machine, scratch = self._machine, self._scratch
        worker = ProcessWorker(self._budget, scratch, self._workload.suspends)
        self._live.add(worker)
        for instance, launch in enumerate(order.launches):
            host = self._host(launch)
            own = {SCRATCH_VARIABLE: str(scratch), INSTANCE_VARIABLE: str(instance)}
            environment = {**OPT_OUTS, **self._environment, **host.variables, **launch.variables}
            home = lending_folder(scratch) if host.python else None
            try:
                worker.processes.append(Process(environment | own, host.python, home))
            except OSError as error:
                worker.refusal = f"the worker could not be started: {error.strerror}"
                break
            setup = Setup(
                workload=str(scratch / "workload"),
                path=own_path() if host.python else list(sys.path),
                other_python=bool(host.python),
                # Always a mask: this thread's own may have been narrowed by an OpenMP runtime.
                cpus=list(launch.cpus or machine.cpus) if machine.can_pin else [],
                binds=bool(launch.cpus and BINDING_VARIABLES & launch.variables.keys()),
                options=launch.options,
                under_quota=bool(machine.quota),
            )
            worker.processes[-1].ask(request, setup)
        return worker

    def convert(self, order: Order) -> None:
        worker = self._spawn(
            order._replace(launches=(Launch(options=order.launches[0].options),)), "convert"
        )
        try:
            wait(worker.processes, self._budget, math.inf, "conversion")
            worker.check()
        finally:
            self.end([worker])

    def start(self, orders: Sequence[Order]) -> list[ProcessWorker | WorkerFailure]:
        """Workers load side by side. Each then makes its first call alone."""
        started = self._budget.now()
        workers = [self._spawn(order) for order in orders]
        processes = [process for worker in workers for process in worker.processes]
        wait(processes, self._budget, max(order.start_timeout_s for order in orders), "set-up")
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
                if failure.status == "timeout" and self._live and self._workload.suspends:
                    failure.reason += f"; {HOLDING}"
                results.append(failure)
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
