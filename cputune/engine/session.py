"""One sweep on this machine: it takes the lock, starts the clock and opens the result file."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from cputune.analysis.summarise import unconfirmed_verdict
from cputune.engine.calls.sweep import sweep_calls
from cputune.engine.candidates import build_header
from cputune.engine.lock import machine_lock
from cputune.engine.request import Request
from cputune.engine.resume import opened_run
from cputune.engine.selection.schedule import STOPPED
from cputune.engine.service.request import for_service
from cputune.engine.service.sweep import sweep_service
from cputune.engine.workers.contract import Budget, OutOfTime, Stopped
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.records.header import Header
from cputune.records.load import SERVICE
from cputune.records.progress import Progress
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.records.verdict import Verdict

WAITING = (
    "Waiting for another sweep on this machine to end, as two would spoil each other's timings"
)
TOO_SLOW = Remark("baseline-too-slow")
# Even a large gain takes about this many calls to find and to confirm.
LEAST_CALLS = 5


class Session:
    def __init__(
        self,
        request: Request,
        save: Path | None,
        overwrite: bool,
        stopped: Callable[[], bool],
        earlier: Run | None = None,
    ) -> None:
        """`earlier` is a run of the same request, to go on from."""
        self._given, self._earlier = request, earlier
        self._request = for_service(request) if request.workload.kind == SERVICE else request
        self._save, self._overwrite = save, overwrite
        self._stopped = stopped
        self.run: Run | None = None
        """None until the baseline has started."""
        self.spent_s = 0.0
        """How much of the budget it used. Waiting for the lock does not count."""

    def continued(self, run: Run, budget_s: float | None, stopped: Callable[[], bool]) -> "Session":
        request = replace(self._given, budget_s=budget_s or self._given.budget_s)
        # A sweep that ended before its baseline had started has nothing to go on from.
        earlier = run if run.readbacks() else None
        return Session(request, self._save, False, stopped, earlier)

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
            earlier = self._earlier and self._earlier.snapshot()
            run = self.run = self.run or earlier or Run(build_header(self._request))
            if isinstance(cause, OutOfTime) and run is not earlier:
                verdict = unconfirmed_verdict(run, "inconclusive", TOO_SLOW)
                needed_s = LEAST_CALLS * self._request.budget_s
                run.add(replace(verdict, budget_needed=needed_s, resume_budget=needed_s))
            elif not run.latest(Verdict):
                run.add(unconfirmed_verdict(run, "unconfirmed", STOPPED))
        assert self.run
        self._report(Progress("done", self.run.latest(Verdict)[-1].headline, 1.0))
        return self.run.snapshot()

    def _measure(self, budget: Budget) -> None:
        request, workload = self._request, self._request.workload
        budget.check()
        self._report(Progress("starting", "Starting the baseline", 0.0))
        with ProcessLauncher(
            workload, request.machine, request.baseline.environment, budget
        ) as launcher:
            sweep = sweep_service if workload.kind == SERVICE else sweep_calls
            sweep(request, launcher, budget, self._open, self._report)

    def _open(self, header: Header) -> Run:
        self.run = opened_run(header, self._save, self._overwrite, self._earlier)
        return self.run
