"""Noticing integers that OpenVINO would get wrong. The exported snippet carries this module."""

import functools
from typing import Any

# It holds every integer in 32 bits, and does some of their arithmetic in float32.
LARGEST_EXACT = 2**24
_MULTIPLYING = ("Multiply", "Power", "BitwiseLeftShift", "ReduceProd")
# How large a value can be: as the model has it, a count of input values, or as the input has it.
_FIXED, _COUNTED, _ANY = range(3)


def _in_floats(ops: Any, node: Any) -> list[Any]:
    """Values that are at least as large as those that an integer operation works with."""
    kind, given = node.get_type_name(), node.input_values()
    first, last = ops.convert(given[0], "f32"), ops.convert(given[-1], "f32")
    if kind in ("Add", "Subtract", "Multiply", "Power"):
        return [getattr(ops, kind.lower())(first, last)]
    if kind == "BitwiseLeftShift":
        return [ops.multiply(first, ops.power(ops.convert(ops.constant(2), "f32"), last))]
    if kind in ("ReduceSum", "CumSum"):
        return [ops.reduce_sum(ops.abs(first), given[1])]
    if kind == "ReduceProd":
        return [ops.reduce_prod(first, given[1])]
    if kind == "MatMul":
        flips = (node.get_attributes()[f"transpose_{side}"] for side in "ab")
        return [ops.matmul(ops.abs(first), ops.abs(last), *flips)]
    if kind in ("Divide", "Mod", "FloorMod"):
        return [first, last]
    return [first] if kind == "Convert" and given[0].get_element_type().is_real() else []


def _add_largest_integer(ops: Any, model: Any) -> bool:
    """Gives the model a last output with that, if it does integer arithmetic on its inputs."""
    reach: dict[Any, int] = {}
    values = []
    for node in model.get_ordered_ops():
        kind = node.get_type_name()
        if kind in ("Constant", "ShapeOf", "Result"):
            continue
        given = (reach.get(value.get_node().get_name(), _FIXED) for value in node.input_values())
        if not (level := _ANY if kind == "Parameter" else max(given, default=_FIXED)):
            continue
        types = [output.get_element_type() for output in node.outputs()]
        if all(each.bitwidth <= 8 for each in types):
            level = _COUNTED
        elif kind in _MULTIPLYING or any(each.is_real() for each in types):
            level = _ANY
        reach[node.get_name()] = level
        if level == _ANY and kind != "Parameter" and types[0].is_integral():
            values += _in_floats(ops, node)
    if values:
        flat = (ops.reshape(ops.abs(value), [-1], False) for value in values)
        largest = functools.reduce(ops.maximum, (ops.reduce_max(value, 0) for value in flat))
        model.add_results([ops.result(largest)])
    return bool(values)
