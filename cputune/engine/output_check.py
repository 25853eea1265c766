"""Holds the outputs that workers must match: the baseline's, for each value of the parameters."""

from dataclasses import dataclass
from typing import Any

from cputune.analysis.quality import Floor, Quality
from cputune.engine import outputs
from cputune.engine.outputs import Difference
from cputune.errors import BaselineError, CputuneError, InputError
from cputune.records.header import Candidate
from cputune.records.remarks import Remark
from cputune.workloads.values import Leaf

VARIES = Remark("output-not-checked", {"cause": "it varies between runs of the baseline"})

Inputs = frozenset[tuple[str, object]]
"""A candidate's values on the axes that change the output by design. The baseline's is empty."""
BASELINE_INPUTS: Inputs = frozenset()


@dataclass(frozen=True, slots=True)
class Output:
    leaves: list[Leaf]
    graded: list[Any] | None = None
    """One output for each sample, where a floor on quality needs them."""


def inputs_of(candidate: Candidate) -> Inputs:
    return frozenset((axis, candidate.configuration[axis]) for axis in candidate.varied)


class OutputCheck:
    def __init__(
        self,
        output: Output | None,
        reference: list[Leaf] | None = None,
        tolerance: float | None = None,
        quality: Quality | None = None,
    ) -> None:
        """`output` is the first baseline worker's, and `reference` the answer if it is known."""
        self._expected = {BASELINE_INPUTS: output} if output else {}
        self._tolerance, self.quality = tolerance, quality
        self.repeatable = False
        """Whether a difference is known to be the challenger's fault."""
        self.caveat = outputs.unchecked(output.leaves) if output else None
        """A clause for the verdict, if the check does not cover everything."""
        if reference and output:
            # The tolerance belongs to the precision that the work is done in.
            pairs = zip(reference, output.leaves, strict=False)
            right = [leaf._replace(kind=got.kind) for leaf, got in pairs]
            self._expected[BASELINE_INPUTS], self.repeatable = Output(right, output.graded), True
            if difference := self.difference(BASELINE_INPUTS, output):
                raise BaselineError(
                    f"against its reference, the baseline's {difference.reason}.", difference.detail
                )

    def knows(self, inputs: Inputs) -> bool:
        return inputs in self._expected or not self._expected

    def learn(self, inputs: Inputs, output: Output) -> None:
        self._expected[inputs] = output

    def difference(self, inputs: Inputs, output: Output) -> Difference | None:
        expected = self._expected.get(inputs) or self._expected.get(BASELINE_INPUTS)
        if self.caveat == VARIES or not expected:
            return None
        return outputs.compare(expected.leaves, output.leaves, self._tolerance)

    def grade(self, inputs: Inputs, output: Output) -> tuple[float | None, bool]:
        """Its figure, if the floor has one, and whether it meets the floor."""
        expected, got = self._expected[inputs].graded, output.graded
        if not self.quality or expected is None or got is None:
            raise ValueError("these outputs were not asked for")
        if isinstance(self.quality, Floor):
            figure = self.quality.measure(expected, got)
            return figure, figure >= self.quality.floor
        try:
            return None, bool(self.quality(expected, got))
        except CputuneError:
            raise
        except Exception as error:  # the user's own function may raise anything
            raise InputError(
                f"quality= raised {type(error).__name__}: {error}. It gets two lists, the "
                "baseline's outputs and a row's, and returns True or False."
            ) from error

    def saw_baseline(self, output: Output) -> None:
        """Another baseline worker tells whether the output is worth comparing at all."""
        if self.caveat != VARIES:
            self.repeatable = not self.difference(BASELINE_INPUTS, output)
            self.caveat = self.caveat if self.repeatable else VARIES
