"""A snippet's `tune()` for an ONNX file: a stand-in for its InferenceSession."""

import hashlib
import os
import re
import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import forks
from .cache import CacheError, cached, file_digest
from .conversion import Arrays, Input, shipped_folders
from .converting import Graph, Source, guarded_model
from .fallback import Fallback, falling_back
from .guarded import Usage, small_sizes
from .hazards import add_hazard_count
from .sessions import open_session, session_options

# ONNX Runtime's names for the types that NumPy calls otherwise.
_DTYPES = {"float": "float32", "double": "float64"}


def _files_of(path: Path) -> list[Path]:
    """The model, then its files of weights. It does without onnx, which a server may lack."""
    graph = path.read_bytes()
    # Each external tensor has the entry "location", then the length of a file's name as a varint.
    found = re.finditer(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x7f])", graph)
    lengths = {m.end(): sum((b & 127) << 7 * i for i, b in enumerate(m[1])) for m in found}
    names = {graph[start : start + length] for start, length in lengths.items()}
    return [path, *(path.parent / os.fsdecode(name) for name in sorted(names))]


class OnnxSource(Source):
    packages = ("onnx",)

    def __init__(self, path: Path, shapes: Mapping[str, Sequence[int]], is_steady: bool) -> None:
        """`shapes` has the measured shape of each input. Sizes that it lacks are taken as 2."""
        self.files, self.is_steady = _files_of(path), is_steady
        self._stamps = self._stamps_now()
        self.key = hashlib.sha256(" ".join(map(file_digest, self.files)).encode()).hexdigest()
        # With one thread and no packing, it has no pool and holds the weights only once.
        plain = session_options({"threads": 1, "packed": False, "fused": False})
        plain.log_severity_level = 4  # A failed call is raised, and need not be printed too.
        self.session = open_session(path, plain)
        inputs, outputs = self.session.get_inputs(), self.session.get_outputs()
        self.names, self.outputs = [v.name for v in inputs], [v.name for v in outputs]
        if not all(re.fullmatch(r"tensor\((?!string)\w+\)", v.type) for v in (*inputs, *outputs)):
            raise Fallback("it takes or returns something other than arrays of numbers")
        self.inputs = tuple(self._input(value, shapes.get(value.name)) for value in inputs)
        self.is_steady &= all(name in shapes for name in self.names)

    @staticmethod
    def _input(value: Any, measured: Sequence[int] | None) -> Input:
        dtype = value.type.removeprefix("tensor(").removesuffix(")")
        declared = [size if isinstance(size, int) else 2 for size in value.shape]
        return Input(_DTYPES.get(dtype, dtype), tuple(declared if measured is None else measured))

    def _stamps_now(self) -> list[tuple[int, int]]:
        found = (file.stat() for file in self.files if file.exists())
        return [(status.st_ino, status.st_ctime_ns) for status in found]

    def has_changed(self) -> bool:
        return self._stamps_now() != self._stamps

    def original(self, arrays: Arrays) -> list[Any]:
        return list(self.session.run(None, dict(zip(self.names, arrays, strict=True))))

    def _copy(self, folder: Path) -> None:
        """Converters refuse weights behind a link, as the Hugging Face cache has them."""
        path, *weights = self.files
        shutil.copyfile(path, folder / "model.onnx")
        for file in weights:
            if (
                not (target := folder / file.relative_to(path.parent))
                .resolve()
                .is_relative_to(folder.resolve())
            ):
                raise Fallback("it keeps weights outside its own folder")
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
        if self.has_changed():
            raise Fallback("its file changed while it was read")
        with falling_back("its graph cannot be read"):
            add_hazard_count(folder / "model.onnx", counts_indices_itself=False)

    def graphs(self, graph_format: str) -> Iterator[Graph]:
        declared = [
            size
            for value, given in zip(self.session.get_inputs(), self.inputs, strict=True)
            for size in value.shape or [None] * len(given.shape)
        ]
        fixed = {place: size for place, size in enumerate(declared) if isinstance(size, int)}
        condition = " and ".join(f"s{place} == {size}" for place, size in fixed.items())
        folder = cached((self.key, graph_format), self.packages, self._copy)
        yield Graph(folder / "model.onnx", self.shapes, condition or "1", fixed.keys())

    def described_call(self) -> dict[str, Any]:
        arguments = {
            n: f"{i.dtype}{list(i.shape)}" for n, i in zip(self.names, self.inputs, strict=True)
        }
        result = dict.fromkeys(self.outputs, "array") if len(self.outputs) > 1 else "array"
        described = {"arguments": repr(arguments), "result": repr(result)}
        return {"name": "model", "parameters": self.names, "defaults": {}, **described}


class TunedSession(Usage):
    """An InferenceSession whose `run` goes to the converted model. The rest goes to a real one."""

    def __init__(
        self, source: OnnxSource, options: Mapping[str, Any], shipped: Sequence[Path]
    ) -> None:
        super().__init__("the model runs as it is, in ONNX Runtime")
        self._source, self._options = source, options
        self.models = [guarded_model(source, {"backend": "onnxruntime", **options}, shipped)]
        self._positions = {name: index for index, name in enumerate(source.outputs)}
        self._sessions: dict[None, Any] = {}
        forks.close_before_forking(self, self._sessions)

    def _original(self) -> Any:
        """A session with the measured options, unless the file no longer has the same weights."""
        with forks.LOCK:
            if not self._sessions and not self._source.has_changed():
                settings = session_options(self._options)
                self._sessions[None] = open_session(self._source.files[0], settings)
            return self._sessions.get(None, self._source.session)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._source.session if name.startswith("get_") else self._original(), name)

    def run(self, output_names: Any, input_feed: Any, run_options: Any = None) -> Any:
        try:
            if run_options is not None or not set(output_names or ()) <= self._positions.keys():
                raise Fallback("it is given run options or an unknown output")
            given = [input_feed.get(name) for name in self._source.names]
            if len(input_feed) != len(given) or any(type(a) is not np.ndarray for a in given):
                raise Fallback("its inputs are not arrays with the model's names")
            arrays = [np.asarray(array, order="C") for array in given]
            outputs = self.models[0].compared(
                arrays, small_sizes(arrays), lambda: self._source.original(arrays)
            )
            self.converted_calls += 1
            return [outputs[self._positions[name]] for name in output_names or self._positions]
        except Fallback as cause:
            self.fell_back(cause)
        return self._original().run(output_names, input_feed, run_options)


def tune(
    path: str | os.PathLike[str],
    options: Mapping[str, Any],
    measured: Mapping[str, Any],
    files: Path | None,
) -> Any:
    """`measured` has the arguments of OnnxSource, and `files` is the folder beside the snippet."""
    if not isinstance(path, str | os.PathLike):
        raise TypeError(
            f"tune() takes the path of an ONNX file, not a {type(path).__name__}. A session does "
            "not reveal its weights, so give the path that it was made from."
        )
    path = Path(path).absolute()
    if options.keys() & {"backend", "precision"}:
        try:
            return TunedSession(OnnxSource(path, **measured), options, shipped_folders(files))
        except Fallback as cause:
            warnings.warn(f"cputune: {path.name} is not converted, as {cause}", stacklevel=3)
        except CacheError as cause:
            warnings.warn(f"cputune: {path.name} runs untuned, as {cause}", stacklevel=3)
    return open_session(path, session_options(options))
