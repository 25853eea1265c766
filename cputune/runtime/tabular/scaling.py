"""Scalers and imputers: scikit-learn's operations in its order and types, less its validation."""

from typing import Any

import numpy as np

from ..fallback import Fallback
from .tables import Frame, Step, column_check, floats, has_bool, numbers, require_finite


def scaler(model: Any) -> Step:
    if not model.copy:
        raise Fallback("it changes its input in place")
    name, limits = type(model).__name__, None
    steps: list[tuple[Any, Any]]
    if name == "StandardScaler":
        steps = [(np.subtract, model.mean_)] if model.with_mean else []
        steps += [(np.divide, model.scale_)] if model.with_std else []
    elif name == "RobustScaler":
        steps = [(np.subtract, model.center_)] if model.with_centering else []
        steps += [(np.divide, model.scale_)] if model.with_scaling else []
    elif name == "MinMaxScaler":
        steps, limits = [(np.multiply, model.scale_), (np.add, model.min_)], model.feature_range
    else:
        steps, limits = [(np.divide, model.scale_)], (-1.0, 1.0)
    checked, clips = column_check(model), getattr(model, "clip", False)
    rounds_operands = name == "StandardScaler"

    def transform(x: Any) -> Any:
        values = floats(checked(x)).copy(order="K")
        require_finite(values, allows_nan=True)
        for operation, operand in steps:
            if rounds_operands:
                operand = operand.astype(values.dtype, copy=False)
            operation(values, operand, out=values)
        return values.clip(*np.array(limits, values.dtype)) if clips else values

    return transform


def _objects(x: Any) -> Any:
    """A new array of objects, as NumPy would make it of the real table."""
    if type(x) is Frame:
        columns = [np.asarray(column) for column in x.columns]
        if all(each.dtype == object for each in columns):
            return np.array(columns).T
        if has_bool(x) or any(each.dtype == object for each in columns):
            return np.array(x.real(), dtype=object)
    elif type(x) is np.ndarray and x.dtype == object and x.ndim == 2:
        return x.copy()
    return numbers(x).astype(object)


def imputer(model: Any) -> Step:
    fills = model.statistics_
    if model.missing_values is not np.nan and repr(model.missing_values) != "nan":
        raise Fallback("it looks for a missing value other than NaN")
    if not model.copy or (fills != fills).any():
        raise Fallback("it changes its input in place, or drops columns")
    checked, fill_type = column_check(model), model._fill_dtype
    is_text, is_average = model._fit_dtype.kind == "O", model.strategy in ("mean", "median")
    marked = model.indicator_.features_ if model.add_indicator else None

    def transform(x: Any) -> Any:
        if is_text and type(x) is not list:
            values = _objects(checked(x))
        else:
            is_whole = model.strategy in ("most_frequent", "constant")
            values = (numbers if is_whole else floats)(checked(x)).copy(order="K")
            require_finite(values, allows_nan=True)
            fits = is_average or np.can_cast(fill_type, values.dtype, "same_kind")
            was_objects = is_whole and getattr(x, "dtype", None) == np.dtype(object)
            if is_text or was_objects or not fits or values.dtype.kind == "b":
                raise Fallback("its input has another type than it was fitted on")
        if not len(values):
            raise Fallback("its input is empty")
        missing = values != values
        if 1 in missing.tobytes():
            np.copyto(values, fills.astype(fill_type), "unsafe", where=missing)
        return values if marked is None else np.hstack((values, missing[:, marked]))

    return transform


def trial_inputs(model: Any) -> list[Any]:
    """Tables of each type on which to compare such a step with its original."""
    values = np.random.default_rng(0).normal(size=(16, model.n_features_in_))
    values *= np.logspace(-3, 12, len(values))[:, None]
    gaps = values.copy()
    gaps[::3] = np.nan
    return [gaps, gaps.astype(np.float32), values.astype(np.int64)]
