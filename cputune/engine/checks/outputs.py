"""Where two outputs differ by more than rounding."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from cputune.engine.checks import text_outputs
from cputune.engine.checks.own_time import Took, is_own_time
from cputune.engine.checks.variation import (
    VARYING_SIBLINGS,
    Mismatch,
    Place,
    Variation,
    field_of,
    place_at,
    unpaired,
)
from cputune.models.tabular.facts import FLOAT32_LEAVES
from cputune.records.remarks import Remark
from cputune.runtime.compare import error, errors, overall_error
from cputune.workloads.data.values import MEAN_LOSS, Leaf


class Tolerance(NamedTuple):
    element: float
    """For the error of any one element, as `runtime.compare.errors` defines it."""
    overall: float | None = None
    """For the norm of the difference over the norm of the array."""


# Another order of summation stays far inside these; a lower precision does not.
# Rounding to 16 bits adds up over a model's layers to a share of the output's scale, with a few
# elements much further off. The same computation in float32 differs from it by just that much.
TOLERANCES = {
    "float64": Tolerance(1e-8),
    "complex128": Tolerance(1e-8),
    "float": Tolerance(1e-4, 1.6e-5),
    "float32": Tolerance(1e-4),
    "complex64": Tolerance(1e-4),
    FLOAT32_LEAVES: Tolerance(8e-6),
    "float16": Tolerance(0.1, 0.01),
    "bfloat16": Tolerance(0.5, 0.05),
    MEAN_LOSS: Tolerance(0.05),  # For one number, this is 10%.
}
# Up to this many Python floats are figures such as a total or a loss, and more are an array.
# A figure that is off by 1 in 50,000 has an error of 1e-5, and a reordered float32 sum 1e-6.
FEW_FLOATS, FIGURE_TOLERANCE = 16, 8e-6
# So short a list is a record, whose members need not share a scale.
RECORD_LENGTH = 4
UNTIMED = Took()


@dataclass(frozen=True, slots=True)
class Difference:
    reason: str
    """Safe to store: it counts the output's parts, whose names may be the user's data."""
    detail: str
    """The same with the part's keys and column names, to be shown live only."""
    place: Place
    is_timing: bool = False


def _text_of(leaf: Leaf) -> str | None:
    return leaf.data if leaf.kind != "opaque" and isinstance(leaf.data, str) else None


def _place_of(leaf: Leaf, index: int | None = None) -> Place:
    """Of an array's values, or of one member of a list. The leaf's own path is its form."""
    return place_at(f"{leaf.path} value" if index is None else f"{leaf.path}[{index}]", leaf.path)


def _members(leaf: Leaf) -> bool:
    """Whether it is a list whose members count one by one. An array varies as a whole."""
    return isinstance(leaf.data, list) and bool(leaf.shape)


def _texts_in(leaf: Leaf) -> list[Leaf]:
    """The members of a list of strings, which are each compared as text."""
    if not (_members(leaf) and all(isinstance(member, str) for member in leaf.data)):
        return []
    return [Leaf(f"{leaf.path}[{i}]", "exact", (), text) for i, text in enumerate(leaf.data)]


def _states_time(leaf: Leaf, expected: object, got: object, took: Took) -> bool:
    return is_own_time(leaf.path.rpartition("[")[2], str(expected), str(got), "", took)


def _exact(want: Leaf, have: Leaf, tolerance: float, took: Took) -> Iterator[Mismatch]:
    if want.data == have.data:
        return
    if (text := _text_of(want)) is not None and (other := _text_of(have)) is not None:
        tolerance = tolerance if want.kind == "printed" else 0
        yield from text_outputs.mismatches(want.path, text, other, tolerance, took)
    elif _texts_in(want) and _texts_in(have):
        for one, another in zip(_texts_in(want), _texts_in(have), strict=True):
            yield from _exact(one, another, tolerance, took)
    elif _members(want):
        unequal = (i for i, (a, b) in enumerate(zip(want.data, have.data, strict=True)) if a != b)
        for index in islice(unequal, VARYING_SIBLINGS):
            yield Mismatch(_place_of(want, index), "differs")
    else:
        timed = _states_time(want, want.data, have.data, took)
        yield Mismatch(_place_of(want), "differs", timed)


def _numbers(want: Leaf, have: Leaf, allowed: Tolerance, took: Took) -> Iterator[Mismatch]:
    a, b = np.asarray(want.data), np.asarray(have.data)
    if error(a, b) == 0:
        return
    is_record = isinstance(want.data, list) and allowed.overall is None and a.size <= RECORD_LENGTH
    found = np.concatenate([*map(errors, a[:, None], b[:, None])]) if is_record else errors(a, b)
    problem = f"differs by {found.max():.2g} (tolerance {allowed.element:g})"
    if np.isinf(found.max()):
        is_finite = np.isfinite(a).all() and np.isfinite(b).all()
        problem = "is not all zeros" if is_finite else "has NaN or infinity in other places"
    beyond = np.flatnonzero(found > allowed.element)
    if _members(want):
        yield from (Mismatch(_place_of(want, i), problem) for i in beyond[:VARYING_SIBLINGS])
    elif beyond.size:
        timed = a.size == 1 and _states_time(want, a.flat[0], b.flat[0], took)
        yield Mismatch(_place_of(want), problem, timed)
        return
    if allowed.overall and (overall := overall_error(a, b)) > allowed.overall:
        problem = f"differs by {overall:.2g} overall (tolerance {allowed.overall:g})"
        yield Mismatch(_place_of(want), problem)


def _mismatches(want: Leaf, have: Leaf, allowed: Tolerance, took: Took) -> Iterator[Mismatch]:
    kinds = {want.kind, have.kind}
    if want.shape != have.shape:
        yield Mismatch(place_at(want.path), f"has shape {have.shape}, not {want.shape}")
    elif kinds <= {"exact", "opaque", "printed"}:
        yield from _exact(want, have, allowed.element, took)
    elif kinds <= TOLERANCES.keys():
        yield from _numbers(want, have, allowed, took)
    elif len(kinds) > 1:
        yield Mismatch(place_at(want.path), "has another type")
    elif error(want.data, have.data):
        yield Mismatch(_place_of(want), "differs")


def _traits(want: Leaf, have: Leaf) -> Iterator[Mismatch]:
    """What stays the same in numbers whose values, or whose count, vary from run to run."""
    if 0 in (*want.shape, *have.shape) or want.kind not in TOLERANCES:
        return
    if have.kind not in TOLERANCES:
        yield Mismatch(place_at(f"{want.path} type"), "has another type")
        return
    a, b = np.isfinite(want.data), np.isfinite(have.data)
    for trait, is_kept in (("all", a.all() == b.all()), ("any", a.any() == b.any())):
        if not is_kept:
            place = place_at(f"{want.path} {trait} finite")
            yield Mismatch(place, "has NaN or infinity in other places")


def _tolerance(leaf: Leaf, floats: Counter[str]) -> Tolerance:
    """`floats` counts the Python floats in each field, over all items of the lists around it."""
    if leaf.kind not in TOLERANCES:
        return Tolerance(FIGURE_TOLERANCE)
    if leaf.kind != "float":
        return TOLERANCES[leaf.kind]
    if floats[field_of(leaf.path)] <= FEW_FLOATS:
        return Tolerance(FIGURE_TOLERANCE)
    return TOLERANCES["float"]._replace(
        overall=TOLERANCES["float"].overall if len(leaf.data) > FEW_FLOATS else np.inf
    )


def _part(index: int, output: Sequence[Leaf]) -> str:
    if output[index].kind == "printed":  # its path is the name of a stream
        return output[index].path
    return f"output (part {index + 1} of {len(output)})" if len(output) > 1 else "output"


def differences(
    expected: Sequence[Leaf], got: Sequence[Leaf], tolerance: float | None, took: Took = UNTIMED
) -> Iterator[Difference]:
    """Tolerances are those of `expected`, except that an engine for trees may round its leaves."""
    want, have = ({leaf.path: leaf for leaf in side} for side in (expected, got))
    reason = "output has another structure"
    for path in sorted(want.keys() ^ have.keys()):
        detail = f"{reason}: {path} is {'missing' if path in want else 'new'}"
        for found in unpaired("output", field_of(path), path if path in want else None, reason):
            yield Difference(reason, detail, found.place)
    floats: Counter[str] = Counter()
    for leaf in (leaf for leaf in expected if leaf.kind == "float"):
        floats[field_of(leaf.path)] += len(leaf.data)
    for index, leaf in enumerate(expected):
        if leaf.path in have:
            allowed = _tolerance(leaf, floats) if tolerance is None else Tolerance(tolerance)
            other = have[leaf.path]
            if other.kind == FLOAT32_LEAVES and leaf.kind == "float64" and tolerance is None:
                allowed = TOLERANCES[FLOAT32_LEAVES]
            found_in_leaf = chain(_mismatches(leaf, other, allowed, took), _traits(leaf, other))
            for place, problem, timed in found_in_leaf:
                reason = f"{_part(index, expected)} {problem}"
                yield Difference(reason, f"{leaf.path} {problem}", place, timed)


def has_stable_part(output: Sequence[Leaf], variation: Variation) -> bool:
    """Whether anything is left to compare."""
    for leaf in (leaf for leaf in output if leaf.data is not None and leaf.kind != "opaque"):
        if (text := _text_of(leaf)) is not None:
            is_stable = text_outputs.has_stable_part(leaf.path, text, variation)
        elif texts := _texts_in(leaf):
            is_stable = has_stable_part(texts, variation)
        else:
            indices = range(len(leaf.data))[:VARYING_SIBLINGS] if _members(leaf) else [None]
            is_stable = any(_place_of(leaf, index) not in variation for index in indices)
        if is_stable:
            return True
    return False


def unchecked(output: Sequence[Leaf]) -> Remark | None:
    """A remark for the verdict if some of `output` cannot be compared. It is safe to store."""
    if all(leaf.data is None or (leaf.kind == "printed" and not leaf.data) for leaf in output):
        return Remark("output-not-checked", {"cause": "the workload returns none"})
    opaque = [index for index, leaf in enumerate(output) if leaf.kind == "opaque"]
    if not opaque:
        return None
    part = f"part {opaque[0] + 1} of {len(output)}" if len(opaque) < len(output) else ""
    cause = f"a {output[opaque[0]].data} cannot be compared"
    return Remark("output-not-checked", {"cause": cause, "part": part})
