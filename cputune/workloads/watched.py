"""A job that calls the user's code, and notices when the calls would not repeat the same work."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cputune.errors import InputError
from cputune.workloads.arguments import fresh, identical
from cputune.workloads.job import Job

CHANGES_ARGUMENTS = "the function changes its arguments, so each call got a fresh copy, untimed"
UNWATCHED = "its arguments cannot be copied, so changes to them would go unnoticed"


def _refuse_lazy(output: object) -> None:
    if inspect.iscoroutine(output):
        output.close()
        remedy = "asyncio.run(...)"
    elif inspect.isgenerator(output) or isinstance(output, map | filter):
        remedy = "list(...)"
    elif inspect.isasyncgen(output):
        remedy = "a function that reads it to its end"
    else:
        return
    raise InputError(
        f"the call returns a lazy {type(output).__name__}, so its work would not be timed; "
        f"wrap the call in {remedy}."
    )


class WatchedJob(Job):
    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> None:
        super().__init__(partial(fn, *args, **keywords))
        self._fn, self._given = fn, (args, keywords)
        self._pristine: Any = None
        self.notes = [UNWATCHED]

    def rehearse(self) -> None:
        with suppress(Exception):  # the user's own containers may raise anything
            self._pristine = fresh(self._given)

    def settle(self, output: object) -> object:
        _refuse_lazy(output)
        with suppress(Exception):
            if self._pristine is not None:
                self.notes = [] if identical(self._pristine, self._given) else [CHANGES_ARGUMENTS]
        if CHANGES_ARGUMENTS not in self.notes:
            self._pristine = None
            return output
        self.before = self._refill
        self.call = lambda: self._fn(*self._given[0], **self._given[1])
        return {"result": output, "arguments": self._given[0], "keywords": self._given[1]}

    def _refill(self) -> None:
        self._given = fresh(self._pristine)
