"""What a file or the environment gives to one program."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cputune.doctor.findings import Finding
from cputune.envfile.parse import MAX_VALUE_CHARS, Assignment
from cputune.export.deploy.deployment import WORKERS_VARIABLE
from cputune.settings.variables import TUNING_VARIABLES

DUPLICATES_OK = "KMP_DUPLICATE_LIB_OK"
EXAMINED = TUNING_VARIABLES | {DUPLICATES_OK, WORKERS_VARIABLE}
SERVER_ARGUMENTS = "GUNICORN_CMD_ARGS"
_REFERENCE = re.compile(r"\$\$|\$(\w+)|\$\{(\w+)(?::?[-=]([^${}]*))?\}|[$`]")

Known = dict[str, str | None]
"""Variables that a value may refer to. None is a value that shows only when the program runs."""


@dataclass(frozen=True, slots=True)
class Workers:
    count: int
    source: str
    """The variable or option that gives it."""
    borrowed: bool = False


@dataclass
class Program:
    """Such as one service of a Compose file, or one command of a script."""

    label: str = ""
    """Tells it from the others in its file."""
    values: Known = field(default_factory=dict)
    """All its variables. Any of them may be a secret."""
    assignments: list[Assignment] = field(default_factory=list)
    """Those to examined variables, in order."""
    findings: list[Finding] = field(default_factory=list)
    """Faults that only its format can have."""
    workers: Workers | None = None
    cpus: float | None = None
    """The file's own limit."""
    mask: tuple[int, ...] = ()
    image: bool = False
    """Whether it runs in a container, whose libraries cannot be seen from here."""
    partial: bool = False
    """Whether it also takes variables from somewhere that cannot be read here."""
    measured: Collection[str] = ()
    exported: Collection[str] = ()
    """In an env file, the variables that have `export` in front."""

    def set(self, name: str, value: str | None, written: str | None = None, line: int = 0) -> None:
        """`written` is the text before other variables were put into it."""
        self.values[name] = value
        if value is None:
            self.forget(name)
        elif name in EXAMINED:
            written = value if written is None else written
            self.assignments.append(Assignment(name, value, written, line, written != value))

    def replace(
        self, name: str, value: str | None, written: str | None = None, line: int = 0
    ) -> None:
        """Where overriding an earlier value is the format's own way, and so no slip."""
        self.forget(name)
        self.set(name, value, written, line)

    def forget(self, name: str) -> None:
        self.assignments = [each for each in self.assignments if each.name != name]

    def unset(self, name: str) -> None:
        self.forget(name)
        self.values.pop(name, None)

    def copy(self) -> "Program":
        return replace(self, values={**self.values}, assignments=[*self.assignments], findings=[])

    def limit(self, cpus: float | None) -> None:
        if cpus:
            self.cpus = min(cpus, self.cpus or cpus)


def expand(text: str, known: Known) -> str | None:
    """With $NAME, ${NAME} and ${NAME:-default} put in; None if it needs more than that."""
    parts, end = list[str](), 0
    for match in _REFERENCE.finditer(text):
        name = match[1] or match[2]
        value = "$" if match[0] == "$$" else known.get(name, match[3])
        if value is None or len(parts) > 100:
            return None
        parts += [text[end : match.start()], value]
        end = match.end()
    return "".join([*parts, text[end:]])[:MAX_VALUE_CHARS]


def number(text: object) -> float | None:
    plain = isinstance(text, str) and re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", text.strip(), re.A)
    return float(str(text)) if plain else None
