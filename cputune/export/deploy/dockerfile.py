"""Lines for the last stage of a Dockerfile."""

import re

from cputune.export.choice import Choice
from cputune.export.deploy.deployment import SNIPPET, SNIPPET_FOLDER, Deployment
from cputune.export.format import Format


def _quoted(value: str) -> str:
    return '"' + re.sub(r'([\\"$])', r"\\\1", value) + '"'


def _model_lines(deployed: Deployment) -> list[str]:
    """The requirements have a layer of their own, which a new model does not rebuild."""
    if not deployed.ships_folder:
        return [f"COPY {SNIPPET} ./"] if deployed.choice.serves_model else []
    requirements = f"{SNIPPET_FOLDER}/requirements.txt"
    return [
        f"COPY {requirements} {SNIPPET_FOLDER}/",
        f"RUN python -m pip install --no-cache-dir -r {requirements}",
        f"COPY {SNIPPET_FOLDER} {SNIPPET_FOLDER}",
        f"COPY {SNIPPET} ./",
    ]


def _text(choice: Choice) -> str:
    deployed = Deployment(choice, "none", image=True)
    place = "after the WORKDIR of your app and " if choice.serves_model else ""
    header = deployed.header(
        f"Paste these lines into the last stage of your Dockerfile, {place}before any USER line.",
        *deployed.workers_note(),
        left_out=(f"the CPU limit, which no image holds (docker run --cpus={deployed.cpus:g})",),
    )
    lines = _model_lines(deployed)
    lines += [f"ENV {name}={_quoted(value)}" for name, value in deployed.variables.items()]
    if deployed.packages:  # first, or the loader would warn of LD_PRELOAD in this very step
        install = f"apt-get install -y --no-install-recommends {' '.join(deployed.packages)}"
        lines.insert(0, f"RUN apt-get update && {install} && rm -rf /var/lib/apt/lists/*")
    return header + "".join(f"{line}\n" for line in lines)


FORMAT = Format(
    _text,
    "cputune.dockerfile",
    "Lines for your Dockerfile: variables, worker count and the allocator's package.",
    label="Dockerfile",
    ships_snippet=True,
)
