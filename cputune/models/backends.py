"""The backends and precisions of a whole model: their axes, and what this machine has of them."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cputune.errors import UnsupportedError
from cputune.runtime.backends.openvino import _has_vnni
from cputune.settings.axes import FLAG, FUSED, PACKED, THREADS, WAIT
from cputune.settings.axis import Axis, Configuration
from cputune.settings.launch import Options
from cputune.settings.runtimes import ONNX_RUNTIME, OPENVINO_RUNTIME, Runtime
from cputune.settings.space import Grid

TORCH, INDUCTOR, ONNXRUNTIME, OPENVINO = "torch", "inductor", "onnxruntime", "openvino"
FLOAT32, BFLOAT16, INT8 = "float32", "bfloat16", "int8"

BACKEND = Axis(
    "backend",
    (TORCH, INDUCTOR, ONNXRUNTIME, OPENVINO),
    "The library that runs the model.",
    lesson=8,
)
PRECISION = Axis(
    "precision", (FLOAT32, BFLOAT16, INT8), "The number format of the arithmetic.", lesson=8
)
CHANNELS_LAST = Axis(
    "channels_last",
    FLAG,
    "Keep a pixel's channels side by side in memory, for PyTorch's convolutions.",
    label="Storing channels last",
    words=("channels first", "channels last"),
)
BATCH = Axis(
    "batch", (1, 4, 16), "Items in one call. Cost is per item.", kind="count", changes_output=True
)

RUNTIME_OF = {ONNXRUNTIME: ONNX_RUNTIME, OPENVINO: OPENVINO_RUNTIME}
_PRECISIONS = {
    TORCH: (FLOAT32, BFLOAT16),
    INDUCTOR: (FLOAT32,),
    ONNXRUNTIME: (FLOAT32, INT8),
    OPENVINO: (FLOAT32, BFLOAT16, INT8),
}


@functools.cache
def _is_installed(module: str) -> bool:
    return find_spec(module) is not None


@functools.cache
def has_bfloat16() -> bool:
    info = Path("/proc/cpuinfo")
    return info.exists() and any(flag in info.read_text() for flag in ("avx512_bf16", "amx_bf16"))


def lacking(backend: str, precision: str = FLOAT32, *, exported: bool) -> str:
    """What to install for a backend, if anything. `exported` models start as PyTorch modules."""
    import shutil

    if backend == INDUCTOR and not any(map(shutil.which, ("g++", "clang++"))):
        return "inductor needs a C++ compiler; install g++"
    needed = {"onnxscript": "torch"} if exported and backend in RUNTIME_OF else {}
    if backend == OPENVINO:
        needed |= dict.fromkeys([OPENVINO, "nncf"] if precision == INT8 else [OPENVINO], OPENVINO)
    if not (absent := {name: extra for name, extra in needed.items() if not _is_installed(name)}):
        return ""
    extras = ",".join(dict.fromkeys(absent.values()))
    return f"backend={backend} needs a package; install it with: pip install 'cputune[{extras}]'"


def missing(*, exported: bool, graded: bool) -> list[str]:
    """Sentences on the backends and precisions that a default sweep leaves out."""
    backends = (ONNXRUNTIME, OPENVINO, INDUCTOR) if exported else (OPENVINO,)
    found = [f"Not tried: {why}" for b in backends if (why := lacking(b, exported=exported))]
    lower = [name for name, has in ((BFLOAT16, has_bfloat16()), (INT8, _has_vnni())) if has]
    if lower and not graded:
        found.append(
            f"Only float32 was tried. This CPU is often faster in {' or '.join(lower)}, at a small "
            "loss: give real inputs and quality=ct.cosine(0.999) (--quality cosine:0.999)."
        )
    return found


def usual(*, exported: bool, graded: bool) -> list[tuple[str, str]]:
    """The installed backends with their precisions, in the order that they most often win."""
    rows = [(OPENVINO, FLOAT32), (ONNXRUNTIME, FLOAT32)] if exported else [(OPENVINO, FLOAT32)]
    if graded:
        first, last = (OPENVINO, ONNXRUNTIME) if _has_vnni() else (ONNXRUNTIME, OPENVINO)
        halved = [(OPENVINO, BFLOAT16)] if has_bfloat16() else []
        rows = [(first, INT8), *halved, *rows, (last, INT8)]
    return [row for row in rows if not lacking(*row, exported=exported)]


def default_rows(*, exported: bool, graded: bool) -> list[Grid]:
    return [
        {BACKEND.name: [backend]} | ({PRECISION.name: [precision]} if graded else {})
        for backend, precision in usual(exported=exported, graded=graded)
    ]


def is_calibrated(options: Options) -> bool:
    """Whether it may need the scale of the inputs."""
    return (options.get(BACKEND.name), options.get(PRECISION.name)) == (OPENVINO, INT8)


def completed(configuration: Configuration, own: str) -> Configuration:
    """A precision that the model's `own` backend lacks brings the first backend that has it."""
    precision = configuration.get(PRECISION.name, FLOAT32)
    if BACKEND.name in configuration or precision in _PRECISIONS[own]:
        return configuration
    backend = next(backend for backend in RUNTIME_OF if precision in _PRECISIONS[backend])
    return {BACKEND.name: backend, **configuration}


def checked_precision(configuration: Configuration, backend: str, *, exported: bool) -> str:
    """Raises UnsupportedError unless the backend is installed and has the precision."""
    precision = str(configuration.get(PRECISION.name, FLOAT32))
    if precision not in _PRECISIONS[backend]:
        others = " or ".join(name for name in RUNTIME_OF if precision in _PRECISIONS[name])
        raise UnsupportedError(f"{backend} is not run in {precision}; use backend={others}.")
    if why := lacking(backend, precision, exported=exported):
        raise UnsupportedError(why)
    return precision


def pool_options(
    configuration: Configuration, cpus: tuple[int, ...], backend: str
) -> dict[str, Any]:
    """What ONNX Runtime or OpenVINO is told about its threads, packing and fusion."""
    defaults: dict[str, Any] = {THREADS.name: None, PACKED.name: True, FUSED.name: True}
    if backend == ONNXRUNTIME:  # OpenVINO has no such setting
        defaults[WAIT.name] = "spin"
    told: dict[str, Any] = {
        axis: configuration[axis]
        for axis, default in defaults.items()
        if configuration.get(axis, default) != default
    }
    if backend != ONNXRUNTIME and told.keys() & {PACKED.name, FUSED.name}:
        raise UnsupportedError(f"{backend} always packs and fuses.")
    # Without a count, ONNX Runtime's pool pins itself and leaves the mask.
    return {**told, THREADS.name: len(cpus), "cpus": list(cpus)} if cpus else told


def with_backend(runtimes: Sequence[Runtime], configuration: Configuration) -> Sequence[Runtime]:
    """OpenMP must not pin the caller to one CPU, as the backend's threads would inherit that."""
    if not (own := RUNTIME_OF.get(str(configuration.get(BACKEND.name)))):
        return runtimes
    return [*(replace(runtime, bind=None) for runtime in runtimes if runtime is not own), own]
