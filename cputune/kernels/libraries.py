"""Find native libraries, which loads nothing, and load them."""

import ctypes
import os
import site
import sys
from ctypes.util import find_library
from functools import cache
from pathlib import Path

from cputune.errors import UnsupportedError


def _folders() -> list[Path]:
    """The loader's path, then where wheels and conda put libraries, which it does not search."""
    user = [site.getuserbase()] if site.ENABLE_USER_SITE else []
    prefixes = (sys.prefix, *user, sys.base_prefix)
    searched = os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return [*map(Path, filter(None, searched)), *(Path(prefix, "lib") for prefix in prefixes)]


def in_folders(*patterns: str) -> str | None:
    matches = (sorted(folder.glob(pattern)) for folder in _folders() for pattern in patterns)
    return next((str(found[0]) for found in matches if found), None)


@cache
def find(name: str, major: str = "") -> str | None:
    """What to give the loader for lib`name`, of one major version if that is given."""
    if path := in_folders(f"lib{name}.so.{major}*", f"lib{name}.{major}*dylib"):
        return path
    system = find_library(name)
    return system if system and f".{major}" in system else None


def load(path: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(path, mode)
    except OSError as error:
        name = Path(path).name
        raise UnsupportedError(f"{name} does not load; check its installation.") from error
