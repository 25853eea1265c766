"""Token rates in the verdict of a workload that generates text."""

from dataclasses import replace

from cputune.records.header import BASELINE
from cputune.records.remarks import Remark
from cputune.records.summary import Summary


def with_token_rates(summary: Summary) -> Summary:
    """The rates are taken from the rows, so that the verdict and the frame agree."""
    baseline, verdict = summary.rows[BASELINE], summary.verdict
    row = summary.rows[verdict.candidate or BASELINE] if verdict.outcome != "keep" else baseline
    if not (row.tokens_per_second and baseline.tokens_per_second):
        return summary
    data = {"rate": row.tokens_per_second, "first_s": row.first_token_seconds}
    if not row.baseline:
        data["baseline_rate"] = baseline.tokens_per_second
        data["baseline_first_s"] = baseline.first_token_seconds
    notes = (Remark("token-rates", data, row=row.index), *verdict.notes)
    return replace(summary, verdict=replace(verdict, notes=notes))
