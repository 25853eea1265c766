"""The folder beside an exported file: `fast.py` has `fast_files/`."""

import hashlib
import os
import secrets
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from cputune import disk, units
from cputune.errors import CputuneError
from cputune.runtime.cache import file_digest

Files = Mapping[str, Path | bytes]
"""Each relative POSIX name with its content, or with the file to copy."""

CHECKSUM = "checksum"
# A browser holds a download whole before it saves it, and Chromium keeps 2 GiB in memory.
MAX_ZIP_BYTES = 2 * 2**30


def beside(file: Path) -> Path:
    return file.with_name(f"{file.stem}_files")


def _contents(folder: Path) -> list[Path]:
    """All but folders, and what Python adds when it imports from there."""
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path for path in paths if "__pycache__" not in path.relative_to(folder).parts)


def _checksum_line(folder: Path) -> bytes:
    digest = hashlib.sha256()
    for path in _contents(folder):
        if path != folder / CHECKSUM:
            content = bytes.fromhex(file_digest(path))
            digest.update(os.fsencode(path.relative_to(folder)) + b"\0" + content)
    return f"Checksum of this folder as cputune wrote it: {digest.hexdigest()[:16]}\n".encode()


def is_untouched(folder: Path) -> bool:
    """Whether it is exactly as cputune wrote it."""
    with disk.reaching(folder, "read"):
        return (
            not folder.is_symlink()
            and (folder / CHECKSUM).is_file()
            and all(path.is_file() and not path.is_symlink() for path in _contents(folder))
            and (folder / CHECKSUM).read_bytes() == _checksum_line(folder)
        )


def check_replaceable(folder: Path) -> None:
    with disk.reaching(folder, "read"):
        is_empty = folder.is_dir() and not os.listdir(folder)
    if os.path.lexists(folder) and not is_empty and not is_untouched(folder):
        raise disk.not_ours(folder)


def _fill(folder: Path, files: Files) -> None:
    for name, content in files.items():
        if name == CHECKSUM or name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise CputuneError(f"an export cannot have a file named {name!r} in its folder.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:  # This streams, follows links, and leaves the cache's private permissions behind.
            shutil.copyfile(content, folder / name)
    (folder / CHECKSUM).write_bytes(_checksum_line(folder))


@contextmanager
def replacing(folder: Path, files: Files) -> Iterator[None]:
    """Make `folder` hold `files`, or remove it if there are none. A failing block undoes that."""
    scratch = folder.with_name(f".cputune-{secrets.token_hex(6)}")
    new, old = scratch / "new", scratch / "old"
    placed = False
    try:
        scratch.mkdir()
        if files:
            _fill(new, files)
        if os.path.lexists(folder):
            folder.rename(old)
        if files:
            new.rename(folder)
            placed = True
        yield
    except BaseException as error:
        if placed:
            folder.rename(new)
        if os.path.lexists(old):
            old.rename(folder)
        shutil.rmtree(scratch, ignore_errors=True)
        if isinstance(error, OSError):
            raise CputuneError(f"cannot write {folder}: {error}; nothing was changed.") from None
        raise
    shutil.rmtree(scratch, ignore_errors=True)


def zipped(name: str, content: bytes, files: Files, others: Mapping[str, bytes] = {}) -> IO[bytes]:
    """A zip of the file `name`, its folder and `others`, in a file that closing it removes."""
    size = sum(len(c) if isinstance(c, bytes) else c.stat().st_size for c in files.values())
    if size > MAX_ZIP_BYTES:
        raise CputuneError(
            f"the export takes {units.size(size)}, and a download may take "
            f"{units.size(MAX_ZIP_BYTES)}; save it, and copy it from the kernel's machine."
        )
    archive = tempfile.TemporaryFile()  # noqa: SIM115
    # Weights hardly compress, so the files are stored as they are.
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(archive, "w") as writer:
        (file := Path(scratch, name)).write_bytes(content)
        for other, text in others.items():
            file.with_name(other).write_bytes(text)
        if files:
            _fill(beside(file), files)
        for path in _contents(file.parent):
            writer.write(path, path.relative_to(scratch))
    archive.seek(0)
    return archive
