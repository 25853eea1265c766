"""An error as it is shown where there is no traceback."""

from traceback import format_exception_only

from cputune.errors import CputuneError


def error_text(error: BaseException) -> str:
    """The message, then its notes and its cause. They may hold secrets: never store this."""
    if not isinstance(error, CputuneError):
        return "".join(format_exception_only(error)).strip()
    lines = [str(error), *getattr(error, "__notes__", ())]
    if error.__cause__:
        lines.append("".join(format_exception_only(error.__cause__)).strip())
    return "\n".join(lines)
