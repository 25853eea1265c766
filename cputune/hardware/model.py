"""A CPU's name, from the text of /proc/cpuinfo."""

import re

_ARM_CORES = {
    "0xd03": "Cortex-A53",
    "0xd05": "Cortex-A55",
    "0xd08": "Cortex-A72",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd40": "Neoverse-V1",
    "0xd49": "Neoverse-N2",
    "0xd4f": "Neoverse-V2",
    "0xd84": "Neoverse-V3",
    "0xd85": "Cortex-X925",
    "0xd87": "Cortex-A725",
    "0xd8e": "Neoverse-N3",
}
_MAKERS = {
    "0x41": "Arm",
    "0x43": "Cavium",
    "0x46": "Fujitsu",
    "0x48": "HiSilicon",
    "0x4e": "NVIDIA",
    "0x51": "Qualcomm",
    "0x61": "Apple",
    "0x6d": "Microsoft",
    "0xc0": "Ampere",
}


def cpu_name(cpuinfo: str) -> str:
    """Empty if the text gives none."""
    # Arm's kernels give numbers, and at most a model name that all its chips share.
    names = set()
    for maker, part in re.findall(r"(?s)CPU implementer\s*: (\w+).*?CPU part\s*: (\w+)", cpuinfo):
        core = _ARM_CORES.get(part) if maker == "0x41" else None
        names.add(f"{_MAKERS.get(maker, f'Arm implementer {maker}')} {core or f'part {part}'}")
    named = re.search(r"^(?:model name|cpu)\s*: (.+)$", cpuinfo, re.MULTILINE)
    return " + ".join(sorted(names)) or (named[1].strip() if named else "")


def cpuinfo_values(name: str) -> list[str]:
    """The values that /proc/cpuinfo shows on a CPU to which `cpu_name` gave this name."""
    parts = [part for part, core in _ARM_CORES.items() if f"Arm {core}" in name.split(" + ")]
    return parts + re.findall(r" part (0x\w+)", name) or [name]
