"""The model's own library, called below its validation of the input."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...backends import ModelBackend


class Library(ModelBackend):
    name, label = "library", "the library's inner call"
    graph_format = "trees"
    axes = ("threads",)

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        self._scores, self._threads = options["ensemble"].scores, options["threads"]

    def __call__(self, arrays: Sequence[Any]) -> Sequence[Any]:
        return [self._scores(arrays[0], self._threads)]
