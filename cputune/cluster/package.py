"""A workload with its files and the user's modules, for a host that shares no file system."""

import dis
import io
import pickle
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from cputune.disk import reaching
from cputune.errors import InputError
from cputune.workloads.base import Workload
from cputune.workloads.interfaces import ReadsFiles

Contents = dict[str, bytes]
"""Files by relative name."""


def _holds(folder: str, contents: Contents) -> bool:
    with suppress(OSError):
        return all(Path(folder, name).read_bytes() == data for name, data in contents.items())
    return False


def _write(folder: Path, contents: Contents) -> None:
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@dataclass(frozen=True, slots=True)
class PackagedWorkload:
    pickled: bytes
    """The workload. It can be loaded only once `modules` can be imported."""
    modules: dict[str, Contents]
    """By the folder that the notebook imports them from."""
    files: Contents

    def unpack(self, folder: Path) -> Workload:
        """Puts the modules first on sys.path, so call it in a process of the sweep's own."""
        for origin, sources in self.modules.items():
            # The host's own copy of the same code has the data files that lie beside it.
            root = next((at for at in (origin, *sys.path) if _holds(at, sources)), None)
            if root is not None:  # "" is the working directory
                sys.path.insert(0, root)
            else:
                _write(folder / "modules", sources)
        _write(folder / "files", self.files)
        sys.path.insert(0, str(folder / "modules"))
        workload: Workload = pickle.loads(self.pickled)
        return workload.moved_to(folder / "files") if isinstance(workload, ReadsFiles) else workload


def _imports(code: CodeType) -> Iterator[str]:
    """The modules that `code` imports, including in functions that have not run yet."""
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "IMPORT_NAME")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _imports(constant)


class _NotingPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that loading and running the pickle will import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.needed: set[str] = set()

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.needed.add(value.__name__)
        elif isinstance(value, CodeType):
            self.needed.update(_imports(value))
        elif isinstance(home := getattr(value, "__module__", None), str):
            self.needed.add(home)
        return super().reducer_override(value)


def _sources(name: str) -> Mapping[str, Path]:
    """The files of a top-level module or package, if it is the user's own and pure Python."""
    try:
        spec = None if name in ("", "__main__", "cputune") else find_spec(name)
    except ValueError:  # made in memory
        spec = None
    if spec is None:
        return {}
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]

    def is_own(path: str) -> bool:
        return not any(Path(path).resolve().is_relative_to(Path(p).resolve()) for p in installed)

    if spec.submodule_search_locations is None:
        origin = spec.origin or ""
        return {f"{name}.py": Path(origin)} if origin.endswith(".py") and is_own(origin) else {}
    folders = [Path(folder) for folder in spec.submodule_search_locations if is_own(folder)]
    # A copy of its Python half would hide the host's own build.
    if any(any(folder.rglob("*.so")) for folder in folders):
        return {}
    return {
        str(name / file.relative_to(folder)): file
        for folder in folders
        for file in folder.rglob("*.py")
        if file.is_file()
    }


def _read(path: Path) -> bytes:
    with reaching(path, "read") as source:
        return source.read_bytes()


def _own_modules(needed: set[str]) -> dict[str, Contents]:
    """The user's modules among `needed`, and those that they import in turn."""
    modules: dict[str, Contents] = {}
    waiting, seen = list(needed), set()
    while waiting:
        if (top := waiting.pop().partition(".")[0]) not in seen:
            seen.add(top)
            for name, path in _sources(top).items():
                origin = str(path.absolute().parents[len(Path(name).parts) - 1])
                source = modules.setdefault(origin, {})[name] = _read(path)
                with suppress(SyntaxError, ValueError):  # it fails there as here, if imported
                    waiting += _imports(compile(source, name, "exec"))
    return modules


def package(workload: Workload) -> PackagedWorkload:
    files = workload.files() if isinstance(workload, ReadsFiles) else {}
    for name in files:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{name} lies outside the model's folder; save it beside the model.")
    pickler = _NotingPickler(pickled := io.BytesIO())
    pickler.dump(workload)
    contents = {name: _read(path) for name, path in files.items()}
    return PackagedWorkload(pickled.getvalue(), _own_modules(pickler.needed), contents)
