"""An exception, split into what cputune knows itself and what may hold a secret."""

import os

from cputune.errors import CputuneError, UnsupportedError, WrongOutputError
from cputune.records.replies import Fault

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
MAX_DETAIL_CHARACTERS = 20_000


def fault_of(error: BaseException, *, of_extension: bool = False) -> Fault:
    """Another package's workload words its own UnsupportedError, as cputune's do."""
    import sysconfig
    import traceback

    from cputune.workloads.data.cell_source import show_in_tracebacks

    cells = show_in_tracebacks()
    shown = traceback.TracebackException.from_exception(error)
    raised_here = shown.stack[-1].filename.startswith(PACKAGE)
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(PACKAGE)]
    own_words = raised_here or (of_extension and isinstance(error, UnsupportedError))
    if isinstance(error, CputuneError) and own_words:
        cause = traceback.format_exception(error.__cause__) if error.__cause__ else []
        detail = "\n".join(["".join(cause), *getattr(error, "__notes__", ())]).strip()
        if isinstance(error, WrongOutputError):
            return Fault("wrong-output", str(error), _shown(detail, cells))
        status = isinstance(error, UnsupportedError)
        return Fault("unsupported" if status else "failed", str(error), _shown(detail, cells))
    detail = _shown("".join(shown.format()).strip(), cells)
    if isinstance(error, SystemExit):
        code = error.code if isinstance(error.code, int) else int(error.code is not None)
        return Fault("failed", f"the workload exited early with status {code}", detail)
    libraries = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    libraries += ("<frozen",)
    own = [frame for frame in shown.stack if not frame.filename.startswith(libraries)]
    reason = type(error).__name__
    places = [(frame.filename, frame.lineno) for frame in own or shown.stack]
    if isinstance(error, SyntaxError) and error.filename:
        places.append((error.filename, error.lineno))
    for file, line in places[-1:]:
        reason += f" in {os.path.basename(cells.get(file, file))}, line {line}"
    return Fault("failed", reason, detail)


def _shown(text: str, cells: dict[str, str]) -> str:
    """The end of a traceback, with each cell's title in place of its made-up file."""
    for file, title in cells.items():
        text = text.replace(f'File "{file}"', title)
    return text[-MAX_DETAIL_CHARACTERS:]
