"""An ONNX model in a worker."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cputune.errors import InputError, UnsupportedError
from cputune.models.backends import BATCH, INT8, PRECISION
from cputune.runtime.guarded import _Uncovered
from cputune.runtime.onnx_file import _int8_name, _OpenVinoSession
from cputune.settings.launch import Options
from cputune.settings.runtimes import ONNX_RUNTIME, OPENVINO_RUNTIME
from cputune.settings.telemetry import load_onnxruntime
from cputune.workloads.job import Inspection, Job

if TYPE_CHECKING:
    from cputune.workloads.models.onnx_model import OnnxModel

INT8_FACT = "int8 model"
"""Its entry in the cache, then the name that it gets beside a snippet."""


def _thread_count() -> int:
    if os.path.isdir("/proc/self/task"):
        return len(os.listdir("/proc/self/task"))
    import psutil  # slow to import, so only where there is no /proc

    return psutil.Process().num_threads()


def converting(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except _Uncovered as error:
        raise UnsupportedError(f"not converted ({error}).") from error.__cause__


class SessionJob(Job):
    def __init__(self, model: "OnnxModel", options: Options, make: Callable[[], Any]) -> None:
        load_onnxruntime()
        before = _thread_count()
        session = self._session = converting(make)
        self._threads = _thread_count() - before + 1
        self._model, self._options = model, options
        feeds = model.feeds(options.get(BATCH.name))
        if model.samples:
            super().__init__(lambda: [session.run(None, feed) for feed in feeds])
        else:
            super().__init__(partial(session.run, None, feeds[0]))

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

    def graded(self, output: Any) -> list[object]:
        return list(output) if self._model.samples else [output]

    def inspect(self) -> Inspection:
        from cputune.workloads.models import facts

        found, session = Inspection(), self._session
        if assumed := ", ".join(self._model.assumed):
            found.notes.append(f"measured with {assumed} at 1 (see dims=)")
        if self._model.generated:
            found.notes.append(f"generated inputs: {self._model.generated}")
        if isinstance(session, _OpenVinoSession):
            if not session.converted_calls:
                raise UnsupportedError(f"not converted ({session.uncovered}).")
            compiled = list(session.model.opened.values())[-1].compiled
            found.threads[OPENVINO_RUNTIME.name] = facts.openvino_threads(compiled)
            found.facts = facts.openvino_facts(compiled)
            if session.uncovered:
                found.facts["left to ONNX Runtime"] = f"calls in which {session.uncovered}"
        elif file := getattr(session, "_model_path", None):
            found.threads[ONNX_RUNTIME.name] = self._threads
            found.facts = facts.onnxruntime_facts(Path(file), self._options)
            if self._options.get(PRECISION.name) == INT8:
                name = _int8_name(Path(self._model.path))
                found.facts[INT8_FACT] = f"{Path(file).parent.name}/{name}"
        return found
