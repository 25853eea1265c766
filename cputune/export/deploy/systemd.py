"""A drop-in for a systemd service."""

import re

from cputune.export.choice import Choice
from cputune.export.deploy.deployment import Deployment
from cputune.export.format import Format
from cputune.hardware.cpulist import format_cpus


def _quoted(text: str) -> str:
    """In Environment=, % starts a specifier and $ means nothing."""
    return '"' + re.sub(r'([\\"])', r"\\\1", text).replace("%", "%%") + '"'


def _text(choice: Choice) -> str:
    deployed = Deployment(choice, "shared")
    header = deployed.header(
        "Put it in /etc/systemd/system/YOUR.service.d/, run systemctl daemon-reload, and restart.",
        *deployed.workers_note(),
        *deployed.quota_note(),
        "A variable in the unit's EnvironmentFile= overrides the one here.",
    )
    lines = ["[Service]"]
    lines += [f"Environment={_quoted(f'{name}={v}')}" for name, v in deployed.variables.items()]
    if deployed.mask:  # the empty line clears the unit's own list, to which this would be added
        lines += ["CPUAffinity=", f"CPUAffinity={format_cpus(deployed.mask)}"]
    lines.append(f"CPUQuota={round(deployed.cpus * 100, 1):g}%")
    return header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "cputune.conf",
    "A drop-in for your service: variables, worker count, mask and CPU quota.",
    label="systemd",
    ships_snippet=True,
)
