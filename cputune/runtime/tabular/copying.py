"""Copies of estimators that share no fitted state with their originals."""

import copy
import pickle
import sys
from types import SimpleNamespace
from typing import Any

from ..fallback import falling_back
from .estimators import is_booster, kind_of, with_parts


def _is_resource(value: Any) -> bool:
    """A lock, queue or connection, say, which only works as the one object that it is."""
    kind = type(value)
    if hasattr(kind, "fit") or kind is SimpleNamespace:
        return False
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    closes = hasattr(kind, "close") or hasattr(kind, "__del__")
    return is_standard or closes or not hasattr(value, "__dict__")


def _copied(value: Any, memo: dict[int, Any]) -> Any:
    """A deep copy, which shares only the resources that cannot be copied."""
    known = len(memo)
    try:
        return copy.deepcopy(value, memo)
    except Exception:
        while len(memo) > known:  # These copies may be half made.
            memo.popitem()
    memo[id(value)] = value
    if isinstance(value, dict | list | tuple | set):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _copied(item, memo)
        del memo[id(value)]
        return copy.deepcopy(value, memo)
    if not _is_resource(value):
        kind: Any = type(value)
        twin = memo[id(value)] = kind.__new__(kind)
        state: Any = object.__getstate__(value)
        for attributes in state if type(state) is tuple else (state,):  # The second has the slots.
            for name, attribute in (attributes or {}).items():
                object.__setattr__(twin, name, _copied(attribute, memo))
    return memo[id(value)]


def copies(models: list[Any]) -> list[Any]:
    """Raises Fallback."""
    memo: dict[int, Any] = {}
    with falling_back("one of its steps cannot be copied"):
        parts = with_parts(models)
        for part in filter(is_booster, parts):
            # LightGBM's own deep copy forgets the best iteration.
            memo[id(part)] = pickle.loads(pickle.dumps(part))
        for part in parts:
            if kind_of(part) in ("", "function"):
                _copied(part, memo)
        return copy.deepcopy(models, memo)
