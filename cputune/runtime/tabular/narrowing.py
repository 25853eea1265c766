"""float64 rows as float32 rows that take the same branches, for an engine with float32 thresholds.

Rounding keeps the order of numbers, so a comparison can only change where a value and a threshold
round to the same float32. Such a value is moved up one step if it is above the threshold. A feature
whose thresholds float32 cannot tell apart, such as a timestamp, is replaced by its rank among them.
"""

from typing import Any

import numpy as np

from .tables import require_finite
from .trees import LEAF, Trees

# Nearer to zero, float32 has two zeros and numbers that some libraries flush to zero.
SMALLEST = 1e-37
# Multiplicative hashing (Knuth) into a table that stays in the cache.
MULTIPLIER, TABLE_BITS = np.uint32(2654435761), 19


def _slots(values: Any) -> Any:
    slots = values.view(np.uint32) * MULTIPLIER
    slots >>= 32 - TABLE_BITS
    return slots


def _keys(features: Any, values: Any) -> Any:
    return features.astype(np.int64) << 32 | values.view(np.uint32)


def _rounded(values: Any) -> Any:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, "C")


def finite_rows(rows: Any) -> Any:
    """Rows that are float32 already, as the engine takes them."""
    require_finite(rows, allows_nan=True)
    return np.ascontiguousarray(rows)


class Narrowing:
    def __init__(self, thresholds: list[Any]) -> None:
        """`thresholds` has each feature's distinct thresholds, in order."""
        self._ranked, kept = {}, []
        for feature, exact in enumerate(thresholds):
            rounded = _rounded(exact)
            is_ranked = (rounded[1:] == rounded[:-1]).any() or (abs(rounded) < SMALLEST).any()
            if is_ranked:
                self._ranked[feature] = exact
            kept.append(exact[:0] if is_ranked else exact)
        exact = np.concatenate([*kept, [np.inf]])  # The last entry ends every search.
        features = np.repeat(np.arange(len(kept) + 1), [*map(len, kept), 1])
        order = np.argsort(keys := _keys(features, _rounded(exact)))
        self._keys, self._exact = keys[order], exact[order]
        self._may_tie = np.zeros(2**TABLE_BITS, bool)
        self._may_tie[_slots(_rounded(exact))] = True

    def thresholds(self, trees: Trees) -> Any:
        """Each node's threshold for the narrowed rows."""
        narrowed = _rounded(trees.threshold)
        for feature, exact in self._ranked.items():
            nodes = (trees.feature == feature) & (trees.left != LEAF) & np.isfinite(trees.threshold)
            narrowed[nodes] = np.searchsorted(exact, trees.threshold[nodes])
        return narrowed

    def __call__(self, rows: Any) -> Any:
        narrowed = finite_rows(_rounded(rows))
        cells = narrowed.ravel()
        if len(close := np.flatnonzero(self._may_tie.take(_slots(cells)))):
            row, feature = np.divmod(close, rows.shape[1])
            found = np.searchsorted(self._keys, keys := _keys(feature, cells[close]))
            above = close[(self._keys[found] == keys) & (rows[row, feature] > self._exact[found])]
            cells[above] = np.nextafter(cells[above], np.float32("inf"))
        for column, exact in self._ranked.items():
            values = rows[:, column]
            narrowed[:, column] = np.where(np.isnan(values), np.nan, np.searchsorted(exact, values))
        return narrowed
