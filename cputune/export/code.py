"""The call that repeats a sweep."""

import ast
from contextlib import suppress

from cputune.export.choice import Choice
from cputune.export.format import Format
from cputune.records.header import Header
from cputune.settings.params import Param

_DUEL_OPTIONS = ("objective", "at_least", "budget", "timeout", "gap", "tolerance", "seed")


def _free_names(code: str) -> list[str]:
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse(code))
        return sorted({node.id for node in nodes if isinstance(node, ast.Name)} - {"ct"})
    return []


def _named_params(header: Header) -> list[Param]:
    """A workload may bring its own, as a service does. No named row varies those."""
    rows = [each.configuration for each in header.candidates[1:] if each.origin == "named"]
    return [
        param
        for param in header.params
        if rows and {param.literal(row) for row in rows} >= set(param.literals)
    ]


def sweep_call(header: Header) -> str:
    arguments = [f"{name}={value!r}" for name, value in header.arguments.items()]
    code, call = header.workload.code, f"ct.{header.question}"
    if header.question != "sweep":  # they choose their own rows and baseline
        arguments = [part for part in arguments if part.partition("=")[0] in _DUEL_OPTIONS]
    elif params := _named_params(header):
        listed = ", ".join(f"{p.name!r}: [{', '.join(p.literals)}]" for p in params)
        arguments.insert(0, f"params={{{listed}}}")
    # A result keeps none of the user's code or data, so the call can only name them.
    names = _free_names(code)
    if quality := header.quality:
        arguments.append(
            f"quality=ct.{quality.name}({quality.floor})" if quality.name else "quality=quality"
        )
        names += [] if quality.name else ["quality"]
    if not arguments and not names:
        return f"{call}({code})"
    remark = f"  # supply {', '.join(names)} as in the original sweep" if names else ""
    lines = "".join(f"    {part},\n" for part in arguments)
    return f"{call}(\n    {code},{remark}\n{lines})"


def _script(choice: Choice) -> str:
    return f"import cputune as ct\n\nresult = {sweep_call(choice.summary.header)}\n"


FORMAT = Format(
    _script, "sweep.py", "The call that repeats this sweep.", label="Show as code", of_row=False
)
