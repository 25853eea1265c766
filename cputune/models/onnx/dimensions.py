"""The sizes of an ONNX model's dynamic dimensions, which may be arithmetic on each other."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from fractions import Fraction
from numbers import Integral
from typing import Any

from cputune.errors import InputError

MAX_FORMULA_CHARACTERS = 500
# Decoders name this sum without spelling it out.
KNOWN_FORMULAS = {"total_sequence_length": "past_sequence_length + sequence_length"}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
}
# As SymPy and PyTorch's exporter print them.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "floor": math.floor,
    "ceil": math.ceil,
    "ceiling": math.ceil,
    "ceiltoint": math.ceil,
    "floortoint": math.floor,
    "floordiv": operator.floordiv,
    "inttruediv": operator.truediv,
    "mod": operator.mod,
    "min": min,
    "max": max,
}


class Formula:
    """Such as "past_sequence_length + 1". It is walked, never run. ValueError if it is none."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: set[str] = set()
        try:
            self._value = self._read(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError as error:
            raise ValueError(text) from error

    def _read(self, node: ast.expr) -> Callable[[Mapping[str, int]], Fraction]:
        match node:
            case ast.Constant(int(number)):
                return lambda sizes: Fraction(number)
            case ast.Name(name):
                self.names.add(name)
                return lambda sizes: Fraction(sizes.get(name, 1))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                function, operands = _OPERATORS[type(sign)], [left, right]
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                function, operands = _OPERATORS[type(unary)], [operand]
            case ast.Call(ast.Name(called), operands, []) if called.lower() in _FUNCTIONS:
                function = _FUNCTIONS[called.lower()]
            case _:
                raise ValueError(self.text)
        parts = [self._read(operand) for operand in operands]
        return lambda sizes: Fraction(function(*(part(sizes) for part in parts)))

    def size(self, sizes: Mapping[str, int]) -> int:
        """Names that `sizes` lacks are 1. Negative where the formula has no value."""
        try:
            return math.floor(self._value(sizes))
        except (ZeroDivisionError, TypeError):
            return -1

    def solve(self, name: str, size: int, sizes: Mapping[str, int]) -> dict[str, int]:
        """The least `name` that gives `size`, if the formula grows with it and there is one."""
        low, high = 0, 2**40
        while low < high:
            middle = (low + high) // 2
            if self.size({**sizes, name: middle}) < size:
                low = middle + 1
            else:
                high = middle
        return {name: low} if self.size({**sizes, name: low}) == size else {}


def _formula(dim: str, dims: Collection[str]) -> Formula | None:
    if dim in KNOWN_FORMULAS and (known := Formula(KNOWN_FORMULAS[dim])).names <= set(dims):
        return known
    if dim.isidentifier() or len(dim) > MAX_FORMULA_CHARACTERS:
        return None
    try:
        formula = Formula(dim)
    except ValueError:
        return None
    # "batch-size" and "-1" are names, unless other inputs show that this is arithmetic.
    is_a_name = re.fullmatch(r"[\w/-]+", dim) and not formula.names & set(dims)
    return None if is_a_name else formula


def sizes_of(
    dims: Collection[str], seen: Mapping[str, int], asked: Mapping[str, int]
) -> tuple[dict[str, int], list[str]]:
    """The size of each of `dims`, and the names that were taken to be 1.

    `seen` are sizes in the inputs that the user gave, and `asked` is their `dims=`.
    """
    formulas = {dim: formula for dim in dims if (formula := _formula(dim, dims))}
    names = {*(dim for dim in dims if dim not in formulas)}
    names.update(*(formula.names for formula in formulas.values()))
    for name, size in asked.items():
        if name not in names and name not in formulas:
            has = ", ".join(sorted(names)) or "none"
            raise InputError(f"the model has no dynamic dimension {name!r}; it has {has}.")
        if not isinstance(size, Integral) or size < 0:
            raise InputError(f"dimension {name}={size!r} is not valid; use 0 or more.")
    sizes = {name: int(size) for name, size in {**seen, **asked}.items()}
    for dim, formula in formulas.items():
        if dim in sizes and (unknown := sorted(formula.names - sizes.keys())):
            sizes |= formula.solve(unknown[0], sizes[dim], sizes)
    assumed = sorted(names - sizes.keys())
    sizes |= dict.fromkeys(assumed, 1)
    for dim, formula in formulas.items():
        if sizes.setdefault(dim, formula.size(sizes)) < 0:
            used = ", ".join(f"{name}={sizes[name]}" for name in sorted(formula.names))
            raise InputError(f"dimension {dim!r} has no size with {used}; set others in dims=.")
    return sizes, assumed
