"""The outline of a module's call, and of its output. The exported snippet carries this module.

An outline is the arguments by name, with text such as "int64[4,32]" for each tensor. A size
that varied between the recorded calls has a "~" before it. For int8, a mean and a standard
deviation may follow, as in "float32[1,3,64,64] 0.45 0.2".
"""

import copy
import dataclasses
import functools
import inspect
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from cputune.runtime.guarded import _Uncovered

TENSOR_TYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")
# Outlines are saved. More numbers than this in a list are data, not settings.
MOST_NUMBERS = 8
_TENSOR = re.compile(r"'(\w+)\[([~\d,]*)\]([^']*)'")


def _outline(value: Any, tensors: list[Any], sized: bool) -> Any:
    """Adds the tensors that it meets to `tensors`. Unless `sized`, it gives only their ranks."""
    import torch

    kind = type(value)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        dtype = str(value.dtype)[len("torch.") :]
        if dtype not in TENSOR_TYPES:
            raise _Uncovered(f"it is given a tensor of {dtype}")
        if not value.is_cpu or value.layout is not torch.strided or value.is_nested:
            raise _Uncovered("it is given a tensor that is sparse, nested or not on the CPU")
        tensors.append(value)
        return f"{dtype}[{','.join(map(str, value.shape)) if sized else value.dim()}]"
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is dict and all(type(key) is str and key.isidentifier() for key in value):
        return {key: _outline(item, tensors, sized) for key, item in value.items()}
    if kind in (tuple, list) and sum(type(item) in (int, float) for item in value) <= MOST_NUMBERS:
        return kind(_outline(item, tensors, sized) for item in value)
    raise _Uncovered(f"it is given an object of type {kind.__name__}, not just tensors and numbers")


def _namer(signature: inspect.Signature) -> Callable[[Any, Any], dict[str, Any]]:
    """Gives a call's arguments by name, less those at their defaults, however it was written."""

    @functools.lru_cache  # binding is the slowest step in describing a call
    def places(count: int, *keywords: str) -> list[tuple[str, Any, Any]]:
        """Each parameter that is given, where its values stand in the call, and its default."""
        try:
            bound = signature.bind(*range(count), **{k: i for i, k in enumerate(keywords, count)})
        except TypeError:
            raise _Uncovered("its arguments do not fit its signature") from None
        keeps_all = any(type(place) is tuple for place in bound.arguments.values())  # for *args
        return [
            (name, place, signature.empty if keeps_all else signature.parameters[name].default)
            for name, place in bound.arguments.items()
        ]

    def named(args: Any, keywords: Any) -> dict[str, Any]:
        values, found = (*args, *keywords.values()), {}
        for name, place, default in places(len(args), *keywords):
            if type(place) is tuple:
                found[name] = args[place[0] :]
            elif type(place) is dict:
                found[name] = {key: keywords[key] for key in place}
            elif not _is_default(values[place], default):
                found[name] = values[place]
        return found

    return named


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) in (int, float, str) and repr(value) == repr(default))


def _filled(outline: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(outline, str):
        return next(tensors)
    if isinstance(outline, dict):
        return {key: _filled(item, tensors) for key, item in outline.items()}
    if isinstance(outline, tuple | list):
        return type(outline)(_filled(item, tensors) for item in outline)
    return outline


def _call_with(module: Any, arguments: Any) -> Any:
    bound = inspect.BoundArguments(inspect.signature(module.forward), arguments)
    return module.forward(*bound.args, **bound.kwargs)


def _described_tensors(outline: Any) -> list[tuple[str, list[str]]]:
    """The type and the sizes of each tensor."""
    found = _TENSOR.findall(repr(outline))
    return [(dtype, sizes.split(",") if sizes else []) for dtype, sizes, _ in found]


def _recorded_shapes(outline: Any) -> tuple[tuple[int, ...], ...]:
    described = _described_tensors(outline)
    return tuple(tuple(int(size.lstrip("~")) for size in sizes) for _, sizes in described)


def _calibration(outline: Any) -> list[tuple[Any, ...]]:
    """The type and shape of each tensor, then its mean and standard deviation if it has them."""
    found = zip(_TENSOR.findall(repr(outline)), _recorded_shapes(outline), strict=True)
    return [(dtype, shape, *map(float, scale.split())) for (dtype, _, scale), shape in found]


def _unscaled(outline: Any) -> str:
    return _TENSOR.sub(r"'\1[\2]'", repr(outline))


def _unsized(outline: Any) -> str:
    """As `repr(_outline(..., sized=False))` has it."""
    ranked = (f"{dtype}[{len(sizes)}]" for dtype, sizes in _described_tensors(outline))
    return repr(_filled(outline, ranked))


def _take_apart(output: Any, tensors: list[Any]) -> Callable[[Iterator[Any]], Any]:
    """Adds the output's tensors to `tensors`. The result builds its like from other tensors."""
    import torch

    kind = type(output)
    if isinstance(output, torch.Tensor):
        tensors.append(output)
        return next
    if output is None or kind is str:
        return lambda _: output
    if kind in (tuple, list) or (isinstance(output, tuple) and hasattr(kind, "_make")):
        items, make = [_take_apart(item, tensors) for item in output], getattr(kind, "_make", kind)
        return lambda new: make([build(new) for build in items])
    if kind in (dict, OrderedDict):
        parts = {key: _take_apart(item, tensors) for key, item in output.items()}
        return lambda new: kind({key: build(new) for key, build in parts.items()})
    if not dataclasses.is_dataclass(output):
        advice = " (pass use_cache=False)" if "Cache" in kind.__name__ else ""
        raise _Uncovered(f"it returns an object of type {kind.__name__}, not just tensors{advice}")
    names = [field.name for field in dataclasses.fields(output)]
    names += [name for name in getattr(output, "__dict__", ()) if name not in names]
    parts = {name: _take_apart(getattr(output, name), tensors) for name in names}
    if isinstance(output, dict):  # as the outputs of transformers are, which leave out each None
        return lambda new: _with_fields(kind.__new__(kind), parts, new)
    blank: Any = copy.copy(output)
    for name in names:
        object.__setattr__(blank, name, None)
    return lambda new: _with_fields(copy.copy(blank), parts, new)


def _with_fields(record: Any, parts: Any, tensors: Iterator[Any]) -> Any:
    """It does not call __init__, which may change the values that it is given."""
    for name, build in parts.items():
        object.__setattr__(record, name, value := build(tensors))
        if isinstance(record, dict) and value is not None:
            record[name] = value
    return record
