"""The interface of a backend."""

import shutil
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..cache import CHECKSUMS

# An input with fewer values is a number or an option, and samples say nothing of its range.
FEWEST_FOR_SCALE = 64
SHOWN_OPERATORS = 6


class ModelBackend(ABC):
    """A library that runs a graph. An instance is one loaded model, which threads may share.

    A subclass needs `name`, `__init__` and `__call__`. cputune tests each conversion against the
    original, guards each call, and ships the class's file with the export.
    """

    name: ClassVar[str]
    """Its value on the `backend` axis, and the name of its entry point."""
    label: ClassVar[str]
    """Its name in sentences. By default, `name`."""
    packages: ClassVar[tuple[str, ...]] = ()
    """The distributions that running a converted model needs."""
    converters: ClassVar[Mapping[str, tuple[str, ...]]] = {"float32": ()}
    """Its precisions, each with the further distributions that `convert` needs for it."""
    axes: ClassVar[tuple[str, ...]] = ()
    """Which of threads, wait, packed and fused it reads from its options."""
    graph_format: ClassVar[str] = "onnx"
    """What `convert` is given: "onnx", "pt2" from torch.export, or an ensemble's "trees"."""
    takes_shapes: ClassVar[bool] = False
    """Whether it is quicker when it is loaded for one set of shapes."""
    places_threads: ClassVar[bool] = False
    """Whether it picks better than a thread for each core, when it is given no count."""
    converting_s: ClassVar[float] = 15.0
    """Roughly how long a model of tens of millions of weights takes to convert."""

    survives_fork = False
    """Whether this instance has no thread of its own, so that forks can share its weights."""

    def __init_subclass__(cls) -> None:
        cls.label = vars(cls).get("label", getattr(cls, "name", ""))

    @classmethod
    def lacking(cls) -> str:
        """What it needs besides its packages and this machine lacks, with the remedy."""
        return ""

    @classmethod
    def usual_speedup(cls, precision: str) -> float:
        """A guess for this CPU, by which a default sweep orders its rows. At 0 it is left out."""
        return 1.0

    @classmethod
    def convert(
        cls, graph: Path, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        """Write to `folder` all that loading needs. By default that is the graph, as model.onnx.

        `samples` are real inputs for calibrating int8, and there may be none. Return True if they
        were used, so that inputs on another scale are kept on the original.
        """
        ignored = shutil.ignore_patterns(CHECKSUMS, "graph.json")
        shutil.copytree(graph.parent, folder, ignore=ignored, dirs_exist_ok=True)
        return False

    @abstractmethod
    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        """Load the model from `folder`, which may be read-only. `shapes` is None for any shapes."""

    @abstractmethod
    def __call__(self, arrays: Sequence[Any]) -> Sequence[Any]:
        """All outputs of the graph as new arrays, for its inputs in order."""

    def threads(self) -> int | None:
        """The size of its thread pool, as the library reports it."""
        return None

    def facts(self) -> dict[str, str]:
        """What the library made of the graph, under "implementation" and "fusions"."""
        return {}


def has_scale(array: Any) -> bool:
    """Whether an input is a signal, such as an image, whose range samples can show."""
    return array.dtype.kind in "fu" and array.size >= FEWEST_FOR_SCALE


def listed(counts: Counter[str]) -> str:
    shown = [f"{count} {name}" for name, count in counts.most_common(SHOWN_OPERATORS)]
    return ", ".join([*shown, "others"] if len(counts) > SHOWN_OPERATORS else shown)
