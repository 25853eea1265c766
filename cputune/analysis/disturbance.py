"""Slices that other programs disturbed."""

from collections.abc import Sequence
from statistics import median

from cputune.records.entries import Slice
from cputune.records.remarks import Remark
from cputune.records.run import SCORED, Run

DISTURBED = 0.25
"""A slice is disturbed if its worker lost more than this share of the turn."""


def is_unusual(share: float, earlier: Sequence[float]) -> bool:
    """Whether a repeat may do better. Beside a steady load, a row's slices are all alike."""
    return share > DISTURBED + median(earlier or [0.0])


def disturbance(run: Run) -> Remark | None:
    slices = run.all(Slice)
    repeated = sum(piece.stage == "repeated" for piece in slices)
    kept = sum(piece.stage in SCORED and piece.timing.disturbed > DISTURBED for piece in slices)
    data = {"repeated": repeated, "kept": kept, "total": len(slices)}
    return Remark("disturbed", data) if repeated or kept else None
