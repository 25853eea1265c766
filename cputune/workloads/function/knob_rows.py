"""The axes of the knobs in the user's objects, and the few rows on them that are worth trying."""

import sys
from collections.abc import Collection
from typing import Any

from cputune.runtime import knobs
from cputune.runtime.knobs.estimators import BACKEND, INNER, OUTER
from cputune.runtime.knobs.loaders import PERSISTENT, PREFETCH, WORKERS, loaders_in
from cputune.settings.axes import FLAG
from cputune.settings.axis import Axis, Value
from cputune.workloads.data.values import is_a

WORKER_COUNTS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32)
# A parameter loses its own name to an axis, so none is called just n_jobs or num_workers.
ESTIMATOR_AXES = (
    Axis(OUTER, (), "n_jobs of the outermost estimators that have it.", kind="count", lesson=2),
    Axis(INNER, (), "n_jobs of the estimators inside those.", kind="count", lesson=2),
    Axis(
        BACKEND, ("loky", "threading"), "Whether a search fits in processes or threads.", lesson=2
    ),
)
LOADER_AXES = (
    Axis(WORKERS, WORKER_COUNTS, "Processes that load a DataLoader's batches.", lesson=2),
    Axis(
        PERSISTENT,
        FLAG,
        "Keep a DataLoader's workers from one epoch to the next.",
        label="Keeping the loader's workers",
        words=("restarted", "kept"),
        lesson=2,
    ),
    Axis(PREFETCH, (), "Batches that each worker loads ahead.", kind="count", lesson=2),
)
KNOB_AXES = (*ESTIMATOR_AXES, *LOADER_AXES)
IN_MEMORY = "loaders of data in memory"
DEEPER_PREFETCH = 4

Row = dict[str, Value]


def _is_in_memory(dataset: Any) -> bool:
    if is_a(dataset, "torch.utils.data", "Subset"):
        return _is_in_memory(dataset.dataset)
    data = sys.modules["torch.utils.data"]
    return type(dataset) in (data.TensorDataset, list, tuple) or hasattr(dataset, "__array__")


def _only_stacks(loader: Any) -> bool:
    default_collate = sys.modules["torch.utils.data"].default_collate
    return loader.collate_fn is default_collate and _is_in_memory(loader.dataset)


def findings(holder: Any) -> set[str]:
    """The name of each knob in `holder` and, if it has one value throughout, "name=value"."""
    current = knobs.current(holder)
    names = [name for name, _ in current]
    found = {*names, *(f"{name}={value}" for name, value in current if names.count(name) == 1)}
    if (loaders := loaders_in(holder)) and all(map(_only_stacks, loaders)):
        found.add(IN_MEMORY)
    return found


def _changes(rows: list[Row], found: Collection[str]) -> list[Row]:
    """Less the rows that say what the objects have already."""
    return [row for row in rows if any(f"{k}={v}" not in found for k, v in row.items())]


def estimator_rows(found: Collection[str], cpus: int) -> list[Row]:
    """One level takes all the CPUs. The outer goes first, as its tasks seldom have to meet."""
    if OUTER not in found:
        return []
    serial: Row = {INNER: 1} if INNER in found else {}
    rows: list[Row] = [{OUTER: cpus, **serial}]
    if BACKEND in found:
        rows.append({OUTER: cpus, **serial, BACKEND: "threading"})
    if INNER in found:
        rows.append({OUTER: 1, INNER: cpus})
    return _changes([*rows, {OUTER: 1, **serial}], found)


def loader_rows(found: Collection[str], cpus: int) -> list[Row]:
    rows: list[Row] = []
    if WORKERS in found and IN_MEMORY in found:
        rows = [{WORKERS: 0}]
    elif WORKERS in found:
        pool: Row = {WORKERS: max(n for n in WORKER_COUNTS if n <= cpus), PERSISTENT: True}
        rows = [pool, {WORKERS: 0}, {**pool, PREFETCH: DEEPER_PREFETCH}]
    elif PERSISTENT in found:
        rows = [{PERSISTENT: True}, {PERSISTENT: True, PREFETCH: DEEPER_PREFETCH}]
    return _changes(rows, found)


def ordered_rows(found: Collection[str], cpus: int, training: list[Row]) -> list[Row]:
    """The best guess at all the knobs together, then each change alone, best first.

    A long job has time for two or three rows. `training` has the changes to its modules.
    """
    estimators, loaders = estimator_rows(found, cpus), loader_rows(found, cpus)
    # Giving a loader its first workers takes CPUs from the model, so that is no safe guess.
    guesses = [*estimators[:1], *(loaders[:1] if PERSISTENT in found else []), *training]
    together = [
        {name: value for row in guesses[:count] for name, value in row.items()}
        for count in (len(guesses), len(guesses) - 1)  # The last may be a lower precision.
    ]
    rows = [*together, *training, *estimators, *loaders]
    return [row for index, row in enumerate(rows) if row and row not in rows[:index]]
