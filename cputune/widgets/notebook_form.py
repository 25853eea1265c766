"""The choice of a function, a PyTorch module or a workload that the notebook has defined."""

import ast
import inspect
from collections.abc import Callable, Collection, Iterator
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import ipywidgets as w
from IPython.core.getipython import get_ipython

from cputune.errors import CputuneError, InputError
from cputune.widgets import calls, parts
from cputune.widgets.source import Source
from cputune.workloads.base import Workload
from cputune.workloads.data.values import is_a
from cputune.workloads.function.workload import Function, function
from cputune.workloads.models.torch_module import torch_module

METHODS = ("encode", "predict", "predict_proba", "transform")
"""How models other than bare modules are usually called."""
_NOTHING = "Define a function or load a model in any cell and run that cell; it will appear here."


def shell() -> Any:
    """IPython's, or None outside it."""
    current: Any = get_ipython
    return current()


def _is_module(value: object) -> bool:
    return is_a(value, "torch.nn", "Module")


def _is_function(value: object) -> bool:
    wrapped = callable(value) and inspect.getattr_static(value, "__wrapped__", None)
    return bool(wrapped) or type(value) is FunctionType


def _offered(name: str, value: object) -> Iterator[str]:
    plain = issubclass(type(value), MethodType | partial | Workload)
    if plain or _is_function(value) or _is_module(value):
        yield name
    for method in METHODS:
        found = inspect.getattr_static(type(value), method, None)
        if found and not issubclass(type(value), str):
            yield f"{name}.{method}"


def _names() -> list[str]:
    """The notebook's own functions, then its models and workloads, then imported functions."""
    if not (current := shell()):
        return []
    own = {
        name: value
        for name, value in list(current.user_ns.items())
        if not name.startswith("_") and name not in current.user_ns_hidden
    }

    def place(name: str) -> int:
        if not _is_function(own[name]):
            return 1
        return 0 if getattr(own[name], "__module__", None) == "__main__" else 2

    return [each for name in sorted(own, key=place) for each in _offered(name, own[name])]


def _evaluated(field: str, code: str, **extra: object) -> Any:
    """An expression in the notebook's namespace, as a cell would run it."""
    try:
        return eval(
            compile(ast.parse(code.strip(), mode="eval"), field, "eval"), shell().user_ns, extra
        )
    except (Exception, SystemExit) as error:
        raise InputError(f"Python cannot work out {field}:") from error


def _required(fn: Callable[..., object]) -> str:
    """A hint for the empty field, worded so that it cannot be taken for its contents."""
    try:
        parameters = inspect.signature(fn).parameters.values()
    except ValueError:  # some built-in functions have no signature
        return ""
    names = [
        each.name
        for each in parameters
        if each.default is each.empty and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    return f"type a value for {', '.join(names)}" if names else "optional"


class NotebookForm(Source):
    label = "From this notebook"
    usually_takes_params = True

    def __init__(self, changed: Callable[[], None]) -> None:
        self.name = parts.labelled(w.Dropdown(), "function or model", shown=False)
        self.arguments = parts.entry("arguments (Python)", "such as x, scale=2", 330)
        self.samples = parts.entry("or samples (Python)", "[(x1,), (x2,)]", 260)
        self.setup = parts.entry("setup (Python)", "optional", 200)
        expressions = [self.arguments, self.samples, self.setup]
        for field in expressions:
            field.continuous_update = False  # half an expression must not be run
        super().__init__([self.name, *expressions], changed)

    def look_around(self) -> None:
        if isinstance(self._made, InputError) and isinstance(self._made.__cause__, NameError):
            self._edited()  # it may have been defined since
        chosen, names = self.name.value, _names()
        if tuple(names) != self.name.options:
            if self.name.index == 0 and not any(field.value for field in self.inputs[1:]):
                chosen = None  # it was only the first on the list, and a better one may have come
            with self.name.hold_trait_notifications():
                self.name.options = names
            self.name.value = chosen if chosen in names else next(iter(names), None)

    def make(self) -> Workload:
        if not (name := self.name.value):
            raise parts.Incomplete(_NOTHING)
        chosen = _evaluated(name, name)
        is_workload, is_module = isinstance(chosen, Workload), _is_module(chosen)
        parts.reveal(self.arguments, not is_workload)
        parts.reveal(self.samples, not is_workload)
        parts.reveal(self.setup, not (is_workload or is_module))
        if isinstance(chosen, Workload):
            self.code = name
            self.advice = f"The workload {chosen.name}."
            return chosen
        try:
            return self._called(name, chosen, is_module)
        except CputuneError:
            raise
        except Exception as error:  # the user's objects may raise anything
            raise InputError(f"{name} cannot be timed with these values:") from error

    def check_call(self, workload: Workload, params: Collection[str]) -> None:
        if isinstance(workload, Function):
            calls.check_complete(workload, params)

    def _called(self, name: str, chosen: Any, is_module: bool) -> Workload:
        typed, samples = self.arguments.value.strip(), self.samples.value.strip()
        setup = "" if is_module else self.setup.value.strip()
        args, keywords = _evaluated(
            "the arguments", f"__call__({typed}\n)", __call__=lambda *a, **k: (a, k)
        )
        self.arguments.placeholder = _required(chosen.forward if is_module else chosen)
        first = [f"{setup}()"] if setup else []
        shown = ", ".join(filter(None, [*first, typed, "*sample" if samples else ""]))
        self.advice = f"One call is {name}({shown})."
        workload: Any
        if is_module:
            if not (typed or samples):
                raise parts.Incomplete(f"Type what {name} is called with, under arguments.")
            if args and samples:
                raise InputError(
                    "samples take the place of a module's inputs; give one or the other."
                )
            workload = torch_module(chosen, *args, **keywords)
            self.code = calls.module_code(name, typed, samples)
        else:
            calls.check_given(name, chosen, [*first, *args], keywords)
            unbound = isinstance(chosen, MethodType) and not setup
            self.code = calls.function_code(name, typed, setup, samples, unbound=unbound)
            if unbound:
                # Backends and precisions reach a model only if it is an argument.
                chosen, args = chosen.__func__, (chosen.__self__, *args)
            fn = partial(chosen, **keywords) if keywords else chosen
            workload = function(fn, *args, setup=_evaluated("setup", setup) if setup else None)
        made: Workload = workload.over(_evaluated("the samples", samples)) if samples else workload
        return made
