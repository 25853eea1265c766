"""One sweep on this machine: take the lock, meet the baseline, and hand over to the engine."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cputune.api.result import Result
from cputune.engine import plan
from cputune.engine.bench import Bench, baseline_error
from cputune.engine.contract import Budget, Order, OutOfTime, Progress, Stopped, WorkerFailure
from cputune.engine.crew import ProcessCrew, ProcessWorker
from cputune.engine.lock import machine_lock
from cputune.engine.pace import Pace
from cputune.engine.request import Request
from cputune.engine.resume import saved_run
from cputune.engine.schedule import MORE_BUDGET, STOPPED, race_verdict, schedule
from cputune.errors import InputError
from cputune.records.header import BASELINE
from cputune.records.run import Run
from cputune.records.verdict import Verdict
from cputune.settings.launch import Launch
from cputune.units import duration
from cputune.worker.timing import P99_CALLS, Turn
from cputune.workloads.values import leaves

WAITING = (
    "Waiting for another sweep on this machine to end, as two would spoil each other's timings"
)
# One round of a race with one challenger, and four pairs to confirm it.
FEWEST_SLICES = 10


@dataclass(frozen=True, slots=True)
class Update(Progress):
    """What a `progress` callback gets. No slice runs until the callback returns."""

    result: Callable[[], Result | None]
    """Works out the result so far; None until the baseline has started."""


class Session:
    def __init__(
        self,
        request: Request,
        save: Path | None,
        overwrite: bool,
        progress: Callable[[Update], None],
        stopped: Callable[[], bool],
    ) -> None:
        self._request, self._save, self._overwrite = request, save, overwrite
        self._progress, self._stopped = progress, stopped
        self._run: Run | None = None
        self.spent_s = 0.0
        """How much of the budget it used. Waiting for the lock does not count."""

    def _report(self, progress: Progress) -> None:
        def result() -> Result | None:
            return Result(self._run.snapshot()) if self._run else None

        self._progress(Update(progress.stage, progress.message, progress.fraction, result))

    def _wait(self) -> None:
        if self._stopped():
            raise Stopped
        self._report(Progress("waiting", WAITING, 0.0))

    def run(self) -> Result:
        try:
            with machine_lock(self._wait):
                budget = Budget(self._request.budget_s, time.monotonic, self._stopped)
                try:
                    self._measure(budget)
                finally:
                    self.spent_s = budget.seconds - budget.left
        except (Stopped, KeyboardInterrupt, OutOfTime) as cause:
            run = self._run = self._run or Run(plan.header(self._request, (), {}))
            if not run.latest(Verdict):
                late = isinstance(cause, OutOfTime)
                advice = f"the baseline did not finish a call before {MORE_BUDGET}"
                run.add(
                    race_verdict(run, "inconclusive", advice)
                    if late
                    else race_verdict(run, "unconfirmed", STOPPED)
                )
        assert self._run
        result = Result(self._run.snapshot())
        self._report(Progress("done", str(result.verdict), 1.0))
        return result

    def _measure(self, budget: Budget) -> None:
        request, workload = self._request, self._request.workload
        budget.check()
        pace = Pace(
            request.machine,
            request.budget_s,
            request.objective,
            request.gap_s,
            request.timeout_s,
            workload.warms_up,
        )
        self._report(Progress("starting", "Starting the baseline", 0.0))
        reference = workload.reference()
        with ProcessCrew(workload, request.machine, request.environment, budget) as crew:
            try:
                baseline = _meet_baseline(crew, pace)
                header = plan.header(request, baseline.readbacks[0].runtimes, baseline.versions())
            except WorkerFailure as failure:
                raise baseline_error(failure) from None
            run = saved_run(header, self._save, self._overwrite) if self._save else Run(header)
            self._run = run
            bench = Bench(
                run,
                crew,
                budget,
                pace,
                seed=request.seed,
                tolerance=request.tolerance,
                report=self._report,
                secrets={
                    value: f"${name}"
                    for name, value in request.environment.items()
                    if name not in request.baseline_variables
                },
            )
            bench.adopt_baseline(baseline, None if reference is None else list(leaves(reference)))
            for text in [] if request.grid else workload.missing():
                bench.note(BASELINE, text)
            schedule(bench, baseline)


def _meet_baseline(crew: ProcessCrew, pace: Pace) -> ProcessWorker:
    """Start the first worker, and learn from it how long starts and calls take."""
    (worker,) = crew.start([Order(BASELINE, (Launch(),), True, pace.start_timeout_s(BASELINE))])
    if isinstance(worker, WorkerFailure):
        raise worker
    readback = worker.readbacks[0]
    call_s = readback.first_call_s or 0.0
    pace.start_s = readback.start_s + call_s * pace.warms_up
    if pace.warms_up:  # the first call may have been mostly imports
        turn = Turn(seconds=0.005, lead_in_s=None)
        timing = worker.take(turn, pace.turn_timeout_s(BASELINE, turn))
        call_s = timing.elapsed_s / timing.calls
    pace.call_s[BASELINE] = call_s
    needed_s = FEWEST_SLICES * P99_CALLS * (call_s + pace.gap_s)
    if pace.objective == "p99" and needed_s > pace.budget_s:
        raise InputError(
            f"p99 takes {P99_CALLS} calls a slice, and one call takes {duration(call_s)}; give "
            f'budget={2 * needed_s:.0f} or more, or use objective="latency".'
        )
    return worker
