"""Workloads and axis values as they are typed in a shell."""

import inspect
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cputune as ct
from cputune.errors import InputError
from cputune.settings.axis import Value, whole_or_text
from cputune.settings.typed import param_values
from cputune.workloads import kinds
from cputune.workloads.base import Workload
from cputune.workloads.function.source_file import SourceFunction

_WRITTEN_OTHERWISE = ("function", "command", "onnx_model", "torch_module", "service")


def after_dashes(words: Sequence[str]) -> bool:
    """Whether they were typed after --, and so are a command."""
    return sys.argv[-len(words) - 1 :] == ["--", *words]


def assignments(option: str, given: Sequence[str]) -> list[tuple[str, str]]:
    for text in given:
        if "=" not in text:
            raise InputError(f'{option} "{text}" has no value; write NAME=VALUE.')
    return [(name, value) for name, _, value in (text.partition("=") for text in given)]


def axes(subject: Workload, typed: Sequence[tuple[str, str]]) -> dict[str, list[Value]]:
    """The values of each axis, read as this workload's own axis of that name reads them."""
    declared = {axis.name: axis for axis in subject.axes}
    values: dict[str, list[Value]] = {}
    for name, text in typed:
        if name not in declared:
            raise InputError(
                f"{subject.name} has no axis {name}; use one of {', '.join(declared)}."
            )
        values.setdefault(name, []).extend(declared[name].parsed(text))
    return values


def _of_kind(kind: str, text: str, extras: dict[str, Any]) -> Workload:
    make = kinds.workload_class(kind).from_text
    parameters = inspect.signature(make).parameters.values()
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        only(kind, extras, *(each.name for each in parameters))
    try:
        return make(text, **extras)
    except ct.CputuneError:
        raise
    except Exception as error:  # another package's code may raise anything
        raise InputError(f'{kind} cannot be made from "{text}".') from error


def only(subject: str, extras: dict[str, Any], *names: str) -> dict[str, Any]:
    if stray := extras.keys() - set(names):
        raise InputError(f"--{min(stray)} does not apply to {subject}; leave it out.")
    return extras


def workload(
    words: Sequence[str], is_command: bool, *, imported: bool = True, **extras: Any
) -> Workload:
    """The workload that `words` name. `extras` are the options that only some kinds take."""
    extras = {name: value for name, value in extras.items() if value}
    if is_command:
        return ct.command(words, **only(words[0], extras, "metric"))
    if len(words) > 1:
        raise InputError(f'"{words[1]}" is a second workload; put -- before a command.')
    (target,) = words
    kind, _, text = target.partition(":")
    named = [each for each in kinds.kinds() if each not in _WRITTEN_OTHERWISE]
    if kind in named:
        return _of_kind(kind, text, extras)
    if target.endswith(".onnx"):
        only(target, extras, "dim", "inputs")
        dims: Any = {
            name: whole_or_text(v) for name, v in assignments("--dim", extras.get("dim", []))
        }
        return ct.onnx_model(target, inputs=extras.get("inputs"), dims=dims)
    file, _, name = target.rpartition(":")
    if file.endswith(".py") and name:
        source = SourceFunction(file, name, only(target, extras, "setup").get("setup"))
        return source.imported() if imported else source
    raise InputError(
        f'"{target}" is not a workload; write model.onnx, file.py:function, -- and a command, or '
        f"one of {', '.join(named)}, as in gemm:4x1024x1024."
    )


def one_word_workload(text: str, *, imported: bool, **extras: Any) -> Workload:
    """A workload in one argument, where a command is a string in quotes."""
    file, _, name = text.rpartition(":")
    is_file = text.endswith(".onnx") or (file.endswith(".py") and name.isidentifier())
    is_kind = text.partition(":")[0] in set(kinds.kinds()) - set(_WRITTEN_OTHERWISE)
    if is_kind or (is_file and (" " not in text or Path(file or text).is_file())):
        return workload([text], False, imported=imported, **extras)
    try:
        words = shlex.split(text)
    except ValueError:
        raise InputError("a quote in the command is not closed; close it.") from None
    return workload(words or [""], True, **extras)


def params(given: Sequence[str], is_command: bool) -> dict[str, list[object]]:
    """NAME=4,8,32. Python literals are read as such, and anything else is text."""
    found: dict[str, list[object]] = {}
    for name, text in assignments("--param", given):
        found.setdefault(name, []).extend(param_values(name, text, verbatim=is_command))
    return found
