"""Putting cputune's block into an env file that holds other things, such as secrets."""

import re
from collections.abc import Collection, Iterable

from dotenv.parser import Binding

from cputune.envfile import grammar
from cputune.envfile import parse as envfile
from cputune.errors import InputError
from cputune.settings.runtimes import Variables
from cputune.settings.syntax import expected
from cputune.settings.variables import BINDING_VARIABLES, agreeing, is_portable

BEGIN = "# >>> cputune: the next export replaces this block"
COMMENT = "#: "
SUPERSEDED = "# superseded by cputune: "
TUNED_FOR = "CPUTUNE_TUNED_FOR"
"""A variable and not a comment, since many tools that handle env files drop the comments."""
_END = "# <<< cputune:"
_EXPORT = "export "


def end_line(names: Iterable[str]) -> str:
    """It lists the block's variables, so that a line which the user adds inside is told apart."""
    return " ".join([_END, *names])


def _rivals(variables: Variables) -> set[str]:
    """The names of `variables`, of those that would override them, and of an earlier TUNED_FOR."""
    rivals = {TUNED_FOR, *variables, *agreeing(variables)}
    return rivals | BINDING_VARIABLES if BINDING_VARIABLES & rivals else rivals


def is_writable(value: str) -> bool:
    """Whether bash, Compose, systemd and python-dotenv read it alike between single quotes."""
    return value.isprintable() and not re.search(r"'|\\|\$\{", value)


def assignment(name: str, value: str) -> str:
    """It has quotes only if it needs them, since Docker's --env-file keeps them in the value."""
    return f"{name}={value}" if is_portable(value) or not value else f"{name}='{value}'"


def _exported(line: str) -> str:
    """After `export`, bash would expand the braces of a value that is not quoted."""
    name, _, value = line.partition("=")
    return f"{_EXPORT}{name}='{value}'" if "{" in value and is_portable(value) else _EXPORT + line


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
        elif text in (
            line := assignment(str(statement.key), statement.value or ""),
            _exported(line),
        ):
            inside.setdefault(statement.key, position)
    return own


def _refusal(line: int, cause: str, source: object) -> InputError:
    return InputError(
        f"{source} is unchanged: line {line} {cause}. cputune merges only into files of "
        "assignments and comments; mend that line, or export to a file of its own, such as "
        "cputune.env, and load that (in a script: set -a; . ./cputune.env; set +a)."
    )


def _restored(statement: Binding) -> str:
    """Its text as it was before an export superseded it."""
    blank, body = envfile.split_blank_lines(statement)
    return blank + re.sub(f"^{SUPERSEDED}?", "", body)  # editors strip a trailing space


def mergeable_statements(existing: str, source: object) -> list[Binding]:
    """The statements with superseded ones restored. Raises if no block can go among them."""
    statements = list(envfile.statements("".join(map(_restored, envfile.statements(existing)))))
    for statement in statements:
        if BEGIN in map(str.strip, envfile.lines(statement.original.string.strip())[1:]):
            cause = "opens a quote that runs into cputune's block"
            raise _refusal(envfile.line_of(statement), cause, source)
    if fault := grammar.first_fault(statements):
        line, cause = fault
        if envfile.lines(existing)[line - 1].startswith(SUPERSEDED):
            cause = f"was superseded by an earlier export, and {cause}"
        raise _refusal(line, cause, source)
    return statements


def _loss(statement: Binding, rivals: Collection[str], removed: Collection[str]) -> str | None:
    """What superseding `rivals` would do to the rest of this statement, if anything."""
    name, value = grammar.name_of(statement), statement.value or ""
    if name is None:
        return None
    if not grammar.is_plain(statement) and not name.startswith(";"):
        if name in rivals and (expected(name, value) or re.search(r"[;&|]", value)):
            return f"holds more than a value for {name}"
        if fault := envfile.unclear(statement, rivals):
            return f"may also set {fault[0]}"
    for used in re.findall(r"\$\{?(\w+)", statement.value or statement.original.string):
        if used in removed and name not in rivals:
            return f"takes its value from {used}, which this export would unset"
    return None


def _in_style(block: str, statements: list[Binding]) -> str:
    """A file with `export` is read by `source`, which hands a program only what is exported."""
    if any(map(grammar.is_exported, statements)):
        return re.sub(r"^\w.*", lambda line: _exported(line[0]), block, flags=re.MULTILINE)
    return block


def merge(existing: str, block: str, variables: Variables, source: object = "the file") -> str:
    """`existing` with `block` in place of any earlier one, and only its rivals commented out.

    The block goes no later than the first rival, since later lines may refer to its value,
    and before any line that a shell might take for a command.
    """
    statements = mergeable_statements(existing, source)
    own, rivals = own_statements(statements), _rivals(variables)
    removed = (rivals - variables.keys()).intersection(map(grammar.name_of, statements))
    parts: list[str] = []
    place = None
    for position, statement in enumerate(statements):
        if loss := _loss(statement, rivals, removed):
            raise _refusal(envfile.line_of(statement), loss, source)
        blank, body = envfile.split_blank_lines(statement)
        parts.append(blank)
        replaced = position in own or grammar.name_of(statement) in rivals
        if place is None and (replaced or not grammar.is_plain(statement)):
            place = len(parts)
        if not replaced:
            parts.append(body)
        elif position not in own:
            parts += [SUPERSEDED + line for line in envfile.lines(body)]
    before, after = "".join(parts[:place]), "" if place is None else "".join(parts[place:])
    separator = "\n" if before and not before.endswith("\n") else ""
    bom = envfile.BOM if existing.startswith(envfile.BOM) else ""
    return bom + before + separator + _in_style(block, statements) + after
