"""A job that calls the user's code, and notices when the calls would not repeat the same work."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cputune.records.remarks import Remark
from cputune.workloads.calls.arguments import fresh, identical
from cputune.workloads.calls.repeats import Repeats
from cputune.workloads.calls.results import is_pending, refuse_lazy, resolved, wait
from cputune.workloads.job import Job

CHANGES_ARGUMENTS, UNWATCHED = Remark("changes-arguments"), Remark("arguments-not-watched")
WORKED_ONCE = "The first call worked. If it used up a stream, open that inside the function."


def _call_and_wait(call: Callable[[], object]) -> object:
    wait(output := call())
    return output


class WatchedJob(Job):
    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> None:
        super().__init__(partial(fn, *args, **keywords))
        self._fn, self._given = fn, (args, keywords)
        self._pristine: Any = None
        self._repeats: Repeats | None = None
        self.changes_arguments = False
        self.notes = [UNWATCHED]

    def rehearse(self) -> None:
        with suppress(Exception):  # the user's own containers may raise anything
            self._pristine = fresh(self._given)
        self._repeats = Repeats(self.call)

    def settle(self, output: object) -> object:
        watch = self._repeats is not None and self._repeats.saw_first(output)
        if pending := is_pending(output):
            wait(output)
        refuse_lazy(output)
        if pending:
            refuse_lazy(output := resolved(output))
        with suppress(Exception):
            if self._pristine is not None:
                self.changes_arguments = not identical(self._pristine, self._given)
                self.notes = [CHANGES_ARGUMENTS] if self.changes_arguments else []
        if self.changes_arguments:
            self.before = self._refill
            self.call = lambda: self._fn(*self._given[0], **self._given[1])
        else:
            self._pristine = None
        if pending:
            self.call = partial(_call_and_wait, self.call)
        if watch and not self.before:
            self._bare, self.call, self.before = self.call, self._second, lambda: None
        else:
            self._repeats = None
        return self._with_arguments(output)

    def again(self) -> object:
        return self._with_arguments(resolved(self.call()))

    def _with_arguments(self, output: object) -> object:
        """Arguments that the call changes are part of its output."""
        if not self.changes_arguments:
            return output
        return {"result": output, "arguments": self._given[0], "keywords": self._given[1]}

    def _refill(self) -> None:
        self._given = fresh(self._pristine)

    def _second(self) -> object:
        """Time the second call, which is made anyway, and then get out of the way."""
        started = time.perf_counter()
        try:
            output = self._bare()
        except Exception as error:
            error.add_note(WORKED_ONCE)
            raise
        self.call = self._bare
        if self._repeats and self._repeats.is_suspect(time.perf_counter() - started):
            self.before = self._check_repeats
        else:
            self.before = self._repeats = None
        return output

    def _check_repeats(self) -> None:
        repeats, self._repeats, self.before = self._repeats, None, None
        if repeats and (doubt := repeats.check(self._bare)):
            self.notes.append(doubt)
