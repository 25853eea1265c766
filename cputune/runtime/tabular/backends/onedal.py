"""Intel's oneDAL, which walks trees for many rows at once. It keeps its trees in float32."""

import ctypes
import functools
import importlib
import pickle
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...backends import Fallback, ModelBackend

# Its builder takes one call from Python for each node, and a forest has its nodes once per class.
MOST_NODES = 4_000_000
# How far from 1 a leaf's shares of the classes may add up in float64.
SHARES_ROUNDING = 1e-12


@functools.cache
def daal() -> Any:
    """Import daal4py. The tbb wheel puts its libraries where the loader does not look."""
    from importlib import metadata

    try:
        return importlib.import_module("daal4py")
    except ImportError:
        for file in metadata.files("tbb") or ():
            if file.name in ("libtbb.so.12", "libtbbmalloc.so.2"):
                ctypes.CDLL(str(file.locate()))
    try:
        return importlib.import_module("daal4py")
    except ImportError as error:
        cause = "oneDAL cannot be loaded, as happens once OpenVINO has loaded its older TBB"
        raise Fallback(cause) from error


class OneDal(ModelBackend):
    name, label = "onedal", "oneDAL"
    graph_format = "trees"
    packages = ("scikit-learn-intelex",)

    @classmethod
    def lacking(cls) -> str:
        is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")
        return "" if is_x86_linux else "Linux on x86-64"

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        import numpy as np

        from ..narrowing import Narrowing
        from ..trees import Trees

        trees = Trees.load(graph)
        if np.isnan(trees.threshold).any():
            raise Fallback("it has categorical splits")
        if trees.values.size > MOST_NODES:
            raise Fallback("it is too large")
        shares = trees.values[trees.left < 0]
        are_votes = shares.shape[1] > 1 and (abs(shares.sum(axis=1) - 1) < SHARES_ROUNDING).all()
        votes, trees = len(trees.roots) if are_votes else 0, trees.without_offsets()
        limits = trees.thresholds_by_feature() if trees.threshold.dtype == np.float64 else []
        thresholds = Narrowing(limits).thresholds(trees) if limits else trees.threshold
        models = [_built(trees, thresholds, output) for output in range(len(trees.base))]
        (folder / "models.pickle").write_bytes(pickle.dumps(models))
        np.savez(folder / "arrays.npz", votes, trees.base, *limits)
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        import numpy as np

        from ..narrowing import Narrowing, finite_rows

        if options["threads"] < daal().num_threads():  # One pool serves the whole process.
            daal().daalinit(options["threads"])
        self._models = pickle.loads((folder / "models.pickle").read_bytes())
        with np.load(folder / "arrays.npz") as arrays:
            votes, self._base, *limits = arrays.values()
        self._votes = float(votes)
        self._narrowed = Narrowing(limits) if limits else finite_rows
        self._prediction, self._joined = daal().gbt_regression_prediction, np.hstack

    def __call__(self, arrays: Sequence[Any]) -> Sequence[Any]:
        rows = self._narrowed(arrays[0])
        sums = [self._prediction(fptype="double").compute(rows, m).prediction for m in self._models]
        scores = (sums[0] if len(sums) == 1 else self._joined(sums)) + self._base
        if self._votes:  # Each tree has one vote, which its rounded shares no longer add up to.
            scores /= scores.sum(axis=1, keepdims=True)
            scores *= self._votes
        return [scores]


def _built(trees: Any, thresholds: Any, output: int) -> Any:
    """A regression model that adds up the leaves of one output."""
    columns, ends = trees.values.shape[1], [*trees.roots[1:].tolist(), len(trees.left)]
    used = (trees.outputs == (output if columns == 1 else 0)).nonzero()[0].tolist()
    builder = daal().gbt_reg_model_builder(n_features=int(trees.width), n_iterations=len(used))
    for number in used:
        first = int(trees.roots[number])
        own = slice(first, ends[number])
        left, right = ((side[own] - first).tolist() for side in (trees.left, trees.right))
        feature, limit, nan_left, value = (
            array[own].tolist()
            for array in (
                trees.feature,
                thresholds,
                trees.nan_left,
                trees.values[:, output % columns],
            )
        )
        tree = builder.create_tree(len(left))
        queue: list[tuple[int, dict[str, int]]] = [(0, {})]
        for node, place in queue:
            if left[node] < 0:
                builder.add_leaf(tree_id=tree, response=value[node], cover=0.0, **place)
                continue
            parent = builder.add_split(
                tree_id=tree,
                feature_index=feature[node],
                feature_value=limit[node],
                default_left=nan_left[node],
                cover=0.0,
                **place,
            )
            queue.append((left[node], {"parent_id": parent, "position": 0}))
            queue.append((right[node], {"parent_id": parent, "position": 1}))
    return builder.model(base_score=0.0)
