"""Workloads and axis values as they are typed in a shell."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cputune as ct
from cputune.disk import reaching
from cputune.errors import BaselineError, InputError
from cputune.settings.axis import Value
from cputune.workloads import kinds
from cputune.workloads.base import Workload

_WRITTEN_OTHERWISE = ("function", "command", "onnx_model", "torch_module")


def _whole(text: str) -> int | str:
    """Text that is not a number stays text, for the library to refuse by name."""
    return int(text) if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text) else text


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


def _import(path: Path) -> ModuleType:
    """Under its own name, workers import it as this process did; otherwise it goes by value."""
    root, parts = path.absolute().parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = dict.fromkeys(map(str, (root, Path.cwd())))
    if len(parts) > 1:  # as a script it would find its neighbours too
        sys.path.append(str(path.absolute().parent))
    if path.stem.isidentifier() and parts[0] not in sys.modules:
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    import cloudpickle

    spec = importlib.util.spec_from_file_location("_tuned", path)
    assert spec
    assert spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cloudpickle.register_pickle_by_value(module)
    return module


def _function(file: str, name: str, setup: str | None) -> Workload:
    with reaching(file, "read") as path:
        if not path.is_file():
            raise InputError(f"{path} does not exist; give the path of a Python file.")
    try:
        module = _import(path)
    except Exception as error:
        raise BaselineError(f"importing {path} fails.") from error
    for wanted in filter(None, (name, setup)):
        if not hasattr(module, wanted):
            raise InputError(f"{path} defines no {wanted}; name one of its functions.")
    return ct.function(getattr(module, name), setup=getattr(module, setup) if setup else None)


def _of_kind(kind: str, text: str, extras: dict[str, Any]) -> Workload:
    make = kinds.workload_class(kind).from_text
    parameters = inspect.signature(make).parameters.values()
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        _only(kind, extras, *(each.name for each in parameters))
    return make(text, **extras)


def _only(subject: str, extras: dict[str, Any], *names: str) -> dict[str, Any]:
    if stray := extras.keys() - set(names):
        raise InputError(f"--{min(stray)} does not apply to {subject}; leave it out.")
    return extras


def workload(words: Sequence[str], is_command: bool, **extras: Any) -> Workload:
    """The workload that `words` name. `extras` are the options that only some kinds take."""
    extras = {name: value for name, value in extras.items() if value}
    if is_command:
        return ct.command(words, **_only(words[0], extras, "metric"))
    if len(words) > 1:
        raise InputError(f'"{words[1]}" is a second workload; put -- before a command.')
    (target,) = words
    kind, _, text = target.partition(":")
    named = [each for each in kinds.kinds() if each not in _WRITTEN_OTHERWISE]
    if kind in named:
        return _of_kind(kind, text, extras)
    if target.endswith(".onnx"):
        _only(target, extras, "dim", "inputs")
        dims: Any = {name: _whole(v) for name, v in assignments("--dim", extras.get("dim", []))}
        return ct.onnx_model(target, inputs=extras.get("inputs"), dims=dims)
    file, _, name = target.rpartition(":")
    if file.endswith(".py") and name:
        return _function(file, name, _only(target, extras, "setup").get("setup"))
    raise InputError(
        f'"{target}" is not a workload; write model.onnx, file.py:function, -- and a command, or '
        f"one of {', '.join(named)}, as in gemm:4x1024x1024."
    )
