"""Whether a YAML file is for Compose or for Kubernetes."""

from pathlib import Path

from cputune.doctor.program import Program
from cputune.doctor.readers import compose, kubernetes
from cputune.doctor.readers.tree import documents, mapping
from cputune.errors import InputError
from cputune.hardware.machine import Machine


def read(text: str, path: Path, machine: Machine) -> list[Program]:
    found = [mapping(each) for each in documents(text, path) if each is not None]
    if any("services" in document for document in found):
        programs = [program for document in found for program in compose.services(document, path)]
    elif found and not any({"kind", "spec"} & document.keys() for document in found):
        raise InputError(f"{path} is neither a Compose file nor a Kubernetes manifest; give one.")
    else:
        programs = kubernetes.containers(found, machine)
    if not programs:
        raise InputError(f"{path} has no container to judge; give the file that runs your code.")
    return programs
