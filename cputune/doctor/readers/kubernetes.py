"""The containers of Kubernetes manifests. A Secret is never looked into."""

import re
from collections.abc import Iterator, Sequence

from cputune.doctor.findings import Finding
from cputune.doctor.program import EXAMINED, Program, expand, number
from cputune.doctor.readers import command
from cputune.doctor.readers.tree import Scalar, dig, items, mapping, text_at, texts

# Where a Pod, a Deployment or the like, and a CronJob keep their pod.
_PODS = ((), ("spec", "template"), ("spec", "jobTemplate", "spec", "template"))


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


def _container(container: object, maps: dict[str, object], unused: set[str]) -> Program:
    program = Program(f"container {text_at(container, 'name')[:60]!a}", image=True)
    for source in items(dig(container, "envFrom")):
        unused.discard(name := text_at(source, "configMapRef", "name"))
        program.partial |= name not in maps
        for key, value in mapping(maps.get(name)).items():
            _set(program, f"{text_at(source, 'prefix')}{key}", value)
    for entry in items(dig(container, "env")):
        value = dig(entry, "value")
        if reference := dig(entry, "valueFrom", "configMapKeyRef"):
            unused.discard(name := text_at(reference, "name"))
            value = dig(maps.get(name), text_at(reference, "key"))
        _set(program, text_at(entry, "name"), value)
        if reference and text_at(reference, "key") != text_at(entry, "name") and value:
            program.replace(text_at(entry, "name"), text_at(value), "(a key of a ConfigMap)")
    limit = text_at(container, "resources", "limits", "cpu")
    if cpus := number(limit.removesuffix("m")):
        program.limit(cpus / 1000 if limit.endswith("m") else cpus)
    words = [*texts(dig(container, "command")), *texts(dig(container, "args"))]
    command.apply(program, [_as_shell(word) for word in words])
    return program


def _pods(objects: Sequence[object]) -> Iterator[object]:
    return (dig(each, *keys, "spec") for each in objects for keys in _PODS)


def containers(documents: Sequence[object]) -> list[Program]:
    objects = [each for document in documents for each in items(dig(document, "items"))]
    objects += documents
    maps: dict[str, object] = {
        text_at(each, "metadata", "name"): dig(each, "data")
        for each in objects
        if dig(each, "kind") == "ConfigMap"
    }
    unused = set(maps)
    programs = [
        _container(container, maps, unused)
        for pod in _pods(objects)
        for key in ("initContainers", "containers")
        for container in items(dig(pod, key))
    ]
    for name in sorted(unused):
        programs.append(Program(f"ConfigMap {name[:60]!a}", image=True, partial=True))
        for key, value in mapping(maps[name]).items():
            _set(programs[-1], str(key), value)
    return programs
