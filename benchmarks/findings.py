"""Whether a profile's first finding names a job's known cause, and its shares the planted ones.

python -m benchmarks.findings [-v] [JOB...]

Jobs come from every file benchmarks/findings_jobs*.py. To add some, write another such file
with a list `JOBS` of `Job`. With -v, each profile is printed.
"""

import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import cputune as ct

WITHIN = 0.10


@dataclass(frozen=True)
class Job:
    name: str
    make: Callable[[], ct.Workload]
    cause: str | None = None
    """The `kind` of finding that should come first: "python", "waiting", "imports",
    "oversubscribed", "pool-overhead", "page-faults", "slow-precision" or "throttled".
    None for a healthy job, which should get no finding."""
    shares: Mapping[str, float] | None = None
    """For a job with planted shares, which is judged by those alone."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """Tuning variables that the job runs with."""


def all_jobs():
    files = sorted(Path(__file__).parent.glob("findings_jobs*.py"))
    return [job for file in files for job in import_module(f"benchmarks.{file.stem}").JOBS]


def judged(job, profile):
    """The job's group, whether the profile is right, and what it found."""
    kinds = [finding.kind for finding in profile.findings]
    if job.shares:
        error = max(abs(profile.shares.get(part, 0) - share) for part, share in job.shares.items())
        return "planted shares", error <= WITHIN, f"at most {100 * error:.0f} points off"
    found = ", ".join(kinds) or "no finding"
    if job.cause is None:
        return "healthy", not kinds, found
    return "known cause", kinds[:1] == [job.cause], f"{found} (expected {job.cause})"


def main(words):
    jobs, names = all_jobs(), set(words) - {"-v"}
    if unknown := names - {job.name for job in jobs}:
        sys.exit(f"There is no job {min(unknown)}; use {', '.join(job.name for job in jobs)}.")
    print(ct.machine())
    results = {}
    for job in (job for job in jobs if job.name in names or not names):
        workload, began = job.make(), time.monotonic()
        profile = ct.profile(workload, baseline=dict(job.variables) or None)
        group, is_right, found = judged(job, profile)
        results.setdefault(group, []).append(is_right)
        shares = " ".join(f"{part} {share:.0%}" for part, share in profile.shares.items())
        mark, seconds = "ok" if is_right else "WRONG", time.monotonic() - began
        print(f"{job.name:<22}{mark:<7}{seconds:5.1f} s  {shares:<38}{found}", flush=True)
        if "-v" in words:
            print(f"\n{profile}\n", flush=True)
    for group, own in results.items():
        print(f"{group}: {sum(own)} of {len(own)} right")


if __name__ == "__main__":
    main(sys.argv[1:])
