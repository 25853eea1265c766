"""A strategic merge patch for a Deployment, which kubectl and Kustomize both take."""

from cputune.export.choice import Choice
from cputune.export.deploy.deployment import Deployment
from cputune.export.deploy.manifest import checked_name, scalar
from cputune.export.format import Format

_NAME = r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?"
_LETTERS = "lower-case letters, digits and '-'"


def _text(choice: Choice, deployment: str = "app", container: str | None = None) -> str:
    name = checked_name("deployment", deployment, _NAME, _LETTERS)
    target = checked_name("container", container or deployment, _NAME, _LETTERS)
    deployed = Deployment(choice, "none", image=True)
    header = deployed.header(
        f"For the container {target}: kubectl patch deployment {deployment} --patch-file THIS_FILE",
        *deployed.workers_note(),
        *deployed.quota_note(),
        left_out=deployed.image_contents,
    )
    cpu = f'cpu: "{deployed.cpus:g}"'
    fields = ["resources:", "  requests:", f"    {cpu}", "  limits:", f"    {cpu}"]
    if deployed.variables:
        fields.append("env:")
    for variable, value in deployed.variables.items():
        fields += [f"  - name: {scalar(variable)}", f"    value: {scalar(value)}"]
        fields.append("    valueFrom: null")  # Kubernetes refuses a variable that keeps both.
    lines = [
        *("apiVersion: apps/v1", "kind: Deployment", "metadata:", f"  name: {name}"),
        *("spec:", "  template:", "    spec:", "      containers:", f"        - name: {target}"),
        *(f"          {field}" for field in fields),
    ]
    return header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "cputune-patch.yaml",
    "A patch for your Deployment: variables, worker count, and CPU request and limit.",
    label="Kubernetes",
    ships_snippet=True,
)
