"""Short sweeps, sized for a lesson."""

from threading import Event
from typing import Any

from cputune.api.result import Result
from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.course.recorded import Recorded
from cputune.hardware import detect
from cputune.hardware.machine import Machine
from cputune.kernels.backends import BACKENDS
from cputune.present.progress import display
from cputune.workloads.base import Workload

# The race gets about half of a sweep's budget.
BUDGET_S = 14.0


def usable_cores(machine: Machine) -> int:
    return max(1, min(machine.cores, int(machine.capacity)))


def thread_counts(machine: Machine | None = None) -> list[int]:
    """At most four counts, from 1 to the cores that the quota can keep busy."""
    cores = usable_cores(machine or detect.machine())
    return sorted({1, min(2, cores), min(cores, round((2 * cores) ** 0.5)), cores})


def _obstacle(options: dict[str, Any], machine: Machine) -> str:
    backend = BACKENDS.get(str(options.get("backend")))
    if backend and not backend.installed():
        return f"{backend.title} is not installed here"
    threads = options.get("threads", 1)
    if threads != 1 and usable_cores(machine) == 1:
        return "the experiment needs two cores"
    return ""


def race(workload: Workload, *, otherwise: str | None = None, **options: Any) -> Result:
    """`ct.sweep` from the libraries' defaults, stopped once the race is over.

    It is quick, and enough to see a large effect; it gives no verdict. If this machine cannot
    run it, the result is the recording named by `otherwise`.
    """
    if otherwise and (obstacle := _obstacle(options, detect.machine())):
        return Recorded(otherwise, obstacle)
    stop, options = Event(), {"baseline": {}, "budget": BUDGET_S, **options}
    with display() as show:

        def watch(update: Update) -> None:
            if update.stage in ("playoff", "confirming"):
                stop.set()
            else:
                show(update)

        result = sweep(workload, progress=watch, stop=stop, **options)
    rows = result.summary.rows[1 : len(result.run.header.candidates)]
    refused = [row for row in rows if row.status not in ("ok", "not-run")]
    if otherwise and refused and len(rows) - len(refused) < 2:
        return Recorded(otherwise, f"it did not run here ({refused[0].reason.rstrip('.')})")
    return result
