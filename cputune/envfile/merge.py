"""Putting cputune's block into an env file that holds other things, such as secrets."""

import re
from collections.abc import Collection, Iterable

from dotenv.parser import Binding

from cputune.envfile import parse as envfile
from cputune.errors import InputError
from cputune.settings.variables import BINDING_VARIABLES, OVERRIDDEN_BY

BEGIN = "# >>> cputune: the next export replaces this block"
COMMENT = "#: "
SUPERSEDED = "# superseded by cputune: "
_END = "# <<< cputune:"
_EXPORT = "export "


def end_line(names: Iterable[str]) -> str:
    """It lists the block's variables, so that a line which the user adds inside is told apart."""
    return " ".join([_END, *names])


def _rivals(names: Collection[str]) -> set[str]:
    """`names`, and the variables that would override them."""
    rivals = {*names, *(stronger for name in names for stronger in OVERRIDDEN_BY.get(name, {}))}
    return rivals | BINDING_VARIABLES if BINDING_VARIABLES & set(names) else rivals


def _exported(assignment: str) -> str:
    """After `export`, bash would expand the braces of a value that is not quoted."""
    name, _, value = assignment.partition("=")
    return f"{_EXPORT}{name}='{value}'" if "{" in value else _EXPORT + assignment


def _spellings(assignment: str) -> tuple[str, str]:
    return assignment, _exported(assignment)


def own_statements(statements: list[Binding]) -> set[int]:
    """Positions of the statements that an earlier export wrote."""
    own: set[int] = set()
    inside: dict[str | None, int] | None = None
    for position, statement in enumerate(statements):
        text = statement.original.string.strip()
        if text == BEGIN:
            own.add(position)
            inside = {}
        elif inside is None:
            continue
        elif text.startswith(_END):
            names = text.removeprefix(_END).split()
            own |= {position, *(inside[name] for name in names if name in inside)}
            inside = None
        elif text.startswith(COMMENT) and position - 1 in own:
            own.add(position)
        elif text in _spellings(f"{statement.key}={statement.value}"):
            inside.setdefault(statement.key, position)
    return own


def has_settings(text: str) -> bool:
    """Whether an earlier export set any variable in this file."""
    statements = list(envfile.statements(text))
    return any(statements[position].key for position in own_statements(statements))


def _check(statement: Binding, rivals: set[str]) -> None:
    """Refuse where readers would disagree on what the merged file sets."""
    if fault := envfile.unclear(statement, rivals):
        cause = f"{fault[1]}, and names {fault[0]}"
    elif BEGIN in map(str.strip, envfile.lines(statement.original.string.strip())[1:]):
        cause = f"line {envfile.line_of(statement)} opens a quote that runs into cputune's block"
    else:
        return
    raise InputError(f"the env file is unchanged: {cause}; mend that line and export again.")


def _in_style(block: str, statements: list[Binding]) -> str:
    """A file that exports every variable is read with `source`, which drops the others."""
    assignments = [s.original.string.split()[0] for s in statements if s.key]
    if set(assignments) == {_EXPORT.strip()}:
        return re.sub(r"^\w.*", lambda line: _exported(line[0]), block, flags=re.MULTILINE)
    return block


def merge(existing: str, block: str, names: Collection[str]) -> str:
    """`existing` with `block` in place of any earlier one, and rival lines commented out.

    The block goes no later than the first rival, since later lines may refer to its value,
    and before any unclosed quote, which would swallow it.
    """
    statements = list(envfile.statements(existing))
    own, rivals = own_statements(statements), _rivals(names)
    parts: list[str] = []
    place = None
    for position, statement in enumerate(statements):
        _check(statement, rivals)
        blank, body = envfile.split_blank_lines(statement)
        parts.append(blank)
        replaced = position in own or statement.key in rivals
        if place is None and (replaced or envfile.opens_quote(statement)):
            place = len(parts)
        if position not in own:
            parts += [SUPERSEDED * replaced + line for line in envfile.lines(body)]
    before, after = "".join(parts[:place]), "" if place is None else "".join(parts[place:])
    separator = "\n" if before and not before.endswith("\n") else ""
    bom = envfile.BOM * existing.startswith(envfile.BOM)
    return bom + before + separator + _in_style(block, statements) + after
