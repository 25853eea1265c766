"""Whether a new worker is worth timing: it runs as asked, computes the right answer, and is new."""

from dataclasses import replace

from cputune.engine.checks.answers import Answers, StartDefault
from cputune.engine.checks.applied import check_applied
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.checks.state import observed_state
from cputune.engine.selection.policy import complexity
from cputune.engine.workers.contract import Budget, Worker
from cputune.records.entries import Same
from cputune.records.header import BASELINE
from cputune.records.run import Run


class Vetting:
    def __init__(self, run: Run, check: OutputCheck, budget: Budget, start: StartDefault) -> None:
        self._run, self.answers = run, Answers(run, check, budget, start)
        self.readbacks = run.readbacks()
        self._states: dict[str | None, int] = {}
        for index in sorted(self.readbacks.keys() - run.failures().keys()):
            if run.candidates[index].same_as is None:
                self._states.setdefault(self.state(index), index)

    def state(self, index: int) -> str | None:
        inherited = self._run.header.baseline_variables
        return observed_state(self._run.candidates[index], self.readbacks[index], inherited)

    def admit(self, index: int, worker: Worker) -> bool:
        """Raises WorkerFailure."""
        if not worker.readbacks:
            self.answers.check_first(index, worker)
            return True
        peak_bytes = sum(readback.peak_bytes for readback in worker.readbacks)
        self.readbacks[index] = replace(worker.readbacks[0], peak_bytes=peak_bytes)
        try:
            candidate, baseline = self._run.candidates[index], self.readbacks[BASELINE]
            for remark in check_applied(candidate, worker.readbacks, baseline):
                self._run.note(index, remark)
            self.answers.check_first(index, worker)
        finally:
            figure = self.answers.figures.get(index)
            self._run.add(replace(self.readbacks[index], quality=figure))
        return not self._is_repeat(index)

    def _is_repeat(self, index: int) -> bool:
        """A row that is simpler than its twin is measured too, so that it can win the tie."""
        if (state := self.state(index)) is None:
            return False
        first, candidates = self._states.setdefault(state, index), self._run.candidates
        if first == index or complexity(candidates[index]) < complexity(candidates[first]):
            return False
        self._run.add(Same(index, first))
        return True
