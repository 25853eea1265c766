"""A service's sweep: its first server, its race, and then the schedule that every sweep has."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from cputune.analysis.service import mostly_waits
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

# A leader with a smaller gain is not worth confirming while layouts are untried.
NEAR_TIE = 1.15


def _likely_first(experiment: ServiceExperiment) -> list[int]:
    """The untried rows, by how well their threads match the CPUs.

    A server that mostly waits is limited by its workers, so there the most workers go first.
    """
    run, machine = experiment.run, experiment.run.header.machine
    waits = mostly_waits(run, BASELINE)

    def mismatch(index: int) -> int:
        workers, threads = (
            experiment.bench.workers(index),
            most_threads(run.candidates[index].configuration),
        )
        demand = workers * (threads or machine.capacity)
        cores = min(machine.cores, machine.capacity)
        return -workers if waits else round(max(demand / machine.capacity, cores / demand))

    return sorted(experiment.untried(), key=mismatch)


def _kept_s(experiment: ServiceExperiment, are_layouts: bool) -> float:
    """The time that the race leaves for confirmation. Layouts matter most, so they get more."""
    if not experiment.usable():
        return 0.0
    if not are_layouts:
        return experiment.time_shares().confirmation_s
    is_tie = experiment.standings[experiment.fastest()].gain < math.log(NEAR_TIE)
    return (
        0.0 if is_tie and BASELINE not in experiment.broken else experiment.least_confirmation_s()
    )


def _race_untried(experiment: ServiceExperiment, are_layouts: bool = True) -> None:
    """Each row gets one short run, as far as the time allows."""
    bench, rows = experiment.bench, _likely_first(experiment)
    while rows:
        group = bench.side_by_side(rows)
        spare_s = experiment.budget.left - _kept_s(experiment, are_layouts)
        while group and bench.starts_s(group) + len(group) * bench.race_load_s > spare_s:
            group.pop()
        group = group or ([] if experiment.usable() else rows[:1])
        if group:
            names = (label(experiment.run.candidates[index].configuration) for index in group)
            experiment.report("racing", f"Trying {' and '.join(names)}")
            bench.measure(dict.fromkeys(group, bench.race_load_s), "race", 0)
            experiment.refit()
        rows = [index for index in rows[1:] if index not in group]


def _best(experiment: ServiceExperiment) -> int:
    rows, candidates = {BASELINE, *experiment.usable()}, experiment.run.candidates
    fitting = rows - experiment.broken.keys() or rows
    return policy.leader(experiment.standings, fitting, candidates)


def _race(experiment: ServiceExperiment, request: Request, loaded: Collection[str]) -> None:
    """Layouts go on top of the best named row or model. Then come waiting and allocators."""
    service, candidates = service_of(request), experiment.run.candidates

    def try_on_best(changes: Iterable[Configuration], are_layouts: bool = True) -> None:
        best = candidates[_best(experiment)].configuration
        free = [change for change in changes if not change.keys() & request.grid.keys()]
        experiment.include([{**best, **change} for change in free], "default")
        _race_untried(experiment, are_layouts)

    experiment.report("racing", "Trying each configuration in a server of its own")
    _race_untried(experiment)
    if not request.chooses:
        return
    if request.grid:
        try_on_best(own_choice(request, loaded))
    if service.model:
        try_on_best(configurations(service.layouts(request.machine)))
    best = _best(experiment)
    if not mostly_waits(experiment.run, best):  # These settings only save CPU time.
        threads = most_threads(candidates[best].configuration)
        try_on_best(configurations(service.variations(loaded, threads)), are_layouts=False)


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
            check = OutputCheck(worker.outputs[0], None, request.tolerance, request.quality)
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
