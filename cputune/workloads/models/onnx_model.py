"""ct.onnx_model: one run of an ONNX Runtime session."""

import copy
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, Self

from cputune.errors import InputError, UnsupportedError
from cputune.hardware.machine import Machine
from cputune.models.backends import BACKEND, BATCH, PRECISION
from cputune.models.onnx.adapter import OnnxAdapter, OnnxFile, measured_in
from cputune.models.onnx.operators import operator_shares
from cputune.records.remarks import Remark
from cputune.runtime.sessions import open_session
from cputune.settings.axes import FUSED, PACKED, PROCESS_AXES, RULE, WAIT
from cputune.settings.axis import Axis, Configuration
from cputune.settings.defaults import variations
from cputune.settings.launch import Options
from cputune.settings.runtimes import ONNX_RUNTIME, Runtime
from cputune.settings.space import Grid
from cputune.units import counted
from cputune.workloads.calls.samples import checked_samples
from cputune.workloads.interfaces import Batched, ReadsFiles
from cputune.workloads.job import Inspection, Job
from cputune.workloads.models.base import ModelWorkload


class _SessionJob(Job):
    def __init__(self, model: "OnnxModel", session: Any, batch: int | None) -> None:
        self._model, feeds = model, model.feeds(batch)
        if model.samples:
            super().__init__(lambda: [session.run(None, feed) for feed in feeds])
        else:
            super().__init__(partial(session.run, None, feeds[0]))

    def first(self) -> object:
        try:
            return self.call()
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            if not self._model.generated:
                raise
            raise InputError(
                f"the model fails on generated inputs ({self._model.generated}); set their sizes "
                "with dims= (--dim), or give real ones with inputs= (--inputs FILE.npz)."
            ) from error

    def graded(self, output: Any) -> list[object]:
        return list(output) if self._model.samples else [output]

    def operators(self) -> dict[str, float]:
        return operator_shares(Path(self._model.path), self._model.feeds())

    def inspect(self) -> Inspection:
        found = super().inspect()
        if self._model.assumed:
            found.notes.append(Remark("assumed-dimensions", {"names": list(self._model.assumed)}))
        if self._model.generated:
            found.notes.append(Remark("generated-inputs", {"inputs": self._model.generated}))
        return found


def _shown(path: Path) -> str:
    return path.name if path.is_absolute() else str(path)


class OnnxModel(ModelWorkload, Batched, ReadsFiles):
    kind = "onnx_model"
    axes: tuple[Axis, ...] = (*PROCESS_AXES, BACKEND, PRECISION, PACKED, FUSED, BATCH, RULE)
    adapter = OnnxAdapter()
    samples: list[dict[str, Any]] | None = None

    def __init__(
        self, path: Path, given: Mapping[str, Any] | Path, dims: Mapping[str, int]
    ) -> None:
        from cputune.models.onnx import inputs as onnx_inputs

        graph = onnx_inputs.read_graph(path)
        self.path = str(path.absolute())
        self.axes = self.adapter.with_backends(self.axes)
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
        self._batched = onnx_inputs.batched_inputs(graph, self.inputs)
        arrays = [value for value in self.inputs.values() if hasattr(value, "shape")]
        shapes = ["x".join(map(str, array.shape)) for array in arrays]
        self.name = " ".join([path.name, *shapes[:1]])
        self.program = f"{path.name} in ONNX Runtime"
        self.code = f"ct.onnx_model({', '.join([repr(_shown(path)), *extras])})"

    def over(self, samples: Iterable[Any]) -> Self:
        """One call runs every sample: a dict of arrays by name, or a tuple in the model's order."""
        from cputune.models.onnx import inputs as onnx_inputs

        graph, twin = onnx_inputs.read_graph(Path(self.path)), copy.copy(self)
        twin.samples, twin.assumed, twin.generated = [], [], ""
        for sample in checked_samples(samples):
            if len(sample.args) > len(self.inputs):
                raise InputError(f"a sample has too many arrays; give {', '.join(self.inputs)}.")
            given = dict(zip(self.inputs, sample.args, strict=False)) | sample.keywords
            feed, assumed, generated = onnx_inputs.complete_inputs(graph, given, {})
            twin.samples.append(feed)
            twin.assumed, twin.generated = twin.assumed or assumed, twin.generated or generated
        twin.inputs = twin.samples[0]
        twin.name = f"{Path(self.path).name} over {counted(len(twin.samples), 'sample')}"
        twin.code = f"{self.code}.over(samples)"
        return twin

    def feeds(self, batch: int | None = None) -> list[dict[str, Any]]:
        """The inputs of each run. With a `batch`, their items are repeated or cut to that many."""
        return [
            feed | {n: feed[n].take(range(batch), 0, mode="wrap") for n in self._batched}
            if batch
            else feed
            for feed in self.samples or [self.inputs]
        ]

    def holder(self, options: Options) -> OnnxFile:
        return OnnxFile(Path(self.path), measured_in(self.parameters()))

    def job(self, holder: Any, options: Options) -> Job:
        """Its holder is a session."""
        return _SessionJob(self, holder, options.get(BATCH.name))

    def prepare(self, options: Options) -> Job:
        return self.tuned_job(self.holder(options), options)

    def prepare_shipped(self, module: ModuleType) -> Job:
        if hasattr(module, "tune"):
            return self.job(module.tune(self.path), {})
        settings = module.session_options() if hasattr(module, "session_options") else None
        return self.job(open_session(Path(self.path), settings), {})

    def with_quality(self) -> Self:
        if self.generated:
            raise InputError(
                f"quality cannot be judged on generated inputs ({self.generated}); give real ones "
                "with inputs= (--inputs FILE.npz) or .over(samples)."
            )
        return super().with_quality()

    def digest(self) -> str:
        from cputune.workloads.data.pickling import digest_of, digest_of_file

        files = [digest_of_file(file) for file in self.files().values()]
        return digest_of((self.samples or self.inputs, files))

    def files(self) -> dict[str, Path]:
        model = Path(self.path)
        return {name: model.parent / name for name in (model.name, *self.external)}

    def moved_to(self, folder: Path) -> "OnnxModel":
        twin = copy.copy(self)
        twin.path = str(folder / Path(self.path).name)
        return twin

    def runtimes(self, configuration: Configuration, loaded: Collection[str]) -> Sequence[Runtime]:
        return self.with_pool([], configuration)

    def options(self, configuration: Configuration, cpus: tuple[int, ...]) -> Options:
        told = dict(super().options(configuration, cpus))
        if (batch := configuration.get(BATCH.name)) is not None:
            sizes = {len(feed[name]) for feed in self.feeds() for name in self._batched}
            if not sizes or 0 in sizes:
                raise UnsupportedError("batch needs an input whose first dimension is dynamic.")
            if sizes != {batch}:
                told[BATCH.name] = batch
        return told

    def items(self, configuration: Configuration) -> float | None:
        if not self._batched:
            return None
        batch = configuration.get(BATCH.name)
        return sum(int(batch or len(feed[self._batched[0]])) for feed in self.feeds()) or None

    def default_space(
        self, loaded: Collection[str], machine: Machine, objective: str
    ) -> list[Grid]:
        return [
            *self.adapter.first_rows(loaded, self.is_graded),
            *variations([ONNX_RUNTIME], machine, objective),
            {WAIT.name: ["sleep"]},
            {PACKED.name: [False]},
            {FUSED.name: [False]},
        ]

    def parameters(self) -> dict[str, Any]:
        shapes = [
            {name: list(getattr(value, "shape", ())) for name, value in feed.items()}
            for feed in self.feeds()
        ]
        return {"shapes": shapes[0], "is_steady": all(each == shapes[0] for each in shapes)}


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
