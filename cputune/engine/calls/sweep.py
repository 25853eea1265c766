"""A sweep of calls or of a command: its first worker, and then the shared schedule."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from cputune.engine.calls.baseline import CUT_SHARE, meet_baseline, outlasts_limit, output_check
from cputune.engine.calls.bench import Bench
from cputune.engine.calls.experiment import CallExperiment
from cputune.engine.calls.long_race import race_for
from cputune.engine.calls.pace import Pace
from cputune.engine.calls.variables_alone import with_variables_alone
from cputune.engine.candidates import add_remarks, build_candidate, build_header, ruled_out, stages
from cputune.engine.profiling.in_sweep import Profiler
from cputune.engine.profiling.steering import expects_no_gain, explained, working_pools
from cputune.engine.request import Request
from cputune.engine.selection.conclusion import with_way_on
from cputune.engine.selection.experiment import Report
from cputune.engine.selection.schedule import schedule
from cputune.engine.workers.contract import Budget, WorkerFailure
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.errors import BaselineError
from cputune.records.header import Header
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.records.verdict import Verdict


def _without_keep(verdict: Verdict, experiment: CallExperiment) -> Verdict:
    """A baseline whose call never ended may yet be slower than the rows that lost."""
    if verdict.outcome != "keep" or not verdict.total:
        return verdict
    needed_s = experiment.budget.seconds / CUT_SHARE
    return with_way_on(replace(verdict, outcome="inconclusive", budget_needed=needed_s), experiment)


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
        baseline = meet_baseline(launcher, pace, request)
        first = baseline.outputs[0]
        seen = baseline.baseline_facts(find_idle=request.chooses and not first.was_cut)
        reference = baseline.reference()
        if not (is_spent := outlasts_limit(baseline, pace)):
            request = replace(request, profile=profiler.baseline(baseline))
    except WorkerFailure as failure:
        cause = f"the workload fails with your current settings: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    seen = working_pools(seen, request.profile)
    loaded = {*baseline.readbacks[0].runtimes, *seen.findings}
    header = build_header(request, loaded, seen)
    check = output_check(first, reference, request)
    run = open_run(header)
    run.add(baseline.readbacks[0])
    if request.profile:
        run.add(request.profile)
    run.note(None, Remark("first-calls") if is_spent else None)
    run.note(None, Remark("baseline-stopped") if first.was_cut else None)
    for remark in baseline.notes:
        run.note(None, remark)
    add_remarks(run, request, loaded)
    bench = Bench(run, launcher, budget, pace, check, request.seed, bool(baseline.first_timing))
    bench.long_calls.baseline_was_cut = first.was_cut
    bench.after_pair = partial(profiler.finalist, run)
    build = partial(build_candidate, request, loaded)
    _, later = stages(request, loaded - seen.idle_runtimes)
    experiment = CallExperiment(bench, build, report, later, request.workload.library_axis)
    experiment.expects_no_gain = expects_no_gain(request)
    verdict = schedule(experiment, race_for(experiment, baseline).run)
    if first.was_cut:
        verdict = _without_keep(verdict, experiment)
    verdict = explained(verdict, request, ruled_out(request, loaded - seen.idle_runtimes, run))
    run.add(with_variables_alone(experiment, verdict))
