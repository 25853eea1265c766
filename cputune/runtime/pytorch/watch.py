"""Noticing that a tensor was written to. The exported snippet carries this module."""

from typing import Any


def _marked(tensor: "Any") -> "Any":
    """A list that is emptied if the tensor's mark is ever renewed.

    A version counter misses writes through `.data`. Any write ends a copy-on-write state, which
    is the mark. None where the tensor cannot be marked.
    """
    import torch

    storage = tensor.untyped_storage()
    if not (torch._C._is_cow_tensor(tensor) and hasattr(storage, "unwritten")):
        getattr(storage, "unwritten", []).clear()  # tells the other layers that share it
        try:
            torch._lazy_clone(tensor)  # the clone goes at once, so nothing is ever copied
        except RuntimeError:
            return None
        storage.unwritten = [True]
    return storage.unwritten


def _watch(tensor: "Any") -> "Any":
    """A test of whether a tensor still is this one, unwritten. None where that cannot be seen."""
    import torch

    if tensor is None:
        return lambda now: now is None
    if not (unwritten := _marked(tensor)):
        return None
    alias, is_marked = tensor.detach(), torch._C._is_cow_tensor
    return lambda now: now is not None and is_marked(now) and unwritten and now.is_set_to(alias)
