"""A workload once it is set up in a worker."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from cputune.records.entries import Writing
from cputune.records.profile import InnerKnob
from cputune.records.remarks import Remark

SCRATCH_VARIABLE = "CPUTUNE_SCRATCH"
"""Names a sweep's temporary folder to its workers, and marks their descendants as its own."""
INSTANCE_VARIABLE = "CPUTUNE_INSTANCE"
"""Which of a worker's processes this is, from 0."""


@dataclass(slots=True)
class Inspection:
    """What a job learns about itself by asking its library, never by echoing its options."""

    threads: dict[str, int] = field(default_factory=dict)
    """Pool sizes by Runtime.name. They replace what threadpoolctl reports for that runtime."""
    facts: dict[str, str] = field(default_factory=dict)
    """Shown with the row. "implementation" and "fusions" are also columns of the frame."""
    pack_s: float | None = None
    """The time that packing the weights took."""
    libraries: set[str] = field(default_factory=set)
    """File names of shared libraries seen in processes that have ended."""
    unseen_processes: bool = False
    """Work was done in processes whose libraries are unknown, and which may have thread pools."""
    notes: list[Remark] = field(default_factory=list)
    """Remarks on the workload that the verdict must carry."""
    versions: dict[str, str] = field(default_factory=dict)
    """What did the work besides the worker's own imports. A change ends a resumed sweep."""
    writing: Writing | None = None
    findings: set[str] = field(default_factory=set)
    """Names that join `loaded` in the workload's `default_space` and `runtimes`."""


class Job:
    """`call` is what gets timed, so keep it bare. `teardown` runs before the worker ends."""

    before: Callable[[], None] | None = None
    """Runs untimed before each call."""
    ask_library: Callable[[], Inspection] | None = None
    """Reports what a stand-in for the user's model ran on. `inspect` starts from that."""
    in_child: Callable[[], None] | None = None
    """A job that starts a program runs this in that process first. A profile sets it."""
    self_timed = False
    """Whether `call` returns the seconds to count, in place of the clock's."""

    precision = ""
    """A 16-bit format in which the work is done, if any. Every float output is only that exact."""

    def __init__(
        self, call: Callable[[], Any], teardown: Callable[[], object] | None = None
    ) -> None:
        self.call, self.teardown = call, teardown

    def rehearse(self) -> None:
        """Runs untimed before the first call."""

    def first(self) -> object:
        """Make the first call and return its output, for the output check."""
        return self.call()

    def settle(self, output: object) -> object:
        """Runs untimed after the first call, and returns what the output check compares."""
        return output

    def again(self) -> object:
        """Make one more call, untimed, and return what the output check compares."""
        return self.settle(self.first())

    def later(self, calls: int, seconds: float) -> Iterator[tuple[float, object]]:
        """The duration and output of calls after the timed ones: one, or as many as fit."""
        end = time.perf_counter() + seconds
        for _ in range(calls):
            if self.before:
                self.before()
            started = time.perf_counter()
            output = self.again()
            yield time.perf_counter() - started, output
            if time.perf_counter() > end:
                return

    def graded(self, output: object) -> list[object]:
        """What a floor on quality judges: an output for each sample that calibration did not see.

        `output` is what `settle` returned. The parent must be able to unpickle the list without
        loading a framework, so tensors become NumPy arrays.
        """
        return [output]

    def objects_found(self) -> set[str]:
        """For a profile: the names of the knobs and kinds of model in a function's arguments."""
        return set()

    def inner_knobs(self) -> list[InnerKnob]:
        """For a profile: the lines at which the call makes a pool that no axis can reach."""
        return []

    def operators(self) -> dict[str, float]:
        """Each operator's share of a model's time, where only the library can tell."""
        return {}

    def inspect(self) -> Inspection:
        """Runs once after `first`, with every other worker suspended.

        Raises UnsupportedError if the library did not apply what was asked for.
        """
        return self.ask_library() if self.ask_library else Inspection()
