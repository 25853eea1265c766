"""Results that only promise their work: some can be waited for, and the rest are refused."""

import inspect
import io
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

from cputune.errors import InputError
from cputune.workloads.calls.arguments import members_of
from cputune.workloads.data.values import is_a

# Module, class, and the method that waits and returns the value.
_PENDING = (
    ("concurrent.futures", "Future", "result"),
    ("distributed", "Future", "result"),
    ("multiprocessing.pool", "ApplyResult", "get"),
    ("threading", "Thread", "join"),
    ("torch", "Future", "wait"),
    ("jax", "Array", "block_until_ready"),
)
# Module, class, and what makes it do its work.
_LAZY = (
    ("polars", "LazyFrame", "end it with .collect()"),
    ("polars.lazyframe.group_by", "LazyGroupBy", "end it with .agg(...).collect()"),
    ("polars.dataframe.group_by", "GroupBy", "end it with .agg(...)"),
    ("pandas.core.groupby", "GroupBy", "end it with .agg(...)"),
    ("pandas.core.window.rolling", "BaseWindow", "end it with .agg(...)"),
    ("pyarrow", "RecordBatchReader", "end it with .read_all()"),
    ("pyarrow.dataset", "Scanner", "end it with .to_table()"),
    ("duckdb", "DuckDBPyRelation", "end it with .fetchall()"),
    ("pyspark.sql", "DataFrame", "end it with .collect()"),
)
_SCALARS = {int, float, complex, bool, str, bytes}


def parts_of(output: object) -> Iterator[Any]:
    """What `output` holds, through any containers, less plain numbers and text."""
    queue, seen = deque([output]), set()
    while queue:
        if type(value := queue.popleft()) in _SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, list | tuple | set | frozenset):
            queue.extend([] if set(map(type, value)) <= _SCALARS else value)
        elif (members := members_of(value)) is not None:
            queue.extend(members.values())
        else:
            yield value


def _remedy(value: Any) -> str:
    if _waiter(value):
        return ""
    if hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None:
        return "end it with .compute()"
    if inspect.isawaitable(value):
        return "wrap the call in asyncio.run(...)"
    if isinstance(value, AsyncIterator):
        return "wrap the call in a function that reads it to its end"
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return "wrap the call in list(...)"
    return next((remedy for module, name, remedy in _LAZY if is_a(value, module, name)), "")


def _waiter(value: object) -> str:
    return next((method for module, name, method in _PENDING if is_a(value, module, name)), "")


def _one_of_each_type(output: object) -> list[Any]:
    return list({type(part): part for part in parts_of(output)}.values())


def refuse_lazy(output: object) -> None:
    for value in _one_of_each_type(output):
        if remedy := _remedy(value):
            if inspect.iscoroutine(value):
                value.close()
            raise InputError(
                f"the call returns a lazy {type(value).__name__}, so its work would not be "
                f"timed; {remedy}."
            )


def _may_hide_jax_arrays(part: object) -> bool:
    """JAX's results may be inside an object of any class, or be kept and not returned."""
    return "jax" in sys.modules and not hasattr(part, "__array__")


def is_pending(output: object) -> bool:
    parts = _one_of_each_type(output)
    hidden = any(map(_may_hide_jax_arrays, parts)) and sys.modules["jax"].live_arrays()
    return bool(hidden) or any(map(_waiter, parts))


def wait(output: object) -> list[Any]:
    """Wait for everything in `output`, and return the values of its futures."""
    values, hidden = [], False
    for part in parts_of(output):
        if hasattr(type(part), "block_until_ready"):  # first, as it is the one in quick calls
            part.block_until_ready()
        elif method := _waiter(part):
            values.append(value := getattr(part, method)())
            values += wait(value)
        else:
            hidden = hidden or _may_hide_jax_arrays(part)
    if hidden:
        sys.modules["jax"].block_until_ready(sys.modules["jax"].live_arrays())
    return values


def resolved(output: Any) -> object:
    """`output` with each future replaced by its value, for the output check."""
    if method := _waiter(output):
        value = getattr(output, method)()
        return value if value is output else resolved(value)
    if any(map(_waiter, _one_of_each_type(output))) and (members := members_of(output)):
        return {key: resolved(member) for key, member in members.items()}
    return output
