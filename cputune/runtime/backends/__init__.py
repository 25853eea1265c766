"""The libraries that run a converted model. Each is one class in a file with its name."""

import functools
import importlib
from pathlib import Path

from ..fallback import Fallback
from .base import ModelBackend, has_scale, listed

__all__ = ["Fallback", "ModelBackend", "backend_named", "has_scale", "listed", "own_backends"]

ENTRY_POINTS = "cputune.model_backends"


def own_backends() -> list[str]:
    """The names of the backends in this folder."""
    files = Path(__file__).parent.glob("*.py")
    return sorted({file.stem for file in files} - {"__init__", "base"})


@functools.cache
def backend_named(name: str) -> type[ModelBackend]:
    """The backend in this folder, or else the one that an installed package registers."""
    if name in own_backends():
        found = list(vars(importlib.import_module(f".{name}", __name__)).values())
    else:
        from importlib.metadata import entry_points

        found = [point.load() for point in entry_points(group=ENTRY_POINTS, name=name)]
    for each in found:
        if isinstance(each, type) and vars(each).get("name") == name:
            return each
    raise Fallback(f"no backend named {name} is installed")
