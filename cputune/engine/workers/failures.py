"""How a worker's failure enters the run."""

from cputune.engine.workers.contract import WorkerFailure
from cputune.errors import BaselineError
from cputune.records.entries import Failure
from cputune.records.header import BASELINE
from cputune.records.run import Run


class NotApplied(WorkerFailure):
    """A worker runs, but not with a setting that was asked for."""

    def __init__(self, cause: str) -> None:
        super().__init__("unsupported", f"not applied: {cause}")
        self.cause = cause


def record_failure(run: Run, index: int, failure: WorkerFailure) -> None:
    """A challenger's failure puts its row out. The baseline's ends the sweep."""
    if index == BASELINE:
        cause = f"the baseline worked at first, and then failed: {failure.reason}"
        raise BaselineError(cause, failure.detail) from None
    not_applied = failure.cause if isinstance(failure, NotApplied) else ""
    run.add(Failure(index, failure.status, failure.reason, failure.detail, not_applied))
