"""The outline of a module's call, and the structure of its output.

An outline is the arguments by name, with text such as "int64[4,32]" for each tensor. A size that
varied between the recorded calls has a "~" before it.
"""

import copy
import dataclasses
import functools
import inspect
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from ..arrays import filled
from ..conversion import Shapes
from ..fallback import Fallback

TENSOR_TYPES = ("float32", "int64", "int32", "int16", "int8", "uint8", "bool")
# Outlines are saved. More numbers than this in a list are data, not settings.
MOST_NUMBERS = 8
Builder = Callable[[Iterator[Any]], Any]
_TENSOR = re.compile(r"'(\w+)\[([~\d,]*)\]")


def outline_of(value: Any, tensors: list[Any], sized: bool) -> Any:
    """Adds the tensors that it meets to `tensors`. Unless `sized`, it gives only their ranks."""
    kind = type(value)
    if kind is torch.Tensor or kind is torch.nn.Parameter:
        dtype = str(value.dtype)[len("torch.") :]
        if dtype not in TENSOR_TYPES:
            raise Fallback(f"it is given a tensor of {dtype}")
        if not value.is_cpu or value.layout is not torch.strided or value.is_nested:
            raise Fallback("it is given a tensor that is sparse, nested or not on the CPU")
        tensors.append(value)
        return f"{dtype}[{','.join(map(str, value.shape)) if sized else value.dim()}]"
    if value is None or kind in (bool, int) or (kind is float and math.isfinite(value)):
        return value
    if kind is dict and all(type(key) is str and key.isidentifier() for key in value):
        return {key: outline_of(item, tensors, sized) for key, item in value.items()}
    if kind in (tuple, list) and sum(type(item) in (int, float) for item in value) <= MOST_NUMBERS:
        return kind(outline_of(item, tensors, sized) for item in value)
    raise Fallback(f"it is given an object of type {kind.__name__}, not just tensors and numbers")


def namer(signature: inspect.Signature) -> Callable[[Any, Any], dict[str, Any]]:
    """Gives a call's arguments by name, less those at their defaults, however it was written."""

    @functools.lru_cache  # binding is the slowest step in describing a call
    def places(count: int, *keywords: str) -> list[tuple[str, Any, Any]]:
        """Each parameter that is given, where its values stand in the call, and its default."""
        try:
            bound = signature.bind(*range(count), **{k: i for i, k in enumerate(keywords, count)})
        except TypeError:
            raise Fallback("its arguments do not fit its signature") from None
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


def own_forward(module: Any) -> Any:
    """The `forward` of the module's class, even while a drop-in stands in its place."""
    return type(module).forward.__get__(module)


def call_with(module: Any, arguments: Any) -> Any:
    bound = inspect.BoundArguments(inspect.signature(forward := own_forward(module)), arguments)
    return forward(*bound.args, **bound.kwargs)


def described_tensors(outline: Any) -> list[tuple[str, list[str]]]:
    """The type and the sizes of each tensor."""
    found = _TENSOR.findall(repr(outline))
    return [(dtype, sizes.split(",") if sizes else []) for dtype, sizes in found]


def recorded_shapes(outline: Any) -> Shapes:
    described = described_tensors(outline)
    return tuple(tuple(int(size.lstrip("~")) for size in sizes) for _, sizes in described)


def unsized(outline: Any) -> str:
    """As `repr(outline_of(..., sized=False))` has it."""
    ranked = (f"{dtype}[{len(sizes)}]" for dtype, sizes in described_tensors(outline))
    return repr(filled(outline, ranked))


def take_apart(output: Any, tensors: list[Any], strict: bool = True) -> Builder:
    """Add the output's tensors to `tensors`, and return what builds its like from other tensors.

    Unless `strict`, an object that cannot be taken apart is kept as it is.
    """
    kind, inner = type(output), functools.partial(take_apart, tensors=tensors, strict=strict)
    if isinstance(output, torch.Tensor):
        tensors.append(output)
        return next
    if output is None or kind is str:
        return lambda _: output
    if kind in (tuple, list) or (isinstance(output, tuple) and hasattr(kind, "_make")):
        items, make = [inner(item) for item in output], getattr(kind, "_make", kind)
        return lambda new: make([build(new) for build in items])
    if kind in (dict, OrderedDict):
        parts = {key: inner(item) for key, item in output.items()}
        return lambda new: kind({key: build(new) for key, build in parts.items()})
    if not dataclasses.is_dataclass(output):
        if not strict:
            return lambda _: output
        advice = " (pass use_cache=False)" if "Cache" in kind.__name__ else ""
        raise Fallback(f"it returns an object of type {kind.__name__}, not just tensors{advice}")
    parts = {name: inner(getattr(output, name)) for name in _fields(output)}
    if isinstance(output, dict):  # as the outputs of transformers are, which leave out each None
        return lambda new: _with_fields(kind.__new__(kind), parts, new)
    blank: Any = copy.copy(output)
    for name in parts:
        object.__setattr__(blank, name, None)
    return lambda new: _with_fields(copy.copy(blank), parts, new)


def _fields(record: Any) -> list[str]:
    declared = (field.name for field in dataclasses.fields(record))
    return list(dict.fromkeys([*declared, *getattr(record, "__dict__", ())]))


def _with_fields(record: Any, parts: Any, tensors: Iterator[Any]) -> Any:
    """It does not call __init__, which may change the values that it is given."""
    for name, build in parts.items():
        object.__setattr__(record, name, value := build(tensors))
        if isinstance(record, dict) and value is not None:
            record[name] = value
    return record


def result_outline(output: Any) -> Any:
    """An output as plain containers, with a string for each tensor that `take_apart` finds."""
    if isinstance(output, torch.Tensor):
        return "array"
    if isinstance(output, tuple | list):
        return (list if type(output) is list else tuple)(map(result_outline, output))
    if dataclasses.is_dataclass(output):
        output = {name: getattr(output, name) for name in _fields(output)}
        output = {name: value for name, value in output.items() if value is not None}
    if isinstance(output, dict):
        keys = (key if type(key) is int else str(key) for key in output)
        return dict(zip(keys, map(result_outline, output.values()), strict=True))
    return None


def to_arrays(tensors: Iterable[Any]) -> list[Any]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]
