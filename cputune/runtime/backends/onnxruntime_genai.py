"""onnxruntime-genai, Microsoft's decoding loop on ONNX Runtime, for Llama and its relatives."""

import importlib
import json
import tempfile
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from ..fallback import falling_back
from ..generation.engine import Engine, Request, Steps
from ..host import thread_ids, variables
from ..sessions import session_entries

FAILS = "the engine fails on its inputs"


class OnnxRuntimeGenAI(Engine):
    name, label = "onnxruntime_genai", "onnxruntime-genai"
    packages = ("onnxruntime-genai", "onnxruntime")
    converters: ClassVar = dict.fromkeys(("float32", "int8", "int4"), ("onnx-ir",))
    axes = ("threads", "wait")
    converting_s = 10.0
    gives_logits = True

    @classmethod
    def usual_speedup(cls, precision: str) -> float:
        """int4 is faster than int8, but comes after it, as it more often falls under a floor."""
        return {"float32": 2.1, "int8": 4.4, "int4": 4.0}[precision]

    @classmethod
    def suits(cls, model: Any) -> bool:
        """Its builder finds a model's layers by this ending of their class's name."""
        has_layers = any(type(each).__name__.endswith("DecoderLayer") for each in model.modules())
        return has_layers and not model.config.is_encoder_decoder

    @classmethod
    def convert(
        cls, graph: Any, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        import tokenizers
        import transformers

        _library()
        builder = importlib.import_module("onnxruntime_genai.models.builder")
        with tempfile.TemporaryDirectory() as scratch:
            # The builder wants a tokenizer and an end token. Neither is used in running.
            graph.config.eos_token_id = 0
            graph.generation_config = transformers.GenerationConfig()
            graph.save_pretrained(scratch)
            words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"0": 0}, unk_token="0"))
            transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(scratch)
            kind = "fp32" if precision == "float32" else precision
            given = ("", scratch, str(folder), kind, "cpu", scratch)
            options = builder.parse_extra_options(*given, ["hf_token=false", "prune_lm_head=true"])
            builder.create_model(*given, **options)
        for file in folder.glob("tokenizer*"):
            file.unlink()
        return False

    def __init__(
        self, folder: Path, options: Mapping[str, Any], shapes: Sequence[Sequence[int]] | None
    ) -> None:
        self._genai = _library()
        settings: dict[str, Any] = {"log_severity_level": 4, **session_entries(options)}
        if "threads" in options:
            settings["intra_op_num_threads"] = options["threads"]
        config = self._genai.Config(str(folder))
        # It would hide from attention each token of a prompt that equals its token for padding.
        config.overlay(
            json.dumps({"model": {"pad_token_id": -1, "decoder": {"session_options": settings}}})
        )
        before = thread_ids()
        with variables(ORT_DISABLE_TELEMETRY="1"):
            self._model = self._genai.Model(config)
        # Its pool is the caller and the threads that have appeared.
        self._threads = len(thread_ids() - before) + 1 if before else options.get("threads")

    def threads(self) -> int | None:
        return self._threads

    def _generator(self, length: int) -> Any:
        with falling_back(FAILS):
            params = self._genai.GeneratorParams(self._model)
            params.set_search_options(max_length=length)
            return self._genai.Generator(self._model, params)

    @staticmethod
    def _after(generator: Any, tokens: Sequence[int]) -> Any:
        """The logits that follow these further tokens."""
        with falling_back(FAILS):
            generator.append_tokens(tokens)
            return generator.get_logits()[0, -1]

    def __call__(self, request: Request) -> Steps:  # type: ignore[override]
        """Each row has its own generator, as only a batch of one can be told its next token."""
        import numpy as np

        rules, prompts = request.rules, request.prompts
        open_rows = {row: self._generator(len(p) + rules.most) for row, p in enumerate(prompts)}
        logits = np.stack([self._after(open_rows[row], p) for row, p in enumerate(prompts)])
        for step in range(rules.most):
            chosen = (
                request.choose(logits.copy()) if request.choose else rules.likeliest(logits, step)
            )
            yield chosen
            for row in list(open_rows):
                if chosen[row] in rules.ends:
                    del open_rows[row]
                else:
                    logits[row] = self._after(open_rows[row], [chosen[row]])

    def logits(
        self, request: Request, texts: Sequence[Sequence[int]]
    ) -> Generator[Any, None, None]:
        import numpy as np

        for prompt, text in zip(request.prompts, texts, strict=True):
            generator = self._generator(len(prompt) + len(text))
            parts = [prompt, *([token] for token in text[:-1])]
            yield np.stack([self._after(generator, part) for part in parts])


def _library() -> Any:
    """Import it with its telemetry off, unless the user has chosen otherwise."""
    with variables(ORT_DISABLE_TELEMETRY="1"):
        return importlib.import_module("onnxruntime_genai")
