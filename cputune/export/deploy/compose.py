"""An override file, which Compose merges into the user's own."""

from cputune.export.choice import Choice
from cputune.export.deploy.deployment import Deployment
from cputune.export.deploy.manifest import checked_name, scalar
from cputune.export.format import Format
from cputune.hardware.cpulist import format_cpus


def _text(choice: Choice, service: str = "app") -> str:
    key = checked_name("service", service, r"[A-Za-z0-9._-]+", "letters, digits, '.', '_' and '-'")
    deployed = Deployment(choice, "shared", image=True)
    header = deployed.header(
        f"For the service {service}: docker compose -f compose.yaml -f THIS_FILE up",
        *deployed.workers_note(),
        *deployed.quota_note(),
        left_out=deployed.image_contents,
    )
    lines = ["services:", f"  {key}:"]
    if deployed.variables:
        lines.append("    environment:")
        lines += [f"      {scalar(n)}: {scalar(value)}" for n, value in deployed.variables.items()]
    if deployed.mask:
        lines.append(f"    cpuset: {scalar(format_cpus(deployed.mask))}")
    # Compose refuses a service whose two spellings of the limit differ, so both are replaced.
    cpus = f'cpus: "{deployed.cpus:g}"'
    lines += [f"    {cpus}", "    deploy:", "      resources:"]
    lines += ["        limits:", f"          {cpus}", "        reservations:", f"          {cpus}"]
    return header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "compose.cputune.yaml",
    "An override for your Compose file: variables, worker count, mask and CPU limit.",
    label="Compose",
    ships_snippet=True,
)
