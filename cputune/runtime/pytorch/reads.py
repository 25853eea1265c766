"""Which code a module's call runs, and what that code reads from outside the module."""

import dis
import functools
import hashlib
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from .unchanged import Bindings

# These keep caches and registries that change while a program runs, and that no output depends on.
# So their versions stand for their code, and only their functions and plain settings are watched.
FRAMEWORKS = ("torch", "transformers", "numpy")
# With these a function can read a name that does not appear in its code.
_COMPUTED_MEMBERS = {
    "getattr",
    "vars",
    "__dict__",
    "__getattribute__",
    "attrgetter",
    "getattr_static",
}
_COMPUTED_GLOBALS = {"globals", "eval", "exec"}
# The native modules behind files, sockets, clocks and random numbers.
_OUTSIDE = {"io", "_io", "posix", "_socket", "_sqlite3", "time", "random", "_random"}
_HARMLESS = {"fspath", "getpid", "sleep", "write", "flush"}
_CLOCKS = {"datetime.now", "datetime.utcnow", "datetime.today", "date.today"}
_VARIABLE_LOOKUP = type(os.environ).__getitem__.__code__
_RUNTIME = __name__.removesuffix("pytorch.reads")

PLAIN = (type(None), bool, int, float, complex, str, bytes)


def is_standard(module: str | None) -> bool:
    """Whether a module is in Python's standard library, or in this runtime."""
    name = module or "builtins"
    return name.partition(".")[0] in sys.stdlib_module_names or name.startswith(_RUNTIME)


@functools.cache
def is_framework(module: str | None) -> bool:
    package = (module or "").partition(".")[0]
    if package == "kernels":  # transformers calls this package. A user's module may have its name.
        return "-packages" in str(getattr(sys.modules.get(package), "__file__", ""))
    return package in FRAMEWORKS


def is_followed(module: str | None) -> bool:
    """Whether a module's code and data are taken in whole, as the user's and most packages' are."""
    return not (is_standard(module) or is_framework(module))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def names_in(code: CodeType) -> set[str]:
    """Every name that the code may look up, with those in strings, as for getattr."""
    found = ((each.co_name, *each.co_names, *each.co_consts) for each in _nested(code))
    return {name for names in found for name in names if isinstance(name, str)}


@functools.lru_cache(maxsize=4096)
def code_digest(code: CodeType) -> str:
    """The same for a function in a notebook and in a file, though their bytecode differs."""
    described = []
    for each in _nested(code):
        steps = [
            s
            for s in dis.get_instructions(each)
            if s.opname not in ("PUSH_NULL", "EXTENDED_ARG", "NOP")
        ]
        for step in steps:
            value = step.argval
            if step.opcode in dis.hasjrel:
                value = sum(other.offset < value for other in steps)
            elif isinstance(value, CodeType | frozenset):
                value = sorted(map(repr, value)) if isinstance(value, frozenset) else value.co_name
            elif step.opname == "KW_NAMES":
                value = each.co_consts[step.arg or 0]
            described.append((step.opname.replace("LOAD_METHOD", "LOAD_ATTR"), value))
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _reads_outside(called: Any) -> bool:
    """Whether a native function gives something that can change."""
    owner = getattr(called, "__module__", None) or type(called.__self__).__module__
    is_outside = owner in _OUTSIDE or called.__qualname__ in _CLOCKS
    return is_outside and called.__name__ not in _HARMLESS


def _nearest_caller(frame: Any) -> str:
    """The module on whose behalf a frame runs. Logging and imports act on their own."""
    while frame:
        name = frame.f_globals.get("__name__", "")
        if not is_standard(name) or name.startswith((_RUNTIME, "logging", "warnings", "importlib")):
            return str(name)
        frame = frame.f_back
    return ""


class Reads:
    """What calls were seen to run and read."""

    def __init__(self) -> None:
        self.functions: dict[tuple[CodeType, int], dict[str, Any]] = {}
        """The followed code that ran, with its globals."""
        self.variables: set[str] = set()
        self.problem = ""
        self._in_frameworks: dict[tuple[CodeType, int], dict[str, Any]] = {}

    def _note(self, frame: Any, event: str, called: Any) -> None:
        module = frame.f_globals.get("__name__")
        if event == "c_call":
            if _reads_outside(called) and is_followed(_nearest_caller(frame)):
                self.problem = "it reads a file, the clock or random numbers"
        elif event != "call":
            return
        elif not is_standard(module):
            found = self._in_frameworks if is_framework(module) else self.functions
            found[frame.f_code, id(frame.f_globals)] = frame.f_globals
        elif frame.f_code is _VARIABLE_LOOKUP and is_followed(_nearest_caller(frame)):
            self.variables.add(os.fsdecode(frame.f_locals["key"]))

    def during(self, call: Callable[[], Any]) -> Any:
        before = sys.getprofile()
        sys.setprofile(self._note)
        try:
            return call()
        finally:
            sys.setprofile(before if callable(before) else None)
            if hasattr(before, "enable"):  # cProfile was running.
                before.enable()  # type: ignore[union-attr]

    @functools.cached_property
    def names(self) -> set[str]:
        """The names that the followed code may look up."""
        return {"forward"}.union(*(names_in(code) for code, _ in self.functions))

    @functools.cached_property
    def framework_names(self) -> set[str]:
        return set().union(*(names_in(code) for code, _ in self._in_frameworks))

    @property
    def computes_members(self) -> bool:
        return not self.names.isdisjoint(_COMPUTED_MEMBERS)

    @functools.cached_property
    def computes_globals(self) -> bool:
        steps = (step for code, _ in self.functions for step in dis.get_instructions(code))
        return any(s.opname == "LOAD_GLOBAL" and s.argval in _COMPUTED_GLOBALS for s in steps)

    def framework_settings(self, kinds: Iterable[type]) -> "FrameworkSettings":
        """What the code that ran has named in the frameworks, and in these classes' bases."""
        found = FrameworkSettings()
        for (code, _), namespace in (self.functions | self._in_frameworks).items():
            names = {name for each in _nested(code) for name in each.co_names}
            found.add(namespace, names, is_watched=is_framework(namespace.get("__name__")))
        for kind in kinds:
            found.add_methods(kind, self.names | self.framework_names)
        return found


class FrameworkSettings:
    """The functions, plain values and registered callables of a framework, as they were."""

    def __init__(self) -> None:
        self._items, self._methods = Bindings(dict.get), Bindings(getattr)
        self._seen: set[tuple[int, str]] = set()

    def _hold(self, namespace: dict[str, Any], name: str) -> None:
        if (id(namespace), name) not in self._seen:
            self._seen.add((id(namespace), name))
            self._items.add(namespace, name)

    def add(self, namespace: dict[str, Any], names: set[str], *, is_watched: bool) -> None:
        for name in names & namespace.keys():
            value = namespace[name]
            if isinstance(value, ModuleType):
                if is_framework(value.__name__):
                    self.add(vars(value), names - {name}, is_watched=True)
            elif is_watched and (isinstance(value, PLAIN) or callable(value)):
                self._hold(namespace, name)
            elif isinstance(value, Mapping) and (
                is_watched or is_framework(type(value).__module__)
            ):
                self._add_registry(value)

    def _add_registry(self, registry: Mapping[Any, Any]) -> None:
        """Its callables may be replaced or hidden. A new entry for another model is harmless."""
        owners = (registry, *type(registry).__mro__)
        parts = (part for owner in owners for part in getattr(owner, "__dict__", {}).values())
        tables = [table for table in (registry, *parts) if isinstance(table, dict)]
        names = {name for table in tables for name, value in table.items() if callable(value)}
        for table, name in itertools.product(tables, names):
            self._hold(table, name)

    def add_methods(self, kind: type, names: set[str]) -> None:
        for name in names.intersection(dir(kind)):
            method = getattr(kind, name, None)
            if inspect.isroutine(method) and method is getattr(kind, name):  # It is not bound.
                self._methods.add(kind, name)

    def are_unchanged(self) -> bool:
        return self._items.are_unchanged() and self._methods.are_unchanged()
