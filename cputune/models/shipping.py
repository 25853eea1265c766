"""The folder beside a model's snippet, and what a worker notes so that it can be written later."""

import ast
import inspect
import itertools
import json
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from pprint import pformat
from typing import Any

from cputune import plugins, runtime
from cputune.errors import InputError
from cputune.models.adapter import Scratch, Seen, not_converted
from cputune.models.backends import backend_class
from cputune.runtime.backends import own_backends
from cputune.runtime.cache import cache_folder, files_in, is_intact, version_of
from cputune.runtime.conversion import INDEX, MODELS

ENTRIES_FACT, PACKAGES_FACT = "conversions in the cache", "packages"
RUNTIME = Path(runtime.__file__).parent

LOAD = '''

def load():
    """The converted model alone, on NumPy arrays. It raises where tune() would fall back."""
    return _runtime("arrays").load(FILES, options())
'''


def assignment(name: str, value: object) -> str:
    text = pformat(value, width=96 - len(name), compact=True, sort_dicts=False)
    return f"{name} = " + text.replace("\n", "\n" + " " * (len(name) + 3))


def literal_fact(parameters: Mapping[str, Any], name: str) -> Any:
    try:
        return ast.literal_eval(parameters["facts"][name])
    except (KeyError, ValueError, TypeError, SyntaxError):
        raise InputError("this row was never converted; export one that was measured.") from None


def pinned(packages: Iterable[str]) -> str:
    """Their installed versions, less local parts such as "+cpu", which an index does not have."""
    versions = {name: version_of(name).partition("+")[0] for name in packages}
    return " ".join(f"{name}=={version}" for name, version in versions.items() if version)


def read_back(
    drop_ins: Sequence[Any], options: Mapping[str, Any], packages: Iterable[str], scratch: Scratch
) -> Seen:
    """What converted models ran on. `packages` are needed besides the backend's own."""
    if not (used := [each for each in drop_ins if each.converted_calls]):
        raise not_converted([each.first_fallback or "it is never called" for each in drop_ins])
    model = used[0].models[0]
    backend = (
        list(model.opened.values())[-1] if model.opened else model.backend(model.conversion.shapes)
    )
    # Asking a library can take seconds, and the answer does not depend on the threads.
    key = model.folder.name, [options.get(name) for name in ("batch", "packed", "fused")]
    seen = Seen(facts=scratch.once(key, backend.facts))
    if threads := backend.threads():
        seen.threads[backend.label] = threads
    entries = (" ".join(model.folder.name for model in each.models) for each in drop_ins)
    seen.facts[ENTRIES_FACT] = "; ".join(entries)
    seen.facts[PACKAGES_FACT] = pinned(["numpy", *packages, *backend.packages])
    return seen


def _backend_file(name: str) -> Path | bytes | None:
    """The file of another package's backend is shipped too, unless it needs more of cputune."""
    if name in own_backends():
        return RUNTIME / "backends" / f"{name}.py"
    source = Path(inspect.getfile(backend_class(name))).read_text(encoding="utf-8")
    source = re.sub(r"(?m)^from cputune import ModelBackend$", "from . import ModelBackend", source)
    needs_more = re.search(r"(?m)^\s*(from|import) (cputune\b|\.(?! import ModelBackend))", source)
    return None if needs_more else source.encode()


def conversions(facts: Mapping[str, str]) -> dict[str, Path | bytes]:
    modules = [re.findall(r"[0-9a-f]{32}", each) for each in facts.get(ENTRIES_FACT, "").split(";")]
    numbers = {name: str(n) for n, name in enumerate(dict.fromkeys(itertools.chain(*modules)))}
    entries = [cache_folder() / name for name in numbers]
    if not (entries and all(map(is_intact, entries))):
        warnings.warn(
            "cputune: the conversion that was measured is not in this machine's cache, so the "
            "export has none. Its tune() will convert the model; sweep again to ship it converted.",
            stacklevel=2,
        )
        return {}
    index = json.dumps([[numbers[name] for name in names] for names in modules])
    files = {
        f"{MODELS}/{numbers[entry.name]}/{file.relative_to(entry).as_posix()}": file
        for entry in entries
        for file in files_in(entry)
    }
    return {INDEX: f"{index}\n".encode(), **files}


def runtime_files(own: Collection[str]) -> dict[str, Path | bytes]:
    """The runtime without backends. Of its parts for one kind of model, only `own` are taken."""
    names = (file.relative_to(RUNTIME) for file in RUNTIME.rglob("*.py"))
    return {
        f"runtime/{name.as_posix()}": RUNTIME / name
        for name in names
        if name.parts[0] in own
        or (len(name.parts) == 1 and name.name != "onnx_file.py")
        or (name.parts[0] == "backends" and name.stem not in own_backends())
    }


def measured_packages(facts: Mapping[str, str]) -> list[str]:
    return re.findall(r"[\w.-]+==[\w.!]+", facts.get(PACKAGES_FACT, ""))


def add_backend(name: str, files: dict[str, Path | bytes], required: list[str]) -> None:
    """Add its file or, if that cannot stand alone, its package."""
    if (file := _backend_file(name)) is None:
        required += pinned([plugins.distribution("model_backends", name)]).split()
    else:
        files[f"runtime/backends/{name}.py"] = file


def requirements(lines: Iterable[str]) -> dict[str, Path | bytes]:
    lines = ["# What this export needs, in the versions that were measured.", *lines]
    return {"requirements.txt": "".join(f"{line}\n" for line in lines).encode()}


def folder_files(
    facts: Mapping[str, str],
    backend: str | None,
    precision: str,
    exporters: Iterable[str],
    own: Collection[str],
) -> dict[str, Path | bytes]:
    """The runtime with the parts in `own`, and with one backend and its conversions, if any."""
    files = runtime_files(own)
    required = measured_packages(facts)
    if backend:
        kind = backend_class(backend)
        add_backend(backend, files, required)
        files |= (converted := conversions(facts))
        if not converted:  # tune() will have to convert the model.
            needed = ("numpy", *kind.packages, *exporters, *kind.converters.get(precision, ()))
            measured = {line.partition("==")[0] for line in required}
            required += [name for name in needed if name not in measured]
    return files | requirements(required)
