"""Getting OpenVINO's quickest int8 products with no calibration. The snippet carries this module.

Those kernels need an input's range in advance, and a calibrated one would clip a transformer's
rare large values. So each row is divided by its own largest value, and multiplied back after.
"""

import math
from typing import Any

# With fewer rows the time goes to reading weights, and OpenVINO's own finer scales cost nothing.
MANY_ROWS = 64
# Neither gives more in magnitude than its input, or less than minus this.
_DEEPEST = {"Gelu": 0.17, "Relu": 0.0}
_TINY = 1e-20


def _weight_of(node: Any) -> Any:
    """The constant behind the second input of a matrix product or a convolution, if any."""
    source = node.input_value(1).get_node()
    while source.get_type_name() in ("Transpose", "Reshape", "Convert", "Multiply"):
        source = source.input_value(0).get_node()
    return source if source.get_type_name() == "Constant" else None


def _has_many_rows(openvino: Any, node: Any) -> bool:
    """Whether it multiplies a fixed, large number of rows by a matrix of 8-bit weights."""
    if node.get_type_name() != "MatMul" or node.get_attributes()["transpose_a"]:
        return False
    rows, weight = node.input_value(0), _weight_of(node)
    return bool(
        weight
        and weight.get_element_type() == openvino.Type.i8
        and node.get_input_partial_shape(1).rank == 2
        and rows.get_element_type() == openvino.Type.f32
        and rows.get_partial_shape().is_static
        and math.prod(list(rows.get_shape())[:-1]) >= MANY_ROWS
    )


def _extremes(ops: Any, rows: Any) -> tuple[Any, Any]:
    return ops.reduce_max(rows, [-1], True), ops.reduce_min(rows, [-1], True)


def _largest(ops: Any, rows: Any, products: set[Any]) -> Any:
    """For each row, at least its largest magnitude.

    After one of `products`, a bias and an activation, it comes from the product itself. Those
    steps can then share one pass over the widest array of a transformer.
    """
    import numpy as np

    if (deepest := _DEEPEST.get(rows.get_node().get_type_name())) is not None:
        added = rows.get_node().input_value(0).get_node()
        terms = added.input_values() if added.get_type_name() == "Add" else []
        for product, bias in zip(terms, reversed(terms), strict=True):
            if product in products and bias.get_node().get_type_name() == "Constant":
                (unit, scale), biases = product.get_node().input_values(), bias.get_node().data
                most, least = (ops.multiply(each, scale) for each in _extremes(ops, unit))
                depth = ops.clamp(ops.subtract(-biases.min(), least), _TINY, max(deepest, _TINY))
                return ops.maximum(ops.add(most, biases.max()), depth)
    most, least = _extremes(ops, rows)
    return ops.maximum(ops.maximum(most, ops.negative(least)), np.float32(_TINY))


def _scale_rows(openvino: Any, model: Any) -> bool:
    """Whether it changed any product."""
    import numpy as np

    ops, scaled, products = openvino.opset13, dict[Any, Any](), set[Any]()
    low, high = np.array([-128 / 127, 1], np.float32)
    for node in (node for node in model.get_ordered_ops() if _has_many_rows(openvino, node)):
        rows, weights = node.input_values()
        if rows not in scaled:
            largest = _largest(ops, rows, products)
            unit = ops.multiply(rows, ops.divide(high, largest))
            scaled[rows] = ops.fake_quantize(unit, low, high, low, high, 256), largest
        rounded, largest = scaled[rows]
        product = ops.matmul(rounded, weights, False, node.get_attributes()["transpose_b"])
        node.output(0).replace(restored := ops.multiply(product, largest).output(0))
        products.add(restored)
    return bool(products)
