"""Finding objects in a holder, which is whatever a snippet's `tune()` is given."""

import contextlib
import copy
import functools
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

# Objects are looked for this many containers or attributes deep, and not in long lists of data.
SEARCH_DEPTH = 6
LONGEST_CONTAINER = 10_000
MOST_OBJECTS = 200_000

Wanted = Callable[[Any], bool]


def _parts(value: Any) -> list[Any]:
    if isinstance(value, type | types.ModuleType | types.FunctionType):
        return []
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    parts: list[Any] = []
    with contextlib.suppress(Exception):  # the user's own objects may raise anything
        parts += getattr(value, "__dict__", {}).values()
        parts += [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    if isinstance(value, dict | list | tuple) and len(value) <= LONGEST_CONTAINER:
        parts += value.values() if isinstance(value, dict) else value
    return [part for part in parts if type(part) not in (int, float, str)]


def search(holder: Any, is_wanted: Wanted) -> tuple[list[Any], dict[int, Any]]:
    """The wanted objects in `holder`, whose insides are not searched, and what holds none of them.

    The second is by id. As the memo of `copy.deepcopy`, it makes a copy share those parts.
    """
    found, holders = {id(holder): holder}, defaultdict(list)
    queue, ends = [(holder, 0)], []
    for value, depth in queue:
        if is_wanted(value):
            ends.append(value)
        elif depth < SEARCH_DEPTH and len(found) < MOST_OBJECTS:
            for part in _parts(value):
                holders[id(part)].append(id(value))
                if id(part) not in found:
                    queue.append((found.setdefault(id(part), part), depth + 1))
    leading = [id(end) for end in ends]
    for identity in leading:
        found.pop(identity, None)
        leading += holders.pop(identity, [])
    return ends, found


def found_in(holder: Any, is_wanted: Wanted) -> list[Any]:
    return search(holder, is_wanted)[0]


def replaced(holder: Any, is_wanted: Wanted, replacement: Callable[[Any], Any]) -> Any:
    """A copy of `holder` with a replacement for each wanted object. The rest is shared."""
    ends, shared = search(holder, is_wanted)
    return copy.deepcopy(holder, shared | {id(end): replacement(end) for end in ends})
