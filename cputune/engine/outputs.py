"""The output check: does a configuration compute the same answer as the baseline?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from cputune.records.remarks import Remark
from cputune.workloads.values import Leaf

# Another order of summation stays far inside these; a lower precision does not.
# A Python float has often come out of float32 arithmetic.
TOLERANCES = {
    "float64": 1e-8,
    "complex128": 1e-8,
    "float": 1e-4,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 1e-2,
    "bfloat16": 5e-2,
}


@dataclass(frozen=True, slots=True)
class Difference:
    reason: str
    """Safe to store: it counts the output's parts, whose names may be the user's data."""
    detail: str
    """The same with the part's keys and column names, to be shown live only."""


def _part(index: int, output: Sequence[Leaf]) -> str:
    return f"output (part {index + 1} of {len(output)})" if len(output) > 1 else "output"


def _problem(expected: Leaf, got: Leaf, tolerance: float | None) -> str:
    if expected.shape != got.shape:
        return f"has shape {got.shape}, not {expected.shape}"
    if {expected.kind, got.kind} <= {"exact", "opaque"}:
        return "" if expected.data == got.data else "differs"
    if not {expected.kind, got.kind} <= TOLERANCES.keys():
        if expected.kind != got.kind:
            return "has another type"
        same = np.array_equal(expected.data, got.data, equal_nan=expected.data.dtype.kind in "fmM")
        return "" if same else "differs"
    wide = np.result_type(np.asarray(expected.data), np.asarray(got.data), np.float64)
    want, have = np.asarray(expected.data, wide), np.asarray(got.data, wide)
    finite = np.isfinite(want) & np.isfinite(have)
    if not np.array_equal(want[~finite], have[~finite], equal_nan=True):
        return "has NaN or infinity in other places"
    want, have = want[finite], have[finite]
    if not (size := np.abs(want)).any():
        return "is not all zeros" if have.any() else ""
    # Rounding errors scale with the typical element, also where the result happens to be near
    # zero. The median keeps one huge element from hiding errors in all the others.
    error = float(np.max(np.abs(have - want) / (size + np.median(size[size > 0]))))
    allowed = TOLERANCES[expected.kind] if tolerance is None else tolerance
    return f"differs by {error:.2g} (tolerance {allowed:g})" if error > allowed else ""


def compare(
    expected: Sequence[Leaf], got: Sequence[Leaf], tolerance: float | None
) -> Difference | None:
    """The first difference beyond the tolerance."""
    for want, have in zip_longest((x.path for x in expected), (x.path for x in got)):
        if want != have:
            reason = "output has another structure"
            return Difference(reason, f"{reason}: {have or 'nothing'} for {want or 'nothing'}")
    for index, (right, leaf) in enumerate(zip(expected, got, strict=True)):
        if problem := _problem(right, leaf, tolerance):
            return Difference(f"{_part(index, expected)} {problem}", f"{leaf.path} {problem}")
    return None


def unchecked(output: Sequence[Leaf]) -> Remark | None:
    """A remark for the verdict if some of `output` cannot be compared. It is safe to store."""
    if all(leaf.data is None for leaf in output):
        return Remark("output-not-checked", {"cause": "the workload returns none"})
    opaque = [index for index, leaf in enumerate(output) if leaf.kind == "opaque"]
    if not opaque:
        return None
    part = f"part {opaque[0] + 1} of {len(output)}" if len(opaque) < len(output) else ""
    cause = f"a {output[opaque[0]].data} cannot be compared"
    return Remark("output-not-checked", {"cause": cause, "part": part})
