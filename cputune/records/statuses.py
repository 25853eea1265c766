"""A row's status as a reader sees it. The frame and `--json` have the status itself."""

from cputune.records.entries import Status
from cputune.records.header import Candidate, Header

LOW_QUALITY = "low-quality"
WORDS = {
    "ok": "ok",
    "failed": "failed",
    "timeout": "timed out",
    "wrong-output": "different output",
    LOW_QUALITY: "quality too low",
    "unsupported": "cannot run here",
    "not-run": "not tried",
    "over-limit": "over a limit",
    "too-slow": "too slow",
}


def state(status: Status, candidate: Candidate, header: Header) -> str:
    """A key of WORDS. A row that may change the output is judged by the floor on quality."""
    is_graded = candidate.lossy and header.quality is not None
    return LOW_QUALITY if status == "wrong-output" and is_graded else status
