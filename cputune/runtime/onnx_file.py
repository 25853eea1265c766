"""An ONNX file on the measured backend. The exported snippet carries this module."""

import hashlib
import os
import re
import threading
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cputune.runtime.backends.openvino import PROVIDERS, _has_vnni, _library, _OpenVino, _Shaped
from cputune.runtime.guarded import _agree, _require_finite, _Uncovered
from cputune.runtime.sessions import _session_options
from cputune.workloads.models.quantising import _quantised

# Operators that hand indices on with their values unchanged.
_RESHAPING = ("Convert", "Reshape", "Squeeze", "Unsqueeze", "Transpose")


def _weight_files(path: Path, graph: bytes) -> list[Path]:
    # Each external tensor has the entry "location", then the length of a file's name.
    found = re.finditer(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])", graph)
    lengths = {m.end(): sum((b & 127) << 7 * i for i, b in enumerate(m[1])) for m in found}
    names = {graph[start : start + length] for start, length in lengths.items()}
    return [path.parent / os.fsdecode(name) for name in sorted(names)]


def _stamps(files: list[Path]) -> list[tuple[int, int]]:
    found = (file.stat() for file in files if file.exists())
    return [(status.st_ino, status.st_ctime_ns) for status in found]


def _int8_name(path: Path) -> str:
    """After the contents of the model and of its files of weights, so that it is never stale."""
    graph = path.read_bytes()
    total = hashlib.sha256(graph + str(_has_vnni()).encode())
    for weights in _weight_files(path, graph):
        with weights.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return f"model-{total.hexdigest()[:16]}.int8.onnx"


def _model_file(path: Path, chosen: Mapping[str, Any], beside: Path | None = None) -> Path:
    """The file to run: the model, or its int8 form from `beside` or from the cache."""
    if chosen.get("precision") != "int8":
        return path
    name, backend = _int8_name(path), chosen.get("backend", "onnxruntime")
    if beside and backend == "onnxruntime" and (beside / name).is_file():
        return beside / name
    return _quantised(path, name, backend, chosen.get("calibration", ()))


def _index_limits(model: Any) -> dict[int, int]:
    """By input: the rows of the table that it indexes. Past them, OpenVINO would return zeros."""
    limits: dict[int, int] = {}
    for node in model.get_ops():
        if node.get_type_name() == "Gather":
            source, axis = node.input_value(1).get_node(), node.input_value(2).get_node()
            while source.get_type_name() in _RESHAPING:
                source = source.input_value(0).get_node()
            table = node.get_input_partial_shape(0)
            if source.get_type_name() == "Parameter" and table.is_static:
                rows = table[int(axis.get_data().flat[0])].get_length()
                index = model.get_parameter_index(source)
                limits[index] = min(rows, limits.get(index, rows))
    return limits


class _OpenVinoSession:
    """An InferenceSession whose `run` is OpenVINO's. The rest goes to a real one."""

    def __init__(self, path: Path, file: Path, chosen: Mapping[str, Any], usual: Any) -> None:
        self._path, self._chosen, self._process = path, chosen, os.getpid()
        self._lock = threading.Lock()
        self._files = [path, *_weight_files(path, path.read_bytes())]
        self._stamps = _stamps(self._files)
        self._session: Any = None
        self._trusted: dict[Any, bool] = {}
        self.converted_calls, self.uncovered = 0, ""
        # A plain session gives the names and types, and the answers to compare with.
        settings = _session_options({"threads": 1, "packed": False, "fused": False})
        self._signature = _library("onnxruntime").InferenceSession(str(path), settings, PROVIDERS)
        self._inputs, self._outputs = self._signature.get_inputs(), self._signature.get_outputs()
        self._names = [value.name for value in self._inputs]
        self._positions = {value.name: index for index, value in enumerate(self._outputs)}
        shapes = usual and tuple(tuple(usual.get(name, ())) for name in self._names)
        if not all(value.type.startswith("tensor(") for value in (*self._inputs, *self._outputs)):
            raise _Uncovered("it takes or returns something other than tensors")
        self.model = _Shaped(_OpenVino, file, chosen, shapes)
        try:
            graph = self.model.open(shapes).model
        except (_Uncovered, ImportError):
            raise
        except Exception as error:
            raise _Uncovered("OpenVINO cannot load it") from error
        self._types = [value.get_element_type().to_dtype() for value in graph.inputs]
        self._limits = _index_limits(graph)

    def _original(self) -> Any:
        with self._lock:
            if self._session is None and _stamps(self._files) != self._stamps:
                self._session = self._signature  # which has the weights that tune() was given
            if self._session is None:
                settings = _session_options(self._chosen)
                make = _library("onnxruntime").InferenceSession
                self._session = make(str(self._path), settings, PROVIDERS)
        return self._session

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._signature if name.startswith("get_") else self._original(), name)

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        try:
            if run_options is not None or not set(output_names or ()) <= self._positions.keys():
                raise _Uncovered("it is given run options or an unknown output")
            outputs = self._run(input_feed)
            return [outputs[self._positions[name]] for name in output_names or self._positions]
        except _Uncovered as error:
            with self._lock:
                is_first, self.uncovered = not self.uncovered, self.uncovered or str(error)
            if is_first:
                message = f"cputune: the model runs in ONNX Runtime, not OpenVINO, when {error}"
                warnings.warn(message, stacklevel=2)
        return self._original().run(output_names, input_feed, run_options)

    def _run(self, feed: Any) -> Any:
        import numpy

        arrays = [feed.get(name) for name in self._names]
        types = [array.dtype for array in arrays if type(array) is numpy.ndarray]
        if len(feed) != len(arrays) or types != self._types:
            raise _Uncovered("its inputs are not arrays of the model's names and types")
        if self._process != os.getpid():
            raise _Uncovered("the process has forked; call tune() after the fork")
        _require_finite(inputs=arrays)
        for index, rows in self._limits.items():
            if (
                arrays[index].size
                and not -rows <= arrays[index].min() <= arrays[index].max() < rows
            ):
                raise _Uncovered("an index is out of range")
        shapes = tuple(array.shape for array in arrays)
        is_open = (shapes if shapes == self.model.usual else None) in self.model.opened
        if not is_open and _stamps(self._files) != self._stamps:
            raise _Uncovered("its file has changed; call tune() again")
        try:
            outputs = self.model.open(shapes)([numpy.asarray(a, order="C") for a in arrays])
        except _Uncovered:
            raise
        except Exception as error:
            raise _Uncovered("OpenVINO fails on its inputs") from error
        _require_finite(outputs=outputs)
        # The first call of each kind is compared: sizes of 0 and 1 are where backends go wrong.
        kind = (shapes == self.model.usual, *(min(size, 2) for shape in shapes for size in shape))
        if kind not in self._trusted:
            exact = self._chosen.get("precision", "float32") == "float32"
            self._trusted[kind] = _agree(self._signature.run(None, feed), outputs, exact)
        if not self._trusted[kind]:
            raise _Uncovered("OpenVINO computes other numbers")
        self.converted_calls += 1
        return outputs


def _session(path: Path, chosen: Mapping[str, Any], usual: Any, beside: Path | None = None) -> Any:
    """`usual` has the shapes that were measured, by input, if they did not vary."""
    file = _model_file(path, chosen, beside)
    if chosen.get("backend") == "openvino":
        return _OpenVinoSession(path, file, chosen, usual)
    return _library("onnxruntime").InferenceSession(str(file), _session_options(chosen), PROVIDERS)
