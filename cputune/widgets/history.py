"""The folder in which a dashboard keeps its sweeps, each in a file of its own."""

import re
import time
from itertools import count
from pathlib import Path

MAX_LISTED = 200


def new_file(folder: Path, workload_name: str) -> Path:
    """An empty file that nobody else has, named for the time and the workload. Raises OSError."""
    folder.mkdir(parents=True, exist_ok=True)
    words = re.sub(r"[^A-Za-z0-9]+", "-", workload_name)[:40].strip("-")
    stem = f"{time.strftime('%Y-%m-%d-%H%M%S')}-{words}"
    for number in count(1):
        path = folder / (f"{stem}-{number}.jsonl" if number > 1 else f"{stem}.jsonl")
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            continue
        break
    return path


def title(path: Path) -> str:
    """Short enough for a menu: the day and the minute, then the workload."""
    return re.sub(r"^\d{4}-(\d\d-\d\d)-(\d\d)(\d\d)\d\d-", r"\1 \2:\3 ", path.stem)


def saved(folder: Path) -> list[Path]:
    """The newest first. A folder that cannot be read has none, and Run says why."""
    try:
        found = [path for path in folder.glob("*.jsonl") if path.is_file() and path.stat().st_size]
    except OSError:
        return []
    return sorted(found, key=lambda path: path.stem, reverse=True)[:MAX_LISTED]
