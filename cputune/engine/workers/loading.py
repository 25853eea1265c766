"""Keeps every CPU at work while workers are set up.

The CPUs that the ordered workers leave go first to workers that will be ordered later, and then to
templates. All of that has ended, or is suspended, before anything is timed.
"""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from cputune.engine.workers.contract import Budget, Deadline, Order
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.process import Process, wait
from cputune.engine.workers.templates import Templates
from cputune.settings.launch import Launch

TEMPLATE_POLL_S = 0.01
# The baseline and one challenger always run, so templates leave room for them in memory.
# A new interpreter that starts early may wait through the race, so it leaves twice as much.
KEPT_ROOM = 2


def _deadline(orders: Iterable[Order]) -> Deadline:
    return Deadline(max(order.start_timeout_s for order in orders), "set-up")


def _sets_up_alike(one: Order, other: Order) -> bool:
    return (one.launches, one.may_fork) == (other.launches, other.may_fork)


class Loader:
    def __init__(
        self,
        spawn: Callable[[Order], ProcessWorker],
        room: Callable[[], int],
        templates: Templates,
        budget: Budget,
        width: int,
    ) -> None:
        self._spawn, self._room, self._templates = spawn, room, templates
        self._budget, self._width = budget, width
        self._ordered: list[Process] = []
        self.early: dict[ProcessWorker, Order] = {}
        """Workers that were started before they were ordered. They have made no call."""

    def _busy_early(self) -> list[Process]:
        return [each for worker in self.early for each in worker.processes if each.busy]

    def _idle_cpus(self, *, fills_waits: bool = False) -> int:
        """With `fills_waits`, a set-up that waits for the disk or the network leaves its CPU."""
        for process in self._busy_early():
            process.collect()
        busy = [process for process in self._ordered if process.busy] + self._busy_early()
        return self._width - sum(not (fills_waits and process.is_asleep()) for process in busy)

    def _may_start_early(self, order: Order) -> bool:
        spare = self._room() - len(order.launches)
        if order.may_fork:
            return spare >= 0 and all(map(self._templates.ready_for, order.launches))
        return spare >= 2 * KEPT_ROOM

    def _start_early(self, orders: Sequence[Order], cpus: int) -> None:
        """That pays only where a start takes seconds."""
        started = list(self.early.values())
        for order in orders if self._templates.imports_are_costly else ():
            if twin := next((each for each in started if _sets_up_alike(each, order)), None):
                started.remove(twin)
            elif len(order.launches) <= cpus and self._may_start_early(order):
                self.early[self._spawn(order)] = order
                cpus -= len(order.launches)

    def _use_idle_cpus(self, ahead: Sequence[Order], *, fills_waits: bool) -> None:
        """Templates always fill waits, as they can be paused when the CPU is needed again."""
        self._start_early(ahead, self._idle_cpus(fills_waits=fills_waits))
        self._templates.advance(self._idle_cpus(fills_waits=True), (), self._room() - KEPT_ROOM)

    def _await_templates(self, orders: Sequence[Order], meanwhile: Sequence[Order]) -> None:
        """Wait up to the time limit for set-up. After that, workers get new interpreters."""
        needed = [launch for order in orders if order.may_fork for launch in order.launches]
        end = self._budget.now() + _deadline(orders).timeout_s
        # The baseline's template comes first, as its import time shows whether others pay.
        for launches in ([Launch()], needed) if needed else ():
            while self._budget.now() < end:
                cpus = max(self._idle_cpus(), 1)
                if self._templates.advance(cpus, launches, self._room() - KEPT_ROOM):
                    break
                self._start_early(meanwhile, self._idle_cpus(fills_waits=True) - 1)
                self._budget.check()
                time.sleep(TEMPLATE_POLL_S)
        self._templates.advance(0)

    def _claim(self, order: Order) -> ProcessWorker | None:
        for worker, early in self.early.items():
            if _sets_up_alike(early, order):
                del self.early[worker]
                return worker
        return None

    def _finish(self, ahead: Sequence[Order]) -> None:
        """An early set-up runs to its end, since one that was paused might hold a lock."""
        meanwhile = partial(self._use_idle_cpus, ahead, fills_waits=True)
        while busy := self._busy_early():
            wait(busy, self._budget, _deadline(self.early.values()), meanwhile)
        self._templates.advance(0)
        for worker in self.early:
            worker.suspend()

    def load(self, orders: Sequence[Order], ahead: Sequence[Order]) -> list[ProcessWorker]:
        """Workers that have been set up side by side. Some may have failed."""
        forks = [order for order in ahead if order.may_fork]
        self._await_templates(orders, [*orders, *forks])
        workers = [self._claim(order) or self._spawn(order) for order in orders]
        self._ordered = [process for worker in workers for process in worker.processes]
        if any(process.busy for process in self._ordered):
            self._start_early(ahead, self._idle_cpus())
        # Only forks start later on, as a new interpreter would outlast the others by far.
        meanwhile = partial(self._use_idle_cpus, forks, fills_waits=True)
        wait(self._ordered, self._budget, _deadline(orders), meanwhile)
        self._finish(forks)
        return workers

    def convert(
        self,
        order: Order,
        spawn: Callable[[Order], ProcessWorker],
        ahead: Sequence[Order] | None,
    ) -> ProcessWorker:
        """The worker that has converted. If `ahead` is None, nothing runs beside it."""
        self._await_templates([order], ())
        self._ordered = (worker := spawn(order)).processes
        meanwhile = partial(self._use_idle_cpus, ahead or (), fills_waits=False)
        watch = None if ahead is None else meanwhile
        wait(self._ordered, self._budget, _deadline([order]), watch)
        for process in self._ordered:
            if not process.failure:
                process.ask("convert")
        wait(self._ordered, self._budget, Deadline(math.inf, "a conversion"), watch)
        self._finish(())
        return worker
