"""What a service's worker answers. The parent reads these without loading the HTTP client."""

from dataclasses import dataclass

from cputune.records.remarks import Remark


@dataclass(frozen=True, slots=True)
class Probed:
    alone_s: list[float]
    """The latencies of requests that were sent one at a time."""
    cpu_s: float
    """The server's CPU time for each of them."""
    busy_threads: float
    """The most CPUs that one process kept busy meanwhile."""
    saturated: float
    """Answers a second when the server is never idle."""
    memory_bytes: int
    remarks: list[Remark]


@dataclass(frozen=True, slots=True)
class Tried:
    due_s: list[float]
    latencies_s: list[float]
    """A request that failed counts as well over the limit."""
    remarks: list[Remark]
    kept_up: bool
    """Whether the generator sent the requests on time."""
    unqueued: int = 0
    """About how many would miss at any rate."""
