"""One-hot and ordinal encoders as look-up tables, which the encoder itself fills in."""

import copy
import math
import warnings
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np

from ..fallback import Fallback
from .tables import Frame, Sparse, Step, column_check

_UNSEEN = "\0no such category"
# NumPy compares larger integers with floats after rounding them, and Python does not.
EXACT_IN_FLOAT64 = 2**53
# From this many rows, it pays to have pandas find the distinct values of a column first.
MANY_ROWS = 500


class _Codes(dict[Any, Any]):
    """What each category of one column becomes."""

    def __init__(self, categories: Any, codes: Any, unseen: Any) -> None:
        """`unseen` is None if the encoder raises or warns for a new category."""
        self._unseen = self._nan = unseen
        for category, code in zip(categories.tolist(), codes.tolist(), strict=False):
            if category == category:
                self[category] = code
            else:
                self._nan = code
        self._is_text = categories.dtype.kind in "OU"
        # scikit-learn looks booleans up in another way than numbers.
        self.kinds = "OU" if self._is_text else "b" if categories.dtype == bool else "fiu"
        if not self._is_text and any(abs(each) >= EXACT_IN_FLOAT64 for each in self):
            self.kinds = categories.dtype.kind

    def of(self, column: Any) -> Iterable[Any]:
        values = np.asarray(column)
        given = values.dtype
        is_column = values.ndim == 1 and len(values)
        if given.kind not in self.kinds or not given.isnative or not is_column:
            raise Fallback("a column has another type than it was fitted on")
        return map(self.__getitem__, values.tolist())

    def of_many(self, column: Any, dtype: Any) -> Any:
        if not hasattr(column, "factorize"):
            return np.fromiter(self.of(column), dtype, len(column))
        places, distinct = column.factorize(use_na_sentinel=False)
        return np.fromiter(self.of(distinct), dtype)[places]

    def __missing__(self, value: Any) -> Any:
        code = None
        if isinstance(value, float) and math.isnan(value):
            code = self._nan
        elif (value is None or type(value) is str) if self._is_text else math.isfinite(value):
            code = self._unseen
        if code is None:
            raise Fallback("its input has a new category")
        return code


def _learnt(model: Any, width: int | None) -> list[_Codes]:
    """Each column's table. A one-hot code is the place of its 1, or `width` if it has none."""
    asked, categories = copy.copy(model), model.categories_
    vars(asked).pop("feature_names_in_", None)
    asked.sparse_output, asked._sklearn_output_config = True, {"transform": "default"}

    def codes_of(rows: Any) -> Any:
        encoded = asked.transform(rows)
        if width is None:
            return encoded
        ones, found = encoded.tocoo(), np.full(rows.shape, width)
        ends = np.cumsum(model._n_features_outs)
        found[ones.row, np.searchsorted(ends, ones.col, side="right")] = ones.col
        return found

    longest = max(map(len, categories))
    known = np.array([np.resize(each, longest).astype(object) for each in categories]).T
    codes = codes_of(known)
    try:
        with warnings.catch_warnings(action="error", category=UserWarning):
            unseen = codes_of(np.full((1, len(categories)), _UNSEEN, object))[0].tolist()
    except (ValueError, UserWarning):
        unseen = [None] * len(categories)
    return list(map(_Codes, categories, codes.T, unseen))


def encoder(model: Any) -> Step:
    if any(each.dtype.kind not in "OUfiub" for each in model.categories_):
        raise Fallback("its categories are neither text nor numbers")
    width = sum(model._n_features_outs) if type(model).__name__ == "OneHotEncoder" else None
    checked, tables, dtype = column_check(model), _learnt(model, width), model.dtype
    is_sparse = getattr(model, "sparse_output", False)
    code_type = dtype if width is None else np.intp

    def transform(x: Any) -> Any:
        x = checked(x)
        columns = x.columns if type(x) is Frame else x.T
        rows, pairs = len(columns[0]), zip(tables, columns, strict=True)
        if rows < MANY_ROWS:
            codes = chain(*(known.of(column) for known, column in pairs))
            found = np.fromiter(codes, code_type, len(tables) * rows).reshape(-1, rows)
        else:
            found = np.array([known.of_many(column, code_type) for known, column in pairs])
        if width is None:
            return found.T
        if is_sparse:
            Sparse.require_room(rows, width)
        hot = np.zeros((rows, width + 1), dtype)
        hot[np.arange(rows), found] = 1
        return Sparse(hot[:, :width]) if is_sparse else hot[:, :width]

    return transform
