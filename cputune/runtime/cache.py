"""The cache of converted models. Each entry is a folder that lists its files' checksums."""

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
# Raise this number whenever the same key would give another conversion.
CACHE_FORMAT = 6
CHECKSUMS = "SHA256SUMS"
# Another process may still be opening an entry that was used this recently.
IN_USE_S = 600
ABANDONED_S = 6 * 3600
TRIAL_BYTES = 2**20


class CacheError(OSError):
    """The cache cannot be written. That says nothing about whether a model can be converted."""


def cache_folder() -> Path:
    """The usual folder or, if that is read-only, the user's own one among the temporary files."""
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    root = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or usual), "cputune")
    folder = Path(os.environ.get(CACHE_VARIABLE) or root, "models").absolute()
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder
    folder = Path(tempfile.gettempdir(), f"cputune-models-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise PermissionError(f"{folder} belongs to another user")
    return folder


def version_of(package: str) -> str:
    """The installed version of a distribution, or "" if it is not installed."""
    from importlib import metadata  # Its import is slow, and most workers do not need it.

    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return ""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def checksums(folder: Path) -> str:
    """A line for each file as it is now, in the format of sha256sum."""
    files = (file for file in files_in(folder) if file != folder / CHECKSUMS)
    return "".join(f"{file_digest(file)}  {file.relative_to(folder)}\n" for file in files)


def is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == os.fsencode(checksums(folder))
    except OSError:
        return False


def _trim(folder: Path) -> None:
    """Remove what killed processes left, and the least recently used entries past the limit."""
    with suppress(OSError):  # Another process may be trimming too.
        entries = [e for e in folder.iterdir() if re.fullmatch(r"[0-9a-f]{32}|making-\w+", e.name)]
        total = 0
        for entry in sorted(entries, key=os.path.getmtime, reverse=True):
            age_s = time.time() - os.path.getmtime(entry)
            total += sum(file.stat().st_size for file in files_in(entry))
            unfinished = entry.name.startswith("making-")
            if age_s > ABANDONED_S if unfinished else total > CACHE_BYTES and age_s > IN_USE_S:
                shutil.rmtree(entry)


def _fill(entry: Path, make: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory(prefix="making-", dir=entry.parent) as making:
        try:
            make(Path(making))
        except Exception:
            # Native libraries report a full disk as any other failure, so look at the disk itself.
            Path(making, "trial").write_bytes(bytes(TRIAL_BYTES))
            raise
        Path(making, CHECKSUMS).write_bytes(os.fsencode(checksums(Path(making))))
        if not is_intact(entry):  # Another process may have been quicker.
            shutil.rmtree(entry, ignore_errors=True)
            with suppress(OSError):
                os.rename(making, entry)
    _trim(entry.parent)


def cached(key: object, packages: Iterable[str], make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills for this key and these versions. A damaged one is made again."""
    described = repr((CACHE_FORMAT, key, [version_of(package) for package in packages]))
    try:
        entry = cache_folder() / hashlib.sha256(described.encode()).hexdigest()[:32]
        if not is_intact(entry):
            _fill(entry, make)
        os.utime(entry)
    except CacheError:
        raise
    except OSError as error:
        raise CacheError(
            f"the cache of converted models cannot be written ({error.strerror or 'write error'}); "
            f"make room there, or set {CACHE_VARIABLE}"
        ) from error
    return entry
