"""Linear models and MLPs: scikit-learn's matrix products, less its validation."""

from typing import Any

import numpy as np
from scipy.special import expit

from ..fallback import Fallback
from .estimators import kind_of
from .links import choices, flat, link_of_loss, softmax
from .tables import Frame, Sparse, Step, column_check, has_bool, numbers, require_finite

# A sum in another order differs by far less than the square root of the type's resolution.
_DOUBT = {code: float(np.finfo(code).eps) ** 0.5 for code in "fd"}
# An MLP takes its rows in blocks whose hidden values stay in the CPU's cache, but which are large
# enough to repay reading the weights.
CACHED_VALUES, FEWEST_BLOCK_ROWS = 2**17, 512


def _reader(model: Any) -> Step:
    checked = column_check(model)

    def read(x: Any) -> Any:
        x = checked(x)
        if type(x) is Frame and has_bool(x) and all(each.dtype == bool for each in x.columns):
            raise Fallback("its input has no numbers")
        values = numbers(x.values if type(x) is Sparse else x)
        require_finite(values, allows_nan=False)
        return values

    return read


def _linear_scores(model: Any) -> Step:
    if type(model.coef_) is not np.ndarray:
        raise Fallback("its weights are sparse")
    read, weights, intercept = _reader(model), model.coef_.T, model.intercept_
    return lambda x: read(x) @ weights + intercept


def _activation(model: Any, biases: Any) -> Step:
    """It works in place on the outputs of the layer that has these biases."""
    from sklearn.neural_network._base import ACTIVATIONS

    if model.activation != "relu":
        activate: Step = ACTIVATIONS[model.activation]
        return activate
    zeros = np.zeros_like(biases)  # NumPy compares with a row more quickly than with one number.
    return lambda values: np.maximum(values, zeros, out=values)


def _mlp_scores(model: Any) -> Step:
    """The outputs before the last activation."""
    read = _reader(model)
    *hidden, (last_weights, last_biases) = zip(model.coefs_, model.intercepts_, strict=True)
    layers = [(weights, biases, _activation(model, biases)) for weights, biases in hidden]
    block = max(CACHED_VALUES // max(map(len, model.intercepts_)), FEWEST_BLOCK_ROWS)

    def scores(x: Any) -> Any:
        if len(rows := read(x)) <= block:
            return through_layers(rows)
        firsts = range(0, len(rows), block)
        return np.concatenate([through_layers(rows[first : first + block]) for first in firsts])

    def through_layers(values: Any) -> Any:
        for weights, biases, activate in layers:
            values = values @ weights
            values += biases
            activate(values)
        values = values @ last_weights
        values += last_biases
        return values

    return scores


def _probabilities(scores: Any) -> Any:
    if scores.shape[1] > 1:
        return softmax(scores)
    second = expit(scores)
    return np.concatenate((1 - second, second), axis=1)


def _one_against_rest(scores: Any) -> Any:
    if scores.shape[1] == 1:
        return _probabilities(scores)
    each = expit(scores)
    if not (total := each.sum(axis=1, keepdims=True)).all():
        raise Fallback("no class has any probability")
    return each / total


def _classifier(model: Any, method: str, scores_of: Step) -> Step:
    binarizer = getattr(model, "_label_binarizer", None)
    if len(model.classes_) < 2 or (binarizer and binarizer.y_type_ not in ("binary", "multiclass")):
        raise Fallback("it does not choose one class of several")
    classes, loss = model.classes_, getattr(model, "loss", None)

    def columns(x: Any) -> Any:
        scores = scores_of(x)
        require_finite(scores, allows_nan=False)
        return scores if scores.ndim == 2 else scores[:, None]

    def predict(x: Any) -> Any:
        scores = columns(x)
        chosen, is_close = choices(scores, 0.0, _DOUBT[scores.dtype.char])
        if 1 in is_close.tobytes():
            raise Fallback("two classes are within rounding of each other")
        return classes.take(chosen)

    if method == "predict":
        return predict
    if method == "predict_proba" and loss not in (None, "log_loss"):
        raise Fallback("its probabilities are not logistic")
    probabilities = _one_against_rest if loss and kind_of(model) != "mlp" else _probabilities
    finish = flat if method == "decision_function" else probabilities
    return lambda x: finish(columns(x))


def dense(model: Any, method: str) -> Step:
    is_mlp = kind_of(model) == "mlp"
    scores_of = _mlp_scores(model) if is_mlp else _linear_scores(model)
    if hasattr(model, "classes_"):
        return _classifier(model, method, scores_of)
    if is_mlp:
        is_log = model.out_activation_ == "exp"
        return lambda x: flat(np.exp(scores_of(x)) if is_log else scores_of(x))
    if hasattr(model, "_base_loss"):
        finish = link_of_loss(model._base_loss)
        return lambda x: finish(scores_of(x))
    return scores_of


def trial_inputs(model: Any) -> list[Any]:
    values = np.random.default_rng(0).normal(size=(8, model.n_features_in_))
    return [values, values.astype(np.float32), (values * 3).astype(np.int64)]
