"""Noticing that a tensor was written to.

A tensor's version counter misses writes through `.data`. So a watched tensor is marked as copy on
write, a state that any write ends.
"""

from collections.abc import Callable
from typing import Any

from . import private

CHANGES_UNSEEN = "weights that a NumPy array or another process can write to"


def mark(tensor: Any) -> list[bool] | None:
    """A list that is emptied if the tensor is marked again, or None if it cannot be watched."""
    lazy_clone, is_marked = private.marking()
    storage = tensor.untyped_storage()
    if not storage.resizable():  # `.numpy()` has handed its memory out, or it is not PyTorch's.
        return None
    if not (is_marked(tensor) and hasattr(storage, "unwritten")):
        getattr(storage, "unwritten", []).clear()  # This tells the other layers that share it.
        try:
            lazy_clone(tensor)  # The clone is dropped at once, so nothing is ever copied.
        except RuntimeError:
            return None
        storage.unwritten = [True]
    return storage.unwritten  # type: ignore[no-any-return]


def watch(tensor: Any) -> Callable[[Any], object] | None:
    """A test of whether a tensor still is this one, unwritten. None if that cannot be seen."""
    if tensor is None:
        return lambda now: now is None
    if not (unwritten := mark(tensor)):
        return None
    alias, is_marked = tensor.detach(), private.marking()[1]
    return lambda now: now is not None and is_marked(now) and unwritten and now.is_set_to(alias)


def own_weights(module: Any) -> None:
    """Move weights that cannot be watched, such as those from torch.load, to memory that can."""
    for tensor in (*module.parameters(), *module.buffers()):
        if not (tensor.is_sparse or tensor.untyped_storage().resizable()):
            tensor.data = tensor.data.clone()
