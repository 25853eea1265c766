"""Rows that are generated from a model's own trees, to find an engine that takes a wrong branch."""

from typing import Any

import numpy as np

from .trees import LEAF, Trees

FEWEST_ROWS, MOST_ROWS, MOST_CELLS = 1024, 8192, 2**22
ROWS_PER_GAP = 20
# Some libraries stand for "any number" with a huge threshold, and refuse values as large.
LARGEST = 1e37
TIMESTAMPS = (1_700_000_001, 1_700_000_000_123, 1_700_000_000_123_456_789, -(2**31) - 1)


def _beside(thresholds: Any) -> Any:
    """The thresholds one step lower, as they are, and one step higher."""
    return np.stack(
        [np.nextafter(thresholds, -np.inf), thresholds, np.nextafter(thresholds, np.inf)]
    )


def _candidates(trees: Trees, at_thresholds: bool) -> list[Any]:
    """The values that each column takes. A categorical one has its codes."""
    found = []
    coded = trees.feature[trees.members[:, 0]]
    for feature, limits in enumerate(trees.thresholds_by_feature()):
        limits = limits[abs(limits) < LARGEST]
        if len(codes := trees.members[coded == feature, 1]):
            values = np.arange(codes.max() + 1)
        elif not len(limits):
            values = np.zeros(1)
        elif at_thresholds:
            values = _beside(limits).ravel()
        else:
            values = np.concatenate(
                [limits[:1] - 1, limits[:-1] / 2 + limits[1:] / 2, limits[-1:] + 1]
            )
        found.append(values)
    return found


def _filled(trees: Trees, candidates: list[Any], count: int, random: Any) -> Any:
    count = min(count, max(MOST_CELLS // int(trees.width), 64))
    columns = [random.permutation(np.resize(random.permutation(c), count)) for c in candidates]
    return np.array(columns, trees.threshold.dtype).T.copy()


def ordinary_rows(trees: Trees, count: int, allows_nan: bool) -> Any:
    """Rows between the thresholds and with a few gaps, as those of real data are.

    One gap sends oneDAL down a slower path for the whole batch.
    """
    rows = _filled(trees, _candidates(trees, False), count, np.random.default_rng(0))
    if allows_nan:
        rows[ROWS_PER_GAP::ROWS_PER_GAP, 0] = np.nan
    return np.resize(rows, (count, rows.shape[1]))


def _walk(trees: Trees, rows: Any, random: Any) -> None:
    """Lead each row down a random path of one tree, as close to each threshold as it can be."""
    row, node = np.arange(len(rows)), np.resize(random.permutation(trees.roots), len(rows))
    while (is_split := trees.left[node] != LEAF).any():
        row, node = row[is_split], node[is_split]
        side, limit = random.choice([0, 1, 2, 2], len(row)), trees.threshold[node]
        is_set = abs(limit) < LARGEST
        values = _beside(limit)[side, np.arange(len(row))]
        rows[row[is_set], trees.feature[node[is_set]]] = values[is_set]
        node = np.where(side < 2, trees.left[node], trees.right[node])


def with_infinities(rows: Any) -> Any:
    """Some of the rows, with a fifth of their values infinite."""
    rows, random = rows[:FEWEST_ROWS].copy(), np.random.default_rng(0)
    is_infinite = random.random(rows.shape) < 0.2
    rows[is_infinite] = random.choice([-np.inf, np.inf], is_infinite.sum())
    return rows


def check_rows(trees: Trees, allows_nan: bool) -> Any:
    """Rows at and beside the thresholds, with timestamps and NaN in each column, shuffled."""
    random, candidates = np.random.default_rng(0), _candidates(trees, True)
    count = int(np.clip(max(map(len, candidates)), FEWEST_ROWS, MOST_ROWS))
    spread, walked = (_filled(trees, candidates, count, random) for _ in range(2))
    _walk(trees, walked, random)
    odd = walked[:FEWEST_ROWS].copy()
    is_coded = np.isin(np.arange(trees.width), trees.feature[np.isnan(trees.threshold)])
    is_large = (random.random(odd.shape) < 0.05) & ~is_coded
    odd[is_large] = random.choice(TIMESTAMPS, is_large.sum())
    if allows_nan:
        odd[random.random(odd.shape) < 0.15] = np.nan
        odd[np.arange(trees.width) % len(odd), np.arange(trees.width)] = np.nan
    return random.permutation(np.concatenate([spread, walked, odd]))
