"""An ensemble's trees as flat arrays: the "trees" format that a tabular backend converts."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

LEAF = -1


class Tree(NamedTuple):
    """One tree, whose root is node 0. Its fields are those of `Trees`."""

    left: Any
    right: Any
    feature: Any
    threshold: Any
    nan_left: Any
    values: Any
    output: int = 0
    members: Iterable[tuple[int, int]] = ()


@dataclasses.dataclass(frozen=True)
class Trees:
    """A row's scores are `base` plus the values of the leaf that it reaches in each tree.

    At a split a row goes left if its feature is at most the threshold or, for a categorical split,
    is one of the members. NaN goes left where `nan_left` says so.
    """

    roots: Any
    """The first node of each tree. A tree's nodes lie together."""
    outputs: Any
    """For each tree, the first score to which it adds."""
    left: Any
    """For each node, its left child, or LEAF."""
    right: Any
    feature: Any
    threshold: Any
    """Its type is that of the rows. A categorical split has NaN."""
    nan_left: Any
    values: Any
    """For each node, a row of what it adds to consecutive scores if it is a leaf."""
    members: Any
    """A row (node, category) for each category that goes left, ordered by node."""
    base: Any
    width: Any
    """The number of features."""

    @classmethod
    def joined(cls, trees: Iterable[Tree], base: Any, width: int, dtype: Any) -> "Trees":
        trees = list(trees)
        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left, right, feature, exact, nan_left, values = (
            np.concatenate([tree[field] for tree in trees]) for field in range(6)
        )
        is_leaf, offsets = left == LEAF, np.repeat(roots, sizes)
        with np.errstate(over="ignore"):
            threshold = exact.astype(dtype)
        # For a float32 x, x <= t holds exactly if x is at most t rounded down.
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold)
        placed = zip(roots, trees, strict=True)
        members = [(root + node, value) for root, tree in placed for node, value in tree.members]
        return cls(
            roots,
            np.array([tree.output for tree in trees]),
            np.where(is_leaf, LEAF, left + offsets),
            np.where(is_leaf, LEAF, right + offsets),
            np.where(is_leaf, 0, feature).astype(np.int64),
            np.where(is_leaf, 0, threshold),
            nan_left.astype(bool) & ~is_leaf,
            np.where(is_leaf[:, None], values.reshape(len(left), -1), 0).astype(np.float64),
            np.array(members, np.int64).reshape(-1, 2),
            np.array(base, np.float64).ravel(),
            np.array(width),
        )

    def save(self, file: Path) -> None:
        np.savez(file, **vars(self))

    @classmethod
    def load(cls, file: Path) -> "Trees":
        with np.load(file) as arrays:
            return cls(**arrays)

    @property
    def tree_of(self) -> Any:
        """The number of each node's tree."""
        return np.repeat(np.arange(len(self.roots)), np.diff([*self.roots, len(self.left)]))

    def without_offsets(self) -> "Trees":
        """The same scores from leaves that lose less in float32.

        Where a tree's leaves lie within a factor of two, the largest moves into `base`. Other
        trees would gain little, and their zeros stay exact.
        """
        is_leaf = (self.left == LEAF)[:, None]
        leaves = np.where(is_leaf, self.values, np.nan)
        low, high = np.fmin.reduceat(leaves, self.roots), np.fmax.reduceat(leaves, self.roots)
        largest = np.where(high > 0, high, low)
        offsets = np.where(high - low <= abs(largest) / 2, largest, 0)
        base = self.base.copy()
        np.add.at(base, self.outputs[:, None] + np.arange(offsets.shape[1]), offsets)
        values = np.where(is_leaf, self.values - offsets[self.tree_of], 0)
        return dataclasses.replace(self, values=values, base=base)

    def thresholds_by_feature(self) -> list[Any]:
        """Each feature's distinct finite thresholds, in order."""
        is_used = (self.left != LEAF) & np.isfinite(self.threshold)
        order = np.argsort(self.feature[is_used], kind="stable")
        ends = np.searchsorted(self.feature[is_used][order], np.arange(1, self.width))
        return [np.unique(each) for each in np.split(self.threshold[is_used][order], ends)]

    def rounding_bound(self) -> float:
        """How far apart two sums of the leaves can be, even if one is taken in float32."""
        largest = np.maximum.reduceat(abs(self.values).max(axis=1), self.roots)
        reach = np.bincount(self.outputs, largest).max() + abs(self.base).max() + 1
        return float((np.bincount(self.outputs).max() + 2) * np.finfo(np.float32).eps * reach)
