"""What only some kinds of workload can do. Each of those inherits these beside Workload."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from cputune.records.header import Conversion
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.workloads.base import Workload


class Graded(ABC):
    """Some of its rows give up accuracy, and a floor on quality can judge them."""

    measure: str | None = None
    """The name of the sweep's floor, such as "cosine". It is empty for the user's own function."""

    @abstractmethod
    def with_quality(self) -> Workload:
        """The workload to sweep when there is a floor. Raises InputError if it cannot be judged."""

    @abstractmethod
    def is_lossy(self, configuration: Configuration) -> bool:
        """Whether the floor, if there is one, judges this row in place of the tolerance."""


class Convertible(ABC):
    """It holds a model, which some of its rows convert."""

    first_axes: frozenset[str] = frozenset()
    """Leading rows of `default_space` on these axes race first. The rest build on their best."""

    @classmethod
    def changes_model(cls, options: Options) -> bool:
        return bool(options.keys() & cls.first_axes)

    @abstractmethod
    def conversion(self, options: Options) -> Conversion | None:
        """What a `converter` must make before a worker with these options can start."""

    @abstractmethod
    def converter(self, options: Options) -> Callable[[], None]:
        """Set the workload up in a worker of its own, and return the function that converts it.

        Only the set-up has a time limit. Either step may raise UnsupportedError.
        """


class Batched(ABC):
    """One of its axes changes how many items a call handles."""

    @abstractmethod
    def items(self, configuration: Configuration) -> float | None:
        """The items in one call, if they can be counted."""


class ReadsFiles(ABC):
    """It reads files that another host would lack."""

    @abstractmethod
    def files(self) -> dict[str, Path]:
        """The files by relative name."""

    @abstractmethod
    def moved_to(self, folder: Path) -> Workload:
        """The workload on a host that has the files under `folder`."""
