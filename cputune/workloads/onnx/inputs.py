"""What an ONNX file says about itself: its inputs and its external data."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cputune.errors import InputError
from cputune.hardware.detect import free_memory
from cputune.kernels.graph import model_proto
from cputune.units import size

Inputs = dict[str, Any]

# By the numbers of TensorProto.DataType. onnx has this table, but takes over a second to import.
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2"}
DTYPES |= {11: "f8", 12: "u4", 13: "u8"}


def read_graph(path: Path) -> Any:
    try:
        graph = model_proto().FromString(path.read_bytes()).graph
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path.") from None
    except Exception as error:  # protobuf's DecodeError
        raise InputError(f"{path} is not an ONNX model ({error}); give an .onnx file.") from None
    if not graph.output:
        raise InputError(f"{path} holds no ONNX graph; give an .onnx file.")
    return graph


def _tensors(graph: Any) -> Iterator[Any]:
    """Also those of Constant nodes, and of the branches and bodies of control flow."""
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        yield from (attribute.t, *attribute.tensors)
        for inner in (attribute.g, *attribute.graphs):
            yield from _tensors(inner)


def external_files(graph: Any) -> list[str]:
    entries = (entry for tensor in _tensors(graph) for entry in tensor.external_data)
    return sorted({entry.value for entry in entries if entry.key == "location"})


def _generate(value: Any, shape: list[int]) -> NDArray[Any]:
    element = value.type.tensor_type.elem_type
    if element not in DTYPES:
        raise InputError(
            f"input {value.name!r} has a type that cannot be generated; pass it in inputs=."
        )
    if (needed := 8 * np.prod(shape, dtype=float)) > free_memory() / 2:
        raise InputError(f"input {value.name!r} {shape} needs {size(needed)}; use smaller dims.")
    dtype, rng = np.dtype(DTYPES[element]), np.random.default_rng(0)
    if "mask" in value.name.lower():
        return np.ones(shape, dtype)
    # Whole numbers are often indices, and 0 and 1 are valid in nearly every table.
    data = rng.integers(0, 2, shape) if dtype.kind in "iub" else rng.standard_normal(shape)
    return np.asarray(data, dtype)


def _taken(value: Any, given: Any) -> Any:
    """As in `InferenceSession.run`, a list gets the tensor's type and an array keeps its own."""
    if not value.type.HasField("tensor_type") or isinstance(given, np.ndarray):
        return given
    try:
        return np.asarray(given, DTYPES.get(value.type.tensor_type.elem_type))
    except (TypeError, ValueError) as error:
        raise InputError(f"input {value.name!r} is no tensor ({error}); give an array.") from None


def complete_inputs(
    graph: Any, given: Mapping[str, Any], dims: Mapping[str, int]
) -> tuple[Inputs, list[str]]:
    """`given` plus generated inputs, and the dynamic dimensions that were taken to be 1."""
    constants = {tensor.name for tensor in graph.initializer}
    wanted = {value.name: value for value in graph.input}
    if unknown := given.keys() - wanted.keys():
        raise InputError(f"the model has no input {min(unknown)!r}; it has {', '.join(wanted)}.")
    shapes = {
        name: [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{name}[{axis}]"
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        ]
        for name, value in wanted.items()
        if name in given or name not in constants
    }
    dynamic = sorted({dim for shape in shapes.values() for dim in shape if isinstance(dim, str)})
    for name, length in dims.items():
        if name not in dynamic:
            has = ", ".join(dynamic) or "none"
            raise InputError(f"the model has no dynamic dimension {name!r}; it has {has}.")
        if not isinstance(length, Integral) or length < 1:
            raise InputError(f"dimension {name}={length!r} is not valid; use 1 or more.")
    inputs = {name: _taken(wanted[name], value) for name, value in given.items()}
    lengths = {
        dim: length
        for name, array in inputs.items()
        for dim, length in zip(shapes[name], getattr(array, "shape", ()), strict=False)
        if isinstance(dim, str)
    } | dict(dims)
    for name in shapes.keys() - inputs.keys():
        shape = [lengths.get(dim, 1) if isinstance(dim, str) else dim for dim in shapes[name]]
        inputs[name] = _generate(wanted[name], shape)
    return {name: inputs[name] for name in shapes}, [dim for dim in dynamic if dim not in lengths]
