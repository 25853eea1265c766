"""A sweep of calls or of a command: its first worker, and then the shared schedule."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cputune.analysis.disturbance import is_unusual
from cputune.engine.calls.bench import REPEAT_SHARE, Bench
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.long_calls import LONG_JOB_S
from cputune.engine.calls.long_race import race_for
from cputune.engine.calls.pace import LONG_CALL_S, Pace
from cputune.engine.calls.variables_alone import with_variables_alone
from cputune.engine.candidates import add_remarks, build_candidate, build_header, ruled_out, stages
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.profiling.in_sweep import Profiler
from cputune.engine.profiling.steering import expects_no_gain, explained, working_pools
from cputune.engine.request import Request
from cputune.engine.selection.experiment import Report
from cputune.engine.selection.schedule import schedule
from cputune.engine.workers.contract import Budget, Lost, Order, WorkerFailure
from cputune.engine.workers.instances import WATCHED_SLICE, ProcessWorker
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.errors import BaselineError
from cputune.records.header import BASELINE, Header
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.settings.launch import Launch

# After a first call that took this share of the budget, the baseline's second has a time limit.
LONG_FIRST_SHARE = REPEAT_SHARE
# The limit is the first call's duration. If that call took twice the share above, the limit is
# only this fraction of its duration.
PROBED_SHARE = 0.25


def _may_fork(request: Request) -> bool:
    """A fork's memory is only an estimate of a new interpreter's, which a limit cannot go by."""
    is_sweep = request.question == "sweep" and request.workload.warms_up
    return is_sweep and "memory" not in request.limits


def _meet_baseline(launcher: ProcessLauncher, pace: Pace, request: Request) -> ProcessWorker:
    """Start the first worker, and learn from it how long starts and calls take."""
    grade = request.quality is not None
    order = Order(BASELINE, (Launch(),), True, pace.start_timeout_s(), watch=1, grade=grade)
    if request.question == "sweep" and request.objective == "latency" and not request.gap_s:
        order = order._replace(long_first_s=max(LONG_FIRST_SHARE * pace.budget_s, LONG_JOB_S))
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
        call_s = worker.watched.elapsed_s / worker.watched.calls
    pace.call_s[BASELINE] = call_s
    if pace.objective == "p99":
        pace.fit_p99()
    return worker


def _outlasts_limit(baseline: ProcessWorker, pace: Pace) -> bool:
    """After a long first call, a second shows whether that was only warm-up.

    If it is long too, it is stopped and the first stands for both. The worker is then of no use.
    """
    if baseline.watched or not pace.warms_up:
        return False
    first_s = pace.call_s[BASELINE]
    is_very_long = first_s > 2 * LONG_FIRST_SHARE * pace.budget_s
    limit_s = first_s * (PROBED_SHARE if is_very_long else 1) if baseline.first_timing else math.inf
    try:
        baseline.watched = baseline.take(WATCHED_SLICE, math.inf, limit_s)
    except Lost:
        baseline.watched = baseline.first_timing
        return True
    pace.call_s[BASELINE] = baseline.watched.elapsed_s / baseline.watched.calls
    return False


def sweep_calls(
    request: Request,
    launcher: ProcessLauncher,
    budget: Budget,
    open_run: Callable[[Header], Run],
    report: Report,
) -> None:
    """The verdict goes into the run that `open_run` gives."""
    pace = Pace(
        request.machine,
        request.budget_s,
        request.objective,
        request.gap_s,
        request.timeout_s,
        request.workload.warms_up,
        keeps_tail="p99" in request.limits,
    )
    profiler = Profiler(request, budget, pace)
    try:
        baseline = _meet_baseline(launcher, pace, request)
        seen = baseline.baseline_facts(find_idle=request.chooses)
        reference = baseline.reference()
        if not (is_spent := _outlasts_limit(baseline, pace)):
            request = replace(request, profile=profiler.baseline(baseline))
    except WorkerFailure as failure:
        cause = f"the workload fails with your current settings: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    seen = working_pools(seen, request.profile)
    loaded = {*baseline.readbacks[0].runtimes, *seen.findings}
    header = build_header(request, loaded, seen)
    check = OutputCheck(baseline.outputs[0], reference, request.tolerance, request.quality)
    run = open_run(header)
    run.add(baseline.readbacks[0])
    if request.profile:
        run.add(request.profile)
    run.note(None, Remark("first-calls") if is_spent else None)
    for remark in baseline.notes:
        run.note(None, remark)
    add_remarks(run, request, loaded)
    bench = Bench(run, launcher, budget, pace, check, request.seed, bool(baseline.first_timing))
    bench.after_pair = partial(profiler.finalist, run)
    build = partial(build_candidate, request, loaded)
    _, later = stages(request, loaded - seen.idle_runtimes)
    experiment = CallExperiment(bench, build, report, later, request.workload.library_axis)
    experiment.expects_no_gain = expects_no_gain(request)
    verdict = schedule(experiment, race_for(experiment, baseline).run)
    verdict = explained(verdict, request, ruled_out(request, loaded - seen.idle_runtimes, run))
    run.add(with_variables_alone(experiment, verdict))
