"""Taking over the decoding loop of `generate`, and leaving the rest of it to transformers.

So transformers still merges the options, checks them, and cuts Whisper's audio into segments.
"""

import copy
import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from transformers.modeling_outputs import BaseModelOutput

SAMPLE = "_sample"
"""The method of transformers that writes one token at a time, greedily or by sampling."""
LOOPS = (SAMPLE, "_beam_search", "_assisted_decoding")


class _DeferredEncoder:
    """Notes the encoder's inputs and does not run it, since an engine has an encoder of its own."""

    def __init__(self, encoder: Any) -> None:
        self.forward, self._encoder = encoder.forward, encoder

    def __call__(self, **keywords: Any) -> Any:
        name = "input_features" if "input_features" in keywords else "input_ids"
        if keywords.get(name) is None:
            return self._encoder(**keywords)
        # The input stands in for the hidden state, so it is repeated for each beam or sequence.
        outputs = BaseModelOutput(last_hidden_state=keywords[name])
        outputs.encode = functools.cache(functools.partial(self._encoder, **keywords))
        return outputs


@dataclass(frozen=True)
class Decoding:
    """One run of a decoding loop, with the arguments that `generate` has prepared for it."""

    model: Any
    loop: str
    prompts: Any
    processors: Any
    criteria: Any
    config: Any
    streamer: Any
    keywords: dict[str, Any]
    memo: dict[str, Any] = field(default_factory=dict)

    @property
    def source(self) -> Any:
        """What the encoder reads for each row, or None if there is no encoder left to run."""
        outputs: Any = self.keywords.get("encoder_outputs")
        return outputs.last_hidden_state if hasattr(outputs, "encode") else None

    def model_inputs(self) -> dict[str, Any]:
        """The keywords, once the encoder has run."""
        keywords = dict(self.keywords)
        if self.source is not None:
            outputs = keywords["encoder_outputs"] = copy.copy(keywords["encoder_outputs"].encode())
            if (repeats := len(self.source) // len(outputs[0])) > 1:
                outputs["last_hidden_state"] = outputs[0].repeat_interleave(repeats, dim=0)
        return keywords

    def in_pytorch(self) -> Any:
        streaming = {} if self.streamer is None else {"streamer": self.streamer}
        return getattr(type(self.model), self.loop)(
            self.model,
            self.prompts,
            logits_processor=self.processors,
            stopping_criteria=self.criteria,
            generation_config=self.config,
            **streaming,
            **self.model_inputs(),
        )


Decode = Callable[[Decoding], Any]
Detect = Callable[[Any, dict[str, Any]], Any]
"""From audio features and the call's memo to language tokens, or to None to leave it to PyTorch."""


@functools.cache
def _intercepting(kind: Any) -> Any:
    """A subclass, as transformers looks the loops up on a model's class."""

    def loop(name: str) -> Any:
        @functools.wraps(getattr(kind, name))
        def run(self: Any, prompts: Any, **keywords: Any) -> Any:
            model, decode, _, memo = self.interception
            named = ("logits_processor", "stopping_criteria", "generation_config", "streamer")
            processors, criteria, config, streamer = (keywords.pop(each, None) for each in named)
            return decode(
                Decoding(
                    model, name, prompts, processors, criteria, config, streamer, keywords, memo
                )
            )

        return run

    def get_encoder(self: Any, *args: Any, **keywords: Any) -> Any:
        encoder = kind.get_encoder(self, *args, **keywords)
        is_plain = self.config.is_encoder_decoder and not (args or keywords)
        return _DeferredEncoder(encoder) if is_plain else encoder

    def detect_language(self: Any, input_features: Any = None, **keywords: Any) -> Any:
        model, _, detect, memo = self.interception
        if detect and input_features is not None:
            segment = input_features[:, :, : keywords.get("num_segment_frames")]
            if (found := detect(segment, memo)) is not None:
                return found
        return model.detect_language(input_features, **keywords)

    members = {name: loop(name) for name in LOOPS if hasattr(kind, name)}
    members |= {"get_encoder": get_encoder, "__module__": kind.__module__}
    if hasattr(kind, "detect_language"):
        members["detect_language"] = detect_language
    return type(kind.__name__, (kind,), members)


def brings_own_loop(keywords: dict[str, Any]) -> bool:
    return bool(keywords.get("custom_generate") or keywords.get("trust_remote_code"))


def generate(
    model: Any, decode: Decode, detect: Detect | None, args: Any, keywords: dict[str, Any]
) -> Any:
    """`model.generate(*args, **keywords)`, with `decode` in place of each decoding loop."""
    # Each call gets a view of the model, so that threads and the model's class are not affected.
    kind: Any = type(model)
    view = object.__new__(_intercepting(kind))
    vars(view).update(vars(model), interception=(model, decode, detect, {}))
    vars(view).pop("generate", None)
    return view.generate(*args, **keywords)
