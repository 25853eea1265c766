"""What a winner costs besides the time of its calls: memory and start-up."""

from dataclasses import replace

from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.run import Run

# A figure is mentioned if it differs by this ratio, and by an amount that a person would notice.
NOTICEABLE_RATIO, NOTICEABLE_BYTES, NOTICEABLE_S = 1.2, 50 * 2**20, 0.5


def _differs(one: float | None, other: float | None, least: float) -> bool:
    if not (one and other):
        return False
    return max(one, other) > NOTICEABLE_RATIO * min(one, other) and abs(one - other) >= least


def overheads(run: Run, winner: int) -> Remark | None:
    """Both figures beside the baseline's, if the winner changes a model or either one differs."""
    readbacks = run.readbacks()
    own, baseline = readbacks[winner], readbacks[BASELINE]
    if any(remark.kind == "baseline-stopped" for remark in run.remarks(None)):
        baseline = replace(baseline, ready_s=None)  # It may end with a call that was stopped.
        own = replace(own, ready_s=None)
    is_worth_saying = (
        run.candidates[winner].changes_model
        or _differs(own.peak_bytes, baseline.peak_bytes, NOTICEABLE_BYTES)
        or _differs(own.ready_s, baseline.ready_s, NOTICEABLE_S)
    )
    if not (is_worth_saying and own.peak_bytes and baseline.peak_bytes):
        return None
    data = {
        "peak_bytes": own.peak_bytes,
        "baseline_bytes": baseline.peak_bytes,
        "start_s": own.ready_s,
        "baseline_s": baseline.ready_s,
    }
    return Remark("memory-and-start", data, row=winner)
