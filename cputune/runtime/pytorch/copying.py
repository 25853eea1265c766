"""Finding the PyTorch modules in an object, and copying them. It never imports PyTorch first."""

import copy
import sys
from collections.abc import Iterator
from typing import Any

from ..holders import search

# The modules of locks, files and connections.
UNCOPYABLE = ("_thread", "threading", "_io", "socket", "sqlite3")


def _search(holder: Any) -> tuple[list[Any], dict[int, Any]]:
    """The outermost modules in `holder`, and by id its parts that hold no module or weight."""
    if (torch := sys.modules.get("torch")) is None:
        return [], {}
    kinds = (torch.nn.Module, torch.nn.Parameter)
    ends, found = search(holder, lambda value: isinstance(value, kinds))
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


def copied(holder: Any, *, shares_weights: bool = False) -> Any:
    """A copy with modules of its own. The rest, such as a tokeniser beside them, is shared."""
    import torch

    from .team import on_one_thread

    modules, shared = _search(holder)
    for layer in (layer for module in modules for layer in module.modules()):
        for value in vars(layer).values():
            if isinstance(value, torch.Tensor) or type(value) in (dict, list, set):
                shared.pop(id(value), None)
                if isinstance(value, torch.Tensor) and not value.is_leaf:
                    shared[id(value)] = value.detach().clone()
            elif type(value).__module__ in UNCOPYABLE:
                shared[id(value)] = value
        if shares_weights:
            shared |= {id(t): t for t in (*layer.parameters(False), *layer.buffers(False))}
    # In inference mode, its weights could not be updated later. On a busy machine, a pool of
    # threads would wait for a CPU at each tensor.
    with torch.inference_mode(False), on_one_thread():
        return copy.deepcopy(holder, shared)
