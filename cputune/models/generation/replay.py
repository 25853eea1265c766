"""Making every row of a sweep do the baseline's work.

After one different token a row would write another text, of another length, and the function
would go on with that. So a row writes as many tokens as the baseline did, and the function gets
the baseline's tokens. What the row itself would have written is judged apart, in agreement.py.
"""

import copy
import hashlib
import statistics
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

from cputune.errors import UnsupportedError
from cputune.models.adapter import Scratch
from cputune.runtime.fallback import Fallback
from cputune.runtime.generation import requests
from cputune.runtime.generation.decoding import Decode, Decoding, brings_own_loop, generate

# The time to a first token is the median of this many calls, or of those that fit in this time.
FIRST_TOKEN_CALLS, FIRST_TOKEN_S = 5, 1.0
OTHER_PROMPTS = (
    "its prompts differ from the baseline's, so a lower precision cannot be judged; "
    "give the same prompts in every call."
)

Tokens = list[list[int]]
"""The new tokens of each row, with their padding."""


class _Relay:
    """A streamer that passes on the baseline's tokens as a row writes its own."""

    def __init__(self, streamer: Any = None, tokens: Tokens | None = None) -> None:
        self._streamer, self._steps = streamer, list(zip(*tokens or [], strict=True))

    def put(self, _: Any = None) -> None:
        if self._steps:
            self._streamer.put(torch.tensor(self._steps.pop(0)))

    def end(self) -> None:
        while self._steps:
            self.put()
        if self._streamer is not None:
            self._streamer.end()


def _paced(decoding: Decoding, steps: int) -> Decoding:
    """The same decoding for exactly this many steps. Other criteria still run, and stop nothing."""
    length, config = decoding.prompts.shape[1] + steps, copy.copy(decoding.config)
    config.max_length = length
    forced = transformers.ForcedEOSTokenLogitsProcessor
    processors = [each for each in decoding.processors if not isinstance(each, forced)]
    criteria: list[Any] = [transformers.MaxLengthCriteria(length)]
    if ends := list(requests.end_tokens(decoding)):
        processors.insert(0, transformers.MinLengthLogitsProcessor(length, ends))
        criteria.append(transformers.EosTokenCriteria(ends))
    if others := transformers.StoppingCriteriaList(requests.other_criteria(decoding)):
        criteria.append(lambda tokens, scores: others(tokens, scores) & False)
    return replace(
        decoding,
        processors=transformers.LogitsProcessorList(processors),
        criteria=transformers.StoppingCriteriaList(criteria),
        config=config,
    )


def _new_tokens(decoding: Decoding, output: Any) -> Tokens:
    sequences = getattr(output, "sequences", output)
    return sequences[:, decoding.prompts.shape[1] :].tolist()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Call:
    """One decoding of the first call."""

    stand_in: "StandIn"
    arguments: tuple[Any, dict[str, Any]]
    """Those of the call of `generate` that it was a part of."""
    decoding: Decoding
    key: str | None
    """None if it has inputs or outputs other than tokens, and so is not replayed."""
    own: Tokens
    expected: Tokens

    def ended(self, rows: Tokens) -> Tokens:
        """Each row as far as its end token."""
        ends = requests.end_tokens(self.decoding)
        return [row[: next((n + 1 for n, t in enumerate(row) if t in ends), None)] for row in rows]

    def prompt_of(self, row: int) -> int:
        """A search with beams has more prompts than it returns rows."""
        return row * len(self.decoding.prompts) // len(self.expected)


def _is_tuned(model: Any) -> bool:
    """By name, since an export that ct.check runs has its own copy of the class."""
    return type(model.generate).__name__ == "TunedGenerate"


class StandIn:
    """Takes the place of one model's `generate`."""

    def __init__(self, replay: "Replay", name: str, model: Any) -> None:
        self._replay, self.name, self.model, self.__wrapped__ = replay, name, model, model.generate
        self.tuned = model.generate if _is_tuned(model) else None

    def __reduce__(self) -> Any:
        """A copy of the model is not watched."""
        return next, (iter([self.__wrapped__]),)

    def decode(self, decoding: Decoding) -> Any:
        return self.tuned.decode(decoding) if self.tuned else decoding.in_pytorch()

    def around(self, decode: Decode, args: Any, keywords: dict[str, Any]) -> Any:
        if self.tuned:
            return self.tuned.around(decode, args, keywords)
        return generate(self.model, decode, None, args, keywords)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        if self._replay.is_idle or brings_own_loop(keywords):
            return self.__wrapped__(*args, **keywords)
        given = args, keywords
        return self.around(lambda each: self._replay.decode(self, given, each), *given)


class _FirstToken(Exception):
    """Ends a call of `generate` whose first token has been written."""


class Replay:
    def __init__(
        self, models: Mapping[str, Any], scratch: Scratch, *, is_lossy: bool, params: object
    ) -> None:
        """`params` are the values of the user's parameters, where they are not the baseline's."""
        self.scratch, self.is_lossy, self._params = scratch, is_lossy, params
        self.calls: list[Call] = []
        self.is_idle, self._is_first = False, True
        self._counts = Counter[str]()
        for name, model in models.items():
            if _is_tuned(model) or "generate" not in vars(model):
                model.generate = StandIn(self, name, model)

    @property
    def samples(self) -> bool:
        return any(call.decoding.config.do_sample for call in self.calls)

    @property
    def is_same(self) -> bool:
        """Whether the row writes the baseline's tokens by itself, and will do so again."""
        return not self.samples and all(call.own == call.expected for call in self.calls)

    def end_first_call(self) -> None:
        self._is_first, self.is_idle = False, self.is_same and not self.is_lossy

    def _key(self, name: str, decoding: Decoding) -> str | None:
        try:
            prompts, sources = requests.inputs_of(decoding)
        except Fallback:
            return None
        if (config := decoding.config).return_dict_in_generate:
            return None
        audio = sources.tobytes() if hasattr(sources, "tobytes") else repr(sources).encode()
        given = name, self._params, prompts, config.max_length, config.num_beams, config.do_sample
        return hashlib.sha256(repr(given).encode() + audio).hexdigest()

    def decode(self, stand_in: StandIn, arguments: Any, decoding: Decoding) -> Any:
        key = self._key(stand_in.name, decoding)
        if key and self._is_first:
            self._counts[key] += 1  # A prompt may be sampled several times in one call.
            return self._first(stand_in, arguments, decoding, f"{key} {self._counts[key]}")
        if key and (calls := [c for c in self.calls if (c.key or "").startswith(key)]):
            self._counts[key] += 1
            expected = calls[(self._counts[key] - 1) % len(calls)].expected
            stand_in.decode(_paced(_relayed(decoding, expected), len(expected[0])))
            return _sequences(decoding, expected)
        if key and self.is_lossy:
            raise UnsupportedError(OTHER_PROMPTS)
        output = stand_in.decode(decoding)
        if self._is_first:
            own = _new_tokens(decoding, output)
            self.calls.append(Call(stand_in, arguments, _bare(decoding), None, own, own))
        return output

    def _first(self, stand_in: StandIn, arguments: Any, decoding: Decoding, key: str) -> Any:
        """The row writes freely, so that its own text can be judged and shown."""
        if (expected := self.scratch.find(key)) is not None:
            own = _new_tokens(decoding, stand_in.decode(_relayed(decoding, expected)))
        elif self.is_lossy and not (self._params and stand_in.tuned):
            raise UnsupportedError(OTHER_PROMPTS)
        else:
            own = expected = _new_tokens(decoding, decoding.in_pytorch())
            if stand_in.tuned:  # The baseline had other prompts, so the original has stood in.
                quiet = replace(decoding, streamer=decoding.streamer and _Relay())
                own = _new_tokens(decoding, stand_in.decode(quiet))
            self.scratch.once(key, lambda: expected)
        self.calls.append(Call(stand_in, arguments, _bare(decoding), key, own, expected))
        return _sequences(decoding, expected)

    def first_token_s(self) -> float:
        """From calling `generate` to its first token, for the largest prompt."""

        def size(call: Call) -> int:
            source = call.decoding.source
            return int(call.decoding.prompts.numel() + (0 if source is None else source.numel()))

        def decode(decoding: Decoding) -> Any:
            call.stand_in.decode(_paced(decoding, 1))
            raise _FirstToken

        call, times = max(self.calls, key=size), list[float]()
        args, keywords = call.arguments
        quiet = {**keywords, "streamer": _Relay()} if keywords.get("streamer") else keywords
        while len(times) < FIRST_TOKEN_CALLS and sum(times) < FIRST_TOKEN_S:
            started = time.perf_counter()
            with suppress(_FirstToken):
                call.stand_in.around(decode, args, quiet)
            times.append(time.perf_counter() - started)
        return statistics.median(times)


def _relayed(decoding: Decoding, tokens: Tokens) -> Decoding:
    if decoding.streamer is None:
        return decoding
    return replace(decoding, streamer=_Relay(decoding.streamer, tokens))


def _sequences(decoding: Decoding, tokens: Tokens) -> Any:
    prompts = decoding.prompts
    rows = [row * len(prompts) // len(tokens) for row in range(len(tokens))]
    return torch.cat([prompts[rows], torch.tensor(tokens, dtype=prompts.dtype)], dim=1)


def _bare(decoding: Decoding) -> Decoding:
    """Without its key-value cache, which would otherwise count as the program's memory."""
    kept = {k: v for k, v in decoding.keywords.items() if not isinstance(v, transformers.Cache)}
    return replace(decoding, keywords=kept, memo={})
