"""Whether a new worker is worth timing: it runs as asked, computes the right answer, and is new."""

from collections.abc import Callable
from dataclasses import replace

from cputune.engine.applied import check_applied
from cputune.engine.contract import Worker, WorkerFailure
from cputune.engine.output_check import BASELINE_INPUTS, Output, OutputCheck, inputs_of
from cputune.engine.policy import complexity
from cputune.engine.state import observed_state
from cputune.records.entries import Same
from cputune.records.header import BASELINE, Candidate
from cputune.records.remarks import Remark
from cputune.records.run import Run

DefaultOutput = Callable[[Candidate], Output | None]
"""Runs default settings with a candidate's parameters."""


class Vetting:
    def __init__(self, run: Run, check: OutputCheck, default_output: DefaultOutput) -> None:
        self._run, self._check, self._default_output = run, check, default_output
        self.readbacks = run.readbacks()
        self._states: dict[str | None, int] = {}
        for index in sorted(self.readbacks.keys() - run.failures().keys()):
            if run.candidates[index].same_as is None:
                self._states.setdefault(self.state(index), index)
        run.note(None, check.caveat)

    def state(self, index: int) -> str | None:
        inherited = self._run.header.baseline_variables
        return observed_state(self._run.candidates[index], self.readbacks[index], inherited)

    def admit(self, index: int, worker: Worker) -> bool:
        """Raises WorkerFailure."""
        if not worker.readbacks:
            self.check_output(index, worker)
            return True
        peak_bytes = sum(readback.peak_bytes for readback in worker.readbacks)
        self.readbacks[index] = replace(worker.readbacks[0], peak_bytes=peak_bytes)
        try:
            candidate, baseline = self._run.candidates[index], self.readbacks[BASELINE]
            for remark in check_applied(candidate, worker.readbacks, baseline):
                self._run.note(index, remark)
            self.check_output(index, worker)
        finally:
            self._run.add(self.readbacks[index])
        return not self._is_repeat(index)

    def check_output(self, index: int, worker: Worker) -> None:
        """Raises WorkerFailure."""
        output, worker.output = worker.output, None
        check, candidate = self._check, self._run.candidates[index]
        if output is None:
            return
        if index == BASELINE:
            self._saw_baseline(output)
            return
        inputs, graded = inputs_of(candidate), bool(candidate.lossy and check.quality)
        if not check.knows(inputs) and (graded or check.difference(inputs, output)):
            self._learn(candidate, output)
        if graded:
            if output.graded is not None:
                self._grade(index, output)
        elif difference := check.difference(inputs, output):
            if not check.repeatable:  # only a second baseline can tell whose fault it is
                self._saw_baseline(self._default_output(self._run.candidates[BASELINE]))
            if check.repeatable:
                raise WorkerFailure("wrong-output", difference.reason, difference.detail)

    def _saw_baseline(self, output: Output | None) -> None:
        if output:
            self._check.saw_baseline(output)
            self._run.note(None, self._check.caveat)

    def _learn(self, candidate: Candidate, output: Output) -> None:
        """A row that changes nothing but parameters is its own reference."""
        is_default = candidate.launches == (candidate.at_defaults,)
        expected = output if is_default else self._default_output(candidate)
        assert expected
        self._check.learn(inputs_of(candidate), expected)
        if self._check.difference(BASELINE_INPUTS, expected):
            self._run.note(None, Remark("output-changes", {"axes": list(candidate.varied)}))

    def _grade(self, index: int, output: Output) -> None:
        figure, meets = self._check.grade(inputs_of(self._run.candidates[index]), output)
        self.readbacks[index] = replace(self.readbacks[index], quality=figure)
        if not meets and (floor := self._run.header.quality):
            raise WorkerFailure("wrong-output", floor.describe(figure, met=False))

    def _is_repeat(self, index: int) -> bool:
        """A row that is simpler than its twin is measured too, so that it can win the tie."""
        if (state := self.state(index)) is None:
            return False
        first, candidates = self._states.setdefault(state, index), self._run.candidates
        if first == index or complexity(candidates[index]) < complexity(candidates[first]):
            return False
        self._run.add(Same(index, first))
        return True
