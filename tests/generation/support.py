"""Tiny models with random weights. Their logits are spread widely, so that ties are rare."""

from importlib.util import find_spec

import pytest

VOCABULARY, PAD, END = 96, 0, 1
# CTranslate2 tells a multilingual Whisper by the size of its vocabulary.
WHISPER = {"eos_token_id": 50257, "pad_token_id": 50257, "decoder_start_token_id": 50258}
ENGLISH, GERMAN, NO_TIMESTAMPS, MELS, FRAMES = 50259, 50261, 50363, 8, 40


def libraries():
    for engine in ("ctranslate2", "onnxruntime_genai"):
        if not find_spec(engine):  # Importing is left to cputune, which turns telemetry off.
            pytest.skip(f"{engine} is not installed", allow_module_level=True)
    return pytest.importorskip("torch"), pytest.importorskip("transformers")


def _whisper(transformers):
    sizes = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
    }
    config = transformers.WhisperConfig(
        d_model=16,
        num_mel_bins=MELS,
        max_source_positions=FRAMES // 2,
        max_target_positions=128,
        init_std=0.5,
        bos_token_id=50257,
        **sizes,
        **WHISPER,
    )
    model = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        **WHISPER,
        max_length=128,
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH, "<|zh|>": 50260, "<|de|>": GERMAN},
        task_to_id={"translate": 50358, "transcribe": 50359},
        no_timestamps_token_id=NO_TIMESTAMPS,
        prev_sot_token_id=50361,
        suppress_tokens=list(range(50258, 51865)),
        begin_suppress_tokens=[220, 50257],
    )
    return model


def build(kind, seed=0):
    import torch
    import transformers as t

    torch.manual_seed(seed)
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "eos_token_id": END}
    if kind == "whisper":
        return _whisper(t).eval()
    if kind == "llama":
        config = t.LlamaConfig(
            hidden_size=64,
            intermediate_size=128,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            max_position_embeddings=256,
            initializer_range=0.2,
            **tokens,
        )
        return t.LlamaForCausalLM(config).eval()
    if kind == "gpt2":
        config = t.GPT2Config(
            n_embd=32,
            n_layer=2,
            n_head=2,
            n_positions=256,
            initializer_range=0.3,
            bos_token_id=2,
            **tokens,
        )
        return t.GPT2LMHeadModel(config).eval()
    if kind == "marian":
        sizes = {
            f"{side}_{name}": size
            for side in ("encoder", "decoder")
            for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 32))
        }
        last = VOCABULARY - 1
        config = t.MarianConfig(
            d_model=32,
            init_std=0.3,
            decoder_vocab_size=VOCABULARY,
            decoder_start_token_id=last,
            forced_eos_token_id=END,
            **sizes,
            **tokens | {"pad_token_id": last},
        )
        model = t.MarianMTModel(config).eval()
        model.generation_config.bad_words_ids = [[last]]
        return model
    config = t.T5Config(
        d_model=32,
        d_kv=16,
        d_ff=64,
        num_layers=2,
        num_heads=2,
        decoder_start_token_id=PAD,
        feed_forward_proj="gated-gelu",
        initializer_factor=2.0,
        **tokens,
    )
    return t.T5ForConditionalGeneration(config).eval()


def inputs(kind, lengths, seed=0):
    """A batch with rows of these lengths, padded on the side that the model needs."""
    import torch

    random = torch.Generator().manual_seed(seed)
    if kind == "whisper":
        return {"input_features": torch.randn(len(lengths), MELS, FRAMES, generator=random)}
    tokens = torch.randint(2, VOCABULARY - 1, (len(lengths), max(lengths)), generator=random)
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if kind in ("llama", "gpt2") else mask
    return {"input_ids": tokens * mask, "attention_mask": mask}


def tokenizer():
    """Each token is a word: "w0", "w1" and so on."""
    import tokenizers
    import transformers

    words = tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCABULARY)}, unk_token="w2")
    inner = tokenizers.Tokenizer(words)
    inner.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="w0", eos_token="w1", padding_side="left"
    )


class Collected:
    """A streamer."""

    def __init__(self):
        self.parts = []

    def put(self, tokens):
        self.parts.append(tokens.tolist())

    def end(self):
        self.parts.append("end")
