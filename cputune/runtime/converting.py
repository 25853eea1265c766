"""Converting a model for a backend, and finding out for which inputs the result is right."""

import dataclasses
import functools
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from . import probes
from .backends import ModelBackend, backend_named, has_scale
from .cache import cached, version_of
from .conversion import Arrays, Conversion, Input, Shapes, holds
from .fallback import Fallback, falling_back
from .guarded import FLOAT32_MOST, PROBE_SLACK, GuardedModel, float32_tolerance, run
from .host import cpu_flags, has_vnni, quietly

# Strides and windows make some faults depend on a size's remainder. This many sizes in a row leave
# every remainder of a small stride, and as many scattered ones are likely to meet a large one's.
PROBED_SIZES = 8
PROBE_LEAST = 2e-5
# In a lower precision, short texts had up to three times the error of the measured ones.
LOWER_SLACK, LOWER_LEAST, LOWER_MOST = 4, 0.05, 0.5
LOWER_UNMEASURED = 0.15  # That is a cosine of about 0.99.
MOST_CALIBRATED, MOST_COMPARED = 16, 3


class Graph(NamedTuple):
    path: Path
    shapes: Shapes
    """The shapes for which it was traced."""
    condition: str
    """The sizes that it claims to serve; see Conversion.condition."""
    fixed: Collection[int] = ()
    """The places of sizes that are known not to vary."""


class Source(ABC):
    """One way of calling an original model, on arrays. Each kind of model has its own."""

    key: str
    """A digest of everything that the outputs depend on, apart from the inputs."""
    inputs: tuple[Input, ...]
    is_steady: bool
    packages: tuple[str, ...]
    """The distributions that `graphs` needs."""

    @abstractmethod
    def original(self, arrays: Arrays) -> list[Any]:
        """The original's outputs. It raises whatever the original does."""

    @abstractmethod
    def graphs(self, graph_format: str) -> Iterator[Graph]:
        """The model as a graph, the most general form first. The last output counts hazards."""

    @abstractmethod
    def described_call(self) -> dict[str, Any]:
        """The value of Conversion.call."""

    @property
    def shapes(self) -> Shapes:
        return tuple(each.shape for each in self.inputs)

    @functools.cached_property
    def _expected(self) -> dict[object, list[Any] | None]:
        """Each backend and precision is tested on the same inputs, and the original is slow."""
        return {}

    def remember(self, arrays: Arrays, outputs: list[Any] | None) -> None:
        self._expected[_digest(arrays)] = outputs

    def expected(self, arrays: Arrays) -> list[Any] | None:
        """The original's outputs, or None if it does not take these inputs."""
        if _digest(arrays) not in self._expected:
            try:
                self.remember(arrays, self.original(arrays))
            except Exception:
                self.remember(arrays, None)
        return self._expected[_digest(arrays)]


def _error(source: Source, backend: ModelBackend, arrays: Arrays, precision: str) -> float | None:
    """None for inputs that the original does not take, or that the guards keep on it."""
    try:
        got = run(backend, arrays)
    except Fallback as error:
        return math.inf if error.__cause__ and source.expected(arrays) is not None else None
    expected = source.expected(arrays)
    return None if expected is None else probes.error(expected, got, precision)


def _worst(errors: Iterable[float | None]) -> float | None:
    return max((error for error in errors if error is not None), default=None)


def _with_size(shapes: Shapes, places: Sequence[int], size: int) -> Shapes:
    """`places` counts the sizes of all arrays in a row."""
    place = itertools.count()
    return tuple(tuple(size if next(place) in places else n for n in shape) for shape in shapes)


def _resized(arrays: Arrays, shapes: Shapes) -> list[Any]:
    """The arrays, repeated or cut along each axis."""
    return [
        np.asarray(
            array[np.ix_(*(np.arange(n) % m for n, m in zip(shape, array.shape, strict=True)))]
        )
        if array.size
        else np.zeros(shape, array.dtype)
        for array, shape in zip(arrays, shapes, strict=True)
    ]


def _size_groups(graph: Graph) -> Iterator[tuple[int, list[int], bool]]:
    """Sizes to vary together, with their places and whether they count the items of a batch.

    Equal sizes often have to stay equal. Where they may differ, the smaller groups come first.
    """
    alike = defaultdict(list)
    sizes = ((size, axis, len(shape)) for shape in graph.shapes for axis, size in enumerate(shape))
    for place, (size, axis, rank) in enumerate(sizes):
        if place not in graph.fixed:
            alike[size].append(
                (place, axis == 0 and (rank > 3 or (rank > 1 and size < PROBED_SIZES)))
            )
    for size, found in alike.items():
        for is_batch in (True, False):
            yield size, [place for place, first in found if first == is_batch], is_batch
        yield size, [place for place, _ in found], False
        yield from ((size, [place], is_batch) for place, is_batch in found)


def _other_sizes(size: int, is_batch: bool) -> set[int]:
    first = max(size + 2 - PROBED_SIZES, 2)
    scattered = (2 + size * step // (PROBED_SIZES + 3) for step in range(PROBED_SIZES))
    more = () if is_batch else (*range(first, first + PROBED_SIZES), *scattered)
    return {0, 1, size + 1, *more} - {size}


def _tested_condition(
    source: Source, graph: Graph, backend: ModelBackend, samples: Sequence[Arrays]
) -> str:
    """The graph's condition, less the sizes at which the backend is wrong in float32."""

    def error_at(shapes: Shapes, patterns: Sequence[str]) -> Iterator[float | None]:
        for pattern in patterns:
            yield _error(
                source, backend, probes.generated(source.inputs, shapes, pattern), "float32"
            )
        for sample in samples[:1]:
            yield _error(source, backend, _resized(sample, shapes), "float32")

    patterns = _patterns(source)
    measured = _worst(error_at(graph.shapes, patterns))
    if measured is None:
        raise Fallback("it fails on generated inputs, so a conversion cannot be tested")
    if measured > FLOAT32_MOST:
        raise Fallback("the converted model computes other numbers")

    def is_right(shapes: Shapes) -> bool | None:
        errors = (error for error in error_at(shapes, patterns) if error is not None)
        error = next(errors, None) if holds(graph.condition, shapes) else None
        return None if error is None else error <= float32_tolerance(measured, PROBE_LEAST)

    conditions, tested = [graph.condition], set[int]()
    for size, places, is_batch in _size_groups(graph):
        if tested.issuperset(places):
            continue
        results = {
            n: is_right(_with_size(graph.shapes, places, n)) for n in _other_sizes(size, is_batch)
        }
        if any(right is not None for right in results.values()):
            tested.update(places)
        wrong = [n for n, right in results.items() if right is False]
        for place in places:
            is_irregular = max(wrong, default=0) > 1
            conditions += (
                [f"s{place} == {size}"] if is_irregular else [f"s{place} != {n}" for n in wrong]
            )
    condition = " and ".join(f"({each})" for each in conditions)
    if not holds(condition, source.shapes):
        raise Fallback("its graph does not hold for the shapes that it is given")
    return condition


def _scale(arrays: Arrays) -> tuple[float, ...]:
    """Shipped files hold these figures, so they have only two digits."""
    if not all(map(has_scale, arrays)):
        return ()
    values = np.concatenate([array.ravel() for array in arrays]).astype(float)
    figures = values.mean(), values.std(), np.abs(values).max()
    return tuple(float(f"{figure:.2g}") for figure in figures) if figures[1] else ()


def _digest(arrays: Arrays) -> str:
    return hashlib.sha256(
        b"".join(repr(array.shape).encode() + array.tobytes() for array in arrays)
    ).hexdigest()


def _calibrating(samples: Sequence[Arrays]) -> list[Arrays]:
    """Every second distinct sample, or item of a lone batch. The rest are held back."""
    distinct = list({_digest(sample): sample for sample in samples}.values())
    if len(distinct) == 1 and len(sizes := {array.shape[:1] for array in distinct[0]}) == 1:
        items = sum(sizes.pop())
        second = np.resize(np.arange(1, items, 2), items)  # They are repeated to keep the shape.
        return [[array[second] for array in distinct[0]]] if items > 1 else []
    return distinct[1::2][:MOST_CALIBRATED]


def _patterns(source: Source) -> Sequence[str]:
    has_masks = any(len(each.shape) < 4 for each in source.inputs)  # Images have none.
    return probes.PATTERNS if has_masks else ("random",)


def _measured(
    source: Source,
    backends: Sequence[ModelBackend],
    draft: Conversion,
    samples: Sequence[Arrays],
    folder: Path,
) -> Conversion:
    """The draft with its errors. The original's outputs on the first usable probe are stored."""
    precision, on_probes = draft.precision, []
    for pattern in _patterns(source):
        arrays = probes.generated(draft.inputs, draft.shapes, pattern)
        with suppress(Fallback):
            got = [probes.thinned(run(backend, arrays)) for backend in backends]
            if (expected := source.expected(arrays)) is not None:
                on_probes.append(
                    max(probes.error(probes.thinned(expected), x, precision) for x in got)
                )
                if not draft.probe:
                    probes.store_expected(folder, expected)
                    draft = dataclasses.replace(draft, probe=pattern, probe_error=on_probes[0])
    on_samples = _worst(
        _error(source, backends[-1], sample, precision)
        for sample in samples[:MOST_COMPARED]
        if holds(draft.condition, tuple(array.shape for array in sample))
    )
    if precision == "float32":
        tolerance = float32_tolerance(max([on_samples or 0, *on_probes]))
    else:
        expected_error = LOWER_UNMEASURED if on_samples is None else LOWER_SLACK * on_samples
        widest = max(LOWER_LEAST, expected_error, *(PROBE_SLACK * error for error in on_probes))
        tolerance = min(widest, max(LOWER_MOST, PROBE_SLACK * (on_samples or 0)))
    return dataclasses.replace(draft, tolerance=tolerance)


def _make(
    source: Source, options: Mapping[str, Any], samples: Sequence[Arrays], folder: Path
) -> None:
    kind, precision = backend_named(options["backend"]), options.get("precision", "float32")
    exact = None
    if precision != "float32":  # Rounding would hide the faults that other sizes can bring.
        exact = Conversion.read(converted(source, {"backend": kind.name}, samples))
    calibrating = _calibrating(samples) if precision == "int8" else []
    failure = Fallback("it has no graph")
    for index, graph in enumerate(source.graphs(kind.graph_format)):
        if exact and index != exact.graph:
            continue
        with quietly(), falling_back(f"{kind.label} cannot convert its graph"):
            is_calibrated = kind.convert(graph.path, folder, precision, calibrating)
            general = kind(folder, options, None)
        try:
            condition = (
                exact.condition if exact else _tested_condition(source, graph, general, samples)
            )
            break
        except Fallback as error:
            failure = error
    else:
        raise failure
    inputs, backends = source.inputs, [general]
    if is_calibrated:
        scales = map(_scale, zip(*calibrating, strict=True))
        inputs = tuple(each._replace(scale=s) for each, s in zip(inputs, scales, strict=True))
    if exact and source.is_steady and kind.takes_shapes:
        with suppress(Exception):  # Without a model for fixed shapes, the general one serves.
            backends.append(kind(folder, options, source.shapes))
    draft = Conversion(
        backend=kind.name,
        precision=precision,
        source=source.key,
        call=source.described_call(),
        inputs=inputs,
        is_steady=source.is_steady,
        condition=condition,
        graph=index,
    )
    _measured(source, backends, draft, samples, folder).write(folder)


def converted(source: Source, options: Mapping[str, Any], samples: Sequence[Arrays] = ()) -> Path:
    """The cache entry with the conversion. `samples` are real inputs, to test and calibrate on."""
    kind, precision = backend_named(options["backend"]), options.get("precision", "float32")
    packages = (*source.packages, *kind.packages, *kind.converters.get(precision, ()))
    if absent := [package for package in packages if not version_of(package)]:
        raise Fallback(f"converting it needs more packages: pip install {' '.join(absent)}")
    calibrating = list(map(_digest, _calibrating(samples))) if precision == "int8" else []
    key = source.key, source.inputs, kind.name, precision, calibrating
    chosen = {"backend": kind.name, "precision": precision}
    machine = sorted(cpu_flags()), has_vnni()
    return cached((key, machine), packages, lambda folder: _make(source, chosen, samples, folder))


def _matches(source: Source, folder: Path, conversion: Conversion) -> bool:
    """Whether the original still gives the stored outputs, as a key cannot see everything."""
    if not conversion.probe:
        return True
    got = source.expected(probes.generated(conversion.inputs, conversion.shapes, conversion.probe))
    stored, is_exact = probes.stored_expected(folder), conversion.precision == "float32"
    allowed = float32_tolerance(conversion.probe_error) if is_exact else FLOAT32_MOST
    return got is not None and probes.error(stored, probes.thinned(got), "float32") <= allowed


def guarded_model(
    source: Source, options: Mapping[str, Any], shipped: Sequence[Path]
) -> GuardedModel:
    """The shipped conversion of this very model if there is one, and otherwise a new one."""
    wanted, causes = (source.key, options["backend"], options.get("precision", "float32")), []
    for folder in shipped:
        try:
            found = Conversion.read(folder)
            if (found.source, found.backend, found.precision) == wanted and _matches(
                source, folder, found
            ):
                return GuardedModel(folder, found, options)
        except Fallback as error:
            causes.append(str(error))
    try:
        found = Conversion.read(folder := converted(source, options))
        if not _matches(source, folder, found):
            probe = probes.generated(found.inputs, found.shapes, found.probe)
            source.key += _digest(source.expected(probe) or [])
            found = Conversion.read(folder := converted(source, options))
        return GuardedModel(folder, found, options)
    except Fallback as error:
        if not shipped:
            raise
        cause = causes[0] if causes else "it is not the model that was swept"
        raise Fallback(f"{cause}, and {error}") from error
