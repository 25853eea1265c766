"""The end of an ONNX model's snippet, and the changed model that goes beside it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cputune.models.backends import BACKEND, BATCH, PRECISION, is_calibrated
from cputune.runtime.cache import _cache_folder, _is_complete
from cputune.settings.launch import Options
from cputune.workloads.models.carry import carried
from cputune.workloads.onnx.job import INT8_FACT

_AS_IT_IS = '''\
AFTER_APPLY.append(("onnxruntime", load_onnxruntime))


def session_options():
    """Pass these to onnxruntime.InferenceSession."""
    return _session_options(options())


def tune(model):
    """A session with the measured options, for an ONNX file's path or a session made from one."""
    make, providers = load_onnxruntime().InferenceSession, ["CPUExecutionProvider"]
    return _from_file(model, lambda path: make(path, session_options(), providers))
'''
_CONVERTED = '''\
AFTER_APPLY.append(("onnxruntime", load_onnxruntime))
# The shapes that were measured, for which OpenVINO gets a model of its own.
SHAPES = {shapes!r}
# For OpenVINO's int8: each input's type, shape, mean and standard deviation.
SCALES = {scales!r}


def session_options():
    """For onnxruntime.InferenceSession. They hold the threads, but not the backend or precision."""
    _warn("the measured gain needs tune(path) in place of InferenceSession(path, ...)")
    return _session_options(options())


def tune(model):
    """A session on the measured backend, for an ONNX file's path or a session made from one."""
    beside = Path(__file__).parent if "__file__" in globals() else None

    def plain(path):
        return load_onnxruntime().InferenceSession(path, _session_options(options()), PROVIDERS)

    def converted(path):
        try:
            return _session(Path(path).absolute(), options() | SCALES, SHAPES, beside)
        except _Uncovered as error:
            _warn(f"{{Path(path).name}} is not converted, as {{error}}")
        return plain(path)

    return _from_file(model, converted, plain)
'''


def usual_shapes(parameters: Mapping[str, Any], options: Options) -> dict[str, list[int]] | None:
    if not (shapes := parameters.get("shapes")):
        return None
    batched = parameters["batched"] if BATCH.name in options else ()
    return {
        name: [options[BATCH.name], *shape[1:]] if name in batched else shape
        for name, shape in shapes.items()
    }


def calibrating(parameters: Mapping[str, Any], options: Options) -> Options:
    return {"calibration": parameters.get("calibration", [])} if is_calibrated(options) else {}


def onnx_snippet(parameters: Mapping[str, Any], options: Options) -> str:
    if not options.keys() & {BACKEND.name, PRECISION.name}:
        return f"{carried('runtime.sessions', 'workloads.onnx.given')}\n\n{_AS_IT_IS}"
    shapes, scales = usual_shapes(parameters, options), calibrating(parameters, options)
    ending = _CONVERTED.format(shapes=shapes, scales=scales)
    return f"{carried('workloads.onnx.given', 'runtime.onnx_file')}\n\n{ending}"


def models_beside(facts: Mapping[str, str]) -> dict[str, Path]:
    """A row's int8 model by its name, if the cache has it. Without it, tune() quantises again."""
    pattern = r"([0-9a-f]{32})/(model-[0-9a-f]{16}\.int8\.onnx)"
    if not (found := re.fullmatch(pattern, facts.get(INT8_FACT, ""))):
        return {}
    entry = _cache_folder() / found[1]
    is_one_file = _is_complete(entry) and len(list(entry.glob("int8.*"))) == 1
    return {found[2]: entry / "int8.onnx"} if is_one_file else {}
