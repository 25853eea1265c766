"""A model's `generate` on an engine, and a snippet's `tune()` for whatever holds such models."""

import threading
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from ..cache import CacheError
from ..conversion import shipped_folders
from ..fallback import Fallback
from ..guarded import Usage
from ..pytorch import private
from ..pytorch.copying import copied
from ..pytorch.reads import Reads
from ..pytorch.state import State
from ..pytorch.team import dismiss_team
from ..pytorch.watch import own_weights
from . import requests
from .converted import Converted
from .converting import converted
from .decoding import Decode, Decoding, brings_own_loop, generate
from .finding import generating_models


def _weights_in(state: State) -> list[bytes]:
    return [digest for _, _, digest in state.tensors.values()]


class TunedGenerate(Usage):
    """Stands in for `model.generate`. What the engine cannot do exactly runs on the original."""

    def __init__(
        self, model: Any, name: str, options: Mapping[str, Any], shipped: Sequence[Path]
    ) -> None:
        super().__init__(f"{type(model).__name__} generates in PyTorch, not {options['backend']}")
        self._made_from = model, name, dict(options), list(shipped)
        self._lock, self._is_converted = threading.RLock(), False
        self.models: list[Converted] = []

    def __reduce__(self) -> Any:
        return TunedGenerate, self._made_from

    @property
    def __wrapped__(self) -> Any:
        model = self._made_from[0]
        return type(model).generate.__get__(model)

    def convert(self) -> None:
        """Load or make the conversion. Raises Fallback or CacheError."""
        model, name, options, shipped = self._made_from
        self._is_converted, self._is_intercepted = True, private.interception_test()
        own_weights(model)
        reads = Reads()
        reads.framework_names = {"config"}  # Every layer is transformers' own, and reads no more.
        self._state = State(model, reads)
        self._state.require_safe()
        self._digest = self._state.digest
        folder = converted(model, name, self._digest, options, shipped)
        made = Converted(folder, {"threads": torch.get_num_threads(), **options})
        made.backend()
        self.models = [made]
        dismiss_team()  # Another thread may be the one that generates.

    def _require_usable(self, keywords: dict[str, Any]) -> None:
        model = self._made_from[0]
        with self._lock:
            try:
                if not self._is_converted:  # It is a copy, or was unpickled.
                    self.convert()
            except CacheError:
                pass
            if not self.models:
                raise Fallback("its conversion could not be loaded or made")
            if not self._state.is_current():
                self._state = self._state.renewed()
        self._state.require_safe()
        if self._state.digest != self._digest:
            raise Fallback("its weights, attributes or code have changed; call tune() again")
        if self._is_intercepted() or any(private.hooks_of(model)):
            raise Fallback("it has a hook")
        if torch.is_autocast_enabled("cpu"):
            raise Fallback("it is under autocast")
        has_cache = any(isinstance(each, transformers.Cache) for each in keywords.values())
        if has_cache or brings_own_loop(keywords):
            raise Fallback("it is given a cache or a decoding loop of its own")

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        return self.around(self.decode, args, keywords)

    def around(self, decode: Decode, args: Any, keywords: dict[str, Any]) -> Any:
        """One call, with `decode` for its loops."""
        try:
            self._require_usable(keywords)
        except Fallback as cause:
            self.fell_back(cause)
        else:
            try:
                return generate(self._made_from[0], decode, self._languages, args, keywords)
            finally:
                self._accept_state()
        return self.__wrapped__(*args, **keywords)

    def _accept_state(self) -> None:
        """Some options make transformers change a model's attributes, though never its weights."""
        if self.first_fallback:
            with self._lock:
                if not self._state.is_current():
                    before, self._state = self._state, self._state.renewed()
                    if before.digest == self._digest and _weights_in(before) == _weights_in(
                        self._state
                    ):
                        self._digest = self._state.digest

    def decode(self, decoding: Decoding) -> Any:
        steps: list[list[int]] = []
        try:
            request = requests.request_for(decoding)
            tokens = requests.run(self.models[0].engine_for(request), request, decoding, steps)
        except Fallback as cause:
            if steps and decoding.streamer is not None:  # They cannot be taken back.
                raise
            self.fell_back(cause)
        else:
            self.converted_calls += 1
            return tokens
        return decoding.in_pytorch()

    def _languages(self, features: Any, memo: dict[str, Any]) -> Any:
        if not features.isfinite().all():
            return None
        try:
            audio = features.detach().float().clone().numpy()
            dismiss_team()
            return torch.tensor(self.models[0].backend().languages(audio, memo))
        except Fallback:
            return None


def tuned(
    holder: Any, options: Mapping[str, Any], names: Collection[str], shipped: Sequence[Path]
) -> tuple[Any, dict[str, TunedGenerate], list[str]]:
    """A tuned copy, its drop-ins by name, and a sentence for each model that stays untuned."""
    twin, made = copied(holder), {}
    models = generating_models(twin)
    given = ", ".join(models) or "no model that generates"
    problems = dict.fromkeys(names, f"the export was made for it, and tune() was given {given}")
    for name, model in models.items():
        if name not in names:
            continue
        if isinstance(vars(model).get("generate"), TunedGenerate):
            del model.generate
        if "generate" in vars(model):
            problems[name] = "its generate method has been replaced"
            continue
        model.generate = TunedGenerate(model, name, options, shipped)
        try:
            model.generate.convert()
        except (Fallback, CacheError) as cause:
            del model.generate
            problems[name] = str(cause)
        else:
            made[name] = model.generate
            del problems[name]
    return twin, made, [f"{name} is not converted, as {why}" for name, why in problems.items()]


def tune(
    holder: Any, options: Mapping[str, Any], names: Collection[str], files: Path | None
) -> Any:
    """`names` are the models that generated in the sweep, and `files` is the snippet's folder."""
    twin, _, problems = tuned(holder, options, names, shipped_folders(files))
    for problem in problems:
        warnings.warn(f"cputune: {problem}", stacklevel=3)
    return twin
