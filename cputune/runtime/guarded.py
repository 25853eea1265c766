"""A converted model behind its guards: each call is answered rightly, or raises Fallback."""

import math
import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from . import forks, probes
from .backends import ModelBackend, backend_named
from .conversion import Arrays, Conversion, Shapes, holds
from .fallback import Fallback, falling_back

# Some backends store an infinite constant as the largest finite number.
NEARLY_INFINITE = 3e38
# Another order of summation stays within ten times the error that was measured, and these bounds.
FLOAT32_SLACK, FLOAT32_LEAST, FLOAT32_MOST = 10, 1e-4, 1e-3
# The same inputs give nearly the same error on another CPU or with other threads.
PROBE_SLACK = 2
# A calibrated model clips wider inputs and has few steps for narrower ones. The first two are
# in standard deviations of the samples, and the last is a multiple of their largest magnitude.
NARROWEST, WIDEST, HIGHEST_PEAK = 0.1, 2.5, 2.0
SPREAD_SAMPLE = 1000


def float32_tolerance(measured: float, least: float = FLOAT32_LEAST) -> float:
    return min(max(FLOAT32_SLACK * measured, least), FLOAT32_MOST)


def _magnitude(array: Any) -> float:
    """The largest magnitude in an array, and infinity if it holds NaN."""
    if not array.size:
        return 0.0
    largest = max(float(array.max()), -float(array.min()))
    return math.inf if math.isnan(largest) else largest


def _is_on_scale(array: Any, magnitude: float, scale: tuple[float, ...]) -> bool:
    """Whether each item of a batch is spread about as widely as the samples of a calibration."""
    mean, deviation, peak = scale
    items = array.reshape(len(array) if array.ndim > 1 else 1, -1)
    offsets = (items[:, :: items.shape[1] // SPREAD_SAMPLE | 1] - mean) / deviation
    spreads = (offsets * offsets).sum(axis=1) / offsets.shape[1]
    is_spread = all(NARROWEST**2 <= spread <= WIDEST**2 for spread in spreads.tolist())
    return is_spread and magnitude <= HIGHEST_PEAK * peak


def run(backend: ModelBackend, arrays: Arrays) -> list[Any]:
    """The outputs of one call, less the count of hazards that every graph has as its last."""
    try:
        *outputs, hazards = backend(arrays)
    except Fallback:
        raise
    except Exception as error:
        raise Fallback("the backend fails on its inputs") from error
    if hazards:
        raise Fallback(
            "an index is out of range, a mask hides a whole row, or a division, logarithm or "
            "root meets a value on which libraries disagree"
        )
    if any(each.dtype.kind == "f" and _magnitude(each) >= NEARLY_INFINITE for each in outputs):
        raise Fallback("its output has NaN or infinity")
    return outputs


class GuardedModel:
    """The backend gets one model for the measured shapes, which is quicker, and one for all others.

    Each is opened when it is first needed, and tested on the stored probe.
    """

    def __init__(self, folder: Path, conversion: Conversion, options: Mapping[str, Any]) -> None:
        self.folder, self.conversion, self._options = folder, conversion, dict(options)
        self._class = backend_named(conversion.backend)
        self._expected = probes.stored_expected(folder) if conversion.probe else []
        self._types = [(np.dtype(each.dtype), len(each.shape)) for each in conversion.inputs]
        usual = conversion.shapes
        if "batch" in options:
            batch = (options["batch"],)
            usual = tuple(
                batch + shape[1:] if shape[:1] == usual[0][:1] else shape for shape in usual
            )
        may_fix = conversion.is_steady and self._class.takes_shapes
        self._usual = usual if may_fix and holds(conversion.condition, usual) else None
        self.opened: dict[Shapes | None, ModelBackend] = {}
        self._unopened: set[Shapes | None] = set()
        self._compared: dict[Hashable, bool] = {}
        forks.close_before_forking(self, self.opened)
        with forks.LOCK:
            self._open(self._usual)

    def _tested(self, shapes: Shapes | None) -> ModelBackend:
        conversion = self.conversion
        with falling_back("the backend cannot load the converted model"):
            backend = self._class(self.folder, self._options, shapes)
        if conversion.probe and shapes in (None, conversion.shapes):
            got = run(
                backend, probes.generated(conversion.inputs, conversion.shapes, conversion.probe)
            )
            allowed = float32_tolerance(conversion.probe_error)
            if conversion.precision != "float32":
                allowed = max(allowed, PROBE_SLACK * conversion.probe_error)
            if probes.error(self._expected, probes.thinned(got), conversion.precision) > allowed:
                raise Fallback("the converted model is less exact here than where it was made")
        elif conversion.probe:  # The probe has another batch size.
            self._tested(None)
        return backend

    def _open(self, shapes: Shapes | None) -> ModelBackend:
        if shapes is not None:
            with suppress(Fallback):
                return self.opened.setdefault(shapes, self._tested(shapes))
            self._usual = None
        return self.opened.get(None) or self.opened.setdefault(None, self._tested(None))

    def backend(self, shapes: Shapes) -> ModelBackend:
        wanted = shapes if shapes == self._usual else None
        if backend := self.opened.get(wanted):
            return backend
        with forks.LOCK:
            forks.require_safe()
            if wanted in self.opened:
                return self.opened[wanted]
            if wanted in self._unopened:
                raise Fallback("the converted model could not be opened again")
            self._unopened.add(wanted)  # Opening is slow, so a failure is not repeated.
            if Conversion.read(self.folder) != self.conversion:
                raise Fallback("the converted model's files have been replaced")
            backend = self._open(wanted)
            self._unopened.remove(wanted)
            return backend

    def __call__(self, arrays: Arrays) -> list[Any]:
        inputs, shapes = self.conversion.inputs, tuple(array.shape for array in arrays)
        if [(array.dtype, array.ndim) for array in arrays] != self._types:
            raise Fallback("it is given other arguments or types than in the sweep")
        if not holds(self.conversion.condition, shapes):
            raise Fallback("it is given shapes for which its conversion does not hold")
        for array, given in zip(arrays, inputs, strict=True):
            if array.dtype.kind == "f" or given.scale:
                if (magnitude := _magnitude(array)) == math.inf:
                    raise Fallback("it is given NaN or infinity")
                if given.scale and array.size and not _is_on_scale(array, magnitude, given.scale):
                    raise Fallback("an input is on another scale than int8 was calibrated for")
        return run(self.backend(shapes), arrays)

    def compared(self, arrays: Arrays, kind: Hashable, original: Callable[[], Arrays]) -> list[Any]:
        """The outputs of a call. The first call of each kind is also compared with the original."""
        outputs = self(arrays)
        kind = (kind, tuple(array.shape for array in arrays) == self._usual)
        if not self._compared.get(kind):
            precision, allowed = self.conversion.precision, self.conversion.tolerance
            if kind in self._compared or probes.error(original(), outputs, precision) > allowed:
                if precision == "float32":  # One hard input says little about a lower precision.
                    self._compared[kind] = False
                raise Fallback("the converted model computes other numbers")
            self._compared[kind] = True
        return outputs


def small_sizes(arrays: Arrays) -> tuple[int, ...]:
    """Which sizes are 0 or 1. Models and backends often treat those apart."""
    return tuple(min(size, 2) for array in arrays for size in array.shape)


class Usage:
    """Counts a drop-in's converted calls, and warns once of each cause of a fallback."""

    def __init__(self, warning: str) -> None:
        self.converted_calls, self.first_fallback = 0, ""
        self._warning, self._warned = warning, dict[str, object]()

    def fell_back(self, cause: Fallback) -> None:
        # setdefault is atomic, so threads that meet the same cause give only one warning.
        if self._warned.setdefault(str(cause), mark := object()) is mark:
            self.first_fallback = self.first_fallback or str(cause)
            warnings.warn(f"cputune: {self._warning}, when {cause}", stacklevel=3)
