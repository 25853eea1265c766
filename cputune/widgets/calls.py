"""A call as it is typed in the form: whether the function takes it, and the same as code."""

import ast
import inspect
from collections.abc import Callable, Collection
from typing import Any

from cputune.errors import InputError
from cputune.widgets.parts import Incomplete
from cputune.workloads.calls.samples import Sample
from cputune.workloads.function.keywords import keyword_of
from cputune.workloads.function.workload import Function


def check_given(name: str, fn: Callable[..., object], args: Any, keywords: Any) -> None:
    """What is missing may still come from params or samples."""
    try:
        signature = inspect.signature(fn)
    except ValueError:  # some built-in functions have none
        return
    try:
        signature.bind_partial(*args, **keywords)
    except TypeError as error:
        raise InputError(f"{name}{signature} cannot be called so: {error}.") from None


def check_complete(workload: Function, params: Collection[str]) -> None:
    """With the params and the first sample, each argument must have a value, and only one."""
    sample, setup = workload.samples[0] if workload.samples else Sample((), {}), workload.setup
    positional = [*([setup] if setup else []), *workload.args, *sample.args]
    try:
        # Not the signature under a decorator, which may supply arguments itself.
        signature = inspect.signature(workload.fn, follow_wrapped=False)
        given = signature.bind_partial(*positional, **sample.keywords).arguments
    except (TypeError, ValueError):  # the call itself will say
        return
    named = [
        each
        for each in signature.parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]
    for name in (each.name for each in named if each.name in given and each.name in params):
        if name not in sample.keywords and not (setup and keyword_of(setup, 0, name)):
            raise InputError(f"{name} is swept under params, so remove it from the arguments.")
    supplied = {*given, *params}
    if missing := [e.name for e in named if e.default is e.empty and e.name not in supplied]:
        raise Incomplete(f"{workload.name} needs {', '.join(missing)}; fill in the arguments.")


def _code(maker: str, words: list[str], samples: str) -> str:
    over = f".over({ast.unparse(ast.parse(samples))})" if samples else ""
    return f"ct.{maker}({', '.join(words)}){over}"


def literal_code(maker: str, first: object, *more: str, **keywords: object) -> str:
    """A call with plain values, less the keywords that are None. `more` is already code."""
    given = [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
    return _code(maker, [repr(first), *given, *more], "")


def _arguments(typed: str) -> tuple[list[str], list[str]]:
    """The positional ones and the keywords, without any comment."""
    call = ast.parse(f"f({typed}\n)", mode="eval").body
    if not isinstance(call, ast.Call):
        raise InputError("the arguments have a stray bracket; remove it.")
    return list(map(ast.unparse, call.args)), list(map(ast.unparse, call.keywords))


def module_code(name: str, typed: str, samples: str) -> str:
    args, keywords = _arguments(typed)
    return _code("torch_module", [name, *args, *keywords], samples)


def function_code(name: str, typed: str, setup: str, samples: str, *, unbound: bool) -> str:
    """With `unbound`, `name` is a method whose object becomes the first argument."""
    args, keywords = _arguments(typed)
    if unbound:
        name, args = f"{name}.__func__", [f"{name}.__self__", *args]
    if keywords:
        name = f"functools.partial({', '.join([name, *keywords])})"
    last = [f"setup={ast.unparse(ast.parse(setup))}"] if setup else []
    return _code("function", [name, *args, *last], samples)
