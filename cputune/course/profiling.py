"""Lesson 10: where the time goes, by a stopwatch and by a profiler."""

from collections.abc import Mapping

from cputune.analysis.findings import crowded_out
from cputune.api.profile import Profile
from cputune.api.result import Result
from cputune.course import drawing
from cputune.course.finding import Aside, Finding
from cputune.errors import InputError
from cputune.present.profile import basis

AGREES_WITHIN = 0.1
BUSY_CORE = 0.7


def stopwatch(seconds: Mapping[str, float]) -> Finding:
    """Each step's time, and what speeding up the others could give."""
    if len(seconds) < 2 or min(seconds.values()) <= 0:
        raise InputError("give the times of at least two steps, each above 0.")
    slowest, total = max(seconds, key=seconds.__getitem__), sum(seconds.values())
    sentences = [
        f"{slowest} took {seconds[slowest] / total:.0%} of the time.",
        f"If every other step took no time at all, the job would be "
        f"{total / seconds[slowest]:.2f}x faster.",
    ]
    return Finding(sentences, drawing.durations(seconds, "Time per step", "By the stopwatch."))


def against_stopwatch(profile: Profile, seconds: Mapping[str, float]) -> Finding:
    """The profile's share for each function, beside the share that was timed by hand."""
    record = profile.record
    if not record.sites:
        return Finding([Aside(basis(record, profile.machine))], [profile.chart()])
    sentences, total, worst = (
        [f"The time is spent {record.in_words()}."],
        sum(seconds.values()),
        0.0,
    )
    for name, own_s in seconds.items():
        share = sum(site.share for site in record.sites if site.function == name)
        worst = max(worst, abs(share - own_s / total))
        sentences.append(f"{name}: {share:.0%} by sampling, {own_s / total:.0%} by the stopwatch.")
    if worst <= AGREES_WITHIN:
        sentences.append(
            f"The two agree within {AGREES_WITHIN:.0%} of the time, from {record.samples} samples."
        )
    else:
        sentences.append("The two differ. Few samples can cause that, and so can a busy machine.")
        sentences.append(Aside(basis(record, profile.machine)))
    return Finding(sentences, [profile.chart()])


def cores(profile: Profile) -> Finding:
    """How many cores worked, and whether more of them could."""
    cpus, busy = len(profile.machine.cpus), profile.busy_cores
    sentences = [f"On average, {busy:.1f} of this machine's {cpus} CPUs were busy."]
    if cpus == 1:
        sentences.append("With one CPU, the timeline can show only work and waiting.")
    elif crowded_out(profile.record, profile.machine):
        sentences.append("Other programs held the CPUs, so it got fewer than it wanted.")
    elif cpus - busy > BUSY_CORE:
        sentences.append(f"So about {cpus - busy:.1f} of them did nothing for this job.")
    else:
        sentences.append(
            "That is nearly all of them, but a pool that spins between its tasks counts as busy."
        )
    return Finding(sentences, [profile.chart("cores")])


def remedies(profile: Profile) -> Finding:
    """Each of the profile's findings, with its remedy."""
    sentences = [Aside(f"{found.evidence} {found.remedy}") for found in profile.findings]
    return Finding(sentences or ["This profile shows none of the usual patterns."])


def rewritten(before: Profile, comparison: Result) -> Finding:
    """What a rewrite gave, against the most that settings could have."""
    sentences, speedup = comparison.verdict.lines(), comparison.verdict.speedup
    if before.ceiling and speedup:
        side = "above" if speedup > before.ceiling else "not above"
        sentences.append(
            f"The rewrite's {speedup:.2f}x is {side} the {before.ceiling:.2f}x that the profile "
            "gave as the ceiling for settings."
        )
    elif speedup:
        sentences.append("The profile gave no ceiling to compare that with.")
    return Finding(sentences, results=[comparison])
