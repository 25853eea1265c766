"""Which machines a Dask cluster has."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import msgspec

import cputune
from cputune.cluster.host import foreign
from cputune.errors import CputuneError
from cputune.hardware.machine import Machine

if TYPE_CHECKING:
    from distributed import Client


@dataclass(frozen=True, slots=True)
class Node:
    """One Dask worker."""

    address: str
    hostname: str
    host: str
    """Equal for containers on one kernel, which share its CPUs whatever their names."""
    machine: Machine


def _ask(client: "Client") -> dict[str, Any]:
    # Nested, so that it travels as code and a host without cputune can answer.
    def describe() -> dict[str, Any]:
        import socket
        from pathlib import Path

        boot, name = Path("/proc/sys/kernel/random/boot_id"), socket.gethostname()
        answer = {"hostname": name, "host": boot.read_text() if boot.exists() else name}
        try:
            import msgspec

            import cputune
        except ImportError:
            return answer
        machine = msgspec.json.encode(cputune.machine())
        return {**answer, "version": cputune.__version__, "machine": machine}

    return dict(client.run(describe, on_error="return"))


def survey(client: "Client") -> tuple[list[Node], dict[str, CputuneError]]:
    """The workers that can sweep and, by host, why the others cannot."""
    nodes, problems = [], {}
    for address, answer in sorted(_ask(client).items()):
        if isinstance(answer, Exception):
            problems[address] = foreign("describing its machine failed", answer)
        elif answer.get("version") != cputune.__version__:
            has = f"cputune {answer['version']}" if "version" in answer else "no cputune"
            problems[f"{answer['hostname']} ({address})"] = CputuneError(
                f'it has {has}; run pip install ".[cluster]" in a checkout of cputune '
                f"{cputune.__version__}, in that Dask worker's environment, and restart it."
            )
        else:
            machine = msgspec.json.decode(answer["machine"], type=Machine)
            nodes.append(Node(address, answer["hostname"], answer["host"], machine))
    return nodes, problems


def group(nodes: list[Node]) -> dict[str, list[Node]]:
    """Identical machines under one name. CPU numbers count, since a pinned export uses them."""
    groups: dict[object, list[Node]] = {}
    for node in nodes:
        machine = node.machine
        groups.setdefault((machine.model, machine.topology, machine.quota), []).append(node)
    named: dict[str, list[Node]] = {}
    for members in groups.values():
        name = str(members[0].machine)
        named[f"{name} (#{len(named) + 1})" if name in named else name] = members
    return dict(sorted(named.items()))
