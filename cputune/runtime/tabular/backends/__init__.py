"""The engines that add up an ensemble's leaves. Each is a ModelBackend that reads "trees"."""

from ...backends import ModelBackend, backend_named
from .library import Library
from .onedal import OneDal
from .onnxruntime import OnnxRuntime

__all__ = ["OWN", "Library", "OneDal", "OnnxRuntime", "engine_named"]

OWN: dict[str, type[ModelBackend]] = {each.name: each for each in (Library, OnnxRuntime, OneDal)}


def engine_named(name: str) -> type[ModelBackend]:
    return OWN.get(name) or backend_named(name)
