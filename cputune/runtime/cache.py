"""The folder of converted models. The exported snippet carries this module."""

import atexit
import functools
import hashlib
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

CACHE_VARIABLE = "CPUTUNE_CACHE"
CACHE_BYTES = 5 * 10**9
# Raise it when the same key would give another conversion.
CACHE_FORMAT = 4
# Another process may be making or opening an entry that is younger than this.
IN_USE_S = 600
ABANDONED_S = 6 * 3600


def _cache_folder() -> Path:
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "cputune")
    folder = Path(os.environ.get(CACHE_VARIABLE) or root, "models")
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else _passing_folder()


@functools.cache
def _passing_folder() -> Path:
    """For a read-only file system, where each process has to convert for itself."""
    folder, owner = tempfile.mkdtemp(prefix="cputune-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # a fork inherits this
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


@functools.cache
def _version(package: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def _trim(folder: Path) -> None:
    """Remove what killed processes left, and the entries unused for longest, down to the limit."""
    with suppress(OSError):  # another process may be trimming too
        entries = [e for e in folder.iterdir() if re.fullmatch(r"[0-9a-f]{32}|making-\w+", e.name)]
        total = 0
        for entry in sorted(entries, key=os.path.getmtime, reverse=True):
            age_s = time.time() - os.path.getmtime(entry)
            total += sum(file.stat().st_size for file in entry.iterdir())
            unfinished = entry.name.startswith("making-")
            if age_s > ABANDONED_S if unfinished else total > CACHE_BYTES and age_s > IN_USE_S:
                shutil.rmtree(entry)


def _listing(entry: Path) -> str:
    files = (file for file in entry.iterdir() if file.name != "complete")
    return repr(sorted((file.name, file.stat().st_size) for file in files))


def _is_complete(entry: Path) -> bool:
    try:
        return (entry / "complete").read_text() == _listing(entry)
    except OSError:
        return False


def _cached(key: object, packages: Iterable[str], make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills for this key and these packages' versions. It appears whole."""
    described = repr((CACHE_FORMAT, key, [_version(package) for package in packages]))
    entry = _cache_folder() / hashlib.sha256(described.encode()).hexdigest()[:32]
    if not _is_complete(entry):
        with tempfile.TemporaryDirectory(prefix="making-", dir=entry.parent) as making:
            make(Path(making))
            Path(making, "complete").write_text(_listing(Path(making)))
            if not _is_complete(entry):  # or another process was quicker
                shutil.rmtree(entry, ignore_errors=True)
                with suppress(OSError):
                    os.rename(making, entry)
        _trim(entry.parent)
    os.utime(entry)
    return entry
