"""CPU topology from Linux's /sys and /proc."""

import platform
from collections.abc import Iterable, Sequence
from pathlib import Path

from cputune.hardware.cpulist import parse_cpus
from cputune.hardware.model import cpu_name
from cputune.hardware.placement import Cpu

CPU_FOLDER = "sys/devices/system/cpu"
# Cores of one kind differ by up to about 8% in top frequency; kinds differ by 20% or more.
FAST_SHARE = 0.87


def read(path: Path) -> str:
    """A kernel file's text; empty where this kernel does not provide it."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _cpus(folder: Path, list_name: str, map_name: str = "") -> tuple[int, ...]:
    if listed := read(folder / list_name):
        return parse_cpus(listed)
    bits = int((map_name and read(folder / map_name).replace(",", "")) or "0", 16)
    return tuple(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)


def online_cpus(root: Path) -> tuple[int, ...]:
    return _cpus(root / CPU_FOLDER, "online")


def model_name(root: Path) -> str:
    if name := cpu_name(read(root / "proc/cpuinfo")):
        return name
    return platform.machine() if root == Path("/") else "unnamed CPU"


def _l3_folder(root: Path, cpu: int) -> Path | None:
    caches = (root / CPU_FOLDER / f"cpu{cpu}/cache").glob("index*")
    return next((cache for cache in caches if read(cache / "level") == "3"), None)


def _fast_cpus(root: Path, cpus: Sequence[int]) -> set[int]:
    if named := set(_cpus(root / "sys/devices/cpu_core", "cpus")) & set(cpus):
        return named
    for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        texts = {cpu: read(root / CPU_FOLDER / f"cpu{cpu}" / name) for cpu in cpus}
        if all(text.isdigit() for text in texts.values()) and len(set(texts.values())) > 1:
            top = max(map(int, texts.values()))
            return {cpu for cpu, text in texts.items() if int(text) >= FAST_SHARE * top}
    return set(cpus)


def topology(root: Path, cpus: Sequence[int]) -> tuple[Cpu, ...]:
    nodes = {
        cpu: int(folder.name.removeprefix("node"))
        for folder in (root / "sys/devices/system/node").glob("node[0-9]*")
        for cpu in _cpus(folder, "cpulist", "cpumap")
    }
    fast = _fast_cpus(root, cpus)

    def describe(cpu: int) -> Cpu:
        folder = root / CPU_FOLDER / f"cpu{cpu}/topology"
        cache = _l3_folder(root, cpu)
        sharers = _cpus(cache, "shared_cpu_list", "shared_cpu_map") if cache else ()
        return Cpu(
            id=cpu,
            core=min(_cpus(folder, "thread_siblings_list", "thread_siblings"), default=cpu),
            socket=int(read(folder / "physical_package_id") or 0),
            node=nodes.get(cpu),
            l3=min(sharers, default=None),
            fast=cpu in fast,
        )

    return tuple(describe(cpu) for cpu in sorted(cpus))


def l3_bytes(root: Path, cpus: Iterable[Cpu]) -> int | None:
    members = {cpu.l3: cpu.id for cpu in cpus if cpu.l3 is not None}
    folders = [_l3_folder(root, member) for member in members.values()]
    sizes = [read(folder / "size").removesuffix("K") for folder in folders if folder]
    return sum(int(size) * 1024 for size in sizes if size.isdigit()) or None
