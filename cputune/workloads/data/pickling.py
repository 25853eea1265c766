"""Carrying a workload to its workers, and recognising it in another process."""

import dis
import functools
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from pathlib import Path
from types import CodeType, FunctionType, SimpleNamespace
from typing import IO, Any

import cloudpickle

from cputune.errors import InputError
from cputune.workloads.calls.arguments import mask_of, masked
from cputune.workloads.data import cell_source
from cputune.workloads.data.layout import Layout, contents, is_strided, rebuild
from cputune.workloads.data.memory_maps import open_window, window_of
from cputune.workloads.data.values import is_a, leaves

_CACHED: Any = type(functools.cache(id))
_HIDDEN_FILE = "<dynamic-code>"
# Python 3.13 adds these to a class: where it starts in its file, and names in hash order.
_INCIDENTAL = ("__firstlineno__", "__static_attributes__")
_USE_SETUP = "Create it in a function and pass that as setup=, which runs once in each worker."


def _is_importable(value: Any) -> bool:
    """Whether a worker can find this class or function under its name."""
    module, by_value = str(value.__module__), cloudpickle.list_registry_pickle_by_value()
    sent_whole = any(f"{module}.".startswith(f"{name}.") for name in ("__main__", *by_value))
    return not sent_whole and "<locals>" not in getattr(value, "__qualname__", "<locals>")


def _cached(fn: Callable[..., object], parameters: dict[str, Any]) -> object:
    return functools.lru_cache(**parameters)(fn)


def _has_own_name(cached: Any) -> bool:
    """Not so after `quick = cache(slow)`, where the name is still that of `slow`."""
    found = sys.modules.get(cached.__module__)
    for name in cached.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cached


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Also keeps the strides of arrays and memory maps, and carries a cell's cached functions."""

    shares_files = True
    """Whether the reader sees this machine's files. If not, a memory map's contents are sent."""

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is _CACHED and not (_is_importable(value) and _has_own_name(value)):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if kind is CodeType:  # cloudpickle hides the name of its file, which a profile shows.
            make, parts = self.dispatch_table[CodeType](value)
            parts = tuple(value.co_filename if p == _HIDDEN_FILE else p for p in parts)
            return make, parts, cell_source.excerpt(value), None, None, cell_source.receive
        if kind is functools.cached_property:  # which holds a lock before Python 3.12
            return kind, (value.func,), {"attrname": value.attrname}
        if kind.__module__.startswith("numpy") and (reduced := self._array(value)):
            return reduced
        return super().reducer_override(value)

    def _array(self, value: Any) -> tuple[Any, ...] | None:
        numpy, kind = sys.modules["numpy"], type(value)
        if kind is getattr(sys.modules.get("numpy.ma"), "MaskedArray", None):
            return masked, (value.data, *mask_of(value))
        if kind in (numpy.ndarray, numpy.memmap):
            if self.shares_files and (window := window_of(value)):
                return open_window, (window,)
            if is_strided(value):
                return rebuild, (Layout.of(value), contents(value))
        if kind in (numpy.memmap, numpy.matrix, numpy.recarray):
            return numpy.ndarray.view, (numpy.asarray(value), kind)
        return None


def _sink(write: Callable[[Any], object]) -> Any:
    return SimpleNamespace(write=write)


def _parts(value: object, name: str) -> Iterator[tuple[str, object]]:
    if isinstance(value, _CACHED):
        yield name, value.__wrapped__
    elif isinstance(value, FunctionType):
        used = inspect.getclosurevars(value)
        for variable, part in {**used.globals, **used.nonlocals}.items():
            yield f"{variable} (used by {value.__name__})", part
    elif isinstance(value, Mapping):
        yield from ((f"{name}[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"{name}[{index}]", part) for index, part in enumerate(value))
    else:
        for attribute, part in getattr(value, "__dict__", {}).items():
            yield f"{name}.{attribute}".removeprefix("."), part


def _culprit(value: object, name: str, seen: set[int]) -> str:
    """The innermost named part of `value` that cannot be pickled."""
    for part_name, part in _parts(value, name):
        if id(part) not in seen:
            seen.add(id(part))
            try:
                Pickler(_sink(id)).dump(part)
            except Exception:
                return _culprit(part, part_name, seen)
    return f"{name or 'the workload'}, a {type(value).__name__},"


def dump(workload: object, file: IO[bytes] | None = None, remedy: str = _USE_SETUP) -> None:
    """Pickle `workload` into `file`; without one, only check that it can be done."""
    try:
        Pickler(file or _sink(id)).dump(workload)
    except OSError:
        raise
    except Exception as error:  # an object's own __reduce__ may raise anything
        raise InputError(
            f"{_culprit(workload, '', set())} cannot be sent to a worker ({error}). {remedy}"
        ) from None


def functions_sent_with(value: object) -> list[FunctionType] | None:
    """Each function that pickling `value` meets, such as a method. None if it cannot be pickled."""
    met: list[FunctionType] = []

    class Noting(Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, FunctionType):
                met.append(part)
            return super().reducer_override(part)

    try:
        Noting(_sink(id)).dump(value)
    except Exception:  # an object's own __reduce__ may raise anything
        return None
    return met


def _class_body(code: CodeType) -> list[object]:
    steps = [(step.opname, step.argval) for step in dis.get_instructions(code)]
    return [step for step, after in pairwise(steps) if after[1] not in _INCIDENTAL]


class _StablePickler(Pickler):
    """Leaves out what differs between processes: file names, addresses and hash order."""

    shares_files = False

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=pickle.HIGHEST_PROTOCOL)
        self._classes: set[type] = set()

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, CodeType):
            if "__firstlineno__" in value.co_names:
                return _class_body(value)
            return [value.co_code, value.co_consts, value.co_names]
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if is_a(value, "torch", "Tensor"):
            strided = str(value.layout) == "torch.strided" and not value.is_nested
            return [value.stride() if strided else (), *map(tuple, leaves(value, limit=None))]
        if isinstance(value, type) and not _is_importable(value):
            members = {} if value in self._classes else vars(value)
            self._classes.add(value)
            plain = (FunctionType, _CACHED, int, float, str, tuple)
            own = [member for name, member in members.items() if name not in _INCIDENTAL]
            return [value.__qualname__, [member for member in own if isinstance(member, plain)]]
        return None


def digest_of(value: object) -> str:
    total = hashlib.sha256()
    _StablePickler(_sink(lambda data: total.update(pickle.PickleBuffer(data).raw()))).dump(value)
    return total.hexdigest()


def digest_of_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
