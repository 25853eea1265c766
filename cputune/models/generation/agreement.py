"""Feeding the baseline's text to a row, and comparing the token that each would write next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from cputune.errors import WrongOutputError
from cputune.models.generation.replay import Call, Replay
from cputune.runtime.generation import requests
from cputune.runtime.generation.converting import logits_in_pytorch
from cputune.runtime.generation.engine import Engine, Request, Rules

# With 256, a share of 0.9 has a standard error of 0.02. Texts are added until there are enough.
POSITIONS, ENOUGH_POSITIONS = 256, 200
# No text gives more than its part of them, or this many if that is more.
LEAST_PER_TEXT = 16
# Further texts are written as one batch. A decoder reads its prompt again for each.
TEXTS_WITH_ENCODER, TEXTS_OF_SHORT_PROMPT, TEXTS_OF_LONG_PROMPT, LONG_PROMPT = 16, 8, 4, 64
MOST_STEPS, MOST_BATCHES = 64, 4
# Logits are tied if they differ by this share of the largest: in 16 bits, by four roundings.
FLOAT32_TIE, TIED_ROUNDINGS, MOST_TIED = 1e-4, 4, 32


class Text(NamedTuple):
    call: int
    row: int
    tokens: list[int]
    best: list[list[int]]
    """At each position: the baseline's likeliest token, then those that are tied with it."""


def _best(logits: Any, tie: float) -> list[list[int]]:
    logits = torch.as_tensor(logits).float()
    values, tokens = logits.topk(min(MOST_TIED, logits.shape[-1]))
    is_tied = values[:, :1] - values <= tie * logits.abs().amax(dim=-1, keepdim=True)
    firsts = logits.argmax(dim=-1).tolist()
    return [
        [first, *(token for token in row[tied].tolist() if token != first)]
        for first, row, tied in zip(firsts, tokens, is_tied, strict=True)
    ]


def _inputs(call: Call, row: int) -> tuple[list[int], Any]:
    prompts, sources = requests.inputs_of(call.decoding)
    index = call.prompt_of(row)
    return prompts[index], None if sources is None else sources[index]


def _further_texts(call: Call, missing: int, batch: int) -> Iterator[tuple[list[int], Any]]:
    """The original's greedy texts after its next likeliest first tokens, each with its logits."""
    model, (prompt, source) = call.stand_in.model, _inputs(call, 0)
    rows = TEXTS_OF_LONG_PROMPT if len(prompt) > LONG_PROMPT else TEXTS_OF_SHORT_PROMPT
    rows = rows if source is None else TEXTS_WITH_ENCODER
    steps = min(max(-(-missing // rows) + 1, LEAST_PER_TEXT), MOST_STEPS)
    for name in ("max_position_embeddings", "max_target_positions"):
        if limit := getattr(model.config, name, None):
            steps = min(steps, limit - len(prompt))

    def branch(tokens: Any, scores: Any) -> Any:
        if tokens.shape[1] > len(prompt):
            return scores
        ranks = (batch * rows + 1 + torch.arange(rows)) % scores.shape[1]
        firsts = scores[0].argsort(descending=True)[ranks, None]
        return torch.full_like(scores, -torch.inf).scatter(1, firsts, 0.0)

    given = torch.tensor([prompt] * rows)
    inputs = {"input_ids": given, "attention_mask": torch.ones_like(given)}
    with torch.no_grad():
        if source is not None:
            source = torch.as_tensor(source)[None]
            encoded = model.get_encoder()(
                source.to(model.dtype) if source.is_floating_point() else source
            )
            encoded["last_hidden_state"] = encoded[0].expand(rows, -1, -1)
            inputs = {"decoder_input_ids": given, "encoder_outputs": encoded}
        output = transformers.GenerationMixin.generate(
            model,
            **inputs,
            logits_processor=transformers.LogitsProcessorList([branch]),
            max_new_tokens=steps,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            return_dict_in_generate=True,
            output_logits=True,
        )
    for row, tokens in enumerate(call.ended(output.sequences[:, len(prompt) :].tolist())):
        yield tokens, torch.stack([step[row] for step in output.logits[: len(tokens)]])


class Agreement:
    def __init__(self, replay: Replay, *, is_graded: bool, row: object) -> None:
        """`row` is equal for workers whose models compute alike."""
        self._replay, self._is_graded, self._row = replay, is_graded, row
        self._calls = [call for call in replay.calls if call.key]
        self._key = [call.key for call in self._calls]
        # The first worker has the original, and a later one may have it in another precision.
        own = str(replay.calls[0].stand_in.model.dtype).removeprefix("torch.")
        self.precision: str = replay.scratch.once("precision", lambda: own)
        self._tie = max(
            TIED_ROUNDINGS * torch.finfo(getattr(torch, self.precision)).eps, FLOAT32_TIE
        )

    def texts(self) -> list[Text]:
        """The baseline's. Its first worker works them out, and the others read them."""
        found = self._replay.scratch.once(("texts", self._key), lambda: list(self._texts()))
        return [Text(*each) for each in found]

    def _texts(self) -> Iterator[Text]:
        written = [
            (index, row, tokens)
            for index, call in enumerate(self._calls)
            for row, tokens in enumerate(call.ended(call.expected))
        ]
        missing, most = POSITIONS, max(POSITIONS // max(len(written), 1), LEAST_PER_TEXT)
        for index, row, tokens in written:
            if missing > 0:
                call, tokens = self._calls[index], tokens[:most]
                logits = logits_in_pytorch(call.stand_in.model, *_inputs(call, row), tokens)
                yield Text(index, row, tokens, _best(logits, self._tie))
                missing -= len(tokens)
        for batch in range(MOST_BATCHES if self._is_graded and written else 0):
            if missing <= POSITIONS - ENOUGH_POSITIONS:
                return
            for tokens, logits in _further_texts(self._calls[0], missing, batch):
                if missing > 0 and tokens[1:]:  # The first position is that of the real text.
                    yield Text(0, 0, tokens, [[], *_best(logits[1:], self._tie)])
                    missing -= len(tokens) - 1

    def _logits(self, call: Call, row: int, tokens: Sequence[int]) -> Any:
        """By the engine if that ran the call, and else by the worker's own PyTorch model."""
        prompt, source = _inputs(call, row)
        if engine := _engine_of(call):
            sources = source[None] if hasattr(source, "shape") else source and [source]
            rules = Rules(len(tokens), requests.end_tokens(call.decoding))
            request = Request([prompt], sources, rules, memo=call.decoding.memo)
            return next(engine.logits(request, [tokens]))
        return logits_in_pytorch(call.stand_in.model, prompt, source, tokens)

    def baselines_tokens(self) -> list[list[int]]:
        """For each position that counts: the likeliest token, then those tied with it."""
        return [best for text in self.texts() for best in text.best if best]

    def rows_tokens(self) -> list[int]:
        def picked() -> Iterator[int]:
            for text in self.texts():
                logits = self._logits(self._calls[text.call], text.row, text.tokens)
                tokens = np.where(np.isnan(logits).any(axis=-1), -1, logits.argmax(axis=-1))
                yield from (t for t, best in zip(tokens.tolist(), text.best, strict=True) if best)

        key = "next tokens", self._key, self._row
        return self._replay.scratch.once(key, lambda: list(picked()))  # type: ignore[no-any-return]

    def require_same(self) -> None:
        """Raises WrongOutputError unless the row differs from the baseline only at ties."""
        if self._replay.is_same:
            return
        pairs = list(zip(self.rows_tokens(), self.baselines_tokens(), strict=True))
        if wrong := sum(token not in tied for token, tied in pairs):
            raise WrongOutputError(
                f"given the baseline's text, it picks another token at {wrong} of {len(pairs)} "
                "positions, and not at a tie; quality=ct.same_token(0.9) allows for that"
            )
        for call in filter(_follows_rules_itself, self._calls):
            rows = zip(call.ended(call.own), call.ended(call.expected), strict=True)
            for row, (own, expected) in enumerate(rows):
                if own != expected and not self._part_at_tie(call, row, own, expected):
                    raise WrongOutputError("it writes other tokens than the baseline")

    def _part_at_tie(self, call: Call, row: int, own: list[int], expected: list[int]) -> bool:
        for place, (one, other) in enumerate(zip(own, expected, strict=False)):
            if one != other:
                logits = self._logits(call, row, expected[: place + 1])[-1]
                return bool(abs(logits[one] - logits[other]) <= self._tie * np.abs(logits).max())
        return False


def _engine_of(call: Call) -> Engine | None:
    with suppress(RuntimeError):  # A Fallback, which may be that of an export's own runtime.
        if tuned := call.stand_in.tuned:
            engine: Engine = tuned.models[0].engine_for(requests.request_for(call.decoding))
            return engine
    return None


def _follows_rules_itself(call: Call) -> bool:
    """Whether an engine, and not transformers' own processors, chose greedy tokens."""
    if not _engine_of(call):
        return False
    rules = requests.request_for(call.decoding).rules
    return not (rules.samples or rules.others)
