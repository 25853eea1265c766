"""Reading and writing users' files without ever leaving one half-written."""

import os
import secrets
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cputune.errors import CputuneError, InputError, OverwriteError

AnyPath = str | os.PathLike[str]

MAX_SHOWN_NAME = 300


def _refusal(verb: str, path: AnyPath, cause: str) -> InputError:
    name = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(path))
    name = name if len(name) <= MAX_SHOWN_NAME else f"{name[:MAX_SHOWN_NAME]}..."
    return InputError(f"cannot {verb} {name}: {cause}.")


@contextmanager
def reaching(path: AnyPath, verb: str) -> Iterator[Path]:
    """`path` with any ~ expanded. What the system refuses in the block becomes an InputError."""
    if not (isinstance(path, str | os.PathLike) and isinstance(name := os.fspath(path), str)):
        raise InputError(f"a {type(path).__name__} is not a path; give text or a Path.")
    if not name:
        raise InputError("the file name is empty; give one.")
    try:
        if b"\0" in os.fsencode(name):
            raise _refusal(verb, path, "a path cannot hold a NUL character; check the path")
    except UnicodeError:
        raise _refusal(verb, path, "this system cannot spell that name; check the path") from None
    try:
        yield Path(os.path.expanduser(name))  # as in a shell, an unknown ~user is a plain name
    except OSError as error:
        raise _refusal(verb, path, f"{error.strerror}; check the path") from None


def read_bytes(path: AnyPath, limit: int) -> bytes:
    with reaching(path, "read") as source, source.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{path} is over the limit of {limit // 2**20} MiB; check the path.")
    return data


def writable(path: AnyPath) -> Path:
    """The file that `path` leads to, through any symlink, if it can be written."""
    with reaching(path, "write") as given:
        target = Path(os.path.realpath(given))
        if not target.parent.is_dir():
            raise _refusal("write", path, "its folder does not exist; create it first")
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(target.stat().st_mode):
                raise _refusal("write", path, "it is not a regular file; give a file name")
        if not all(os.access(part, os.W_OK) for part in (target.parent, target) if part.exists()):
            raise _refusal("write", path, "permission denied; choose another place")
    return target


def has_content(target: Path) -> bool:
    return target.exists() and target.stat().st_size > 0


def not_ours(path: AnyPath) -> OverwriteError:
    cause = f"{path} was not written by cputune, or was edited since"
    error = OverwriteError(f"{cause}; choose another name, or pass overwrite=True.")
    error.cause = cause
    return error


def replaceable(path: AnyPath, untouched: Callable[[Path], bool], overwrite: bool) -> Path:
    """Like `writable`, but refuses a file that is not exactly as cputune wrote it."""
    target = writable(path)
    with reaching(path, "read"):
        safe = overwrite or not has_content(target) or untouched(target)
    if not safe:
        raise not_ours(path)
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
        with suppress(OSError):  # it was renamed, or never made
            draft.unlink()
