"""What a worker really runs with. Two rows with one state are one row."""

import json

from cputune.hardware.cpulist import parse_cpus
from cputune.records.entries import Readback
from cputune.records.header import Candidate
from cputune.settings.axes import THREADS
from cputune.settings.runtimes import Variables, is_ignored
from cputune.settings.variables import THREAD_VARIABLES, UNSET_VALUES


def observed_state(candidate: Candidate, readback: Readback, inherited: Variables) -> str | None:
    """What was seen, and whatever was asked for that cannot be seen; None if too little was."""
    if len(candidate.launches) > 1 or readback.children or not readback.threads:
        return None
    (launch,) = candidate.launches
    unseen = {
        name: value
        for name, value in {**inherited, **launch.variables}.items()
        # A variable that is swept by name may be read by the workload itself.
        if name in candidate.configuration
        or not (
            name in THREAD_VARIABLES
            or is_ignored(name, readback.runtimes)
            or UNSET_VALUES.get(name) == value
        )
    }
    options = {name: value for name, value in launch.options.items() if name != THREADS.name}
    cpus = sorted({cpu for mask in readback.masks for cpu in parse_cpus(mask)})
    seen = [
        readback.threads,
        sum(readback.masks.values()),
        cpus,
        readback.allocator,
        readback.facts,
    ]
    return json.dumps([unseen, options, seen], sort_keys=True)
