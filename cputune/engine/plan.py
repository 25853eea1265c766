"""From a request, and what the baseline's worker loaded, to the header of a run."""

import platform
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata

import cputune
from cputune.engine.contest import launch_key
from cputune.engine.request import Request
from cputune.errors import UnsupportedError
from cputune.records.header import AxisRecord, Candidate, Header, Origin, WorkloadRecord
from cputune.records.replies import Surroundings
from cputune.settings.axes import AXES
from cputune.settings.axis import Configuration
from cputune.settings.launch import Launch, resolve
from cputune.settings.space import configurations
from cputune.workloads.base import Workload

# Challengers load these even where the baseline does not.
NATIVE_PACKAGES = ("numpy", "onnxruntime", "mkl", "intel-openmp", "tbb", "onednn-cpu-gomp")
NOTHING_SEEN = Surroundings({}, frozenset(), ())


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def candidate(
    request: Request, loaded: Collection[str], named: Configuration, origin: Origin
) -> Candidate:
    workload = request.workload
    configuration = dict(workload.complete(named))
    try:
        runtimes = workload.runtimes(configuration, loaded)
        inherited = request.baseline.variables
        launches = resolve(
            configuration, runtimes, workload.options, request.machine, inherited, workload.axes
        )
    except UnsupportedError as error:
        return Candidate(configuration, unsupported=str(error), origin=origin)
    names = tuple(runtime.name for runtime in runtimes)
    return Candidate(configuration, launches, names, origin=origin)


def candidates(
    request: Request, loaded: Collection[str], idle: Collection[str] = ()
) -> tuple[Candidate, ...]:
    """The baseline, then the configurations that were named, then cputune's own choice."""
    workload = request.workload
    unchanged = dict(workload.complete({}))
    runtimes = tuple(runtime.name for runtime in workload.runtimes(unchanged, loaded))
    found = [Candidate(unchanged, (Launch(),), runtimes)]
    spaces: dict[Origin, list[Configuration]] = {"named": configurations([request.grid])}
    if request.chooses:
        working = set(loaded) - set(idle)
        grids = workload.default_space(working, request.machine, request.objective)
        spaces["default"] = configurations(g for g in grids if not g.keys() & request.grid.keys())
    first_with, seen = {launch_key(found[0]): 0}, set()
    for origin, space in spaces.items():
        for named in filter(None, space):
            new = candidate(request, loaded, named, origin)
            if (identity := frozenset(new.configuration.items())) not in seen:
                seen.add(identity)
                first = first_with.setdefault(launch_key(new), len(found))
                repeats = new.launches and first < len(found)
                found.append(replace(new, same_as=first) if repeats else new)
    return tuple(found)


def told_axes(request: Request) -> list[str]:
    """The swept axes that reach `prepare` under their own names, and that it must read."""
    workload = request.workload
    if type(workload).options is not Workload.options:
        return []
    return [a.name for a in workload.own_axes() if request.chooses or a.name in request.grid]


def remarks(request: Request) -> list[str]:
    """Sentences about the whole sweep, shown beside the verdict."""
    found = request.workload.missing() if request.chooses else []
    if left_out := request.baseline.left_out:
        found.append(f"Not used from the baseline, as they do not tune: {', '.join(left_out)}.")
    return found


def header(
    request: Request, loaded: Collection[str] = (), seen: Surroundings = NOTHING_SEEN
) -> Header:
    workload = request.workload
    known = {"python": platform.python_version(), "cputune": cputune.__version__}
    for package in NATIVE_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            known[package] = metadata.version(package)
    own_axes = [axis for axis in workload.axes if AXES.get(axis.name) != axis]
    return Header(
        created=now(),
        workload=WorkloadRecord(
            workload.kind,
            workload.name,
            workload.program,
            workload.code,
            workload.digest(),
            workload.flops,
            workload.parameters(),
        ),
        machine=request.machine,
        candidates=candidates(request, loaded, seen.idle_runtimes),
        versions={**seen.versions, **known},
        baseline_variables=request.baseline.variables,
        baseline_source=request.baseline.source,
        objective=request.objective,
        arguments=request.arguments,
        axes={a.name: AxisRecord(a.label, tuple(a.words), a.lesson) for a in own_axes},
    )
