"""The ONNX graph of a layer."""

from typing import Any

from cputune.kernels.spec import Spec
from cputune.runtime.graphs import model_proto

OPSET, IR_VERSION = 20, 9  # the first with Gelu
FLOAT, EXTERNAL = 1, 1  # TensorProto's DataType and DataLocation


def _batch_of(name: str, width: int) -> dict[str, Any]:
    shape = {"dim": [{"dim_param": "batch"}, {"dim_value": width}]}
    return {"name": name, "type": {"tensor_type": {"elem_type": FLOAT, "shape": shape}}}


def _constant(name: str, *dims: int) -> dict[str, Any]:
    """Its data is handed to the session apart, which saves copies and protobuf's 2 GB limit."""
    return {
        "name": name,
        "data_type": FLOAT,
        "dims": dims,
        "data_location": EXTERNAL,
        "external_data": [{"key": "location", "value": name}],
    }


def layer_model(inputs: int, outputs: int, has_bias: bool, spec: Spec) -> bytes:
    """From "x" to "y", with the constants "w" and "b"."""
    # The optimiser fuses an activation into Gemm only, and makes a Gemm only out of MatMul + Add.
    steps = [("Gemm" if spec.fused and not has_bias else "MatMul", ["w"])]
    constants = [_constant("w", inputs, outputs)]
    if has_bias:
        steps.append(("Add", ["b"]))
        constants.append(_constant("b", outputs))
    if spec.activation != "none":
        steps.append((spec.activation.capitalize(), []))
    values = ["x", *(operator for operator, _ in steps[:-1]), "y"]
    graph = {
        "name": "linear",
        "node": [
            {"op_type": operator, "input": [values[i], *operands], "output": [values[i + 1]]}
            for i, (operator, operands) in enumerate(steps)
        ],
        "input": [_batch_of("x", inputs)],
        "output": [_batch_of("y", outputs)],
        "initializer": constants,
    }
    model = model_proto()(ir_version=IR_VERSION, opset_import=[{"version": OPSET}], graph=graph)
    return bytes(model.SerializeToString())
