"""The containers of Kubernetes manifests. A Secret is never looked into."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, expand, number
from cputune.doctor.readers import command, images
from cputune.doctor.readers.tree import Scalar, dig, items, mapping, text_at, texts
from cputune.errors import InputError
from cputune.hardware.machine import Machine

# These parts of an object describe no container.
_PASSED_OVER = ("metadata", "status")
# Each container gets a copy of the ConfigMaps that it names, so a small file can make many.
MAX_VARIABLES = 300_000


class _Found(NamedTuple):
    key: str
    """The field that holds the container."""
    container: object
    limit: str


def _as_shell(text: str) -> str:
    return re.sub(r"\$\((\w+)\)", r"${\1}", text)


def _set(program: Program, name: str, value: object) -> None:
    if not isinstance(value, Scalar):
        program.replace(name, None)
        return
    # Only $(NAME) of a known name is a reference; the rest reaches the program as it stands.
    names = re.findall(r"\$\((\w+)\)", value)
    refers = any(program.partial or each in program.values for each in names)
    expanded = expand(_as_shell(value), program.values) if refers else str(value)
    program.replace(name, expanded, str(value), value.line)
    if name in EXAMINED and not value.is_string:
        problem = f"on line {value.line} is not a string, so Kubernetes refuses the manifest"
        program.findings.append(Finding("malformed", name, problem, "put its value in quotes"))


def _cpus(quantity: str) -> float | None:
    amount = number(quantity.removesuffix("m"))
    return amount and amount / (1000 if quantity.endswith("m") else 1)


def _own_resource(reference: object, container: object, most: float) -> str | None:
    """What the downward API gives for a container's CPUs. `most` stands in for a missing limit."""
    kind, _, resource = text_at(reference, "resource").partition(".")
    is_own = text_at(reference, "containerName") in ("", text_at(container, "name"))
    if resource != "cpu" or not is_own or most == math.inf:
        return None
    cpus = _cpus(text_at(container, "resources", kind, "cpu")) or most
    return str(math.ceil(round(cpus / (_cpus(text_at(reference, "divisor")) or 1), 6)))


def _container(
    found: _Found, maps: dict[str, object], unused: set[str], machine: Machine
) -> Program:
    key, container, limit = found
    program = Program(f"container {(text_at(container, 'name') or key)[:60]!a}", image=True)
    program.may_compute = key != "initContainers" and images.may_compute(
        text_at(container, "image")
    )
    program.limit_to(limit.removesuffix("m"), 1000 if limit.endswith("m") else 1)
    for source in items(dig(container, "envFrom")):
        unused.discard(name := text_at(source, "configMapRef", "name"))
        if name not in maps:
            program.lacks("an envFrom that is a Secret, or a ConfigMap in another file")
        for name_in_map, value in mapping(maps.get(name)).items():
            _set(program, f"{text_at(source, 'prefix')}{name_in_map}", value)
    for name, value in mapping(dig(container, "env")).items():  # as some custom resources have it
        program.replace(str(name), text_at(value) or None)
    for entry in items(dig(container, "env")):
        value = dig(entry, "value")
        if reference := dig(entry, "valueFrom", "configMapKeyRef"):
            unused.discard(name := text_at(reference, "name"))
            value = dig(maps.get(name), text_at(reference, "key"))
        _set(program, text_at(entry, "name"), value)
        if reference and text_at(reference, "key") != text_at(entry, "name") and value:
            program.replace(text_at(entry, "name"), text_at(value), "(a key of a ConfigMap)")
        if reference := dig(entry, "valueFrom", "resourceFieldRef"):
            value = _own_resource(reference, container, program.cpus or len(machine.cpus))
            program.replace(text_at(entry, "name"), value, "(its own CPUs)")
    if text_at(container, "source"):  # as in an Argo script
        program.unread.append("the script in its source")
    words = [*texts(dig(container, "command")), *texts(dig(container, "args"))]
    command.apply(program, [_as_shell(word) for word in words])
    return program


def _is_container(node: object) -> bool:
    """Custom resources put containers anywhere, and may leave out the name and the image."""
    return any(dig(node, key) for key in ("env", "envFrom", "image", "command", "args"))


def _walk(node: object, key: str, limit: str) -> Iterator[_Found]:
    """A container with no limit of its own has that of what encloses it, such as its Pod."""
    for item in items(node):
        yield from _walk(item, key, limit)
    own = text_at(node, "resources", "limits", "cpu")
    parts = [(str(name), part) for name, part in mapping(node).items() if name not in _PASSED_OVER]
    inner = [found for name, part in parts for found in _walk(part, name, own or limit)]
    if _is_container(node) or (own and not inner):
        yield _Found(key, node, own or limit)
    yield from inner


def containers(documents: Sequence[object], machine: Machine) -> list[Program]:
    objects = [each for document in documents for each in items(dig(document, "items"))]
    objects += [document for document in documents if not items(dig(document, "items"))]
    maps: dict[str, object] = {
        text_at(each, "metadata", "name"): dig(each, "data")
        for each in objects
        if dig(each, "kind") == "ConfigMap"
    }
    unused = set(maps)
    programs, variables = [], 0
    for each in objects:
        if dig(each, "kind") not in ("ConfigMap", "Secret", "CustomResourceDefinition"):
            for found in _walk(each, text_at(each, "kind"), ""):
                programs.append(_container(found, maps, unused, machine))
                if (variables := variables + len(programs[-1].values)) > MAX_VARIABLES:
                    raise InputError(
                        "the manifest sets too many variables; give one part at a time."
                    )
    for name in sorted(unused):
        programs.append(Program(f"ConfigMap {name[:60]!a}", image=True, partial=True))
        for key, value in mapping(maps[name]).items():
            _set(programs[-1], str(key), value)
    return programs
