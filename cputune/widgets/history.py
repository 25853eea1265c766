"""The folder in which a dashboard keeps its sweeps, each in a file of its own."""

import json
import math
import re
import time
from itertools import count
from pathlib import Path

import msgspec

from cputune.records.verdict import Verdict

DEFAULT_FOLDER = "cputune-runs"
MAX_LISTED, MAX_NAME = 200, 40
# A verdict is a file's last line, and far shorter than this.
TAIL_BYTES = 2**16


def new_file(folder: Path, workload_name: str) -> Path:
    """An empty file that nobody else has, named for the time and the workload. Raises OSError."""
    folder.mkdir(parents=True, exist_ok=True)
    words = "-".join(re.findall(r"[A-Za-z0-9]+", workload_name))
    if len(words) > MAX_NAME:
        words = words[: MAX_NAME + 1].rsplit("-", 1)[0]
    stem = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{words}"
    for number in count(1):
        path = folder / (f"{stem}-{number}.jsonl" if number > 1 else f"{stem}.jsonl")
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    return path


def _ending(path: Path) -> str:
    """From the last line alone, as loading every file would take seconds."""
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
            fields = json.loads(file.read().splitlines()[-1])
        if fields.get("type") != "verdict":
            return "unfinished"
        verdict = msgspec.convert(fields, Verdict, str_keys=True)
    except (OSError, ValueError, LookupError, AttributeError, RecursionError, msgspec.MsgspecError):
        return "cut short or damaged"
    if verdict.speedup is None or math.isinf(verdict.speedup):
        return verdict.outcome
    return f"{verdict.outcome} {verdict.speedup:.2f}x"


def title(path: Path) -> str:
    """For a menu: the day and the minute, the outcome, then the workload."""
    if dated := re.fullmatch(r"\d{4}-(\d\d-\d\d)-(\d\d)(\d\d)\d\d-(.*)", path.stem):
        day, hour, minute, name = dated.groups()
        return f"{day} {hour}:{minute} · {_ending(path)} · {name}"
    return f"{_ending(path)} · {path.stem}"


def saved(folder: Path) -> list[Path]:
    """The newest first. A folder that cannot be read has none, and Run says why."""
    try:
        found = [path for path in folder.glob("*.jsonl") if path.is_file() and path.stat().st_size]
    except OSError:
        return []
    return sorted(found, key=lambda path: path.stem, reverse=True)[:MAX_LISTED]
