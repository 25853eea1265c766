"""The libraries that the baseline imports, logged so that a template can import the same ones.

A fork of the template must behave as a new interpreter would. So the user's own modules are left
to each worker, and the template stops where the user's code has changed what an import would see.
"""

import importlib
import json
import os
import sys
import time
import traceback
import zlib
from collections.abc import Iterator
from contextlib import suppress

import cputune

END = "end\n"
POLL_S = 0.01
_STANDARD, _OWN = (os.path.dirname(module.__file__ or "") + os.sep for module in (os, cputune))


def _is_library(file: object) -> bool:
    return isinstance(file, str) and ("-packages" in file or file.startswith((_STANDARD, _OWN)))


class ImportContext:
    """What an import can see, apart from the variables that the process was launched with."""

    def __init__(self) -> None:
        self._launched = set(os.environ.items())

    def checksum(self) -> int:
        changed = sorted(self._launched.symmetric_difference(os.environ.items()))
        return zlib.crc32(ascii((changed, sys.path, os.getcwd())).encode())


class ImportLog:
    """An import hook that finds no module itself. It logs the imports that no library made."""

    def __init__(self, path: str) -> None:
        self._path, self._context, self._process = path, ImportContext(), os.getpid()
        self._sought: tuple[str, int] | None = None
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object) -> None:
        self._log_sought()
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
        if not any(
            code.co_name == "<module>" and _is_library(code.co_filename) for code in callers
        ):
            self._sought = name, self._context.checksum()

    def _log_sought(self) -> None:
        """A program may look for a module without importing it, which only shows afterwards."""
        sought, self._sought = self._sought, None
        module = sys.modules.get(sought[0]) if sought else None
        if _is_library(getattr(module, "__dict__", {}).get("__file__")):
            self._write(json.dumps(sought) + "\n")

    def _write(self, line: str) -> None:
        if os.getpid() == self._process:  # The workload's own forks inherit the hook.
            with open(self._path, "a") as file:
                file.write(line)

    def close(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        self._log_sought()
        self._write(END)


def _lines(path: str) -> Iterator[str]:
    """The lines of a log, which may still be growing."""
    with open(path) as file:
        line = ""
        while (line := line + file.readline()) != END:
            if line.endswith("\n"):
                yield line
                line = ""
            else:
                time.sleep(POLL_S)


def import_logged(path: str) -> None:
    context = ImportContext()
    for name, checksum in map(json.loads, _lines(path)):
        if name not in sys.modules:
            if checksum != context.checksum():
                return
            with suppress(Exception):  # A worker that needs the module meets the same error.
                importlib.import_module(name)
