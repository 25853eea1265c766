"""The data that passes between converted steps: arrays, and light stand-ins for other tables.

A converted step accepts only input for which it repeats its library's arithmetic exactly. For
anything else it raises, and the original step gets the real table.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..fallback import Fallback

Step = Callable[[Any], Any]

# A sparse matrix is kept dense while it is narrow or small, which is quicker up to these sizes.
NARROW_COLUMNS, FEW_CELLS, MOST_CELLS = 256, 2**16, 2**25
# Every whole number up to this one is the same in float32 and in float64.
EXACT_IN_FLOAT32 = 2**24
# These have the machine's own byte order. Libraries convert the other one in different ways.
_NUMBER_DTYPES = frozenset(map(np.dtype, "fd?bBhHiIlLqQ"))
_FLOAT64 = np.dtype(float)
_NUMBER_TYPES = frozenset((float, int, bool))


class Frame:
    """The columns of a pandas DataFrame. `real()` gives that, and `index()` its row labels."""

    __slots__ = ("columns", "index", "names", "real")

    def __init__(
        self, names: list[Any], columns: Any, real: Callable[[], Any], index: Callable[[], Any]
    ) -> None:
        """`columns` is a list of arrays, or one array with a row for each column."""
        self.names, self.columns, self.real, self.index = names, columns, real, index


class Sparse:
    """A CSR matrix without stored zeros, held as an array."""

    __slots__ = ("values",)

    def __init__(self, values: Any) -> None:
        self.values = values

    @staticmethod
    def require_room(rows: int, width: int) -> None:
        if rows * width > (MOST_CELLS if width <= NARROW_COLUMNS else FEW_CELLS):
            raise Fallback("its output is a large sparse matrix")

    def real(self) -> Any:
        from scipy import sparse
        from sklearn import get_config

        is_array = get_config().get("sparse_interface") == "sparray"
        return (sparse.csr_array if is_array else sparse.csr_matrix)(self.values)


def real(x: Any) -> Any:
    """What the original step would have been given, or would have returned."""
    return x.real() if type(x) is Frame or type(x) is Sparse else x


def table(x: Any) -> Any:
    """A Frame for a DataFrame. Anything else stays as it is."""
    if type(x) is np.ndarray or type(x) is not getattr(sys.modules.get("pandas"), "DataFrame", 0):
        return x
    # The public ways to read a column build a Series, which takes longer than a prediction.
    columns: Any
    manager = x._mgr
    blocks = [block.values for block in manager.blocks]
    if len(blocks) == 1 and type(blocks[0]) is np.ndarray:
        columns = blocks[0]
    else:
        places = zip(manager.blknos.tolist(), manager.blklocs.tolist(), strict=True)
        columns = [blocks[n][row] if blocks[n].ndim == 2 else blocks[n] for n, row in places]
    return Frame(x.columns.tolist(), columns, lambda: x, lambda: x.index)


def selected(x: Any, places: Sequence[int]) -> Any:
    """Some columns of an array or a Frame."""
    if type(x) is np.ndarray:
        return x[:, places]
    names, columns = [x.names[place] for place in places], [x.columns[place] for place in places]
    return Frame(names, columns, lambda: x.real().take(places, axis=1), x.index)


def has_bool(frame: Frame) -> bool:
    return type(frame.columns) is list and any(each.dtype == bool for each in frame.columns)


def numbers(x: Any, each_column_as: Any = None) -> Any:
    """A table of numbers as a 2-D array of their common type, which may be the caller's own."""
    if type(x) is np.ndarray and x.dtype is _FLOAT64 and x.ndim == 2 and x.size:  # The usual case.
        return x
    if type(x) is Frame:
        if type(columns := x.columns) is list:
            for column in columns:
                if type(column) is not np.ndarray or column.dtype not in _NUMBER_DTYPES:
                    raise Fallback("a column has a type other than NumPy's numbers")
            columns = np.array(columns, each_column_as)
        x = columns.T
    elif type(x) is list:
        x = np.array(x)
        if x.dtype.kind != "f" and not (x.dtype.kind == "i" and abs(x).max() < EXACT_IN_FLOAT32):
            raise Fallback("its input is a list of something other than ordinary numbers")
    elif type(x) is not np.ndarray:
        raise Fallback("its input is neither a NumPy array nor a pandas DataFrame")
    elif x.dtype.char == "O" and _NUMBER_TYPES.issuperset(map(type, x.flat)):
        x = x.astype(np.float64)
    if x.ndim != 2 or not x.size or x.dtype not in _NUMBER_DTYPES:
        raise Fallback("its input is not a table of numbers")
    return x


def floats(x: Any) -> Any:
    """As scikit-learn reads them: float32 stays, and all else becomes float64."""
    x = numbers(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64)


def require_finite(values: Any, allows_nan: bool) -> None:
    # Searching the bytes of a mask takes a fifth of the time of any() on one row.
    if 1 in np.isinf(values).tobytes() if allows_nan else 0 in np.isfinite(values).tobytes():
        raise Fallback("its input is not finite")


def column_check(model: Any, *, warns: bool = True) -> Step:
    """A function that returns `table(x)`, and objects to its columns where scikit-learn would.

    Without `warns`, input with other column names is left to the original.
    """
    from sklearn.utils.validation import _check_feature_names

    names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
    width = model.n_features_in_

    def checked(x: Any) -> Any:
        if type(x) is np.ndarray:
            given, count = None, x.shape[1]
        elif type(x := table(x)) is Frame:
            given, count = x.names, len(x.names)
        elif type(x) is Sparse:
            given, count = None, x.values.shape[1]
        elif type(x) is list:
            given, count = None, len(x[0])
        else:
            raise Fallback("its input is neither a NumPy array nor a pandas DataFrame")
        if count != width:
            raise Fallback("its input has another number of columns")
        if given != names:
            if not warns and (names or any(isinstance(name, str) for name in given or ())):
                raise Fallback("its input has other columns than it was fitted on")
            _check_feature_names(model, real(x), reset=False)  # It warns or raises.
        return x

    return checked
