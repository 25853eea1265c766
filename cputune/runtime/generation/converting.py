"""Converting a model from the weights in memory, and testing the result against the original."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..cache import cached, is_intact
from ..fallback import Fallback, falling_back
from ..host import quietly
from ..pytorch.copying import copied
from .converted import Description, engine_named
from .engine import Engine, Request, Rules

PROBE_PROMPT, PROBE_TEXT = 9, 7
# Float32 logits may differ by this share of the largest. Another order of summation gives 1e-5.
FLOAT32_TOLERANCE = 1e-3


def require_plain(model: Any) -> None:
    """A converter reads the weights that it knows of, and would silently drop anything else."""
    for layer in model.modules():
        is_known = type(layer).__module__.startswith(("transformers.", "torch.nn.modules."))
        if not is_known or "forward" in vars(layer):
            raise Fallback("it has layers of its own, such as an adapter that is not merged")


def _listed(tokens: Any) -> list[int]:
    return [] if tokens is None else np.ravel(tokens).tolist()


def _longest(config: Any) -> int | None:
    rope = getattr(config, "rope_parameters", None) or {}
    names = ("max_position_embeddings", "max_target_positions", "sliding_window")
    limits = [getattr(config, name, None) for name in names]
    if rope.get("rope_type") == "longrope":  # It changes its frequencies at this length.
        limits.append(rope.get("original_max_position_embeddings"))
    return min(filter(None, limits), default=None)


def _description(model: Any, name: str, backend: str, precision: str, source: str) -> Description:
    options, ends = model.generation_config, _listed(model.generation_config.eos_token_id)
    starts = [*_listed(options.decoder_start_token_id), *_listed(options.bos_token_id)]
    return Description(
        name,
        backend,
        precision,
        source,
        vocabulary=len(model.get_output_embeddings().weight),
        longest=_longest(model.config),
        start=starts[0] if model.config.is_encoder_decoder else None,
        pad=next(iter(_listed(options.pad_token_id) + ends), None),
        ends=ends,
        banned=_listed(options.suppress_tokens),
        banned_first=_listed(options.begin_suppress_tokens),
    )


def logits_in_pytorch(model: Any, prompt: Sequence[int], source: Any, text: Sequence[int]) -> Any:
    """The logits that a model has before each token of `text`, for one row."""
    tokens = torch.tensor([[*prompt, *text[:-1]]])
    inputs = {"input_ids": tokens}
    if source is not None:
        source = torch.as_tensor(source)[None]
        source = source.to(model.dtype) if source.is_floating_point() else source
        inputs = {model.main_input_name: source, "decoder_input_ids": tokens}
    with torch.no_grad():
        return model(**inputs, use_cache=False).logits[0, -len(text) :].float().numpy()


def _probe(model: Any, known: Description) -> tuple[Request, list[int]]:
    """Generated inputs, so that nothing of the user's decides what is in the cache."""
    random, options = np.random.default_rng(0), model.generation_config
    # Special tokens are at the ends of a vocabulary.
    drawn = random.integers(known.vocabulary // 8, known.vocabulary // 2, PROBE_PROMPT + PROBE_TEXT)
    given, text = drawn[:PROBE_PROMPT].tolist(), drawn[PROBE_PROMPT:].tolist()
    rules = Rules(len(text), tuple(known.ends))
    if known.start is None:
        return Request([given], None, rules), text
    if model.main_input_name == "input_ids":
        return Request([[known.start]], [given], rules), text
    shape = 1, model.config.num_mel_bins, 2 * model.config.max_source_positions
    features = random.uniform(-1, 1, shape).astype(np.float32)
    return Request([[known.start, options.no_timestamps_token_id]], features, rules), text


@contextmanager
def _cheap_collections() -> Iterator[None]:
    """Converters collect garbage after each layer, and would walk the whole program each time."""
    is_ours = not gc.get_freeze_count()
    if is_ours:
        gc.freeze()
    try:
        yield
    finally:
        if is_ours:
            gc.unfreeze()


def _convert(model: Any, kind: type[Engine], known: Description, folder: Path) -> None:
    twin = copied(model).float()
    del twin.generate
    request, text = _probe(twin, known)
    source = None if request.sources is None else request.sources[0]
    expected = logits_in_pytorch(twin, request.prompts[0], source, text)
    with quietly(), _cheap_collections(), falling_back(f"{kind.label} cannot convert it"):
        kind.convert(twin, folder, known.precision, [])
    with falling_back(f"{kind.label} cannot run it"):
        (got,) = kind(folder, {"threads": 1}, None).logits(request, [text])
        expected = expected[:, : got.shape[1]]  # A converter may drop the token for padding.
        error = np.abs(got - expected).max() / np.abs(expected).max()
    if not error <= (FLOAT32_TOLERANCE if known.precision == "float32" else np.inf):
        raise Fallback(f"{kind.label} computes other numbers for it")
    known.write(folder)


def converted(
    model: Any, name: str, source: str, options: Any, shipped: Sequence[Path] = ()
) -> Path:
    """The folder of a conversion: a shipped one if that has this digest, else one in the cache."""
    kind, precision = engine_named(options["backend"]), options.get("precision", "float32")
    require_plain(model)
    if not kind.suits(model):
        raise Fallback(f"{kind.label} does not have this kind of model")
    with falling_back("its generation config lacks a token that the engine needs"):
        known = _description(model, name, kind.name, precision, source)
    for folder in shipped:
        with suppress(Fallback):
            if Description.read(folder) == known and is_intact(folder):
                return folder

    def make(folder: Path) -> None:
        with falling_back(f"{kind.label} cannot convert it"):
            _convert(model, kind, known, folder)

    return cached(known, (*kind.packages, "transformers"), make)
