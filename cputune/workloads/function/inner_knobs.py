"""Knobs that a function makes inside itself, where a sweep cannot reach them.

They are read from its bytecode, which costs no call and also works for a notebook's cell.
"""

import dis
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, FunctionType, ModuleType
from typing import Any

from cputune.records.profile import InnerKnob, Site
from cputune.runtime.knobs.estimators import LEFT_UNSET

KEYWORDS = {
    **dict.fromkeys(("sklearn", "lightgbm", "xgboost", "joblib"), "n_jobs"),
    "torch": "num_workers",
}
# A library's function may lead to hundreds of others.
MOST_FUNCTIONS = 50


def _member(module: object, name: str) -> object:
    return vars(module).get(name) if isinstance(module, ModuleType) else None


def _named(code: CodeType, outer: dict[str, Any]) -> Iterator[tuple[object, CodeType, int]]:
    """Each global, imported name or module's member that the code loads, with its line."""
    names, module = dict(outer), None
    last: object = None
    for step in dis.get_instructions(code):
        if step.opname == "IMPORT_NAME":
            module, last = (sys.modules.get(n) for n in (step.argval, step.argval.split(".")[0]))
        elif step.opname == "IMPORT_FROM":  # "import a.b as c" has this step too.
            last = _member(module, step.argval) or module
        elif step.opname in ("STORE_FAST", "STORE_DEREF"):
            names[step.argval] = last
        elif step.opname.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
            last = names.get(step.argval)
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            last = _member(last, step.argval)
        else:
            last = None
        if step.opname.startswith("LOAD") and callable(last) and step.positions:
            yield last, code, step.positions.lineno or 0
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _named(inner, names)


def _package(value: object) -> str:
    return str(getattr(value, "__module__", "")).partition(".")[0]


def _takes(value: Any, keyword: str) -> bool:
    """XGBoost's classes pass their keywords on to a base class."""
    for each in getattr(value, "__mro__", [value]):
        with suppress(ValueError, TypeError):  # Some built-in classes have no signature.
            if keyword in inspect.signature(each).parameters:
                return True
    return False


def inner_knobs(fn: Callable[..., object]) -> list[InnerKnob]:
    """Those in `fn`, and in the functions of its own package that it names."""
    root = getattr(fn, "func", fn)
    root = getattr(root, "__func__", root)
    is_own = isinstance(root, FunctionType) and _package(root) not in KEYWORDS
    functions, found = [root] if is_own else [], {}
    for function in islice(functions, MOST_FUNCTIONS):
        names = dict(function.__globals__)
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # The variable has not been assigned yet.
                names[name] = cell.cell_contents
        for value, code, line in _named(function.__code__, names):
            if not isinstance(value, type | FunctionType) or value in functions:
                continue
            package, name = _package(value), value.__name__
            if isinstance(value, FunctionType) and package == _package(root):
                functions.append(value)
            elif (
                package in KEYWORDS and name not in LEFT_UNSET and _takes(value, KEYWORDS[package])
            ):
                site = Site(code.co_filename, line, code.co_name, package, name)
                found[site] = InnerKnob(site, KEYWORDS[package])
    return list(found.values())
