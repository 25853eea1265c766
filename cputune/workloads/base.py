"""What the engine needs from any workload."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.records.header import Objective
from cputune.settings.axes import LAUNCH_AXES
from cputune.settings.axis import Axis, Configuration
from cputune.settings.defaults import program_runtimes, program_space
from cputune.settings.launch import Options
from cputune.settings.params import PARAMS, Param, evaluated, values_in
from cputune.settings.runtimes import Runtime
from cputune.settings.space import Grid
from cputune.workloads.job import Job
from cputune.workloads.kinds import qualified_kind


class Workload(ABC):
    """Something to time. It is pickled to each worker, where `prepare` runs.

    A subclass needs `prepare` and nothing else. Its own axes go after the usual ones, as in
    `axes = (*Workload.axes, Axis("block", (32, 64)))`.
    """

    kind: ClassVar[str] = "workload"
    """The name that it is registered under. By default, the class's own in lower case."""
    axes: tuple[Axis, ...] = tuple(LAUNCH_AXES.values())
    library_axis: str | None = None
    """The axis that chooses the library, if any. Combining rows keeps the leader's library."""
    warms_up = True
    """False where each call is a new process, so that no call is worth dropping."""
    runs_users_code = False
    """If so, not even the text of an UnsupportedError from outside cputune is stored."""
    params_change_output = True
    """Whether they may, by design."""
    is_version = False
    """Set in the workers of ct.versus, where the other side is another workload."""
    suspends = True
    """False if its workers must keep running between their slices."""
    default_budget_s = 120.0
    default_objective: Objective = "latency"
    params: tuple[Param, ...] = ()
    """Those of its parameters that are swept. A sweep sets this on its own copy."""

    name = ""
    """A short name, such as "fc 4x1024x1024 relu"."""
    program = "the workload as it is"
    """What the baseline runs, to finish the phrase "applies to ..."."""
    code = "workload"
    """A Python expression that makes this workload again, such as "ct.gemm(4, 8, 8)"."""
    flops: float | None = None
    """Floating-point operations in one call, where known."""

    def __init_subclass__(cls) -> None:
        kind = vars(cls).get("kind", cls.__name__.lower())
        cls.kind, cls.name = qualified_kind(kind, cls.__module__), vars(cls).get("name", kind)

    @abstractmethod
    def prepare(self, options: Options) -> Job:
        """Set up in the worker, whose variables and mask are in place. The baseline gets {}."""

    @classmethod
    def from_text(cls, text: str) -> "Workload":
        """The workload that `KIND:TEXT` names in the shell."""
        if text:
            raise InputError(f"{cls.kind} takes nothing after its name; write {cls.kind} alone.")
        return cls()

    def digest(self) -> str:
        """Changes when the code or the data does, and not between processes."""
        from cputune.workloads.data.pickling import digest_of

        return digest_of(self)

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        """The pools that do the work. `loaded` names those seen in the baseline's worker."""
        return program_runtimes(loaded)

    def own_axes(self) -> list[Axis]:
        """The axes that only the workload itself can apply."""
        return [axis for axis in self.axes if axis.name not in LAUNCH_AXES and not axis.effect]

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        """What to sweep when the user names no axis, with what most often pays first."""
        own: list[Grid] = [{a.name: a.values} for a in self.axes if a.name not in LAUNCH_AXES]
        declared = {axis.name for axis in self.axes}
        usual = program_space(loaded, machine, objective)
        return own + [grid for grid in usual if grid.keys() <= declared]

    def complete(self, configuration: Configuration) -> Configuration:
        """The configuration as its row shows it. The baseline's is `complete({})`."""
        return configuration

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        """What `prepare` is told. Equal options must mean equal work, as they are run once.

        `cpus` has a CPU for each thread, if threads are to be pinned. It runs in the parent, so
        it must not load a native library. Raises UnsupportedError.
        """
        return {a.name: configuration[a.name] for a in self.own_axes() if a.name in configuration}

    def param_default(self, name: str) -> object:
        """The value that a parameter has when it is not given, or NO_DEFAULT."""
        raise InputError(
            f"{self.name} has no parameter {name}; params= is for functions and commands."
        )

    def params_in(self, options: Options) -> dict[str, Any]:
        """In `prepare`: the value of each swept parameter."""
        return values_in(self.params, {}) | evaluated(options.get(PARAMS, {}))

    def prepare_shipped(self, module: ModuleType) -> Job:
        """The job as a program runs it from an exported snippet, which is already applied."""
        options = dict(module.options()) if hasattr(module, "options") else {}
        if shipped := getattr(module, "PARAMS", {}):
            options[PARAMS] = {name: repr(value) for name, value in shipped.items()}
        return self.prepare(options)

    def reference(self) -> object | None:
        """The right output where it is known; else the baseline's counts."""
        return None

    def missing(self, loaded: Collection[str]) -> list[str]:
        """Sentences that name what the default space lacks, with the install command."""
        return []

    def with_findings(self, findings: Collection[str]) -> "Workload":
        """The workload that plans the rows, once the baseline's job has reported its findings."""
        return self

    def for_objective(self, objective: str) -> "Workload":
        """The workload to send to the workers of a sweep with this objective."""
        return self

    def parameters(self) -> dict[str, Any]:
        """JSON values that are saved with a result and given to `snippet`. Never user data."""
        return {}

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        """Functions that end the exported module, after `apply`.

        They read the options by calling `options()`, which leaves "cpus" out on a machine
        with other CPUs. Both arguments may come from a file: write them with repr only.
        """
        return ""

    @staticmethod
    def snippet_files(parameters: dict[str, Any], options: Options) -> dict[str, Path | bytes]:
        """What goes in the folder beside the snippet, by relative POSIX name, if it needs one.

        The snippet's functions find the folder as `FILES`. `_runtime("name")` gives them the
        module "runtime/name.py" of these files or, without the folder, of the installed cputune.
        """
        return {}

    def __repr__(self) -> str:
        return self.name if self.code == Workload.code else self.code
