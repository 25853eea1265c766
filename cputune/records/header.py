"""What a sweep set out to measure."""

from dataclasses import dataclass, field
from typing import Any, Literal

from cputune.hardware.machine import Machine
from cputune.settings.axis import Value
from cputune.settings.launch import Launch

Objective = Literal["latency", "p99", "throughput", "cpu"]

Origin = Literal["named", "default", "combined", "reduced"]
"""Who chose a configuration: the user, the workload, or the sweep from other rows."""

BASELINE = 0
"""The baseline's index among the candidates."""


@dataclass(frozen=True, slots=True)
class WorkloadRecord:
    """See Workload for the meaning of each field."""

    kind: str
    name: str
    program: str
    code: str
    digest: str
    flops: float | None = None
    parameters: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A configuration and the way it is started. Other records refer to it by its index."""

    configuration: dict[str, Value]
    launches: tuple[Launch, ...] = ()
    """One per instance; none if unsupported."""
    runtimes: tuple[str, ...] = ()
    same_as: int | None = None
    """Another candidate that runs the same way, and whose measurements this one shares."""
    unsupported: str = ""
    origin: Origin = "named"


@dataclass(frozen=True, slots=True)
class AxisRecord:
    """How to speak of an axis. See Axis for the meaning of each field."""

    label: str
    words: tuple[str, ...]
    lesson: int


@dataclass(frozen=True, slots=True)
class Header:
    created: str
    """ISO 8601, in UTC."""
    workload: WorkloadRecord
    machine: Machine
    candidates: tuple[Candidate, ...]
    versions: dict[str, str] = field(default_factory=dict)
    """Python, cputune and the packages that the workload loaded."""
    baseline_variables: dict[str, str] = field(default_factory=dict)
    """The baseline's tuning variables, and its values of any that were swept."""
    baseline_source: str = "the inherited environment"
    objective: Objective = "latency"
    arguments: dict[str, Any] = field(default_factory=dict)
    """The keyword arguments of `ct.sweep` that repeat this sweep."""
    axes: dict[str, AxisRecord] = field(default_factory=dict)
    """The workload's own axes, so that a result explains itself without the workload's code."""

    @property
    def gap_s(self) -> float:
        gap = self.arguments.get("gap")
        return float(gap) if isinstance(gap, int | float) else 0.0
