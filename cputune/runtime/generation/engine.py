"""The interface of a backend that writes tokens. It needs neither PyTorch nor transformers."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from ..backends.base import ModelBackend
from ..fallback import Fallback

MODEL_FORMAT = "transformers"
Steps = Generator[list[int], None, None]
"""The next token of every row, step by step. That of a row which has ended means nothing."""


@dataclass(frozen=True)
class Rules:
    """How each next token is chosen, and when a row ends. Lengths count new tokens."""

    most: int
    ends: tuple[int, ...] = ()
    fewest: int = 0
    """No end token is chosen until a row has this many."""
    banned: tuple[int, ...] = ()
    banned_first: tuple[int, ...] = ()
    forced_first: int | None = None
    forced_last: int | None = None
    samples: bool = False
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    others: tuple[str, ...] = ()
    """Names for the rules that the fields above cannot express."""

    def likeliest(self, logits: Any, step: int) -> list[int]:
        """The best allowed token of each row. It overwrites the logits of the others."""
        banned = [*self.banned, *(() if step else self.banned_first)]
        if step < self.fewest:
            banned += self.ends
        logits[:, banned] = -float("inf")
        return logits.argmax(axis=-1).tolist()  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Request:
    """A batch to continue. Nothing in it is padded."""

    prompts: list[list[int]]
    """What the decoder has been given so far."""
    sources: Any
    """What the encoder reads: lists of tokens, an array of audio features, or None."""
    rules: Rules
    choose: Callable[[Any], list[int]] | None = None
    """Picks the next tokens from logits, where that takes more than `Rules.likeliest`."""
    is_live: bool = False
    """Whether each step is wanted as soon as it is known."""
    memo: dict[str, Any] = field(default_factory=dict)
    """What an engine may keep until one call of `generate` ends, such as encoded audio."""


class Engine(ModelBackend):
    """A library that runs a model's whole decoding loop."""

    graph_format = MODEL_FORMAT
    gives_logits: ClassVar[bool] = False
    """Whether it hands each step's logits to `Request.choose`, and so can follow any rule."""

    @classmethod
    def suits(cls, model: Any) -> bool:
        """Whether converting this model is worth a try."""
        return True

    @classmethod
    def convert(
        cls, graph: Any, folder: Path, precision: str, samples: Sequence[Sequence[Any]]
    ) -> bool:
        """`graph` is a float32 copy of the model, which the converter may take apart."""
        raise NotImplementedError

    @classmethod
    def require(cls, request: Request) -> None:
        """Raise Fallback for a request that it cannot follow, whatever the model."""
        if request.rules.others and not cls.gives_logits:
            raise Fallback(f"it is asked for {request.rules.others[0]}")

    @abstractmethod
    def __call__(self, request: Request) -> Steps:  # type: ignore[override]
        """Follow the rules, apart from forced tokens. Raises Fallback before the first step."""

    @abstractmethod
    def logits(
        self, request: Request, texts: Sequence[Sequence[int]]
    ) -> Generator[Any, None, None]:
        """For each row, an array of the logits that it has before each token of its text."""

    def languages(self, features: Any, memo: dict[str, Any]) -> list[int]:
        """The token of each recording's likeliest language."""
        raise Fallback("the engine cannot detect a language")


def written(engine: Engine, request: Request, pad: int | None) -> Steps:
    """The steps until every row has ended. A row that has ended gets `pad`."""
    rules, is_open = request.rules, [True] * len(request.prompts)
    steps = _with_first(engine, request)
    try:
        for count, tokens in enumerate(steps, start=1):
            if count == rules.most and rules.forced_last is not None:
                tokens = [rules.forced_last] * len(tokens)
            tokens = [
                t if go or pad is None else pad for t, go in zip(tokens, is_open, strict=True)
            ]
            is_open = [go and t not in rules.ends for t, go in zip(tokens, is_open, strict=True)]
            yield tokens
            if count == rules.most or not any(is_open):
                return
    finally:
        steps.close()


def _with_first(engine: Engine, request: Request) -> Steps:
    """A forced first token is one more token of the prompt."""
    rules = request.rules
    if (first := rules.forced_first) is None:
        yield from engine(request)
        return
    yield [first] * len(request.prompts)
    rest = replace(rules, most=rules.most - 1, fewest=max(rules.fewest - 1, 0), banned_first=())
    yield from engine(replace(request, prompts=[[*p, first] for p in request.prompts], rules=rest))


def unpadded(tokens: Any, mask: Any, side: str) -> list[list[int]]:
    """The rows of an array or a tensor. Raises Fallback unless all padding is on this side."""
    rows: list[list[int]] = tokens.tolist()
    if mask is None:
        return rows
    kept = []
    for row, flags in zip(rows, mask.tolist(), strict=False):
        count = flags.count(1)
        padding = [0] * (len(row) - count)
        if not count or flags != (
            padding + [1] * count if side == "left" else [1] * count + padding
        ):
            raise Fallback(f"its attention mask hides more than padding on the {side}")
        kept.append(row[-count:] if side == "left" else row[:count])
    if len(mask) != len(rows):
        raise Fallback("its attention mask has another shape than its tokens")
    return kept
