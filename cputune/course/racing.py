"""Short sweeps, sized for a lesson."""

import time
from threading import Event
from typing import Any

from cputune.api.result import Result
from cputune.api.sweep import sweep
from cputune.api.update import Update
from cputune.course.affinity import two_threads
from cputune.course.evidence import Evidence
from cputune.course.recorded import Recorded
from cputune.errors import UnsupportedError
from cputune.hardware import detect
from cputune.hardware.machine import Machine
from cputune.kernels.backends import BACKENDS
from cputune.present.progress import display
from cputune.workloads.base import Workload

# A race ends by itself within seconds. This only has to let every row start on a busy machine.
BUDGET_S = 30.0
ATTEMPTS = 3


def usable_cores(machine: Machine) -> int:
    return max(1, min(machine.cores, int(machine.capacity)))


def thread_counts(machine: Machine | None = None) -> list[int]:
    """At most four counts, from 1 to the cores that the quota can keep busy."""
    cores = usable_cores(machine or detect.machine())
    return sorted({1, min(2, cores), min(cores, round((2 * cores) ** 0.5)), cores})


def _race_once(workload: Workload, options: dict[str, Any]) -> Result:
    stop = Event()
    with display() as show:

        def watch(update: Update) -> None:
            if update.stage in ("playoff", "confirming"):
                stop.set()
            elif update.stage != "done":
                show(update)

        return sweep(workload, progress=watch, stop=stop, **options)


def _machine_chosen(options: dict[str, Any], machine: Machine) -> list[str]:
    """The axes whose values come from a lesson's helper, and so differ between machines."""
    helpers = {**two_threads(machine), "threads": thread_counts(machine)}
    return [axis for axis, values in helpers.items() if options.get(axis) == values]


def _stand_in(name: str, workload: Workload, options: dict[str, Any]) -> Recorded | None:
    """The recording, if this machine cannot run the race. It answers only its own experiment."""
    machine, backend = detect.machine(), BACKENDS.get(str(options.get("backend")))
    if backend and not backend.installed():
        reason, remedy = f"{backend.title} is not installed here", backend.install
        recorded = Recorded(name, reason, f"To measure it yourself: {remedy}")
        fits = recorded.is_of(workload, options)
    elif options.get("threads", 1) not in (1, None) and usable_cores(machine) == 1:
        reason, remedy = "the experiment needs two cores", "use a machine that has them."
        recorded = Recorded(name, reason)
        fits = recorded.is_of(workload, options, _machine_chosen(options, machine))
    else:
        return None
    if not fits:
        raise UnsupportedError(
            f"{reason}, and the recording is of another experiment: {recorded.experiment}. "
            f"Undo the edit to see it. To measure yours: {remedy}"
        )
    return recorded


def race(workload: Workload, *, otherwise: str | None = None, **options: Any) -> Result:
    """`ct.sweep` from the libraries' defaults, stopped once the race is over.

    It is quick, and enough to see a large effect; it gives no verdict. A race that stalls have
    spoilt is run afresh. If this machine cannot run it, the result is the recording named by
    `otherwise`, provided that it is of this very experiment.
    """
    options = {"baseline": {}, "budget": BUDGET_S, **options}
    if otherwise and (recorded := _stand_in(otherwise, workload, options)):
        return recorded
    started = time.monotonic()
    for _ in range(ATTEMPTS):
        result = _race_once(workload, options)
        if not Evidence(result).spoilt or time.monotonic() - started > BUDGET_S / ATTEMPTS:
            break
    rows = result.summary.rows[1 : len(result.run.header.candidates)]
    refused = [row for row in rows if row.status not in ("ok", "not-run")]
    if otherwise and refused and len(rows) - len(refused) < 2:
        recorded = Recorded(otherwise, f"it did not run here ({refused[0].reason.rstrip('.')})")
        if recorded.is_of(workload, options, _machine_chosen(options, detect.machine())):
            return recorded
    return result
