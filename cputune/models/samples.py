"""Real inputs for `.over(samples)`, and their outputs as a floor on quality takes them."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from statistics import fmean, pvariance
from typing import Any, NamedTuple

from cputune.errors import InputError
from cputune.workloads.values import fields_of, is_a
from cputune.workloads.watched import CHANGES_ARGUMENTS, WatchedJob

MAX_SAMPLES = 10_000
FEWEST_FOR_SCALE = 64


class Sample(NamedTuple):
    args: tuple[Any, ...]
    keywords: dict[str, Any]


def checked_samples(samples: Iterable[Any]) -> list[Sample]:
    """A tuple is the arguments, a dict the keywords, and anything else the one argument."""
    is_one = isinstance(samples, str | bytes | Mapping) or hasattr(samples, "shape")
    if is_one or not isinstance(samples, Iterable):
        raise InputError(
            f"samples is a {type(samples).__name__}; give a list with a tuple of arguments, or "
            "a dict of keywords, for each call."
        )
    given = list(islice(samples, MAX_SAMPLES + 1))
    if not 0 < len(given) <= MAX_SAMPLES:
        raise InputError(f"give from 1 to {MAX_SAMPLES:,} samples; one call runs them all.")
    return [
        Sample((), dict(each))
        if isinstance(each, Mapping)
        else Sample(each if isinstance(each, tuple) else (each,), {})
        for each in given
    ]


class Scale:
    """The mean and standard deviation of one input over all calls, for calibrating int8.

    Exports hold them, so they have two digits, and only pictures, sounds and their like count.
    """

    def __init__(self) -> None:
        self._moments: list[tuple[float, float]] = []

    def add(self, array: Any) -> None:
        if array.dtype.kind in "fu" and array.size >= FEWEST_FOR_SCALE:
            moments = float(array.mean(dtype=float)), float(array.var(dtype=float))
            self._moments += [moments] if all(map(math.isfinite, moments)) else []

    def rounded(self) -> tuple[float, ...]:
        """Empty if no such input was seen, or it was one number all over."""
        if not self._moments:
            return ()
        means, variances = zip(*self._moments, strict=True)
        found = fmean(means), math.sqrt(fmean(variances) + pvariance(means))
        return tuple(float(f"{figure:.2g}") for figure in found) if found[1] else ()


def calibration(feeds: list[dict[str, Any]]) -> list[list[Any]]:
    """The type, shape and scale of each of an ONNX model's tensors."""
    found = []
    for name, first in feeds[0].items():
        if hasattr(first, "dtype"):
            scale = Scale()
            for feed in feeds:
                scale.add(feed[name])
            found.append([str(first.dtype), list(first.shape), *scale.rounded()])
    return found


class Fields(dict[str, Any]):
    """A framework's record, for a process that does not load the framework."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def as_arrays(output: Any) -> Any:
    if is_a(output, "torch", "Tensor"):
        is_narrow = output.is_floating_point() and output.element_size() < 4
        return (output.float() if is_narrow else output).numpy(force=True)
    if isinstance(output, Mapping):
        items = {key: as_arrays(value) for key, value in output.items()}
        return items if type(output) is dict else Fields(items)
    if dataclasses.is_dataclass(output) and not isinstance(output, type):
        return Fields(as_arrays(fields_of(output)))
    if isinstance(output, list | tuple):
        return (list if isinstance(output, list) else tuple)(map(as_arrays, output))
    return output


class SampledJob(WatchedJob):
    """One call is `fn(*args, **keywords)` or, with samples, that for each of them in turn."""

    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        keywords: Mapping[str, Any],
        samples: list[Sample] | None,
    ) -> None:
        def each(args: tuple[Any, ...], samples: list[Sample]) -> list[object]:
            return [fn(*args, *one.args, **{**one.keywords, **keywords}) for one in samples]

        self._is_sampled = samples is not None
        if samples is None:
            super().__init__(fn, args, keywords)
        else:
            super().__init__(each, (args, samples), {})

    def graded(self, output: Any) -> list[object]:
        """Calibration runs on generated inputs, so every sample counts."""
        result = output["result"] if self.changes_arguments else output
        return list(as_arrays(result)) if self._is_sampled else [as_arrays(result)]

    @property
    def changes_arguments(self) -> bool:
        return CHANGES_ARGUMENTS in self.notes
