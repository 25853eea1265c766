"""The result file: JSON Lines, a header and then one entry a line.

Each line ends with a running checksum, by which cputune knows a file that nobody edited.
"""

import json
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from cputune.disk import AnyPath, read_bytes
from cputune.errors import CputuneError, InputError
from cputune.records.entries import Failure, HeatEnded, Note, Readback, Resumed, Slice
from cputune.records.header import Header
from cputune.records.run import Entry, Run
from cputune.records.verdict import Verdict
from cputune.settings.variables import is_name

VERSION = 1
# A sweep at the limit on configurations writes about a fifth of this.
MAX_FILE_BYTES = 512 * 2**20

_ENTRY_TYPES: dict[str, type[Entry]] = {
    "slice": Slice,
    "readback": Readback,
    "failure": Failure,
    "note": Note,
    "heat-ended": HeatEnded,
    "resumed": Resumed,
    "verdict": Verdict,
}
_TYPE_NAMES = {kind: name for name, kind in _ENTRY_TYPES.items()}
_CHECK = b',"check":'


def _line(record: Header | Entry, check: int) -> tuple[bytes, int]:
    fields = msgspec.to_builtins(record)
    if isinstance(record, Header):
        fields = {"format": "cputune", "version": VERSION, **fields}
    else:
        fields = {"type": _TYPE_NAMES[type(record)], **fields}
    body = json.dumps(fields, separators=(",", ":"), allow_nan=False).encode()[:-1]
    check = zlib.crc32(body, check)
    return b"%s%s%d}\n" % (body, _CHECK, check), check


def encode(run: Run) -> bytes:
    lines, check = [], 0
    records: Iterable[Header | Entry] = (run.header, *run.entries)
    for record in records:
        line, check = _line(record, check)
        lines.append(line)
    return b"".join(lines)


def untouched(path: Path) -> bool:
    """Whether cputune wrote all of this file. Its last line may be cut short."""
    check = 0
    with path.open("rb") as file:
        for number, line in enumerate(file):
            body = line.rpartition(_CHECK)[0]
            check = zlib.crc32(body, check)
            if line.removesuffix(b"\n") != b"%s%s%d}" % (body, _CHECK, check):
                cut = not line.endswith(b"\n") and b'{"type":'.startswith(line[:8])
                return number > 0 and cut
    return True


def _header(path: AnyPath, line: bytes) -> Header:
    try:
        fields = json.loads(line)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict) or fields.get("format") != "cputune":
        raise InputError(
            f"{path} does not start with a whole cputune header; give a file written by save."
        )
    if fields.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {fields.get('version')!r} and this cputune reads "
            f"version {VERSION}; upgrade cputune."
        )
    header = msgspec.convert(fields, Header)
    launches = [launch for candidate in header.candidates for launch in candidate.launches]
    names = {name for launch in launches for name in launch.variables}
    if not all(map(is_name, names | header.baseline_variables.keys())):
        raise ValueError("a variable's name is not valid")
    twins = [(c.same_as, index) for index, c in enumerate(header.candidates)]
    if not twins or any(first is not None and not 0 <= first < own for first, own in twins):
        raise ValueError("its list of configurations is not valid")
    return header


def _entry(fields: Any, header: Header) -> Entry:
    entry: Entry = msgspec.convert(fields, _ENTRY_TYPES[fields["type"]], str_keys=True)
    named = [getattr(entry, "candidate", None), *getattr(entry, "finalists", ())]
    if any(index is not None and not 0 <= index < len(header.candidates) for index in named):
        raise ValueError("it names a configuration that the header lacks")
    if isinstance(entry, Slice):
        timing = entry.timing
        if not (timing.calls > 0 and timing.elapsed_s > 0 and timing.wall_s > 0):
            raise ValueError("a slice has no calls or no time")
        if not (timing.cost(header.objective) or 0) > 0:
            raise ValueError("a slice lacks the objective's figure")
    return entry


def read(path: AnyPath) -> Run:
    """Load a result file, which may have been cut anywhere after its header."""
    lines = read_bytes(path, MAX_FILE_BYTES).split(b"\n")
    number = 1
    try:
        run = Run(_header(path, lines[0]))
        for number, line in enumerate(lines[1:], start=2):
            try:
                fields = json.loads(line)
            except ValueError:
                if number == len(lines) or not line.strip():
                    continue
                raise
            run.add(_entry(fields, run.header))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{path} is damaged at line {number} ({error}); restore it from a copy, "
            "or run the sweep again."
        ) from None
    return run


class Journal:
    """Appends entries, as they arrive, to a file that `encode` wrote."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._check: int = json.loads(path.read_bytes().splitlines()[-1])["check"]

    def append(self, entry: Entry) -> None:
        line, check = _line(entry, self._check)
        try:
            with self._path.open("ab") as file:
                file.write(line)
        except OSError as error:
            raise CputuneError(
                f"cannot add to {self._path}: {error.strerror}. What it holds is whole; "
                "make room, then run the same sweep again to resume."
            ) from None
        self._check = check
