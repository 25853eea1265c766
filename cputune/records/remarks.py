"""Remarks on a sweep or on one of its rows. Code looks at their kind and data, never the words."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from cputune.records.header import BASELINE, QualityRecord
from cputune.records.problems import describe_problem
from cputune.records.statuses import WORDS
from cputune.units import counted, duration, rate, size


def _tally(states: dict[str, int]) -> str:
    return ", ".join(f"{WORDS[state]}: {count}" for state, count in dict(states).items())


def _rivals(settings: list[str], others: int) -> str:
    named = [f"({each})" for each in settings]
    if others:
        named.append(counted(others, "other row"))
    return f"too close to call: {' or '.join(named)} may be a little faster"


def _server(workers: int | None = None, is_winner: bool = False) -> str:
    """Only the baseline's remarks carry a count of workers."""
    if workers is None:
        return "with the winner" if is_winner else "with the best alternative"
    return f"with your current settings ({counted(workers, 'worker')})"


# Why a sweep or a comparison ended as it did. One of these may stand in a verdict's headline.
_CAUSES: dict[str, Callable[..., str]] = {
    "advice": lambda text: text,
    "stopped": lambda: "it was stopped before confirmation ended",
    "unfinished": lambda: "it ended without a verdict, or is still running",
    "cut-short": lambda cause: f"it was cut short, as {cause}",
    "baseline-too-slow": lambda: "the budget ran out before even one call had finished",
    "out-of-time": lambda pairs=0: (
        f"the time budget ran out after {counted(pairs, 'pair')} of confirming runs"
        if pairs
        else "the time budget ran out before anything was confirmed"
    ),
    "too-noisy": lambda pairs: (
        f"the timings vary so much that even {pairs} pairs would not settle it"
    ),
    "all-over-limit": lambda rows: (
        f"every alternative that ran ({rows:,}) breaks a limit" if rows else "no alternative ran"
    ),
    "nothing-differs": lambda: "no configuration differs from them",
    "nothing-to-tune": lambda: "the profile shows nothing that a setting could speed up",
    "none-usable": lambda states: f"no alternative can be used ({_tally(states)})",
    "none-measured": lambda states: f"no alternative could be measured ({_tally(states)})",
    "new-fails": lambda reason: f"the cause: {reason}",
    "new-over-limit": lambda reason: reason,
}
CAUSES = frozenset(_CAUSES)

# A verdict lists its remarks in this order.
_WORDING: dict[str, Callable[..., str]] = {
    "settings": lambda settings: f"the settings in full: {settings}",
    **_CAUSES,
    "first-failure": lambda reason: f"the first cause: {reason}",
    "quickest-misses": lambda settings, **misses: (
        f"with {settings}, the quickest, {_WORDING['misses-alone'](**misses)}"
    ),
    # What makes the answer unsafe to use as it is
    "output-not-checked": lambda cause, part="": (
        f"output not checked{part and ' in ' + part}, as {cause}"
    ),
    "lower-precision": lambda measure, floor, figure, has_params=False: (
        f"the output {'may differ' if has_params else 'comes from a lower precision'}: "
        f"{QualityRecord(measure, floor).describe(figure, met=True)}"
    ),
    "slow-first-call": lambda first_s, later_s: (
        f"the first call took {duration(first_s)} and later ones {duration(later_s)}, "
        "so if they only reuse its work, that is all that was timed"
    ),
    "env-file-fails": lambda reason: f"the env file fails by itself ({reason})",
    "model-fell-back": lambda warning: f"the module tuned warned that {warning}",
    "failed-requests": lambda problem: f"some requests got {describe_problem(problem)}",
    "worker-replaced": lambda: "a worker of the server died, or was recycled, under load",
    # The figures besides the speedup
    "holds-rate": lambda per_second, limit_s, **whose: (
        f"{_server(**whose)}, 99% of requests finish within {duration(limit_s)} "
        f"at up to {rate(per_second)}"
    ),
    "no-rate": lambda why, limit_s, **whose: (
        f"{_server(**whose)}, no rate was shown at which 99% of requests finish within "
        f"{duration(limit_s)}: {why}"
    ),
    "current-workers": lambda workers: f"your current settings have {counted(workers, 'worker')}",
    "safe-rate": lambda per_second, is_baseline: (
        f"the safe rate to deploy at{' with your current settings' if is_baseline else ''} "
        f"is {rate(per_second)}, which leaves a margin"
    ),
    "misses-alone": lambda misses, requests, limit_s, median_s: (
        f"{misses} of {requests} requests missed the limit of {duration(limit_s)} even when sent "
        f"one at a time (median {duration(median_s)})"
    ),
    "token-rates": lambda rate, first_s, baseline_rate=None, baseline_first_s=None: (
        f"it writes {rate:,.1f} tokens a second"
        + (f" against {baseline_rate:,.1f}" if baseline_rate else "")
        + f", and the first after {duration(first_s)}"
        + (f" against {duration(baseline_first_s)}" if baseline_first_s else "")
    ),
    "finding": lambda cause, sentences: f"from the profile: {sentences.removesuffix('.')}",
    # What may have bent the figures
    "busy-machine": lambda busy, cpus: (
        f"measured while other programs kept {busy:.1f} of {cpus} CPUs busy"
    ),
    "generator-late": lambda baseline: (
        "the load generator, which sends the test requests, could not keep up, so that rate may "
        f"be too low and {'speedups too high' if baseline else 'its speedup too'}"
    ),
    "generator-ceiling": lambda: (
        "the load generator, which sends the test requests, reached its own limit, so the server "
        "may hold a higher rate"
    ),
    "few-calls": lambda calls: f"the 99th percentile rests on only {counted(calls, 'call')}",
    "assumed-dimensions": lambda names: f"the model was measured with {', '.join(names)} at 1",
    "generated-inputs": lambda inputs: f"the model ran on generated inputs: {inputs}",
    "baseline-stopped": lambda: (
        "slow calls with your current settings were stopped early, so the true gain may be larger"
    ),
    "first-calls": lambda: (
        "a call is so long that only the first in each process was timed, with any warm-up"
    ),
    # What was left undone
    "untried": lambda tried, total: (
        f"only {tried:,} of {total:,} configurations {'was' if tried == 1 else 'were'} tried"
        if tried
        else f"no configuration was tried, out of {total:,}"
    ),
    "rivals": _rivals,
    "not-applied": lambda settings, cause, others: (
        f"another alternative was left out, because {settings} did not take effect ({cause})"
        + (f", and so {'was' if others == 1 else 'were'} {others} more" if others else "")
    ),
    "engine-unfit": lambda engine, cause: f"the engine {engine} cannot generate here, as {cause}",
    "memory-and-start": lambda peak_bytes, baseline_bytes, start_s, baseline_s: (
        f"the program needs {size(peak_bytes)} of memory against {size(baseline_bytes)} now"
        + (f", and starts in {duration(start_s)} against {duration(baseline_s)}" if start_s else "")
    ),
    # How the outputs were compared
    "samples": lambda: (
        "the model samples, so rows were compared by their likeliest tokens, and on another "
        "backend or precision seeds will not repeat its text"
    ),
    "output-changes": lambda axes: (
        f"the output changes with {' or '.join(axes)}, so rows were checked against default "
        "settings at the same parameters"
    ),
    "output-partly-varies": lambda: (
        "parts of the output vary from run to run anyway, and were not compared"
    ),
    "output-varies-by-call": lambda: (
        "the output changes from call to call, so only the first was compared"
    ),
    "output-states-time": lambda: (
        "figures in the output that read as the call's own duration or rate were not compared"
    ),
    # Settings that a worker showed only in part, or not at all
    "worker-count": lambda seen, asked: (
        f"{counted(seen, 'process', 'processes')} took connections, not {asked}"
    ),
    "unused-axis": lambda axis: f"the setting {axis} is not used",
    "pool-size": lambda runtime, seen, asked: (
        f"{runtime} runs {counted(seen, 'thread')}, not {asked}"
    ),
    "too-many-threads": lambda seen, asked: f"{seen} threads worked at once, not {asked}",
    "unpinned": lambda cpus: f"threads share CPUs {cpus} and are not pinned one by one",
    "not-read-back": lambda setting: f"the {setting} setting could not be verified",
    # Routine
    "text": lambda text: text,
    "arguments-not-watched": lambda: (
        "the function's arguments cannot be copied, so changes to them would go unnoticed"
    ),
    "changes-arguments": lambda: (
        "the function changes its arguments, so each call got a fresh copy, untimed"
    ),
    "trains": lambda is_long: (
        "the function trains a model, so each call started from the same weights, optimiser "
        "state and seed"
        + (", and its losses were compared in place of its output" if is_long else "")
    ),
    "generator-shared": lambda: (
        "the load generator, which sends the test requests, shared the server's CPUs"
    ),
    "generator-apart": lambda cpus: (
        f"The load generator had CPUs {cpus} to itself, and the server had the others."
    ),
    "disturbed": lambda repeated, kept, total: (
        f"other programs disturbed {repeated + kept:,} of {counted(total, 'timing')}"
        + (
            f"; cputune repeated {repeated:,}, and the rest count as they are"
            if kept
            else ", which cputune repeated"
        )
    ),
    "no-allocator": lambda share: (
        f"no other memory allocator was tried, as allocating takes at most {share:.0%} of the time"
    ),
    "ignored-variables": lambda names: (
        f"Not used from the baseline, as they do not tune: {', '.join(names)}."
    ),
    "printed": lambda total_bytes: (
        f"the workload and its libraries printed {size(total_bytes)}, which was discarded"
    ),
}

_TIMED_AS_IS = "The timings hold either way."
_REMEDIES = {
    "output-not-checked": "Compare the results yourself before you rely on a change.",
    "lower-precision": "Check that this is good enough on your own data.",
    "slow-first-call": "If it caches its result, clear the cache in the function.",
    "env-file-fails": "Use the Python snippet.",
    "failed-requests": "Look in the server's log.",
    "worker-replaced": "Look in the server's log.",
    "busy-machine": "If the machine is usually idle, close them and measure again.",
    "generator-late": "Measure again with more idle CPUs.",
    "few-calls": "A larger budget makes it surer.",
    "assumed-dimensions": "Give the real sizes with dims=.",
    "generated-inputs": "Give real ones if its speed depends on their values.",
    "not-applied": "See whether your code sets them itself.",
    "output-changes": "Check that the new output suits you.",
    "unused-axis": "You can leave it out.",
    "generator-shared": "The server alone may hold more.",
    **dict.fromkeys(("pool-size", "too-many-threads", "unpinned", "not-read-back"), _TIMED_AS_IS),
}


def sentence(clause: str) -> str:
    """On one line, with a capital and a full stop. A name such as "n_jobs=2" keeps its case."""
    line = "".join(c if c.isprintable() else " " for c in clause).strip()
    first = line.partition(" ")[0]
    if first.isalpha() and first.islower():
        line = line[0].upper() + line[1:]
    return line if line.endswith(".") else f"{line}."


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
        wording = _WORDING[self.kind]
        text = str(self.data["text"]) if "text" in self.data else wording(**self.data)
        if self.row is None:
            return text
        whose = "your current settings" if self.row == BASELINE else "the best alternative"
        return f"with {whose}, {text}"

    @property
    def remedy(self) -> str:
        """A sentence on what to do about it; empty if the verdict's last line covers that."""
        return _REMEDIES.get(self.kind, "")


def by_importance(remarks: Iterable[Remark]) -> list[Remark]:
    kinds = list(_WORDING)
    return sorted(remarks, key=lambda remark: kinds.index(remark.kind))


@dataclass(frozen=True, slots=True)
class Note:
    """A remark on one candidate or, with None, one that the verdict must carry."""

    candidate: int | None
    remark: Remark


def lower_precision(floor: QualityRecord, figure: float | None, has_params: bool) -> Remark:
    """With parameters, the loss of quality need not come from the precision."""
    data = {"measure": floor.name, "floor": floor.floor, "figure": figure, "has_params": has_params}
    return Remark("lower-precision", data)
