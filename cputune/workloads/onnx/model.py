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
from cputune.settings.axes import FUSED, PACKED, PROCESS_AXES, RULE
from cputune.settings.axis import Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import ONNX_RUNTIME, Runtime
from cputune.settings.space import Grid, thread_counts
from cputune.workloads.base import Workload
from cputune.workloads.job import SCRATCH_VARIABLE, Inspection, Job
from cputune.workloads.onnx.session import _session_options

PROVIDERS = ["CPUExecutionProvider"]

_SNIPPET = '''


def session_options():
    """Pass these to onnxruntime.InferenceSession."""
    return _session_options(options())
'''


def _thread_count() -> int:
    if os.path.isdir("/proc/self/task"):
        return len(os.listdir("/proc/self/task"))
    import psutil  # slow to import, so only where there is no /proc

    return psutil.Process().num_threads()


class _SessionJob(Job):
    def __init__(self, model: "OnnxModel", options: Options) -> None:
        import onnxruntime as ort

        before = _thread_count()
        session = ort.InferenceSession(model.path, _session_options(options), PROVIDERS)
        self._threads = _thread_count() - before + 1
        self._model, self._options = model, options
        super().__init__(partial(session.run, None, model.inputs))

    def _fusions(self) -> str:
        """What optimisation put into the graph, and what it took out."""
        import tempfile

        import onnxruntime as ort

        from cputune.kernels.graph import operators_in

        with tempfile.TemporaryDirectory(dir=os.environ[SCRATCH_VARIABLE]) as folder:
            options = _session_options({**self._options, "packed": False})
            options.log_severity_level = 3
            options.optimized_model_filepath = os.path.join(folder, "optimised.onnx")
            options.add_session_config_entry(
                "session.optimized_model_external_initializers_file_name", "weights"
            )
            ort.InferenceSession(self._model.path, options, PROVIDERS)
            after = Counter(operators_in(Path(options.optimized_model_filepath)))
        before = Counter(self._model.operators)
        added, removed = (
            ", ".join(f"{count} {name}" for name, count in change.most_common())
            for change in (after - before, before - after)
        )
        return f"{added or 'nothing new'} in place of {removed}" if removed else added or "none"

    def inspect(self) -> Inspection:
        fusions = "none"
        if self._options.get("fused", True):
            # Writing the graph out is slow, and every worker that fuses gets the same one.
            shared = Path(os.environ[SCRATCH_VARIABLE], "fusions")
            if not shared.exists():
                shared.write_text(self._fusions())
            fusions = shared.read_text()
        assumed = ", ".join(self._model.assumed)
        return Inspection(
            threads={ONNX_RUNTIME.name: self._threads},
            facts={"fusions": fusions},
            notes=[f"measured with {assumed} at 1 (see dims=)"] if assumed else [],
        )


class OnnxModel(Workload):
    kind = "onnx_model"
    axes = (*PROCESS_AXES, PACKED, FUSED, RULE)

    def __init__(self, path: Path, given: Mapping[str, Any], dims: Mapping[str, int]) -> None:
        from cputune.workloads.onnx import inputs as onnx_inputs

        graph = onnx_inputs.read_graph(path)
        self.path = str(path.absolute())
        self.inputs, self.assumed = onnx_inputs.complete_inputs(graph, given, dims)
        self.external = onnx_inputs.external_files(graph)
        """Files of weights, relative to the model's folder."""
        if absent := [name for name in self.external if not (path.parent / name).is_file()]:
            raise InputError(f"{path} keeps weights in {absent[0]}; put that file beside it.")
        self.operators = dict(Counter(node.op_type for node in graph.node))
        arrays = [value for value in self.inputs.values() if hasattr(value, "shape")]
        shapes = ["x".join(map(str, array.shape)) for array in arrays]
        self.name = " ".join([path.name, *shapes[:1]])
        self.program = f"{path.name} in ONNX Runtime"
        extras = [*["inputs=inputs"] * bool(given), *[f"dims={dict(dims)!r}"] * bool(dims)]
        shown = path.name if path.is_absolute() else str(path)
        self.code = f"ct.onnx_model({', '.join([repr(shown), *extras])})"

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
        told = {axis: configuration[axis] for axis in ("threads", "wait") if axis in configuration}
        # Packing and fusion are ONNX Runtime's defaults, so only turning them off is a change.
        told |= {axis: False for axis in ("packed", "fused") if configuration.get(axis) is False}
        # Without a count, the pool pins itself and leaves the mask.
        return {**told, "threads": len(cpus), "cpus": list(cpus)} if cpus else told

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        counts = thread_counts(machine)
        return [
            *variations({"threads": counts}, [ONNX_RUNTIME], machine, objective),
            {"threads": counts[1:], "wait": ["sleep"]},
            {"packed": [False]},
            {"fused": [False]},
        ]

    @staticmethod
    def snippet(parameters: dict[str, Any], options: Options) -> str:
        return inspect.getsource(_session_options).rstrip() + _SNIPPET


def onnx_model(
    path: str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    *,
    dims: Mapping[str, int] | None = None,
) -> OnnxModel:
    """One call is one `InferenceSession.run`.

    Inputs that are not given are generated from the model's signature. `dims` sets dynamic
    dimensions by name, as in {"batch_size": 1, "sequence_length": 32}; the rest are 1.
    """
    for name, given in (("inputs", inputs), ("dims", dims)):
        if given is not None and not isinstance(given, Mapping):
            raise InputError(f"{name} is a {type(given).__name__}; give a dict keyed by name.")
    return OnnxModel(Path(path).expanduser(), inputs or {}, dims or {})
