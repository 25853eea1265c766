"""ct.onnx_model: one run of an ONNX Runtime session."""

import copy
import inspect
import os
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from cputune.errors import InputError
from cputune.hardware.machine import Machine
from cputune.settings.axes import FUSED, PACKED, PROCESS_AXES, RULE, THREADS, WAIT
from cputune.settings.axis import Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import ONNX_RUNTIME, Runtime
from cputune.settings.space import Grid
from cputune.settings.telemetry import load_onnxruntime
from cputune.workloads.base import Workload
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection, Job
from cputune.workloads.onnx.session import _session_options

PROVIDERS = ["CPUExecutionProvider"]

_SNIPPET = '''\
AFTER_APPLY.append(("onnxruntime", load_onnxruntime))


def session_options():
    """Pass these to onnxruntime.InferenceSession."""
    return _session_options(options())
'''


def _thread_count() -> int:
    if os.path.isdir("/proc/self/task"):
        return len(os.listdir("/proc/self/task"))
    import psutil  # slow to import, so only where there is no /proc

    return psutil.Process().num_threads()


def _shown(path: Path) -> str:
    return path.name if path.is_absolute() else str(path)


class _SessionJob(Job):
    def __init__(self, model: "OnnxModel", options: Options) -> None:
        ort = load_onnxruntime()
        before = _thread_count()
        session = ort.InferenceSession(model.path, _session_options(options), PROVIDERS)
        self._threads = _thread_count() - before + 1
        self._model, self._options = model, options
        super().__init__(partial(session.run, None, model.inputs))

    def first(self) -> object:
        try:
            return self.call()
        except Exception as error:  # ONNX Runtime's errors have no base of their own
            if not self._model.generated:
                raise
            raise InputError(
                f"the model fails on generated inputs ({self._model.generated}); set their sizes "
                "with dims= (--dim), or give real ones with inputs= (--inputs FILE.npz)."
            ) from error

    def _fusions(self) -> str:
        """What optimisation put into the graph, and what it took out."""
        import tempfile

        from cputune.kernels.graph import operators_in

        with tempfile.TemporaryDirectory(dir=os.environ[SCRATCH_VARIABLE]) as folder:
            options = _session_options({**self._options, PACKED.name: False})
            options.log_severity_level = 3
            options.optimized_model_filepath = os.path.join(folder, "optimised.onnx")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            load_onnxruntime().InferenceSession(self._model.path, options, PROVIDERS)
            after = Counter(operators_in(Path(options.optimized_model_filepath)))
        before = Counter(self._model.operators)
        added, removed = (
            ", ".join(f"{count} {name}" for name, count in change.most_common())
            for change in (after - before, before - after)
        )
        return f"{added or 'nothing new'} in place of {removed}" if removed else added or "none"

    def inspect(self) -> Inspection:
        fusions = "none"
        if self._options.get(FUSED.name, True):
            # Writing the graph out is slow, and every worker that fuses gets the same one.
            shared = Path(os.environ[SCRATCH_VARIABLE], "fusions")
            if not shared.exists():
                shared.write_text(self._fusions())
            fusions = shared.read_text()
        notes = []
        if assumed := ", ".join(self._model.assumed):
            notes.append(f"measured with {assumed} at 1 (see dims=)")
        if self._model.generated:
            notes.append(f"generated inputs: {self._model.generated}")
        return Inspection(
            threads={ONNX_RUNTIME.name: self._threads},
            facts={"fusions": fusions},
            notes=notes,
        )


class OnnxModel(Workload):
    kind = "onnx_model"
    axes = (*PROCESS_AXES, PACKED, FUSED, RULE)

    def __init__(
        self, path: Path, given: Mapping[str, Any] | Path, dims: Mapping[str, int]
    ) -> None:
        from cputune.workloads.onnx import inputs as onnx_inputs

        graph = onnx_inputs.read_graph(path)
        self.path = str(path.absolute())
        extras = []
        if isinstance(given, Path):
            extras.append(f"inputs={_shown(given)!r}")
            given = onnx_inputs.read_inputs(given, graph)
        elif given:
            extras.append("inputs=inputs")
        if dims:
            extras.append(f"dims={dict(dims)!r}")
        self.inputs, self.assumed, self.generated = onnx_inputs.complete_inputs(graph, given, dims)
        self.external = onnx_inputs.external_files(graph)
        """Files of weights, relative to the model's folder."""
        if absent := [name for name in self.external if not (path.parent / name).is_file()]:
            raise InputError(f"{path} keeps weights in {absent[0]}; put that file beside it.")
        self.operators = dict(Counter(node.op_type for node in graph.node))
        arrays = [value for value in self.inputs.values() if hasattr(value, "shape")]
        shapes = ["x".join(map(str, array.shape)) for array in arrays]
        self.name = " ".join([path.name, *shapes[:1]])
        self.program = f"{path.name} in ONNX Runtime"
        self.code = f"ct.onnx_model({', '.join([repr(_shown(path)), *extras])})"

    def prepare(self, options: Options) -> Job:
        return _SessionJob(self, options)

    def digest(self) -> str:
        from cputune.workloads.pickling import digest_of, digest_of_file

        return digest_of((self.inputs, [digest_of_file(file) for file in self.files().values()]))

    def files(self) -> dict[str, Path]:
        model = Path(self.path)
        return {name: model.parent / name for name in (model.name, *self.external)}

    def moved_to(self, folder: Path) -> "OnnxModel":
        twin = copy.copy(self)
        twin.path = str(folder / Path(self.path).name)
        return twin

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return [ONNX_RUNTIME]

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        # Only what differs from ONNX Runtime's defaults is a change.
        defaults = {THREADS.name: None, WAIT.name: "spin", PACKED.name: True, FUSED.name: True}
        told: dict[str, Any] = {
            axis: configuration[axis]
            for axis, default in defaults.items()
            if configuration.get(axis, default) != default
        }
        # Without a count, the pool pins itself and leaves the mask.
        return {**told, "threads": len(cpus), "cpus": list(cpus)} if cpus else told

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        return [
            *variations([ONNX_RUNTIME], machine, objective),
            {WAIT.name: ["sleep"]},
            {PACKED.name: [False]},
            {FUSED.name: [False]},
        ]

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        carried = [inspect.getsource(load_onnxruntime), inspect.getsource(_session_options)]
        return "\n\n".join([*carried, _SNIPPET])


def onnx_model(
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> OnnxModel:
    """One call is one `InferenceSession.run`.

    `inputs` is a dict of arrays by name, or the path of an .npz file. Those that it lacks are
    generated from the model's signature. `dims` sets dynamic dimensions by name, as in
    {"batch_size": 1, "sequence_length": 32}; the rest are 1.
    """
    if not isinstance(inputs, Mapping | str | os.PathLike | None):
        raise InputError(
            f"inputs is a {type(inputs).__name__}; give a dict keyed by name, or an .npz file."
        )
    if not isinstance(dims, Mapping | None):
        raise InputError(f"dims is a {type(dims).__name__}; give a dict keyed by name.")
    given = Path(os.path.expanduser(inputs)) if isinstance(inputs, str | os.PathLike) else inputs
    return OnnxModel(Path(os.path.expanduser(path)), given or {}, dims or {})
