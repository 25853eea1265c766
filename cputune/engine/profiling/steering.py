"""What the baseline's profile changes in cputune's own choice of rows, and adds to the verdict."""

import math
from collections.abc import Sequence
from dataclasses import replace

from cputune.analysis.findings import ceiling, faulting, findings
from cputune.engine.request import Request
from cputune.records.profile import TimeProfile
from cputune.records.remarks import Remark
from cputune.records.replies import BaselineFacts
from cputune.records.verdict import Verdict
from cputune.settings.axes import ALLOCATOR, LAUNCH_AXES
from cputune.settings.axis import Configuration
from cputune.workloads.command.workload import Command

# An allocator that halved this share would gain 4%, which is less than a sweep reports.
NEGLIGIBLE = 0.08
# From this share in allocation, an allocator is a likelier gain than any thread setting.
PROMISING = 0.2
# Under this ceiling, over half of the time is Python or waiting.
LOW_CEILING = 2.0
JOBLIB = "loky"


def working_pools(seen: BaselineFacts, profile: TimeProfile | None) -> BaselineFacts:
    """A pool whose threads end with the call is gone by the time that it is asked about."""
    if profile is None:
        return replace(seen, idle_runtimes=seen.idle_runtimes - {JOBLIB})
    if profile.threads.started or profile.threads.timeline.keys() & {"python", "children"}:
        return replace(seen, idle_runtimes=frozenset())
    return seen


def allocation_bound(profile: TimeProfile) -> float:
    """The most of the time that may go into allocating and page faults, at 95% confidence."""
    busy = 1 - profile.waiting
    if not profile.samples:
        return busy
    hits = profile.samples * profile.allocating / busy if busy else 0.0
    # This approximates the Poisson upper limit: 3.0 for no hit, 4.7 for one and 10.5 for five.
    most = hits + 1.645 * math.sqrt(hits + 1) + 1.35
    return min(busy * most / profile.samples + faulting(profile), busy)


def _rules_out_allocators(request: Request, rows: Sequence[Configuration]) -> bool:
    profile, workload = request.profile, request.workload
    if not (profile and profile.calls) or request.objective not in ("latency", "throughput"):
        return False
    # The profile says nothing of another backend, a named row or a command's own metric.
    other_work = request.grid or any(row.keys() - LAUNCH_AXES.keys() for row in rows)
    has_metric = isinstance(workload, Command) and workload.metric
    if other_work or has_metric or request.gap_s or request.limits:
        return False
    # An allocator also decides where arrays lie, which can matter to native code that makes any.
    places_arrays = (profile.native or 0) > 0.5 and (profile.allocating or faulting(profile))
    return allocation_bound(profile) < NEGLIGIBLE and not places_arrays


def steered(rows: list[Configuration], request: Request) -> list[Configuration]:
    """Allocators go first among the process's settings if the work allocates much, or else out."""
    if _rules_out_allocators(request, rows):
        return [row for row in rows if ALLOCATOR.name not in row]
    profile = request.profile
    if not profile or profile.allocating + faulting(profile) < PROMISING:
        return rows
    settings = [row for row in rows if row.keys() <= LAUNCH_AXES.keys()]
    ordered = iter(sorted(settings, key=lambda row: ALLOCATOR.name not in row))
    return [next(ordered) if row in settings else row for row in rows]


def expects_no_gain(request: Request) -> bool:
    """Whether cputune chooses all rows, and most of the time is out of their reach."""
    most = ceiling(request.profile) if request.profile else None
    is_plain = request.objective == "latency" and not (request.grid or request.limits)
    return is_plain and most is not None and most < LOW_CEILING


def explained(verdict: Verdict, request: Request, is_pruned: bool) -> Verdict:
    """With the rows that the profile ruled out and, if nothing won, its first finding."""
    if not (profile := request.profile):
        return verdict
    notes = []
    if is_pruned:
        share = math.ceil(100 * allocation_bound(profile)) / 100
        notes.append(Remark("no-allocator", {"share": share}))
    if is_pruned and verdict.outcome == "keep" and not verdict.total:
        others = [note for note in verdict.notes if note.kind != "nothing-differs"]
        verdict = replace(verdict, notes=(Remark("nothing-to-tune"), *others))
    if verdict.outcome in ("keep", "inconclusive"):
        for finding in findings(profile, request.machine)[:1]:
            notes.append(Remark("finding", {"cause": finding.kind, "sentences": str(finding)}))
    return verdict.remarking(*notes)
