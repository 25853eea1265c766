"""The source of a notebook's functions, which a worker's traceback cannot read from any file."""

import linecache
import sys
from types import CodeType

Excerpt = tuple[str, dict[int, str]]
"""What to call a cell, and some of its lines by number."""

_received: dict[str, Excerpt] = {}


def _title(file: str) -> str:
    """Such as "Cell In[3]", which is how IPython's own tracebacks name it."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    name_of = getattr(getattr(shell, "compile", None), "format_code_name", None)
    return " ".join((name_of and name_of(file)) or [file])


def excerpt(code: CodeType) -> Excerpt | None:
    """Only the code's own lines, since the rest of its cell may hold a secret."""
    match linecache.cache.get(code.co_filename):
        case (_, None, lines, _):  # a source with no time of modification is not from a file
            spans = [(first, last) for first, last, *_ in code.co_positions() if first and last]
            numbers = {n for first, last in spans for n in range(first, min(last, len(lines)) + 1)}
            return _title(code.co_filename), {n: lines[n - 1] for n in sorted(numbers)}
    return None


def receive(code: CodeType, sent: Excerpt) -> None:
    title, lines = sent
    _received.setdefault(code.co_filename, (title, {}))[1].update(lines)


def show_in_tracebacks() -> dict[str, str]:
    """Give `traceback` the lines that were received. It returns each cell's title by file."""
    for file, (_, known) in _received.items():
        lines = [known.get(number, "\n") for number in range(1, max(known, default=0) + 1)]
        if not linecache.getlines(file):
            linecache.cache[file] = (0, None, lines, file)
    return {file: title for file, (title, _) in _received.items()}
