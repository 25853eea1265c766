"""Settings inside the user's own objects: estimators, data loaders and modules in training."""

import sys
import warnings
from collections.abc import Mapping
from typing import Any

from . import estimators, loaders


def current(holder: Any) -> set[tuple[str, Any]]:
    """Each knob in `holder`, with every value that it has there."""
    return {*estimators.current(holder), *loaders.current(holder)}


def tuned(holder: Any, options: Mapping[str, Any], *, trains: bool = False) -> Any:
    """A copy of `holder` with its knobs set, or `holder` itself if it has none of them."""
    for kind in (estimators, loaders):
        if options.keys() & set(kind.KNOBS):
            holder = kind.tuned(holder, options)
    if trains and "torch" in sys.modules:
        from . import training

        holder = training.tuned(holder, options)
    return holder


def tune(holder: Any, options: Mapping[str, Any], *, trains: bool = False) -> Any:
    """A snippet's `tune()`."""
    if (twin := tuned(holder, options, trains=trains)) is holder:
        message = f"this {type(holder).__name__} holds nothing that the measured settings change"
        warnings.warn(f"cputune: {message}", stacklevel=3)
    return twin
