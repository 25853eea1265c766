"""Which files hold only assignments and comments, so that a block can be merged into them.

python-dotenv cuts a file into statements. A shell must agree that each is one assignment, except
in a file that shows no sign of being a shell's, where values often go unquoted.
"""

import re
import shutil

from dotenv.parser import Binding

from cputune.envfile import parse as envfile

_QUOTED = r"""'[^']*'|"(?:\\[\s\S]|[^"\\])*"|`[^`\r\n]*`|\\[^\r\n]"""
_EXPANSION = r"\$\((?:[^()\r\n]|\([^()\r\n]*\))*\)|\$\{[^}\r\n]*\}|\$(?![({])"
_SHELL_WORD = rf"""(?:{_QUOTED}|{_EXPANSION}|[^ \t\r\n'"`\\$;&|<>()])*"""
_NAME = r"[A-Za-z_]\w*"
_SHELL_ASSIGNMENT = re.compile(
    rf"(?:export[ \t]+({_NAME})|(?:export[ \t]+)?({_NAME})=(?!=){_SHELL_WORD})(?:[ \t]+#.*)?",
    re.ASCII,
)
_QUOTES_CLOSE = re.compile(rf"""(?:{_QUOTED}|[^'"`\\])*""")
_SEPARATOR = re.compile(r"[\s;&|]+")


def _body(statement: Binding) -> str:
    return statement.original.string.strip(" \t\r\n")


def is_exported(statement: Binding) -> bool:
    return bool(re.match(r"export[ \t]", _body(statement)))


def is_plain(statement: Binding) -> bool:
    """Whether a shell takes it as a comment or as one assignment."""
    body = _body(statement)
    return not body or body.startswith("#") or bool(_SHELL_ASSIGNMENT.fullmatch(body))


def name_of(statement: Binding) -> str | None:
    """The variable that it sets, even if only a shell can read the value."""
    match = _SHELL_ASSIGNMENT.fullmatch(_body(statement))
    return (match[1] or match[2]) if match else statement.key


def _runs_program(value: str) -> bool:
    words = _SEPARATOR.split(value)
    return " " in value and (words[1].startswith("./") or bool(shutil.which(words[1])))


def _fault(statement: Binding, for_shell: bool) -> str | None:
    body, value = _body(statement), statement.value
    if is_plain(statement) or (body.startswith(";") and not for_shell):  # a comment, to systemd
        return None
    if body.endswith("\\"):
        return "continues on the next line"
    if envfile.opens_quote(statement):
        return "opens a quote that it does not close"
    if value is None or not re.match(rf"(export\s+)?{_NAME}([.-]\w+)*\s*=(?!=)", body):
        return "is neither NAME=value nor a comment"
    if not body.partition("=")[2].lstrip().startswith(("'", '"')):
        if re.search(rf"\s{_NAME}=", value):
            return "holds more than one assignment, or a value that needs quotes"
        if not _QUOTES_CLOSE.fullmatch(value):
            return "opens a quote that it does not close"
        if _runs_program(value):
            return "runs a command, or has a value that needs quotes"
    return "is more than one NAME=value to a shell" if for_shell else None


def first_fault(statements: list[Binding]) -> tuple[int, str] | None:
    """The first line that is not an assignment or a comment, and why. It quotes no text."""
    for_shell = any(is_exported(s) or _body(s).startswith("#!/") for s in statements)
    faults = ((statement, _fault(statement, for_shell)) for statement in statements)
    return next(((envfile.line_of(s), fault) for s, fault in faults if fault), None)
