"""ColumnTransformer, and steps that are set to return DataFrames."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..fallback import Fallback
from .tables import Frame, Sparse, Step, has_bool, numbers, real, selected, table


def gives_frames(model: Any) -> bool:
    from sklearn.utils._set_output import _get_output_config

    if (library := _get_output_config("transform", model)["dense"]) not in ("default", "pandas"):
        raise Fallback("it is set to return the tables of a library other than pandas")
    return bool(library == "pandas")


def with_output(transform: Step, model: Any) -> Step:
    """A step that returns arrays, in the form that `set_output` asks for."""
    if not gives_frames(model):
        return transform
    import pandas as pd

    labels = model.get_feature_names_out()
    names = labels.tolist()

    def framed(x: Any) -> Any:
        values = transform(x := table(x))
        index = x.index if type(x) is Frame else lambda: None

        def frame() -> Any:
            return pd.DataFrame(values, index=index(), columns=labels)

        # pandas chooses the type of a column of objects by its values.
        return table(frame()) if values.dtype == object else Frame(names, values.T, frame, index)

    return framed


def passthrough(model: Any) -> Step:
    if model.func is not None or model.validate or model.feature_names_out != "one-to-one":
        raise Fallback("it runs your own function")
    needs_frame, names = gives_frames(model), list(getattr(model, "feature_names_in_", ()))

    def transform(x: Any) -> Any:
        is_frame = type(x := table(x)) is Frame
        if x.names != names if is_frame else needs_frame:
            raise Fallback("its input has other columns than it was fitted on")
        return x

    return transform


def _block(part: Any, is_sparse: bool) -> Any:
    if type(part) is Sparse:
        return part.values
    if type(part) is np.ndarray and part.ndim == 2 and not is_sparse:
        return part
    values = numbers(part)
    if not is_sparse and has_bool(part) and values.dtype != bool:
        return np.array(part.columns, dtype=object).T  # as pandas joins such columns
    return values


def _joined(model: Any, parts: list[Any], rows: int) -> Any:
    is_sparse = model.sparse_output_
    try:
        blocks = [_block(part, is_sparse) for part in parts]
        if is_sparse:
            Sparse.require_room(rows, sum(block.shape[1] for block in blocks))
    except Fallback:  # A part is a real sparse matrix, say, or a table of text.
        model._validate_output(parts := list(map(real, parts)))
        return model._hstack(parts, n_samples=rows)
    values = np.concatenate(blocks, axis=1)
    return Sparse(values) if is_sparse else values


def _joined_frames(names: list[str], parts: list[Any], x: Any) -> Frame:
    import pandas as pd

    for part in parts:
        if type(part) is not Frame and not part.index.equals(x.index()):
            raise Fallback("a step gives its rows other labels")
    columns = [column for part in parts for column in table(part).columns]
    if len(columns) != len(names):
        raise Fallback("a step gives another number of columns")

    def frame() -> Any:
        return pd.concat(map(real, parts), axis=1).set_axis(names, axis=1)

    return Frame(names, columns, frame, x.index if type(x) is Frame else lambda: None)


def column_transformer(model: Any, step_for: Callable[[Any], Step]) -> Step:
    from sklearn.utils import _safe_indexing

    names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
    if model.transformer_weights:
        raise Fallback("it has weights")
    used = model._iter(True, bool(names), skip_drop=True, skip_empty_columns=True)
    branches = [
        (step_for(part), list(model._transformer_to_input_indices[name]), np.isscalar(key), key)
        for name, part, key, _ in used
    ]
    names_out = model.get_feature_names_out().tolist() if gives_frames(model) else None
    if not branches or (names_out and model.sparse_output_):
        raise Fallback("it has no dense output")

    def transform(x: Any) -> Any:
        moved = None
        if type(x := table(x)) is Frame and names:
            rows = len(x.columns[0])
            if x.names != names:  # It finds its columns by name, in any order and among others.
                moved = {name: place for place, name in enumerate(x.names) if type(name) is str}
                if len(moved) != len(x.names):
                    raise Fallback("its input has columns without a name of their own")
        elif type(x) is np.ndarray and not names and x.shape[1:] == (model.n_features_in_,):
            rows = len(x)
        else:
            raise Fallback("its input is not the kind of table that it was fitted on")
        parts = []
        for step, places, is_one_column, key in branches:
            if is_one_column:
                parts.append(step(_safe_indexing(real(x), key, axis=1)))
            else:
                found = [moved[names[p]] for p in places] if moved and names else places
                parts.append(step(selected(x, found)))
        return _joined_frames(names_out, parts, x) if names_out else _joined(model, parts, rows)

    return transform
