"""Which of cputune's own changes can still pay once another backend runs the model.

Each such row loads and checks the converted model again, which takes seconds.
"""

from collections.abc import Sequence
from statistics import median

from cputune.analysis.findings import FEW_FAULTS_PER_S
from cputune.engine.checks.applied import SPARE_THREADS
from cputune.engine.selection.experiment import Experiment
from cputune.records.entries import Readback
from cputune.records.run import Run
from cputune.settings.axes import ALLOCATOR, RULE, WAIT
from cputune.settings.axis import Configuration


def worth_a_row(changes: Sequence[Configuration]) -> list[Configuration]:
    """Rules of thumb are meant for the program as it was.

    A backend pools its own memory, so one allocator is enough to show whether the rest of the
    program gains from another.
    """
    allocators = [change for change in changes if ALLOCATOR.name in change]
    return [each for each in changes if RULE.name not in each and each not in allocators[1:]]


def _reuses_its_memory(run: Run, index: int) -> bool:
    """Without page faults to save, another allocator gave MiniLM and ResNet-50 2% at most.

    A fork's first slices also copy its template's pages, so the median slice decides.
    """
    timings = (piece.timing for piece in run.scored()[index])
    return median(timing.faults / timing.elapsed_s for timing in timings) < FEW_FAULTS_PER_S


def _has_one_pool_at_work(seen: Readback) -> bool:
    most = max(seen.threads.values(), default=0) + SPARE_THREADS
    return seen.busy_threads is not None and seen.busy_threads <= most


def is_beyond(experiment: Experiment, index: int, change: Configuration) -> bool:
    """Whether the race has shown that a converted row has nothing to gain from the change."""
    run = experiment.run
    row, seen = run.candidates[index], run.readbacks()[index]
    if not row.conversion or seen.children or run.header.limits:
        return False
    if change.keys() == {ALLOCATOR.name}:
        return _reuses_its_memory(run, index)
    if change.keys() == {WAIT.name} and _has_one_pool_at_work(seen):
        changed = experiment.build({**row.configuration, **change}, "default")
        return not any(WAIT.name in launch.options for launch in changed.launches)
    return False
