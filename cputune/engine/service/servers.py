"""Starts a warm server for a launch. Only one is under load at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cputune.engine.request import Request
from cputune.engine.workers.contract import Budget, Order, WorkerFailure
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.records.header import BASELINE
from cputune.settings.launch import Launch
from cputune.workloads.service.replies import Probed

# Unless timeout= says otherwise, the first server may take this share of the budget to answer,
# and a later one this many times what is expected of it.
FIRST_START_SHARE, START_FACTOR, LEAST_PATIENCE_S = 0.5, 4, 10.0
# The two parts of a probe each take a share of the budget, within bounds.
ALONE_SHARE, LEAST_ALONE_S, MOST_ALONE_S, SATURATED_FACTOR = 1 / 500, 0.1, 2.0, 2.5
ENDING_S = 0.3


@dataclass(frozen=True, slots=True)
class Running:
    worker: ProcessWorker
    accepting: int
    """How many of its processes take connections."""
    probed: Probed


class Servers:
    def __init__(self, request: Request, launcher: ProcessLauncher, budget: Budget) -> None:
        self._request, self._launcher, self._budget = request, launcher, budget
        self._alone_s = min(max(ALONE_SHARE * request.budget_s, LEAST_ALONE_S), MOST_ALONE_S)
        self._starts_s: dict[int, list[float]] = {}

    def start_s(self, workers: int) -> float:
        """About how long it takes to start, warm, probe and end a server."""
        if not self._starts_s:
            return 0.0
        known = min(self._starts_s, key=lambda count: abs(count - workers))
        capacity, seen = self._request.machine.capacity, self._starts_s[known]
        return sum(seen) / len(seen) * max(workers / max(known, capacity), 1)

    def outside_load(self) -> float:
        """Between starts there is neither a server nor a load generator to count."""
        return self._launcher.outside_load()

    def _patience_s(self, workers: int) -> float:
        if expected_s := self.start_s(workers):
            return self._request.timeout_s or max(START_FACTOR * expected_s, LEAST_PATIENCE_S)
        return self._request.timeout_s or FIRST_START_SHARE * self._budget.seconds

    def probe(self, worker: ProcessWorker, alone_s: float | None = None) -> Probed:
        parts_s = alone_s or self._alone_s, SATURATED_FACTOR * self._alone_s
        probed: Probed = worker.ask_job("probe", self._budget.seconds, *parts_s)
        return probed

    @contextmanager
    def running(
        self, launch: Launch, workers: int, index: int = BASELINE, read_back: bool = False
    ) -> Iterator[Running]:
        """Raises WorkerFailure."""
        self._budget.check()
        began, order = self._budget.now(), Order(index, (launch,))
        (worker,) = self._launcher.start([order])
        if isinstance(worker, WorkerFailure):
            raise worker
        try:
            patience_s = self._patience_s(workers)
            accepting = worker.ask_job("warm_up", self._budget.seconds, workers, patience_s)
            start_s = self._budget.now() - began
            worker.warm(order._replace(read_back=read_back), start_s, warms_up=True)
            probed = self.probe(worker)
            # The worker is only the load generator, so its own figures say nothing.
            worker.readbacks = [
                replace(
                    seen,
                    first_call_s=None,
                    ready_s=start_s,
                    peak_bytes=probed.memory_bytes,
                    busy_threads=probed.busy_threads,
                )
                for seen in worker.readbacks
            ]
            self._starts_s.setdefault(workers, []).append(self._budget.now() - began + ENDING_S)
            yield Running(worker, accepting, probed)
        finally:
            self._launcher.end([worker])
