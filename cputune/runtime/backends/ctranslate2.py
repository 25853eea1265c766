"""CTranslate2, OpenNMT's engine for decoders, encoder-decoders and Whisper."""

import itertools
import json
import queue
import tempfile
from collections import deque
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..fallback import Fallback, falling_back
from ..generation.engine import Engine, Request, Rules, Steps
from ..host import thread_ids

FAILS = "the engine fails on its inputs"
# An error in the engine's own thread is noticed within this time.
POLL_S = 0.05


class _Names:
    """CTranslate2 knows tokens by name. Here a token's name is its number, with few exceptions.

    It also serves the converter as a tokenizer, so that the model's own is never needed.
    """

    chat_template = None
    special_tokens_map: ClassVar[dict[str, str]] = {}

    def __init__(self, size: int, special: Mapping[str, int]) -> None:
        self._size, self._special = size, special
        self._names = {token: name for name, token in special.items()}
        self.unk_token_id = 0
        self.bos_token = self.eos_token = self.pad_token = self.unk_token = self.name(0)

    def name(self, token: int) -> str:
        return self._names.get(token) or str(token)

    convert_ids_to_tokens = name

    def token(self, name: str) -> int:
        return self._special[name] if name in self._special else int(name)

    def of(self, rows: Sequence[Sequence[int]]) -> list[list[str]]:
        return [[self.name(token) for token in row] for row in rows]

    def get_vocab(self) -> dict[str, int]:
        return {self.name(token): token for token in range(self._size)}


def _facts_of(model: Any) -> dict[str, Any]:
    options, size = model.generation_config, len(model.get_output_embeddings().weight)
    facts = {"kind": "decoder", "size": size, "special": {}}
    if model.config.model_type == "whisper":
        special = {
            "<|endoftext|>": model.config.eos_token_id,
            "<|startoftranscript|>": options.decoder_start_token_id,
            "<|notimestamps|>": options.no_timestamps_token_id,
        }
        banned_first = list(options.begin_suppress_tokens or ())
        return facts | {"kind": "whisper", "special": special, "banned_first": banned_first}
    if model.config.is_encoder_decoder:
        special = {"<pad>": size - 1} if model.config.model_type == "marian" else {}
        start = options.decoder_start_token_id
        return facts | {"kind": "translator", "special": special, "start": start}
    return facts


class CTranslate2(Engine):
    name, label = "ctranslate2", "CTranslate2"
    packages = ("ctranslate2",)
    converters: ClassVar = {"float32": (), "int8": ()}
    axes = ("threads",)
    converting_s = 10.0

    @classmethod
    def usual_speedup(cls, precision: str) -> float:
        return 2.4 if precision == "float32" else 3.3

    @classmethod
    def convert(
        cls, graph: Any, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        from ctranslate2.converters import TransformersConverter

        facts = _facts_of(graph)
        with tempfile.TemporaryDirectory() as scratch:
            graph.config.save_pretrained(scratch)
            converter = TransformersConverter(scratch)
            converter.load_model = lambda *_, **__: graph
            converter.load_tokenizer = lambda *_, **__: _Names(facts["size"], facts["special"])
            converter.convert(str(folder / "model"), quantization=precision)
        (folder / "tokens.json").write_text(json.dumps(facts))
        return False

    @classmethod
    def require(cls, request: Request) -> None:
        super().require(request)
        rules, is_audio = request.rules, hasattr(request.sources, "shape")
        if not rules.ends:
            raise Fallback("it has no end token")
        if rules.banned_first and not is_audio:
            raise Fallback("it is asked to suppress tokens at the beginning")
        if is_audio and request.is_live:
            raise Fallback("it transcribes speech with a streamer or stopping criteria")
        if is_audio and rules.top_p < 1:
            raise Fallback("it transcribes speech with top_p")
        if is_audio and 0 < rules.fewest < rules.most:
            raise Fallback("it transcribes speech with min_new_tokens or min_length")

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        import ctranslate2
        import numpy as np

        self._facts = facts = json.loads((folder / "tokens.json").read_text())
        self._names, self._kind = _Names(facts["size"], facts["special"]), facts["kind"]
        self._storage = ctranslate2.StorageView.from_array
        kinds = {
            "decoder": ctranslate2.Generator,
            "translator": ctranslate2.Translator,
            "whisper": ctranslate2.models.Whisper,
        }
        before, threads = thread_ids(), options.get("threads", 0)
        self._model = kinds[self._kind](str(folder / "model"), intra_threads=threads)
        # Its OpenMP team starts with its first work, and the caller takes no part in it.
        row = self._names.of([[0] * 8])
        if self._kind == "whisper":
            self._encoded(np.zeros((1, self._model.n_mels, 16), np.float32), {})
        else:
            self._model.score_batch(*([row] if self._kind == "decoder" else [row, row]))
        self._threads = len(thread_ids() - before) if before else threads

    def threads(self) -> int | None:
        return self._threads or None

    def facts(self) -> dict[str, str]:
        return {"implementation": self._model.compute_type}

    def __call__(self, request: Request) -> Steps:  # type: ignore[override]
        lengths = set(map(len, request.prompts))
        if request.is_live and (len(lengths) == 1 or 1 not in lengths):
            yield from self._live(request)
            return
        with falling_back(FAILS):
            rows = self._transcribed(request) if self._kind == "whisper" else self._rows(request)
        yield from map(list, itertools.zip_longest(*rows, fillvalue=0))

    def _start(self, request: Request, prompts: list[list[int]], **more: Any) -> Any:
        """A result for each prompt. A translator's repeats the prompt after its first token."""
        rules, names = request.rules, self._names
        banned = [token for token in rules.banned if names.name(token) != "<pad>"]
        shared = _sampling(rules) | {
            "sampling_topp": rules.top_p,
            "end_token": list(rules.ends),
            "return_end_token": True,
            "suppress_sequences": names.of([[token] for token in banned]),
            **more,
        }
        if self._kind == "decoder":
            return self._model.generate_batch(
                names.of(prompts),
                include_prompt_in_result=False,
                max_length=rules.most,
                min_length=min(rules.fewest, rules.most),
                **shared,
            )
        if any(prompt[0] != self._facts["start"] for prompt in prompts):
            raise Fallback("its decoder starts from another token than it was converted with")
        given = len(prompts[0]) - 1
        return self._model.translate_batch(
            names.of(request.sources),
            names.of([prompt[1:] for prompt in prompts]) if given else None,
            max_input_length=0,
            max_decoding_length=given + rules.most,
            min_decoding_length=rules.fewest and given + min(rules.fewest, rules.most),
            **shared,
        )

    def _rows(self, request: Request) -> list[list[int]]:
        prompts = request.prompts
        if self._kind == "translator":
            texts = (result.hypotheses[0] for result in self._start(request, prompts))
            return [list(map(self._names.token, text[len(prompts[0]) - 1 :])) for text in texts]
        # Beside a prompt of one token, the other prompts would count as new text.
        groups = [[p for p in prompts if (len(p) == 1) == is_one] for is_one in (False, True)]
        results = [iter(self._start(request, group) if group else ()) for group in groups]
        return [next(results[len(prompt) == 1]).sequences_ids[0] for prompt in prompts]

    def _live(self, request: Request) -> Steps:
        arrived: queue.SimpleQueue[tuple[int, int]] = queue.SimpleQueue()
        is_abandoned = False

        def note(step: Any) -> bool:
            arrived.put((step.batch_id, step.token_id))
            return is_abandoned

        with falling_back(FAILS):
            results = self._start(request, request.prompts, callback=note, asynchronous=True)
        given = len(request.prompts[0]) - 1 if self._kind == "translator" else 0
        waiting, skipped = [deque[int]() for _ in results], [0] * len(results)
        is_open = [True] * len(results)
        try:
            while True:
                while any(go and not row for go, row in zip(is_open, waiting, strict=True)):
                    is_done = results[0].done()
                    try:
                        row, token = arrived.get(timeout=POLL_S)
                    except queue.Empty:
                        if is_done:
                            raise Fallback(FAILS) from None
                        continue
                    if skipped[row] < given:
                        skipped[row] += 1
                    else:
                        waiting[row].append(token)
                tokens = [row.popleft() if row else 0 for row in waiting]
                ended = [token in request.rules.ends for token in tokens]
                is_open = [go and not end for go, end in zip(is_open, ended, strict=True)]
                yield tokens
        finally:
            is_abandoned = True
            with falling_back(FAILS):
                results[0].result()

    def _encoded(self, features: Any, memo: dict[str, Any]) -> Any:
        """Detecting the language and transcribing share one run of the encoder."""
        import numpy as np

        if not np.array_equal(memo.get("features", ()), features):
            audio = np.ascontiguousarray(features, np.float32)
            memo.update(encoded=self._model.encode(self._storage(audio)), features=features)
        return memo["encoded"]

    def _listen(self, request: Request, prompts: list[list[int]], most: int, **more: Any) -> Any:
        rules, special = request.rules, self._facts["special"]
        if any(prompt[-1] != special["<|notimestamps|>"] for prompt in request.prompts):
            raise Fallback("its prompt does not end with the token for no timestamps")
        if rules.ends != (special["<|endoftext|>"],):
            raise Fallback("it has another end token than it was converted with")
        if rules.banned_first and list(rules.banned_first) != self._facts["banned_first"]:
            raise Fallback("it suppresses other first tokens than it was converted with")
        # It writes the lesser of half this length, and this length less the prompt.
        length = max(2 * most, most + len(request.prompts[0]) - 1)
        return self._model.generate(
            self._encoded(request.sources, request.memo),
            prompts,
            max_length=length,
            suppress_blank=bool(rules.banned_first),
            suppress_tokens=[*rules.banned, *(rules.ends if rules.fewest else ())],
            **_sampling(rules),
            **more,
        )

    def _transcribed(self, request: Request) -> list[list[int]]:
        rules = request.rules
        results = self._listen(request, request.prompts, rules.most)
        return [[*result.sequences_ids[0], *rules.ends][: rules.most] for result in results]

    def languages(self, features: Any, memo: dict[str, Any]) -> list[int]:
        with falling_back(FAILS):
            ranked = self._model.detect_language(self._encoded(features, memo))
            return [self._names.token(row[0][0]) for row in ranked]

    def logits(
        self, request: Request, texts: Sequence[Sequence[int]]
    ) -> Generator[Any, None, None]:
        import numpy as np

        for row, (prompt, text) in enumerate(zip(request.prompts, texts, strict=True)):
            tokens, count = [*prompt, *text[:-1]], len(text)
            if self._kind == "decoder":
                yield np.array(self._model.forward_batch([tokens]))[0, -count:]
                continue
            # These have no forward pass, so the text is forced on a search.
            rules = Rules(1, request.rules.ends)
            one = Request([prompt], request.sources[row : row + 1], rules, memo=request.memo)
            if self._kind == "whisper":
                (result,) = self._listen(one, [tokens], count, return_logits_vocab=True)
            else:
                (result,) = self._start(one, [tokens], return_logits_vocab=True)
            yield np.stack([np.array(step).reshape(-1) for step in result.logits[0][-count:]])


def _sampling(rules: Rules) -> dict[str, Any]:
    top_k = rules.top_k if rules.samples else 1
    return {"beam_size": 1, "sampling_topk": top_k, "sampling_temperature": rules.temperature}
