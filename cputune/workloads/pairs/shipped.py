"""The two sides of `check`: a workload with no tuning, and under an env file or snippet."""

import ast
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.libraries import loaded_libraries
from cputune.settings.allocators import preloaded
from cputune.settings.axes import AFFINITY, INSTANCES
from cputune.settings.axis import Configuration
from cputune.settings.launch import Options
from cputune.settings.params import NO_DEFAULT
from cputune.workloads.base import Workload
from cputune.workloads.function.source_file import import_as
from cputune.workloads.interfaces import Graded
from cputune.workloads.job import INSTANCE_VARIABLE, Job
from cputune.workloads.pairs.pair import VERSION, Pair, Side, WorkerHost


class _SharedSettings(ast.NodeTransformer):
    """Turns the comprehension that many processes have into a literal list of what they share."""

    def visit_ListComp(self, node: ast.ListComp) -> ast.List:
        return ast.List([self.visit(node.elt)])

    def visit_Subscript(self, node: ast.Subscript) -> ast.Constant:
        return ast.Constant(None)


@dataclass(frozen=True, slots=True)
class Snippet:
    """What a snippet says of itself, read without running it."""

    path: str
    processes: int = 1
    at_launch: dict[str, str] = field(default_factory=dict)
    tuned: tuple[str, ...] = ()
    """The names of its variables."""
    params: dict[str, Any] = field(default_factory=dict)
    measured: dict[str, Any] = field(default_factory=dict)
    """The sweep's objective, items, quality, and the baseline's parameters."""

    @classmethod
    def read(cls, path: Path, source: bytes) -> "Snippet":
        try:
            statements = ast.parse(source).body
            found = {
                target.id: ast.literal_eval(_SharedSettings().visit(statement.value))
                for statement in statements
                if isinstance(statement, ast.Assign)
                for target in statement.targets
                if isinstance(target, ast.Name)
                and target.id in ("SETTINGS", "AT_LAUNCH", "PARAMS", "MEASURED")
            }
            settings = found["SETTINGS"]
            variables = settings[0]["variables"]
            early = {n: str(variables[n]) for n in found.get("AT_LAUNCH", ()) if n in variables}
            params, measured = dict(found.get("PARAMS", {})), dict(found.get("MEASURED", {}))
        except (SyntaxError, ValueError, LookupError, TypeError, RecursionError):
            raise InputError(
                f"{path.name} is not a snippet from to_python, or its SETTINGS or PARAMS are no "
                "longer plain data; export it again."
            ) from None
        processes = measured.get("processes", len(settings))
        return cls(str(path.absolute()), processes, early, tuple(variables), params, measured)

    def load(self, instance: int) -> ModuleType:
        """Import and apply it, as the program that ships it does."""
        module = import_as(Path(self.path).stem, Path(self.path))
        module.apply(instance=instance)
        return module


def _check_preloads() -> None:
    """Fail if a library in LD_PRELOAD did not load. The dynamic loader itself only warns."""
    loaded = {_stem(path) for path in loaded_libraries()}
    if not loaded.issuperset(map(_stem, preloaded(os.environ.get("LD_PRELOAD", "")))):
        raise UnsupportedError("LD_PRELOAD names a library that did not load; install it")


def _stem(path: str) -> str:
    return os.path.basename(os.path.realpath(path)).partition(".so")[0]


class Shipped(Pair, Graded):
    kind = "check"
    axes = (VERSION, INSTANCES, AFFINITY)

    def __init__(
        self,
        workload: Workload,
        file: str,
        variables: Mapping[str, str],
        tuning: Collection[str],
        snippet: Snippet | None,
    ) -> None:
        """Both sides get `variables`, but only the tuned side gets those named in `tuning`.

        They may hold secrets, so they reach the workers and no result.
        """
        own = {name: value for name, value in variables.items() if name not in tuning}
        untuned = Side.of(workload, WorkerHost(variables=own))
        tuned = Side(untuned.pickled, untuned.digest, WorkerHost(variables=dict(variables)))
        super().__init__(untuned, tuned, workload, f"{workload.name} with {file}")
        self._snippet = snippet
        self.params_change_output = bool(snippet and snippet.measured.get("output_changes"))
        self._defaults = {}
        for name in self._shipped_params:
            try:
                self._defaults[name] = workload.param_default(name)
            except InputError:
                raise InputError(
                    f"{workload.name} takes no parameter {name}, and {file} has it in PARAMS; "
                    "tune again."
                ) from None

    @property
    def _shipped_params(self) -> dict[str, Any]:
        return self._snippet.params if self._snippet else {}

    def param_default(self, name: str) -> object:
        """The value that the sweep's baseline had, if the snippet gives it; else the default."""
        measured = self._snippet.measured.get("baseline", {}) if self._snippet else {}
        default = measured.get(name, self._defaults[name])
        return self._shipped_params[name] if default is NO_DEFAULT else default

    def __getstate__(self) -> dict[str, Any]:
        """A worker needs neither the defaults, nor the variables that it was started with."""
        bare = Side(self._new.pickled, self._new.digest)
        return {**vars(self), "_defaults": {}, "_old": bare, "_new": bare}

    def is_lossy(self, configuration: Configuration) -> bool:
        return self.is_new(configuration)

    def with_quality(self) -> Workload:
        return self

    def prepare(self, options: Options) -> Job:
        module = None
        if self.is_new(options):
            _check_preloads()
        if self._snippet and self.is_new(options):
            module = self._snippet.load(int(os.environ[INSTANCE_VARIABLE]))
        workload = self.side(options).load()
        workload.params = self.params
        if isinstance(workload, Graded):
            workload.measure = self.measure
        return workload.prepare_shipped(module) if module else workload.prepare(options)
