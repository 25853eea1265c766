"""Forests, gradient boosting and histogram gradient boosting of scikit-learn."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...fallback import Fallback
from ..encoding import encoder
from ..links import both_classes, flat, link_of_loss, softmax
from ..tables import Frame, Sparse, Step, column_check, has_bool, numbers, require_finite, selected
from ..trees import LEAF, Tree, Trees
from .base import Ensemble


def _tree(tree: Any, values: Any, output: int = 0) -> Tree:
    links = tree.children_left, tree.children_right
    return Tree(*links, tree.feature, tree.threshold, tree.missing_go_to_left, values, output)


def _boosted_finishers(model: Any) -> dict[str, Step]:
    if not hasattr(model, "classes_"):
        return {"predict": link_of_loss(model._loss)}
    if len(model.classes_) < 2:
        raise Fallback("it has only one class")
    binary = both_classes(2.0 if model.loss == "exponential" else 1.0)
    probabilities = softmax if model.n_trees_per_iteration_ > 1 else binary
    return {"predict_proba": probabilities, "decision_function": flat}


class _Float32Trees(Ensemble):
    """Trees that round their input to float32."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._checked, self.classes = column_check(model), getattr(model, "classes_", None)

    def read(self, x: Any) -> Any:
        x, allows_nan = self._checked(x), self.allows_nan
        if type(x) is Sparse:
            x, allows_nan = x.values, False
        # Beside a column of booleans, scikit-learn rounds large integers once and not twice.
        rows = numbers(x, np.float32 if type(x) is Frame and has_bool(x) else None)
        rows = rows.astype(np.float32, "C", copy=False)
        require_finite(rows, allows_nan)
        return rows


class Forest(_Float32Trees):
    """Its scores are sums, so that votes add up exactly. With two classes, only the second's."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._trees = [each.tree_ for each in model.estimators_]
        self.allows_nan = model.estimators_[0]._support_missing_values(np.zeros((1, 1)))
        count, self._kept = float(len(self._trees)), slice(None)
        if self.classes is None:
            self.finishers = {"predict": lambda sums: flat(sums / count)}
        elif model.n_outputs_ > 1 or len(self.classes) < 2:
            raise Fallback("it does not choose one class of several")
        elif len(self.classes) > 2:
            self.finishers = {"predict_proba": lambda sums: sums / count}
        else:
            self.middle, self._kept, ends = count / 2, slice(1, 2), np.array([count, 0])
            self.finishers = {"predict_proba": lambda sums: abs(sums - ends) / count}

    def _sums(self, rows: Any) -> Any:
        total = self._trees[0].predict(rows)
        for tree in self._trees[1:]:
            total += tree.predict(rows)
        return total.reshape(len(rows), -1)

    def scores(self, rows: Any, threads: int) -> Any:
        return self._sums(rows)[:, self._kept]

    def choices(self, rows: Any, threads: int) -> Any:
        return (self._sums(rows) / len(self._trees)).argmax(axis=1)

    def trees(self) -> Trees:
        found = [_tree(t, t.value.reshape(t.node_count, -1)[:, self._kept]) for t in self._trees]
        base = np.zeros(found[0].values.shape[1])
        return Trees.joined(found, base, self.model.n_features_in_, np.float32)


class Boosting(_Float32Trees):
    allows_nan = False

    def __init__(self, model: Any) -> None:
        from sklearn.ensemble._gradient_boosting import predict_stages

        super().__init__(model)
        if model.init not in (None, "zero"):
            raise Fallback("it starts from another model's predictions")
        self.finishers, self._add_stages = _boosted_finishers(model), predict_stages
        self._base = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))

    def scores(self, rows: Any, threads: int) -> Any:
        scores = self._base.repeat(len(rows), axis=0)
        self._add_stages(self.model.estimators_, rows, self.model.learning_rate, scores)
        return scores

    def choices(self, rows: Any, threads: int) -> Any:
        scores = self.scores(rows, threads)
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] >= 0).astype(int)

    def trees(self) -> Trees:
        found = (
            _tree(each.tree_, each.tree_.value * self.model.learning_rate, output)
            for (_, output), each in np.ndenumerate(self.model.estimators_)
        )
        return Trees.joined(found, self._base, self.model.n_features_in_, np.float32)


class Histogram(Ensemble):
    """With categorical features, its rows have their codes first and then the other columns."""

    takes_threads = True

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.finishers, self.classes = _boosted_finishers(model), getattr(model, "classes_", None)
        # With categorical features, it leaves the names of the columns to a ColumnTransformer.
        self._checked, self._encode = column_check(model, warns=model._preprocessor is None), None
        self.allows_infinity = model._preprocessor is None
        if model._preprocessor is not None:
            self._encode = encoder(model._preprocessor.named_transformers_["encoder"])
            self._coded = np.flatnonzero(model.is_categorical_).tolist()
            self._others = np.flatnonzero(~model.is_categorical_).tolist()
            self.on_rows = copy.copy(model)
            self.on_rows._preprocessor = None

    def read(self, x: Any) -> Any:
        x = self._checked(x)
        if self._encode is None:
            return np.asarray(numbers(x), float)
        others = [numbers(selected(x, self._others))] if self._others else []
        rows = np.concatenate([self._encode(selected(x, self._coded)), *others], axis=1)
        require_finite(rows, allows_nan=True)
        return rows

    def scores(self, rows: Any, threads: int) -> Any:
        scores = self.model._baseline_prediction.repeat(len(rows), axis=0)
        self.model._predict_iterations(rows, self.model._predictors, scores, False, threads)
        return scores

    def choices(self, rows: Any, threads: int) -> Any:
        scores = self.scores(rows, threads)
        return scores.argmax(axis=1) if scores.shape[1] > 1 else (scores[:, 0] > 0).astype(int)

    def _each_tree(self) -> Iterator[Tree]:
        for iteration in self.model._predictors:
            for output, predictor in enumerate(iteration):
                nodes, sets = predictor.nodes, predictor.raw_left_cat_bitsets
                is_leaf = nodes["is_leaf"] == 1
                is_coded = (nodes["is_categorical"] == 1) & ~is_leaf
                bits = np.unpackbits(sets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
                yield Tree(
                    np.where(is_leaf, LEAF, nodes["left"].astype(int)),
                    nodes["right"].astype(int),
                    nodes["feature_idx"],
                    np.where(is_coded, np.nan, nodes["num_threshold"]),
                    nodes["missing_go_to_left"],
                    nodes["value"],
                    output,
                    [
                        (int(node), int(code))
                        for node in np.flatnonzero(is_coded)
                        for code in np.flatnonzero(bits[nodes["bitset_idx"][node]])
                    ],
                )

    def trees(self) -> Trees:
        base, width = self.model._baseline_prediction, self.model.n_features_in_
        return Trees.joined(self._each_tree(), base, width, np.float64)
