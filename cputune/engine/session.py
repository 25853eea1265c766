"""One sweep on this machine: take the lock, meet the baseline, and hand over to the schedule."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.calls.bench import Bench
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.pace import Pace
from cputune.engine.calls.race import Race
from cputune.engine.calls.variables_alone import with_variables_alone
from cputune.engine.candidates import add_remarks, build_candidate, build_header, stages
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.lock import machine_lock
from cputune.engine.request import Request
from cputune.engine.resume import saved_run
from cputune.engine.selection.schedule import STOPPED, schedule
from cputune.engine.service.request import for_service
from cputune.engine.service.sweep import sweep_service
from cputune.engine.workers.contract import Budget, Order, OutOfTime, Stopped, WorkerFailure
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.errors import BaselineError
from cputune.records.header import BASELINE, Header
from cputune.records.load import SERVICE
from cputune.records.progress import Progress
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.records.verdict import Verdict
from cputune.settings.launch import Launch

WAITING = (
    "Waiting for another sweep on this machine to end, as two would spoil each other's timings"
)
TOO_SLOW = "the budget ran out before the baseline had finished a call, so raise budget="


class Session:
    def __init__(
        self,
        request: Request,
        save: Path | None,
        overwrite: bool,
        stopped: Callable[[], bool],
    ) -> None:
        self._request = for_service(request) if request.workload.kind == SERVICE else request
        self._save, self._overwrite = save, overwrite
        self._stopped = stopped
        self.run: Run | None = None
        """None until the baseline has started."""
        self.spent_s = 0.0
        """How much of the budget it used. Waiting for the lock does not count."""

    def _wait(self) -> None:
        if self._stopped():
            raise Stopped
        self._report(Progress("waiting", WAITING, 0.0))

    def sweep(self, report: Callable[[Progress], None]) -> Run:
        self._report = report
        try:
            with machine_lock(self._wait):
                budget = Budget(self._request.budget_s, time.monotonic, self._stopped)
                try:
                    self._measure(budget)
                finally:
                    self.spent_s = budget.spent
        except (Stopped, KeyboardInterrupt, OutOfTime) as cause:
            run = self.run = self.run or Run(build_header(self._request))
            if isinstance(cause, OutOfTime):
                run.add(unconfirmed_verdict(run, "inconclusive", TOO_SLOW))
            elif not run.latest(Verdict):
                run.add(unconfirmed_verdict(run, "unconfirmed", STOPPED))
        assert self.run
        self._report(Progress("done", str(self.run.latest(Verdict)[-1]), 1.0))
        return self.run.snapshot()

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
            keeps_tail="p99" in request.limits,
        )
        self._report(Progress("starting", "Starting the baseline", 0.0))
        with ProcessLauncher(
            workload, request.machine, request.baseline.environment, budget
        ) as launcher:
            if workload.kind == SERVICE:
                sweep_service(request, launcher, budget, self._open, self._report)
                return
            try:
                baseline = _meet_baseline(launcher, pace, grade=request.quality is not None)
                seen = baseline.baseline_facts(find_idle=request.chooses)
                reference = baseline.reference()
            except WorkerFailure as failure:
                cause = f"the workload fails with your current settings: {failure.reason}"
                raise BaselineError(cause, failure.detail) from None
            loaded = {*baseline.readbacks[0].runtimes, *seen.findings}
            header = build_header(request, loaded, seen)
            check = OutputCheck(baseline.outputs[0], reference, request.tolerance, request.quality)
            run = self._open(header)
            run.add(baseline.readbacks[0])
            for text in baseline.notes:
                run.note(None, Remark("text", {"text": text}))
            add_remarks(run, request, loaded)
            bench = Bench(run, launcher, budget, pace, check, request.seed)
            build = partial(build_candidate, request, loaded)
            _, later = stages(request, loaded - seen.idle_runtimes)
            experiment = CallExperiment(bench, build, self._report, later)
            run.add(
                with_variables_alone(
                    experiment, schedule(experiment, Race(experiment, baseline).run)
                )
            )

    def _open(self, header: Header) -> Run:
        self.run = saved_run(header, self._save, self._overwrite) if self._save else Run(header)
        return self.run


def _meet_baseline(launcher: ProcessLauncher, pace: Pace, grade: bool) -> ProcessWorker:
    """Start the first worker, and learn from it how long starts and calls take."""
    order = Order(BASELINE, (Launch(),), True, pace.start_timeout_s(), watch=1, grade=grade)
    (worker,) = launcher.start([order])
    if isinstance(worker, WorkerFailure):
        raise worker
    readback = worker.readbacks[0]
    call_s = readback.first_call_s or 0.0
    pace.start_s = readback.start_s + (call_s if pace.warms_up else 0)
    if worker.watched:  # the first call may have been mostly imports
        call_s = worker.watched.elapsed_s / worker.watched.calls
    pace.call_s[BASELINE] = call_s
    if pace.objective == "p99":
        pace.fit_p99()
    return worker
