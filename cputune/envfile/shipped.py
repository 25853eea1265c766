"""An env file as `check` reads it: its tuning, the application's own variables, and its purpose."""

import re
from dataclasses import dataclass

from cputune.envfile import parse
from cputune.envfile.merge import TUNED_FOR, own_statements
from cputune.errors import InputError
from cputune.settings.performance import is_performance

_TUNED_FOR = re.compile(
    r"objective:(?P<objective>\w+),processes:(?P<processes>[1-9]\d{0,3})(?P<pinned>,pinned)?"
    r"(,variables:(?P<variables>[\w+]+))?"
)
# Up to version 0.2.0, env files and snippets gave these only in their comments.
_OLD_OBJECTIVE = re.compile(rb"(?m)^#.*\(objective:[\s#]*(latency|p99|throughput|cpu)\)")
_OLD_PROCESSES = re.compile(rb"(?m)^#: Assumes (\d{1,4}) processes side by side(, on CPUs)?")


@dataclass(frozen=True, slots=True)
class TunedFor:
    """What `check` needs to repeat the measurement behind a file."""

    objective: str | None = None
    processes: int = 1
    pinned: bool = False
    variables: tuple[str, ...] = ()
    """The names of swept variables that cputune would otherwise take for the application's."""

    def __str__(self) -> str:
        pinned = ",pinned" if self.pinned else ""
        variables = f",variables:{'+'.join(self.variables)}" if self.variables else ""
        return f"objective:{self.objective},processes:{self.processes}{pinned}{variables}"

    @classmethod
    def parse(cls, value: str, path: object) -> "TunedFor":
        if not (found := _TUNED_FOR.fullmatch(value)):
            raise InputError(f"{path} cannot be checked: {TUNED_FOR} was edited; export it again.")
        names = tuple(found["variables"].split("+")) if found["variables"] else ()
        return cls(found["objective"], int(found["processes"]), bool(found["pinned"]), names)

    @classmethod
    def in_comments(cls, data: bytes) -> "TunedFor":
        objective = found[1].decode() if (found := _OLD_OBJECTIVE.search(data)) else None
        layout = _OLD_PROCESSES.search(data)
        return cls(objective, int(layout[1]), bool(layout[2])) if layout else cls(objective)


def read_shipped(data: bytes, path: object) -> tuple[dict[str, str], set[str], TunedFor]:
    """Its variables, which may hold secrets; the names of those that are tuning; its purpose."""
    text = parse.decode(data, path)
    statements = list(parse.statements(text))
    names = {statement.key for statement in statements if statement.key}
    causes = [
        f"line {parse.line_of(s)} is not of the form NAME=value" for s in statements if s.error
    ]
    found, faults = parse.read(text, names)
    for cause in [*causes, *(cause for _, cause in faults)]:
        raise InputError(f"{path} cannot be checked: {cause}; give an env file or a .py snippet.")
    variables = {setting.name: setting.value for setting in found}
    stated = variables.pop(TUNED_FOR, None)
    tuned_for = TunedFor.parse(stated, path) if stated else TunedFor.in_comments(data)
    block = own_statements(statements)
    tuning = {name for name, value in variables.items() if is_performance(name, value)}
    tuning |= {*tuned_for.variables, *(str(statements[at].key) for at in block)} & variables.keys()
    # A hand-written file with no variable that cputune knows can only mean all of them.
    return variables, tuning if tuning or block or stated else set(variables), tuned_for
