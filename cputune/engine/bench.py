"""Starts workers, vets them and times them. Whatever happens goes into the run."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import replace

from cputune.engine.applied import check_applied
from cputune.engine.contract import Budget, Crew, Order, Worker, WorkerFailure
from cputune.engine.output_check import OutputCheck
from cputune.engine.pace import Pace
from cputune.engine.policy import complexity
from cputune.engine.state import observed_state
from cputune.errors import BaselineError
from cputune.records.entries import Failure, Same, Slice, Stage
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.settings.axes import THREADS
from cputune.settings.launch import Launch
from cputune.units import size

PRINTED = "printed"


class BaselineFailure(BaselineError):
    """`cause` is the part of the message that may be stored."""

    def __init__(self, cause: str, detail: str = "") -> None:
        super().__init__(f"{cause}\n\n{detail}".strip())
        self.cause = cause


class Bench:
    def __init__(
        self, run: Run, crew: Crew, budget: Budget, pace: Pace, check: OutputCheck, seed: int = 0
    ) -> None:
        self.run, self.crew, self.budget, self.pace, self._check = run, crew, budget, pace, check
        self.random = random.Random(seed)
        self._heats = max((piece.heat for piece in run.all(Slice)), default=-1)
        self._readbacks = run.readbacks()
        self._printed: set[int] = set()
        self._states: dict[str | None, int] = {}
        for index in self._readbacks.keys() - run.failures().keys():
            if run.candidates[index].same_as is None:
                self._states.setdefault(self.state(index), index)
        run.note(None, check.caveat)

    def new_heat(self) -> int:
        self._heats += 1
        return self._heats

    def state(self, index: int) -> str | None:
        inherited = self.run.header.baseline_variables
        return observed_state(self.run.candidates[index], self._readbacks[index], inherited)

    def start(self, indices: Sequence[int]) -> dict[int, Worker]:
        """Fresh workers, less those that fail or turn out to be the same as another."""
        workers: dict[int, Worker] = {}
        for first in range(0, len(indices), self.crew.width):
            self.budget.check()
            orders = [self.order(index) for index in indices[first : first + self.crew.width]]
            for order, started in zip(orders, self.crew.start(orders), strict=True):
                index = order.candidate
                if isinstance(started, WorkerFailure):
                    self.fail(index, started)
                    continue
                try:
                    if self._vet(index, started):
                        workers[index] = started
                except WorkerFailure as failure:
                    self.fail(index, failure)
                finally:
                    if index not in workers:
                        self.crew.end([started])
        return workers

    def order(self, index: int, launches: tuple[Launch, ...] | None = None) -> Order:
        candidate, timeout_s = self.run.candidates[index], self.pace.start_timeout_s()
        unseen = index not in self._readbacks
        watch = unseen and THREADS.name in candidate.configuration
        return Order(index, launches or candidate.launches, unseen, timeout_s, watch)

    def _vet(self, index: int, worker: Worker) -> bool:
        """Whether the worker is worth timing. Raises WorkerFailure."""
        if worker.readbacks:
            peak_bytes = sum(readback.peak_bytes for readback in worker.readbacks)
            self._readbacks[index] = replace(worker.readbacks[0], peak_bytes=peak_bytes)
            self.run.add(self._readbacks[index])
            candidate, baseline = self.run.candidates[index], self._readbacks[BASELINE]
            for remark in check_applied(candidate, worker.readbacks, baseline):
                self.run.note(index, remark)
        self.check_output(index, worker)
        return not (worker.readbacks and self._is_repeat(index))

    def check_output(self, index: int, worker: Worker) -> None:
        output, worker.output = worker.output, None
        if index == BASELINE:
            self._check.saw_baseline(output)
            self.run.note(None, self._check.caveat)
        elif difference := self._check.difference(output):
            if not self._check.repeatable:  # only a second baseline can tell whose fault it is
                self.crew.end(self.start([BASELINE]).values())
            if self._check.repeatable:
                raise WorkerFailure("wrong-output", difference.reason, difference.detail)

    def _is_repeat(self, index: int) -> bool:
        """A row that is simpler than its twin is measured too, so that it can win the tie."""
        if (state := self.state(index)) is None:
            return False
        first, candidates = self._states.setdefault(state, index), self.run.candidates
        if first == index or complexity(candidates[index]) < complexity(candidates[first]):
            return False
        self.run.add(Same(index, first))
        return True

    def fail(self, index: int, failure: WorkerFailure) -> None:
        if index == BASELINE:
            cause = f"the baseline worked at first, and then failed: {failure.reason}"
            raise BaselineFailure(cause, failure.detail) from None
        self.run.add(Failure(index, failure.status, failure.reason, failure.detail))

    def take(self, index: int, worker: Worker, stage: Stage, heat: int, number: int) -> Slice:
        """One slice. Raises WorkerFailure."""
        self.budget.check()
        candidate = self.run.candidates[index]
        turn, started = self.pace.turn(index, candidate, stage), self.budget.now()
        timing = worker.take(turn, self.pace.turn_timeout_s(index, turn))
        # A command's metric may be in any unit, so it cannot exceed the time that passed.
        took_s = (self.budget.now() - started) * len(candidate.launches)
        busy_s = min(timing.elapsed_s, took_s) if self.pace.warms_up else took_s
        self.pace.call_s[index] = busy_s / timing.calls
        piece = Slice(index, stage, heat, number, timing)
        self.run.add(piece)
        return piece

    def round(
        self, workers: dict[int, Worker], stage: Stage, heat: int, number: int
    ) -> list[Slice]:
        """Give each worker one slice, in random order. Those that fail leave `workers`."""
        slices = []
        for index in self.random.sample(list(workers), len(workers)):
            try:
                slices.append(self.take(index, workers[index], stage, heat, number))
            except WorkerFailure as failure:
                self.dismiss(workers, [index])
                self.fail(index, failure)
        return slices

    def fresh_heat(self, indices: Sequence[int], stage: Stage, rounds: int) -> list[Slice]:
        """One new process of each, started in random order. Only those that last count."""
        workers = self.start(self.random.sample(indices, len(indices)))
        heat, slices = self.new_heat(), list[Slice]()
        for number in range(rounds if len(workers) > 1 else 0):
            slices += self.round(workers, stage, heat, number)
        slices = [piece for piece in slices if piece.candidate in workers]
        self.dismiss(workers, workers)
        return slices

    def round_s(self, indices: Iterable[int], stage: Stage) -> float:
        """About how long one round of these candidates takes."""
        turns = {i: self.pace.turn(i, self.run.candidates[i], stage) for i in indices}
        return sum(self.pace.duration_s(index, turn) for index, turn in turns.items())

    def dismiss(self, workers: dict[int, Worker], indices: Iterable[int]) -> None:
        leaving = {index: workers.pop(index) for index in list(indices)}
        for index, worker in leaving.items():
            if worker.printed_bytes and index not in self._printed:
                self._printed.add(index)
                self.run.note(index, f"{PRINTED} {size(worker.printed_bytes)}, which was discarded")
        self.crew.end(leaving.values())
