"""How many threads and CPUs a row used, so that no export asks for more."""

import math

from cputune.export.choice import Choice
from cputune.hardware.placement import Cpu
from cputune.settings.launch import most_threads
from cputune.settings.runtimes import STANDARD_OPENMP, Runtime
from cputune.settings.syntax import expected, first_count

# CPU time exceeds the working threads by up to this much, as idle ones spin for a moment.
OVERLAP_CPUS = 0.2


def _allowed(choice: Choice) -> list[Cpu]:
    """The CPUs of one process."""
    mask = choice.launches[0].cpus
    return [cpu for cpu in choice.summary.header.machine.topology if not mask or cpu.id in mask]


def _cores(choice: Choice) -> int:
    return len({cpu.core for cpu in _allowed(choice)})


def _pools(choice: Choice) -> list[Runtime]:
    """STANDARD_OPENMP means that no pool was seen. Only a command may have one even so."""
    is_command = choice.summary.header.workload.kind == "command"
    pools = [runtime for runtime in choice.runtimes if runtime.thread_variables]
    return [runtime for runtime in pools if is_command or runtime.name != STANDARD_OPENMP.name]


def _size(choice: Choice, runtime: Runtime) -> int | None:
    """The threads that a pool had: as it reported, or else as it was told."""
    launch, readback = choice.launches[0], choice.row.readback
    if readback and (seen := readback.threads.get(runtime.name)):
        return seen
    variables = choice.variables(launch)
    for name in runtime.thread_variables:
        if name in variables and not expected(name, variables[name]):
            return max(first_count(variables[name]), 0) or None
    if told := launch.options.get("threads"):
        return int(told)
    # OpenMP starts a thread for each CPU. Where CPUs share cores, libraries overrule that.
    is_openmp = runtime.dynamic_variable == STANDARD_OPENMP.dynamic_variable
    return _cores(choice) if is_openmp and _cores(choice) == len(_allowed(choice)) else None


def pool_sizes(choice: Choice) -> tuple[dict[str, str], list[str]]:
    """For the pools that no variable sizes: the variables that would, and the pools left over."""
    given = choice.variables(choice.launches[0]).keys()
    unset = [runtime for runtime in _pools(choice) if given.isdisjoint(runtime.thread_variables)]
    sizes = {runtime: _size(choice, runtime) for runtime in unset}
    counts: dict[str, int] = {}
    for runtime, size in sizes.items():
        name = runtime.thread_variables[0]
        # A pool of unknown size may read the same variable, and often has a thread for each core.
        is_shared = any(name in other.thread_variables for other in unset if not sizes[other])
        if size and not (is_shared and size > _cores(choice)):
            counts[name] = min(size, counts.get(name, size))
    unsized = [
        runtime.name for runtime in unset if counts.keys().isdisjoint(runtime.thread_variables)
    ]
    return {name: str(count) for name, count in counts.items()}, unsized


def _busy_cpus(choice: Choice) -> float:
    """From the CPU time of all processes, which also shows threads and children outside a pool."""
    row = choice.row
    if choice.server_workers:
        return (row.cpu_seconds or 0) * (row.throughput or 0)
    return len(choice.launches) * (row.cpu_seconds or 0) / (row.seconds or math.inf)


def cpus_used(choice: Choice) -> float:
    """Processes times threads, within the CPUs that the row had."""
    pools = _pools(choice)
    sizes = [_size(choice, runtime) for runtime in pools]
    known = [*filter(None, sizes), most_threads(choice.row.configuration) or 0]
    # A pool of unknown size counts with a thread for each core, unless it is a minor one.
    is_major = any(not size and r.family != "other" for r, size in zip(pools, sizes, strict=True))
    if is_major or (pools and not any(known)):
        known.append(_cores(choice))
    if readback := choice.row.readback:  # Some working pools, such as OpenVINO's, have no variable.
        working = choice.summary.header.candidates[choice.row.index].runtimes
        known += [size for name, size in readback.threads.items() if name in working]
    processes = choice.server_workers or len(choice.launches)
    wanted = max(processes * max(1, *known), math.ceil(_busy_cpus(choice) - OVERLAP_CPUS))
    mask = {cpu for launch in choice.launches for cpu in launch.cpus}
    return round(min(wanted, len(mask) or math.inf, choice.summary.header.machine.capacity), 3)


def had_whole_cores(choice: Choice) -> bool:
    """Whether each thread had a core to itself, on a machine whose cores have several CPUs."""
    machine = choice.summary.header.machine
    mask = {cpu for launch in choice.launches for cpu in launch.cpus} or set(machine.cpus)
    cores = {cpu.core for cpu in machine.topology if cpu.id in mask}
    return machine.cores < len(machine.cpus) and cpus_used(choice) <= len(cores)
