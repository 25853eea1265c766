"""What the engines need to know of a tree ensemble, whichever library fitted it."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from ..tables import Step
from ..trees import Trees


class Ensemble(ABC):
    """A method's answer is `finishers[method](scores)`, for the scores of the rows `read(x)`."""

    finishers: dict[str, Step]
    classes: Any = None
    """The labels that `predict` chooses from, if it does. It then has no finisher."""
    middle = 0.0
    """With two classes there is one score, and the second class wins above this value."""
    allows_nan = True
    allows_infinity = False
    """Whether `read` lets infinities through, as the library compares them like other numbers."""
    takes_threads = False
    """Whether `scores` reads its `threads`."""
    converters: tuple[str, ...] = ()
    """The distributions that `trees` needs."""

    def __init__(self, model: Any) -> None:
        self.model = self.on_rows = model
        """`on_rows` is the original, as a model that takes what `read` returns."""

    @property
    def methods(self) -> list[str]:
        return [*self.finishers, *(["predict"] if self.classes is not None else [])]

    @abstractmethod
    def read(self, x: Any) -> Any:
        """The very numbers that the library would compare with its thresholds. Raises Fallback."""

    @abstractmethod
    def scores(self, rows: Any, threads: int) -> Any:
        """The library's own sums of leaves, with a column for each output."""

    @abstractmethod
    def choices(self, rows: Any, threads: int) -> Any:
        """Each row's place in `classes`, by the library's own arithmetic."""

    @abstractmethod
    def trees(self) -> Trees: ...

    def contents(self) -> Iterable[bytes]:
        """Bytes that change whenever the trees do."""
        return (array.tobytes() for array in vars(self.trees()).values())

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(type(self.model).__name__.encode())
        for part in self.contents():
            digest.update(part)
        return digest.hexdigest()[:16]
