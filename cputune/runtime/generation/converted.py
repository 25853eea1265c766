"""A converted model's folder, and running it without PyTorch or transformers."""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import forks
from ..backends import backend_named
from ..cache import is_intact
from ..conversion import shipped_folders
from ..fallback import Fallback, falling_back
from .engine import Engine, Request, Rules, unpadded, written

DESCRIPTION = "generation.json"


@dataclasses.dataclass(frozen=True)
class Description:
    name: str
    backend: str
    precision: str
    source: str
    """A digest of the original model."""
    vocabulary: int
    longest: int | None
    """Beyond this many tokens, the original has no positions or attends in another way."""
    start: int | None
    """The decoder's first token, if the model has an encoder."""
    pad: int | None
    ends: list[int]
    banned: list[int]
    banned_first: list[int]

    def write(self, folder: Path) -> None:
        (folder / DESCRIPTION).write_text(json.dumps(dataclasses.asdict(self)) + "\n")

    @classmethod
    def read(cls, folder: Path) -> "Description":
        try:
            return cls(**json.loads((folder / DESCRIPTION).read_text()))
        except (OSError, TypeError, ValueError):
            raise Fallback("the converted model's files are missing or damaged") from None


def engine_named(name: str) -> type[Engine]:
    if not issubclass(kind := backend_named(name), Engine):
        raise Fallback(f"{name} cannot generate")
    return kind


class Converted:
    """Opens the engine when it is first needed, and again after a fork."""

    def __init__(self, folder: Path, options: Mapping[str, Any]) -> None:
        self.folder, self.description, self._options = folder, Description.read(folder), options
        self.opened: dict[None, Engine] = {}
        self._has_failed = False
        forks.close_before_forking(self, self.opened)

    def backend(self) -> Engine:
        with forks.LOCK:
            forks.require_safe()
            if not self.opened:
                if self._has_failed:
                    raise Fallback("the converted model could not be opened")
                self._has_failed = True  # Opening is slow, so a failure is not repeated.
                if not is_intact(self.folder) or Description.read(self.folder) != self.description:
                    raise Fallback("the converted model's files are missing or damaged")
                with falling_back("the converted model could not be opened"):
                    kind = engine_named(self.description.backend)
                    self.opened[None] = kind(self.folder, self._options, None)
                self._has_failed = False
            return self.opened[None]

    def engine_for(self, request: Request) -> Engine:
        """Raises Fallback for inputs on which the engine and the original would disagree."""
        known, engine = self.description, self.backend()
        is_text = isinstance(request.sources, list)
        rows = [*request.prompts, *(request.sources if is_text else ())]
        rules = request.rules
        tokens = [*itertools.chain(*rows), *rules.ends, *rules.banned, *rules.banned_first]
        if not (rows and all(rows) and 0 <= min(tokens) <= max(tokens) < known.vocabulary):
            raise Fallback("a prompt is empty, or a token is not in the vocabulary")
        length = max(*map(len, rows), max(map(len, request.prompts)) + rules.most)
        if known.longest and length > known.longest:
            raise Fallback(f"the text may grow beyond {known.longest} tokens")
        if not (is_text or request.sources is None or np.isfinite(request.sources).all()):
            raise Fallback("it is given NaN or infinity")
        engine.require(request)
        return engine

    def __call__(
        self,
        inputs: Any,
        attention_mask: Any = None,
        *,
        max_new_tokens: int,
        decoder_input_ids: Any = None,
    ) -> Any:
        """The decoder's prompt and its greedy continuation. `inputs` are tokens or features."""
        known, inputs = self.description, np.asarray(inputs)
        if max_new_tokens < 1:
            raise ValueError(f"max_new_tokens is {max_new_tokens}; it must be at least 1.")
        mask = None if attention_mask is None else np.asarray(attention_mask)
        if known.start is None:
            given, prompts, sources = inputs, unpadded(inputs, mask, "left"), None
        else:
            starts = [[known.start]] * len(inputs)
            given = np.asarray(starts if decoder_input_ids is None else decoder_input_ids)
            prompts = given.tolist()
            sources = inputs if inputs.ndim == 3 else unpadded(inputs, mask, "right")
        rules = Rules(
            max_new_tokens,
            tuple(known.ends),
            banned=tuple(known.banned),
            banned_first=tuple(known.banned_first),
        )
        request = Request(prompts, sources, rules)
        steps = list(written(self.engine_for(request), request, known.pad))
        return np.concatenate([given, np.array(steps).T], axis=1)


def load(files: Path | None, options: Mapping[str, Any]) -> Any:
    """A snippet's `load()`: the converted model or, if there are several, each by its name."""
    if not (models := [Converted(folder, options) for folder in shipped_folders(files)]):
        raise Fallback("the export has no converted model beside it")
    for model in models:
        model.backend()
    return models[0] if len(models) == 1 else {each.description.name: each for each in models}
