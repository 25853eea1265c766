"""LightGBM's Booster and its scikit-learn classes."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from ...fallback import Fallback
from ..estimators import is_booster
from ..links import both_classes, flat, link
from ..tables import Frame, Sparse, column_check, numbers, require_finite, table
from ..trees import Trees
from .base import Ensemble
from .treelite import trees_of

_IDENTITY = "regression regression_l1 huber fair quantile mape lambdarank rank_xendcg"
_LINKS = {
    **dict.fromkeys(_IDENTITY.split(), "identity"),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), "log"),
    **dict.fromkeys(("binary", "cross_entropy"), "logit"),
    "multiclass": "softmax",
}
# LightGBM reads any value up to this magnitude as zero.
ZERO = float(np.float32(1e-35))
# The bits of a split's decision_type.
CATEGORICAL, ZERO_IS_MISSING = 1, 4


def _upper_limits(thresholds: Any) -> Any:
    beside_zero = np.where(thresholds < 0, np.nextafter(-ZERO, -1), ZERO)
    return np.where(abs(thresholds) <= ZERO, beside_zero, thresholds)


def _entries(text: str, key: str) -> list[str]:
    return " ".join(re.findall(rf"(?m)^{key}=(.*)$", text)).split()


class _Recoder:
    """Gives a pandas Categorical the codes that its categories had in training."""

    def __init__(self, categories: list[Any]) -> None:
        self._codes = {category: code for code, category in enumerate(categories)}
        self._last: tuple[Any, Any] = None, None

    def __call__(self, column: Any) -> Any:
        dtype, codes = self._last
        if dtype is not column.dtype:
            given = column.categories.tolist()
            if not {*map(type, given), *map(type, self._codes)} <= {str, int}:
                raise Fallback("a column's categories are neither text nor whole numbers")
            codes = np.array([*(self._codes.get(each, np.nan) for each in given), np.nan])
            self._last = column.dtype, codes
        return codes[column.codes]


class LightGbm(Ensemble):
    takes_threads = True
    converters = ("treelite",)

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.booster = model if is_booster(model) else model.booster_
        self._text = text = self.booster.model_to_string().partition("\nend of trees")[0]
        objective, *details = _entries(text, "objective") or [""]
        decisions = np.array(_entries(text, "decision_type"), int)
        if objective not in _LINKS or "sqrt" in details:
            raise Fallback("its objective is not one of the usual ones")
        if "1" in _entries(text, "is_linear") or (decisions & ZERO_IS_MISSING).any():
            raise Fallback("it has linear trees, or takes zero as missing")
        if model is not self.booster and any(k.startswith("pred") for k in model.get_params()):
            raise Fallback("it has options for predicting")
        scale = float(details[0].removeprefix("sigmoid:")) if objective == "binary" else 1.0
        if "\naverage_output\n" in text:
            scale /= text.count("\nTree=") / self.booster.num_model_per_iteration()
        finish = link(_LINKS[objective], scale)
        if type(model).__name__ != "LGBMClassifier":
            self.finishers = {"predict": finish}
        elif objective in ("binary", "multiclass") and len(model.classes_) > 1:
            self.classes = model.classes_
            probabilities = both_classes(scale) if objective == "binary" else finish
            self.finishers = {"predict_proba": probabilities, "decision_function": flat}
        else:
            raise Fallback("its objective is not one of the usual ones")
        features = np.array(_entries(text, "split_feature"), int)
        self._coded = np.unique(features[decisions & CATEGORICAL > 0]).tolist()
        # LightGBM and Treelite may read an infinite threshold as different numbers.
        self.allows_infinity = not (self._coded or "inf" in "".join(_entries(text, "threshold")))
        self._width, self._predict = self.booster.num_feature(), type(self.booster).predict
        self._recoders = [_Recoder(each) for each in self.booster.pandas_categorical or ()]
        self._checked = None if model is self.booster else column_check(model)

    def _frame_rows(self, frame: Frame) -> Any:
        """LightGBM takes a DataFrame's columns by place, whatever their names."""
        if self._recoders:
            columns = list(frame.columns)
            places = [p for p, each in enumerate(columns) if type(each).__name__ == "Categorical"]
            for place, recode in zip(places, self._recoders, strict=True):
                columns[place] = recode(columns[place])
            frame = Frame(frame.names, columns, frame.real, frame.index)
        return numbers(frame, np.float64)

    def read(self, x: Any) -> Any:
        if type(x := table(x)) is Frame:
            rows = self._frame_rows(x)
        else:
            if self._checked:
                self._checked(x)
            elif getattr(x, "dtype", None) == np.dtype(object):
                raise Fallback("its input is not a table of numbers")
            rows = numbers(x.values if type(x) is Sparse else x)
            if rows.dtype.kind != "f":  # It rounds an array of integers, though not a DataFrame.
                rows = rows.astype(np.float32)
        if rows.shape[1] != self._width:
            raise Fallback("its input has another number of columns")
        rows = np.asarray(rows, float)
        if not self.allows_infinity:
            require_finite(rows, allows_nan=True)
        if self._coded and 1 in (abs(np.modf(rows[:, self._coded])[0]) > 0).tobytes():
            raise Fallback("a category's code is not a whole number")
        return rows

    def scores(self, rows: Any, threads: int) -> Any:
        scores = self._predict(self.booster, rows, raw_score=True, num_threads=threads)
        return scores.reshape(len(rows), -1)

    def choices(self, rows: Any, threads: int) -> Any:
        shares = self._predict(self.booster, rows, num_threads=threads)
        return shares.argmax(axis=1) if shares.ndim == 2 else (shares > 1 - shares).astype(int)

    def contents(self) -> Iterable[bytes]:
        # Saving and loading a model can change its other lines.
        keys = "split_feature threshold decision_type left_child right_child leaf_value"
        keys += " cat_boundaries cat_threshold num_leaves max_feature_idx objective"
        return (" ".join([key, *_entries(self._text, key)]).encode() for key in keys.split())

    def trees(self) -> Trees:
        import treelite

        return trees_of(treelite.frontend.from_lightgbm(self.booster), np.float64, _upper_limits)
