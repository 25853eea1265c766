"""The call that repeats a sweep."""

import ast
import builtins
from contextlib import suppress

from cputune.export.choice import Choice
from cputune.export.format import Format
from cputune.records.header import Header
from cputune.settings.params import Param

_DUEL_OPTIONS = ("objective", "at_least", "budget", "timeout", "gap", "tolerance", "seed")


def _free_names(code: str) -> set[str]:
    """The names that the code reads, and that neither it nor Python defines."""
    with suppress(SyntaxError, ValueError):
        nodes = list(ast.walk(ast.parse(code)))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        bound = {node.id for node in names if isinstance(node.ctx, ast.Store)}
        bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        return {node.id for node in names} - bound - vars(builtins).keys()
    return set()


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
    names = sorted(_free_names(code) - {"ct", "functools"})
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
    header = choice.summary.header
    first = "import functools\n\n" if "functools" in _free_names(header.workload.code) else ""
    return f"{first}import cputune as ct\n\nresult = {sweep_call(header)}\n"


FORMAT = Format(
    _script, "sweep.py", "The call that repeats this sweep.", label="Show as code", of_row=False
)
