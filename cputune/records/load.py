"""What a service did under load."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from cputune.records.entries import Stage

SERVICE = "service"
"""The kind of workload."""
WORKERS = "workers"
"""The axis for a server's worker count."""
MISS_SHARE = 0.01
"""A p99 limit holds while no more than this share of requests miss it."""
LIMIT = "p99"
"""The key of a service's limit, in seconds, among its workload's parameters."""
MODEL = "model"
"""The key, among those parameters, of the model's rows that were swept with the service."""
MODULE = "tuned"
"""The name under which the server imports the snippet for that model."""

_Positive = Annotated[float, Meta(gt=0)]
_Count = Annotated[int, Meta(gt=0)]


@dataclass(frozen=True, slots=True)
class Probe:
    """The cheap measure: requests sent one at a time, and then as fast as they are answered."""

    candidate: int
    stage: Stage
    heat: int
    """Each start of a server has its own."""
    requests: _Count
    """Those sent one at a time, which the next three fields describe."""
    misses: int
    alone_s: _Positive
    """The median latency."""
    cpu_s: float
    """The server's CPU time for each."""
    saturated: _Positive
    """Answers a second when the server is never idle, whatever their latency."""


@dataclass(frozen=True, slots=True)
class Trial:
    """The real measure: Poisson arrivals at one rate, with latency counted from when due."""

    candidate: int
    stage: Stage
    heat: int
    rate: _Positive
    requests: _Count
    misses: int
    """Requests that were late, failed or timed out."""
    p99_s: _Positive
    capacity: _Positive
    """The rate at which, going by this trial alone, the limit would just hold."""
    unqueued: int = 0
    """About how many would miss at any rate: stalls and errors that no queue explains."""

    @property
    def held(self) -> bool:
        return self.misses <= MISS_SHARE * self.requests
