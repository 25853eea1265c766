"""A module's `forward` on another backend."""

import contextlib
import inspect
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..backends import backend_named
from ..cache import CacheError
from ..converting import guarded_model
from ..fallback import Fallback
from ..guarded import Usage, small_sizes
from ..host import core_count
from . import private
from .calls import Builder, namer, outline_of, own_forward, take_apart, to_arrays, unsized
from .source import ModuleSource
from .watch import own_weights


@contextlib.contextmanager
def evaluating(module: Any) -> Iterator[None]:
    """Put a module in eval mode for a while, without running a `train` method of its own."""
    training = [layer for layer in module.modules() if layer.training]
    try:
        for layer in training:
            layer.training = False
        yield
    finally:
        for layer in training:
            layer.training = True


def _with_threads(options: Mapping[str, Any]) -> Mapping[str, Any]:
    """A backend follows PyTorch's count, unless that is the default and it has a better one."""
    threads = torch.get_num_threads()
    if backend_named(options["backend"]).places_threads and threads == core_count() > 1:
        return options
    return {"threads": threads, **options}


class _Route:
    """One way of calling the module, with its converted model and the state behind that."""

    def __init__(
        self, source: ModuleSource, options: Mapping[str, Any], shipped: Sequence[Path]
    ) -> None:
        self.model = guarded_model(source, _with_threads(options), shipped)
        self.state, self.frameworks = source.state, source.frameworks
        self.accept_state()
        self.builders: dict[Any, Builder] = {}

    def accept_state(self) -> None:
        """Take what the module's own calls have changed, such as a cache, as unchanged."""
        if not self.state.is_current():
            self.state = self.state.renewed()
        self.digest = self.state.digest


class TunedForward(Usage):
    """Stands in for `module.forward`, and hands it each call that the conversion does not cover."""

    def __init__(
        self,
        module: Any,
        name: str,
        outlines: list[Any],
        options: Mapping[str, Any],
        shipped: Sequence[Path],
    ) -> None:
        super().__init__(f"{type(module).__name__} runs in PyTorch, not {options['backend']}")
        self._made_from = module, name, outlines, dict(options), list(shipped)
        self._lock = threading.RLock()
        self._routes: dict[str, _Route] | None = None
        # Some layers, such as LSTM, ask to write to their weights. That ends the mark by which
        # writes are noticed, which two threads must not do at once.
        self._may_unmark = True

    def __reduce__(self) -> Any:
        return TunedForward, self._made_from

    @property
    def __wrapped__(self) -> Any:
        return own_forward(self._made_from[0])

    @property
    def models(self) -> list[Any]:
        return [route.model for route in (self._routes or {}).values()]

    def convert(self) -> None:
        """Load or make the conversions of the module. Raises Fallback or CacheError."""
        module, name, outlines, options, shipped = self._made_from
        self._named = namer(inspect.signature(self.__wrapped__))
        self._is_intercepted, routes = private.interception_test(), {}
        try:
            own_weights(module)
            with evaluating(module):
                sources = {unsized(each): ModuleSource(module, name, each) for each in outlines}
                made = {kind: _Route(source, options, shipped) for kind, source in sources.items()}
                for route in made.values():
                    route.accept_state()
            routes = made
        finally:
            self._routes = routes

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        try:
            return self._run(args, keywords)
        except Fallback as cause:
            self.fell_back(cause)
        with self._lock if self._routes and self._may_unmark else contextlib.nullcontext():
            return self.__wrapped__(*args, **keywords)

    def _route(self, args: Any, keywords: Any, tensors: list[Any]) -> _Route:
        if torch.compiler.is_compiling() or torch.jit.is_tracing():
            raise Fallback("it is traced or compiled")
        if torch.is_autocast_enabled("cpu"):
            raise Fallback("it is under autocast")
        if self._routes is None:  # It is a copy, or was unpickled.
            with self._lock, contextlib.suppress(CacheError):
                if self._routes is None:
                    self.convert()
        if not self._routes:
            raise Fallback("its conversion could not be loaded or made")
        if self._is_intercepted():
            raise Fallback("it is under a function transform, or all modules have a hook")
        outline = outline_of(self._named(args, keywords), tensors, sized=False)
        if (route := self._routes.get(repr(outline))) is None:
            raise Fallback("it is given other arguments or types than in the sweep")
        if not route.state.is_current():
            with self._lock:
                route.state = route.state.renewed()
        route.state.require_safe()
        if route.state.digest != route.digest or not route.frameworks.are_unchanged():
            raise Fallback("its weights, attributes or code have changed; call tune() again")
        if torch.is_grad_enabled():
            weights = (tensor for tensor, _, _ in route.state.tensors.values())
            if any(tensor.requires_grad for tensor in (*tensors, *weights)):
                raise Fallback("gradients are on; call it under torch.inference_mode()")
        return route

    def _run(self, args: Any, keywords: Any) -> Any:
        tensors: list[Any] = []
        route = self._route(args, keywords, tensors)
        arrays = to_arrays(tensors)
        kind = small_sizes(arrays), tuple(tensor.is_contiguous() for tensor in tensors)

        def original() -> list[Any]:
            expected: list[Any] = []
            with self._lock:
                route.builders[kind] = take_apart(self.__wrapped__(*args, **keywords), expected)
                self._may_unmark = not route.state.is_current()
                route.accept_state()
            return to_arrays(tensor.clone() for tensor in expected)

        outputs = route.model.compared(arrays, kind, original)
        self.converted_calls += 1
        return route.builders[kind](map(torch.from_numpy, outputs))
