"""From a request, and what the baseline's worker loaded, to the header of a run."""

import json
import platform
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata

import cputune
from cputune.engine.request import Request
from cputune.errors import UnsupportedError
from cputune.records.header import Candidate, Header, WorkloadRecord
from cputune.settings.launch import Launch, resolve
from cputune.settings.space import configurations

# Challengers load these even where the baseline does not.
NATIVE_PACKAGES = ("numpy", "onnxruntime", "mkl", "intel-openmp", "tbb", "onednn-cpu-gomp")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def baseline_candidate(request: Request, loaded: Collection[str] = ()) -> Candidate:
    configuration = request.workload.complete({})
    runtimes = request.workload.runtimes(configuration, loaded)
    return Candidate(dict(configuration), (Launch(),), tuple(r.name for r in runtimes))


def _key(launches: tuple[Launch, ...]) -> str:
    return json.dumps([(one.variables, one.cpus, one.options) for one in launches], sort_keys=True)


def candidates(request: Request, loaded: Collection[str]) -> tuple[Candidate, ...]:
    """The baseline, then one candidate for each configuration."""
    workload, machine = request.workload, request.machine
    grids = [request.grid] if request.grid else None
    grids = grids or workload.default_space(loaded, machine, request.objective)
    found = [baseline_candidate(request, loaded)]
    first_with = {_key(found[0].launches): 0}
    seen = set()
    for named in filter(None, configurations(grids)):
        configuration = dict(workload.complete(named))
        if (identity := frozenset(configuration.items())) in seen:
            continue
        seen.add(identity)
        try:
            runtimes = workload.runtimes(configuration, loaded)
            launches = resolve(
                configuration,
                runtimes,
                workload.options,
                machine,
                request.baseline_variables,
                workload.axes,
            )
        except UnsupportedError as error:
            found.append(Candidate(configuration, unsupported=str(error)))
            continue
        first = first_with.setdefault(_key(launches), len(found))
        names = tuple(runtime.name for runtime in runtimes)
        found.append(
            Candidate(configuration, launches, names, first if first < len(found) else None)
        )
    return tuple(found)


def header(request: Request, loaded: Collection[str], versions: Mapping[str, str]) -> Header:
    workload = request.workload
    known = {"python": platform.python_version(), "cputune": cputune.__version__}
    for package in NATIVE_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            known[package] = metadata.version(package)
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
        candidates=candidates(request, loaded),
        versions={**versions, **known},
        baseline_variables=request.baseline_variables,
        baseline_source=request.baseline_source,
        objective=request.objective,
        arguments=request.arguments,
    )
