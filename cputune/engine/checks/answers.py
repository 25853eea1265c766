"""Judges what workers return, and runs default settings again before it blames one of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from cputune.engine.checks.output_check import OutputCheck, Reference
from cputune.engine.workers.contract import Budget, OutOfTime, Worker, WorkerFailure
from cputune.engine.workers.failures import record_failure
from cputune.records.header import BASELINE, Candidate
from cputune.records.remarks import Remark
from cputune.records.replies import LaterCalls, Output
from cputune.records.run import Run
from cputune.settings.launch import Launch
from cputune.settings.params import PARAMS

StartDefault = Callable[[Launch], AbstractContextManager[Worker]]
"""Runs a worker with default settings as far as its first call. Raises WorkerFailure."""

# A part counts as stable once this many processes agree on it, which a tossed coin does once in
# 128 times. Fewer will do where they would take more than this share of the budget.
AGREEING_PROCESSES, FEWEST_AGREEING, RERUN_SHARE = 8, 3, 0.15
# Default settings get this share of the budget to make as many calls as a faster row has made.
# They get more in `versus` and `check`, where no other row needs the time.
CATCHING_UP_SHARE, SOLE_CATCHING_UP_SHARE = 0.02, 0.1
# The calls that are compared one after another from the second on, and the most time they take.
EARLY_CALLS, EARLY_S, EARLY_SHARE = 128, 0.5, 0.05
# A row that leaves the race is checked for this long. It cannot win without a full check.
BRIEF_S = 0.01
UNEXPLAINED = "the budget ran out before it was clear whether the baseline's output varies too"
OTHER_SHAPE = "; if a parameter counts the items in a call, name it in items="


class Answers:
    def __init__(self, run: Run, check: OutputCheck, budget: Budget, start: StartDefault) -> None:
        self._run, self._check, self._budget, self._start = run, check, budget, start
        self._references: dict[frozenset[object], Reference] = {}
        self._tested: set[tuple[str, object]] = set()
        """The values of parameters for which it is known whether they change the output."""
        self._blamed: set[str] = set()
        self._rerun_s = 0.0
        self.figures: dict[int, float | None] = {}
        """The figure of each row against the floor on quality."""
        run.note(None, check.caveat)

    def is_graded(self, index: int) -> bool:
        return self._run.candidates[index].lossy and self._check.quality is not None

    def check_first(self, index: int, worker: Worker) -> None:
        """Raises WorkerFailure."""
        outputs, worker.outputs = worker.outputs, []
        if index == BASELINE and outputs and self._check.baseline:
            self._check.baseline.processes += 1
        self._judge(index, outputs)

    def check_early(self, index: int, worker: Worker, timeout_s: float) -> None:
        """Compare each call after the first, as far as that is cheap. Raises WorkerFailure."""
        if self._has_output():
            seconds = min(EARLY_S, EARLY_SHARE * self._budget.seconds)
            request = LaterCalls(self.is_graded(index), EARLY_CALLS, seconds)
            self._judge(index, worker.later(request, timeout_s))

    def check_later(self, index: int, worker: Worker, *, is_brief: bool = False) -> None:
        """After the timed calls. Raises WorkerFailure.

        The baseline's check is never brief, as it shows which parts of the output vary.
        """
        request = LaterCalls(self.is_graded(index))
        if is_brief and index != BASELINE:
            request = request._replace(seconds=BRIEF_S)
        if self._has_output():
            self._judge(index, worker.later(request))

    def _has_output(self) -> bool:
        baseline = self._check.baseline
        return bool(baseline and any(leaf.data is not None for leaf in baseline.output.leaves))

    def _judge(self, index: int, outputs: list[Output]) -> None:
        if not (outputs and (reference := self._check.baseline)):
            return
        for output in outputs:
            if index == BASELINE:
                reference.learn(output)
            else:
                reference = self._reference(index, output)
                self._hold_to(reference, index, output)
        for remark in reference.caveats:
            self._run.note(None, remark)

    def _problem(self, reference: Reference, index: int, output: Output) -> WorkerFailure | None:
        when = "in a later call, " if output.is_later else ""
        if not (self.is_graded(index) and (floor := self._run.header.quality)):
            found = reference.difference(output)
            return (
                WorkerFailure("wrong-output", when + found.reason, found.detail) if found else None
            )
        figure, meets = reference.grade(output)
        if not output.is_later:
            self.figures[index] = figure
        if meets:
            return None
        shapes = [[leaf.shape for leaf in each.leaves] for each in (reference.output, output)]
        advice = OTHER_SHAPE if self._run.header.params and shapes[0] != shapes[1] else ""
        return WorkerFailure("wrong-output", when + floor.describe(figure, met=False) + advice)

    def _hold_to(self, reference: Reference, index: int, output: Output) -> None:
        """At least one run of default settings comes after `output`, in case a clock has ticked."""
        problem, launch = self._problem(reference, index, output), self._launch(index, reference)
        later = LaterCalls(self.is_graded(index))
        share = (
            CATCHING_UP_SHARE if self._run.header.question == "sweep" else SOLE_CATCHING_UP_SHARE
        )
        catching_up = later._replace(
            calls=max(2 * output.calls_before, later.calls),
            seconds=max(share * self._budget.seconds, later.seconds),
        )
        is_settled = self.is_graded(index) and not output.is_later
        while problem and not is_settled:
            try:
                self._rerun(reference, launch, catching_up if output.is_later else None)
            except OutOfTime:
                unsure = WorkerFailure("not-run", f"{problem.reason}, and {UNEXPLAINED}")
                record_failure(self._run, index, unsure)
                raise
            problem, catching_up = self._problem(reference, index, output), later
            has_time = self._rerun_s < RERUN_SHARE * self._budget.seconds
            is_settled = reference.processes >= (
                AGREEING_PROCESSES if has_time else FEWEST_AGREEING
            )
        if problem:
            raise problem

    def _launch(self, index: int, reference: Reference) -> Launch:
        at_defaults = self._run.candidates[index].at_defaults
        return at_defaults if at_defaults and reference is not self._check.baseline else Launch()

    def _default_outputs(self, launch: Launch, later: LaterCalls | None = None) -> list[Output]:
        try:
            with self._start(launch) as worker:
                return [*worker.outputs, *(worker.later(later) if later else ())]
        except WorkerFailure as failure:
            if launch == Launch():
                record_failure(self._run, BASELINE, failure)
            reason = f"default settings fail at these parameters: {failure.reason}"
            raise WorkerFailure("failed", reason, failure.detail) from None

    def _rerun(self, reference: Reference, launch: Launch, later: LaterCalls | None) -> None:
        began = self._budget.now()
        for output in self._default_outputs(launch, later):
            reference.learn(output)
        reference.processes += 1
        self._rerun_s += self._budget.now() - began

    def _reference(self, index: int, output: Output) -> Reference:
        """The baseline's serves for other parameters too, for as long as their output matches."""
        candidate, baseline = self._run.candidates[index], self._check.baseline
        assert baseline
        inputs = frozenset((axis, candidate.configuration[axis]) for axis in candidate.varied)
        if inputs in self._references:
            return self._references[inputs]
        if not candidate.at_defaults or not (self.is_graded(index) or baseline.difference(output)):
            return baseline
        # A row that changes nothing but parameters is its own reference.
        is_own = candidate.launches == (candidate.at_defaults,) and not output.is_later
        if not is_own or (self._check.quality and output.graded is None):
            output = self._default_outputs(candidate.at_defaults)[0]
        reference = self._references[inputs] = self._check.reference(output)
        if causes := self._causes(candidate, reference):
            self._blamed.update(causes)
            self._run.note(None, Remark("output-changes", {"axes": causes}))
        return reference

    def _causes(self, candidate: Candidate, reference: Reference) -> list[str]:
        """The axes that are newly found to change the output: undoing one gives another answer."""
        baseline, launch = self._check.baseline, candidate.at_defaults
        values = candidate.configuration
        assert baseline
        assert launch
        suspects = [a for a in candidate.varied if a not in self._blamed]
        suspects = [a for a in suspects if (a, values[a]) not in self._tested]
        if not suspects or not baseline.difference(reference.output):
            return []
        self._tested |= {(axis, values[axis]) for axis in suspects}
        self._rerun(baseline, Launch(), None)  # the difference may be only a timestamp
        if not baseline.difference(reference.output):
            return []
        names = {param.axis: param.name for param in self._run.header.params}
        causes = []
        for axis in suspects:
            if len(candidate.varied) > 1 and axis in names:
                others = {n: v for n, v in launch.options[PARAMS].items() if n != names[axis]}
                with suppress(WorkerFailure):  # then it is needed, and so has a part in the output
                    undone = replace(launch, options={**launch.options, PARAMS: others})
                    output = self._default_outputs(undone)[0]
                    if not baseline.differ(reference.output, output):
                        continue
            causes.append(axis)
        return causes or ([] if self._blamed.intersection(candidate.varied) else suspects)
