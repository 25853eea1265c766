"""ct.function: any Python function, with its data."""

import resource
import sys
from collections.abc import Callable
from typing import Any

from cputune.errors import InputError
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT
from cputune.workloads.base import Workload
from cputune.workloads.job import Inspection, Job
from cputune.workloads.keywords import keyword_of
from cputune.workloads.watched import WatchedJob


def _ended_children_s() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


class _FunctionJob(WatchedJob):
    def rehearse(self) -> None:
        self._children_s = _ended_children_s()
        super().rehearse()

    def settle(self, output: object) -> object:
        self._children_s = _ended_children_s() - self._children_s
        return super().settle(output)

    def inspect(self) -> Inspection:
        return Inspection(notes=self.notes, unseen_processes=self._children_s > 0)


def _name(fn: object) -> str:
    return str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))


class Function(Workload):
    kind = "function"

    def __init__(
        self, fn: Callable[..., object], args: tuple[Any, ...], setup: Callable[..., object] | None
    ) -> None:
        self.fn, self.args, self.setup = fn, args, setup
        self.name = _name(fn)
        self.program = f"the function {self.name}"
        parts = [self.name, "*args"] if args else [self.name]
        if setup:
            parts.append(f"setup={_name(setup)}")
        self.code = f"ct.function({', '.join(parts)})".replace("<lambda>", "fn")

    def prepare(self, options: Options) -> Job:
        for fn in (self.setup, self.fn):
            # multiprocessing sends a cell's functions by name, and looks them up in __main__.
            namespace = getattr(getattr(fn, "func", fn), "__globals__", {})
            if namespace.get("__name__") == "__main__":
                vars(sys.modules["__main__"]).update(namespace)
        params = self.params_in(options)
        for_fn = {name: value for name, value in params.items() if "fn" in self._takers(name)}
        for_setup = {name: value for name, value in params.items() if "setup" in self._takers(name)}
        args = (self.setup(**for_setup), *self.args) if self.setup else self.args
        return _FunctionJob(self.fn, args, for_fn)

    def _takers(self, name: str) -> dict[str, object]:
        """Which of "fn" and "setup" get a parameter, each with its default."""
        found = {"fn": keyword_of(self.fn, len(self.args) + bool(self.setup), name)}
        if self.setup:
            found["setup"] = keyword_of(self.setup, 0, name)
        named = {taker: each.default for taker, each in found.items() if each and each.is_named}
        through_kwargs = [taker for taker, each in found.items() if each]
        return named or dict.fromkeys(through_kwargs[:1], NO_DEFAULT)

    def param_default(self, name: str) -> object:
        if not (takers := self._takers(name)):
            nor = f", and neither does {_name(self.setup)}" if self.setup else ""
            raise InputError(
                f"{self.name} takes no keyword {name} beside the arguments given{nor}; "
                "add it to the function, or correct the name in params=."
            )
        return next((each for each in takers.values() if each is not NO_DEFAULT), NO_DEFAULT)

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of

        return digest_of((self.fn, self.args, self.setup))


def function(
    fn: Callable[..., object], *args: Any, setup: Callable[..., object] | None = None
) -> Function:
    """One call is `fn(*args)`; with `setup` it is `fn(setup(), *args)`.

    `setup` runs once in each worker, untimed. Use it for what cannot be pickled.
    """
    from cputune.workloads.pickling import dump

    for name, given in (("fn", fn), ("setup", setup or fn)):
        if not callable(given):
            raise InputError(
                f"{name} is a {type(given).__name__}, which cannot be called; "
                "pass the function itself, without parentheses."
            )
    workload = Function(fn, args, setup)
    dump(workload)
    return workload
