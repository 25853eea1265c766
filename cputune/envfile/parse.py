"""Env files as people save them."""

import io
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from cputune.disk import AnyPath, read_bytes
from cputune.errors import InputError
from cputune.settings.syntax import expected
from cputune.settings.variables import is_name

MAX_ENV_BYTES = 4 * 2**20
BOM = "\ufeff"
_OTHER_FORMAT = re.compile(
    r"\.(csv|html|ipynb|jsonl?|md|py|service|toml|ya?ml)$"
    r"|^(requirements|constraints).*\.(txt|in)$|^(docker|make)file$"
)
# Further expansion could double a value on each line, and no setting is near this long.
MAX_VALUE_CHARS = 2**17


@dataclass(frozen=True, slots=True)
class Assignment:
    """One of the variables asked for, as a file sets it."""

    name: str
    value: str
    """With ${NAME} expanded."""
    written: str
    line: int = 0
    borrowed: bool = False
    """Whether `value` holds part of a variable that was not asked for, which may be a secret."""


def check_kind(text: str, path: Path) -> None:
    """Refuse a file of another kind, even if its lines look like assignments."""
    if text.strip() and _OTHER_FORMAT.search(path.name.lower()):
        raise InputError(
            f"{path.name} is not an env file, and is unchanged; choose a name such as cputune.env."
        )


def read_text(path: AnyPath) -> str:
    return decode(read_bytes(path, MAX_ENV_BYTES), path)


def decode(data: bytes, name: object) -> str:
    """The file's text. Encoding it with "surrogateescape" gives the same bytes back."""
    if b"\0" in data:
        raise InputError(f"{name} is UTF-16 or binary, not UTF-8 text; save it as UTF-8.")
    return data.decode("utf-8", "surrogateescape")


def statements(text: str) -> Iterator[Binding]:
    """Each assignment, comment or unreadable line, with its original text."""
    return parse_stream(io.StringIO(text.removeprefix(BOM), newline=""))


def split_blank_lines(statement: Binding) -> tuple[str, str]:
    """The blank lines that python-dotenv counts as the start of a statement, and the rest."""
    text = statement.original.string
    space = text[: len(text) - len(text.lstrip())]
    start = max(space.rfind("\n"), space.rfind("\r")) + 1
    return text[:start], text[start:]


def lines(text: str) -> list[str]:
    """Each line with its ending. Unlike str.splitlines, a form feed does not end one."""
    return io.StringIO(text, newline="").readlines()


def line_of(statement: Binding) -> int:
    return statement.original.line + len(lines(split_blank_lines(statement)[0]))


def opens_quote(statement: Binding) -> bool:
    """Whether it is unreadable for a quote that its own line does not close."""
    first = "".join(lines(split_blank_lines(statement)[1])[:1])
    return statement.error and bool(
        re.match(r"""([^=]*=)?\s*(["'])(\\.|(?!\2)[^\\])*\\?$""", first)
    )


def unclear(statement: Binding, names: Collection[str]) -> tuple[str, str] | None:
    """One of `names` that the statement seems meant to set but does not, and the cause.

    The cause quotes nothing from the file, since such a line may run into a secret.
    """
    body, line = split_blank_lines(statement)[1], line_of(statement)
    if statement.error or (statement.key and not is_name(statement.key)):
        meant = [
            word
            for text in (lines(body) if statement.error else [statement.key or ""])
            if not text.startswith(";")  # a comment, to systemd
            for word in re.findall(r"\w+", text.partition("#")[0], re.ASCII)
        ]
        fault = "opens a quote that it does not close"
        fault = fault if opens_quote(statement) else "is not of the form NAME=value"
    elif statement.key and re.match(r"[^=]*=\s*[^\s\"']", body):
        # A shell reads A=1 B=2 as two assignments, and python-dotenv as one.
        others = re.findall(r"[\s;]([A-Z_][A-Z0-9_]*)=", statement.value or "")
        others = [name for name in others if not name.startswith("MKL_DOMAIN_") or name in names]
        meant = [statement.key, *others] if others else []
        fault = "holds more than one assignment"
    else:
        return None
    return next(((name, f"line {line} {fault}") for name in meant if name in names), None)


def read(text: str, names: Collection[str]) -> tuple[list[Assignment], list[tuple[str, str]]]:
    """Every assignment to one of `names`, in order, and what `unclear` says of the other lines."""
    known = dict(os.environ)
    public = set(names)
    found, faults = [], []
    for statement in statements(text):
        name, written, line = statement.key, statement.value, line_of(statement)
        if fault := unclear(statement, names):
            faults.append(fault)
            public.discard(name or "")
        elif name in names and written is None:
            faults.append((str(name), f"line {line} gives no value"))
        if name is None or written is None:
            continue
        atoms = list(parse_variables(written))
        borrowed = any(
            isinstance(atom, Variable)
            and atom.name not in public
            and (atom.name in known or atom.default is None)
            for atom in atoms
        )
        known[name] = "".join(atom.resolve(known) for atom in atoms)[:MAX_VALUE_CHARS]
        if name in names and not fault:
            found.append(Assignment(name, known[name], written, line, borrowed))
            if borrowed or expected(name, known[name]):
                public.discard(name)
    return found, faults
