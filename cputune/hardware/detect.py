"""Find out what this machine is."""

import os
import sys
from pathlib import Path

from cputune.errors import InputError, UnsupportedError
from cputune.hardware import cgroup, sysfs
from cputune.hardware.machine import Machine
from cputune.hardware.mask import usable_cpus

ROOT = Path("/")


def machine(root: str | os.PathLike[str] | None = None) -> Machine:
    """This machine, or the one whose /sys and /proc are copied under `root`.

    Under `root` every online CPU counts as usable.
    """
    if root is not None:
        from cputune.disk import reaching  # workers do not need it

        with reaching(root, "read") as folder:
            if cpus := sysfs.online_cpus(folder):
                return _linux(folder, cpus)
        raise InputError(
            f"{root} has no {sysfs.CPU_FOLDER}/online; give a folder with a copy of /sys and /proc."
        )
    if sys.platform in ("win32", "cygwin"):
        raise UnsupportedError("cputune does not run on Windows itself; run it inside WSL.")
    if hasattr(os, "sched_getaffinity"):
        return _linux(ROOT, tuple(usable_cpus()))
    from cputune.hardware import macos

    return macos.read_machine()


def _linux(root: Path, cpus: tuple[int, ...]) -> Machine:
    topology = sysfs.topology(root, cpus)
    quota, period_s = cgroup.cpu_quota(root)
    return Machine(
        model=sysfs.model_name(root),
        topology=topology,
        online=len(sysfs.online_cpus(root) or cpus),
        quota=quota,
        quota_period_s=period_s,
        memory_limit=min((limit for limit, _ in cgroup.memory_limits(root)), default=None),
        l3_bytes=sysfs.l3_bytes(root, topology),
    )


def free_memory() -> int:
    """Bytes that could be allocated now, within any cgroup limit."""
    import psutil

    room = [limit - used for limit, used in cgroup.memory_limits(ROOT)]
    return max(0, min([psutil.virtual_memory().available, *room]))
