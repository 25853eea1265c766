"""Compare what a configuration asked for with what was seen in its worker."""

from collections.abc import Mapping, Sequence

from cputune.engine.workers.failures import NotApplied
from cputune.errors import InputError
from cputune.hardware.cpulist import format_cpus, parse_cpus
from cputune.records.entries import Readback
from cputune.records.header import Candidate
from cputune.records.remarks import Remark
from cputune.records.run import Run
from cputune.settings.axes import ALLOCATOR, BIND, DYNAMIC, ISA, RUNTIME, THREADS, WAIT
from cputune.settings.launch import Launch
from cputune.settings.runtimes import RUNTIMES, STANDARD_OPENMP

# Handing work from one thread to another keeps both busy for a moment.
SPARE_THREADS = 0.2


def _asked(candidate: Candidate) -> dict[str, int]:
    """Thread counts by runtime."""
    configuration, counts = candidate.configuration, {}
    for name in candidate.runtimes:
        family = RUNTIMES[name].family if name in RUNTIMES else "other"
        if count := configuration.get(f"{family}_threads", configuration.get(THREADS.name)):
            counts[name] = int(count)
    return counts


def excess_threads(candidate: Candidate, readback: Readback) -> int | None:
    """How many threads worked at once, if that is more than `threads` allows."""
    if THREADS.name not in candidate.configuration or not (asked := _asked(candidate)):
        return None
    # Pools share the calling thread, and one may still spin while the next works.
    pools = {name: readback.copies.get(name, 1) for name in asked if name in readback.threads}
    allowed = 1 + sum(copies * (asked[name] - 1) for name, copies in pools.items())
    allowed = max(allowed, *asked.values())
    busy = readback.busy_threads or 0.0
    return max(round(busy), allowed + 1) if busy > allowed + SPARE_THREADS else None


def _threads(candidate: Candidate, readback: Readback, baseline: Readback) -> list[Remark]:
    asked: Mapping[str, int] = _asked(candidate)
    if not asked:
        return []
    pools = {name: count for name, count in sorted(readback.threads.items()) if name in asked}
    may_shrink = candidate.configuration.get(DYNAMIC.name)
    misses = [
        Remark("pool-size", {"runtime": name, "seen": count, "asked": asked[name]})
        for name, count in pools.items()
        if count > asked[name] or (count < asked[name] and not may_shrink)
    ]
    if pools and len(misses) == len(pools):
        raise NotApplied("; ".join(map(str, misses)))
    most, busy = max(asked.values()), readback.busy_threads
    if worked := excess_threads(candidate, readback):
        misses.insert(0, Remark("too-many-threads", {"seen": worked, "asked": most}))
        if (baseline.busy_threads or 0) < (busy or 0) + 1 - SPARE_THREADS:
            raise NotApplied("; ".join(map(str, misses)))
    elif not pools and (busy is None or busy < most - 1 + SPARE_THREADS):
        return [Remark("not-read-back", {"setting": "thread count"})]
    return misses


def _masks(candidate: Candidate, launch: Launch, readback: Readback) -> list[Remark]:
    if not launch.cpus:
        return []
    masks = [set(parse_cpus(mask)) for mask in readback.masks]
    if outside := set().union(*masks) - set(launch.cpus):
        raise NotApplied(
            f"threads may run on CPUs {format_cpus(outside)}, outside {format_cpus(launch.cpus)}"
        )
    shared = len(set(launch.cpus)) > 1 and all(len(mask) > 1 for mask in masks)
    if shared and candidate.configuration.get(BIND.name, True):
        return [Remark("unpinned", {"cpus": format_cpus(launch.cpus)})]
    return []


def _unverified(candidate: Candidate) -> list[Remark]:
    """Axes that went out as variables, where nothing shows that they were obeyed."""
    axes = [ISA, RUNTIME]
    if STANDARD_OPENMP.name in candidate.runtimes:  # it stands in for a runtime that did not show
        axes += [WAIT, DYNAMIC]
    sent = candidate.configuration.keys() - candidate.launches[0].options.keys()
    return [Remark("not-read-back", {"setting": axis.name}) for axis in axes if axis.name in sent]


def check_consumed(run: Run) -> None:
    """An axis may matter only beside another. One that no worker reads is a mistake."""
    readbacks = run.readbacks()
    for axis in {axis for readback in readbacks.values() for axis in readback.unread}:
        having = [i for i in run.challengers() if axis in run.candidates[i].configuration]
        if all(index in readbacks and axis in readbacks[index].unread for index in having):
            raise InputError(
                f"nothing consumes the axis {axis}: the workload's prepare never looks it up; "
                f'read it with options.get("{axis}", DEFAULT).'
            )


def check_applied(
    candidate: Candidate, readbacks: Sequence[Readback], baseline: Readback
) -> list[Remark]:
    """Remarks on what was applied only in part. Raises NotApplied for what was not at all."""
    remarks = _unverified(candidate)
    remarks += [Remark("unused-axis", {"axis": axis}) for axis in readbacks[0].unread]
    unpinned = []
    for launch, readback in zip(candidate.launches, readbacks, strict=True):
        allocator = candidate.configuration.get(ALLOCATOR.name, readback.allocator)
        if allocator != readback.allocator:
            raise NotApplied(f"the allocator is {readback.allocator}, not {allocator}")
        remarks += _threads(candidate, readback, baseline)
        unpinned += _masks(candidate, launch, readback)
    return remarks + unpinned[:1]  # The processes are launched alike, so one stands for all.


def is_doubtful(candidate: Candidate, readbacks: Sequence[Readback], baseline: Readback) -> bool:
    """Whether a setting was seen not to hold, in whole or in part."""
    try:
        remarks = check_applied(candidate, readbacks, baseline) if readbacks else []
    except NotApplied:
        return True
    return any(remark.kind in ("pool-size", "too-many-threads") for remark in remarks)
