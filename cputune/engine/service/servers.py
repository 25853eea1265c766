"""Starts warm servers. Several may load side by side, but only one is under load at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import fmean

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
        self._loadings_s: dict[int, list[float]] = {}
        """How long it took until all workers had loaded, by how many loaded at once."""
        self._warmings_s: list[float] = []
        self._waiting: dict[int, ProcessWorker] = {}
        self.may_overlap = True
        """False once a server has shown that it disturbs another, or cannot start beside one."""

    def start_s(self, *counts: int) -> float:
        """About how long it takes to start these servers together, and to probe and end each."""
        if not self._warmings_s:
            return 0.0
        known = min(self._loadings_s, key=lambda count: abs(count - sum(counts)))
        crowding = max(sum(counts) / max(known, self._request.machine.capacity), 1)
        return fmean(self._loadings_s[known]) * crowding + len(counts) * fmean(self._warmings_s)

    def outside_load(self) -> float:
        """Between starts there is neither a server nor a load generator to count."""
        return self._launcher.outside_load()

    def _patience_s(self, *counts: int) -> float:
        if expected_s := self.start_s(*counts):
            return self._request.timeout_s or max(START_FACTOR * expected_s, LEAST_PATIENCE_S)
        return self._request.timeout_s or FIRST_START_SHARE * self._budget.seconds

    def probe(self, worker: ProcessWorker, alone_s: float | None = None) -> Probed:
        parts_s = alone_s or self._alone_s, SATURATED_FACTOR * self._alone_s
        probed: Probed = worker.ask_job("probe", self._budget.seconds, *parts_s)
        return probed

    def _started(self, orders: Sequence[Order], counts: Sequence[int]) -> list[ProcessWorker]:
        """Servers whose workers have all loaded. If one fails, all are ended and that is raised."""
        self._budget.check()
        began, patience_s = self._budget.now(), self._patience_s(*counts)
        started = self._launcher.start(orders)
        workers = [each for each in started if isinstance(each, ProcessWorker)]
        try:
            for each, count in zip(started, counts, strict=True):
                if isinstance(each, WorkerFailure):
                    raise each
                rests = each.ask_job("await_workers", self._budget.seconds, count, patience_s)
                self.may_overlap &= rests
        except BaseException:
            self._launcher.end(workers)
            raise
        self._loadings_s.setdefault(sum(counts), []).append(self._budget.now() - began)
        return workers

    @contextmanager
    def started_ahead(self, orders: Sequence[Order], counts: Sequence[int]) -> Iterator[None]:
        """Start these servers side by side. They wait, idle, until `running` asks for them."""
        workers: list[ProcessWorker] = []
        try:
            if len(orders) > 1 and self.may_overlap:
                workers = self._started(orders, counts)
        except WorkerFailure:  # They may need the same lock or port, so each gets a start alone.
            self.may_overlap = False
        if self.may_overlap:
            self._waiting = dict(zip((order.candidate for order in orders), workers, strict=False))
        else:
            self._launcher.end(workers)
        try:
            yield
        finally:
            self._waiting = {}
            self._launcher.end(workers)

    @contextmanager
    def running(
        self, launch: Launch, workers: int, index: int | None = None, read_back: bool = False
    ) -> Iterator[Running]:
        """Without `index`, it is a further server with default settings. Raises WorkerFailure."""
        began, order = self._budget.now(), Order(index or BASELINE, (launch,))
        ahead = None if index is None else self._waiting.pop(index, None)
        worker = ahead or self._started([order], [workers])[0]
        try:
            loaded, patience_s = self._budget.now(), self._patience_s(workers)
            accepting = worker.ask_job("warm_up", self._budget.seconds, workers, patience_s)
            start_s = self._budget.now() - began
            order = order._replace(read_back=read_back, grade=bool(self._request.quality))
            worker.warm(order, start_s, warms_up=True)
            probed = self.probe(worker)
            # The worker is only the load generator, so its own figures say nothing.
            worker.readbacks = [
                replace(
                    seen,
                    first_call_s=None,
                    ready_s=None if ahead else start_s,
                    peak_bytes=probed.memory_bytes,
                    busy_threads=probed.busy_threads,
                )
                for seen in worker.readbacks
            ]
            self._warmings_s.append(self._budget.now() - loaded + ENDING_S)
            yield Running(worker, accepting, probed)
        finally:
            self._launcher.end([worker])
