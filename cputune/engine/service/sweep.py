"""A service's sweep: its first server, its race, and then the schedule that every sweep has."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from cputune.engine import plan
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.request import Request
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Report
from cputune.engine.selection.schedule import schedule
from cputune.engine.service.bench import ServiceBench
from cputune.engine.service.experiment import ServiceContest
from cputune.engine.service.request import adapted, note_placement, service_of
from cputune.engine.service.servers import Servers
from cputune.engine.workers.contract import Budget, WorkerFailure
from cputune.engine.workers.crew import ProcessCrew
from cputune.errors import BaselineError
from cputune.records.header import BASELINE, Header
from cputune.records.load import WORKERS
from cputune.records.run import Run
from cputune.settings.axes import label
from cputune.settings.launch import Launch, most_threads
from cputune.settings.space import configurations


def _race_untried(contest: ServiceContest) -> None:
    """Once there is a challenger, a row is tried only if time remains to confirm the best."""
    bench = contest.bench
    for index in contest.untried():
        spare_s = contest.budget.left - contest.plan().confirmation_s
        if not contest.usable() or bench.starts_s([index]) + bench.race_load_s < spare_s:
            contest.report("racing", f"Trying {label(contest.run.candidates[index].configuration)}")
            bench.measure(index, "race", 0, bench.race_load_s)
            contest.refit()


def _race(contest: ServiceContest, request: Request, loaded: Collection[str]) -> None:
    """With auto=True, layouts go on top of the best named row. Then come waiting and allocators."""
    contest.report("racing", "Trying each configuration in a server of its own")
    _race_untried(contest)
    if not request.chooses:
        return
    for varies_layout in (True, False) if request.grid else (False,):
        rows, candidates = {BASELINE, *contest.usable()}, contest.run.candidates
        fitting = rows - contest.broken.keys() or rows
        best = candidates[policy.leader(contest.standings, fitting, candidates)].configuration
        changes = configurations(service_of(request).variations(loaded, most_threads(best)))
        if varies_layout:
            changes = plan.own_choice(request, loaded)
        free = [change for change in changes if not change.keys() & request.grid.keys()]
        contest.include([{**best, **change} for change in free], "default")
        _race_untried(contest)


def sweep_service(
    request: Request,
    crew: ProcessCrew,
    budget: Budget,
    open_run: Callable[[Header], Run],
    report: Report,
) -> None:
    """`request` comes from `for_service`. The verdict goes into the run that `open_run` gives."""
    service, servers = service_of(request), Servers(request, crew, budget)
    workers = int(service.params_in({})[WORKERS])
    try:
        with servers.running(Launch(), workers, read_back=True) as baseline:
            (readback,), worker = baseline.worker.readbacks, baseline.worker
            loaded = set(readback.runtimes)
            header = plan.header(request, loaded, worker.surroundings(find_idle=False))
            rows = tuple(adapted(request, loaded, row) for row in header.candidates)
            run = open_run(replace(header, candidates=rows))
            plan.add_remarks(run, request, ())
            note_placement(run, service)
            check = OutputCheck(worker.outputs[0], None, request.tolerance)
            worker.outputs, worker.readbacks = [], []  # they are what the others are held to
            run.add(readback)
            bench = ServiceBench(run, servers, budget, check, request.seed)
            bench.load(BASELINE, baseline, "race", 0, bench.race_load_s)
    except WorkerFailure as failure:
        cause = f"the service fails with your current settings: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    contest = ServiceContest(
        bench, lambda *row: adapted(request, loaded, plan.candidate(request, loaded, *row)), report
    )
    run.add(schedule(contest, partial(_race, contest, request, loaded)))
