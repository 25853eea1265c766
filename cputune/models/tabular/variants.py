"""Awkward variants of a recorded input, on which a whole drop-in is compared with its original."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np

from cputune.runtime.tabular.agreement import agrees, outcome
from cputune.runtime.tabular.probes import TIMESTAMPS
from cputune.runtime.tabular.tables import Frame, Step, table

KEPT_ROWS, MOST_CHANGES = 4, 32
NUMBERS, TEXTS = (np.nan, np.inf, TIMESTAMPS[2]), (np.nan, None, "a new category")


def variants(x: Any) -> Iterator[Any]:
    """A few rows of `x`, and then those with one column changed, or in another order."""
    is_frame = type(table(x)) is Frame
    if not (is_frame or (type(x) is np.ndarray and x.ndim == 2 and x.dtype.kind in "fiO")):
        return
    yield (x := x[:KEPT_ROWS])
    yield x.iloc[:, ::-1] if is_frame else x[:, 1:]
    kinds = [each.kind for each in x.dtypes] if is_frame else [x.dtype.kind] * x.shape[1]
    changes = [(p, v) for p, k in enumerate(kinds) for v in (TEXTS if k == "O" else NUMBERS)]
    for place, value in random.Random(0).sample(changes, min(len(changes), MOST_CHANGES)):
        column = np.full(len(x), value, object if kinds[place] == "O" else None)
        if is_frame:
            (changed := x.copy()).isetitem(place, column)
        else:
            (changed := x.astype(np.result_type(x, column)))[:, place] = column
        yield changed


def behaves_alike(original: Step, drop_in: Step, x: Any, *, exactly: bool) -> bool:
    """Whether both give the same answers and the same errors."""

    def is_same(one: Any, other: Any) -> bool:
        if isinstance(one, type) or isinstance(other, type):
            return one is other
        return agrees(one, other, exactly=exactly)

    for variant in variants(x):
        expected = outcome(original, variant.copy())
        # The user's own step may answer differently each time.
        if not is_same(expected, outcome(drop_in, variant.copy())) and is_same(
            expected, outcome(original, variant.copy())
        ):
            return False
    return True
