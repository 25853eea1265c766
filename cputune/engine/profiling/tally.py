"""From ticks and stacks to a profile.

The ticks say how much of the time nothing worked, and how the rest divides among processes. The
stacks say what each process did with its part.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from cputune.engine.profiling.sampler import Sampled
from cputune.engine.profiling.stacks import Doing, doing, inside_call
from cputune.engine.profiling.ticks import Task, Tick, Used, lasting, threads_in, unpaused
from cputune.records.profile import Gap, Group, Site, TimeProfile

MAX_SITES, MAX_NAMES = 30, 15
# With fewer stacks than this, a share could be off by more than 25 points.
LEAST_SAMPLES = 15
# If Python threads are blocked inside native code this often, other threads do the work.
DELEGATES = 0.05
# A thread that is blocked in a pool's code in this share of its stacks only attends to the pool.
ATTENDS = 0.8
# With this share of the time in 16-bit kernels, the work counts as done in that format.
NARROW = 0.3

Weighted = list[tuple[Doing, float]]
"""Samples, each with the share of the whole time that it stands for."""


@dataclass(frozen=True, slots=True)
class Seen:
    """All that was observed during the calls."""

    worker: int
    is_command: bool
    """If so, the worker only waits for the command, and its own threads do not count."""
    seconds: float
    used: Used
    ticks: Sequence[Tick]
    programs: dict[int, str]
    threads: Sequence[Sampled]
    gap: Gap = ""
    started_threads: int = 0
    dormant: frozenset[Task] = frozenset()
    """Threads that did no work. The end of each pause wakes them for a moment."""


def _samples(seen: Seen) -> dict[Task, list[Doing]]:
    found: dict[Task, list[Doing]] = {}
    classified = cache(doing)
    for process, thread, stacks in seen.threads:
        if seen.is_command and process == seen.worker:
            continue
        is_caller = thread == seen.worker
        own = [inside_call(stack) for stack in stacks] if is_caller else stacks
        found.setdefault((process, thread), []).extend(classified(s) for s in own if s)
    return found


def _groups(seen: Seen, python: Iterable[Task], caller: Task) -> dict[Task, Group]:
    pools = lasting(seen.ticks) - set(python)

    def group(task: Task) -> Group:
        if task[0] != caller[0]:
            return "children"
        return "caller" if task == caller else "pools" if task in pools else "python"

    tasks = {task for alive in {tick.alive for tick in seen.ticks} for task in alive}
    tasks -= seen.dormant
    return {t: group(t) for t in tasks if not (seen.is_command and t[0] == seen.worker)}


def _spinning(seen: Seen, samples: dict[Task, list[Doing]]) -> set[Task]:
    """Pool threads that work only beside a Python thread. Without one, they merely spin."""
    pools, found = lasting(seen.ticks) - samples.keys(), set()
    for process in {process for process, _ in samples}:
        own = [each for task, many in samples.items() if task[0] == process for each in many]
        blocked = sum(each.is_blocked and each.state == "native" for each in own)
        if blocked < DELEGATES * sum(each.state != "waiting" for each in own):
            found |= {task for task in pools if task[0] == process}
    return found


def _without_attendants(
    ticks: Sequence[Tick], samples: dict[Task, list[Doing]], working: set[Task]
) -> list[Tick]:
    """While others work, a thread that waits for a pool costs nothing, even if a pause wakes it."""
    attendants = {
        task
        for task, own in samples.items()
        if sum(each.is_blocked and each.state != "native" for each in own if each.overhead_of)
        > ATTENDS * len(own)
    }
    return [
        tick._replace(runnable=others) if (others := tick.runnable - attendants) & working else tick
        for tick in ticks
    ]


def _spread(samples: Sequence[Doing], share: float) -> Weighted:
    return [(each, share / len(samples)) for each in samples]


def _waits(samples: dict[Task, list[Doing]], caller: Task, share: float) -> Weighted:
    """The caller's waits. Where it waits for a pool whose tasks themselves wait, theirs."""
    own = [each for each in samples.get(caller, ()) if each.state == "waiting"]
    for_pool = [each for each in own if each.overhead_of]
    others = [each for task, many in samples.items() if task != caller for each in many]
    in_tasks = [each for each in others if each.state == "waiting" and not each.overhead_of]
    if not own:
        return _spread(in_tasks, share)
    if 2 * len(in_tasks) < share * len(for_pool):
        return _spread(own, share)
    passed_on = share * len(for_pool) / len(own)
    direct = [each for each in own if not each.overhead_of]
    return _spread(direct, share - passed_on) + _spread(in_tasks, passed_on)


def _on_behalf(weighted: Weighted, callers: Sequence[Doing]) -> Weighted:
    """A helper that runs none of the user's code works for the line at which the caller waits."""
    waiting = Counter(each.site for each in callers if each.site and each.is_blocked)
    if not waiting:
        return weighted
    site, own = waiting.most_common(1)[0][0], set(callers)
    return [
        (each if each in own or (each.site and each.site.is_own) else each._replace(site=site), n)
        for each, n in weighted
    ]


def _by(weighted: Weighted, name: Callable[[Doing], str]) -> dict[str, float]:
    totals: defaultdict[str, float] = defaultdict(float)
    for each, share in weighted:
        totals[name(each)] += share
    ranked = sorted(totals.items(), key=lambda item: -item[1])
    return dict([(key, round(share, 4)) for key, share in ranked if key and share][:MAX_NAMES])


def _sites(weighted: Weighted) -> tuple[Site, ...]:
    by_line: defaultdict[str, Weighted] = defaultdict(list)
    for each, share in weighted:
        if each.site and share:
            by_line[each.site.place].append((each, share))

    def merged(line: Weighted) -> Site:
        """A line may call several things, and is named after the one that costs most."""
        calls: defaultdict[Site | None, float] = defaultdict(float)
        for each, share in line:
            calls[each.site] += share
        site = max(calls, key=calls.__getitem__)
        assert site
        states = _by(line, lambda each: each.state)
        return replace(
            site,
            python=states.get("python", 0.0),
            native=states.get("native", 0.0),
            waiting=states.get("waiting", 0.0),
            in_pools=round(sum(share for each, share in line if each.overhead_of), 4),
        )

    return tuple(sorted(map(merged, by_line.values()), key=lambda s: -s.share)[:MAX_SITES])


def _caller(seen: Seen, samples: dict[Task, list[Doing]]) -> Task:
    """The worker's main thread, or that of the command's first Python, or else first program."""
    if not seen.is_command:
        return seen.worker, seen.worker
    programs = [pid for pid in seen.programs if pid != seen.worker]
    pid = next((pid for pid in programs if samples.get((pid, pid))), next(iter(programs), 0))
    return pid, pid


def _parts(ticks: Sequence[Tick], working: set[Task]) -> dict[int, float]:
    """By process, its share of the time. Threads that work at the same moment divide it."""
    parts: defaultdict[int, float] = defaultdict(float)
    for tick in ticks:
        for process, _ in (busy := tick.runnable & working):
            parts[process] += 1 / len(busy) / len(ticks)
    return parts


def _work(
    seen: Seen, samples: dict[Task, list[Doing]], caller: Task, parts: dict[int, float]
) -> Weighted | None:
    """None if most of the work was done in Python processes whose stacks were not seen."""
    weighted, unseen = Weighted(), 0.0
    for process, part in parts.items():
        own = [(t, each) for t, many in samples.items() if t[0] == process for each in many]
        working = [
            each
            for task, each in own
            if not each.is_blocked or (task == caller and each.state == "native")
        ]
        delegating = [each for _, each in own if each.state == "native"]
        if working or delegating:
            weighted += _spread(working or delegating, part)
        elif own or re.match(r"python|pypy", seen.programs.get(process, "python")):
            unseen += part
        else:
            weighted.append((Doing("native", None), part))
    total = sum(parts.values())
    if unseen > max(total / 2, 0.1):
        return None
    return [(each, share * total / (total - unseen)) for each, share in weighted]


def tally(seen: Seen, candidate: int, calls: int, cpus: int) -> TimeProfile:
    """Its `slow_precision` is any 16-bit format that the stacks show, whatever the CPU has."""
    samples = _samples(seen)
    caller = _caller(seen, samples)
    groups = _groups(seen, samples, caller)
    working = groups.keys() - _spinning(seen, samples)
    ticks, used = _without_attendants(unpaused(seen.ticks, working), samples, working), seen.used
    parts, cpu_s = _parts(ticks, working), used.user_s + used.kernel_s
    running_s = seen.seconds * (len(ticks) / len(seen.ticks) if ticks else 1)
    busy_cores = min(cpu_s / running_s, cpus)
    appeared = len(groups.keys() - seen.ticks[0].alive) if seen.ticks else 0
    profile = TimeProfile(
        candidate,
        calls,
        seen.seconds,
        waiting=round(max(1 - (sum(parts.values()) if ticks else busy_cores), 0.0), 4),
        gap=seen.gap or "too-few-samples",
        paused=round(1 - running_s / seen.seconds, 4),
        busy_cores=busy_cores,
        kernel=used.kernel_s / cpu_s if cpu_s else 0.0,
        faults_per_s=used.faults / running_s,
        throttled=used.throttled_s / seen.seconds,
        threads=threads_in(ticks, groups, max(appeared, seen.started_threads)),
    )
    work = _work(seen, samples, caller, parts) if ticks else None
    stacks = [each for many in samples.values() for each in many]
    if work is None or len(stacks) < LEAST_SAMPLES * any(each.site for each, _ in work):
        return profile
    weighted = _on_behalf(work + _waits(samples, caller, profile.waiting), samples.get(caller, []))
    narrow = [name for name, share in _by(work, lambda e: e.precision).items() if share > NARROW]
    return replace(
        profile,
        slow_precision=next(iter(narrow), ""),
        python=round(sum(share for each, share in work if each.state == "python"), 4),
        samples=sum(each.state != "waiting" for each in stacks),
        gap="" if stacks else seen.gap,
        sites=_sites(weighted),
        operators=_by(weighted, lambda each: each.operator),
        pools=_by(weighted, lambda each: each.runtime),
        pool_overhead=_by(weighted, lambda each: each.overhead_of),
        imports=round(sum(n for each, n in work if each.imports and not each.overhead_of), 4),
        allocating=round(sum(share for each, share in work if each.allocates), 4),
    )
