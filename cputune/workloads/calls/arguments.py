"""Copies of a function's arguments, to notice and undo the changes that it makes to them."""

import array
import copy
import dataclasses
import io
import operator
import sys
from collections import UserDict, UserList, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from cputune.workloads.data.layout import copy_array, copy_tensor
from cputune.workloads.data.memory_maps import map_under, open_window, window_of
from cputune.workloads.data.values import checksum, fields_of, is_a, leaves

SEQUENCES, MAPPINGS = (list, deque, UserList), (dict, UserDict)
STREAMS = (io.BytesIO, io.StringIO)
# Pickle turns the iterators of dicts and sets into that of a list.
ITERATORS = tuple(type(iter(source)) for source in ([0], (0,), range(0), "", "\xe9", b""))


def _copy_array(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    if type(value) in (numpy.ndarray, numpy.memmap):
        window = window_of(value)
        return open_window(window) if window else copy_array(value).view(type(value))
    if type(value) is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None):
        return masked(_copy_array(value.data), *mask_of(value))
    return value.copy(order="K")


def mask_of(array: Any) -> tuple[Any, Any, bool]:
    return array.mask, array._fill_value, array.hardmask  # fill_value would set a default


def masked(data: Any, mask: Any, fill_value: Any, hard: bool) -> Any:
    from numpy.ma import MaskedArray, nomask

    mask = mask.copy() if mask.ndim or mask else nomask
    return MaskedArray(data, mask, fill_value=fill_value, hard_mask=hard)


def _copier(value: Any) -> Callable[[], Any] | None:
    """How to copy `value`, if it is plain data that a call could change."""
    if is_a(value, "numpy", "ndarray"):
        # A map that writes to its file was opened in this process, by the user's own setup.
        shared = getattr(map_under(value), "mode", "c") != "c"
        return (lambda: _copy_array(value)) if value.flags.writeable and not shared else None
    if is_a(value, "torch", "Tensor"):
        return lambda: copy_tensor(value)
    if type(value) in STREAMS + ITERATORS or isinstance(value, set | bytearray | array.array):
        return lambda: copy.copy(value)
    tabular = is_a(value, "pandas", "DataFrame", "Series")
    sparse = is_a(value, "scipy.sparse", "sparray", "spmatrix")
    return value.copy if tabular or sparse else None


def members_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, (tuple, *SEQUENCES)):
        return dict(enumerate(value))
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return fields_of(value)
    return dict(value) if isinstance(value, MAPPINGS) else None


def fresh(value: Any, copies: dict[int, Any] | None = None) -> Any:
    """A copy of the data in `value`. Other objects, such as models and sessions, are shared."""
    copies = {} if copies is None else copies
    if id(value) in copies or type(value) in (int, float, str):
        return copies.get(id(value), value)
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(fresh(item, copies) for item in value)
    if copier := _copier(value):
        return copies.setdefault(id(value), copier())
    if (members := members_of(value)) is None:
        return value
    twin = copies[id(value)] = copy.copy(value)
    for key, member in members.items():
        if isinstance(value, SEQUENCES + MAPPINGS):
            twin[key] = fresh(member, copies)
        else:
            object.__setattr__(twin, key, fresh(member, copies))
    return twin


def identical(before: Any, after: Any, seen: set[int] | None = None) -> bool:
    """Whether `after` still holds what its `fresh` copy `before` does, bit for bit."""
    seen = set() if seen is None else seen
    if before is after or id(before) in seen:
        return True
    old, new = members_of(before), members_of(after)
    if old is not None and new is not None:
        seen.add(id(before))
        return list(old) == list(new) and all(identical(old[key], new[key], seen) for key in old)
    if type(before) is not type(after):
        return False
    if type(before) in STREAMS:
        ends = [(s.tell(), s.getvalue()) for s in (before, after) if not s.closed]
        return len(ends) == 2 and ends[0] == ends[1]
    if type(before) in ITERATORS:
        return operator.length_hint(before) == operator.length_hint(after)
    if is_a(before, "numpy", "ndarray") and not is_a(before, "numpy.ma", "MaskedArray"):
        window = window_of(before)
        if window and window == window_of(after):  # which spares reading the whole file
            return True
    if _copier(before) or type(before) in (int, float, str):
        was, now = (list(map(checksum, leaves(value, limit=None))) for value in (before, after))
        return was == now
    return False
