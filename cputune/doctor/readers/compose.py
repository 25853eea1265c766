"""The services of a Compose file."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from cputune.doctor.program import Known, Program, expand, number
from cputune.doctor.readers import command, env, images
from cputune.doctor.readers.tree import Scalar, dig, items, mapping, text_at, texts


def _variables(program: Program, listed: object, known: Known) -> None:
    for name, value in mapping(listed).items():
        if isinstance(value, Scalar):
            program.replace(str(name), expand(value, known), str(value), value.line)
        else:
            program.replace(str(name), None)
    for entry in texts(listed):
        name, equals, written = entry.partition("=")
        program.replace(name, expand(written, known) if equals else None, written, entry.line)


def services(document: object, path: Path) -> Iterator[Program]:
    known = env.beside(path, ".env").values
    env_file = cache(partial(env.beside, path))
    if dig(document, "include"):
        yield Program("the Compose file", unread=["the files that it includes"])
    for name, service in mapping(dig(document, "services")).items():
        program = Program(f"service {str(name)[:60]!a}", image=True)
        program.may_compute = images.may_compute(text_at(service, "image"))
        if dig(service, "extends"):
            program.lacks("the service that it extends")
        if dig(service, "build"):
            program.unread.append("the Dockerfile that it is built from")
        files = dig(service, "env_file")
        for entry in items(files) or filter(None, [files]):
            env.include(program, env_file(text_at(entry) or text_at(entry, "path")))
        _variables(program, dig(service, "environment"), known)
        for keys in (["cpus"], ["deploy", "resources", "limits", "cpus"]):
            program.limit_to(expand(text_at(service, *keys), known))
        if quota := number(dig(service, "cpu_quota")):
            program.limit(quota / (number(dig(service, "cpu_period")) or 100_000), quota=True)
        program.mask = command.cpu_list(expand(text_at(service, "cpuset"), known))
        words: list[str] = []
        for key in ("entrypoint", "command"):
            words += texts(dig(service, key)) or command.split(text_at(service, key))
        command.apply(program, [word.replace("$$", "$") for word in words], known | program.values)
        yield program
