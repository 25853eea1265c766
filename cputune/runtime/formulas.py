"""Arithmetic and conditions on the sizes of arrays, as exporters write them."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.And: lambda *parts: all(parts),
    ast.Or: lambda *parts: any(parts),
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
# By their names in lower case, as SymPy and PyTorch print them.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("floor", "floortoint"), math.floor),
    **dict.fromkeys(("ceil", "ceiling", "ceiltoint"), math.ceil),
    **dict.fromkeys(("trunc", "int"), math.trunc),
    **dict.fromkeys(("float", "sym_float"), Fraction),
    **dict.fromkeys(("min", "sym_min"), min),
    **dict.fromkeys(("max", "sym_max"), max),
    "abs": abs,
    "floordiv": operator.floordiv,
    "inttruediv": operator.truediv,
    "mod": operator.mod,
}


class Formula:
    """Such as "past_length + 1" or "2 <= s0 and s1 == s0". The text is parsed, and never run.

    Raises ValueError for any other kind of expression.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.names: set[str] = set()
        try:
            self._value = self._read(ast.parse(text.strip(), mode="eval").body)
        except SyntaxError as error:
            raise ValueError(text) from error

    def _read(self, node: ast.expr) -> Callable[[Mapping[str, int]], Fraction]:
        function: Callable[..., Any]
        operands: list[ast.expr]
        match node:
            case ast.Constant(int(number) | float(number)) if math.isfinite(number):
                return lambda sizes: Fraction(number)
            case ast.Name(name):
                self.names.add(name)
                return lambda sizes: Fraction(sizes.get(name, 1))
            case ast.BinOp(ast.Name() as base, ast.Pow(), ast.Constant(2 | 3 as power)):
                function, operands = lambda value: value**power, [base]
            case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]) if (
                type(sign) in _OPERATORS
            ):
                function, operands = _OPERATORS[type(sign)], [left, right]
            case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
                function, operands = _OPERATORS[type(unary)], [operand]
            case ast.BoolOp(joining, operands):
                function = _OPERATORS[type(joining)]
            case ast.IfExp(test, body, other):
                function, operands = lambda holds, a, b: a if holds else b, [test, body, other]
            case ast.Call(ast.Name(called) | ast.Attribute(attr=called), operands, []) if (
                called.lower() in _FUNCTIONS
            ):
                function = _FUNCTIONS[called.lower()]
            case _:
                raise ValueError(self.text)
        parts = [self._read(operand) for operand in operands]
        return lambda sizes: Fraction(function(*(part(sizes) for part in parts)))

    def value(self, sizes: Mapping[str, int]) -> int:
        """Names that `sizes` lacks are 1. A true condition is 1, and a formula with no value -1."""
        try:
            return math.floor(self._value(sizes))
        except (ZeroDivisionError, TypeError):
            return -1
