"""The library's advice in the shell's terms: `budget=300` becomes `--budget 300`."""

import ast
import re
import shlex
from collections.abc import Collection

_VALUE = r"""True|False|-?[0-9][0-9.e+-]*(?<!\.)|nan|-?inf|'[^']*'|"[^"]*"|\[[^]]*\]|\{[^}]*\}"""
_KEYWORD = re.compile(rf"(?<![^\s(])(\w+)=({_VALUE})?(?=[.,;:)]*(?:\s|$))")


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _typed(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)


def translated(text: str, options: Collection[str]) -> str:
    """`text` with each keyword that is one of `options`, such as "--budget", written as that."""

    def rewritten(match: re.Match[str]) -> str:
        option = flag(match[1])
        if option not in options:
            option = option.removesuffix("s")  # dims= is a --dim for each entry
        if option not in options:
            return match[0]
        if match[2] in (None, "True"):
            return option
        if match[2] == "False":
            return f"no {option}"
        try:
            value = ast.literal_eval(match[2])
        except (SyntaxError, ValueError):
            return f"{option} {match[2]}"
        words = [_typed(value)]
        if isinstance(value, dict):
            words = [f"{name}={_typed(each)}" for name, each in value.items()]
        return " ".join(f"{option} {shlex.quote(word)}" for word in words) or match[0]

    return _KEYWORD.sub(rewritten, text)
