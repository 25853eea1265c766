"""Real inputs for `.over(samples)`, and their outputs as a floor on quality takes them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple

from cputune.errors import InputError
from cputune.workloads.calls.watched import WatchedJob
from cputune.workloads.data.values import fields_of, is_a
from cputune.workloads.job import Inspection

MAX_SAMPLES = 10_000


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

    def inspect(self) -> Inspection:
        return dataclasses.replace(super().inspect(), notes=list(self.notes))

    def graded(self, output: Any) -> list[object]:
        result = output["result"] if self.changes_arguments else output
        return list(as_arrays(result)) if self._is_sampled else [as_arrays(result)]
