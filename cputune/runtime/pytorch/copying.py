"""Finding the PyTorch modules in an object, and copying them. It never imports PyTorch first."""

import contextlib
import copy
import functools
import sys
import types
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

# Modules are looked for this many containers or attributes deep, and not in long lists of data.
SEARCH_DEPTH = 6
LONGEST_CONTAINER = 10_000
MOST_OBJECTS = 200_000
# The modules of locks, files and connections.
UNCOPYABLE = ("_thread", "threading", "_io", "socket", "sqlite3")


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


def _search(holder: Any) -> tuple[list[Any], dict[int, Any]]:
    """The outermost modules in `holder`, and by id its parts that hold no module or weight."""
    if (torch := sys.modules.get("torch")) is None:
        return [], {}
    found, holders = {id(holder): holder}, defaultdict(list)
    queue, ends = [(holder, 0)], []
    for value, depth in queue:
        if isinstance(value, torch.nn.Module | torch.nn.Parameter):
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
    modules = [end for end in ends if isinstance(end, torch.nn.Module)]
    inner = {id(part) for module in modules for part in list(module.modules())[1:]}
    return [module for module in modules if id(module) not in inner], found


def modules_in(holder: Any) -> list[Any]:
    """The outermost modules in a module, a container or any other object."""
    return _search(holder)[0]


def named_modules(holder: Any) -> Iterator[tuple[str, Any]]:
    """Every module with a name such as "BertModel.encoder", each before its parts."""
    for root in modules_in(holder):
        for path, module in root.named_modules():
            yield f"{type(root).__name__}.{path}".rstrip("."), module


def copied(holder: Any) -> Any:
    """A copy with modules of its own. The rest, such as a tokeniser beside them, is shared."""
    import torch

    modules, shared = _search(holder)
    for layer in (layer for module in modules for layer in module.modules()):
        for value in vars(layer).values():
            if isinstance(value, torch.Tensor) or type(value) in (dict, list, set):
                shared.pop(id(value), None)
                if isinstance(value, torch.Tensor) and not value.is_leaf:
                    shared[id(value)] = value.detach().clone()
            elif type(value).__module__ in UNCOPYABLE:
                shared[id(value)] = value
    with torch.inference_mode(False):  # or its weights could not be updated outside that mode
        return copy.deepcopy(holder, shared)
