"""Gets a row's worker running: its conversion, its order, and a fork or a new interpreter."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from cputune.engine.calls.pace import Pace
from cputune.engine.checks.applied import is_doubtful
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.checks.vetting import Vetting
from cputune.engine.workers.contract import Budget, Launcher, Order, Worker, WorkerFailure
from cputune.engine.workers.failures import record_failure
from cputune.records.header import BASELINE, Conversion
from cputune.records.run import Run
from cputune.records.verdict import FEWEST_PAIRS
from cputune.settings.axes import THREADS
from cputune.settings.launch import Launch


class Starter:
    def __init__(
        self, run: Run, launcher: Launcher, budget: Budget, pace: Pace, check: OutputCheck
    ) -> None:
        self.run, self.launcher, self.budget, self.pace = run, launcher, budget, pace
        self._check, self._forks_work = check, False
        self.vetting = Vetting(run, check, budget, self._default_worker)
        self._converted: dict[str, WorkerFailure | None] = {}
        self.converting_s = 0.0
        self.announce: Callable[[str], None] = lambda message: None

    def order(self, index: int, launches: tuple[Launch, ...] | None = None) -> Order:
        candidate, timeout_s = self.run.candidates[index], self.pace.start_timeout_s()
        if self.run.header.question != "sweep":  # no other row waits, so set-up may take its time
            timeout_s = self.pace.timeout_s or math.inf
        unseen = index not in self.vetting.readbacks
        threads = candidate.configuration.get(THREADS.name)
        watch: float | None = int(threads) if unseen and threads else None
        if unseen and candidate.conversion and not threads:  # Other pools may spin beside its own.
            watch = math.inf
        grade = self.vetting.answers.is_graded(index)
        return Order(index, launches or candidate.launches, unseen, timeout_s, watch, grade)

    @contextmanager
    def _default_worker(self, launch: Launch) -> Iterator[Worker]:
        order, grade = self.order(BASELINE, (launch,)), self._check.quality is not None
        (worker,) = self.launcher.start([order._replace(grade=grade, wants_output=True)])
        if isinstance(worker, WorkerFailure):
            raise worker
        try:
            yield worker
        finally:
            self.launcher.end([worker])

    def pending_conversion(self, index: int) -> Conversion | None:
        needed = self.run.candidates[index].conversion
        return needed if needed and needed.name not in self._converted else None

    def convert(self, index: int, ahead: Sequence[Order] = ()) -> bool:
        """Whether what the candidate needs is there. Every other worker is suspended."""
        if pending := self.pending_conversion(index):
            self.announce(f"Converting the model for {pending.name}")
            began, self._converted[pending.name] = self.budget.now(), None
            # Whichever row wins, its confirmation will need these baselines.
            ahead = [*[self.order(BASELINE)] * FEWEST_PAIRS, *ahead]
            try:
                order = self.order(index)._replace(may_fork=True)
                self.launcher.convert(order, pending.is_timed, ahead)
            except WorkerFailure as error:
                self._converted[pending.name] = error
            self.converting_s += self.budget.now() - began
        needed = self.run.candidates[index].conversion
        if needed and (failure := self._converted[needed.name]):
            record_failure(self.run, index, failure)
            return False
        return True

    def launched(
        self, orders: Sequence[Order], ahead: Sequence[Order] = ()
    ) -> Iterator[tuple[int, Worker | WorkerFailure]]:
        """Each order's candidate and worker. As many start at a time as the launcher allows."""
        for first in range(0, len(orders), self.launcher.width):
            self.budget.check()
            batch = orders[first : first + self.launcher.width]
            for order, started in zip(batch, self.launcher.start(batch, ahead), strict=True):
                yield order.candidate, self._checked_fork(order, started)

    def _checked_fork(
        self, order: Order, started: Worker | WorkerFailure
    ) -> Worker | WorkerFailure:
        """A row is never blamed for what may come from forking: it gets a new interpreter."""
        if isinstance(started, WorkerFailure):
            suspects = ("failed",) if self._forks_work else ("failed", "timeout")
            if not (started.of_fork and started.status in suspects):
                return started
        else:
            candidate = self.run.candidates[order.candidate]
            baseline = self.vetting.readbacks[BASELINE]
            self._forks_work |= started.is_fork
            if not (started.is_fork and is_doubtful(candidate, started.readbacks, baseline)):
                return started
            self.launcher.end([started])
        (fresh,) = self.launcher.start([order._replace(may_fork=False)])
        if isinstance(started, WorkerFailure) and not self._forks_work:
            self._forks_work = isinstance(fresh, WorkerFailure)
            if not self._forks_work:
                self.launcher.stop_forking()
        return fresh
