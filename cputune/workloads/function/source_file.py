"""A function named by its file, as in `job.py:predict`."""

import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from cputune.disk import read_bytes
from cputune.errors import BaselineError, InputError
from cputune.settings.launch import Options
from cputune.workloads.base import Workload
from cputune.workloads.function.workload import Function, function
from cputune.workloads.job import Job

MAX_SOURCE_BYTES = 64 * 2**20


def import_as(name: str, path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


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

    module = import_as("_tuned", path)
    cloudpickle.register_pickle_by_value(module)
    return module


class SourceFunction(Workload):
    """The file is imported only in workers, so two versions of one project cannot mix."""

    kind = "function"
    runs_users_code = True

    def __init__(self, file: str, name: str, setup: str | None) -> None:
        source = read_bytes(file, MAX_SOURCE_BYTES)
        self._path, self._names = Path(os.path.abspath(os.path.expanduser(file))), (name, setup)
        self._file = self._path.name if os.path.isabs(file) else file
        for wanted in filter(None, self._names):
            if wanted.encode() not in source and b"import *" not in source:
                raise self._lacks(wanted)
        self.name = f"{self._file}:{name}"
        self.program, self.code = f"the function {name}", f"ct.function({name})"

    def _lacks(self, name: str) -> InputError:
        return InputError(f"{self._file} defines no {name}; name one of its functions.")

    def _function(self, module: ModuleType) -> Function:
        for wanted in filter(None, self._names):
            if not hasattr(module, wanted):
                raise self._lacks(wanted)
        name, setup = self._names
        return Function(getattr(module, name), (), getattr(module, setup) if setup else None)

    def imported(self) -> Function:
        """As a workload of this process, which can then be asked about its keywords."""
        try:
            module = _import(self._path)
        except Exception as error:  # the user's file may raise anything
            raise BaselineError(f"importing {self._path.name} fails.") from error
        found = self._function(module)
        return function(found.fn, setup=found.setup)

    def prepare(self, options: Options) -> Job:
        return self._function(_import(self._path)).prepare(options)
