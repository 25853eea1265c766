"""Starts workers and times them. Whatever happens goes into the run."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from cputune.analysis.disturbance import is_unusual
from cputune.engine.calls.long_calls import LongCalls
from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.engine.checks.applied import is_doubtful
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.checks.vetting import Vetting
from cputune.engine.workers.contract import Budget, Launcher, Lost, Order, Worker, WorkerFailure
from cputune.engine.workers.failures import record_failure
from cputune.records.entries import Slice, Stage, Timing
from cputune.records.header import BASELINE, Conversion
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.settings.axes import THREADS
from cputune.settings.launch import Launch

# A disturbed slice is taken again up to this often, if that costs at most this share of the time.
REPEATS, REPEAT_SHARE = 2, 0.1


class Bench:
    def __init__(
        self,
        run: Run,
        launcher: Launcher,
        budget: Budget,
        pace: Pace,
        check: OutputCheck,
        seed: int = 0,
        is_clocked: bool = True,
    ) -> None:
        self.run, self.launcher, self.budget, self.pace = run, launcher, budget, pace
        self._check, self.long_calls = check, LongCalls(run, pace, is_clocked)
        self._disturbed: dict[int, list[float]] = defaultdict(list)
        self._forks_work = False
        self._challenger: int | None = None
        """The row that the baseline is being confirmed against."""
        self._baseline_stopped: Lost | None = None
        self.random = random.Random(seed)
        self._heats = max((piece.heat for piece in run.all(Slice)), default=-1)
        self._printed: set[int] = set()
        self.vetting = Vetting(run, check, budget, self._default_worker)
        self._checked_later = {BASELINE}
        self._converted: dict[str, WorkerFailure | None] = {}
        self.converting_s = 0.0
        self.start_ups: dict[int, list[tuple[float, int]]] = defaultdict(list)
        """By candidate, the start-up time and memory of each of its processes in confirmation."""
        self.announce: Callable[[str], None] = lambda message: None
        self.after_pair: Callable[[int, Worker, list[Slice]], None] = lambda *_: None
        """Gets a challenger whose confirmation slices are done, before its worker ends."""

    def new_heat(self) -> int:
        self._heats += 1
        return self._heats

    def pending_conversion(self, index: int) -> Conversion | None:
        needed = self.run.candidates[index].conversion
        return needed if needed and needed.name not in self._converted else None

    def _convert(self, index: int) -> bool:
        """Whether what the candidate needs is there. Every other worker is suspended."""
        if pending := self.pending_conversion(index):
            self.announce(f"Converting the model for {pending.name}")
            began, self._converted[pending.name] = self.budget.now(), None
            try:
                self.launcher.convert(self.order(index)._replace(may_fork=True))
            except WorkerFailure as error:
                self._converted[pending.name] = error
            self.converting_s += self.budget.now() - began
        needed = self.run.candidates[index].conversion
        if needed and (failure := self._converted[needed.name]):
            self.fail(index, failure)
            return False
        return True

    def launched(self, orders: Sequence[Order]) -> Iterator[tuple[int, Worker | WorkerFailure]]:
        """Each order's candidate and worker. As many start at a time as the launcher allows."""
        for first in range(0, len(orders), self.launcher.width):
            self.budget.check()
            batch = orders[first : first + self.launcher.width]
            yield from zip([o.candidate for o in batch], self.launcher.start(batch), strict=True)

    def _lost_after_s(self, index: int, stage: Stage, *, is_first: bool) -> float:
        if stage == "race":
            return self.long_calls.lost_after_s(index, is_first=is_first)
        if index == BASELINE and self._challenger is not None:
            return self.long_calls.baseline_limit_s(self._challenger, is_first=is_first)
        return math.inf

    def _checked_fork(
        self, order: Order, started: Worker | WorkerFailure
    ) -> Worker | WorkerFailure:
        """A row is never blamed for what may come from forking: it gets a new interpreter."""
        if isinstance(started, WorkerFailure):
            suspects = ("failed",) if self._forks_work else ("failed", "timeout")
            if not (started.of_fork and started.status in suspects):
                return started
        else:
            candidate, baseline = (
                self.run.candidates[order.candidate],
                self.vetting.readbacks[BASELINE],
            )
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

    def start(self, indices: Sequence[int], stage: Stage) -> dict[int, Worker]:
        """New workers, less those that fail or turn out to be the same as another."""
        workers: dict[int, Worker] = {}
        may_fork = stage == "race" or (stage == "playoff" and self.launcher.imports_are_costly)
        orders = {
            index: self.order(index)._replace(
                may_fork=may_fork, lost_after_s=self._lost_after_s(index, stage, is_first=True)
            )
            for index in indices
            if self._convert(index)
        }
        for index, launched in self.launched(list(orders.values())):
            started = self._checked_fork(orders[index], launched)
            if isinstance(started, WorkerFailure):
                self.fail(index, started)
                continue
            try:
                is_first = index not in self.vetting.readbacks
                if self.vetting.admit(index, started):
                    if is_first:
                        self._check_early(index, started)
                    workers[index] = started
            except WorkerFailure as failure:
                self.fail(index, failure)
            finally:
                if index not in workers:
                    self.launcher.end([started])
        return workers

    def order(self, index: int, launches: tuple[Launch, ...] | None = None) -> Order:
        candidate, timeout_s = self.run.candidates[index], self.pace.start_timeout_s()
        if self.run.header.question != "sweep":  # no other row waits, so set-up may take its time
            timeout_s = self.pace.timeout_s or math.inf
        unseen = index not in self.vetting.readbacks
        threads = candidate.configuration.get(THREADS.name)
        watch = int(threads) if unseen and threads else None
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

    def fail(self, index: int, failure: WorkerFailure) -> None:
        if index == BASELINE and isinstance(failure, Lost):
            self._baseline_stopped = failure
        else:
            record_failure(self.run, index, failure)

    def _record(self, index: int, stage: Stage, heat: int, number: int, timing: Timing) -> Slice:
        piece = Slice(
            index, stage, heat, number, replace(timing, items=self.run.candidates[index].items)
        )
        self.run.add(piece)
        return piece

    def _timing(self, index: int, worker: Worker, stage: Stage, made: Timing | None) -> Timing:
        """`made` stands for the slice, if it is given."""
        self.budget.check()
        candidate = self.run.candidates[index]
        if made:
            self.pace.call_s[index] = made.elapsed_s / made.calls
            return made
        spec, started = self.pace.slice_spec(index, candidate, stage), self.budget.now()
        # With a lead-in, a slice has two calls or more.
        calls = 1 if spec.lead_in_s is None else 2
        lost_after_s = calls * self._lost_after_s(index, stage, is_first=False)
        timing = worker.take(spec, self.pace.slice_timeout_s(index, spec), lost_after_s)
        # A command's metric may be in any unit, so it cannot exceed the time that passed.
        took_s = (self.budget.now() - started) * len(candidate.launches)
        busy_s = min(timing.elapsed_s, took_s) if self.pace.warms_up else took_s
        self.pace.call_s[index] = busy_s / timing.calls
        return timing

    def take(
        self,
        index: int,
        worker: Worker,
        stage: Stage,
        heat: int,
        number: int,
        made: Timing | None = None,
    ) -> Slice:
        """One slice, repeated if other programs disturbed it. Raises WorkerFailure.

        `made` is the timing of calls that the worker has made already, to use in place of new ones.
        """
        if not (made or number) and index in self.long_calls.without_warm_up and stage != "race":
            made = worker.first_timing
        timing, earlier = self._timing(index, worker, stage, made), self._disturbed[index]
        for _ in range(REPEATS):
            is_cheap = self.round_s([index], stage) < REPEAT_SHARE * self.budget.left
            if not (is_cheap and is_unusual(timing.disturbed, earlier)):
                break
            earlier.append(timing.disturbed)
            self._record(index, "repeated", heat, number, timing)
            timing = self._timing(index, worker, stage, None)
        earlier.append(timing.disturbed)
        return self._record(index, stage, heat, number, timing)

    def round(
        self, workers: dict[int, Worker], stage: Stage, heat: int, number: int
    ) -> list[Slice]:
        """Give each worker one slice, in random order. Those that fail leave `workers`."""
        slices = []
        for index in self.random.sample(list(workers), len(workers)):
            try:
                slices.append(self.take(index, workers[index], stage, heat, number))
            except WorkerFailure as failure:
                self.fail(index, failure)
                self.dismiss(workers, [index])
        return slices

    def fresh_heat(self, indices: Sequence[int], stage: Stage, rounds: int) -> list[Slice]:
        """One new process of each, started in random order. Only those that last count."""
        self._challenger = indices[-1] if stage == "confirm" else None
        workers = self.start(self.random.sample(indices, len(indices)), stage)
        for index, worker in workers.items():
            if stage == "confirm" and worker.ready_s:
                self.start_ups[index].append((worker.ready_s, worker.peak_bytes))
        heat, slices = self.new_heat(), list[Slice]()
        for number in range(rounds if len(workers) > 1 or self._baseline_stopped else 0):
            slices += self.round(workers, stage, heat, number)
            if stopped := self._baseline_stopped:
                at_least = Timing(1, stopped.seconds, stopped.seconds, stopped.seconds)
                slices.append(self._record(BASELINE, stage, heat, number, at_least))
                self.run.note(None, Remark("baseline-stopped"))
                break
        if self._challenger is not None and self._challenger in workers:
            try:
                self.after_pair(self._challenger, workers[self._challenger], slices)
            except WorkerFailure as failure:
                self.fail(self._challenger, failure)
        self.dismiss(workers, workers, is_finalist=True)
        failed, self._baseline_stopped = self.run.failures(), None
        return [piece for piece in slices if piece.candidate not in failed]

    def round_s(self, indices: Iterable[int], stage: Stage) -> float:
        """About how long one round of these candidates takes."""
        specs = {i: self.pace.slice_spec(i, self.run.candidates[i], stage) for i in indices}
        return sum(self.pace.duration_s(index, spec) for index, spec in specs.items())

    def _check_early(self, index: int, worker: Worker) -> None:
        """For `versus` and `check`, in a process whose timings do not enter the verdict.

        A command needs none of this, as all of its timed runs are compared.
        """
        if self.run.header.question != "sweep" and self.pace.warms_up:
            spec = self.pace.slice_spec(index, self.run.candidates[index], "race")
            self.vetting.answers.check_early(index, worker, self.pace.slice_timeout_s(index, spec))

    def _check_later(self, index: int, worker: Worker, is_finalist: bool) -> None:
        """One more long call would cost much of the budget, so only a finalist makes it, once."""
        is_long = self.pace.warms_up and self.pace.call_s.get(index, 0.0) >= LONG_CALL_S
        if index == BASELINE and self._baseline_stopped:
            return
        if is_long and (not is_finalist or index in self._checked_later):
            return
        self._checked_later.add(index)
        try:
            self.vetting.answers.check_later(index, worker)
        except WorkerFailure as failure:
            self.fail(index, failure)

    def dismiss(
        self, workers: dict[int, Worker], indices: Iterable[int], *, is_finalist: bool = False
    ) -> None:
        leaving = {index: workers.pop(index) for index in list(indices)}
        failed = self.run.failures()
        for index, worker in sorted(leaving.items()):  # the baseline first, to learn what varies
            if index not in failed:
                self._check_later(index, worker, is_finalist)
            if worker.printed_bytes and index not in self._printed:
                self._printed.add(index)
                self.run.note(index, Remark("printed", {"total_bytes": worker.printed_bytes}))
        self.launcher.end(leaving.values())
