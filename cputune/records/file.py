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
from cputune.records.entries import Added, Failure, HeatEnded, Readback, Resumed, Same, Slice
from cputune.records.header import BASELINE, Candidate, Header
from cputune.records.load import LIMIT, SERVICE, Probe, Trial
from cputune.records.migration import migrated
from cputune.records.profile import TimeProfile
from cputune.records.remarks import Note
from cputune.records.run import SCORED, Entry, Run
from cputune.records.verdict import Verdict
from cputune.settings.params import shown
from cputune.settings.variables import is_name

VERSION = 3
READABLE_VERSIONS = (1, 2, 3)
# A sweep at the limit on configurations writes about a fifth of this.
MAX_FILE_BYTES = 512 * 2**20

_ENTRY_TYPES: dict[str, type[Entry]] = {
    "slice": Slice,
    "probe": Probe,
    "trial": Trial,
    "readback": Readback,
    "profile": TimeProfile,
    "failure": Failure,
    "note": Note,
    "heat-ended": HeatEnded,
    "added": Added,
    "same": Same,
    "resumed": Resumed,
    "verdict": Verdict,
}
_TYPE_NAMES = {kind: name for name, kind in _ENTRY_TYPES.items()}
_CHECK = b',"check":'


def _line(record: Header | Entry, check: int) -> tuple[bytes, int]:
    fields = msgspec.to_builtins(record)
    if isinstance(record, Failure):
        del fields["detail"]
    if isinstance(record, Readback) and record.writing:
        del fields["writing"]["text"]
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
    if fields.get("version") not in READABLE_VERSIONS:
        raise InputError(
            f"{path} has format version {fields.get('version')!r} and this cputune reads "
            f"up to version {VERSION}; upgrade cputune."
        )
    header = msgspec.convert(fields, Header)
    if not header.candidates or not all(map(is_name, header.baseline_variables)):
        raise ValueError("it has no configuration, or a variable's name is not valid")
    if header.workload.kind == SERVICE and not header.workload.parameters[LIMIT] > 0:
        raise ValueError("its service has no limit")
    for param in header.params:
        for literal in filter(None, (*param.literals, param.baseline)):
            shown(literal)  # raises unless it is plain data
    for index, candidate in enumerate(header.candidates):
        _check_candidate(candidate, index)
    return header


def _check_candidate(candidate: Candidate, index: int) -> None:
    if not all(is_name(name) for launch in candidate.launches for name in launch.variables):
        raise ValueError("a variable's name is not valid")
    if candidate.same_as is not None and not 0 <= candidate.same_as < index:
        raise ValueError("its list of configurations is not valid")


def _check_verdict(verdict: Verdict, run: Run) -> None:
    estimates = [verdict.estimate, verdict.variables_alone, *verdict.finalists.values()]
    if not all(estimate.speedup > 0 for estimate in estimates if estimate):
        raise ValueError("a speedup is not above 0")
    if verdict.improved and (verdict.candidate is None or not verdict.estimate):
        raise ValueError("its verdict lacks the winner")
    timed = {piece.candidate for piece in run.all(Slice) if piece.stage in SCORED}
    timed |= {probe.candidate for probe in run.all(Probe)}
    if verdict.candidate is not None and not {BASELINE, verdict.candidate} <= timed:
        raise ValueError("the slices behind its verdict are missing")


def _entry(fields: Any, run: Run) -> Entry:
    entry: Entry = msgspec.convert(fields, _ENTRY_TYPES[fields["type"]], str_keys=True)
    named = [getattr(entry, name, None) for name in ("candidate", "same_as")]
    named += [*getattr(entry, "finalists", ()), *getattr(entry, "rivals", ())]
    if any(index is not None and not 0 <= index < len(run.candidates) for index in named):
        raise ValueError("it names a configuration that the header lacks")
    if isinstance(entry, Added):
        _check_candidate(entry.added, len(run.candidates))
    elif isinstance(entry, Verdict):
        _check_verdict(entry, run)
    elif isinstance(entry, Slice):
        timing = entry.timing
        if not (
            timing.calls > 0 and timing.elapsed_s > 0 and timing.wall_s > 0 and timing.items > 0
        ):
            raise ValueError("a slice has no calls or no time")
        if not (timing.cost(run.header.objective) or 0) > 0:
            raise ValueError("a slice lacks the objective's figure")
    return entry


def read(path: AnyPath) -> Run:
    """Load a result file, which may have been cut anywhere after its header."""
    lines = read_bytes(path, MAX_FILE_BYTES).split(b"\n")
    number = 1
    try:
        run = Run(_header(path, lines[0]))
        is_older = json.loads(lines[0])["version"] < VERSION
        for number, line in enumerate(lines[1:], start=2):
            try:
                fields = json.loads(line)
            except ValueError:
                if number == len(lines) or not line.strip():
                    continue
                raise
            run.add(_entry(migrated(fields) if is_older else fields, run))
    except InputError:
        raise
    except (
        ValueError,
        ArithmeticError,
        SyntaxError,
        KeyError,
        TypeError,
        RecursionError,
        msgspec.ValidationError,
    ) as error:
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
