"""Walks over users' data: arrays, tensors, frames and nested containers of them.

Nothing is imported here. A value can only be of a library's type if that library is loaded.
"""

import array as arrays
import dataclasses
import math
import sys
import zlib
from collections import UserList, deque
from collections.abc import Collection, Iterator, Mapping
from numbers import Number
from types import SimpleNamespace
from typing import Any, NamedTuple

# Past this many elements in one array, an evenly spaced sample stands for it.
MAX_ELEMENTS = 2**22
MEAN_LOSS = "trained float"
"""The kind of a figure that many steps of training have made inexact."""


class Leaf(NamedTuple):
    """One comparable part of a value."""

    path: str
    kind: str
    """A dtype's name, "exact" for a value compared with ==, "printed" or "opaque"."""
    shape: tuple[int, ...]
    data: Any


class Printed(NamedTuple):
    """What a program wrote. Fractions in it are compared as numbers."""

    stdout: str
    stderr: str


def is_a(value: object, module: str, *names: str) -> bool:
    loaded = sys.modules.get(module)
    return isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def fields_of(record: Any) -> dict[str, Any]:
    """A dataclass's fields, less those that have not been set yet."""
    names = (field.name for field in dataclasses.fields(record))
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def _array(path: str, array: Any, kind: str, limit: int | None) -> Iterator[Leaf]:
    if array.dtype.kind in "OT":
        yield from leaves(array.tolist(), path, limit)
    else:
        step = array.size // limit + 1 if limit and array.size > limit else 1
        while array.size and math.gcd(step, array.size) > 1:  # or it would skip whole columns
            step += 1
        yield Leaf(path, kind, array.shape, array.reshape(-1)[::step])


def _masked(path: str, array: Any, limit: int | None) -> Iterator[Leaf]:
    """The mask counts, and what lies under it does not."""
    numpy = sys.modules["numpy"]
    mask = numpy.ma.getmaskarray(array)
    yield from leaves(mask, f"{path}.mask", limit)
    yield from leaves(numpy.where(mask, numpy.zeros((), array.dtype), array.data), path, limit)


def _tensor(path: str, tensor: Any, limit: int | None) -> Iterator[Leaf]:
    if "sparse" in str(tensor.layout):
        entries = tensor.to_sparse_coo().coalesce()
        yield from leaves([list(tensor.shape), entries.indices(), entries.values()], path, limit)
        return
    tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    kind = str(tensor.dtype).removeprefix("torch.")
    tensor = tensor.float() if kind == "bfloat16" or "float8" in kind else tensor
    yield from _array(path, tensor.numpy(force=True), kind, limit)


def leaves(value: Any, path: str = "output", limit: int | None = MAX_ELEMENTS) -> Iterator[Leaf]:
    if isinstance(value, Leaf):  # A job has taken this part of its output apart already.
        yield value
    elif isinstance(value, Printed):
        yield from (Leaf(stream, "printed", (), text) for stream, text in value._asdict().items())
    elif is_a(value, "numpy", "ndarray", "generic") and value.dtype.names:
        records = sys.modules["numpy"].asanyarray(value)
        for name in records.dtype.names:
            yield from leaves(records[name], f"{path}[{name!r}]", limit)
    elif is_a(value, "numpy.ma", "MaskedArray"):
        yield from _masked(path, value, limit)
    elif is_a(value, "numpy", "ndarray", "generic"):
        array = sys.modules["numpy"].asarray(value)
        yield from _array(path, array, array.dtype.name, limit)
    elif is_a(value, "torch", "Tensor"):
        yield from _tensor(path, value.detach().cpu(), limit)
    elif is_a(value, "pandas", "DataFrame") or is_a(value, "polars", "DataFrame"):
        yield Leaf(f"{path}.columns", "exact", (), [str(name) for name in value.columns])
        if hasattr(value, "index"):
            yield from leaves(value.index.to_numpy(), f"{path}.index", limit)
        columns = value.items() if hasattr(value, "items") else value.to_dict().items()
        for name, column in columns:
            yield from leaves(column.to_numpy(), f"{path}[{name!r}]", limit)
    elif is_a(value, "pandas", "Series", "Index") or is_a(value, "polars", "Series"):
        if hasattr(value, "index"):
            yield from leaves(value.index.to_numpy(), f"{path}.index", limit)
        yield from leaves(value.to_numpy(), path, limit)
    elif is_a(value, "scipy.sparse", "sparray", "spmatrix"):
        flat = value.reshape(value.shape[0], -1) if value.ndim > 2 else value
        rows = flat.tocsr().sorted_indices()
        yield from leaves([value.shape, rows.indptr, rows.indices, rows.data], path, limit)
    elif isinstance(value, Mapping):
        for key in sorted(value, key=repr):
            yield from leaves(value[key], f"{path}[{key!r}]", limit)
    elif isinstance(value, list | tuple | deque | UserList | arrays.array):
        yield from _sequence(value, path, limit)
    elif isinstance(value, set | frozenset):
        yield Leaf(path, "exact", (), sorted(map(repr, value)))
    elif isinstance(value, type):
        yield Leaf(path, "exact", (), value.__qualname__)
    elif isinstance(value, SimpleNamespace):
        yield from leaves(vars(value), path, limit)
    elif dataclasses.is_dataclass(value):
        for name, member in fields_of(value).items():
            yield from leaves(member, f"{path}.{name}", limit)
    elif isinstance(value, float | complex):
        yield Leaf(path, "float", (), [value])
    elif isinstance(value, bytes | bytearray):
        yield Leaf(path, "exact", (), bytes(value))
    elif type(value) in (int, str, bool, type(None)):
        yield Leaf(path, "exact", (), value)
    elif isinstance(value, Number | str) or type(value).__module__.startswith(_PRINTS_ITS_VALUE):
        yield Leaf(path, "exact", (), repr(value))
    elif hasattr(value, "__array__"):
        yield from leaves(value.__array__(), path, limit)
    else:
        yield Leaf(path, "opaque", (), type(value).__name__)


_PRINTS_ITS_VALUE = ("datetime", "pathlib", "uuid", "pandas._libs", "pandas.api.typing")


def _sequence(items: Collection[Any], path: str, limit: int | None) -> Iterator[Leaf]:
    types = set(map(type, items))
    if types == {float}:
        yield Leaf(path, "float", (len(items),), list(items))
    elif types <= {int, str, bool}:
        yield Leaf(path, "exact", (len(items),), list(items))
    else:
        for index, item in enumerate(items):
            yield from leaves(item, f"{path}[{index}]", limit)


def checksum(leaf: Leaf) -> object:
    """A small value that is equal for leaves with the same bits."""
    data = repr(leaf.data) if leaf.kind == "float" else leaf.data  # so NaN equals NaN
    if is_a(data, "numpy", "ndarray"):
        data = zlib.crc32(sys.modules["numpy"].ascontiguousarray(data).view("u1"))
    return leaf._replace(data=data)


def sample(output: object, precision: str = "") -> list[Leaf]:
    """The leaves of an output, or one opaque leaf if it cannot be walked, as with a cycle.

    With `precision`, every float counts as computed in that format, whatever its own type.
    """
    try:
        return [
            leaf._replace(kind=precision) if precision and "float" in leaf.kind else leaf
            for leaf in leaves(output)
        ]
    except Exception:  # the user's own __array__ or __getitem__ may raise anything
        return [Leaf("output", "opaque", (), type(output).__name__)]
