"""What a file or the environment gives to one program."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cputune.doctor.findings import Finding
from cputune.envfile.parse import Assignment
from cputune.export.deploy.deployment import WORKERS_VARIABLE
from cputune.settings.variables import TUNING_VARIABLES

DUPLICATES_OK = "KMP_DUPLICATE_LIB_OK"
# Each server takes its count from its own variable before it looks at WEB_CONCURRENCY.
OWN_WORKER_VARIABLES = {"uvicorn": "UVICORN_WORKERS", "granian": "GRANIAN_WORKERS"}
EXAMINED = TUNING_VARIABLES | {DUPLICATES_OK, WORKERS_VARIABLE, *OWN_WORKER_VARIABLES.values()}
SERVER_ARGUMENTS = "GUNICORN_CMD_ARGS"
NPROC = "$(nproc)"
"""Among the known variables of a script, the count of CPUs that it sees."""
# No setting that is made from other variables is near this long, and references can double a value.
MAX_EXPANDED_CHARS = 4096
_REFERENCE = re.compile(
    r"\$\$|(\$\(nproc\)|`nproc`)|\$(\w+)|\$\{(\w+)(?:(:?)([-=+?])((?:[^{}]|\{[^{}]*\})*))?\}|[$`]"
)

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
    server: str = ""
    """The web server or other launcher that its command starts, if that is known."""
    seeks_settings: bool = False
    """Whether that is gunicorn with no file named, which then looks for gunicorn.conf.py."""
    has_tasks: bool = False
    """Whether Slurm has a number of tasks for it, for each of which MPI starts one process."""
    command: str = ""
    """The name of the program that it runs, without its arguments."""
    cpus: float | None = None
    """The file's own limit. Infinity is a limit that cannot be read."""
    has_quota: bool = False
    """Whether that limit is on time, so that the program still sees every CPU."""
    may_compute: bool = True
    """False for what is known to run no numerical library, such as a database."""
    mask: tuple[int, ...] = ()
    image: bool = False
    """Whether it runs in a container, whose libraries cannot be seen from here."""
    partial: bool = False
    """Whether it also takes variables from somewhere that cannot be read here."""
    unread: list[str] = field(default_factory=list)
    """What bears on it and could not be read, each as a noun phrase."""
    is_judged: bool = True
    """False for a command of which nothing is known but what is in `unread`."""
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
        values, assignments, unread = {**self.values}, [*self.assignments], [*self.unread]
        return replace(self, values=values, assignments=assignments, unread=unread, findings=[])

    def lacks(self, source: str) -> None:
        """Note a source of variables that cannot be read here."""
        self.partial = True
        self.unread.append(source)

    def limit(self, cpus: float | None, *, quota: bool = False) -> None:
        if cpus:
            self.cpus, self.has_quota = min(cpus, self.cpus or cpus), self.has_quota or quota

    def limit_to(self, text: str | None, per_cpu: float = 1, *, quota: bool = True) -> None:
        """Take a limit as it is written. None is one that shows only at run time."""
        if (amount := number(text)) is None and text != "":
            self.unread.append("its CPU limit")
            amount = math.inf
        self.limit(amount and amount / per_cpu, quota=quota)


def _referred(match: re.Match[str], known: Known) -> str | None:
    nproc, plain, braced, colon, operator, word = match.groups()
    value = "$" if match[0] == "$$" else known.get(NPROC if nproc else plain or braced)
    is_set = bool(value) if colon else value is not None
    if operator == "+":
        return expand(word, known) if is_set else ""
    return expand(word, known) if operator in ("-", "=") and not is_set else value


def expand(text: str, known: Known) -> str | None:
    """With $NAME, ${NAME}, ${NAME:-default} and the like put in; None if it needs more."""
    expanded, end = "", 0
    for match in _REFERENCE.finditer(text):
        if (value := _referred(match, known)) is None or len(expanded + value) > MAX_EXPANDED_CHARS:
            return None
        expanded += text[end : match.start()] + value
        end = match.end()
    return expanded + text[end:]


def number(text: object) -> float | None:
    plain = isinstance(text, str) and re.fullmatch(r"\d{1,9}(\.\d*)?|\.\d+", text.strip(), re.A)
    return float(str(text)) if plain else None
