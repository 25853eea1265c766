"""CPU and memory limits of this process's cgroup, version 1 or 2."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cputune.hardware.sysfs import read

# Version 1 spells "no limit" as a number near 2**63.
NO_LIMIT_BYTES = 2**60


def _mounts(root: Path, controller: str) -> Iterator[tuple[bool, str, str]]:
    """(is version 2, the cgroup at the mount's top, the mount point) for each hierarchy."""
    lines = read(root / "proc/self/mountinfo").splitlines()
    if not lines:  # a copy of /sys and /proc often leaves the mount table out
        yield True, "/", "/sys/fs/cgroup"
        yield False, "/", f"/sys/fs/cgroup/{controller}"
    for line in lines:
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
            top, point = mount.split()[3:5]
            yield kind == "cgroup2", top, point


def folders(root: Path, controller: str) -> list[Path]:
    """This process's cgroup and its visible ancestors, any of which may hold the limit."""
    memberships = [line.split(":", 2) for line in read(root / "proc/self/cgroup").splitlines()]
    found = []
    for unified, top, point in _mounts(root, controller):
        wanted = "" if unified else controller
        own = PurePosixPath(
            next((path for _, names, path in memberships if wanted in names.split(",")), "/")
        )
        inner = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
        found += [root / point.lstrip("/") / level for level in (inner, *inner.parents)]
    return found


def cpu_quota(root: Path) -> tuple[float, float] | tuple[None, None]:
    """The tightest quota in CPUs, and its period in seconds."""
    quotas = []
    for folder in folders(root, "cpu"):
        text = read(folder / "cpu.max") or (
            f"{read(folder / 'cpu.cfs_quota_us')} {read(folder / 'cpu.cfs_period_us')}"
        )
        if match := re.fullmatch(r"(\d+) (\d+)", text):
            quotas.append((int(match[1]) / int(match[2]), int(match[2]) / 1e6))
    return min(quotas) if quotas else (None, None)


def memory_limits(root: Path) -> list[tuple[int, int]]:
    """(limit, in use) in bytes for each limited level. Idle file cache does not count as used."""
    limits = []
    for folder in folders(root, "memory"):
        stat = read(folder / "memory.stat")
        # Past memory.high a process is throttled; version 1 reports hidden ancestors in its stat.
        given = [read(folder / f"memory.{name}") for name in ("max", "high", "limit_in_bytes")]
        given += re.findall(r"hierarchical_memory_limit (\d+)", stat)
        limit = min((int(text) for text in given if text.isdigit()), default=NO_LIMIT_BYTES)
        if limit < NO_LIMIT_BYTES:
            used = read(folder / "memory.current") or read(folder / "memory.usage_in_bytes")
            idle = re.findall(r"inactive_file (\d+)", stat) or [0]
            limits.append((limit, int(used or 0) - int(idle[-1])))
    return limits


def throttled_seconds(levels: list[Path]) -> float:
    """How long quotas have held back the cgroups in `levels` so far."""
    stats = "\n".join(read(folder / "cpu.stat") for folder in levels)
    return sum(
        int(amount) / (1e6 if unit == "usec" else 1e9)
        for unit, amount in re.findall(r"throttled_(usec|time) (\d+)", stats)
    )
