"""Standing in for a session that the user made. The exported snippet carries this module."""

import os
import warnings
from collections.abc import Callable
from typing import Any

# More than one, as the first are often a warm-up on zeros, which says little about weights.
COMPARED_CALLS = 8


def _is_alike(old: Any, new: Any) -> bool:
    import numpy

    if isinstance(old, dict) and isinstance(new, dict):
        return list(old) == list(new) and _is_alike(list(old.values()), list(new.values()))
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(_is_alike, old, new))
    old, new = numpy.asarray(old), numpy.asarray(new)
    if (old.shape, old.dtype) != (new.shape, new.dtype) or old.dtype.kind != "f":
        return bool(numpy.array_equal(old, new))
    sizes = numpy.abs(old[numpy.isfinite(old)])
    rounding = 1e-3 * numpy.median(sizes) if sizes.size else 0
    return bool(numpy.allclose(new, old, rtol=1e-3, atol=rounding, equal_nan=True))


class _Successor:
    """A session does not show its weights, and its file may have changed since it was made.

    So it answers until `plain`, which has the file as it is now, has given the same answers.
    """

    def __init__(self, given: Any, plain: Any, tuned: Any) -> None:
        self._given, self._plain, self._tuned, self._agreed = given, plain, tuned, 0

    def __getattr__(self, name: str) -> Any:
        if name == "_given":  # in a copy that is not filled yet
            raise AttributeError(name)
        return getattr(self._given, name)

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        if (plain := self._plain) is None:
            return self._tuned.run(output_names, input_feed, run_options)
        outputs = self._given.run(output_names, input_feed, run_options)
        try:
            is_same = _is_alike(outputs, plain.run(output_names, input_feed))
        except Exception:  # ONNX Runtime's errors have no base of their own
            is_same = False
        self._agreed += is_same
        if not is_same:
            self._tuned, self._plain = self._given, None
            _warn_untuned("its file now gives other answers")
        elif self._agreed >= COMPARED_CALLS:
            self._plain = None
        return outputs


def _warn_untuned(why: str) -> None:
    message = f"cputune: the session is not tuned, as {why}; give tune() a path"
    warnings.warn(message, stacklevel=3)


def _from_file(model: Any, tuned: Callable[[str], Any], plain: Any = None) -> Any:
    """`tuned` opens a path. So does `plain`, if the former changes the backend or precision."""
    if not hasattr(model, "_model_path"):
        return tuned(os.fspath(model))
    if not os.path.isfile(path := model._model_path or ""):
        _warn_untuned("it has no file")
        return model
    session = tuned(path)
    return _Successor(model, plain(path) if plain else session, session)
