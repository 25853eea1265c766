"""What an ONNX file says about itself: its inputs and its external data."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cputune.errors import InputError
from cputune.hardware.detect import free_memory
from cputune.models.onnx.archive import read_arrays
from cputune.models.onnx.dimensions import sizes_of
from cputune.runtime.graphs import model_proto
from cputune.units import size

Inputs = dict[str, Any]
Shapes = dict[str, list[int | str]]

SHOWN_GROUPS = 8
# Such as "input_lengths", "x_lens" and "seqLen", but not "max_length", which limits an output.
_LENGTH = re.compile(
    r"(?!max|min)(|.*[\W_]|.*seq|.*(?-i:(?=L)))(length|len)s?([\W_]*[0-9]+)?", re.I
)

# By the numbers of TensorProto.DataType. onnx has this table, but takes over a second to import.
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2"}
DTYPES |= {11: "f8", 12: "u4", 13: "u8"}


def read_graph(path: Path) -> Any:
    try:
        graph = model_proto().FromString(path.read_bytes()).graph
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path.") from None
    except Exception as error:  # protobuf's DecodeError
        raise InputError(f"{path} is not an ONNX model; give an .onnx file.") from error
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
    # NumPy limits the other sizes of an empty array too.
    if 8 * math.prod(filter(None, shape)) > (limit := free_memory() / 2):
        raise InputError(
            f"input {value.name!r} {shape} needs over {size(limit)}; use smaller dims."
        )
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
        raise InputError(f"input {value.name!r} is no tensor; give an array.") from error


def read_inputs(path: Path, graph: Any) -> Inputs:
    """Arrays are often saved in NumPy's default types, so each gets the model's own."""
    arrays = read_arrays(path)
    for value in graph.input:
        dtype = DTYPES.get(value.type.tensor_type.elem_type)
        if dtype and value.name in arrays:
            saved = arrays[value.name]
            if saved.dtype.kind in "biuf":
                with np.errstate(all="ignore"):
                    cast = arrays[value.name] = saved.astype(dtype)
                if cast.dtype.kind == "f" or np.array_equal(cast, saved):
                    continue
            raise InputError(
                f"input {value.name!r} in {path} does not fit the model's {np.dtype(dtype)}; "
                "save it with that type."
            )
    return arrays


def _sequence_length(name: str, shapes: Shapes, sizes: Mapping[str, int]) -> int | None:
    """For an input such as "audio_lengths": the full length of the sequence that it is about."""
    if name in sizes:
        return sizes[name]

    def words(text: str) -> set[str]:
        found = {word.lower().rstrip("s") for word in re.findall(r"[A-Za-z][a-z]*", text)}
        return found - {"len", "length"}

    def dynamic(dims: list[int | str]) -> list[int]:
        return [sizes[dim] for dim in dims if isinstance(dim, str)]

    def unbatched(dims: list[int | str]) -> list[int | str]:
        batch = [dim for dim in shapes[name] if isinstance(dim, str) and dim in dims]
        return [dim for dim in dims if dim not in batch] if batch else dims[1:] or dims

    others = {
        other: unbatched(dims) for other, dims in shapes.items() if not _LENGTH.fullmatch(other)
    }
    sequences = [other for other, dims in others.items() if dims]
    if not sequences:
        return None

    def nearness(other: str) -> tuple[int, bool, bool]:
        return len(words(other) & words(name)), len(shapes[other]) > 1, bool(dynamic(others[other]))

    nearest = max(sequences, key=nearness)
    return max(dynamic(others[nearest]) or map(int, others[nearest]))


def _listed(described: Mapping[str, str]) -> str:
    """On one line. A decoder has dozens of inputs that are alike."""
    groups: dict[str, list[str]] = {}
    for name, description in described.items():
        groups.setdefault(description, []).append(name)
    parts = [
        f"{names[0]} and {len(names) - 1} more {text}"
        if len(names) > 3
        else f"{' and '.join(names)} {text}"
        for text, names in groups.items()
    ]
    return ", ".join(parts if len(parts) <= SHOWN_GROUPS else [*parts[:SHOWN_GROUPS], "others"])


def complete_inputs(
    graph: Any, given: Mapping[str, Any], dims: Mapping[str, int]
) -> tuple[Inputs, list[str], str]:
    """`given` plus generated inputs; the dimensions taken to be 1; and what was generated."""
    constants = {tensor.name for tensor in graph.initializer}
    wanted = {value.name: value for value in graph.input}
    if unknown := given.keys() - wanted.keys():
        raise InputError(f"the model has no input {min(unknown)!r}; it has {', '.join(wanted)}.")
    shapes: Shapes = {
        name: [
            dim.dim_value if dim.dim_value > 0 else dim.dim_param or f"{name}[{axis}]"
            for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        ]
        for name, value in wanted.items()
        if name in given or name not in constants
    }
    dynamic = sorted({dim for shape in shapes.values() for dim in shape if isinstance(dim, str)})
    inputs = {name: _taken(wanted[name], value) for name, value in given.items()}
    seen = {
        dim: length
        for name, array in inputs.items()
        for dim, length in zip(shapes[name], getattr(array, "shape", ()), strict=False)
        if isinstance(dim, str)
    }
    sizes, assumed = sizes_of(dynamic, seen, dims)
    described = {}
    for name in [name for name in shapes if name not in inputs]:
        shape = [sizes[dim] if isinstance(dim, str) else dim for dim in shapes[name]]
        array = inputs[name] = _generate(wanted[name], shape)
        described[name] = f"{array.dtype}{shape}"
        if _LENGTH.fullmatch(name) and array.dtype.kind in "iuf" and math.prod(shape[1:]) == 1:
            # Lengths in floats are fractions of the longest.
            length = 1 if array.dtype.kind == "f" else _sequence_length(name, shapes, sizes)
            if length is not None:
                array[...] = np.asarray(length)
                described[name] += f" = {length}"
    return {name: inputs[name] for name in shapes}, assumed, _listed(described)


def batched_inputs(graph: Any, inputs: Inputs) -> list[str]:
    """The inputs that start with the batch: the first dynamic dimension that any starts with."""
    firsts = {
        value.name: (dim.dim_param, len(inputs[value.name]))
        for value in graph.input
        for dim in value.type.tensor_type.shape.dim[:1]
        if dim.dim_value <= 0 and getattr(inputs.get(value.name), "ndim", 0)
    }
    return [name for name, first in firsts.items() if first == next(iter(firsts.values()))]
