"""A profile outside any sweep, in a worker of its own."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import replace

from cputune.analysis.findings import NOTABLE
from cputune.engine.lock import machine_lock
from cputune.engine.profiling.look import LookSpec, look
from cputune.engine.request import Request
from cputune.engine.session import WAITING
from cputune.engine.workers.contract import Budget, Order, WorkerFailure
from cputune.engine.workers.instances import ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.errors import BaselineError
from cputune.records.header import BASELINE
from cputune.records.profile import TimeProfile
from cputune.records.progress import Progress
from cputune.settings.launch import Launch
from cputune.settings.runtimes import RUNTIMES

# Repeated calls are watched for this share of the budget.
CALLS_SHARE = 0.3


def is_like_later_calls(first: TimeProfile) -> bool:
    """Not if the first call imports much, or may have started a pool that later calls reuse."""
    in_pools = sum(share for pool, share in first.pool_overhead.items() if pool not in RUNTIMES)
    return first.imports < 0.1 and in_pools < NOTABLE


def _profile(request: Request, worker: ProcessWorker, budget: Budget) -> TimeProfile:
    """The first call may be mostly imports, so it counts only if no second one fits."""
    is_command, limit_s = not request.workload.warms_up, request.budget_s
    calls_s = CALLS_SHARE * limit_s

    def watched(spec: LookSpec) -> TimeProfile:
        return look(worker, BASELINE, spec, budget, request.machine, request.workload)

    first = watched(LookSpec(calls_s, limit_s, is_first=not is_command))
    if is_command or not first.calls:
        return first
    is_typical = is_like_later_calls(first)
    if is_typical and first.seconds * (1 - first.paused) > limit_s / 2:
        return first
    later = watched(LookSpec(calls_s, max(limit_s - first.seconds, 2 * calls_s)))
    if not later.calls:
        return first if is_typical else later
    if operators := worker.ask_job("operators", math.inf):
        native = 1 - later.waiting if later.native is None else later.native
        return replace(later, operators={name: native * own for name, own in operators.items()})
    return later


def profile_alone(request: Request, report: Callable[[Progress], None]) -> TimeProfile:
    """The request's budget starts once the workload is set up."""
    unwarmed = copy.copy(request.workload)
    unwarmed.warms_up = False  # The launcher then leaves the first call to the profiler.
    budget = Budget(math.inf, time.monotonic)
    with (
        machine_lock(lambda: report(Progress("waiting", WAITING, 0.0))),
        ProcessLauncher(
            unwarmed, request.machine, request.baseline.environment, budget
        ) as launcher,
    ):
        report(Progress("starting", "Setting the workload up", 0.0))
        try:
            (worker,) = launcher.start([Order(BASELINE, (Launch(),))])
            if isinstance(worker, WorkerFailure):
                raise worker
            report(Progress("starting", "Watching its calls", 0.5))
            return _profile(request, worker, budget)
        except WorkerFailure as failure:
            cause = f"the workload fails with your current settings: {failure.reason}"
            raise BaselineError(cause, failure.detail) from None
