"""What a sweep set out to measure."""

import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from cputune.hardware.machine import Machine
from cputune.settings.axis import Value
from cputune.settings.launch import Launch
from cputune.settings.params import Param

Objective = Literal["latency", "p99", "throughput", "cpu"]

Question = Literal["sweep", "versus", "check"]
"""The function that was called."""
Origin = Literal["named", "default", "combined", "reduced"]
"""Who chose a configuration: the user, the workload, or the sweep from other rows."""

SAME_TOKEN = "same_token"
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
class Conversion:
    """Something slow that is made once, before the first worker that needs it starts."""

    name: str
    """Finishes "Converting the model for ...". Rows with one name share the conversion."""
    seconds: float = 0.0
    """Roughly how long it takes."""
    is_timed: bool = False
    """Whether it times engines, and so needs the baseline's threads and the machine to itself."""


def quality_text(figure: float) -> str:
    """A quality figure, rounded down so that one just under a floor never seems to meet it."""
    return f"{math.floor(figure * 1e5) / 1e5:.5f}"


@dataclass(frozen=True, slots=True)
class QualityRecord:
    name: str
    """The name of a floor, such as "cosine"; empty for the user's own function."""
    floor: float | None = None
    digest: str = ""
    """Of the user's own function, so that a sweep is not resumed under another."""

    @property
    def quantity(self) -> str:
        names = {
            "cosine": "worst cosine to the baseline",
            "same_label": "share of the same labels",
            SAME_TOKEN: "share of the same next tokens",
        }
        return names.get(self.name, "quality")

    def describe(self, figure: float | None, *, met: bool) -> str:
        if figure is None:
            return f"your own quality function {'accepts' if met else 'rejects'} its output"
        shown = quality_text(figure)
        return (
            f"{self.quantity} {shown}, {'against a' if met else 'under the'} floor of {self.floor}"
        )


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
    items: float = 1.0
    """Items in one call."""
    varied: tuple[str, ...] = ()
    """Its axes that may change the output by design, where it differs from the baseline."""
    at_defaults: Launch | None = None
    """Default settings at the same values of those."""
    lossy: bool = False
    conversion: Conversion | None = None
    changes_model: bool = False

    @property
    def launch_key(self) -> str:
        """Equal for candidates that are started in the same way."""
        launches = [(one.variables, one.cpus, one.options) for one in self.launches]
        return json.dumps(launches, sort_keys=True)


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
    question: Question = "sweep"
    params: tuple[Param, ...] = ()
    limits: dict[str, float] = field(default_factory=dict)
    quality: QualityRecord | None = None
    at_least: float | None = None

    @property
    def per_item(self) -> bool:
        return any(candidate.items != 1 for candidate in self.candidates)

    @property
    def gap_s(self) -> float:
        gap = self.arguments.get("gap")
        return float(gap) if isinstance(gap, int | float) else 0.0
