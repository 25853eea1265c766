"""A service's sweep: its first server, its race, and then the schedule that every sweep has."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from cputune.engine.candidates import add_remarks, build_candidate, build_header, own_choice
from cputune.engine.checks.output_check import OutputCheck
from cputune.engine.request import Request
from cputune.engine.selection import policy
from cputune.engine.selection.experiment import Report
from cputune.engine.selection.schedule import schedule
from cputune.engine.service.bench import ServiceBench
from cputune.engine.service.experiment import ServiceExperiment
from cputune.engine.service.request import adapted, note_placement, service_of
from cputune.engine.service.servers import Servers
from cputune.engine.workers.contract import Budget, WorkerFailure
from cputune.engine.workers.launcher import ProcessLauncher
from cputune.errors import BaselineError
from cputune.records.header import BASELINE, Header
from cputune.records.load import WORKERS
from cputune.records.run import Run
from cputune.settings.axes import label
from cputune.settings.axis import Configuration
from cputune.settings.launch import Launch, most_threads
from cputune.settings.space import configurations


def _race_untried(experiment: ServiceExperiment) -> None:
    """Once there is a challenger, a row is tried only if time remains to confirm the best."""
    bench = experiment.bench
    for index in experiment.untried():
        spare_s = experiment.budget.left - experiment.time_shares().confirmation_s
        if not experiment.usable() or bench.starts_s([index]) + bench.race_load_s < spare_s:
            experiment.report(
                "racing", f"Trying {label(experiment.run.candidates[index].configuration)}"
            )
            bench.measure(index, "race", 0, bench.race_load_s)
            experiment.refit()


def _best(experiment: ServiceExperiment) -> Configuration:
    rows, candidates = {BASELINE, *experiment.usable()}, experiment.run.candidates
    fitting = rows - experiment.broken.keys() or rows
    return candidates[policy.leader(experiment.standings, fitting, candidates)].configuration


def _race(experiment: ServiceExperiment, request: Request, loaded: Collection[str]) -> None:
    """With auto=True, layouts go on top of the best named row. Then come waiting and allocators."""

    def try_on_best(changes: Iterable[Configuration]) -> None:
        best = _best(experiment)
        free = [change for change in changes if not change.keys() & request.grid.keys()]
        experiment.include([{**best, **change} for change in free], "default")
        _race_untried(experiment)

    experiment.report("racing", "Trying each configuration in a server of its own")
    _race_untried(experiment)
    if not request.chooses:
        return
    if request.grid:
        try_on_best(own_choice(request, loaded))
    threads = most_threads(_best(experiment))
    try_on_best(configurations(service_of(request).variations(loaded, threads)))


def sweep_service(
    request: Request,
    launcher: ProcessLauncher,
    budget: Budget,
    open_run: Callable[[Header], Run],
    report: Report,
) -> None:
    """`request` comes from `for_service`. The verdict goes into the run that `open_run` gives."""
    service, servers = service_of(request), Servers(request, launcher, budget)
    workers = int(service.params_in({})[WORKERS])
    try:
        with servers.running(Launch(), workers, read_back=True) as baseline:
            (readback,), worker = baseline.worker.readbacks, baseline.worker
            loaded = set(readback.runtimes)
            header = build_header(request, loaded, worker.baseline_facts(find_idle=False))
            rows = tuple(adapted(request, loaded, row) for row in header.candidates)
            run = open_run(replace(header, candidates=rows))
            add_remarks(run, request, ())
            note_placement(run, service)
            check = OutputCheck(worker.outputs[0], None, request.tolerance)
            worker.outputs, worker.readbacks = [], []  # they are what the others are held to
            run.add(readback)
            bench = ServiceBench(run, servers, budget, check, request.seed)
            bench.load(BASELINE, baseline, "race", 0, bench.race_load_s)
    except WorkerFailure as failure:
        cause = f"the service fails with your current settings: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    experiment = ServiceExperiment(
        bench, lambda *row: adapted(request, loaded, build_candidate(request, loaded, *row)), report
    )
    run.add(schedule(experiment, partial(_race, experiment, request, loaded)))
