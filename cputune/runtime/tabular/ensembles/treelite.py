"""The trees of a LightGBM or XGBoost model, as Treelite reads them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...fallback import Fallback
from ..trees import Tree, Trees

CATEGORICAL_NODE = 2
_FIELDS = ("cleft", "cright", "split_index", "threshold", "default_left", "leaf_value")


def trees_of(model: Any, dtype: Any, as_upper_limit: Callable[[Any], Any]) -> Trees:
    """`as_upper_limit` turns the library's thresholds into the largest values that go left."""
    header, found = model.get_header_accessor().get_field, []
    for number, output in enumerate(header("class_id").tolist()):
        field = model.get_tree_accessor(number).get_field
        left, right, feature, threshold, nan_left, values = (field(name) for name in _FIELDS)
        if output < 0 or field("category_list_right_child").any():
            raise Fallback("its trees have a form that is not converted")
        is_coded = field("node_type") == CATEGORICAL_NODE
        codes, starts, ends = (field(f"category_list{part}") for part in ("", "_begin", "_end"))
        members = [
            (int(node), code)
            for node in np.flatnonzero(is_coded)
            for code in codes[starts[node] : ends[node]].tolist()
        ]
        threshold = np.where(is_coded, np.nan, as_upper_limit(threshold))
        found.append(Tree(left, right, feature, threshold, nan_left, values, output, members))
    return Trees.joined(found, header("base_scores"), model.num_feature, dtype)
