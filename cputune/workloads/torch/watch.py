"""Noticing that a tensor was written to. The exported snippet carries this module."""

from typing import Any


def _watch(tensor: "Any") -> "Any":
    """A test of whether a tensor still is this one, unwritten. None where that cannot be seen.

    A version counter misses writes through `.data`. Any write ends a copy-on-write state.
    """
    import torch

    if tensor is None:
        return lambda now: now is None
    storage, is_marked = tensor.untyped_storage(), torch._C._is_cow_tensor
    if not (is_marked(tensor) and hasattr(storage, "unwritten")):
        getattr(storage, "unwritten", []).clear()  # tells the other layers that share it
        try:
            torch._lazy_clone(tensor)  # the clone goes at once, so nothing is ever copied
        except RuntimeError:
            return None
        storage.unwritten = [True]
    unwritten, alias = storage.unwritten, tensor.detach()
    return lambda now: now is not None and is_marked(now) and unwritten and now.is_set_to(alias)
