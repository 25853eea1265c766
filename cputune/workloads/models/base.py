"""A workload whose model a sweep may convert or change, through the adapter for its kind."""

import copy
import os
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from cputune.errors import CputuneError
from cputune.models import backends
from cputune.models.adapter import Adapter, Scratch, conversion_of
from cputune.models.backends import BACKEND, FLOAT32, INT8, PRECISION
from cputune.records.header import Conversion
from cputune.runtime.cache import CacheError
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.runtimes import Runtime
from cputune.workloads.base import Workload
from cputune.workloads.interfaces import Convertible, Graded
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection, Job


class ModelWorkload(Workload, Graded, Convertible):
    adapter: Adapter
    library_axis = BACKEND.name
    is_graded = False
    """Whether a floor on quality allows lower precisions."""
    plain_snippet = ""
    """The snippet's functions for a row that leaves the model alone, if they need no folder."""

    @abstractmethod
    def holder(self, options: Options) -> Any:
        """In a worker: what a program would give the snippet's `tune()`."""

    @abstractmethod
    def job(self, holder: Any, options: Options) -> Job:
        """The calls on a holder, or on its stand-in."""

    @classmethod
    def changes_model(cls, options: Options) -> bool:
        return cls.adapter.converts(options) or super().changes_model(options)

    def variant(self, options: Options) -> str:
        """Words that tell apart the models which different options make, if they do."""
        return ""

    def run(self, holder: Any) -> object:
        """One call at the baseline's parameters, so that no recording depends on the first row."""
        return self.job(holder, {}).call()

    def _scratch(self, options: Options) -> Scratch:
        return Scratch(Path(os.environ[SCRATCH_VARIABLE]), self.variant(options))

    def tuned_job(self, holder: Any, options: Options) -> Job:
        """The job on the stand-in for `holder`, which also reads back what that ran on."""
        twin, read_back = self.adapter.stand_in(holder, self.run, options, self._scratch(options))
        job = self.job(twin, options)
        job.ask_library = lambda: Inspection(**asdict(read_back()))
        return job

    def with_quality(self) -> Self:
        twin = copy.copy(self)
        twin.is_graded = True
        return twin

    def is_lossy(self, configuration: Configuration) -> bool:
        return configuration.get(PRECISION.name, FLOAT32) != FLOAT32

    def complete(self, configuration: Configuration) -> Configuration:
        return self.adapter.completed(configuration)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        return self.adapter.options(configuration, cpus)

    def with_pool(
        self, others: Sequence[Runtime], configuration: Configuration
    ) -> Sequence[Runtime]:
        """Add the backend's pool. Its threads would inherit a mask that OpenMP has narrowed."""
        backend = self.adapter.backend_in(configuration)
        if not (own := backend and backends.pool_of(backend)):
            return others
        return [*(replace(runtime, bind=None) for runtime in others if runtime is not own), own]

    def missing(self, loaded: Collection[str]) -> list[str]:
        return self.adapter.missing(self.is_graded)

    def _converted_with(self, options: Options) -> list[tuple[str, str]]:
        """The rows that one worker converts, since its start costs more than another backend."""
        own = conversion_of(options, self.adapter.own_backend)
        usual = self.adapter.usual_conversions(self.is_graded)
        later = [row for row in usual if INT8 in row][1:]  # Quantising is slow.
        shared = [row for row in usual if row not in later]
        return shared if own in shared else [own]

    def conversion(self, options: Options) -> Conversion | None:
        if not self.adapter.converts(options):
            return None
        rows = self._converted_with(options)
        name = " and ".join(dict.fromkeys(backend for backend, _ in rows))
        if len(rows) == 1 and PRECISION.name in options:
            name += f" in {options[PRECISION.name]}"
        if variant := self.variant(options):
            name += f" with {variant}"
        return Conversion(name, self.adapter.converting_s(rows[0][0]), self.adapter.times_engines)

    def converter(self, options: Options) -> Callable[[], None]:
        return partial(self._convert, self.holder(options), options)

    def _convert(self, holder: Any, options: Options) -> None:
        rows = [{BACKEND.name: b, PRECISION.name: p} for b, p in self._converted_with(options)]
        try:
            self.adapter.convert(holder, self.run, rows, self._scratch(options))
        except CacheError as error:
            raise CputuneError(f"{error}.") from error

    @classmethod
    def saved_adapter(cls, parameters: dict[str, Any]) -> Adapter:
        """The adapter of the sweep that saved these parameters."""
        return cls.adapter

    @classmethod
    def snippet(cls, parameters: dict[str, Any], options: Options) -> str:
        if cls.plain_snippet and not cls.changes_model(options):
            return cls.plain_snippet
        return cls.saved_adapter(parameters).snippet(parameters, options)

    @classmethod
    def snippet_files(cls, parameters: dict[str, Any], options: Options) -> dict[str, Path | bytes]:
        if cls.plain_snippet and not cls.changes_model(options):
            return {}
        return cls.saved_adapter(parameters).snippet_files(parameters, options)
