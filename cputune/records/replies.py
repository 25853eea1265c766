"""What a worker is told and answers, besides the Timing and Readback that go into a run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from cputune.records.entries import Readback, Status, Timing
from cputune.records.remarks import Remark

TEARDOWN_FAILED = 70
"""A worker's exit status."""


@dataclass(frozen=True, slots=True)
class Setup:
    """A worker's first request."""

    workload: str
    """The file that holds it, pickled."""
    path: list[str]
    """For sys.path. In another Python, it goes before that one's own."""
    other_python: bool
    cpus: list[int]
    binds: bool
    """Whether variables pin its threads one by one."""
    options: dict[str, Any]
    under_quota: bool
    import_log: str = ""
    """A file that a worker writes its imports to, and that a template reads them from."""


@dataclass(frozen=True, slots=True)
class TemplateReady:
    can_fork: bool
    import_s: float = 0.0
    """The CPU time of its start, which each fork is spared."""
    mapped_bytes: int = 0
    """The resident pages of its libraries. A fork counts only those that it touches again."""


@dataclass(frozen=True, slots=True)
class Fault:
    """A request failed."""

    status: Status
    reason: str
    """In cputune's own words."""
    detail: str = ""
    """The workload's own text, which is never stored."""


@dataclass(frozen=True, slots=True)
class Prepared:
    has_teardown: bool


@dataclass(frozen=True, slots=True)
class Output:
    """What one call returned."""

    leaves: list[Any]
    graded: list[Any] | None = None
    """One output for each sample, where a floor on quality needs them."""
    seconds: float = 0.0
    is_later: bool = False
    """False for the first call of a process."""
    calls_before: int = 0
    """About how many calls its process had made; those of a lead-in are not counted."""
    timing: Timing | None = None
    """Of a first call, unless the job times itself."""
    peak_bytes: int = 0
    was_cut: bool = False
    """Whether the call was interrupted, and so returned nothing."""


class NextTokens(list[int]):
    """The likeliest token at each position of the baseline's text, for ct.same_token."""


class LaterCalls(NamedTuple):
    """A request for untimed calls after the first. The first limit to be met ends them."""

    grade: bool = False
    calls: int = 8
    seconds: float = 0.05


@dataclass(frozen=True, slots=True)
class Inspected:
    readback: Readback
    notes: list[Remark] = field(default_factory=list)
    """Remarks on the workload that the verdict must carry."""


@dataclass(frozen=True, slots=True)
class BaselineFacts:
    """What only the first baseline worker is asked."""

    versions: dict[str, str]
    idle_runtimes: frozenset[str]
    """Loaded pools that did no work in the call."""
    findings: frozenset[str] = frozenset()
