"""The backends and what each can do. Nothing here loads a numerical library."""

import os
import sys
from collections import UserDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from cputune import plugins
from cputune.errors import CputuneError, UnsupportedError
from cputune.kernels import libraries
from cputune.kernels.backend import Backend as Backend
from cputune.kernels.spec import ACTIVATIONS
from cputune.settings import runtimes as known
from cputune.settings.axis import Axis, Configuration, Value
from cputune.settings.runtimes import Runtime

THREADING_LAYERS: dict[str, tuple[Runtime, ...]] = {
    "intel": (known.INTEL_OPENMP,),
    "gnu": (known.GNU_OPENMP,),
    "tbb": (known.TBB,),
    "sequential": (),
}


def _numpy_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    """NumPy's BLAS depends on who built it, so only a running process can tell."""
    seen = [r for name, r in known.RUNTIMES.items() if name in loaded and r.family != "other"]
    return seen or [known.ACCELERATE, known.STANDARD_OPENMP]


def _mkl_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    variable = str(known.MKL.layer_variable)
    inherited = configuration.get(variable, os.environ.get(variable, "intel"))
    layer = str(configuration.get("runtime", inherited)).lower()
    return [known.MKL, *THREADING_LAYERS.get(layer, THREADING_LAYERS["intel"])]


def _onednn_runtimes(configuration: Configuration, loaded: Collection[str]) -> list[Runtime]:
    """An Intel or LLVM OpenMP that NumPy has loaded takes the calls meant for GNU's."""
    other = known.INTEL_OPENMP.name in loaded or sys.platform == "darwin"
    return [known.ONEDNN, known.INTEL_OPENMP if other else known.GNU_OPENMP]


def check_threading_layer(settings: Mapping[str, Any]) -> None:
    layer = settings.get("runtime")
    if layer == "sequential" and (settings.get("threads") or 1) > 1:
        raise UnsupportedError(
            "MKL's sequential layer has one thread; use threads=1 or another runtime."
        )
    for name in ("wait", "dynamic"):
        if layer in ("tbb", "sequential") and settings.get(name) is not None:
            raise UnsupportedError(
                f"MKL's {layer} layer has no {name} setting; use runtime intel or gnu."
            )


def _check_fixed_team(settings: Mapping[str, Any]) -> None:
    if settings.get("dynamic"):
        raise UnsupportedError(
            "oneDNN leaves part of the output out when it gets fewer threads than it planned for; "
            "use dynamic=False."
        )


def _registered(name: str) -> Backend:
    """A broken package costs its own backend only."""
    try:
        backend = plugins.load("backends", name)
        if isinstance(backend, Backend):
            return replace(backend, name=name)
        fault = f"the entry point {name} under cputune.backends is no Backend; make it one."
    except CputuneError as error:
        fault = str(error)
    return Backend(name, name, "", lambda: False, fault=fault)


class _Backends(UserDict[str, Backend]):
    """Ours, then other packages'. Looking for those is slow, and using one of ours does not."""

    def __missing__(self, name: str) -> Backend:
        if name not in plugins.names("backends"):
            raise KeyError(name)
        return _registered(name)

    def __contains__(self, name: object) -> bool:
        return name in self.data or name in plugins.names("backends")

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*self.data, *plugins.names("backends")]))

    def __len__(self) -> int:
        return len({*self.data, *plugins.names("backends")})


class _BackendAxis(Axis):
    """Its values are looked up when they are needed, which in a worker is never."""

    def __post_init__(self) -> None:
        pass

    @property
    def values(self) -> Sequence[Value]:
        return tuple(BACKENDS)

    @values.setter
    def values(self, ignored: Sequence[Value]) -> None:
        pass


_BUILT_IN = {
    backend.name: backend
    for backend in (
        Backend(
            "numpy",
            "NumPy",
            "cputune.kernels.numpy:NumpyKernel",
            lambda: find_spec("numpy"),
            "pip install numpy",
            _numpy_runtimes,
            ("threads",),
            through_variables=True,
        ),
        Backend(
            "onnxruntime",
            "ONNX Runtime",
            "cputune.kernels.onnxruntime:SessionKernel",
            lambda: find_spec("onnxruntime") and find_spec("onnx"),
            "pip install onnxruntime onnx",
            lambda configuration, loaded: [known.ONNX_RUNTIME],
            ("threads", "cpus", "wait"),
            packs=True,
            fuses=("none", "relu", "tanh", "sigmoid"),
            pool_per_layer=True,
        ),
        Backend(
            "mkl",
            "MKL",
            "cputune.kernels.mkl:MklKernel",
            lambda: libraries.find("mkl_rt"),
            'pip install ".[mkl]" in the cputune checkout (Linux on x86-64).',
            _mkl_runtimes,
            ("threads", "cpus", "wait", "runtime", "isa", "dynamic"),
            packs=True,
            check=check_threading_layer,
            variants={"runtime": ["gnu", "tbb"]},
        ),
        Backend(
            "onednn",
            "oneDNN",
            "cputune.kernels.onednn:DnnlKernel",
            lambda: libraries.find("dnnl", "3"),
            'pip install ".[onednn]" in the cputune checkout (Linux on x86-64), '
            "or conda install -c conda-forge onednn.",
            _onednn_runtimes,
            ("threads", "cpus", "wait", "isa", "dynamic"),
            packs=True,
            check=_check_fixed_team,
            unpacked_isas=("sse41", "avx"),
            fuses=ACTIVATIONS,
        ),
    )
}
BACKENDS = _Backends(_BUILT_IN)
BACKEND: Axis = _BackendAxis("backend", help="The library that computes the layer.", lesson=6)
DEFAULT_BACKEND = "onnxruntime"
BASELINE_BACKEND = "numpy"
