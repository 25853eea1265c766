"""Turning what transformers has prepared into a request for an engine, and running that."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import torch
import transformers

from ..fallback import Fallback
from ..pytorch.team import dismiss_team, on_one_thread
from .decoding import SAMPLE, Decoding
from .engine import Engine, Request, Rules, unpadded, written

# What `generate` itself passes to a model. Any other input would change the logits.
USUAL_INPUTS = {
    *("attention_mask", "position_ids", "encoder_outputs", "logits_to_keep"),
    *("cache", "past_key_values", "use_cache", "synced_gpus", "tokenizer"),
}


def _tokens(values: Any) -> tuple[int, ...]:
    return tuple(torch.as_tensor(values).reshape(-1).tolist())


def _with_processor(rules: Rules, step: Any, given: int) -> Rules:
    """Add one logits processor to the rules. `given` is the padded length of the prompts."""
    is_known = type(step).__module__.startswith("transformers.")
    name = type(step).__name__ if is_known else "a logits processor of your own"
    changes: dict[str, Any] = {"others": (*rules.others, name)}
    match name:
        case "MinLengthLogitsProcessor" if _tokens(step.eos_token_id) == rules.ends:
            changes = {"fewest": max(rules.fewest, step.min_length - given)}
        case "MinNewTokensLengthLogitsProcessor" if _tokens(step.eos_token_id) == rules.ends:
            length = step.prompt_length_to_skip + step.min_new_tokens
            changes = {"fewest": max(rules.fewest, length - given)}
        case "SuppressTokensLogitsProcessor":
            changes = {"banned": rules.banned + _tokens(step.suppress_tokens)}
        case "NoBadWordsLogitsProcessor" if all(len(words) == 1 for words in step.sequence_bias):
            changes = {"banned": rules.banned + _tokens(list(step.sequence_bias))}
        case "SuppressTokensAtBeginLogitsProcessor" if step.begin_index == given:
            changes = {"banned_first": rules.banned_first + _tokens(step.begin_suppress_tokens)}
        case "ForcedBOSTokenLogitsProcessor":
            changes = {"forced_first": step.bos_token_id} if given == 1 else {}
        case "ForcedEOSTokenLogitsProcessor" if step.max_length == given + rules.most:
            if len(forced := _tokens(step.eos_token_id)) == 1:
                changes = {"forced_last": forced[0]}
        # An engine applies these last, in this order.
        case "TemperatureLogitsWarper" if rules.top_p == 1:
            changes = {"temperature": rules.temperature * step.temperature}
        case "TopKLogitsWarper" if (rules.top_k, rules.top_p) == (0, 1):
            changes = {"top_k": step.top_k}
        case "TopPLogitsWarper" if rules.top_p == 1 and step.min_tokens_to_keep == 1:
            changes = {"top_p": step.top_p}
        case "LogitNormalization":
            changes = {}
    if (rules.top_k or rules.top_p < 1) and changes.keys() & {"fewest", "banned", "banned_first"}:
        changes = {"others": (*rules.others, name)}
    return replace(rules, **changes)


def _criteria(decoding: Decoding, kind: type) -> list[Any]:
    return [each for each in decoding.criteria if type(each) is kind]


def other_criteria(decoding: Decoding) -> list[Any]:
    """The criteria for stopping, other than the length and the end tokens."""
    usual = (transformers.MaxLengthCriteria, transformers.EosTokenCriteria)
    return [each for each in decoding.criteria if type(each) not in usual]


def end_tokens(decoding: Decoding) -> tuple[int, ...]:
    criteria = _criteria(decoding, transformers.EosTokenCriteria)
    return tuple(token for each in criteria for token in _tokens(each.eos_token_id))


def pad_token(decoding: Decoding) -> int | None:
    """What follows the end of a row. With no end token, transformers lets every row write on."""
    ends, pad = end_tokens(decoding), decoding.config.pad_token_id
    return None if not ends else ends[0] if pad is None else int(pad)


def inputs_of(decoding: Decoding) -> tuple[list[list[int]], Any]:
    """The prompts and sources of a request. Raises Fallback if the model has further inputs."""
    given = {name: value for name, value in decoding.keywords.items() if value is not None}
    if given.keys() - USUAL_INPUTS or decoding.config.cache_implementation == "quantized":
        raise Fallback("it is given other inputs than tokens, audio features and their mask")
    mask, source = given.get("attention_mask"), decoding.source
    if decoding.model.config.is_encoder_decoder:
        if source is None:
            raise Fallback("it is given the encoder's outputs")
        if source.is_floating_point():
            return decoding.prompts.tolist(), source.detach().float().clone().numpy()
        return decoding.prompts.tolist(), unpadded(source, mask, "right")
    prompts = unpadded(decoding.prompts, mask, "left")
    if "position_ids" in given:
        positions = unpadded(given["position_ids"].expand_as(decoding.prompts), mask, "left")
        if any(row != list(range(len(row))) for row in positions):
            raise Fallback("it is given positions of its own")
    return prompts, None


def request_for(decoding: Decoding) -> Request:
    """Raises Fallback for what no engine can do exactly."""
    if decoding.loop != SAMPLE:
        raise Fallback("it searches with beams or has an assistant")
    if decoding.config.return_dict_in_generate:
        raise Fallback(
            "scores, attentions or its cache are needed, as for return_dict_in_generate or "
            "Whisper's thresholds"
        )
    given = decoding.prompts.shape[1]
    lengths = [each.max_length for each in _criteria(decoding, transformers.MaxLengthCriteria)]
    if not lengths or min(lengths) <= given:
        raise Fallback("its length limit is missing or leaves no room")
    rules = Rules(min(lengths) - given, end_tokens(decoding), samples=decoding.config.do_sample)
    for processor in decoding.processors:
        rules = _with_processor(rules, processor, given)
    is_live = decoding.streamer is not None or bool(other_criteria(decoding))
    return Request(*inputs_of(decoding), rules, is_live=is_live, memo=decoding.memo)


def run(engine: Engine, request: Request, decoding: Decoding, steps: list[list[int]]) -> Any:
    """What the loop of transformers would return. Each step is added to `steps` as it is made."""
    criteria, pad = other_criteria(decoding), pad_token(decoding)
    is_stopped = [False] * len(request.prompts)

    def so_far() -> Any:
        new = torch.tensor(steps, dtype=torch.long).reshape(len(steps), len(is_stopped)).T
        return torch.cat([decoding.prompts, new], dim=1)

    def choose(logits: Any) -> Any:
        scores = decoding.processors(so_far(), torch.from_numpy(logits))
        if not request.rules.samples:
            return scores.argmax(dim=-1).tolist()
        return torch.multinomial(scores.softmax(dim=-1), 1)[:, 0].tolist()

    if request.rules.samples or request.rules.others:
        request = replace(request, choose=choose)
    dismiss_team()
    # PyTorch's threads would spin beside the engine's after each small operation.
    with on_one_thread(), closing(written(engine, request, pad)) as source:
        for tokens in source:
            if pad is not None:
                tokens = [pad if stop else t for t, stop in zip(tokens, is_stopped, strict=True)]
            steps.append(tokens)
            if decoding.streamer is not None:
                decoding.streamer.put(torch.tensor(tokens))
            if criteria:
                stops = transformers.StoppingCriteriaList(criteria)(so_far(), None).tolist()
                states = zip(is_stopped, stops, tokens, strict=True)
                is_stopped = [was or now or t in request.rules.ends for was, now, t in states]
                if all(is_stopped):
                    break
    if decoding.streamer is not None:
        decoding.streamer.end()
    return so_far()
