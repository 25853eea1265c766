"""Holds the output that every worker must match."""

from cputune.engine import outputs
from cputune.engine.outputs import Difference
from cputune.errors import BaselineError
from cputune.records.verdict import NOT_CHECKED
from cputune.workloads.values import Leaf

VARIES = f"{NOT_CHECKED}, as it varies between runs of the baseline"


class OutputCheck:
    def __init__(
        self, output: list[Leaf] | None, reference: list[Leaf] | None, tolerance: float | None
    ) -> None:
        """`output` is the first baseline worker's, and `reference` the answer if it is known."""
        self._expected, self._tolerance = output, tolerance
        self.repeatable = False
        """Whether a difference is known to be the challenger's fault."""
        self.caveat = "" if output is None else outputs.unchecked(output)
        """A clause for the verdict, if the check does not cover everything."""
        if reference and output:
            # The tolerance belongs to the precision that the work is done in.
            pairs = zip(reference, output, strict=False)
            self._expected = [right._replace(kind=got.kind) for right, got in pairs]
            self.repeatable = True
            if difference := self.difference(output):
                raise BaselineError(f"against its reference, the baseline's {difference.detail}.")

    def difference(self, output: list[Leaf] | None) -> Difference | None:
        if self._expected is None or output is None:
            return None
        return outputs.compare(self._expected, output, self._tolerance)

    def saw_baseline(self, output: list[Leaf] | None) -> None:
        """Another baseline worker tells whether the output is worth comparing at all."""
        if self._expected is None or output is None:
            return
        self.repeatable = not self.difference(output)
        if not self.repeatable:
            self._expected, self.caveat = None, VARIES
