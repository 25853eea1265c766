"""Reading and writing users' files without ever leaving one half-written."""

import os
import secrets
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cputune.errors import CputuneError, InputError, OverwriteError

AnyPath = str | os.PathLike[str]


def read_bytes(path: AnyPath, limit: int) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path.") from None
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20} MiB; check the path.")
    return data


def writable(path: AnyPath) -> Path:
    """The file that `path` leads to, through any symlink, if it can be written."""
    if not os.fspath(path):
        raise InputError("the file name is empty; give one.")
    target = Path(os.path.realpath(Path(path).expanduser()))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: its folder does not exist; create it first.")
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file; give a file name.")
    if not all(os.access(part, os.W_OK) for part in (target.parent, target) if part.exists()):
        raise InputError(f"cannot write {path}: permission denied; choose another place.")
    return target


def replaceable(path: AnyPath, untouched: Callable[[Path], bool], overwrite: bool) -> Path:
    """Like `writable`, but refuses a file that is not exactly as cputune wrote it."""
    target = writable(path)
    if not overwrite and target.exists() and target.stat().st_size and not untouched(target):
        raise OverwriteError(
            f"{path} was not written by cputune, or was edited since; choose another name, "
            "or pass overwrite=True (--overwrite in the shell)."
        )
    return target


def write_atomically(target: Path, data: bytes) -> None:
    """Replace `target`, keeping its owner and permissions."""
    draft = target.with_name(f".cputune-{secrets.token_hex(6)}")
    mode = 0o600 if target.exists() else 0o666  # a draft of someone's secrets stays private
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            with suppress(PermissionError):  # only root may give a file away
                os.chown(draft, -1, target.stat().st_gid)
                os.chown(draft, target.stat().st_uid, -1)
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise CputuneError(
            f"cannot write {target}: {error.strerror}; what it held before is unchanged."
        ) from None
    finally:
        draft.unlink(missing_ok=True)
