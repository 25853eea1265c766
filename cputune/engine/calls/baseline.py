"""A sweep's first worker, whose calls may take any length of time."""

import math

from cputune.analysis.disturbance import is_unusual
from cputune.engine.calls.bench import REPEAT_SHARE
from cputune.engine.calls.long_calls import LONG_JOB_S
from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.request import Request
from cputune.engine.workers.contract import Lost, Order, WorkerFailure
from cputune.engine.workers.instances import WATCHED_SLICE, ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.replies import Output
from cputune.settings.launch import Launch
from cputune.workloads.data.values import Leaf
from cputune.workloads.function.workload import Function

# After a first call that took this share of the budget, the baseline's second has a time limit.
LONG_FIRST_SHARE = REPEAT_SHARE
# The limit is the first call's duration. If that call took twice the share above, the limit is
# only this fraction of its duration.
PROBED_SHARE = 0.25
# A first call that runs far too many threads is given up after this share of the budget.
CUT_SHARE = 1 / 3


def _may_fork(request: Request) -> bool:
    """A fork's memory is only an estimate of a new interpreter's, which a limit cannot go by."""
    is_sweep = request.question == "sweep" and request.workload.warms_up
    return is_sweep and "memory" not in request.limits


def _may_cut(request: Request) -> bool:
    """The baseline's output is then unknown, so no row may be one that is meant to change it."""
    has_rules = request.quality or request.limits or request.timeout_s or request.machine.quota
    return isinstance(request.workload, Function) and not (request.grid or has_rules)


def meet_baseline(launcher: ProcessLauncher, pace: Pace, request: Request) -> ProcessWorker:
    """Start the first worker, and learn from it how long starts and calls take."""
    grade = request.quality is not None
    order = Order(BASELINE, (Launch(),), True, pace.start_timeout_s(), watch=1, grade=grade)
    if request.question == "sweep" and request.objective == "latency" and not request.gap_s:
        order = order._replace(long_first_s=max(LONG_FIRST_SHARE * pace.budget_s, LONG_JOB_S))
        if _may_cut(request):
            order = order._replace(cut_after_s=max(CUT_SHARE * pace.budget_s, LONG_JOB_S))
    worker = launcher.start_first(order, for_templates=_may_fork(request))
    if isinstance(worker, WorkerFailure):
        raise worker
    readback = worker.readbacks[0]
    call_s = readback.first_call_s or 0.0
    pace.setup_s = readback.start_s
    pace.start_s = readback.start_s + (call_s if pace.warms_up else 0)
    if (watched := worker.watched) and is_unusual(watched.disturbed, ()):
        # The whole plan follows from this figure, so a disturbed one gets a second chance.
        is_cheap = LONG_CALL_S < watched.elapsed_s < REPEAT_SHARE * pace.budget_s
        worker.watched = worker.take(WATCHED_SLICE, order.start_timeout_s) if is_cheap else watched
    if worker.watched:  # the first call may have been mostly imports
        call_s = worker.watched.call_s
    pace.call_s[BASELINE] = call_s
    if pace.objective == "p99":
        pace.fit_p99()
    return worker


def outlasts_limit(baseline: ProcessWorker, pace: Pace) -> bool:
    """After a long first call, a second shows whether that was only warm-up.

    If it is long too, it is stopped and the first stands for both. The worker is then of no use.
    """
    if baseline.watched or not pace.warms_up:
        return False
    if baseline.outputs[0].was_cut:
        return True
    first_s = pace.call_s[BASELINE]
    is_very_long = first_s > 2 * LONG_FIRST_SHARE * pace.budget_s
    limit_s = first_s * (PROBED_SHARE if is_very_long else 1) if baseline.first_timing else math.inf
    try:
        baseline.watched = baseline.take(WATCHED_SLICE, math.inf, limit_s)
    except Lost:
        baseline.watched = baseline.first_timing
        return True
    pace.call_s[BASELINE] = baseline.watched.call_s
    return False


def output_check(first: Output, reference: list[Leaf] | None, request: Request) -> OutputCheck:
    if not first.was_cut:
        return OutputCheck(first, reference, request.tolerance, request.quality)
    check = OutputCheck(None)
    cause = "a call with your current settings ran far more threads than CPUs, and was stopped"
    check.caveat = Remark("output-not-checked", {"cause": cause})
    return check
