"""The causes of lost time that a profile shows, each with its evidence and a remedy."""

import math
from collections.abc import Callable
from statistics import fmean

from cputune.analysis.inner_knobs import MOST_NAMED, with_inner_knobs
from cputune.hardware.machine import Machine
from cputune.records.profile import Finding, Site, TimeProfile
from cputune.settings.runtimes import RUNTIMES
from cputune.units import counted

# A cause that takes less than this share of the time is not worth a finding.
NOTABLE = 0.3
# Every program runs some Python, and every pool has some overhead, so those need a larger share.
MUCH_PYTHON, MUCH_OVERHEAD = 0.4, 0.5
# A sweep can convert these libraries' models for another backend, which removes their Python.
MODEL_LIBRARIES = {
    "torch",
    "transformers",
    "sentence_transformers",
    "sklearn",
    "lightgbm",
    "xgboost",
}
# Threads pass each other briefly in any pool, so a small excess over the CPUs means nothing.
CROWDED = 1.3
LEAST_THROTTLED = 0.1
# The kernel counts CPU time in hundredths of a second, so less than this says little.
LEAST_CPU_S = 0.2
# A page fault costs from about half a microsecond, to a hundred for a huge page.
LEAST_FAULT_S = 5e-7
MANY_FAULTS_PER_S, FEW_FAULTS_PER_S = 5000, 200
VERSUS = "ct.versus(old, new) confirms a rewrite and checks its answer"


def _costliest(profile: TimeProfile, share: Callable[[Site], float]) -> Site | None:
    return max(filter(share, profile.sites), key=share, default=None)


def _at(site: Site | None) -> str:
    return f" The costliest line is {site}." if site else ""


def faulting(profile: TimeProfile) -> float:
    """About this share of the time goes into page faults, if all the kernel's time does."""
    if profile.faults_per_s < FEW_FAULTS_PER_S:
        return 0.0
    least = LEAST_FAULT_S * profile.faults_per_s / max(profile.busy_cores, 1)
    return max(profile.kernel * (1 - profile.waiting), least)


def crowded_out(profile: TimeProfile, machine: Machine) -> float:
    """The share of the CPU time that it could have had and that other programs took, if large."""
    steps = zip(*profile.threads.timeline.values(), strict=False)
    wanted = fmean([min(sum(step), machine.capacity) for step in steps] or [0.0])
    lost = 1 - profile.busy_cores / wanted if wanted * profile.seconds > LEAST_CPU_S else 0.0
    return lost if lost > NOTABLE else 0.0


def _in_models(profile: TimeProfile) -> float:
    """The share that is Python inside a model's library."""
    return sum(site.python for site in profile.sites if site.library in MODEL_LIBRARIES)


def ceiling(profile: TimeProfile) -> float | None:
    """The speedup if native code, pools and allocation took no time; None if there is no bound."""
    # Where several processes share the CPUs, their number and placement are settings too.
    if profile.native is None or profile.threads.processes > CROWDED:
        return None
    if profile.knobs or profile.inner_knobs:  # These can spread Python and waits over workers.
        return None
    pools = sum(profile.pool_overhead.values())
    fixed = 1 - profile.native - pools - profile.allocating - faulting(profile)
    fixed -= _in_models(profile)
    return 1 / fixed if fixed > 0.1 else None


def _spinning(profile: TimeProfile) -> float:
    """A native pool spins while a thread lacks a CPU, so that cause takes its overhead's share."""
    costliest = max(profile.pool_overhead, key=profile.pool_overhead.__getitem__, default="")
    return sum(profile.pool_overhead.values()) if costliest in RUNTIMES else 0.0


def _at_most(profile: TimeProfile) -> str:
    inner = [f"{knob.keyword} at {knob.site.place}" for knob in profile.inner_knobs[:MOST_NAMED]]
    if knobs := [*profile.knobs, *inner]:
        return f", but a change of {' or '.join(knobs)} may shorten it"
    if not (most := ceiling(profile)):
        return ""
    return f", so settings can give at most {math.floor(10 * most + 1) / 10:.1f}x"  # rounded up


def _python(profile: TimeProfile, machine: Machine) -> Finding | None:
    if profile.python is None:
        return None
    in_pools = sum(min(site.python, site.in_pools) for site in profile.sites)
    share = profile.python - max(profile.imports, in_pools)
    if share < MUCH_PYTHON:
        return None
    site = _costliest(profile, lambda site: site.python)
    remedy = f"Rewrite that part to work on whole arrays or columns, or compile it; {VERSUS}."
    if _in_models(profile) > share / 2:
        remedy = (
            "Most of it is a model's overhead for each call: give it more items at once or, for "
            "inference, pass the model as an argument so that a sweep can try other backends."
        )
    return Finding(
        "python",
        share,
        f"{profile.python:.0%} of the time is spent running Python, which thread settings do not "
        f"reach{_at_most(profile)}.{_at(site)}",
        remedy,
        site,
    )


def _waiting(profile: TimeProfile, machine: Machine) -> Finding | None:
    share = profile.waiting - sum(min(site.waiting, site.in_pools) for site in profile.sites)
    if share < NOTABLE or (profile.python is None and profile.threads.started > 1):
        return None
    site = _costliest(profile, lambda site: max(site.waiting - site.in_pools, 0))
    return Finding(
        "waiting",
        share,
        f"For {profile.waiting:.0%} of the time nothing computes: the work waits for a file, the "
        f"network, a lock or a timer{_at_most(profile)}.{_at(site)}",
        f"Wait less often by batching or caching, or do other work meanwhile; {VERSUS}.",
        site,
    )


def _imports(profile: TimeProfile, machine: Machine) -> Finding | None:
    if profile.imports < NOTABLE:
        return None
    return Finding(
        "imports",
        profile.imports,
        f"{profile.imports:.0%} of the time goes into importing modules.",
        "Do more work in each run, or import less. To tune the work alone, make it a function or "
        "have the command print its own time for metric=.",
    )


def _oversubscribed(profile: TimeProfile, machine: Machine) -> Finding | None:
    threads, cpus = profile.threads, len(machine.cpus)
    if threads.wanted < CROWDED * cpus:
        return None
    processes = max(round(threads.processes), 1)
    if processes == 1 and profile.native is not None and profile.native < NOTABLE:
        return None  # Python threads wake only to find that another holds the interpreter.
    each = max(round(threads.wanted / processes), 1)
    spread = counted(processes, "process", "processes")
    is_even = processes * each == round(threads.wanted)
    spread = f"about {spread} times {counted(each, 'thread')}" if is_even else f"in about {spread}"
    site = _costliest(profile, lambda site: site.native)
    share = max(1 - cpus / threads.wanted, _spinning(profile))
    return Finding(
        "oversubscribed",
        share,
        f"On average {threads.wanted:.1f} threads want a CPU at once ({spread}), and "
        f"there {'is' if cpus == 1 else 'are'} only {counted(cpus, 'CPU')}.{_at(site)}",
        "Keep processes times threads within the CPUs: run the outer loop in parallel and give "
        "each inner pool one thread, with n_jobs=1 on the inner model or threads=1 in a sweep.",
        site,
    )


def _pool_overhead(profile: TimeProfile, machine: Machine) -> Finding | None:
    share = sum(profile.pool_overhead.values())
    # A pool that keeps less than one core busy gives nothing in return for its overhead.
    if share < (NOTABLE if profile.busy_cores < 1 else MUCH_OVERHEAD):
        return None
    pool = max(profile.pool_overhead, key=profile.pool_overhead.__getitem__)
    if pool in RUNTIMES and crowded_out(profile, machine):
        return None  # Its threads spin because other programs hold their teammates' CPUs.
    site = _costliest(profile, lambda site: site.in_pools)
    return Finding(
        "pool-overhead",
        share,
        f"A pool costs more than it gives: {share:.0%} of the time goes into starting, feeding "
        f"and waiting for the workers of {pool}.{_at(site)}",
        "Run it on one thread (n_jobs=1, or threads=1 in a sweep), or give the pool larger pieces "
        "of work and keep it between calls.",
        site,
    )


def _page_faults(profile: TimeProfile, machine: Machine) -> Finding | None:
    share = faulting(profile)
    if share < NOTABLE or profile.faults_per_s < MANY_FAULTS_PER_S or profile.threads.started:
        return None
    site = _costliest(profile, lambda site: site.native + site.python)
    return Finding(
        "page-faults",
        share,
        f"The kernel takes {profile.kernel:.0%} of the CPU time, with {profile.faults_per_s:,.0f} "
        f"page faults a second: memory is given back and fetched again.{_at(site)}",
        "Sweep allocator=, or reuse large arrays with out= and in-place operations.",
        site,
    )


def _slow_precision(profile: TimeProfile, machine: Machine) -> Finding | None:
    share = 1 - profile.waiting if profile.native is None else profile.native
    if not profile.slow_precision or share < NOTABLE:
        return None
    site = _costliest(profile, lambda site: site.native)
    return Finding(
        "slow-precision",
        share,
        f"The work is done in {profile.slow_precision}, and this CPU has no instructions for "
        f"that format, so its arithmetic is emulated.{_at(site)}",
        'Use float32 for the model and its data, or sweep precision=["float32"].',
        site,
    )


def _throttled(profile: TimeProfile, machine: Machine) -> Finding | None:
    if not machine.quota or profile.throttled < LEAST_THROTTLED:
        return None
    # The profiler's own CPU time counts against the quota, so the work must exceed it by itself.
    if (wanted := profile.threads.wanted * (1 - profile.waiting)) <= 1.1 * machine.quota:
        return None
    return Finding(
        "throttled",
        max(1 - machine.quota / wanted, _spinning(profile)),
        f"The work asks for {wanted:.1f} CPUs under a quota of {machine.quota:g}, which held its "
        f"threads back for {profile.throttled:.2f} s in each second.",
        f"Use at most {counted(max(int(machine.quota), 1), 'thread')}, or raise the CPU limit.",
    )


RULES: tuple[Callable[[TimeProfile, Machine], Finding | None], ...] = (
    _throttled,
    _slow_precision,
    _oversubscribed,
    _pool_overhead,
    _page_faults,
    _imports,
    _python,
    _waiting,
)


def findings(profile: TimeProfile, machine: Machine) -> tuple[Finding, ...]:
    """The one that accounts for most of the time comes first. RULES orders those that tie."""
    found = filter(None, (rule(profile, machine) for rule in RULES))
    return tuple(with_inner_knobs(sorted(found, key=lambda each: -each.share), profile, machine))
