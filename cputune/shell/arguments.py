"""Workloads and axis values as they are typed in a shell."""

import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import cputune as ct
from cputune.errors import BaselineError, InputError
from cputune.workloads.base import Workload

_LAYERS = {"gemm": "MxNxK", "fc": "BATCHxINPUTSxOUTPUTS", "rnn": "BATCHxHIDDENxSTEPS"}
_FORMS = "gemm:4x1024x1024, fc:4x1024x1024, model.onnx, file.py:function, or -- and a command"


def _whole(text: str) -> int | str:
    """Text that is not a number stays text, for the library to refuse by name."""
    return int(text) if re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text) else text


def assignments(option: str, given: Sequence[str]) -> list[tuple[str, str]]:
    for text in given:
        if "=" not in text:
            raise InputError(f'{option} "{text}" has no value; write NAME=VALUE.')
    return [(name, value) for name, _, value in (text.partition("=") for text in given)]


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


def _function(path: Path, name: str, setup: str | None) -> Workload:
    if not path.is_file():
        raise InputError(f"{path} does not exist; give the path of a Python file.")
    try:
        module = _import(path)
    except Exception as error:
        raise BaselineError(f"importing {path} fails: {type(error).__name__}: {error}") from None
    for wanted in filter(None, (name, setup)):
        if not hasattr(module, wanted):
            raise InputError(f"{path} defines no {wanted}; name one of its functions.")
    return ct.function(getattr(module, name), setup=getattr(module, setup) if setup else None)


def workload(words: Sequence[str], is_command: bool, **extras: Any) -> Workload:
    """The workload that `words` name. `extras` are the options that only some kinds take."""

    def only(*names: str) -> dict[str, Any]:
        given = {name: value for name, value in extras.items() if value}
        if stray := given.keys() - set(names):
            raise InputError(f"--{min(stray)} does not apply to {words[0]}; leave it out.")
        return given

    if is_command:
        return ct.command(words, **only("metric"))
    if len(words) > 1:
        raise InputError(f'"{words[1]}" is a second workload; put -- before a command.')
    (target,) = words
    head, _, tail = target.rpartition(":")
    if head in _LAYERS:
        sizes = [_whole(size) for size in tail.lower().split("x")]
        if len(sizes) != 3:
            raise InputError(f'"{target}" needs three sizes; write {head}:{_LAYERS[head]}.')
        options = only("cold") if head == "gemm" else only("cold", "activation")
        layer: Workload = getattr(ct, head)(*sizes, **options)
        return layer
    if target.endswith(".onnx"):
        pairs = assignments("--dim", only("dim").get("dim", []))
        return ct.onnx_model(target, dims={name: _whole(v) for name, v in pairs})  # type: ignore[misc]
    if head.endswith(".py") and tail:
        return _function(Path(head), tail, only("setup").get("setup"))
    raise InputError(f'"{target}" is not a workload; write {_FORMS}.')
