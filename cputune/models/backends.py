"""The axes of a whole model, and the backends that this machine has for it."""

import functools
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from cputune import plugins
from cputune.errors import CputuneError, UnsupportedError
from cputune.runtime.backends import ModelBackend, backend_named, own_backends
from cputune.runtime.cache import version_of
from cputune.settings.axes import FUSED, PACKED, THREADS, WAIT
from cputune.settings.axis import Axis, Configuration
from cputune.settings.runtimes import RUNTIMES, Runtime

FLOAT32, BFLOAT16, INT8, INT4 = "float32", "bfloat16", "int8", "int4"

BACKEND = Axis("backend", (), "The library that runs the model.", lesson=8)
PRECISION = Axis(
    "precision", (FLOAT32, BFLOAT16, INT8), "The number format of the arithmetic.", lesson=8
)
BATCH = Axis(
    "batch", (1, 4, 16), "Items in one call. Cost is per item.", kind="count", changes_output=True
)

_POOL_DEFAULTS = {THREADS.name: None, WAIT.name: "spin", PACKED.name: True, FUSED.name: True}

is_installed = functools.cache(version_of)


def backend_class(name: str) -> type[ModelBackend]:
    """Raises UnsupportedError for a registered backend that is broken or not installed."""
    if name in own_backends():
        return backend_named(name)
    if name not in plugins.names("model_backends"):
        raise UnsupportedError(f"no installed package registers the backend {name}; install it.")
    try:
        found = plugins.load("model_backends", name)
    except CputuneError as error:
        raise UnsupportedError(str(error)) from error
    if not (isinstance(found, type) and issubclass(found, ModelBackend) and found.name == name):
        raise UnsupportedError(f"the entry point {name} is no ct.ModelBackend of that name.")
    return found


def own_with(graph_formats: Collection[str]) -> list[type[ModelBackend]]:
    """cputune's own backends that read these formats."""
    return [
        each for each in map(backend_named, own_backends()) if each.graph_format in graph_formats
    ]


def backend_names(graph_formats: Collection[str]) -> list[str]:
    """cputune's own backends that read these formats, then those of other packages, unloaded."""
    own = [backend.name for backend in own_with(graph_formats)]
    others = (name for name in plugins.names("model_backends") if name not in own_backends())
    return [*own, *filter(str.isidentifier, others)]


def usable_backends(graph_formats: Collection[str]) -> Iterator[type[ModelBackend]]:
    for name in backend_names(graph_formats):
        with suppress(UnsupportedError):
            if (found := backend_class(name)).graph_format in graph_formats:
                yield found


def pool_of(backend: type[ModelBackend]) -> Runtime | None:
    """The backend's own thread pool, unless it computes on the threads of the model's library."""
    if THREADS.name not in backend.axes:
        return None
    return RUNTIMES.get(backend.label) or Runtime(backend.label)


def pool_options(
    configuration: Configuration, cpus: tuple[int, ...], backend: type[ModelBackend]
) -> dict[str, Any]:
    """What a backend is told about its threads, packing and fusion, less its defaults."""
    told: dict[str, Any] = {
        axis: configuration[axis]
        for axis, default in _POOL_DEFAULTS.items()
        if configuration.get(axis, default) != default
    }
    if told.keys() & {PACKED.name, FUSED.name} - set(backend.axes):
        raise UnsupportedError(f"{backend.name} always packs and fuses.")
    told = {axis: value for axis, value in told.items() if axis in backend.axes}
    if cpus and pool_of(backend):  # Without a count, a pool may pin itself outside the mask.
        told |= {THREADS.name: len(cpus), "cpus": list(cpus)}
    return told
