"""Generated inputs on which a conversion is compared with its original, and that comparison."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import compare
from .conversion import Arrays, Input, Shapes

# Whole numbers are 0 or 1, which is valid as an index and in a mask. "padded" hides the end of
# each item with zeros, and "inverted" with ones, since a model may take another path for padding.
PATTERNS = ("random", "padded", "inverted", "positive")
EXPECTED = "probe.npz"
STORED_VALUES = 4096


def _generated_array(given: Input, shape: tuple[int, ...], pattern: str, random: Any) -> Any:
    kept = np.ones(shape, bool)
    if len(shape) > 1 and pattern in ("padded", "inverted"):
        for item in range(shape[0]):
            kept[item, max(shape[1] - 1 - item, 1) :] = False
    if given.scale:
        mean, deviation, largest = given.scale
        least = 0 if np.dtype(given.dtype).kind == "u" else -largest
        return np.clip(mean + deviation * random.standard_normal(shape), least, largest)
    if np.dtype(given.dtype).kind == "f":
        values = random.standard_normal(shape)
        return np.abs(values) + 0.1 if pattern == "positive" else values * kept
    if pattern != "random" or not math.prod(shape) or not shape:
        return ~kept if pattern == "inverted" else kept
    values = random.randint(2, size=shape)
    values[..., -1], values[..., 0] = 0, 1  # No row is hidden whole, whichever way a mask is meant.
    return values


def generated(inputs: Sequence[Input], shapes: Shapes, pattern: str, seed: int = 0) -> list[Any]:
    random = np.random.RandomState(seed)  # Its numbers are the same in every version of NumPy.
    return [
        np.asarray(_generated_array(given, shape, pattern, random), given.dtype)
        for given, shape in zip(inputs, shapes, strict=True)
    ]


def error(expected: Arrays, got: Arrays, precision: str) -> float:
    """The largest error of an element in float32, and of a whole output in a lower precision.

    A lower precision may change whole numbers, such as labels; the floor on quality judges those.
    """
    if [(a.shape, a.dtype) for a in expected] != [(a.shape, a.dtype) for a in got]:
        return math.inf
    pairs = zip(expected, got, strict=True)
    if precision == "float32":
        return max((compare.error(want, have) for want, have in pairs), default=0.0)
    floats = (compare.overall_error(want, have) for want, have in pairs if want.dtype.kind == "f")
    return max(floats, default=0.0)


def thinned(outputs: Arrays) -> list[Any]:
    """Evenly spaced values of each output, few enough to be stored."""
    places = (np.linspace(0, each.size - 1, min(each.size, STORED_VALUES)) for each in outputs)
    return [each.flat[at.astype(int)] for each, at in zip(outputs, places, strict=True)]


def store_expected(folder: Path, outputs: Arrays) -> None:
    np.savez(folder / EXPECTED, *thinned(outputs))


def stored_expected(folder: Path) -> list[Any]:
    with np.load(folder / EXPECTED) as file:
        return [file[name] for name in file.files]
