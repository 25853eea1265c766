"""Where a service's request and candidates differ from those of any other workload."""

import copy
from collections.abc import Collection
from dataclasses import replace

from cputune.analysis.quality import FLOORS
from cputune.engine.candidates import build_candidate
from cputune.engine.request import Request
from cputune.errors import InputError
from cputune.hardware.cpulist import format_cpus, parse_cpus
from cputune.records.header import BASELINE, Candidate
from cputune.records.load import WORKERS
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.settings.axes import AFFINITY
from cputune.settings.launch import Launch
from cputune.settings.params import PARAMS, Param
from cputune.workloads.service.workload import WORKER_COUNT, WORKERS_VARIABLE, Service

# With fewer cores, giving one to the load generator would change which layout is best.
ENOUGH_CORES = 4
# The floors that can be measured on a response, without the model at hand.
RESPONSE_FLOORS = ("cosine", "same_label")
# One process of the generator sends a few thousand requests a second, so it gets a further core
# for this many of the machine's.
CORES_PER_GENERATOR = 16


def service_of(request: Request) -> Service:
    assert isinstance(request.workload, Service)
    return request.workload


def _spare_cpus(request: Request) -> tuple[int, ...]:
    """The last cores, unless the user's own CPU lists need them or a quota is shared anyway."""
    machine = request.machine
    if not machine.can_pin or machine.cores < ENOUGH_CORES or machine.capacity < len(machine.cpus):
        return ()
    cores = sorted({cpu.core for cpu in machine.topology}, reverse=True)
    last = cores[: 1 + len(cores) // CORES_PER_GENERATOR]
    spare = tuple(cpu.id for cpu in machine.topology if cpu.core in last)
    lists = [str(v) for v in request.grid.get(AFFINITY.name, ()) if str(v).strip()[:1].isdigit()]
    return () if any(set(parse_cpus(text)) & set(spare) for text in lists) else spare


def _workers(request: Request, service: Service, param: Param) -> Param:
    """The counts for the server's own CPUs. The baseline's may come from its environment."""
    if WORKERS in request.grid:
        for count in param.as_axis().values:
            WORKER_COUNT.checked(count)
        return param
    baseline = param.baseline
    inherited = request.baseline.environment.get(WORKERS_VARIABLE, "").strip()
    if inherited.isdecimal() and service.workers is None and not service.takes_count:
        baseline = repr(WORKER_COUNT.checked(int(inherited)))
    counts = service.default_params(request.machine)[WORKERS]
    literals = tuple(dict.fromkeys([*map(repr, counts), str(baseline)]))
    return replace(param, literals=literals, baseline=baseline)


def _with_models_floor(request: Request) -> Request:
    """The floor of the model's own sweep judges the responses, unless this sweep has one."""
    service = service_of(request)
    floor = service.model.floor if service.model else None
    if request.quality or not (floor and floor.floor and floor.name in RESPONSE_FLOORS):
        return request
    quality = FLOORS[floor.name](floor.floor)
    return replace(request, workload=service.with_quality(), quality=quality)


def for_service(request: Request) -> Request:
    """The request with a core set aside for the generator, and the baseline's worker count."""
    given = {"gap=": request.gap_s, "items=": request.items}
    given |= {f'the limit "{name}"': 1 for name in request.limits.keys() - {"memory"}}
    for name in (name for name, value in given.items() if value):
        raise InputError(f"{name} does not apply to a service, which has its own p99=; drop it.")
    if WORKERS_VARIABLE in request.grid:
        raise InputError(f'cputune sets {WORKERS_VARIABLE}; write params={{"workers": [1, 2]}}.')
    request = _with_models_floor(request)
    service, machine = copy.copy(service_of(request)), request.machine
    service.spare_cpus = _spare_cpus(request)
    service.spare_cores = len(
        {cpu.core for cpu in machine.topology if cpu.id in service.spare_cpus}
    )
    own = tuple(cpu for cpu in machine.topology if cpu.id not in service.spare_cpus)
    request = replace(request, workload=service, machine=replace(machine, topology=own))
    workers, *others = service.params
    service.params = (workers := _workers(request, service, workers), *others)
    if service.takes_count:
        return request
    count, baseline = {WORKERS_VARIABLE: str(workers.baseline)}, request.baseline
    baseline = replace(
        baseline, environment=baseline.environment | count, variables=baseline.variables | count
    )
    return replace(request, baseline=baseline)


def note_placement(run: Run, service: Service) -> None:
    if service.spare_cpus:
        run.note(BASELINE, Remark("generator-apart", {"cpus": format_cpus(service.spare_cpus)}))
    else:
        run.note(None, Remark("generator-shared"))


def _count_as_variable(launch: Launch) -> Launch:
    params = dict(launch.options.get(PARAMS, {}))
    if (count := params.pop(WORKERS, None)) is None:
        return launch
    options = {name: value for name, value in launch.options.items() if name != PARAMS}
    return Launch(
        launch.variables | {WORKERS_VARIABLE: count},
        launch.cpus,
        options | {PARAMS: params} if params else options,
    )


def adapted(request: Request, loaded: Collection[str], candidate: Candidate) -> Candidate:
    """Unlike other parameters, the worker count may not change the responses."""
    varied = {axis: candidate.configuration[axis] for axis in candidate.varied if axis != WORKERS}
    at_defaults = build_candidate(request, loaded, varied, "named").launches[0] if varied else None
    launches = candidate.launches
    if not service_of(request).takes_count:
        launches = tuple(map(_count_as_variable, launches))
    return replace(candidate, launches=launches, varied=tuple(varied), at_defaults=at_defaults)
