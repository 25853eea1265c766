"""What a sweep needs from a kind of model: to find, record and convert it, and stand in for it."""

import hashlib
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from cputune.errors import UnsupportedError
from cputune.models import backends
from cputune.models.backends import BACKEND, FLOAT32, INT4, PRECISION
from cputune.runtime.backends import ModelBackend
from cputune.runtime.host import has_bfloat16, has_vnni
from cputune.settings.axis import Axis, Configuration
from cputune.settings.launch import Options
from cputune.settings.space import Grid

# A backend that takes this long to convert a model is tried only if time is left.
SLOW_CONVERSION_S = 60

Run = Callable[[Any], object]
"""Makes the workload's call, given the holder of its models."""


@dataclass(slots=True)
class Seen:
    """What a stand-in reports of itself after its first call."""

    threads: dict[str, int] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    pack_s: float | None = None


class Scratch:
    """Values that one worker of a sweep works out, and that later ones read."""

    def __init__(self, folder: Path, variant: str = "") -> None:
        """`variant` tells apart the models that one workload's parameters can make."""
        self._folder, self._variant = folder, variant

    def _file(self, key: object) -> Path:
        name = hashlib.sha256(repr((self._variant, key)).encode()).hexdigest()[:16]
        return self._folder / f"model-{name}.json"

    def find(self, key: object) -> Any:
        """The value, or None if no worker has made it yet."""
        return json.loads(file.read_text()) if (file := self._file(key)).exists() else None

    def once(self, key: object, make: Callable[[], Any]) -> Any:
        if not (file := self._file(key)).exists():
            (partial := file.with_suffix(f".{os.getpid()}")).write_text(json.dumps(make()))
            partial.replace(file)
        return json.loads(file.read_text())


def conversion_of(options: Mapping[str, Any], own_backend: str) -> tuple[str, str]:
    return options.get(BACKEND.name, own_backend), options.get(PRECISION.name, FLOAT32)


def not_converted(reasons: Sequence[str]) -> UnsupportedError:
    return UnsupportedError(f"not converted ({'; '.join(reasons)}).")


class Adapter(ABC):
    """The *holder* is what `tune()` is given: a model, its path, or an object that has models."""

    finding: ClassVar[str] = ""
    """What `findings` has for any holder with this kind of model. Results store it."""
    own_backend: ClassVar[str]
    """The library that runs the model today."""
    own_precisions: ClassVar[tuple[str, ...]]
    graph_formats: ClassVar[tuple[str, ...]]
    """The forms in which it can hand a model to a backend."""
    exporters: ClassVar[tuple[str, ...]] = ()
    """The distributions that writing an ONNX graph needs, beyond cputune's own dependencies."""
    converting_share: ClassVar[float] = 1.0
    """How much of a backend's usual time for converting this kind of model takes."""
    times_engines: ClassVar[bool] = False
    """Whether `convert` also times the engines, in order to choose among them."""

    # In the notebook's or the shell's process, which must not load a model's library.

    def knowing(self, found: Collection[str]) -> "Adapter":
        """The adapter for a holder with these findings."""
        return self

    def backend_names(self) -> list[str]:
        return [self.own_backend, *backends.backend_names(self.graph_formats)]

    def with_backends(self, axes: Sequence[Axis], *others: "Adapter") -> tuple[Axis, ...]:
        """The axes, with the backends of this adapter and of `others` as the values of BACKEND."""
        names = dict.fromkeys(name for each in (self, *others) for name in each.backend_names())
        values: dict[str, tuple[Any, ...]] = {BACKEND.name: tuple(names)}
        formats = [name for each in (self, *others) for name in each.graph_formats]
        if any(INT4 in backend.converters for backend in backends.own_with(formats)):
            values[PRECISION.name] = (*PRECISION.values, INT4)
        return tuple(replace(a, values=values[a.name]) if a.name in values else a for a in axes)

    def lacking(self, backend: type[ModelBackend], precision: str) -> str:
        """What has to be installed for a backend, if anything."""
        exporters = self.exporters if backend.graph_format == "onnx" else ()
        needed = (*exporters, *backend.packages, *backend.converters[precision])
        if absent := [name for name in needed if not backends.is_installed(name)]:
            return f"backend={backend.name} needs more packages: pip install {' '.join(absent)}"
        return f"backend={backend.name} needs {why}" if (why := backend.lacking()) else ""

    def usual_conversions(self, is_graded: bool, *, slow: bool = False) -> list[tuple[str, str]]:
        """The backends and precisions that a default sweep tries, the most promising first."""
        found = {
            (backend.name, precision): backend.usual_speedup(precision)
            for backend in backends.usable_backends(self.graph_formats)
            for precision in backend.converters
            if (is_graded or precision == FLOAT32)
            and (backend.converting_s >= SLOW_CONVERSION_S) == slow
            and (backend.name, precision) != (self.own_backend, FLOAT32)
            and not self.lacking(backend, precision)
        }
        return sorted(filter(found.get, found), key=lambda row: -found[row])

    def backend_rows(self, is_graded: bool, *, slow: bool = False) -> list[Grid]:
        return [
            {BACKEND.name: [name]} | ({PRECISION.name: [precision]} if is_graded else {})
            for name, precision in self.usual_conversions(is_graded, slow=slow)
        ]

    def missing(self, is_graded: bool) -> list[str]:
        """Sentences on the backends and precisions that a default sweep leaves out."""
        lacks = (
            self.lacking(each, FLOAT32) for each in backends.usable_backends(self.graph_formats)
        )
        found = [f"Not tried: {why}" for why in lacks if why]
        lower = [name for name, has in (("bfloat16", has_bfloat16()), ("int8", has_vnni())) if has]
        if lower and not is_graded:
            found.append(
                f"Only float32 was tried. This CPU is often faster in {' or '.join(lower)}, at a "
                "small loss: give real inputs and quality=ct.cosine(0.999) "
                "(--quality cosine:0.999)."
            )
        return found

    def converting_s(self, backend: str) -> float:
        """Roughly how long a conversion for this backend takes."""
        return self.converting_share * backends.backend_class(backend).converting_s

    def _backends_with(self, precision: object) -> list[str]:
        usable = backends.usable_backends(self.graph_formats)
        return [backend.name for backend in usable if precision in backend.converters]

    def completed(self, configuration: Configuration) -> Configuration:
        """A precision that the model's own library lacks brings the first backend that has it."""
        precision = configuration.get(PRECISION.name, FLOAT32)
        if BACKEND.name in configuration or precision in self.own_precisions:
            return configuration
        first = self._backends_with(precision)[:1]
        return {BACKEND.name: first[0], **configuration} if first else configuration

    def backend_in(self, configuration: Configuration) -> type[ModelBackend] | None:
        """None for the model's own library, if that is not a ModelBackend.

        Raises UnsupportedError unless the backend is installed and has the precision.
        """
        name, precision = conversion_of(configuration, self.own_backend)
        is_backend = name in backends.backend_names(self.graph_formats)
        if not is_backend and name != self.own_backend:
            raise UnsupportedError(f"{name} cannot read this kind of model.")
        backend = backends.backend_class(name) if is_backend else None
        if precision not in (backend.converters if backend else self.own_precisions):
            others = " or ".join(self._backends_with(precision))
            remedy = f"use backend={others}" if others else "no backend has it for this model"
            raise UnsupportedError(f"{name} is not run in {precision}; {remedy}.")
        if backend and backend.graph_format not in self.graph_formats:
            raise UnsupportedError(f"{name} cannot read this kind of model.")
        if backend and (why := self.lacking(backend, precision)):
            raise UnsupportedError(why)
        return backend

    @abstractmethod
    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        """What the stand-in is told. Raises UnsupportedError."""

    @abstractmethod
    def converts(self, options: Options) -> bool:
        """Whether a row with these options needs `convert` to have run."""

    @abstractmethod
    def first_rows(self, found: Collection[str], is_graded: bool) -> list[Grid]:
        """The rows that change the model. `found` has what `findings` gave in the baseline."""

    @abstractmethod
    def snippet(self, parameters: Mapping[str, Any], options: Options) -> str:
        """The functions of an exported snippet. Write the arguments with repr only."""

    @abstractmethod
    def snippet_files(
        self, parameters: Mapping[str, Any], options: Options
    ) -> dict[str, Path | bytes]:
        """The folder beside that snippet."""

    # In a worker.

    def findings(self, holder: Any) -> set[str]:
        """Names for what the holder has that a row could change."""
        return set()

    def precision_of(self, holder: Any) -> str:
        """The 16-bit format that the model computes in as it is, if any."""
        return ""

    @abstractmethod
    def convert(self, holder: Any, run: Run, rows: Sequence[Options], scratch: Scratch) -> None:
        """Record `run`, and fill the cache for each of `rows`. Raises UnsupportedError."""

    @abstractmethod
    def stand_in(
        self, holder: Any, run: Run, options: Options, scratch: Scratch
    ) -> tuple[Any, Callable[[], Seen]]:
        """What the snippet's `tune(holder)` would return, and a function that reads it back."""
