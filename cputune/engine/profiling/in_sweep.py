"""A sweep's two profiles, which are taken in workers that it has started anyway."""

import math
from collections.abc import Sequence

from cputune.analysis.costs import plain_cost
from cputune.engine.calls.pace import Pace
from cputune.engine.profiling.look import LookSpec, look
from cputune.engine.request import Request
from cputune.engine.workers.contract import Budget, Deadline, Worker
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.process import wait
from cputune.records.entries import Slice
from cputune.records.header import BASELINE
from cputune.records.profile import TimeProfile
from cputune.records.run import Run
from cputune.records.verdict import SAME_WITHIN

# Short calls are watched for this long where the profile steers the sweep, and otherwise less.
STEERING_S, SHOWING_S, BUDGET_SHARE = 1.0, 0.3, 0.025
# One more call of the baseline may take this share of the budget, or twice that if it runs on one
# thread, as its profile is then likely to be the whole answer. A finalist's is of the time left.
BASELINE_SHARE, FINALIST_SHARE = 0.08, 0.04
SINGLE_THREAD = 1.2
# Sampling stops once a call has taken this multiple of its usual time.
PATIENCE = 3


class Profiler:
    def __init__(self, request: Request, budget: Budget, pace: Pace) -> None:
        self._request, self._budget, self._pace = request, budget, pace

    def _look(
        self, worker: ProcessWorker, index: int, seconds: float, timeout_s: float
    ) -> TimeProfile:
        request, budget, call_s = self._request, self._budget, self._pace.call_s[index]
        seconds = min(seconds, BUDGET_SHARE * budget.seconds)
        spec = LookSpec(seconds, seconds + 1 + PATIENCE * call_s, call_s)
        found = look(worker, index, spec, budget, request.machine, request.workload)
        wait(worker.processes, budget, Deadline(timeout_s, "a call"))
        worker.suspend()
        worker.check()
        return found

    def baseline(self, worker: ProcessWorker) -> TimeProfile | None:
        """None for a comparison, and for calls that are too long. Raises WorkerFailure."""
        request, seen = self._request, worker.readbacks[0]
        is_single = (seen.busy_threads or 0) < SINGLE_THREAD and not seen.children
        most_s = (2 if is_single and request.chooses else 1) * BASELINE_SHARE * self._budget.seconds
        if request.question != "sweep" or self._pace.call_s[BASELINE] > most_s:
            return None
        seconds = STEERING_S if request.chooses else SHOWING_S
        return self._look(worker, BASELINE, seconds, self._pace.timeout_s or math.inf)

    def finalist(self, run: Run, index: int, worker: Worker, pair: Sequence[Slice]) -> None:
        """Once for a row, after a confirmation pair that it has won. Raises WorkerFailure."""
        profiled = {profile.candidate for profile in run.all(TimeProfile)}
        before, after = ([s for s in pair if s.candidate == row] for row in (BASELINE, index))
        if index in profiled or BASELINE not in profiled or not (before and after):
            return
        # One of several instances would run alone, and so not as it was measured.
        if not isinstance(worker, ProcessWorker) or len(worker.processes) > 1:
            return
        costs = [plain_cost(slices, run.header.objective) for slices in (before, after)]
        call_s = self._pace.call_s[index]
        has_time = max(call_s, SHOWING_S) <= FINALIST_SHARE * self._budget.left
        if has_time and costs[0] > SAME_WITHIN * costs[1]:
            run.add(self._look(worker, index, SHOWING_S, self._pace.start_timeout_s()))
