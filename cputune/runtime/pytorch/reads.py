"""What a call reads from outside its module. The exported snippet carries this module."""

import functools
import os
import sys
import sysconfig
import types
from collections.abc import Callable
from typing import Any

# They read variables of their own once in a process, and not again.
SETTLED_LIBRARIES = ("torch", "transformers")


@functools.cache
def _library_of(module: str) -> str:
    """The installed package that has this module, with its version. Empty for the user's code."""
    top = sys.modules.get(module.partition(".")[0])
    if top is None or top.__name__ in ("__main__", "__mp_main__"):
        return ""
    file = getattr(sys.modules.get(module), "__file__", None)
    if file and "-packages" not in file and not file.startswith(sysconfig.get_path("stdlib")):
        return ""
    return f"{top.__name__} {vars(top).get('__version__', '')}"


class _Reads:
    """The user's functions that ran in a call, with their globals, and the variables it read."""

    def __init__(self) -> None:
        self.functions: dict[tuple[types.CodeType, int], dict[str, Any]] = {}
        self.variables: set[str] = set()

    def during(self, call: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
        base, before, lookup = sys._getframe(), sys.gettrace(), type(os.environ).__getitem__

        def note(frame: Any, event: str, argument: Any) -> None:
            is_lookup = frame.f_code is lookup.__code__
            if not is_lookup and _library_of(frame.f_globals.get("__name__") or ""):
                return
            callers, caller = [], frame
            while caller and caller is not base:
                callers.append(caller.f_globals.get("__name__") or "")
                caller = caller.f_back
            if "importlib._bootstrap" in callers or "_frozen_importlib" in callers:
                return  # only the first call imports, and what that leaves is among the globals
            if not is_lookup:
                self.functions[frame.f_code, id(frame.f_globals)] = frame.f_globals
                return
            packages = (name.partition(".")[0] for name in callers)
            reader = next((name for name in packages if name not in sys.stdlib_module_names), "")
            if reader not in SETTLED_LIBRARIES:
                self.variables.add(os.fsdecode(frame.f_locals["key"]))

        sys.settrace(note)
        try:
            return call(*args, **keywords)
        finally:
            sys.settrace(before)
