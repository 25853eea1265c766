"""What a worker tells the sweep about the text that it generated."""

import gc
from typing import Any

import transformers

from cputune.models import backends
from cputune.models.generation.adapter import GENERATES, READS_MOSTLY
from cputune.models.generation.replay import Call, Replay
from cputune.records.entries import Writing
from cputune.records.remarks import Remark
from cputune.runtime.fallback import Fallback
from cputune.runtime.generation import requests
from cputune.runtime.generation.converting import require_plain
from cputune.runtime.generation.engine import MODEL_FORMAT, Engine

SHOWN_CHARACTERS = 600
# A token of a prompt costs about a twentieth of one that is written.
READ_PER_WRITTEN = 20


def _tokenizer(model: Any) -> Any:
    """The loaded one whose size is nearest to the model's, wherever the program keeps it."""
    size = len(model.get_output_embeddings().weight)
    kind = transformers.PreTrainedTokenizerBase
    found = [each for each in gc.get_objects() if kind in type(each).__mro__]
    return min(found, key=lambda each: abs(len(each) - size), default=None)


def _text(call: Call) -> str:
    tokens = call.ended(call.own)[0]
    if (tokenizer := _tokenizer(call.stand_in.model)) is None:
        return " ".join(map(str, tokens))
    return str(tokenizer.decode(tokens, skip_special_tokens=True)).strip()


def _written(replay: Replay) -> int:
    return sum(len(row) for call in replay.calls for row in call.ended(call.expected))


def writing(replay: Replay) -> Writing:
    text = _text(replay.calls[0])[:SHOWN_CHARACTERS]
    return Writing(_written(replay), replay.first_token_s(), text)


def _refusal(engine: type[Engine], call: Call) -> str:
    try:
        require_plain(call.stand_in.model)
        engine.require(requests.request_for(call.decoding))
    except Fallback as cause:
        return str(cause)
    return ""


def findings(replay: Replay) -> tuple[set[str], list[Remark]]:
    """Which rows are worth trying, as names for the adapter, and remarks for the verdict."""
    found, remarks = {GENERATES}, [Remark("samples")] if replay.samples else []
    for engine in backends.usable_backends([MODEL_FORMAT]):
        if issubclass(engine, Engine):
            causes = [_refusal(engine, c) for c in replay.calls if engine.suits(c.stand_in.model)]
            if "" in causes:
                found.add(f"{GENERATES} {engine.name}")
            elif causes:
                remarks.append(Remark("engine-unfit", {"engine": engine.label, "cause": causes[0]}))
    read = sum(call.decoding.prompts.numel() for call in replay.calls)
    if read > READ_PER_WRITTEN * _written(replay):
        found.add(READS_MOSTLY)
    return found, remarks
