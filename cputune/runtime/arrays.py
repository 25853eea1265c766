"""A snippet's `load()`: the converted model alone, on NumPy arrays.

Conversion.call describes a call. "parameters" lists the positional arguments, and "defaults" has
their plain defaults. "arguments" and "result" are Python literals, with a string in the place of
each array.
"""

import ast
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .conversion import INDEX, MODELS, Conversion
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
    """Whether the arguments are as outlined. Their arrays are added to `arrays`."""
    if isinstance(outline, str):
        arrays.append(np.asarray(given, order="C"))
        return isinstance(given, np.ndarray | np.generic)
    if isinstance(outline, dict):
        is_alike = isinstance(given, Mapping) and given.keys() == outline.keys()
        return is_alike and all(_fits(item, given[key], arrays) for key, item in outline.items())
    if isinstance(outline, tuple | list):
        is_alike = isinstance(given, tuple | list) and len(given) == len(outline)
        return is_alike and all(_fits(*pair, arrays) for pair in zip(outline, given, strict=True))
    return type(given) is type(outline) and given == outline


class ArrayModel:
    """Takes the original's arguments, with arrays for tensors. A record is returned as a dict."""

    def __init__(self, models: list[GuardedModel]) -> None:
        """`models` has one for each way in which the original was called."""
        call = models[0].conversion.call
        self._parameters, self._defaults = call["parameters"], call["defaults"]
        self._calls: list[Any] = [
            (model, *(ast.literal_eval(model.conversion.call[k]) for k in ("arguments", "result")))
            for model in models
        ]

    def _given(self, args: Any, keywords: Any, outline: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name, as an outline has them: without those at their defaults."""
        given = dict(**dict(zip(self._parameters[: len(args)], args, strict=True)), **keywords)
        for name, default in self._defaults.items():
            if name in given and name not in outline and _fits(default, given[name], []):
                del given[name]
        # transformers has this option, which changes only the container of the output.
        return {key: outline[key] for key in outline.keys() & {"return_dict"}} | given

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        failure: object = None
        for model, arguments, result in self._calls:
            if _fits(arguments, self._given(args, keywords, arguments), arrays := list[Any]()):
                try:
                    return filled(result, iter(model(arrays)))
                except Fallback as cause:
                    failure = cause
        measured = " or ".join(str(arguments) for _, arguments, _ in self._calls)
        failure = failure or f"it takes only the arguments that were measured: {measured}"
        raise Fallback(f"the converted model cannot take this call, as {failure}")


def load(files: Path, options: Mapping[str, Any]) -> ArrayModel | dict[str, ArrayModel]:
    """The model that is shipped in `files` or, if there are several, a dict of them by name."""
    if not (files / INDEX).is_file():
        raise FileNotFoundError(
            f"{files} holds no converted model; put the folder that was exported with this "
            "snippet beside it, or use tune()."
        )
    found, seen = {}, Counter[str]()
    for entries in json.loads((files / INDEX).read_text()):
        folders = (files / MODELS / entry for entry in entries)
        models = [GuardedModel(folder, Conversion.read(folder), options) for folder in folders]
        name = models[0].conversion.call["name"]
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} {seen[name]}"] = ArrayModel(models)
    return found if len(found) > 1 else found.popitem()[1]
