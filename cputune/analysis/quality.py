"""Floors on how well a row's outputs agree with the baseline's."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray

from cputune.errors import InputError
from cputune.records.header import SAME_TOKEN
from cputune.records.replies import NextTokens
from cputune.workloads.data.values import Leaf, leaves

Outputs = Sequence[Any]
"""What the workload returned for each sample, with tensors as NumPy arrays."""
Quality = Callable[[Outputs, Outputs], object]


@dataclass(frozen=True, slots=True)
class Floor:
    name: str
    floor: float
    measure: Callable[[Outputs, Outputs], float]

    def __call__(self, baseline_outputs: Outputs, outputs: Outputs) -> bool:
        return self.measure(baseline_outputs, outputs) >= self.floor

    def __repr__(self) -> str:
        return f"ct.{self.name}({self.floor!r})"


class _Mismatch(Exception):
    """Two outputs differ in structure, so they do not agree at all."""


def _is_float(leaf: Leaf) -> bool:
    return "float" in leaf.kind


def _array(leaf: Leaf) -> NDArray[Any]:
    return np.asarray(leaf.data).reshape(leaf.shape)


def _paired(expected: object, got: object) -> list[tuple[Leaf, Leaf]]:
    want, have = (list(leaves(output, limit=None)) for output in (expected, got))
    if [(a.path, a.shape, _is_float(a)) for a in want] != [
        (b.path, b.shape, _is_float(b)) for b in have
    ]:
        raise _Mismatch
    return [
        (a, b) for a, b in zip(want, have, strict=True) if a.data is not None and a.kind != "opaque"
    ]


def _cosine(want: NDArray[Any], have: NDArray[Any]) -> float:
    finite = np.isfinite(want)
    if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
        return 0.0
    want, have = want[finite], have[finite]
    if np.array_equal(want, have):
        return 1.0
    if not (np.isfinite(have).all() and want.any() and have.any()):
        return 0.0
    if want.size == 1:  # one number has no direction, so its relative error counts
        return max(1 - float(abs(have[0] / want[0] - 1)), 0.0)
    return float((want * have).sum() / np.sqrt((want**2).sum() * (have**2).sum()))


def _cosines(expected: object, got: object) -> Iterator[float]:
    """One for each array or, if it has several dimensions, for each item along its first."""
    for want, have in _paired(expected, got):
        if not _is_float(want):
            yield float(np.array_equal(want.data, have.data))
        elif _array(want).size:
            items = want.shape[0] if len(want.shape) > 1 else 1
            sides = (_array(leaf).astype(float).reshape(items, -1) for leaf in (want, have))
            yield from map(_cosine, *sides)


def _matches(expected: object, got: object) -> Iterator[bool]:
    """Labels are the whole numbers and text in an output, or else its first array's argmax."""
    pairs = _paired(expected, got)
    if named := [(want, have) for want, have in pairs if not _is_float(want)]:
        for want, have in named:
            yield from np.ravel(np.asarray(want.data, object) == np.asarray(have.data, object))
    elif scores := [(want, have) for want, have in pairs if want.shape and want.shape[-1] > 1]:
        before, after = map(_array, scores[0])
        sane = ~np.isnan(after).any(axis=-1)
        yield from np.ravel((before.argmax(axis=-1) == after.argmax(axis=-1)) & sane)


def _over_samples(
    each: Callable[[Any, Any], Iterator[Any]], summary: Callable[[list[Any]], Any]
) -> Callable[[Outputs, Outputs], float]:
    def measure(baseline_outputs: Outputs, outputs: Outputs) -> float:
        try:
            found = [x for pair in zip(baseline_outputs, outputs, strict=True) for x in each(*pair)]
        except _Mismatch:
            return 0.0
        if not found:
            raise InputError(
                "quality finds nothing to compare in what the workload returns; return arrays, "
                "scores or labels, or give your own function as quality=."
            )
        return float(summary(found))

    return measure


def _checked(name: str, floor: object) -> float:
    if isinstance(floor, Real) and not isinstance(floor, bool) and 0 < float(floor) <= 1:
        return float(floor)
    raise InputError(f"{name}({floor!r}) is not valid; use a number above 0 and up to 1.")


def cosine(floor: float) -> Floor:
    """The worst sample's output has at least this cosine similarity to the baseline's."""
    return Floor("cosine", _checked("cosine", floor), _over_samples(_cosines, min))


def same_label(share: float) -> Floor:
    """At least this share of the labels, or of the highest scores, is the baseline's."""
    return Floor("same_label", _checked("same_label", share), _over_samples(_matches, np.mean))


def _same_tokens(expected: object, got: object) -> Iterator[bool]:
    if not (isinstance(expected, NextTokens) and isinstance(got, NextTokens)):
        raise InputError(
            "same_token judges a model of transformers whose generate is called, and this "
            "workload calls none; use ct.cosine or ct.same_label."
        )
    if len(expected) != len(got):
        raise _Mismatch
    return (want == have for want, have in zip(expected, got, strict=True))


def same_token(share: float) -> Floor:
    """Fed the baseline's own text, a row picks the same next token at this share of positions."""
    return Floor(SAME_TOKEN, _checked(SAME_TOKEN, share), _over_samples(_same_tokens, np.mean))


FLOORS = {floor.__name__: floor for floor in (cosine, same_label, same_token)}


def identity(quality: Quality) -> str:
    """A digest of the user's own function, with the values that it holds."""
    from cputune.workloads.data.pickling import digest_of

    # A function in a module is pickled as its name, which an edit leaves as it was.
    inner = getattr(quality, "func", quality)
    inner = inner if hasattr(inner, "__code__") else type(inner).__call__
    code = [getattr(inner, name, None) for name in ("__code__", "__defaults__", "__kwdefaults__")]
    try:
        return digest_of((quality, code))
    except Exception:  # it runs only in this process, so it may hold what cannot be pickled
        return uuid4().hex


def parsed_floor(text: str) -> Floor:
    """As it is typed: "cosine:0.999"."""
    name, _, number = text.partition(":")
    try:
        return FLOORS[name.strip().replace("-", "_")](float(number))
    except (KeyError, ValueError):
        raise InputError(
            f'quality "{text}" is not valid; write cosine:0.999, same_label:0.99 or same_token:0.9.'
        ) from None
