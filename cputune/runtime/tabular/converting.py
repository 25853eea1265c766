"""Converting an ensemble for a backend, and checking the result against the original."""

import functools
import json
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ..cache import cached, is_intact
from ..fallback import Fallback, falling_back
from ..host import quietly
from .agreement import agrees, agrees_in_spread
from .backends import engine_named
from .engines import ALL_THREADS, DESCRIPTION, Engine
from .ensembles import Ensemble
from .estimators import library_of
from .probes import check_rows, with_infinities
from .trees import Trees

# A change to what a backend writes needs a new number, so that cached conversions are made again.
LAYOUT = 3
ROWS = "rows.npy"
# This many of the check's rows are kept, to repeat it wherever the conversion is loaded.
KEPT_ROWS = 128
# Engines have other code for one row, for a few, and for rows without NaN.
SMALL_BATCHES = (1, 1, 1, 2, 7, 40)
_DISTRIBUTIONS = {"sklearn": "scikit-learn"}


class WrongAnswers(Fallback):
    """An engine ran, and its answers were not the original's."""


def distribution_of(model: Any) -> str:
    return _DISTRIBUTIONS.get(library_of(model), library_of(model))


def original_method(model: Any, method: str) -> Any:
    """The method of the model's class, also where a drop-in has taken its place."""
    return functools.partial(getattr(type(model), method), model)


class Converter:
    """The conversions of one ensemble: those beside a snippet, or else those in the cache."""

    def __init__(self, ensemble: Ensemble, shipped: Sequence[Path] = ()) -> None:
        self.ensemble, self._shipped = ensemble, shipped
        self._expected: dict[tuple[str, bytes], Any] = {}

    @functools.cached_property
    def trees(self) -> Trees:
        with falling_back("its trees cannot be read"), quietly():
            return self.ensemble.trees()

    def engine(self, backend: str, threads: int) -> Engine:
        """Raises WrongAnswers, or Fallback with another cause."""
        folder = self._shipped_folder(backend) or self._cached_folder(backend)
        with falling_back("the backend cannot load it"):
            engine = Engine(self.ensemble, folder, threads)
        self._check(engine, np.load(folder / ROWS))
        return engine

    def _shipped_folder(self, backend: str) -> Path | None:
        for folder in filter(is_intact, self._shipped):
            described = json.loads((folder / DESCRIPTION).read_text())
            if (described["backend"], described["source"]) == (backend, self.ensemble.digest):
                return folder
        return None

    def _cached_folder(self, backend: str) -> Path:
        kind, ensemble = engine_named(backend), self.ensemble

        def make(folder: Path) -> None:
            with tempfile.TemporaryDirectory() as scratch, falling_back("the backend refuses it"):
                self.trees.save(graph := Path(scratch, "trees.npz"))
                kind.convert(graph, folder, "float32", [])
            rounding = self.trees.rounding_bound()
            described = {"backend": backend, "source": ensemble.digest, "rounding": rounding}
            (folder / DESCRIPTION).write_text(json.dumps(described, indent=1) + "\n")
            rows = check_rows(self.trees, ensemble.allows_nan)
            np.save(folder / ROWS, rows[:KEPT_ROWS])
            with falling_back("the backend cannot load it"):
                engine = Engine(ensemble, folder, ALL_THREADS)
            self._check(engine, rows)

        packages = (distribution_of(ensemble.model), *ensemble.converters, *kind.packages)
        return cached(("trees", LAYOUT, ensemble.digest, backend), packages, make)

    def _agrees(self, method: str, expected: Any, got: Any) -> bool:
        if not agrees(expected, got, exactly=method not in self.ensemble.finishers):
            return False
        return self.ensemble.classes is not None or agrees_in_spread(expected, got)

    def _original(self, method: str, rows: Any) -> Any:
        if (key := (method, rows.tobytes())) not in self._expected:
            with warnings.catch_warnings(action="ignore"):  # The rows have no column names.
                self._expected[key] = original_method(self.ensemble.on_rows, method)(rows)
        return self._expected[key]

    def _check(self, engine: Engine, rows: Any) -> None:
        ends = np.cumsum(SMALL_BATCHES)
        batches = [slice(end - size, end) for size, end in zip(SMALL_BATCHES, ends, strict=True)]
        for method in self.ensemble.methods:
            expected, answer = self._original(method, rows), engine.method(method)
            with falling_back("the backend cannot run it"):
                got = answer(rows)
                is_right = self._agrees(method, expected, got)
                for part in (~np.isnan(rows).any(axis=1), *batches) if is_right else ():
                    if len(rows[part]):
                        got[part] = answer(rows[part])
                if is_right and self.ensemble.allows_infinity:
                    odd = with_infinities(rows)
                    with suppress(Fallback):  # An engine may leave such rows to the original.
                        is_right = self._agrees(method, self._original(method, odd), answer(odd))
            if not (is_right and self._agrees(method, expected, got)):
                raise WrongAnswers(
                    f"its {method} differs from the original's on rows generated from the model"
                )
