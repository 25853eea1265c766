"""ONNX Runtime's operators for tree ensembles, which compare and add in float64 here."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ...backends import ModelBackend
from ...host import load_onnxruntime
from ...sessions import open_session, session_options

ML_DOMAIN, IR_VERSION = "ai.onnx.ml", 10
# The codes of TreeEnsemble's nodes_modes.
AT_MOST, MEMBER = 0, 6


class OnnxRuntime(ModelBackend):
    name, label = "onnxruntime", "ONNX Runtime"
    graph_format = "trees"
    packages = ("onnxruntime",)
    converters: ClassVar = {"float32": ("onnx",)}
    axes = ("threads",)

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        from onnx import TensorProto, helper

        from ..trees import Trees

        trees = Trees.load(graph)
        # Only the older operator has leaves with several values, and it returns float32.
        is_old = trees.values.shape[1] > 1
        nodes = _old_nodes(trees) if is_old else [_tree_node("TreeEnsemble", _attributes(trees))]
        rows, scores = (
            helper.make_tensor_value_info(name, TensorProto.DOUBLE, ["n", int(size)])
            for name, size in (("rows", trees.width), (nodes[-1].output[0], len(trees.base)))
        )
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(ML_DOMAIN, 3 if is_old else 5)]
        model = helper.make_model(
            helper.make_graph(nodes, "trees", [rows], [scores]),
            opset_imports=versions,
            ir_version=IR_VERSION,
        )
        (folder / "model.onnx").write_bytes(model.SerializeToString())
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        settings = session_options({"threads": options["threads"]})
        settings.log_severity_level = 4
        self._session = open_session(folder / "model.onnx", settings)
        self._outputs = [self._session.get_outputs()[0].name]
        # The Python wrapper's checks, and new options for each run, would add a third to one row.
        self._native, self._options = self._session._sess, load_onnxruntime().RunOptions()
        self._idle: list[tuple[Any, Any, Any]] = []

    def _binding(self) -> tuple[Any, Any, Any]:
        """Arrays for one row and its scores, and their binding. It serves one call at a time."""
        import numpy as np

        binding, (given,) = self._session.io_binding(), self._session.get_inputs()
        (made,) = self._session.get_outputs()
        row, scores = np.zeros((1, given.shape[1])), np.zeros((1, made.shape[1]))
        binding.bind_input(given.name, "cpu", 0, row.dtype, row.shape, row.ctypes.data)
        binding.bind_output(made.name, "cpu", 0, scores.dtype, scores.shape, scores.ctypes.data)
        return row, scores, binding._iobinding

    def __call__(self, arrays: Sequence[Any]) -> Any:
        if len(rows := arrays[0]) != 1:
            feed = {"rows": rows.astype("d", "C", copy=False)}
            return self._native.run(self._outputs, feed, self._options)
        try:
            row, scores, binding = bound = self._idle.pop()
        except IndexError:
            row, scores, binding = bound = self._binding()
        row[...] = rows
        self._native.run_with_iobinding(binding, self._options)
        outputs = [scores.copy()]
        self._idle.append(bound)
        return outputs


def _tree_node(operator: str, attributes: Mapping[str, Any]) -> Any:
    from onnx import helper

    node = helper.make_node(operator, ["rows"], ["sums"], domain=ML_DOMAIN)
    node.attribute.extend(_attribute(name, value) for name, value in attributes.items())
    return node


def _old_nodes(trees: Any) -> list[Any]:
    """Sums that are as good as float64, from an operator that rounds them to float32.

    Each leaf is split into a coarse part, whose sums float32 holds exactly, and a small rest. The
    two are summed as separate outputs, and joined in float64.
    """
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    trees = trees.without_offsets()
    reach = np.maximum.reduceat(abs(trees.values), trees.roots).sum(axis=0)
    step = np.ldexp(1.0, np.frexp(reach)[1] - np.finfo(np.float32).nmant)
    coarse = np.round(trees.values / step) * step
    parts = [coarse, rest] if (rest := trees.values - coarse).any() else [coarse]
    attributes = _old_attributes(dataclasses.replace(trees, values=np.hstack(parts)))
    nodes = [
        _tree_node("TreeEnsembleRegressor", attributes),
        helper.make_node("Cast", ["sums"], ["wide"], to=TensorProto.DOUBLE),
    ]
    if len(parts) > 1 or trees.base.any():
        joining = np.tile(np.eye(len(trees.base)), (len(parts), 1))
        for name, value in (("joining", joining), ("base", trees.base)):
            tensor = numpy_helper.from_array(value)
            nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        nodes.append(helper.make_node("Gemm", ["wide", "joining", "base"], ["joined"]))
    return nodes


def _attribute(name: str, value: Any) -> Any:
    """onnx.helper looks at the type of each number, which takes seconds for a forest."""
    from onnx import AttributeProto, helper, numpy_helper

    if isinstance(value, int):
        return helper.make_attribute(name, value)
    if value.dtype.kind == "S":
        return AttributeProto(name=name, type=AttributeProto.STRINGS, strings=value.tolist())
    if value.dtype.kind in "ib":
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value.astype(int).tolist())
    return helper.make_attribute(name, numpy_helper.from_array(value))


def _attributes(trees: Any) -> dict[str, Any]:
    """For TreeEnsemble, which numbers splits and leaves apart, and needs a split in each tree."""
    import numpy as np

    is_leaf, tree_of = trees.left < 0, trees.tree_of
    is_split = ~is_leaf
    is_split[trees.roots] = True
    splits, leaves = np.flatnonzero(is_split), np.flatnonzero(is_leaf)
    split_number, leaf_number = np.cumsum(is_split) - 1, np.cumsum(is_leaf) - 1
    outputs, firsts = np.unique(trees.outputs, return_index=True)
    bases = np.zeros(len(trees.roots))
    bases[firsts] = trees.base[outputs]
    thresholds = trees.threshold[splits].astype(np.float64)
    is_coded = np.isin(splits, trees.members[:, 0])
    # A list of members cannot be empty, so a split that sends only NaN left becomes a comparison.
    thresholds[np.isnan(thresholds)] = -np.inf
    found = {
        "n_targets": len(trees.base),
        "tree_roots": split_number[trees.roots],
        "nodes_featureids": trees.feature[splits],
        "nodes_splits": np.where(is_coded, 0, thresholds),
        "nodes_modes": np.where(is_coded, MEMBER, AT_MOST).astype(np.uint8),
        "nodes_missing_value_tracks_true": trees.nan_left[splits],
        "leaf_targetids": trees.outputs[tree_of[leaves]],
        "leaf_weights": trees.values[leaves, 0] + bases[tree_of[leaves]],
    }
    for side, children in (("true", trees.left[splits]), ("false", trees.right[splits])):
        children = np.where(children < 0, splits, children)
        ends = is_leaf[children]
        found[f"nodes_{side}leafs"] = ends
        found[f"nodes_{side}nodeids"] = np.where(
            ends, leaf_number[children], split_number[children]
        )
    if is_coded.any():  # NaN ends each split's list of members.
        nodes, codes = trees.members.T
        ends = np.searchsorted(nodes, splits[is_coded], side="right")
        found["membership_values"] = np.insert(codes.astype(np.float64), ends, np.nan)
    return found


def _old_attributes(trees: Any) -> dict[str, Any]:
    """For TreeEnsembleRegressor, which numbers the nodes of each tree from 0. It omits `base`."""
    import numpy as np

    is_leaf, tree_of = trees.left < 0, trees.tree_of
    first = trees.roots[tree_of]
    is_listed = trees.values != 0
    is_listed[is_leaf & ~is_listed.any(axis=1), 0] = True
    leaves, outputs = np.nonzero(is_listed)
    return {
        "n_targets": trees.values.shape[1],
        "nodes_treeids": tree_of,
        "nodes_nodeids": np.arange(len(first)) - first,
        "nodes_featureids": trees.feature,
        "nodes_values_as_tensor": trees.threshold.astype(np.float64),
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, trees.left - first),
        "nodes_falsenodeids": np.where(is_leaf, 0, trees.right - first),
        "nodes_missing_value_tracks_true": trees.nan_left,
        "target_treeids": tree_of[leaves],
        "target_nodeids": leaves - first[leaves],
        "target_ids": outputs,
        "target_weights_as_tensor": trees.values[leaves, outputs],
    }
