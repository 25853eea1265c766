"""How much of a function's time is spent in its estimators."""

import functools
import inspect
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from cputune.runtime.holders import found_in
from cputune.runtime.tabular.estimators import METHODS, is_convertible

MOST = 0.9


class _Timed:
    """Stands on a class for one of its methods, and times the calls of some objects."""

    def __init__(self, method: Any, models: Sequence[Any], seconds: list[float]) -> None:
        self._method, self._models, self._seconds = method, set(map(id, models)), seconds

    def __get__(self, model: Any, kind: Any = None) -> Any:
        bound = self._method.__get__(model, kind)
        if id(model) not in self._models:
            return bound

        @functools.wraps(bound)
        def timed(*args: Any, **keywords: Any) -> Any:
            before, started = self._seconds[0], time.perf_counter()
            answer = bound(*args, **keywords)
            # Starting from `before` leaves out the calls that this one made itself.
            self._seconds[0] = before + time.perf_counter() - started
            return answer

        return timed


def with_share(call: Callable[[], object], fn: Any, holder: Any) -> tuple[object, bool]:
    """The output of a call of `fn`, and whether the estimators took nearly all of its time."""
    if inspect.ismethod(fn) and fn.__name__ in METHODS and is_convertible(fn.__self__):
        return call(), True
    models, seconds = found_in(holder, is_convertible), [0.0]
    with ExitStack() as undo:
        for kind in {type(model) for model in models}:
            for name in METHODS:
                if method := inspect.getattr_static(kind, name, None):
                    if name in vars(kind):
                        undo.callback(setattr, kind, name, method)
                    else:
                        undo.callback(delattr, kind, name)
                    setattr(kind, name, _Timed(method, models, seconds))
        started = time.perf_counter()
        return call(), seconds[0] >= MOST * (time.perf_counter() - started)
