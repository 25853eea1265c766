"""Everything that an env file sets, for running a program under it as it is."""

from cputune.envfile import parse
from cputune.envfile.merge import own_statements
from cputune.errors import InputError


def shipped_variables(data: bytes, path: object) -> tuple[dict[str, str], set[str]]:
    """Its variables, which may hold secrets, and the names of those in cputune's block."""
    text = parse.decode(data, path)
    statements = list(parse.statements(text))
    names = {statement.key for statement in statements if statement.key}
    causes = [
        f"line {parse.line_of(s)} is not of the form NAME=value" for s in statements if s.error
    ]
    found, faults = parse.read(text, names)
    for cause in [*causes, *(cause for _, cause in faults)]:
        raise InputError(f"{path} cannot be checked: {cause}; give an env file or a .py snippet.")
    tuned = {str(statements[position].key) for position in own_statements(statements)}
    return {setting.name: setting.value for setting in found}, tuned & names
