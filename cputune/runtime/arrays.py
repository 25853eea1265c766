"""A snippet's `load()`: the converted model alone, on NumPy arrays.

Conversion.call describes a call with three entries. "parameters" names the positional arguments.
"arguments" and "result" are Python literals, with a string in the place of each array.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .conversion import Conversion, shipped_folders
from .fallback import Fallback
from .guarded import GuardedModel


def filled(outline: Any, arrays: Iterator[Any]) -> Any:
    """`outline` with the next array in the place of each string."""
    if isinstance(outline, str):
        return next(arrays)
    if isinstance(outline, dict):
        return {key: filled(item, arrays) for key, item in outline.items()}
    if isinstance(outline, tuple | list):
        return type(outline)(filled(item, arrays) for item in outline)
    return outline


def _fits(outline: Any, given: Any, arrays: list[Any]) -> bool:
    """Whether the arguments are as outlined. Those that are not arrays may be left out."""
    if isinstance(outline, str):
        arrays.append(np.asarray(given, order="C"))
        return isinstance(given, np.ndarray | np.generic)
    if isinstance(outline, dict):
        return (
            isinstance(given, Mapping)
            and given.keys() <= outline.keys()
            and all(_fits(item, given.get(key, item), arrays) for key, item in outline.items())
        )
    if isinstance(outline, tuple | list):
        is_alike = isinstance(given, tuple | list) and len(given) == len(outline)
        return is_alike and all(_fits(*pair, arrays) for pair in zip(outline, given, strict=True))
    return type(given) is type(outline) and given == outline


class ArrayModel:
    """Takes the original's arguments, with arrays for tensors. A record is returned as a dict."""

    def __init__(self, models: list[GuardedModel]) -> None:
        """`models` has one for each way in which the original was called."""
        self._parameters = models[0].conversion.call["parameters"]
        self._calls = [
            (model, *(ast.literal_eval(model.conversion.call[k]) for k in ("arguments", "result")))
            for model in models
        ]

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        given = dict(zip(self._parameters, args, strict=False), **keywords)
        expected = " or ".join(str(arguments) for _, arguments, _ in self._calls)
        failure = Fallback(f"it takes only the arguments that were measured: {expected}")
        for model, arguments, result in self._calls:
            arrays: list[Any] = []
            if len(given) == len(args) + len(keywords) and _fits(arguments, given, arrays):
                try:
                    return filled(result, iter(model(arrays)))
                except Fallback as error:
                    failure = error
        raise Fallback(f"the converted model cannot take this call, as {failure}") from failure


def load(files: Path, options: Mapping[str, Any]) -> ArrayModel | dict[str, ArrayModel]:
    """The model that is shipped in `files` or, if there are several, a dict of them by name."""
    models = defaultdict(list)
    for folder in shipped_folders(files):
        conversion = Conversion.read(folder)
        models[conversion.call["name"]].append(GuardedModel(folder, conversion, options))
    if not models:
        raise FileNotFoundError(
            f"{files} holds no converted model; put the folder that was exported with this "
            "snippet beside it, or use tune()."
        )
    found = {name: ArrayModel(each) for name, each in models.items()}
    return found if len(found) > 1 else found.popitem()[1]
