"""ONNX Runtime, Microsoft's engine for ONNX graphs."""

import json
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..fallback import Fallback
from ..graphs import Additions, attribute, model_proto, operators_in
from ..host import has_vnni, thread_ids
from ..sessions import open_session, session_options
from .base import ModelBackend, listed

# Shorter sums gain nothing in int8, and are often no layers: positions times frequencies, say.
LEAST_TERMS = 16
_TINY = 1e-20


class OnnxRuntime(ModelBackend):
    name, label = "onnxruntime", "ONNX Runtime"
    packages = ("onnxruntime",)
    converters: ClassVar = {"float32": (), "int8": ("onnx",)}
    axes = ("threads", "wait", "packed", "fused")
    takes_shapes = True

    @classmethod
    def usual_speedup(cls, precision: str) -> float:
        return 2.3 if precision == "float32" else 2.0 if has_vnni() else 3.5

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        if precision == "int8":
            _write_int8(graph, folder / "model.onnx")
        else:
            super().convert(graph, folder, precision, samples)
        found = model_proto().FromString((folder / "model.onnx").read_bytes()).graph
        weights = {tensor.name for tensor in found.initializer}
        shapes = (v.type.tensor_type.shape.dim for v in found.input if v.name not in weights)
        names = [[size.dim_param for size in shape] for shape in shapes]
        (folder / "dimensions.json").write_text(json.dumps(names))
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        self._path, self._is_fused = folder / "model.onnx", options.get("fused", True)
        settings = session_options(options)
        settings.log_severity_level = 4  # A failed call is raised, and need not be printed too.
        dimensions = json.loads((folder / "dimensions.json").read_text())
        for names, shape in zip(dimensions, shapes or (), strict=False):
            for name, size in zip(names, shape, strict=False):
                if name:
                    settings.add_free_dimension_override_by_name(name, size)
        before = thread_ids()
        self._session = open_session(self._path, settings)
        # Its pool is the caller and the threads that have appeared.
        self._threads = len(thread_ids() - before) + 1 if before else options.get("threads")
        self.survives_fork = options.get("threads") == 1
        self._names = [value.name for value in self._session.get_inputs()]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        return self._session.run(None, dict(zip(self._names, arrays, strict=True)))

    def threads(self) -> int | None:
        return self._threads

    def facts(self) -> dict[str, str]:
        return {"fusions": fusions(self._path) if self._is_fused else "none"}


def fusions(path: Path) -> str:
    """What ONNX Runtime's optimiser puts into a graph, and what it takes out."""
    with tempfile.TemporaryDirectory() as folder:
        settings = session_options({"packed": False, "threads": 1})
        settings.log_severity_level = 3
        settings.optimized_model_filepath = str(optimised := Path(folder, "optimised.onnx"))
        settings.add_session_config_entry(
            "session.optimized_model_external_initializers_file_name", "weights"
        )
        open_session(path, settings)
        before, after = Counter(operators_in(path)), Counter(operators_in(optimised))
    added, removed = listed(after - before), listed(before - after)
    return f"{added or 'nothing new'} in place of {removed}" if removed else added or "none"


def _weight_of(node: Any, matrices: Mapping[str, Any]) -> Any:
    """The constant matrix by which a plain matrix product multiplies its rows, if any."""
    if node.op_type not in ("MatMul", "Gemm") or node.input[1] not in matrices:
        return None
    if attribute(node, "transA") or {attribute(node, each, 1) for each in ("alpha", "beta")} != {1}:
        return None
    weight = matrices[node.input[1]]
    weight = weight.T if attribute(node, "transB") else weight
    return weight if len(weight) >= LEAST_TERMS else None


def _write_int8(graph: Path, target: Path) -> None:
    """Give each row of a product's input a scale of its own.

    ONNX Runtime's quantiser takes one scale for the whole input, so a row of large values would
    cost the rest of its batch their digits.
    """
    import numpy as np
    import onnx
    from onnx.numpy_helper import to_array

    model = onnx.load(graph)
    is_matrix = (t for t in model.graph.initializer if len(t.dims) == 2 and t.data_type == t.FLOAT)
    matrices = {tensor.name: to_array(tensor) for tensor in is_matrix}
    # Without VNNI, sums of full-range products overflow 16 bits.
    steps, add, rounded = 127 if has_vnni() else 63, Additions(model, "int8"), {}
    unit, zero = add.constant(1 / 127), add.constant(128, "uint8")
    for node in model.graph.node:
        if node.op_type == "Transpose" and node.input[0] in matrices:
            matrices[node.output[0]] = matrices[node.input[0]].transpose(attribute(node, "perm"))
        if (weight := _weight_of(node, matrices)) is None:
            add.nodes.append(node)
            continue
        if (rows := node.input[0]) not in rounded:
            largest = add.reduced("ReduceMax", add.node("Abs", rows), -1)
            largest = add.node("Max", largest, add.constant(_TINY))
            rounded[rows] = (
                add.node("QuantizeLinear", add.node("Div", rows, largest), unit, zero),
                largest,
            )
        scales = np.maximum(np.abs(weight).max(axis=0), _TINY) / steps
        operands = rounded[rows][0], add.constant(np.rint(weight / scales), "int8")
        product = add.node(
            "MatMulIntegerToFloat",
            *operands,
            unit,
            add.constant(scales),
            zero,
            domain="com.microsoft",
        )
        restored, biases = add.node("Mul", product, rounded[rows][1]), filter(None, node.input[2:])
        add.node("Sum", restored, *biases, output=node.output[0])
    if not rounded:
        raise Fallback("it has no matrix product with float32 weights to quantise")
    _replace_nodes(model, add.nodes)
    if all(each.domain != "com.microsoft" for each in model.opset_import):
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, target, save_as_external_data=True, location="weights", convert_attribute=True)


def _replace_nodes(model: Any, nodes: list[Any]) -> None:
    """Also drop the float32 weights, and their transpositions, that nothing reads any more."""

    def read_by(node: Any) -> set[str]:
        inner = (read_by(each) for part in node.attribute for each in part.g.node)
        return set(node.input).union(*inner)

    needed, kept = {value.name for value in (*model.graph.input, *model.graph.output)}, []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed |= read_by(node)
            kept.append(node)
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    for field, items in ((model.graph.node, reversed(kept)), (model.graph.initializer, weights)):
        del field[:]
        field.extend(items)
