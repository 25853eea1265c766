"""Holds the outputs that workers must match: the baseline's, for each value of the parameters."""

import copy
from collections.abc import Iterator
from dataclasses import replace

from cputune.analysis.quality import Floor, Quality
from cputune.engine.checks import outputs
from cputune.engine.checks.outputs import Difference
from cputune.engine.checks.own_time import Took
from cputune.engine.checks.variation import Variation
from cputune.errors import BaselineError, CputuneError, InputError
from cputune.records.remarks import Remark
from cputune.records.replies import Output
from cputune.workloads.data.values import Leaf

VARIES = Remark("output-not-checked", {"cause": "it varies between runs of the baseline"})
ONLY_TIMES = Remark("output-not-checked", {"cause": "all that is stable in it is a time or a rate"})


class Reference:
    """What default settings return at some parameters, and which parts of it vary."""

    def __init__(self, output: Output, tolerance: float | None, quality: Quality | None) -> None:
        self.output, self._tolerance, self._quality = output, tolerance, quality
        self.processes = 1
        """How many processes with default settings it has learnt from."""
        # A training step or a seeded generator is the same only in the first call of a process.
        self._in_first, self._in_later = Variation(), Variation()
        self._drifts_below_floor = self._varies = self._states_time = False

    def _differences(self, output: Output) -> Iterator[Difference]:
        took = Took(self.output.seconds, output.seconds)
        return outputs.differences(self.output.leaves, output.leaves, self._tolerance, took)

    def _add(self, difference: Difference, output: Output) -> None:
        self._in_later.add(difference.place)
        if not output.is_later:
            self._in_first.add(difference.place)

    def learn(self, output: Output) -> None:
        """Whatever differs in another output of default settings varies by itself."""
        for difference in self._differences(output):
            self._add(difference, output)
            self._varies = True
        if output.is_later and output.graded is not None and not self.grade(output)[1]:
            self._drifts_below_floor = True

    def difference(self, output: Output) -> Difference | None:
        """The first one in a part that is not known to vary."""
        varying = self._in_later if output.is_later else self._in_first
        for difference in self._differences(output):
            if difference.place in varying:
                continue
            if not difference.is_timing:
                return difference
            self._add(difference, output)
            self._states_time = True
        return None

    def differ(self, one: Output, other: Output) -> bool:
        """Whether two other outputs differ in a part that is stable in this one."""
        twin = copy.copy(self)
        twin.output = one
        return twin.difference(other) is not None

    def grade(self, output: Output) -> tuple[float | None, bool]:
        """Its figure, if the floor has one, and whether it meets the floor."""
        expected, got = self.output.graded, output.graded
        if not self._quality or expected is None or got is None:
            raise ValueError("these outputs were not asked for")
        if output.is_later and self._drifts_below_floor:
            return None, True
        if isinstance(self._quality, Floor):
            figure = self._quality.measure(expected, got)
            return figure, figure >= self._quality.floor
        try:
            return None, bool(self._quality(expected, got))
        except CputuneError:
            raise
        except Exception as error:  # the user's own function may raise anything
            raise InputError(
                f"quality= raised {type(error).__name__}: {error}. It gets two lists, the "
                "baseline's outputs and a row's, and returns True or False."
            ) from error

    @property
    def caveats(self) -> list[Remark]:
        """Remarks for the verdict, if some parts were left out."""
        if not self._in_later:
            return []
        if not outputs.has_stable_part(self.output.leaves, self._in_first):
            return [ONLY_TIMES if self._states_time else VARIES]
        found = [Remark("output-states-time")] if self._states_time else []
        if self._varies:
            is_stable = outputs.has_stable_part(self.output.leaves, self._in_later)
            found.append(Remark("output-partly-varies" if is_stable else "output-varies-by-call"))
        return found


class OutputCheck:
    def __init__(
        self,
        output: Output | None,
        known: list[Leaf] | None = None,
        tolerance: float | None = None,
        quality: Quality | None = None,
    ) -> None:
        """`output` is the first baseline worker's, and `known` the right answer if there is one."""
        self._tolerance, self.quality = tolerance, quality
        self.baseline = self.reference(output) if output else None
        self.caveat = outputs.unchecked(output.leaves) if output else None
        """A remark for the verdict, if the output is not of a kind that can be compared."""
        if known and output:
            # The tolerance belongs to the precision that the work is done in.
            pairs = zip(known, output.leaves, strict=False)
            right = [leaf._replace(kind=got.kind) for leaf, got in pairs]
            self.baseline = self.reference(replace(output, leaves=right))
            if difference := self.baseline.difference(output):
                raise BaselineError(
                    f"against its reference, the baseline's {difference.reason}.", difference.detail
                )

    def reference(self, output: Output) -> Reference:
        return Reference(output, self._tolerance, self.quality)
