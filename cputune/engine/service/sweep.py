"""A service's sweep from its first server to its verdict."""

from collections.abc import Callable, Collection
from dataclasses import replace

from cputune.engine import plan
from cputune.engine.contract import Budget, WorkerFailure
from cputune.engine.crew import ProcessCrew
from cputune.engine.output_check import OutputCheck
from cputune.engine.request import Request
from cputune.engine.service.bench import ServiceBench
from cputune.engine.service.plan import SHARED, adapted, placement_remark, service_of
from cputune.engine.service.schedule import Propose, Schedule, race_load_s
from cputune.engine.service.servers import Servers
from cputune.errors import BaselineError
from cputune.records.header import BASELINE, Candidate, Header
from cputune.records.load import WORKERS
from cputune.records.progress import Progress
from cputune.records.run import Run
from cputune.settings.axis import Configuration
from cputune.settings.launch import Launch, most_threads
from cputune.settings.space import configurations


def _proposals(request: Request, loaded: Collection[str]) -> list[Propose]:
    """With auto=True, layouts go on top of the best named row. Then come waiting and allocators."""

    def on_top(best: Candidate, changes: list[Configuration]) -> list[Candidate]:
        free = [change for change in changes if not change.keys() & request.grid.keys()]
        rows = [
            plan.candidate(request, loaded, {**best.configuration, **c}, "default") for c in free
        ]
        return [adapted(request, loaded, row) for row in rows]

    def layouts(best: Candidate) -> list[Candidate]:
        return on_top(best, plan.own_choice(request, loaded))

    def variations(best: Candidate) -> list[Candidate]:
        grids = service_of(request).variations(loaded, most_threads(best.configuration))
        return on_top(best, configurations(grids))

    if not request.chooses:
        return []
    return [layouts, variations] if request.grid else [variations]


def sweep_service(
    request: Request,
    crew: ProcessCrew,
    budget: Budget,
    open_run: Callable[[Header], Run],
    report: Callable[[Progress], None],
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
            for text in plan.remarks(request, ()):
                run.note(BASELINE, text)
            if service.spare_cpus:
                run.note(BASELINE, placement_remark(service))
            else:
                run.note(None, SHARED)
            check = OutputCheck(worker.output, None, request.tolerance)
            worker.output, worker.readbacks = None, []  # they are what the others are held to
            run.add(readback)
            bench = ServiceBench(run, servers, budget, check, request.seed)
            bench.load(BASELINE, baseline, "race", 0, race_load_s(budget.seconds))
    except WorkerFailure as failure:
        cause = f"the service fails with your current settings: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    run.add(Schedule(bench, _proposals(request, loaded), report).verdict())
