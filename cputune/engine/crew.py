"""The real workers of one sweep, from launch to clean-up."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import psutil

from cputune.engine.contract import Budget, Order, Worker, WorkerFailure
from cputune.engine.process import DESCRIPTORS_PER_PROCESS, Process, wait
from cputune.errors import CputuneError
from cputune.hardware.detect import free_memory
from cputune.hardware.load import outside_load
from cputune.hardware.machine import Machine
from cputune.records.entries import Readback, Timing
from cputune.records.header import BASELINE
from cputune.settings.telemetry import OPT_OUTS
from cputune.worker import watchdog
from cputune.worker.timing import Turn
from cputune.workloads import pickling
from cputune.workloads.base import Workload
from cputune.workloads.job import SCRATCH_VARIABLE
from cputune.workloads.values import Leaf

# Past this, starting workers side by side is limited by the disk rather than the CPUs.
MAX_WIDTH = 8
SPARE_DESCRIPTORS = 32


def combine(timings: Sequence[Timing]) -> Timing:
    """The timing of instances that ran side by side."""
    calls = sum(timing.calls for timing in timings)
    tails = [timing.p99_s for timing in timings if timing.p99_s is not None]
    return Timing(
        calls=calls,
        elapsed_s=sum(timing.elapsed_s for timing in timings),
        wall_s=calls / sum(timing.calls / timing.wall_s for timing in timings),
        cpu_s=sum(timing.cpu_s for timing in timings),
        p99_s=max(tails) if len(tails) == len(timings) else None,
        quantiles_s=tuple(sorted(q for t in timings for q in t.quantiles_s)[:: len(timings)]),
        switches=sum(timing.switches for timing in timings),
        faults=sum(timing.faults for timing in timings),
        throttled_s=max(timing.throttled_s for timing in timings),
    )


class ProcessWorker:
    def __init__(self, budget: Budget) -> None:
        self.processes: list[Process] = []
        self.readbacks: list[Readback] = []
        self.notes: list[str] = []
        self.output: list[Leaf] | None = None
        self.refusal = ""
        self._budget = budget

    @property
    def printed_bytes(self) -> int:
        return sum(process.printed_bytes for process in self.processes)

    @property
    def failure(self) -> WorkerFailure | None:
        if self.refusal:
            return WorkerFailure("failed", self.refusal)
        return next((process.failure for process in self.processes if process.failure), None)

    def request(self, timeout_s: float, doing: str, request: str, *arguments: object) -> list[Any]:
        """Have every instance do something at once, then suspend them again."""
        for process in self.processes:
            process.ask(request, *arguments)
        wait(self.processes, self._budget, timeout_s, doing)
        for process in self.processes:
            process.suspend()
        if self.failure:
            raise self.failure
        return [process.reply for process in self.processes]

    def take(self, turn: Turn, timeout_s: float) -> Timing:
        return combine(
            [Timing(**reply) for reply in self.request(timeout_s, "a call", "turn", turn)]
        )

    def versions(self) -> dict[str, str]:
        return dict(self.request(self._budget.seconds, "set-up", "versions")[0])


class ProcessCrew:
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

    def _spawn(self, order: Order) -> ProcessWorker:
        worker, machine = ProcessWorker(self._budget), self._machine
        self._live.add(worker)
        for launch in order.launches:
            scratch = {SCRATCH_VARIABLE: str(self._scratch)}
            try:
                process = Process({**OPT_OUTS, **self._environment, **launch.variables, **scratch})
            except OSError as error:
                worker.refusal = f"the worker could not be started: {error.strerror}"
                break
            worker.processes.append(process)
            # Always a mask: this thread's own may have been narrowed by an OpenMP runtime.
            cpus = list(launch.cpus or machine.cpus) if machine.can_pin else []
            workload, path = str(self._scratch / "workload"), list(sys.path)
            process.ask("prepare", workload, path, cpus, launch.options, bool(machine.quota))
        return worker

    def start(self, orders: Sequence[Order]) -> list[ProcessWorker | WorkerFailure]:
        """Workers load side by side. Each then makes its first call alone."""
        started = self._budget.now()
        workers = [self._spawn(order) for order in orders]
        processes = [process for worker in workers for process in worker.processes]
        wait(processes, self._budget, max(order.start_timeout_s for order in orders), "set-up")
        start_s = self._budget.now() - started
        for process in processes:
            process.suspend()
        results: list[ProcessWorker | WorkerFailure] = []
        for order, worker in zip(orders, workers, strict=True):
            try:
                self._warm(order, worker, start_s)
                results.append(worker)
            except WorkerFailure as failure:
                self.end([worker])
                results.append(failure)
        return results

    def _warm(self, order: Order, worker: ProcessWorker, start_s: float) -> None:
        if worker.failure:
            raise worker.failure
        timeout_s, first_s = order.start_timeout_s, None
        if self._workload.warms_up or (order.read_back and order.candidate == BASELINE):
            replies = worker.request(timeout_s, "its first call", "first")
            first_s, worker.output = max(seconds for seconds, _ in replies), replies[0][1]
        if order.read_back:
            for fields, notes in worker.request(timeout_s, "set-up", "read_back"):
                readback = Readback(order.candidate, **fields)
                worker.readbacks.append(replace(readback, start_s=start_s, first_call_s=first_s))
                worker.notes = notes
                self._footprint = max(self._footprint, readback.peak_bytes)

    def end(self, workers: Iterable[Worker]) -> None:
        ending = self._live & set(workers)
        processes = [process for worker in ending for process in worker.processes]
        watchdog.end_all([member for process in processes for member in process.tree()])
        for process in processes:
            process.close()
        self._live -= ending
