"""Noticing empty arrays that OpenVINO would get wrong. The exported snippet carries this module.

A product over no terms leaves an earlier call's numbers in its output, and a range that runs
against its step is counted as if it ran with it.
"""

from typing import Any


def _sizes_at_risk(ops: Any, node: Any) -> list[Any]:
    """Whole numbers of which one is 0 if this operation would go wrong."""
    kind, given = node.get_type_name(), node.input_values()
    if kind == "Range" and node.get_output_partial_shape(0).is_dynamic:
        start, stop, step = given
        span = ops.multiply(ops.subtract(stop, start), step)
        # Comparing with 0 would need a constant of the range's own number type.
        is_forward = ops.equal(span, ops.abs(span))
        return [ops.reshape(ops.convert(is_forward, "i64"), [1], False)]
    if kind == "Einsum":
        return [ops.shape_of(value) for value in given]
    if kind == "MatMul":
        shape = given[1].get_partial_shape()
        axis = -1 if node.get_attributes()["transpose_b"] or shape.rank == 1 else -2
        if shape.rank.is_dynamic or not shape[axis].min_length:
            return [ops.gather(ops.shape_of(given[1]), [axis], 0)]
    return []


def _add_least_size(ops: Any, model: Any) -> bool:
    """Gives the model a last output with the least of those, if it has such operations."""
    sizes = [size for node in model.get_ops() for size in _sizes_at_risk(ops, node)]
    if sizes:
        model.add_results([ops.result(ops.reduce_min(ops.concat(sizes, 0), 0))])
    return bool(sizes)
