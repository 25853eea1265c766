"""Running an ONNX graph in ONNX Runtime or OpenVINO. The exported snippet carries this module."""

import contextlib
import functools
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cputune.runtime.guarded import _is_on_scale, _Uncovered
from cputune.runtime.sessions import _session_options
from cputune.workloads.models.empty import _add_least_size
from cputune.workloads.models.integers import LARGEST_EXACT, _add_largest_integer
from cputune.workloads.models.rows import _scale_rows

NO_TELEMETRY = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "NNCF_CI")
# Without it, OpenVINO's thread pool binds its own helpers to the system's allocator, and the
# process crashes if tcmalloc or jemalloc is preloaded.
ONE_ALLOCATOR = "TBB_ENABLE_SANITIZERS"
PROVIDERS = ["CPUExecutionProvider"]


@contextlib.contextmanager
def _variables(**values: str) -> Iterator[None]:
    """Sets those that the user has not, and leaves os.environ as it was."""
    added = {name: value for name, value in values.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _loading() -> contextlib.AbstractContextManager[None]:
    """For anything that may start one of the libraries."""
    return _variables(**dict.fromkeys((*NO_TELEMETRY, ONE_ALLOCATOR), "1"))


def _library(name: str) -> Any:
    with _loading():
        return __import__(name)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Exporters and quantisers warn about their own insides, and some report to their makers."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), _loading():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def _tasks() -> set[str]:
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()


class _OnnxRuntime:
    packages = ("onnxruntime",)

    def __init__(self, path: Path, chosen: Mapping[str, Any], shapes: Any = None) -> None:
        """With `shapes`, it is made for inputs of those shapes alone."""
        settings = _session_options(chosen)
        settings.log_severity_level = 4  # a failed call is raised, and need not be printed too
        for names, shape in zip(chosen.get("dimensions") or (), shapes or (), strict=False):
            for name, size in zip(names, shape, strict=True):
                if name:
                    settings.add_free_dimension_override_by_name(name, size)
        before = _tasks()
        self.session = _library("onnxruntime").InferenceSession(str(path), settings, PROVIDERS)
        # The threads that appeared, and the caller's. Only Linux lists them.
        self.threads = len(_tasks() - before) + 1 if before else settings.intra_op_num_threads
        self.names = [value.name for value in self.session.get_inputs()]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        return self.session.run(None, dict(zip(self.names, arrays, strict=True)))


@functools.cache
def _has_vnni() -> bool:
    """True also for processors other than x86, whose sums do not overflow."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    return "vnni" in text or (os.uname().machine != "x86_64")


class _OpenVino:
    packages = ("openvino", "nncf")

    def __init__(self, path: Path, chosen: Mapping[str, Any], shapes: Any = None) -> None:
        with _loading():
            self._compile(_library("openvino"), path, chosen, shapes)

    def _compile(self, openvino: Any, path: Path, chosen: Mapping[str, Any], shapes: Any) -> None:
        core, precision = openvino.Core(), chosen.get("precision", "float32")
        has_bfloat16 = "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision == "bfloat16" and not has_bfloat16:
            raise _Uncovered("this CPU has no bfloat16 instructions")
        self.model = core.read_model(path)
        for node in self.model.get_ops():
            if any(out.get_element_type() == openvino.Type.f64 for out in node.outputs()):
                raise _Uncovered("it uses float64, which OpenVINO would compute in float32")
        if shapes:
            self.model.reshape(dict(enumerate(map(list, shapes))))
        is_calibrated = any(node.get_type_name() == "FakeQuantize" for node in self.model.get_ops())
        self._scales = [each[2:] for each in chosen.get("calibration", ()) if is_calibrated]
        # Without VNNI, sums of full-range products overflow 16 bits.
        may_scale = precision == "int8" and _has_vnni() and not is_calibrated
        is_scaled = may_scale and _scale_rows(openvino, self.model)
        halves = precision == "bfloat16" or (is_scaled and has_bfloat16)
        self._has_largest = _add_largest_integer(openvino.opset13, self.model)
        self._has_least = _add_least_size(openvino.opset13, self.model)
        # Values that share a scale. Half as many take 4% longer and lose a third less, which is
        # the better bargain for shapes on which the floor may not have been checked.
        group = 128 if shapes else 64
        settings = {
            # Left to itself, it computes in bfloat16 wherever it can.
            "INFERENCE_PRECISION_HINT": "bf16" if halves else "f32",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": group if precision == "int8" else 0,
            "ENABLE_CPU_PINNING": "cpus" in chosen,
        }
        if "threads" in chosen:
            settings |= {"INFERENCE_NUM_THREADS": chosen["threads"], "ENABLE_HYPER_THREADING": True}
        self.compiled = core.compile_model(self.model, "CPU", settings)
        self._is_fixed, self._tensor = bool(shapes), openvino.Tensor
        self._idle = [self._request()]

    def _request(self) -> tuple[Any, list[Any]]:
        """It serves one call at a time. With fixed shapes, its input arrays come with it."""
        request = self.compiled.create_infer_request()
        return request, [tensor.data for tensor in request.input_tensors if self._is_fixed]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        for array in arrays:
            if array.dtype.kind in "iu" and array.itemsize >= 4 and array.size:
                least, most = array.min(), array.max()
                if least < -(2**31) or most >= 2**31:
                    raise _Uncovered("an integer needs over 32 bits, which OpenVINO would drop")
        if not all(map(_is_on_scale, arrays, self._scales)):
            raise _Uncovered("an input is on another scale than int8 was calibrated for")
        try:
            request, inputs = self._idle.pop()
        except IndexError:
            request, inputs = self._request()
        # Handing the arrays to infer() would cost a small model a twentieth of its time.
        for index, array in enumerate(arrays):
            if inputs:
                inputs[index][...] = array
            else:
                shared = self._tensor(array, shared_memory=array.flags.writeable)
                request.set_input_tensor(index, shared)
        outputs = list(request.infer().to_tuple())
        self._idle.append((request, inputs))
        if self._has_least and not outputs.pop():
            raise _Uncovered("it has an empty product or range, which OpenVINO would get wrong")
        if self._has_largest and not outputs.pop() < LARGEST_EXACT:
            raise _Uncovered("its integers grow too large for OpenVINO")
        return outputs


_RUNNERS: dict[str, Any] = {"onnxruntime": _OnnxRuntime, "openvino": _OpenVino}


class _Shaped:
    """A backend's model for the one set of shapes that was measured, and one for all others.

    The first is up to a tenth quicker. Each is made when it is first needed.
    """

    def __init__(self, runner: Any, path: Path, chosen: Mapping[str, Any], usual: Any) -> None:
        self.path, self.chosen, self.usual = path, chosen, usual
        self._runner, self._lock = runner, threading.Lock()
        self.opened: dict[Any, Any] = {}

    def open(self, shapes: Any) -> Any:
        shapes = shapes if shapes == self.usual else None
        if shapes not in self.opened:
            with self._lock:
                if shapes not in self.opened:
                    self.opened[shapes] = self._runner(self.path, self.chosen, shapes)
        return self.opened[shapes]
