"""From a request, and what the baseline's worker loaded, to the header of a run."""

import platform
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from importlib import metadata
from itertools import takewhile

import cputune
from cputune.analysis.quality import Floor, identity
from cputune.engine.profiling.steering import steered
from cputune.engine.request import Request
from cputune.errors import UnsupportedError
from cputune.records.header import (
    BASELINE,
    AxisRecord,
    Candidate,
    Header,
    Origin,
    QualityRecord,
    WorkloadRecord,
)
from cputune.records.remarks import Remark
from cputune.records.replies import BaselineFacts
from cputune.records.run import Run
from cputune.settings.axes import AXES
from cputune.settings.axis import Configuration, Value
from cputune.settings.launch import Launch, Options, resolve
from cputune.settings.params import PARAMS, values_in
from cputune.settings.space import configurations
from cputune.workloads.interfaces import Batched, Convertible

# Challengers load these even where the baseline does not.
NATIVE_PACKAGES = ("numpy", "onnxruntime", "mkl", "intel-openmp", "tbb", "onednn-cpu-gomp")
NOTHING_SEEN = BaselineFacts({}, frozenset())


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _informed(request: Request, loaded: Collection[str]) -> Request:
    """Only the baseline's worker can tell what kind of model a function's setup returns."""
    return replace(request, workload=request.workload.with_findings(loaded))


def _completed(request: Request, named: Configuration) -> dict[str, Value]:
    at_baseline = {param.axis: param.baseline_value for param in request.workload.params}
    return at_baseline | dict(request.workload.complete(named))


def _launches(
    request: Request, loaded: Collection[str], configuration: Configuration
) -> tuple[Launch, ...]:
    workload = request.workload

    def options(watched: Configuration, cpus: tuple[int, ...]) -> Options:
        changed = {
            p.name: p.literal(watched) for p in workload.params if p.literal(watched) != p.baseline
        }
        own = workload.options(watched, cpus)
        return {**own, PARAMS: changed} if changed else own

    runtimes, inherited = workload.runtimes(configuration, loaded), request.baseline.variables
    return resolve(configuration, runtimes, options, request.machine, inherited, request.axes)


def _items(request: Request, configuration: Configuration) -> float:
    workload = request.workload
    if isinstance(request.items, str):
        return float(values_in(workload.params, configuration)[request.items])
    # A batch that stays the same in every row is no reason to count items.
    varies = any(axis.changes_output and axis.name in request.grid for axis in workload.axes)
    own = workload.items(configuration) if varies and isinstance(workload, Batched) else None
    return own or request.items or 1.0


def build_candidate(
    request: Request, loaded: Collection[str], named: Configuration, origin: Origin
) -> Candidate:
    request = _informed(request, loaded)
    workload = request.workload
    configuration, unchanged = _completed(request, named), _completed(request, {})
    varied = {
        axis.name: configuration[axis.name]
        for axis in request.axes
        if axis.changes_output and configuration.get(axis.name) != unchanged.get(axis.name)
    }
    try:
        launches = _launches(request, loaded, configuration) if named else (Launch(),)
        at_defaults = _launches(request, loaded, _completed(request, varied))[0] if varied else None
        runtimes = workload.runtimes(configuration, loaded)
    except UnsupportedError as error:
        return Candidate(configuration, unsupported=str(error), origin=origin)
    model = workload if isinstance(workload, Convertible) else None
    return Candidate(
        configuration,
        launches,
        tuple(runtime.name for runtime in runtimes),
        origin=origin,
        items=_items(request, configuration),
        varied=tuple(varied),
        at_defaults=at_defaults,
        lossy=request.is_lossy(configuration),
        conversion=model.conversion(launches[0].options) if model else None,
        changes_model=model.changes_model(launches[0].options) if model else False,
    )


def own_choice(request: Request, working: Collection[str]) -> list[Configuration]:
    """What cputune would try by itself, less anything on an axis that was named."""
    if not request.chooses:
        return []
    workload = request.workload.with_findings(working)
    grids = workload.default_space(working, request.machine, request.objective)
    others = ({a: v for a, v in grid.items() if a not in request.grid} for grid in grids)
    return steered(list(filter(None, configurations(others))), request)


def ruled_out(request: Request, working: Collection[str], run: Run) -> bool:
    """Whether the profile kept a row out of the run. A resumed one may have it from before."""
    kept = [*own_choice(request, working), *(row.configuration for row in run.candidates)]
    unsteered = own_choice(replace(request, profile=None), working)
    return any(row not in kept for row in unsteered)


def stages(
    request: Request, working: Collection[str]
) -> tuple[list[Configuration], list[Configuration]]:
    """The rows to start with, and the changes to try on top of the best of them."""
    own = own_choice(request, working)
    if request.grid:
        return configurations([request.grid]), own
    workload = request.workload.with_findings(working)
    axes = workload.first_axes if isinstance(workload, Convertible) else ()
    first = list(takewhile(lambda row: row.keys() & axes, own))
    return (first, own[len(first) :]) if first else (own, [])


def first_candidates(
    request: Request, loaded: Collection[str], idle: Collection[str] = ()
) -> tuple[Candidate, ...]:
    """The baseline, then the rows to start with."""
    found = [build_candidate(request, loaded, {}, "named")]
    origin: Origin = "named" if request.grid else "default"
    space, _ = stages(request, set(loaded) - set(idle))
    first_with, seen = {found[0].launch_key: 0}, set()
    for named in filter(None, space):
        new = build_candidate(request, loaded, named, origin)
        if (identity := frozenset(new.configuration.items())) not in seen:
            seen.add(identity)
            first = first_with.setdefault(new.launch_key, len(found))
            repeats = new.launches and first < len(found)
            found.append(replace(new, same_as=first) if repeats else new)
    return tuple(found)


def _quality(request: Request) -> QualityRecord | None:
    if isinstance(request.quality, Floor):
        return QualityRecord(request.quality.name, request.quality.floor)
    return None if request.quality is None else QualityRecord("", None, identity(request.quality))


def add_remarks(run: Run, request: Request, loaded: Collection[str]) -> None:
    """Remarks on the whole sweep, which are shown beside the verdict."""
    for text in request.workload.with_findings(loaded).missing(loaded) if request.chooses else ():
        run.note(BASELINE, Remark("text", {"text": text}))
    if left_out := request.baseline.left_out:
        run.note(BASELINE, Remark("ignored-variables", {"names": list(left_out)}))


def build_header(
    request: Request, loaded: Collection[str] = (), seen: BaselineFacts = NOTHING_SEEN
) -> Header:
    workload = request.workload.with_findings(loaded)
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
        candidates=first_candidates(request, loaded, seen.idle_runtimes),
        versions={**seen.versions, **known},
        baseline_variables=request.baseline.variables,
        baseline_source=request.baseline.source,
        objective=request.objective,
        arguments=request.arguments,
        axes={a.name: AxisRecord(a.label, tuple(a.words), a.lesson) for a in own_axes},
        question=request.question,
        params=workload.params,
        limits=request.limits,
        quality=_quality(request),
        at_least=request.at_least,
    )
