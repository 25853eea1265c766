"""Remarks on a sweep or on one of its rows. Code looks at their kind and data, never the words."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from cputune.records.header import BASELINE, QualityRecord
from cputune.records.problems import describe_problem
from cputune.units import counted, duration, size

_WORDING: dict[str, Callable[..., str]] = {
    "text": lambda text: text,
    "busy-machine": lambda busy, cpus: (
        f"measured while other programs kept {busy:.1f} of {cpus} CPUs busy"
    ),
    "disturbed": lambda repeated, kept, total: (
        f"other programs disturbed {repeated + kept:,} of {counted(total, 'timing')}, "
        f"and {repeated:,} of those were repeated"
    ),
    "baseline-stopped": lambda: (
        "slow calls of the baseline were stopped early, so the true gain may be larger"
    ),
    "unconfirmed-leader": lambda row, budget: (
        f'result.to_python("tuned.py", row={row}) exports it as it is, '
        f"and result = result.resume(budget={budget:.0f}) goes on from here"
    ),
    "ignored-variables": lambda names: (
        f"Not used from the baseline, as they do not tune: {', '.join(names)}."
    ),
    "printed": lambda total_bytes: f"printed {size(total_bytes)}, which was discarded",
    "few-calls": lambda calls: f"its p99 rests on only {counted(calls, 'call')}",
    "memory-and-start": lambda peak_bytes, baseline_bytes, start_s, baseline_s: (
        f"the program needs {size(peak_bytes)} against {size(baseline_bytes)}"
        + (f", and starts in {duration(start_s)} against {duration(baseline_s)}" if start_s else "")
    ),
    # What the baseline's profile shows
    "finding": lambda cause, sentences: sentences[:1].lower() + sentences[1:].removesuffix("."),
    "no-allocator": lambda share: (
        f"no other allocator was tried, as at most {share:.0%} of the time goes into allocating"
    ),
    # What a job notices about its own calls
    "changes-arguments": lambda: (
        "the function changes its arguments, so each call got a fresh copy, untimed"
    ),
    "trains": lambda is_long: (
        "the function trains a model, so each call started from the same weights, optimiser "
        "state and seed"
        + (", and its losses were compared in place of its output" if is_long else "")
    ),
    "arguments-not-watched": lambda: (
        "its arguments cannot be copied, so changes to them would go unnoticed"
    ),
    "slow-first-call": lambda first_s, later_s: (
        f"the first call took {duration(first_s)} and later ones {duration(later_s)}, "
        "so if they only reuse its work, that is all that was timed"
    ),
    "assumed-dimensions": lambda names: f"measured with {', '.join(names)} at 1 (see dims=)",
    "generated-inputs": lambda inputs: f"generated inputs: {inputs}",
    # Generating text
    "token-rates": lambda rate, first_s, baseline_rate=None, baseline_first_s=None: (
        f"it writes {rate:,.1f} tokens a second"
        + (f" against {baseline_rate:,.1f}" if baseline_rate else "")
        + f", and the first after {duration(first_s)}"
        + (f" against {duration(baseline_first_s)}" if baseline_first_s else "")
    ),
    "samples": lambda: (
        "the model samples, so rows were compared by their likeliest tokens, and on another "
        "backend or precision seeds will not repeat its text"
    ),
    "engine-unfit": lambda engine, cause: f"{engine} cannot generate here, as {cause}",
    # Outputs
    "output-not-checked": lambda cause, part="": (
        f"output not checked{part and ' in ' + part}, as {cause}"
    ),
    "output-partly-varies": lambda: (
        "parts of the output that vary between runs of the baseline were not compared"
    ),
    "output-states-time": lambda: (
        "figures in the output that read as the call's own duration or rate were not compared"
    ),
    "output-varies-by-call": lambda: (
        "the baseline's output changes from call to call, so only the first was compared"
    ),
    "output-changes": lambda axes: (
        f"the output changes with {' or '.join(axes)}, so rows were checked against default "
        "settings at the same parameters"
    ),
    "lower-precision": lambda measure, floor, figure, has_params=False: (
        f"{'in that row' if has_params else 'at a lower precision'}: "
        f"{QualityRecord(measure, floor).describe(figure, met=True)}"
    ),
    # Settings that a worker did not show, or showed only in part
    "not-applied": lambda settings, cause, others: (
        f"{settings} was not applied ({cause})"
        + (f", nor were {counted(others, 'other row')}" if others else "")
    ),
    "not-read-back": lambda setting: f"{setting} not read back",
    "unused-axis": lambda axis: f"{axis} is not used",
    "pool-size": lambda runtime, seen, asked: (
        f"{runtime} runs {counted(seen, 'thread')}, not {asked}"
    ),
    "too-many-threads": lambda seen, asked: f"{seen} threads worked at once, not {asked}",
    "unpinned": lambda cpus: f"threads share CPUs {cpus} and are not pinned one by one",
    # Services
    "worker-count": lambda seen, asked: (
        f"{counted(seen, 'process', 'processes')} took connections, not {asked}"
    ),
    "model-fell-back": lambda warning: f"the module tuned warned that {warning}",
    "worker-replaced": lambda: "a worker of the server died, or was recycled, under load",
    "failed-requests": lambda problem: f"some requests got {describe_problem(problem)}",
    "misses-alone": lambda misses, requests, limit_s, median_s: (
        f"{misses} of {requests} requests missed the limit of {duration(limit_s)} even when sent "
        f"one at a time (median {duration(median_s)})"
    ),
    "generator-shared": lambda: "the load generator shared the server's CPUs",
    "generator-apart": lambda cpus: (
        f"The load generator had CPUs {cpus} to itself, and the server had the others."
    ),
    "generator-ceiling": lambda: (
        "the load generator reached its own limit, so the server may hold a higher rate"
    ),
    "generator-late": lambda baseline: (
        "the load generator could not keep up, so that rate may be too low and "
        + ("speedups too high" if baseline else "its speedup too")
    ),
}


@dataclass(frozen=True, slots=True)
class Remark:
    """`str()` words it. The kind "text" is for words that a workload or a caller supplies."""

    kind: str
    data: dict[str, Any] = field(default_factory=dict)
    """The arguments of its kind's wording. A remark from an older file has only its "text"."""
    row: int | None = None
    """In a verdict, the row that it concerns, unless that is the whole sweep."""

    def __post_init__(self) -> None:
        str(self)  # raises for an unknown kind, or for data that does not suit the kind

    def __str__(self) -> str:
        text = _WORDING["text" if "text" in self.data else self.kind](**self.data)
        if self.row is None:
            return text
        return f"{'with your current settings' if self.row == BASELINE else 'in that row'}, {text}"


@dataclass(frozen=True, slots=True)
class Note:
    """A remark on one candidate or, with None, one that the verdict must carry."""

    candidate: int | None
    remark: Remark


def lower_precision(floor: QualityRecord, figure: float | None, has_params: bool) -> Remark:
    """With parameters, the loss of quality need not come from the precision."""
    data = {"measure": floor.name, "floor": floor.floor, "figure": figure, "has_params": has_params}
    return Remark("lower-precision", data)
