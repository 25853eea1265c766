"""Which installed packages some imported modules belong to, and at what version."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

# Enough for a whole source file, and for the build id at the start of a large library.
SAMPLED_BYTES = 2**20


def digest_of_contents(files: Iterable[str]) -> str:
    """One digest of those files that can be read, whatever their names and order."""
    digests = set()
    for name in set(files):
        with suppress(OSError), open(name, "rb") as file:
            size, head = os.fstat(file.fileno()).st_size, file.read(SAMPLED_BYTES)
            file.seek(max(size - SAMPLED_BYTES, len(head)))
            digests.add(hashlib.sha256(b"%d %b%b" % (size, head, file.read())).digest())
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16] if digests else ""


def _installed_in(folder: Path, entries: Mapping[str, str]) -> dict[str, str]:
    """The version of each package in `entries`, which gives its first file within `folder`.

    importlib.metadata would parse every package's list of files, which takes seconds.
    """
    records = [*sorted(folder.glob("*.dist-info")), *sorted(folder.glob("*.egg-info"))]
    versions = {record: record.stem.split("-")[1] for record in records if "-" in record.stem}
    by_name = {record.name.split("-")[0].lower(): version for record, version in versions.items()}
    is_site = folder.name in ("site-packages", "dist-packages")
    found = {name: by_name[name.lower()] for name in entries if is_site and name.lower() in by_name}
    for record, version in versions.items():
        if not (unknown := entries.keys() - found.keys()):
            break
        with suppress(OSError):
            listed = b"\n" + (record / "RECORD").read_bytes()
            found |= {n: version for n in unknown if os.fsencode(f"\n{entries[n]},") in listed}
    if is_site:  # put there by hand, or by an installer that keeps no record
        for name in entries.keys() - found.keys():
            found[name] = digest_of_contents([str(folder / entries[name])])
    return found


def sort_modules(files: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Given modules' files by name: installed packages' versions, and the files that are left."""

    def package_of(name: str) -> str:
        """The outermost module that has a file. A namespace, such as google, has none."""
        parts = name.split(".")
        return next(p for n in range(len(parts)) if (p := ".".join(parts[: n + 1])) in files)

    folders: dict[Path, dict[str, str]] = defaultdict(dict)
    for package in set(map(package_of, files)):
        file = Path(files[package])
        depth = package.count(".") + (1 if file.name.startswith("__init__.") else 0)
        if depth < len(file.parents):
            folders[file.parents[depth]][package] = str(file.relative_to(file.parents[depth]))
    found: dict[str, str] = {}
    for folder, entries in folders.items():
        found |= _installed_in(folder, entries)
    homes = tuple(
        os.path.dirname(files[name]) + os.sep for name in found if "__init__." in files[name]
    )
    # A package may also register one of its files under a name outside its own.
    left = [
        f for name, f in files.items() if package_of(name) not in found and not f.startswith(homes)
    ]
    return {name: found[name] for name in sorted(found) if not name.startswith("_")}, left
